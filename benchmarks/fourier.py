"""FourierSDR against FSFIR, and against statsmodels' SAVE and PHD.

python benchmarks/fourier.py symmetric   # links that inverse regression cannot detect
python benchmarks/fourier.py refinement  # curves, with m and d given
python benchmarks/fourier.py auto        # curves, with m and d chosen
python benchmarks/fourier.py timing
"""

import time
import warnings

import numpy as np
from harness import run_studies
from statsmodels.regression.dimred import PHD, SAVE

from fsfir import FSFIR, FourierSDR, subspace_distance
from fsfir.datasets import make_model

SEEDS = range(1000, 1020)
SYMMETRIC = {
    "u^2 + 0.5 e": (1, lambda u, e: u[0] ** 2 + 0.5 * e),
    "cos(2u) + v^2 + 0.2 e": (2, lambda u, e: np.cos(2 * u[0]) + u[1] ** 2 + 0.2 * e),
}


def measure_symmetric_links():
    """Median errors on symmetric links, against statsmodels' SAVE and PHD."""
    for name, (d, link) in SYMMETRIC.items():
        errors = []
        for seed in SEEDS:
            rng = np.random.default_rng(seed)
            X = rng.standard_normal((500, 8))
            truth = np.linalg.qr(rng.standard_normal((8, d)))[0]
            y = link((X @ truth).T, rng.standard_normal(500))
            directions = FourierSDR(d, truncation=8).fit(X, y).directions_.data_matrix[..., 0].T
            baselines = [SAVE(y, X).fit(slice_n=size).params[:, :d] for size in (25, 50, 100)]
            baselines += [PHD(y, X).fit(resid=resid).params[:, :d] for resid in (False, True)]
            errors.append(
                [subspace_distance(estimate.real, truth) for estimate in (directions, *baselines)]
            )
        median = np.median(errors, axis=0)
        print(
            f"{name}: FourierSDR {median[0]:.3f} (worst {np.max(errors, axis=0)[0]:.3f}), "
            f"best SAVE {median[1:4].min():.3f}, best PHD {median[4:].min():.3f}"
        )


def compare_estimators(name, n, seeds, make_estimator):
    """Fit both estimators, built by ``make_estimator(class, true d)``; return errors, m and d."""
    rows = []
    for seed in seeds:
        model = make_model(name, n, random_state=seed)
        fits = [
            make_estimator(estimator_class, len(model.directions)).fit(model.data, model.target)
            for estimator_class in (FourierSDR, FSFIR)
        ]
        errors = [subspace_distance(fit.directions_, model.directions) for fit in fits]
        rows.append([*errors, fits[0].truncation_, fits[0].n_directions_ == len(model.directions)])
    return np.array(rows)


def measure_given_hyperparameters():
    """Median errors on curves, with m and d given."""
    cases = [("ratio", 10), ("ratio", 12), ("M1", 6), ("M2", 3), ("M3", 2), ("M3", 4)]
    for name, m in cases:
        for n in (500, 2000):
            rows = compare_estimators(
                name, n, SEEDS, lambda estimator_class, d, m=m: estimator_class(d, truncation=m)
            )
            fourier_error, fsfir_error = np.median(rows[:, :2], axis=0)
            print(
                f"{name}, n = {n}, m = {m}: {fourier_error:.3f}, FSFIR {fsfir_error:.3f}",
                flush=True,
            )


def measure_selected_hyperparameters():
    """Median errors on curves, with m and d selected."""
    for name in ("M1", "M2", "M3", "ratio", "symmetric", "heavy_tails", "vector", "classes"):
        rows = compare_estimators(
            name, 500, SEEDS[:5], lambda estimator_class, d: estimator_class()
        )
        fourier_error, fsfir_error, m = np.median(rows[:, :3], axis=0)
        print(
            f"{name}: {fourier_error:.3f}, FSFIR {fsfir_error:.3f}, m = {m:g}, "
            f"d correct in {rows[:, 3].sum():g} of {len(rows)}",
            flush=True,
        )


def time_fits():
    """The time of a fit at several sample sizes."""
    given = FourierSDR(2, truncation=8)
    given.fit(*make_model("ratio", 100, return_X_y=True))
    for n, estimator in [(2000, given), (2000, FourierSDR()), (20_000, given), (200_000, given)]:
        X, y = make_model("ratio", n, return_X_y=True)
        wall = time.perf_counter()
        cpu = time.process_time()
        estimator.fit(X, y)
        wall = time.perf_counter() - wall
        cpu = time.process_time() - cpu
        print(f"{estimator}, n = {n:,}: {wall:.2f} s wall, {cpu:.2f} s CPU", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    run_studies(
        {
            "symmetric": measure_symmetric_links,
            "refinement": measure_given_hyperparameters,
            "auto": measure_selected_hyperparameters,
            "timing": time_fits,
        }
    )
