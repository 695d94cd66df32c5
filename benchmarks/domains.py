"""Periodic curves, surfaces, several channels and curves that end early.

python benchmarks/domains.py [STUDY ...] --data DIRECTORY
"""

from itertools import product

import numpy as np
import pandas as pd
from harness import (
    NOISE_TO_SIGNAL_RATIO,
    add_targets,
    compute_band_coverage,
    compute_error,
    make_rng,
    run_studies,
    standardize,
    tabulate_means,
)
from scipy.ndimage import gaussian_filter
from skfda import FDataGrid

from fsfir import FSFIR, make_survival_response, subspace_distance
from fsfir.datasets import make_model

IMAGE_SHAPE = (28, 36)


def simulate_linear_response(rng, values, direction):
    index = standardize(values.reshape(len(values), -1) @ direction.ravel())
    return index + NOISE_TO_SIGNAL_RATIO * rng.normal(size=len(index))


def measure_periodic_origin(options):
    """The error for a bump at midnight in log activity counts, by the origin of the clock."""
    arrays = np.load(options.get_data_directory() / "activity_minutes.npz")
    values = np.log1p(arrays["X"].astype(float))
    hours = arrays["grid"].astype(float)
    rows = []
    for seed in options.get_seeds(10):
        rng = make_rng(seed, "periodic")
        direction = np.exp(-((np.minimum(hours, 24 - hours) / rng.uniform(0.7, 2)) ** 2) / 2)
        y = simulate_linear_response(rng, values, direction)
        for period in (24, None):
            row = {"case": f"period={period}"}
            for origin, shift in {"midnight": 0, "noon": len(hours) // 2}.items():
                X = FDataGrid(np.roll(values, shift, axis=1), hours)
                fit = FSFIR(period=period).fit(X, y, groups=arrays["groups"])
                estimate = fit.directions_.data_matrix[:, :, 0].T
                row[origin] = subspace_distance(estimate, np.roll(direction, shift))
            rows.append(row)
    table = tabulate_means(rows, "case", pooled=False)
    table.insert(2, "ratio", table["midnight"] / table["noon"])
    return add_targets(table, {"ratio": "0.9 to 1.1 with a period"})


def draw_images(rng, n):
    """Return Gaussian random fields: a sum of four length scales, the longer with more variance."""
    fields = [
        scale**1.5 * gaussian_filter(rng.normal(size=(n, *IMAGE_SHAPE)), (0, scale, scale))
        for scale in (1, 2, 4, 8)
    ]
    return np.sum(fields, axis=0)


def draw_surface(rng, shape, s, t):
    s = s - rng.uniform(0.25, 0.75)
    t = t - rng.uniform(0.25, 0.75)
    width = rng.uniform(0.06, 0.15)
    angle = rng.uniform(0, np.pi)
    if shape == "bump":
        return np.exp(-(s**2 + t**2) / width**2 / 2)
    if shape == "ridge":
        return np.exp(-(((s * np.cos(angle) + t * np.sin(angle)) / width) ** 2) / 2)
    return np.sin(rng.uniform(3, 8) * s + angle) * np.cos(rng.uniform(3, 8) * t)


def measure_surfaces(options):
    """The error on 300 images of 28 x 36, against a fit to the flattened images."""
    axes = [np.linspace(0, 1, size) for size in IMAGE_SHAPE]
    rows = []
    for shape, seed in product(("bump", "ridge", "smooth"), options.get_seeds(10)):
        rng = make_rng(seed, shape)
        images = draw_images(rng, 300)
        direction = draw_surface(rng, shape, *np.meshgrid(*axes, indexing="ij"))
        y = simulate_linear_response(rng, images, direction)
        fits = {
            "error": FSFIR().fit(FDataGrid(images, axes), y),
            "flattened": FSFIR().fit(images.reshape(len(images), -1), y),
        }
        row = {"shape": shape}
        for name, fit in fits.items():
            estimate = fit.directions_.data_matrix.reshape(fit.n_directions_, -1).T
            row[name] = subspace_distance(estimate, direction.ravel())
        row["coverage"] = compute_band_coverage(fits["error"], FDataGrid(direction[None], axes))
        rows.append(row)
    table = tabulate_means(rows, "shape")
    table.insert(2, "ratio", table["error"] / table["flattened"])
    return add_targets(table, {"ratio": "<= 0.7", "coverage": ">= 0.88"})


def measure_noise_channels(options):
    """The error of a curve's direction beside channels of noise, relative to that alone; and how
    often region_test rejects for the first noise channel."""
    generators = {
        "1 white": lambda rng: rng.normal(size=(1, 300, 40)),
        "1 Brownian": lambda rng: 100 * rng.normal(size=(1, 300, 40)).cumsum(axis=2),
        "9 Brownian": lambda rng: rng.normal(size=(9, 300, 100)).cumsum(axis=2),
    }
    rows = []
    for name, seed in product(("M1", "heavy_tails", "M3"), options.get_seeds(8)):
        rng = make_rng(seed, name)
        model = make_model(name, 300, n_points=100, random_state=rng)
        error_alone = compute_error(FSFIR(1).fit(model.data, model.target), model)
        for kind, draw_channels in generators.items():
            channels = {f"noise {k}": values for k, values in enumerate(draw_channels(rng))}
            fit = FSFIR(1).fit({"signal": model.data, **channels}, model.target)
            rows.append(
                {
                    "channels": kind,
                    "model": name,
                    "error": subspace_distance(fit.directions_["signal"], model.directions),
                    "alone": error_alone,
                    "test size": fit.region_test(0, 1, curve="noise 0").pvalue < 0.05,
                }
            )
    table = tabulate_means(rows, "channels", "model")
    table.insert(2, "ratio", table["error"] / table["alone"])
    return add_targets(table, {"ratio": "<= 1.15 for one channel", "test size": "<= 0.05"})


def measure_dropout(options):
    """False dependence on 300 smooth curves that are unrelated to y but end sooner where y is
    small. Each is observed at its first 10 to 50 of 50 points."""
    frequencies = np.arange(12)
    basis = np.sqrt(2) * np.cos(np.pi * np.outer(frequencies, np.linspace(0, 1, 50)))
    basis[0] = 1
    rows = []
    for seed in options.get_seeds(120):
        rng = make_rng(seed, "dropout")
        X = rng.normal(size=(300, 12)) / (frequencies + 1) @ basis
        X += 0.001 * rng.normal(size=X.shape)
        lengths = rng.integers(10, 51, 300)
        X[np.arange(50) >= lengths[:, None]] = np.nan
        pvalue = FSFIR().fit(X, lengths / 10 + 0.3 * rng.normal(size=300)).pvalue_
        rows.append({"p < 0.05": pvalue < 0.05, "p < 0.0001": pvalue < 1e-4})
    return add_targets(tabulate_means(rows), {"p < 0.05": "<= 0.07"})


def analyze_icu_regions(options):
    """The regions for icu_sofa over the whole stay, with the patients observed at their ends."""
    arrays = np.load(options.get_data_directory() / "icu_sofa.npz")
    X = FDataGrid(arrays["X"].astype(float), arrays["grid"].astype(float))
    events = arrays["event"].astype(bool)
    responses = {"death": events, "survival": make_survival_response(arrays["time"], events)}
    counts = np.isfinite(arrays["X"]).sum(axis=0)
    tables = {name: FSFIR().fit(X, y).regions() for name, y in responses.items()}
    regions = pd.concat(tables)
    return regions.assign(observed=np.interp(regions["stop"].astype(float), arrays["grid"], counts))


if __name__ == "__main__":
    run_studies(
        {
            "periodic": measure_periodic_origin,
            "surfaces": measure_surfaces,
            "channels": measure_noise_channels,
            "dropout": measure_dropout,
            "icu": analyze_icu_regions,
        }
    )
