"""Quadrature weights on a grid, and Gram matrices of bases."""

import numpy as np
from skfda.representation.basis import Basis, BSplineBasis

from fsfir.utils.arrays import Array


def compute_trapezoid_weights(points: Array, domain: tuple[float, float]) -> Array:
    """Return the trapezoid rule's weights, extended toward `domain` by at most half a step."""
    if len(points) == 1:
        return np.array([domain[1] - domain[0] or 1.0])
    half_steps = np.diff(points) / 2
    left_extension = min(points[0] - domain[0], half_steps[0])
    right_extension = min(domain[1] - points[-1], half_steps[-1])
    return np.append(left_extension, half_steps) + np.append(half_steps, right_extension)


def compute_periodic_weights(points: Array, period: float) -> Array:
    """Return the trapezoid rule's weights on a circle: equal, if `points` are evenly spaced on it.

    The step from the last point to the first counts as at most the longest other step, so an
    unobserved arc gives no weight to its two ends.
    """
    steps = np.diff(points)
    closing_step = np.clip(period - np.ptp(points), 0, steps.max() if len(steps) else period)
    return (np.append(closing_step, steps) + np.append(steps, closing_step)) / 2


def compute_quadrature_weights(points: Array, domain: tuple[float, float]) -> Array:
    """Return Simpson's weights, which scikit-fda's inner products use, if all are positive.

    Otherwise return the trapezoid rule's. The midpoints of [0, 1], which are the grid of an array
    without one, get equal weights.
    """
    trapezoid_weights = compute_trapezoid_weights(points, domain)
    are_equal = np.abs(trapezoid_weights * len(points) - 1).max() < 1e-9
    if len(points) < 3 or (tuple(domain) == (0, 1) and are_equal):
        return trapezoid_weights
    weights = _compute_simpson_weights(points)
    return weights if (weights > 1e-6 * trapezoid_weights).all() else trapezoid_weights


def _compute_simpson_weights(points: Array) -> Array:
    """Return ``scipy.integrate.simpson(np.eye(p), x=points)`` without the p x p matrix."""
    steps = np.diff(points)
    weights = np.zeros(len(points))
    a = steps[:-1:2]
    b = steps[1::2]
    weights[: 2 * len(a) : 2] += (a + b) / 6 * (2 - b / a)
    weights[1 : 2 * len(a) : 2] += (a + b) ** 3 / (6 * a * b)
    weights[2::2] += (a + b) / 6 * (2 - a / b)
    if len(steps) % 2:  # the last step, under the parabola through the last three points
        a, b = steps[-2:]
        weights[-3:] += [
            -(b**3) / (6 * a * (a + b)),
            b * (b + 3 * a) / (6 * a),
            b * (2 * b + 3 * a) / (6 * (a + b)),
        ]
    return weights


def correct_gram_matrix(basis: Basis) -> Basis:
    """Return `basis`, or a copy with the exact Gram matrix if it is B-splines with repeated knots.

    scikit-fda 0.10 integrates those over the wrong intervals. Gauss-Legendre quadrature with
    `order` nodes between adjacent knots is exact for a product of two splines. The copy caches the
    result, so scikit-fda's FPCA and norms use it too.
    """
    if not isinstance(basis, BSplineBasis) or np.diff(basis.knots).all():
        return basis
    knots = np.unique(basis.knots)
    half_steps = np.diff(knots)[:, None] / 2
    nodes, weights = np.polynomial.legendre.leggauss(basis.order)
    values = basis((knots[:-1, None] + half_steps * (nodes + 1)).ravel())[:, :, 0]
    corrected = basis.copy()
    corrected._gram_matrix_cached = values * (half_steps * weights).ravel() @ values.T
    return corrected
