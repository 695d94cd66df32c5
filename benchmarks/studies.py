"""The simulation studies of Tian, Yu and Chen, with figures in docs/figures.

python benchmarks/studies.py [paper scaled rate slices]
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from fixed_truncations import Trial
from harness import compute_error, run_studies, run_trials

from fsfir import FSFIR, RegularizedFSIR, TruncatedFSIR
from fsfir.datasets.models import BROWNIAN, MODELS, make_model

FIGURES = Path(__file__).parents[1] / "docs" / "figures"
NAMES = ("M1", "M2", "M3")
TRUNCATIONS = [*range(2, 15), 20, 30, 40]
RIDGES = 0.01 * np.array([*range(1, 11), 15, 20, 25, *range(30, 151, 10)])
algorithm_1 = partial(FSFIR, whiten=False, response_transform=None)


def save_figure(figure, name):
    figure.savefig(FIGURES / f"{name}.png", dpi=90)
    print(f"Saved docs/figures/{name}.png")


def create_panels(rows=1):
    return plt.subplots(rows, 3, figsize=(11, 3.2 * rows), layout="constrained")


def run_published_trial(name, variance, seed):
    data = Trial(make_model(name, 20_000, noise_variance=variance, random_state=seed), 100)
    return np.concatenate(
        [
            data.errors(algorithm_1(), TRUNCATIONS),
            data.errors(TruncatedFSIR(whiten=False), TRUNCATIONS),
            data.errors(RegularizedFSIR(whiten=False), ridges=RIDGES),
        ]
    )


def reproduce_figures():
    """Figures 1 and 3: n = 20,000, 100 repeats, every m and ridge, both noise levels."""
    methods = {"FSFIR": TRUNCATIONS, "TFSIR": TRUNCATIONS, "RFSIR": RIDGES}
    for number, variance in ((1, 0.25), (3, 1.0)):
        figure, axes = create_panels()
        for name in NAMES:
            errors = run_trials(partial(run_published_trial, name, variance), 100)
            parts = np.split(errors, [len(TRUNCATIONS), 2 * len(TRUNCATIONS)], axis=1)
            for ax, (method, settings), part in zip(axes, methods.items(), parts, strict=True):
                mean = part.mean(axis=0)
                standard_error = part.std(axis=0) / np.sqrt(len(part))
                best = mean.argmin()
                ax.plot(settings, mean, label=name)
                ax.fill_between(settings, mean - standard_error, mean + standard_error, alpha=0.3)
                ax.plot(settings[best], mean[best], "rx")
                ax.set(title=method, xlabel="ridge" if method == "RFSIR" else "m", ylim=(0, 1))
                print(
                    f"{name}, variance {variance}, {method}: {mean[best]:.3f} at {settings[best]:g}"
                )
        axes[0].set_ylabel("mean subspace error")
        axes[0].legend()
        figure.suptitle(f"Noise variance {variance:g}")
        save_figure(figure, f"paper-figure-{number}")


def measure_scaled_curves():
    """The best errors on M2 and M3 when the Brownian motion is multiplied by pi."""
    for name in NAMES[1:]:
        process = replace(BROWNIAN, deviations=np.pi * BROWNIAN.deviations)
        MODELS["scaled"] = replace(MODELS[name], process=process)
        for variance in (0.25, 1.0):
            means = run_trials(partial(run_published_trial, "scaled", variance), 100).mean(axis=0)
            parts = np.split(means, [len(TRUNCATIONS), 2 * len(TRUNCATIONS)])
            print(
                f"{name}, variance {variance}:", " / ".join(f"{part.min():.3f}" for part in parts)
            )


def plot_convergence_rate():
    """The error on M1 against n, beside Theorem 3's rate."""
    sizes = 250 * 2 ** np.arange(9)
    truncation_exponent = 1 / (2 * 1.1 + 2 * 2 + 1)

    def run_trial(n, seed):
        model = make_model("M1", n, random_state=seed)
        reducers = algorithm_1(1, truncation=round(2 * n**truncation_exponent)), FSFIR(1)
        return [
            compute_error(reducer.fit(model.data, model.target), model) ** 2 for reducer in reducers
        ]

    squares = np.array([run_trials(partial(run_trial, int(n)), 30).mean(axis=0) for n in sizes])
    figure, ax = plt.subplots(figsize=(6.5, 4.4), layout="constrained")
    for label, column in zip(("Algorithm 1, m = 2 n^0.139", "FSFIR(1)"), squares.T, strict=True):
        slope = np.polyfit(np.log(sizes), np.log(column), 1)[0]
        ax.loglog(sizes, column, "o-", label=f"{label}: slope {slope:.2f}")
        print(f"{label}: slope {slope:.2f}")
    bound = squares[0, 0] * (sizes / sizes[0]) ** (-3 * truncation_exponent)
    ax.loglog(sizes, bound, "k--", label=f"Theorem 3: slope {-3 * truncation_exponent:.2f}")
    ax.set(xlabel="n", ylabel="mean squared subspace error", title="M1")
    ax.legend()
    save_figure(figure, "rate")


def compare_slice_counts():
    """The number of slices at n = 2,000, and the defaults against Algorithm 1."""
    counts = (3, 5, 10, 20, 50, 100, 250, 500)
    sizes = (200, 500, 2000, 5000, 20_000)

    def run_slice_trial(name, seed):
        model = make_model(name, 2000, random_state=seed)
        data = Trial(model, 100)
        d = len(model.directions)
        truncations = range(d, d + 12)
        ridges = np.geomspace(1e-4, 3, 12)
        return [
            [data.errors(FSFIR(), truncations)] * len(counts),
            [data.errors(TruncatedFSIR(n_slices=k), truncations) for k in counts],
            [data.errors(RegularizedFSIR(n_slices=k), ridges=ridges) for k in counts],
        ]

    def run_size_trial(name, n, seed):
        model = make_model(name, n, random_state=seed)
        d = len(model.directions)
        default = compute_error(FSFIR(d).fit(model.data, model.target), model)
        return [default, *Trial(model).errors(algorithm_1(), range(d, 21))]

    figure, axes = create_panels(2)
    for name, (top_axes, bottom_axes) in zip(NAMES, axes.T, strict=True):
        best = run_trials(partial(run_slice_trial, name), 30).mean(axis=0).min(axis=2)
        table = pd.DataFrame(best.T, counts, ["FSFIR", "TruncatedFSIR", "RegularizedFSIR"])
        table.plot(ax=top_axes, logx=True, style=".-", legend=name == "M1", ylim=(0, None))
        top_axes.set(title=f"{name}, n = 2,000, best m or ridge", xlabel="slices")
        means = np.array(
            [run_trials(partial(run_size_trial, name, n), 40).mean(axis=0) for n in sizes]
        )
        columns = {"defaults": means[:, 0], "Algorithm 1, best m": means[:, 1:].min(1)}
        comparison = pd.DataFrame(columns, sizes)
        comparison.plot(ax=bottom_axes, loglog=True, style=".-", legend=name == "M1")
        bottom_axes.set(title=name, xlabel="n")
        print(name, table.T.round(3), comparison.T.round(3), sep="\n")
    for ax in axes[:, 0]:
        ax.set_ylabel("mean subspace error")
    save_figure(figure, "slices-and-defaults")


if __name__ == "__main__":
    run_studies(
        {
            "paper": reproduce_figures,
            "scaled": measure_scaled_curves,
            "rate": plot_convergence_rate,
            "slices": compare_slice_counts,
        }
    )
