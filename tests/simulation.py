"""Small simulated studies whose directions are known. They use none of fsfir's own simulators."""

import numpy as np

GRID = (np.arange(24) + 0.5) / 24
WAVE = np.sin(2 * np.pi * GRID)
BUMP = np.exp(-(((GRID - 0.5) / 0.15) ** 2)) - 0.3


def simulate_curves(rng, row_count):
    """Return Ornstein-Uhlenbeck curves of unit variance on `GRID`."""
    covariance = np.exp(-4 * np.abs(GRID[:, None] - GRID))
    return rng.normal(size=(row_count, len(GRID))) @ np.linalg.cholesky(covariance).T


def compute_index(curves, direction=WAVE):
    """Return the standardized inner products of the curves with `direction`."""
    index = curves.reshape(len(curves), -1) @ direction.ravel()
    return (index - index.mean()) / index.std()


def compute_error(fit, *directions):
    """Return the sine of the largest angle between the fitted span and that of `directions`."""
    values = fit.directions_.data_matrix
    fitted, true = (
        np.linalg.qr(np.reshape(rows, (len(rows), -1)).T)[0] for rows in (values, directions)
    )
    return np.linalg.norm(fitted @ fitted.T - true @ true.T, 2)


def correlate(first, second):
    """Return the absolute correlation of two vectors or single columns."""
    return abs(np.corrcoef(np.ravel(first), np.ravel(second))[0, 1])
