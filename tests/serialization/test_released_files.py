"""Files of each format must open in every release, and give the numbers that they gave at first.

Never write those files or their expected values again. If this fails, fix the schemas.
"""

import json
from pathlib import Path
from zipfile import ZipFile

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from skfda import FDataGrid

import fsfir
from fsfir.cli import main
from fsfir.serialization.contents import flatten_pipeline
from fsfir.serialization.schemas import SCHEMAS

FORMAT_1_DIRECTORY = Path(__file__).with_name("format-1")
EXPECTED = {
    table.with_name(f"{name}.fsfir"): case
    for table in sorted(FORMAT_1_DIRECTORY.parent.glob("format-*/expected.json"))
    for name, case in json.loads(table.read_text()).items()
}


def compute_outputs(file, case):
    """The last step of the model, and its results for the new curves beside it."""
    *preprocessing_steps, last = flatten_pipeline(fsfir.load(file))
    table = pd.read_csv(file.with_name("new.csv"), index_col=0)
    curves = table.filter(regex=r"^\d+$").rename(columns=float)
    if case["several"]:
        curves = {"whole": curves, "start": curves.iloc[:, :6] ** 2}
    if case.get("surface"):
        curves = FDataGrid(curves.to_numpy().reshape(-1, 4, 4), [range(4), range(4)])
    if case.get("formula"):
        curves = table[["age", "site"]].assign(
            curve=pd.Series(FDataGrid(curves, curves.columns), table.index)
        )
    for step in preprocessing_steps:
        curves = step.transform(curves)
    new = {"X": curves, "covariates": table[["age", "site"]] if case["covariates"] else None}
    names = ("transform", "predict", "predict_interval", "predict_proba")
    actual = {name: getattr(last, name)(**new) for name in names if hasattr(last, name)}
    directions = getattr(last, "reducer_", last).directions_
    actual["directions"] = directions["whole"] if case["several"] else directions
    if case.get("surface"):
        actual["directions"] = directions.data_matrix
    if case.get("survival"):
        actual["predict_survival"] = last.predict_survival(times=[0.5, 1, 2], **new)
    return last, {k: np.asarray(v([1, 5, 10]) if callable(v) else v) for k, v in actual.items()}


@pytest.mark.parametrize("file", EXPECTED, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_released_file_gives_its_original_results(file):
    model, actual = compute_outputs(file, EXPECTED[file])
    assert actual.keys() >= EXPECTED[file]["outputs"].keys()  # later releases add methods
    for name, expected in EXPECTED[file]["outputs"].items():
        if actual[name].dtype.kind == "f":
            assert_allclose(actual[name], expected, rtol=1e-6, atol=1e-9, err_msg=name)
        else:
            assert actual[name].tolist() == expected
    # Text and figures may improve, so they need only run.
    assert "Response" in str(model.summary())
    assert model.plot().axes
    plt.close("all")


def test_released_command_line_model(tmp_path):
    files = [FORMAT_1_DIRECTORY / "command-line.fsfir", FORMAT_1_DIRECTORY / "new.csv"]
    assert main(["predict", *map(str, files), "-o", str(tmp_path)]) == 0
    written = pd.read_csv(tmp_path / "predictions.csv")[["lower 90% y", "upper 90% y"]]
    assert_allclose(written, EXPECTED[files[0]]["outputs"]["predict_interval"], rtol=1e-6)


def test_every_kind_of_record_is_in_some_file():
    stored_kinds = set()
    for file in EXPECTED:
        with ZipFile(file) as archive:
            stored_kinds |= {
                record["kind"] for record in json.loads(archive.read("fsfir.json"))["records"]
            }
    assert stored_kinds == {kind.name for kind in SCHEMAS}
