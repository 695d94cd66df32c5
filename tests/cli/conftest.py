import numpy as np
import pandas as pd
import pytest

from fsfir.cli import main
from fsfir.datasets import make_model


@pytest.fixture
def table(tmp_path, monkeypatch):
    """60 curves with a response and a class, also saved as data.csv in the working directory."""
    monkeypatch.chdir(tmp_path)
    X, y = make_model("M1", 60, n_points=12, noise_variance=0.01, return_X_y=True)
    identifiers = pd.Index([f"s{i}" for i in range(60)], name="id")
    table = pd.DataFrame(X.data_matrix[..., 0], identifiers, 850 + 2 * np.arange(12))
    table = table.assign(fat=y, kind=np.where(y > 0, "pork", "beef"), batch=np.arange(60) % 2)
    table.to_csv("data.csv")
    return table


@pytest.fixture
def run_command(capsys):
    """Run a command that must succeed, and return its standard output."""

    def run_command(*arguments):
        status = main(" ".join(arguments).split())
        captured = capsys.readouterr()
        assert (status, captured.err) == (0, "")
        return captured.out

    return run_command


@pytest.fixture
def run_failing_command(capsys):
    """Run a command that must exit with status 1, and return its standard error."""

    def run_failing_command(*arguments):
        assert main(" ".join(arguments).split()) == 1
        return capsys.readouterr().err

    return run_failing_command


@pytest.fixture
def skip_rendering(monkeypatch):
    """Build the report's figures without rasterizing them, which is slow."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
