"""Simulated samples for benchmarks/sampling.py. Each generator takes a NumPy Generator first."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from fsfir.datasets import make_model

N_POINTS = 64
GRID = (np.arange(N_POINTS) + 0.5) / N_POINTS
TRUE_DIRECTION = make_model("M1", 5, n_points=N_POINTS).directions.data_matrix[0, :, 0]
BURN_IN = 50


class Draw(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    groups: np.ndarray | None = None

    def select_rows(self, rows):
        return Draw(self.X[rows], self.y[rows], None if self.groups is None else self.groups[rows])


def draw_curves(rng, n):
    return make_model("M1", n, n_points=N_POINTS, random_state=rng).data.data_matrix[:, :, 0]


def compute_index(X):
    return X @ TRUE_DIRECTION / N_POINTS


def filter_autoregressive(innovations, rho):
    """Return a stationary AR(1) series of unit variance, without the first BURN_IN rows."""
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], innovations, axis=0)[BURN_IN:]


def draw_autoregressive_noise(rng, n, rho):
    return filter_autoregressive(rng.normal(size=n + BURN_IN), rho)


def draw_peaks(rng, count):
    centers = rng.uniform(0.1, 0.9, (count, 1))
    widths = rng.uniform(0.04, 0.12, (count, 1))
    return np.exp(-(((GRID - centers) / widths) ** 2) / 2)


def draw_spectra(rng, concentrations, noise=0.01):
    """Return mixtures of random peaks, with a random baseline and white noise."""
    n, n_analytes = concentrations.shape
    baselines = noise * rng.normal(size=(n, 2)) @ np.vstack([np.ones(N_POINTS), GRID])
    mixtures = concentrations @ draw_peaks(rng, n_analytes)
    return mixtures + baselines + noise * rng.normal(size=(n, N_POINTS))


# Correlated rows. The response is noise that is independent of the curves.


def draw_replicates(rng, n_subjects=50, n_replicates=3, noise=0.1, shuffle=False):
    groups = np.arange(n_subjects).repeat(n_replicates)
    if shuffle:
        groups = rng.permutation(groups)
    X = draw_curves(rng, n_subjects)[groups] + noise * draw_curves(rng, len(groups))
    return Draw(X, rng.normal(size=n_subjects)[groups], groups)


def draw_visits(rng, n_subjects=60, correlation=0.7):
    groups = np.arange(n_subjects).repeat(rng.integers(2, 7, n_subjects))
    between, within = np.sqrt([correlation, 1 - correlation])
    X = between * draw_curves(rng, n_subjects)[groups] + within * draw_curves(rng, len(groups))
    y = between * rng.normal(size=n_subjects)[groups] + within * rng.normal(size=len(groups))
    return Draw(X, y, groups)


def draw_series(rng, rho, n=200):
    X = filter_autoregressive(draw_curves(rng, n + BURN_IN), rho)
    return Draw(X, draw_autoregressive_noise(rng, n, rho))


def draw_seasonal_series(rng, n=200):
    """The curves are AR(0.9), and the noise has a season of random period and phase."""
    angles = 2 * np.pi * (np.arange(n) / rng.uniform(20, 60) + rng.random())
    return Draw(draw_series(rng, 0.9, n).X, np.sin(angles) + 0.7 * rng.normal(size=n))


def draw_random_trends(rng, n_subjects=30, n_visits=8):
    """Each subject's curves and response have their own intercepts and slopes over the visits."""
    groups = np.arange(n_subjects).repeat(n_visits)
    times = np.tile(np.linspace(-1.5, 1.5, n_visits), n_subjects)
    X = draw_curves(rng, n_subjects)[groups] + times[:, None] * draw_curves(rng, n_subjects)[groups]
    intercepts, slopes = rng.normal(size=(2, n_subjects))[:, groups]
    y = intercepts + slopes * times + 0.5 * rng.normal(size=len(groups))
    return Draw(X + 0.5 * draw_curves(rng, len(groups)), y, groups)


def draw_random_slopes(rng, n_subjects=30, n_visits=8):
    """Each subject has its own slope on the index. The mean slope is zero, so only the variance of
    the response depends on the curves."""
    groups = np.arange(n_subjects).repeat(n_visits)
    X = draw_curves(rng, len(groups))
    slopes = rng.normal(size=n_subjects)[groups]
    return Draw(X, slopes * compute_index(X) + 0.5 * rng.normal(size=len(groups)), groups)


# Ordered experiments and classes. The response depends on the curves.


def draw_dilution_series(rng, ratio=2.0, in_passes=False, pipetting_error=0.0):
    """Twelve steps in triplicate: adjacent, or as three passes through the steps."""
    steps = np.tile(np.arange(12), 3) if in_passes else np.arange(12).repeat(3)
    nominal = ratio ** -np.arange(12) if ratio > 1 else np.linspace(1, 0.1, 12)
    actual = nominal * (1 + pipetting_error * rng.normal(size=12))
    return Draw(draw_spectra(rng, actual[steps, None], 0.005), nominal[steps])


def draw_factorial(rng, levels=(3, 3, 3), n_replicates=2, noise=0.3):
    """A full factorial in standard order. The response follows the slowest factor."""
    factors = np.array(list(product(*map(range, levels))), float).repeat(n_replicates, axis=0)
    y = factors[:, 0] + noise * rng.normal(size=len(factors))
    return Draw(draw_spectra(rng, factors, 0.02), y)


def draw_separated_classes(rng, class_size=8):
    """12 to 20 classes, sorted by class."""
    n_classes = rng.integers(12, 21)
    classes = np.arange(n_classes).repeat(class_size)
    X = draw_curves(rng, n_classes)[classes] + 0.03 * draw_curves(rng, len(classes))
    return Draw(X, classes.astype(str))


def draw_sorted_triplicates(rng):
    """Six classes of nine samples in triplicate, as two sets that are each sorted by class."""
    classes = np.concatenate([np.arange(6).repeat(7), np.arange(6).repeat(2)])
    samples = 0.5 * draw_curves(rng, len(classes)) + draw_curves(rng, 6)[classes]
    X = samples.repeat(3, axis=0) + 0.3 * draw_curves(rng, 3 * len(classes))
    return Draw(X, classes.repeat(3).astype(str))


# Genuine extremes. Where there are two sets, the first is for fitting and the second for testing.


def draw_high_standards(rng):
    """Two sets of 95 routine samples near 1 and five standards near 20."""
    concentrations = rng.uniform(0.5, 1.5, (200, 3))
    concentrations[np.arange(200) % 100 >= 95, 0] = rng.uniform(18, 22, 10)
    return Draw(draw_spectra(rng, concentrations), concentrations[:, 0] + rng.normal(0, 0.02, 200))


def draw_rare_large_class(rng):
    """Two sets of 150 curves, of which 6% form a class with 30 times the amplitude."""
    is_rare = np.arange(300) % 150 >= 141
    X = draw_curves(rng, 300)
    X[is_rare] = 30 * (0.3 * X[is_rare] + draw_peaks(rng, 1))
    return Draw(X, np.where(is_rare, "rare", "common"))


def draw_response_spikes(rng):
    """Two sets of 200 curves, where 3% of the responses have a spike that the curves lack."""
    X = draw_curves(rng, 400)
    y = compute_index(X) + rng.normal(size=400)
    y[np.arange(400) % 100 >= 97] += rng.uniform(35, 55, 12)
    return Draw(X, y)


def draw_lognormal_concentrations(rng, n_analytes=3, log_response=False):
    concentrations = rng.lognormal(0, 1.5, (40, n_analytes))
    y = concentrations[:, 0] * rng.lognormal(0, 0.05, 40)
    return Draw(draw_spectra(rng, concentrations), np.log(y) if log_response else y)
