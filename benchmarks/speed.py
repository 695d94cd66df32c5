"""fsfir against the fastest that other packages can be assembled into, and against the machine.

python benchmarks/speed.py [small large families calls kernels limit projected] [--cpu]

Times are wall-clock, so the machine should be idle. --cpu measures process time instead.
"""

import copy
import io
import sys
import tempfile
import time
import tracemalloc
from functools import partial
from itertools import product
from operator import attrgetter, methodcaller
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from harness import (
    add_targets,
    make_rng,
    run_studies,
    simulate_response,
    standardize,
    tabulate_means,
)
from scipy.spatial.distance import cdist
from skfda import FDataGrid
from skfda.preprocessing.dim_reduction import FPCA
from statsmodels.regression.dimred import SlicedInverseReg
from threadpoolctl import threadpool_limits

from fsfir import (
    FSFIR,
    FourierSDR,
    compare_fits,
    load,
    make_survival_response,
    mddm,
    mean_independence_test,
    save,
    subspace_distance,
)
from fsfir.datasets import make_model

LARGE_ROW_COUNT = 90_000

read_clock = time.process_time if "--cpu" in sys.argv else time.perf_counter


def time_call(call, min_seconds=1.0):
    """Return the minimum time of several runs, or the time of one long run."""
    time.sleep(0.2)  # BLAS threads spin for a while after their last job
    times = []
    while sum(times) < min_seconds or (len(times) < 3 and sum(times) < 4 * min_seconds):
        start = read_clock()
        call()
        times.append(read_clock() - start)
    return min(times)


def time_best_thread_count(call, threads=(1, None)):
    times = []
    for limit in threads:
        with threadpool_limits(limit):
            times.append(time_call(call))
    return min(times)


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_comparison(name, seconds, baseline_seconds):
    print_row(
        name,
        f"{1e3 * seconds:,.1f} ms",
        f"{1e3 * baseline_seconds:,.1f} ms",
        f"{baseline_seconds / seconds:.1f}x",
    )


def make_scores_and_response(n, m, q):
    rng = np.random.default_rng([n, m, q])
    Z = rng.standard_normal((n, m))
    y = rng.standard_normal((n, q))
    y[:, :2] += Z[:, : min(q, 2)]
    return Z, y


def time_blocked_cdist(Z, y, threads):
    def sum_blocks(size):
        centered = Z - Z.mean(axis=0)
        blocks = (slice(start, start + size) for start in range(0, len(Z), size))
        return -sum(centered[b].T @ (cdist(y[b], y) @ centered) for b in blocks) / len(Z) ** 2

    return min(
        time_best_thread_count(lambda s=size: sum_blocks(s), threads) for size in (16, 64, 256)
    )


def sort_and_cumsum(Z, y):
    order = np.argsort(y[:, 0])
    sums = np.take(Z, order, axis=0)
    sums -= np.ones(len(Z)) @ Z / len(Z)
    np.cumsum(sums, axis=0, out=sums)
    sums[:-1] *= np.sqrt(np.diff(y[order, 0]))[:, None]
    return 2 * sums[:-1].T @ sums[:-1] / len(Z) ** 2


def time_kernels():
    """mddm against cdist in row blocks, and against sorting in NumPy."""
    Z, y = make_scores_and_response(20_000, 20, 1)
    print_comparison(
        "n = 20,000, scalar", time_call(lambda: mddm(Z, y)), time_blocked_cdist(Z, y, (1, None))
    )
    Z, y = make_scores_and_response(1_000_000, 20, 1)
    baseline = time_best_thread_count(lambda: sort_and_cumsum(Z, y))
    print_comparison("n = 1,000,000, scalar", time_call(lambda: mddm(Z, y)), baseline)
    Z, y = make_scores_and_response(20_000, 20, 3)
    one, two = (time_blocked_cdist(Z, y, (k,)) for k in (1, 2))
    print_comparison("n = 20,000, q = 3, one thread", time_call(lambda: mddm(Z, y, n_jobs=1)), one)
    print_comparison(
        "n = 20,000, q = 3, two", time_call(lambda: mddm(Z, y, n_jobs=2)), min(one, two)
    )


def time_baseline(X, y, m):
    """Time scikit-fda's FPCA followed by statsmodels' sliced inverse regression."""
    return time_best_thread_count(
        lambda: SlicedInverseReg(y, FPCA(m).fit_transform(X)).fit(slice_n=len(y) // 10)
    )


def time_small_fits(options):
    """FSFIR() on 300 x 100, as a multiple of the time of FPCA and SIR with m given. Each row is
    the mean over several samples; "d" is the mean number of directions found."""
    cases = {"linear": "<= 12", "square": "<= 12", "additive": "<= 30", "ratio": "<= 30"}
    rows = []
    for link, seed in product(cases, options.get_seeds(3)):
        rng = make_rng(seed, link)
        curves = make_model("M1", 300, n_points=100, measurement_noise=0.1, random_state=rng).data
        model = simulate_response(curves, rng, link)
        reducer = FSFIR()
        seconds = time_call(partial(reducer.fit, model.data, model.target), 0.3)
        rows.append({"link": link, "ms": 1e3 * seconds, "d": reducer.n_directions_})
    table = tabulate_means(rows, "link", pooled=False)
    table["baseline ms"] = 1e3 * time_baseline(model.data, model.target, 10)
    return table.assign(ratio=table["ms"] / table["baseline ms"], target=pd.Series(cases))


def time_large_fits(options):
    """The speedup of FSFIR over FPCA and SIR with m = 20, and the peak allocation of a fit."""
    shapes = {
        (20_000, 256): (">= 2", ">= 5"),
        (200_000, 100): (">= 4", ">= 7"),
        (200, 4000): ("", ""),
    }
    rows = {}
    for (n, p), targets in shapes.items():
        X, y = make_model(
            "M1", n, n_points=p, measurement_noise=0.1, random_state=options.seed, return_X_y=True
        )
        baseline_seconds = time_baseline(X, y, 20)
        for reducer, target in zip((FSFIR(), FSFIR(1, truncation=20)), targets, strict=True):
            seconds = time_call(partial(reducer.fit, X, y))
            tracemalloc.start()
            reducer.fit(X, y)
            peak_bytes = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            rows[f"{reducer}, {n:,} x {p:,}"] = {
                "ms": 1e3 * seconds,
                "baseline ms": 1e3 * baseline_seconds,
                "speedup": baseline_seconds / seconds,
                "target": target,
                "peak / input": peak_bytes / X.data_matrix.nbytes,
            }
    return pd.DataFrame.from_dict(rows, orient="index")


def make_large_samples(seed):
    """Return by name the curves, a response of three columns, and a linear predictor."""
    rng = make_rng(seed, "large samples")
    model = make_model("vector", LARGE_ROW_COUNT, n_points=64, random_state=rng)
    walks = rng.normal(size=(LARGE_ROW_COUNT, 64)).cumsum(axis=1)
    weights = np.sin(np.pi * np.outer(np.linspace(0, 1, 64), (1, 2, 3)))
    weak_indices = 0.2 * standardize(np.linalg.qr(walks @ weights)[0])
    return {
        "vector model": (model.data, standardize(model.target), model.indices[:, 0]),
        "random walks": (
            FDataGrid(walks),
            weak_indices + rng.normal(size=weak_indices.shape),
            weak_indices[:, 0] + weak_indices[:, 1] * (1 + 5 * weak_indices[:, 2]),
        ),
    }


def tabulate_gram_multiples(seconds, gram_seconds):
    table = pd.DataFrame(seconds) / gram_seconds
    print(f"One X'X takes {1e3 * gram_seconds:.1f} ms.")
    return add_targets(table, dict.fromkeys(table, "<= 60"))


def time_gram_matrix(X):
    values = X.data_matrix[:, :, 0]
    return time_best_thread_count(lambda: values.T @ values)


def time_families(options):
    """Default fits at 90,000 x 64, as multiples of one X'X. The random walks have three weak
    directions."""
    rng = make_rng(options.seed, "families")
    groups = np.arange(LARGE_ROW_COUNT) // 3
    seconds = {}
    for name, (X, vector, predictor) in make_large_samples(options.seed).items():
        y = predictor + rng.normal(size=len(X))
        event_times = rng.exponential(np.exp(-predictor))
        censoring_times = rng.exponential(2, len(X))
        survival = make_survival_response(
            np.minimum(event_times, censoring_times), event_times <= censoring_times
        )
        calls = {
            "scalar": partial(FSFIR().fit, X, y),
            "vector": partial(FSFIR().fit, X, vector),
            "two classes": partial(FSFIR().fit, X, y > 0),
            "survival": partial(FSFIR().fit, X, survival),
            "counts": partial(FSFIR(family="poisson").fit, X, rng.poisson(np.exp(predictor))),
            "grouped": partial(FSFIR().fit, X, y + rng.normal(size=len(X))[groups], groups=groups),
        }
        seconds[name] = {label: time_call(call, 0.3) for label, call in calls.items()}
    return tabulate_gram_multiples(seconds, time_gram_matrix(X))


def render_figure(figure):
    figure.savefig(io.BytesIO())
    plt.close(figure)


def save_and_load(fit):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "model.fsfir"
        save(fit, path)
        return load(path)


def time_first_call(call, fit):
    """Time `call` on a copy of `fit`, so that no earlier call has cached its results."""
    fresh_fit = copy.deepcopy(fit)
    start = read_clock()
    call(fresh_fit)
    return read_clock() - start


def time_calls(options):
    """The first call of each method after a default fit at 90,000 x 64, as a multiple of one X'X.
    The fit has one covariate."""
    rng = make_rng(options.seed, "calls")
    seconds = {}
    for name, (X, _, predictor) in make_large_samples(options.seed).items():
        covariates = pd.DataFrame({"age": rng.normal(size=len(X))})
        y = predictor + 0.3 * covariates["age"].to_numpy() + rng.normal(size=len(X))
        seconds[name] = time_calls_after_fit(X, y, covariates)
    return tabulate_gram_multiples(seconds, time_gram_matrix(X))


def time_calls_after_fit(X, y, covariates):
    attributes = (
        "pvalue_",
        "r2_",
        "expected_error_",
        "index_effects_",
        "covariate_effects_",
        "fitted_values_",
        "residuals_",
    )
    methods = ("evaluate_link", "confidence_bands", "regions", "dimension_tests", "check", "rates")
    calls = {
        **{name: attrgetter(name) for name in attributes},
        **{name: methodcaller(name) for name in methods},
        "transform": methodcaller("transform", X),
        "predict": methodcaller("predict", X, covariates),
        "region_test": methodcaller("region_test", 0.2, 0.4),
        "summary": lambda fit: str(fit.summary()),
        "plot": lambda fit: render_figure(fit.plot()),
        "plot_diagnostics": lambda fit: render_figure(fit.plot_diagnostics()),
        "compare_fits": lambda fit: compare_fits(fit, fit),
        "save and load": save_and_load,
        "mean_independence_test": lambda _: mean_independence_test(X, y),
        "FourierSDR() on 300 curves": lambda _: FourierSDR().fit(X[:300], y[:300]),
    }
    render_figure(FSFIR().fit(X[:100], y[:100]).plot())  # completes the lazy imports
    fit = FSFIR().fit(X, y, covariates=covariates)
    seconds = {name: time_first_call(call, fit) for name, call in calls.items()}
    survival_fit = FSFIR().fit(X, make_survival_response(np.exp(-y), np.arange(len(y)) % 3 > 0))
    survival_calls = {
        "concordance_": attrgetter("concordance_"),
        "predict_survival": methodcaller("predict_survival", X, [0.5, 1, 2]),
    }
    return seconds | {
        name: time_first_call(call, survival_fit) for name, call in survival_calls.items()
    }


def compare_with_hardware_limit():
    """The pairwise kernel on one thread, against the lower bound from BLAS and square roots."""
    square = np.ones((1000, 1000))
    cached = np.full(4000, 1.7)
    large = np.ones(50_000_000)
    roots = np.empty_like(cached)
    with threadpool_limits(1):
        flops = 2e9 / time_call(lambda: square @ square.copy())
        root_rate = 4e6 / time_call(lambda: [np.sqrt(cached, out=roots) for _ in range(1000)])
        bandwidth = large.nbytes / time_call(lambda: large @ large)
    print(f"{flops / 1e9:.0f} GFLOP/s, {root_rate / 1e9:.2f} G roots/s, {bandwidth / 1e9:.0f} GB/s")
    n = 10_000
    for q in (1, 3, 10, 100):
        cells = []
        for m in (3, 10, 20, 40):
            Z, y = make_scores_and_response(n, m, q)
            seconds = time_call(lambda Z=Z, y=y: mddm(Z, y, algorithm="pairwise", n_jobs=1), 0.3)
            lower_bound = n * n / 2 * max(2 * (m + q) / flops, 1 / root_rate)
            cells.append(f"{1e3 * seconds:.0f} ms ({seconds / lower_bound:.1f}x)")
        print_row(str(q), *cells)


def time_projections():
    """Projections against the exact sum, whose time at a million rows is scaled from 100,000."""
    X, y = make_model("vector", 50_000, return_X_y=True)
    for d in (1, 2):
        fits = [FSFIR(d, truncation=20, algorithm=a).fit(X, y) for a in ("pairwise", "projected")]
        distance = subspace_distance(*(fit.directions_ for fit in fits))
        print(f"n = 50,000, d = {d}: subspace distance {distance:.4f}")
    Z, y = make_scores_and_response(1_000_000, 20, 3)
    exact = 100 * time_call(lambda: mddm(Z[:100_000], y[:100_000], algorithm="pairwise"))
    print_comparison("n = 1,000,000, q = 3", time_call(lambda: mddm(Z, y)), exact)


if __name__ == "__main__":
    run_studies(
        {
            "small": time_small_fits,
            "large": time_large_fits,
            "families": time_families,
            "calls": time_calls,
            "kernels": time_kernels,
            "limit": compare_with_hardware_limit,
            "projected": time_projections,
        }
    )
