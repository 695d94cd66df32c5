"""Plain inverse regression's choice of m and d, the size of the tests, and the decay rates.

python benchmarks/accuracy.py [truncation dimension tests save rates inputs]
"""

from functools import partial

import numpy as np
import pandas as pd
from fixed_truncations import Trial
from harness import compute_error, run_studies
from skfda import FDataGrid

import fsfir
from fsfir.datasets import MODELS, make_model

NON_SYMMETRIC_MODELS = [name for name in MODELS if name != "symmetric"]


def measure_truncation(options):
    """The mean subspace error at the selected m, relative to that at the best fixed m."""

    def compute_error_ratio(name, n, n_repeats):
        def run_trial(seed):
            model = make_model(name, n, random_state=seed)
            d = len(model.directions)
            reducer = fsfir.FSFIR(d, shrinkage=None)
            fixed = Trial(model).errors(reducer, range(d, min(n // 2, 25)))
            return [compute_error(reducer.fit(model.data, model.target), model), *fixed]

        means = options.run_trials(run_trial, n_repeats).mean(axis=0)
        return means[0] / means[1:].min()

    sizes = {500: 20, 2000: 10, 20_000: 4}
    table = pd.DataFrame(
        {
            n: {name: compute_error_ratio(name, n, k) for name in NON_SYMMETRIC_MODELS}
            for n, k in sizes.items()
        }
    )
    print(table.round(2), f"\nmean {table.to_numpy().mean():.2f}, worst {table.max(axis=None):.2f}")
    print(f"M1 at n = 40: {compute_error_ratio('M1', 40, 40):.2f}")


def measure_dimension(options):
    """How often plain inverse regression finds the true d at n = 2,000."""

    def compute_hit_rate(name, **arguments):
        def run_trial(seed):
            model = make_model(name, 2000, random_state=seed, **arguments)
            fit = fsfir.FSFIR(shrinkage=None).fit(model.data, model.target)
            return fit.n_directions_ == len(model.directions)

        return options.run_trials(run_trial, 10).mean()

    kinds = {"Gaussian": {}, "skewed": {"gaussian": False}, "noisy": {"measurement_noise": 0.3}}
    print(
        pd.DataFrame(
            {
                k: {name: compute_hit_rate(name, **o) for name in NON_SYMMETRIC_MODELS}
                for k, o in kinds.items()
            }
        )
    )


def make_null_sample(kind, n, seed):
    """M1's curves, and a response on which their mean does not depend."""
    X, _ = make_model("M1", n, random_state=seed, return_X_y=True)
    y = np.random.default_rng([seed, 1]).standard_normal((n, 3))
    if kind == "variance":
        X = X.copy(data_matrix=X.data_matrix * np.exp(y[:, :1, None] / 2))
    return X, y if kind == "vector" else y[:, 0]


def measure_test_sizes(options):
    """Rejections at 5% under the null hypothesis."""
    for kind in ("scalar", "vector", "variance"):
        pvalues = options.run_trials(
            lambda s, kind=kind: (
                fsfir.mean_independence_test(
                    *make_null_sample(kind, 200, s), n_resamples=199, random_state=s
                ).pvalue
            ),
            200,
        )
        print(f"mean_independence_test, {kind}, n = 200: {np.mean(pvalues <= 0.05):.3f}")

    def run_large_trial(seed):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((20_000, 8)).cumsum(axis=1)
        noise = rng.standard_t(5, 20_000)
        fit = fsfir.FSFIR(1, truncation=8, random_state=seed).fit(X, X[:, 3] + noise)
        test = fsfir.mean_independence_test(X, noise, random_state=seed, n_resamples=199)
        return test.pvalue, fit.dimension_tests(2, n_resamples=199)["pvalue"][1]

    print(
        "n = 20,000, no dependence and d = 1:",
        np.mean(options.run_trials(run_large_trial, 50) <= 0.05, axis=0),
    )
    for reducer, names in (
        (fsfir.FSFIR, NON_SYMMETRIC_MODELS),
        (fsfir.TruncatedFSIR, ("M1", "M2", "ratio")),
    ):
        for name in ("noise", *names):

            def run_trial(seed, name=name, reducer=reducer):
                model = make_model("M1" if name == "noise" else name, 500, random_state=seed)
                d = 0 if name == "noise" else len(model.directions)
                y = model.target if d else make_null_sample("scalar", 500, seed)[1]
                fit = reducer(1, truncation=10, random_state=seed).fit(model.data, y)
                return fit.dimension_tests(d + 1, n_resamples=199)["pvalue"].get(d, np.nan)

            pvalues = options.run_trials(run_trial, 50)
            if np.isfinite(pvalues).all():  # three classes leave no test of d = 2
                print(f"{reducer.__name__}, true d of {name}: {np.mean(pvalues <= 0.05):.3f}")


def measure_fsave(options):
    """FSAVE at n = 2,000: its error on the symmetric model, and its false-positive rate."""

    def run_trial(seed):
        model = make_model("symmetric", 2000, random_state=seed)
        fit = fsfir.FSAVE().fit(model.data, model.target)
        null_fit = fsfir.FSAVE().fit(*make_null_sample("scalar", 2000, seed))
        return compute_error(fit, model), null_fit.dependence_found_

    errors, false_positives = options.run_trials(run_trial, 30).T
    print(f"error {errors.mean():.3f}, at most {errors.max():.3f}")
    print(f"false-positive rate {false_positives.mean():.3f}")


def measure_rates(options):
    """Estimates on M1, where alpha1 is 1.1 and alpha2 is 2, and the interval for alpha2."""

    def run_trial(n, seed):
        X, y = make_model("M1", n, random_state=seed, return_X_y=True)
        report = fsfir.FSFIR().fit(X, y).rates()
        interval = report.coefficients.interval or (None, None)
        return report.alpha1, report.alpha2, *interval, report.exponent, report.observed_exponent

    for n in (2000, 20_000):
        columns = ["alpha1", "alpha2", "lower", "upper", "bound", "observed"]
        table = pd.DataFrame(options.run_trials(partial(run_trial, n), 10), columns=columns)
        n_covered = ((table["lower"] <= 2) & (table["upper"] >= 2)).sum()
        print(f"n = {n:,}: {n_covered} of {len(table)} intervals cover alpha2")
        print(table.describe().loc[["count", "50%", "min", "max"]].round(2))


def measure_degraded_inputs(options):
    """The error on M1 at n = 2,000 with missing values or noise, relative to clean curves."""

    def run_trial(seed):
        model = make_model("M1", 2000, random_state=seed)
        values = model.data.data_matrix
        rng = np.random.default_rng([seed, 2])
        incomplete = np.where(rng.random(values.shape) < 0.2, np.nan, values)
        noisy = values + rng.standard_normal(values.shape)
        settings = ((values, None), (incomplete, None), (noisy, None), (noisy, "auto"))
        grid = {"grid_points": model.data.grid_points, "domain_range": (0, 1)}
        return [
            compute_error(
                fsfir.FSFIR(smoother=smoother).fit(FDataGrid(X, **grid), model.target), model
            )
            for X, smoother in settings
        ]

    means = options.run_trials(run_trial, 10).mean(axis=0)
    print(pd.Series(means[1:] / means[0], ["20% missing", "noise 1", "noise 1, smoothed"]).round(3))


if __name__ == "__main__":
    run_studies(
        {
            "truncation": measure_truncation,
            "dimension": measure_dimension,
            "tests": measure_test_sizes,
            "save": measure_fsave,
            "rates": measure_rates,
            "inputs": measure_degraded_inputs,
        }
    )
