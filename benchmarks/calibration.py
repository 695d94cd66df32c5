"""False findings of the default fit, and the accuracy of the r2_ that it states.

python benchmarks/calibration.py [STUDY ...] --data DIRECTORY
"""

from itertools import product

import numpy as np
import pandas as pd
from harness import add_targets, make_rng, run_studies, simulate_response, tabulate_means
from skfda import FDataGrid
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold

import fsfir
from fsfir import FSFIR
from fsfir.datasets import make_model

NOISE_GENERATORS = {
    "Gaussian": lambda rng, n: rng.normal(size=n),
    "t3": lambda rng, n: rng.standard_t(3, n),
    "lognormal": lambda rng, n: rng.lognormal(size=n),
    "tied": lambda rng, n: rng.poisson(1, n).astype(float),
    "three columns": lambda rng, n: rng.normal(size=(n, 3)),
    "two classes": lambda rng, n: rng.permutation(n) < 0.4 * n,
}
REDUCERS = (FSFIR, fsfir.TruncatedFSIR, fsfir.RegularizedFSIR, fsfir.FSAVE, fsfir.FourierSDR)
ADELAIDE_FIRST_TUESDAY = "1997-07-08"


def measure_false_dependence(options):
    """How often dependence is found between real curves and independent noise."""
    rows = []
    for noise, n, seed in product(NOISE_GENERATORS, (20, 50, 200), options.get_seeds(50)):
        curves = options.sample_curves(seed, n, min_curve_count=n)
        y = NOISE_GENERATORS[noise](make_rng(seed, (noise, n)), n)
        is_found = FSFIR().fit(curves, y).dependence_found_
        rows.append({"noise": noise, "n": f"n = {n}", "dependence": is_found})
    return add_targets(tabulate_means(rows, "noise", "n"), {"dependence": "<= 0.05"})


def measure_permuted_responses(options):
    """Real responses in a random order: how often dependence, or a sign, is claimed."""
    data_sets = [(curves, y) for curves, y in options.load_data_sets(0) if y is not None]
    rows = []
    for seed in options.get_seeds(120):
        curves, y = data_sets[seed % len(data_sets)]
        fit = FSFIR().fit(curves, make_rng(seed, "permutation").permutation(y))
        bands = fit.confidence_bands()
        excludes_zero = (bands.to_frame().eval("lower * upper") > 0).any()
        rows.append(
            {
                "response": "numeric" if y.dtype.kind == "f" else "classes",
                "dependence": fit.dependence_found_,
                "band or region": excludes_zero or len(bands.regions) > 0,
            }
        )
    targets = {"dependence": "<= 0.05", "band or region": "<= 0.05"}
    return add_targets(tabulate_means(rows, "response"), targets)


def measure_second_directions(options):
    """How often a single-index response of 300 curves is given a second direction."""
    rows = []
    kinds = ("Gaussian", "gamma scores", "lognormal values")
    for kind, link, seed in product(kinds, ("linear", "hinge", "square"), options.get_seeds(20)):
        rng = make_rng(seed, (kind, link))
        curves = make_model("M1", 300, gaussian=kind != "gamma scores", random_state=rng).data
        if kind == "lognormal values":
            curves = curves.copy(data_matrix=np.exp(curves.data_matrix / curves.data_matrix.std()))
        model = simulate_response(curves, rng, link)
        d = FSFIR().fit(model.data, model.target).n_directions_
        rows.append({"curves": kind, "link": link, "d > 1": d > 1})
    return add_targets(tabulate_means(rows, "curves", "link"), {"d > 1": "<= 0.05"})


def measure_r2(options):
    """r2_ against 5-fold cross-validation of the whole fit, on up to 200 real curves."""
    links = ("linear", "square", "additive")
    rows = []
    for reducer, seed in product(REDUCERS, options.get_seeds(6)):
        curves = options.sample_curves(seed, 200)
        model = simulate_response(curves, make_rng(seed, "r2"), links[seed % 3], noise=0.5)
        X = model.data
        y = model.target
        predictions = np.empty(len(y))
        for train, test in KFold(5).split(y):
            predictions[test] = reducer().fit(X[train], y[train]).predict(X[test])
        stated_r2 = reducer().fit(X, y).r2_
        validated_r2 = r2_score(y, predictions)
        rows.append(
            {
                "reducer": reducer.__name__,
                "r2_": stated_r2,
                "cross-validated": validated_r2,
                "absolute difference": abs(stated_r2 - validated_r2),
            }
        )
    table = tabulate_means(rows, "reducer")
    table["its median"] = pd.DataFrame(rows).groupby("reducer")["absolute difference"].median()
    return add_targets(table, {"absolute difference": "<= 0.08"})


def analyze_adelaide(options):
    """Demand on Adelaide's Tuesdays. The last columns have the mean link in the coldest and the
    hottest tenth of days, less that in the middle fifth, in standard deviations of demand."""
    arrays = np.load(options.get_data_directory() / "adelaide_demand.npz")
    X = FDataGrid(arrays["X"].astype(float), arrays["grid"].astype(float))
    y = arrays["y"]
    dates = pd.date_range(ADELAIDE_FIRST_TUESDAY, periods=len(y), freq="7D")
    ranks = pd.Series(arrays["X"].mean(axis=1)).rank(pct=True).to_numpy()
    rows = {}
    for name, covariates in {"alone": None, "with month": {"month": dates.month_name()}}.items():
        fit = FSFIR().fit(X, y, covariates=covariates)
        link = fit.evaluate_link(fit.transform(X))["estimate"].to_numpy() / y.std()
        link = link - link[np.abs(ranks - 0.5) < 0.1].mean()
        rows[name] = {
            "p": f"{fit.pvalue_:.2g}",
            "d": fit.n_directions_,
            "r2_": fit.r2_,
            "coldest": link[ranks < 0.1].mean(),
            "hottest": link[ranks > 0.9].mean(),
        }
    targets = {"p": "< 0.05", "coldest": "> 0", "hottest": "> 0"}
    return add_targets(pd.DataFrame(rows).T, targets)


if __name__ == "__main__":
    run_studies(
        {
            "null": measure_false_dependence,
            "permuted": measure_permuted_responses,
            "dimension": measure_second_directions,
            "r2": measure_r2,
            "adelaide": analyze_adelaide,
        }
    )
