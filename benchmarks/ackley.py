"""Takhanov's Ackley study (section 5.3), and the default scheme on the same problem.

python benchmarks/ackley.py figure                # accuracy against lambda, reduced sizes
python benchmarks/ackley.py figure --paper-sizes  # the same at N=200, M=200, L=10,000
python benchmarks/ackley.py accuracy              # the default scheme over 20 seeds
python benchmarks/ackley.py paper                 # Algorithm 3 at lambda = 0.1, paper's sizes
python benchmarks/ackley.py timing                # one run of each scheme
"""

import argparse
import time
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from fsfir import approximate_ridge

FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "ackley.png"
PENALTIES = (0.001, 0.01, 0.1, 1, 10, 100)
REDUCED_SIZES = {"n_rounds": 60, "n_units": 50, "n_probes": 2000}


def evaluate_ackley(x, height):
    envelope = 20 * np.exp(-0.2 * np.sqrt((x[:, :2] ** 2).mean(axis=1)))
    oscillation = np.exp(np.cos(2 * np.pi * x[:, :2]).mean(axis=1))
    return np.e + 20 - envelope - oscillation + height * ((x**2).sum(axis=1) <= 1)


def compute_error(n_inputs, height, seed=100, **options):
    f = partial(evaluate_ackley, height=height)
    ridge = approximate_ridge(f, n_inputs, 2, random_state=seed, **options)
    return np.linalg.norm(ridge.projector - np.diag(np.arange(n_inputs) < 2))


def plot_errors(paper_sizes):
    sizes = {} if paper_sizes else REDUCED_SIZES
    seeds = [100] if paper_sizes else [100, 101, 102]
    fig, axes = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
    for ax, n_inputs in zip(axes, (4, 6), strict=True):
        for height in (0, 1, 2, 3):
            run_trial = partial(compute_error, n_inputs, height, scheme="alternating", **sizes)
            errors = [np.median([run_trial(seed, penalty=p) for seed in seeds]) for p in PENALTIES]
            (line,) = ax.loglog(PENALTIES, errors, "o-", label=f"C = {height}")
            ax.axhline(compute_error(n_inputs, height), color=line.get_color(), linestyle=":")
            print(f"{n_inputs} inputs, C = {height}:", np.round(errors, 3), flush=True)
        ax.set(title=f"{n_inputs} inputs", xlabel="$\\lambda$")
    axes[0].set_ylabel("Frobenius error of the projector")
    fig.legend(handles=axes[0].get_legend_handles_labels()[0], loc="outside right center")
    fig.suptitle("Algorithm 3 (solid) and the default scheme (dotted)")
    fig.savefig(FIGURE, dpi=110)
    print("Saved", FIGURE)


def measure_default_scheme():
    for n_inputs, height in [(4, 0), (4, 1), (6, 0), (6, 1), (4, 3)]:
        errors = np.array([compute_error(n_inputs, height, seed) for seed in range(100, 120)])
        print(
            f"{n_inputs} inputs, C = {height}: median {np.median(errors):.4f}, worst "
            f"{errors.max():.4f}, correct plane in {(errors < 0.2).sum()} of 20",
            flush=True,
        )


def measure_algorithm_3():
    for n_inputs, height in [(4, 0), (4, 1), (6, 0), (6, 1)]:
        error = compute_error(n_inputs, height, scheme="alternating")
        print(f"{n_inputs} inputs, C = {height}: {error:.4f}", flush=True)


def time_schemes():
    for scheme in ("profiled", "alternating"):
        wall = time.perf_counter()
        cpu = time.process_time()
        error = compute_error(6, 1, scheme=scheme)
        wall = time.perf_counter() - wall
        cpu = time.process_time() - cpu
        print(f"{scheme}: error {error:.4f}, {wall:.2f} s wall, {cpu:.2f} s CPU", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    studies = {
        "accuracy": measure_default_scheme,
        "paper": measure_algorithm_3,
        "timing": time_schemes,
    }
    parser.add_argument("study", nargs="?", default="figure", choices=["figure", *studies])
    parser.add_argument("--paper-sizes", action="store_true")
    arguments = parser.parse_args()
    studies.get(arguments.study, partial(plot_errors, arguments.paper_sizes))()
