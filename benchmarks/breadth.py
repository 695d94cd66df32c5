"""Every public call at three sizes and on wide data: seconds, growth and peak memory.

python benchmarks/breadth.py [--sizes 100 10000] [--only WORD]      on an otherwise idle machine

Curves have 64 points; the wide data are 200 x 4,000. Growth is the time at 100,000 curves over
that at 10,000. Memory is the peak allocated at 100,000 curves, whose values take 51 MB.
"""

import argparse
import contextlib
import io
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from skfda import FDataBasis, FDataGrid, FDataIrregular
from skfda.representation.basis import FourierBasis

import fsfir
from fsfir import FSFIR
from fsfir.cli import main
from fsfir.utils.caching import cached_attribute


class Case:
    """The inputs of one size, made when first needed."""

    def __init__(self, n, p, directory):
        self.n = n
        self.rng = np.random.default_rng(n)
        self.directory = directory
        self.X, self.vector = fsfir.datasets.make_model("vector", n, n_points=p, return_X_y=True)
        self.y = self.vector[:, 0].copy()
        self.values = self.X.data_matrix[:, :, 0]
        self.classes = np.where(self.y > 0, "high", "low")
        self.survival = fsfir.make_survival_response(np.exp(-self.y), np.arange(n) % 3 > 0)
        self.covariates = pd.DataFrame({"age": self.vector[:, 2], "odd": np.arange(n) % 2 == 1})

    @cached_attribute
    def fit(self):
        return FSFIR().fit(self.X, self.y)

    @cached_attribute
    def model(self):
        return fsfir.SDRRegressor().fit(self.X, self.y)

    @cached_attribute
    def file(self):
        frame = pd.DataFrame(self.values, columns=850 + np.arange(self.values.shape[1]))
        frame = pd.concat([pd.Series(self.y, name="y"), frame], axis=1)
        header = ",".join(map(str, frame.columns))
        path = self.directory / "curves.csv"
        np.savetxt(path, frame, "%.5f", ",", header=header, comments="")
        return path

    def make_incomplete_curves(self):
        return np.where(self.rng.random(self.values.shape) < 0.2, np.nan, self.values)

    def make_surfaces(self):
        values = self.values.reshape(self.n, 8, -1)
        return FDataGrid(values, [np.arange(size) for size in values.shape[1:]])

    def make_sparse_curves(self):
        indices = np.sort(self.rng.integers(self.values.shape[1], size=(self.n, 5)), axis=1)
        values = np.take_along_axis(self.values, indices, 1)
        return FDataIrregular(5 * np.arange(self.n), indices.ravel() * 1.0, values.ravel())


def render_figure(figure):
    figure.savefig(io.BytesIO())
    plt.close(figure)


def run_fit_command(path):
    with contextlib.redirect_stdout(io.StringIO()):
        main(["fit", str(path), "--response", "y"])


# Each entry prepares its inputs, untimed, and returns the call and its arguments.
CALLS = {
    "`FSFIR().fit`": lambda c: (FSFIR().fit, c.X, c.y),
    "m and d given": lambda c: (FSFIR(1, truncation=10).fit, c.X, c.y),
    "m by proportion of variance": lambda c: (FSFIR(truncation=0.9).fit, c.X, c.y),
    'm by `"cv"`': lambda c: (FSFIR(truncation="cv").fit, c.X, c.y),
    "classes": lambda c: (FSFIR().fit, c.X, c.classes),
    "vector response": lambda c: (FSFIR().fit, c.X, c.vector),
    "curve response": lambda c: (FSFIR().fit, c.X, FDataGrid(c.vector @ c.rng.random((3, 24)))),
    "covariates": lambda c: (FSFIR().fit, c.X, c.y, None, c.covariates),
    "weights": lambda c: (FSFIR().fit, c.X, c.y, 1 + np.arange(c.n) % 3),
    "groups": lambda c: (partial(FSFIR().fit, groups=np.arange(c.n) // 3), c.X, c.y),
    "survival": lambda c: (FSFIR().fit, c.X, c.survival),
    "counts": lambda c: (FSFIR(family="poisson").fit, c.X, c.rng.poisson(np.exp(c.y / 2))),
    "ordinal": lambda c: (FSFIR().fit, c.X, pd.qcut(c.y, 5)),
    "`fit_formula`": lambda c: (
        fsfir.fit_formula,
        "y ~ X + age",
        {"y": c.y, "X": c.X, "age": c.vector[:, 2]},
    ),
    "periodic": lambda c: (FSFIR(period=1).fit, c.X, c.y),
    "surfaces": lambda c: (FSFIR().fit, c.make_surfaces(), c.y),
    "data frame": lambda c: (FSFIR().fit, pd.DataFrame(c.values), c.y),
    "basis": lambda c: (FSFIR().fit, FDataBasis(FourierBasis((0, 1), 21), c.values[:, :21]), c.y),
    "two curves each": lambda c: (
        FSFIR().fit,
        FDataGrid(c.values.reshape(c.n, -1, 2), c.X.grid_points[0][::2]),
        c.y,
    ),
    "20% missing": lambda c: (FSFIR().fit, c.make_incomplete_curves(), c.y),
    "five visits each": lambda c: (FSFIR().fit, c.make_sparse_curves(), c.y),
    '`smoother="auto"`': lambda c: (FSFIR(smoother="auto").fit, c.X, c.y),
    "`TruncatedFSIR().fit`": lambda c: (fsfir.TruncatedFSIR().fit, c.X, c.y),
    "`RegularizedFSIR().fit`": lambda c: (fsfir.RegularizedFSIR().fit, c.X, c.y),
    "`FSAVE().fit`": lambda c: (fsfir.FSAVE().fit, c.X, c.y),
    "`transform`": lambda c: (c.fit.transform, c.X),
    "`FSFIR.predict`": lambda c: (c.fit.predict, c.X),
    "`evaluate_link`": lambda c: (c.fit.evaluate_link,),
    "`summary`": lambda c: (lambda fit: str(fit.summary()), c.fit),
    "`plot`": lambda c: (lambda fit: render_figure(fit.plot()), c.fit),
    "`plot_diagnostics`": lambda c: (lambda fit: render_figure(fit.plot_diagnostics()), c.fit),
    "`check`": lambda c: (c.fit.check,),
    "`rates`": lambda c: (c.fit.rates,),
    "`confidence_bands`": lambda c: (c.fit.confidence_bands,),
    "`regions`": lambda c: (c.fit.regions,),
    "`region_test`": lambda c: (c.fit.region_test, 0.2, 0.4),
    "`dimension_tests`": lambda c: (c.fit.dimension_tests,),
    "`mean_independence_test`": lambda c: (fsfir.mean_independence_test, c.X, c.y),
    "`mddo`": lambda c: (fsfir.mddo, c.X, c.y),
    "`SpectralPreparation`": lambda c: (
        fsfir.SpectralPreparation(derivative=2, snv=True).fit_transform,
        c.X,
    ),
    "`FourierSDR(1, truncation=8).fit`": lambda c: (
        fsfir.FourierSDR(1, truncation=8).fit,
        c.X,
        c.y,
    ),
    "`FourierSDR().fit`": lambda c: (fsfir.FourierSDR().fit, c.X, c.y),
    "`SDRRegressor().fit`": lambda c: (lambda: c.model,),
    "`SDRRegressor.predict`": lambda c: (c.model.predict, c.X),
    "`SDRClassifier().fit`": lambda c: (fsfir.SDRClassifier().fit, c.X, c.classes),
    "`read_curves`": lambda c: (fsfir.read_curves, c.file),
    "`fsfir fit`": lambda c: (run_fit_command, c.file),
}


def measure_call(prepare, case):
    """Return seconds and peak megabytes. Tracing is slow, so memory takes a second run."""
    call, *arguments = prepare(case)
    start = time.perf_counter()
    call(*arguments)
    seconds = time.perf_counter() - start
    if case.n != 100_000:
        return seconds, np.nan
    if prepare is CALLS["`SDRRegressor().fit`"]:
        del case.model
    tracemalloc.start()
    call(*arguments)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000, 100_000])
    parser.add_argument("--only", default="", help="a regular expression for the calls to run")
    options = parser.parse_args()
    warnings.simplefilter("ignore", fsfir.NoDependenceWarning)
    names = pd.Index(CALLS)[pd.Index(CALLS).str.contains(options.only)]
    seconds = pd.DataFrame(index=names)
    memory = pd.Series(np.nan, names)
    with tempfile.TemporaryDirectory() as directory:
        # The first, small case absorbs the import time.
        for n, p in [(60, 64), (200, 4000), *((n, 64) for n in options.sizes)]:
            case = Case(n, p, Path(directory))
            column = "wide" if p > 64 else f"{n:,}"
            for name in names:
                seconds.loc[name, column], peak = measure_call(CALLS[name], case)
                memory[name] = np.fmin(memory[name], peak)
                print(f"{column} {name}: {seconds.loc[name, column]:.3f} s", flush=True)
    table = seconds[[*seconds.columns[2:], "wide"]].map("{:.3g}".format)
    if {"10,000", "100,000"} <= set(seconds):
        table["growth"] = (seconds["100,000"] / seconds["10,000"]).map("{:.1f}".format)
        table["MB"] = memory.map("{:.0f}".format)
    for cells in [["call", *table.columns], ["---"] * (1 + table.shape[1]), *table.itertuples()]:
        print("| " + " | ".join(cells) + " |")
