"""Regression tests: seeded fits against their stored results.

After changing a default on purpose, run this file as a script, and say so in the commit.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from skfda import FDataGrid, FDataIrregular
from skfda.preprocessing.dim_reduction import FPCA
from skfda.preprocessing.smoothing import BasisSmoother
from skfda.representation.basis import BSplineBasis

from fsfir import FSFIR, FourierSDR, RegularizedFSIR, SDRClassifier, SDRRegressor, TruncatedFSIR
from fsfir.datasets import load_bike_sharing, load_tecator, make_model

PINNED_PATH = Path(__file__).parent / "data" / "pinned.json"


def simulate_sample(name="ratio", n=240, **options):
    return make_model(name, n, n_points=30, random_state=7, return_X_y=True, **options)


def build_samples():
    """Return the arguments of `fit` for each kind of curve and response."""
    rng = np.random.default_rng(7)
    X, y = simulate_sample()
    values = X.data_matrix[..., 0]
    grid = X.grid_points[0]
    observed_columns = np.sort(rng.random(values.shape).argsort()[:, :6])
    visits = np.take_along_axis(values, observed_columns, axis=1).ravel()
    table = pd.DataFrame(
        {"age": values[:, 3] + rng.normal(size=240), "sex": np.arange(240) % 2 > 0}
    )
    return {
        "grid": (X, y),
        "array": (values, y),
        "wide": (values[:24], y[:24]),
        "uneven": (FDataGrid(values, grid**1.5), y),
        "frame": (pd.DataFrame(values, columns=np.arange(30.0, 0, -1)), y),
        "basis": (X.to_basis(BSplineBasis((0, 1), 10)), y),
        "gaps": (np.where(rng.random(values.shape) < 0.15, np.nan, values), y),
        "visits": (FDataIrregular(6 * np.arange(240), grid[observed_columns].ravel(), visits), y),
        "two curves": (FDataGrid(np.dstack([values, 9 * values[::-1]]), grid), y),
        "weights": (X, y, rng.integers(0, 4, 240)),
        "covariates": (X, y, None, table),
        "classes": simulate_sample("classes"),
        "vector": simulate_sample("vector"),
        "symmetric": simulate_sample("symmetric"),
        "curve response": (X, FDataGrid(np.outer(y, grid) + 0.1 * values[::-1], grid)),
        "bike": load_bike_sharing(return_X_y=True),
        "tecator": load_tecator(return_X_y=True),
    }


SAMPLES = build_samples()
SPLITS = [(np.arange(160), np.arange(160, 240)), (np.arange(80, 240), np.arange(80))]
CASES = [(FSFIR(shrinkage=None), name) for name in SAMPLES if name != "symmetric"]
CASES += [
    (FSFIR(), name) for name in ("grid", "basis", "classes", "two curves", "covariates", "bike")
]
CASES += [
    (FSFIR(2, truncation=5), name)
    for name in SAMPLES
    if name not in ("symmetric", "bike", "visits", "wide")
]
CASES += [
    (reducer, name)
    for reducer in (TruncatedFSIR(), RegularizedFSIR(), FourierSDR(2, truncation=5))
    for name in ("grid", "classes", "weights", "covariates")
]
CASES += [
    (FSFIR(2, truncation=6, whiten=False, response_transform=None), "grid"),
    (FSFIR(truncation="cv"), "grid"),
    (FSFIR(truncation=0.8), "grid"),
    (FSFIR(2, truncation=5, algorithm="projected"), "vector"),
    (FSFIR(2, truncation=5, smoother="auto"), "grid"),
    (FSFIR(2, truncation=5, smoother=BasisSmoother(BSplineBasis((0, 1), 8))), "grid"),
    (FSFIR(2, truncation=5, fpca=FPCA(6)), "grid"),
    (TruncatedFSIR(truncation="cv", n_slices=5), "array"),
    (RegularizedFSIR(1, ridge=0.1, whiten=False), "grid"),
    (FourierSDR(), "symmetric"),
    (FourierSDR(1, truncation=4, scheme="alternating", n_rounds=5), "symmetric"),
    (FourierSDR(2, truncation=5), "vector"),
    (SDRRegressor(FSFIR(2, truncation=5), "gp", cv=SPLITS), "grid"),
    (SDRRegressor(TruncatedFSIR(1, truncation=5), "linear", cv=SPLITS), "covariates"),
    (SDRClassifier(FSFIR(2, truncation=5), "linear", cv=SPLITS), "classes"),
    (SDRRegressor(), "grid"),
    (SDRRegressor(), "covariates"),
    (SDRRegressor(), "tecator"),
    (SDRClassifier(), "classes"),
]


def format_label(estimator, name):
    if hasattr(estimator, "link"):
        return f"{type(estimator).__name__} with {estimator.reducer} on {name}"
    return f"{' '.join(repr(estimator).split())[:70]} on {name}"


def compute_results(estimator, name):
    X, y, weights, covariates = (*SAMPLES[name], None, None)[:4]
    fit = estimator.fit(X, y, weights, covariates)
    method = next(name for name in ("transform", "predict_proba", "predict") if hasattr(fit, name))
    return {
        "m and d": [fit.truncation_, fit.n_directions_],
        "eigenvalues": getattr(fit, "reducer_", fit).eigenvalues_[:2].tolist(),
        "outputs": getattr(fit, method)(X, covariates)[:4].ravel().tolist(),
    }


def has_search(estimator):
    """Whether the fit iterates to a tolerance, which amplifies the rounding errors of the BLAS."""
    reducer = getattr(estimator, "reducer", estimator)
    if isinstance(reducer, FSFIR):
        return reducer.shrinkage == reducer.truncation == "auto"
    return isinstance(reducer, FourierSDR | str)


@pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
@pytest.mark.parametrize("case", CASES, ids=[format_label(*case) for case in CASES])
def test_results_equal_the_stored_values(case):
    expected = json.loads(PINNED_PATH.read_text())[format_label(*case)]
    tolerance = 2e-2 if has_search(case[0]) else 1e-5
    for key, actual in compute_results(*case).items():
        atol = tolerance * np.abs(expected[key]).max()
        np.testing.assert_allclose(actual, expected[key], rtol=0, atol=atol, err_msg=key)


if __name__ == "__main__":
    rows = [
        f"{json.dumps(format_label(*case))}: {json.dumps(compute_results(*case))}" for case in CASES
    ]
    PINNED_PATH.write_text("{\n" + ",\n".join(rows) + "\n}\n")
