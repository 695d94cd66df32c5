"""A vector response at very large n: the sorted sum, averaged over projections.

For u uniform on the unit sphere in q dimensions,

    |v| = sqrt(pi) * Gamma((q + 1) / 2) / Gamma(q / 2) * E|u'v|.

The stopping rule is specific to fsfir; see "Summing the matrix" in docs/methods.md.
"""

from collections.abc import Callable
from copy import copy

import numpy as np
from scipy.special import gammaln

from fsfir.operators.base import Distances
from fsfir.operators.sorted import SortedDistances
from fsfir.utils.arrays import Array, Seed, make_generator, sum_weights
from fsfir.utils.blocks import compute_moments
from fsfir.utils.parallel import map_in_threads, split_range

MIN_PROJECTIONS = 32
MAX_PROJECTIONS = 1024  # Cost limit on doubling the number of projections.
SAMPLING_ERROR_TOLERANCE = 0.1  # projection error / sampling error
RELATIVE_TOLERANCE = 0.003  # for entries between two strong directions, which rotate no subspace


class ProjectedDistances(Distances):
    """The first `compute_matrix` doubles the projections until their error is within tolerance.

    Later calls reuse them, so that resampling uses one fixed operator.
    """

    def __init__(self, response: Array, random_state: Seed = 0) -> None:
        self.points = response - np.median(response[:: 1 + len(response) // 1000], axis=0)
        q = response.shape[1]
        self.axes = _sample_projection_axes(q, make_generator(random_state))
        self.axes *= np.sqrt(np.pi) * np.exp(gammaln((q + 1) / 2) - gammaln(q / 2))
        # Complete orthonormal bases halve the error, so each half of the axes consists of them.
        self.n_projections = (
            MIN_PROJECTIONS
            if q <= 3 or q > MAX_PROJECTIONS // 2
            else 2 * q * -(-MIN_PROJECTIONS // (2 * q))
        )
        self.is_calibrated = False
        self.description = f"projected on {self.n_projections} axes (approximate)"

    def compute_matrix(self, scores: Array, weights: Array | None = None) -> Array:
        scores = np.ascontiguousarray(scores)

        def average_matrices(start: int, stop: int) -> Array:
            return self._average_projections(
                lambda projected: projected.compute_matrix(scores, weights), start, stop
            )

        if self.is_calibrated:
            return average_matrices(0, self.n_projections)
        mean_distance = np.linalg.norm(self.points[:: 1 + len(scores) // 1000], axis=1).mean()
        null_matrix = (
            compute_moments(scores, weights)[1] * mean_distance / sum_weights(len(scores), weights)
        )
        matrix = average_matrices(0, self.n_projections // 2)
        while True:
            second_half = average_matrices(self.n_projections // 2, self.n_projections)
            error = (matrix - second_half) / 2
            matrix = (matrix + second_half) / 2
            error_ratio = _compute_error_ratio(matrix, error, null_matrix)
            if error_ratio <= 1 or 2 * self.n_projections > MAX_PROJECTIONS:
                break
            self.n_projections *= 2
        self.is_calibrated = True
        accuracy = (
            "negligible error"
            if error_ratio <= 1
            else f"error {error_ratio:.1f} times the tolerance"
        )
        self.description = f"projected on {self.n_projections} axes (approximate, {accuracy})"
        return matrix

    def multiply_columns(self, columns: Array) -> Array:
        return self._average_projections(
            lambda projected: projected.multiply_columns(columns), 0, self.n_projections
        )

    def select_rows(self, rows: Array) -> Distances:
        subset = copy(self)
        subset.points = self.points[rows]
        return subset

    def compute_bootstrap_forms(self, scores: Array, signs: Array, multipliers: Array) -> Array:
        return self._average_projections(
            lambda projected: projected.compute_bootstrap_forms(scores, signs, multipliers),
            0,
            self.n_projections,
        )

    def _average_projections(
        self, task: Callable[[SortedDistances], Array], start: int, stop: int
    ) -> Array:
        axes = self.axes[start:stop]
        total: Array = np.zeros(())
        for batch in split_range(len(axes), 16):
            parts = map_in_threads(
                lambda axis: task(SortedDistances(self.points @ axis)), axes[batch]
            )
            total = total + sum(parts)
        return total / len(axes)


def _sample_projection_axes(q: int, rng: np.random.Generator) -> Array:
    """Draw MAX_PROJECTIONS unit vectors, each prefix of which covers the sphere evenly."""
    from scipy.stats import ortho_group, qmc  # slow to import, and needed only here

    if q == 1:
        return np.ones((MAX_PROJECTIONS, 1))
    if q > MAX_PROJECTIONS // 2:
        axes = rng.standard_normal((MAX_PROJECTIONS, q))
        return axes / np.linalg.norm(axes, axis=1, keepdims=True)
    if q > 3:
        return np.vstack(
            [ortho_group.rvs(q, random_state=rng) for _ in range(MAX_PROJECTIONS // q)]
        )
    first, second = qmc.Sobol(2, seed=rng).random(MAX_PROJECTIONS).T
    if q == 2:
        angle = np.pi * (np.floor(first * MAX_PROJECTIONS) + second[0]) / MAX_PROJECTIONS
        return np.column_stack([np.cos(angle), np.sin(angle)])
    radius = np.sqrt(1 - second**2)
    angle = 2 * np.pi * first
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), second])


def _compute_error_ratio(matrix: Array, error: Array, null_matrix: Array) -> float:
    """Compute the off-diagonal `error`, which rotates eigenvectors, relative to its tolerance.

    `null_matrix` is the expectation of `matrix` under independence. Between eigenvectors with
    eigenvalues a and b relative to it, the sampling error is about ``sqrt(a + b)``.
    """
    variances, axes = np.linalg.eigh(null_matrix)
    is_positive = variances > 1e-14 * variances[-1]
    if is_positive.sum() < 2:
        return 0.0
    whitener = axes[:, is_positive] / np.sqrt(variances[is_positive])
    signal, vectors = np.linalg.eigh(whitener.T @ matrix @ whitener)
    signal = signal.clip(min=1e-12)
    basis = whitener @ vectors
    tolerances = np.maximum(
        SAMPLING_ERROR_TOLERANCE * np.sqrt(np.add.outer(signal, signal)),
        RELATIVE_TOLERANCE * np.sqrt(np.outer(signal, signal)),
    )
    squares = np.triu(basis.T @ error @ basis / tolerances, 1) ** 2
    return float(np.sqrt((squares.sum(axis=0)[1:] / np.arange(1, len(signal))).max()))
