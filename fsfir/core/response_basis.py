"""A low-dimensional basis of functions of the response, for the inverse regression E[X | y]."""

import numpy as np
from numpy.typing import DTypeLike
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from fsfir.inputs.responses import Response
from fsfir.operators.pairwise import multiply_distance_matrix
from fsfir.operators.slices import Slices, assign_slices, compute_midranks
from fsfir.utils.arrays import Array, compute_column_means, compute_orthonormalizer
from fsfir.utils.blocks import compute_moments, map_blocks

# Each basis function costs the tests m degrees of freedom, so the bases are small.
N_COSINES = 5
MAX_CLASS_INDICATORS = 30
MAX_LINEAR_EIGENFUNCTIONS = 10  # one for each column of a vector response
N_NONLINEAR_EIGENFUNCTIONS = 6
N_LANDMARKS = 100  # Several for each eigenfunction; the cost is n times this.


def build_response_basis(response: Response, weights: Array | None, dtype: DTypeLike) -> Array:
    """Return (n, r) uncorrelated columns of mean 0 and variance 1, the smoothest first.

    They span the indicators of the classes, the normal scores and cosines of the ranks of a
    scalar, or the leading eigenfunctions of the distance between vectors or curves. This basis
    is specific to fsfir; see docs/methods.md.
    """
    if response.kind == "classes":
        classes_by_size = np.argsort(-np.bincount(response.codes, weights), kind="stable")
        columns = response.codes[:, None] == classes_by_size[:MAX_CLASS_INDICATORS]
    elif response.values.shape[1] == 1:
        ranks = compute_midranks(response.values[:, 0], weights)[:, None]
        columns = map_blocks(_evaluate_rank_basis, ranks, width=N_COSINES + 1, dtype=dtype)
    else:
        transformed = response.transform_robustly(weights).values
        columns = _compute_distance_eigenfunctions(transformed, weights)
    mean, covariance, _ = compute_moments(columns, weights)
    orthonormalizer = compute_orthonormalizer(covariance)
    offset = mean @ orthonormalizer
    return map_blocks(
        lambda block: block @ orthonormalizer - offset, columns, width=len(offset), dtype=dtype
    )


def _evaluate_rank_basis(rank_column: Array) -> Array:
    """Return the normal scores and cos(k pi r) of ranks r in (0, 1), by Chebyshev's recurrence."""
    ranks = rank_column[:, 0]
    cosines = [np.ones(len(ranks)), np.cos(np.pi * ranks)]
    multiplier = 2 * cosines[1]
    for _ in range(N_COSINES - 1):
        cosines.append(multiplier * cosines[-1] - cosines[-2])
    normal_scores = ndtri(ranks.clip(1e-12, 1 - 1e-12))
    # The first cosine is nearly collinear with the normal scores, so it is last.
    return np.array([normal_scores, *cosines[2:], cosines[1]]).T


def _compute_distance_eigenfunctions(values: Array, weights: Array | None) -> Array:
    """Return the leading eigenfunctions of the centered distance, by the Nystrom extension."""
    values = values - compute_column_means(values, weights)
    values /= np.abs(values).max()
    landmarks = _select_landmarks(values, weights)
    centering = np.eye(len(landmarks)) - 1 / len(landmarks)
    eigenvalues, eigenvectors = np.linalg.eigh(centering @ cdist(landmarks, landmarks) @ centering)
    # The matrix is negative semidefinite, so its leading eigenvalues come first.
    rank = np.count_nonzero(eigenvalues < 1e-9 * eigenvalues[0])
    count = min(values.shape[1], MAX_LINEAR_EIGENFUNCTIONS) + N_NONLINEAR_EIGENFUNCTIONS
    return multiply_distance_matrix(values, landmarks, eigenvectors[:, : min(count, rank)])


def _select_landmarks(values: Array, weights: Array | None) -> Array:
    """Return the rows at equally spaced quantiles of the norm, and the row of largest norm."""
    tie_breaker = values @ np.sqrt(np.arange(2, 2 + values.shape[1]))  # independent of row order
    order = np.argsort(np.einsum("ij,ij->i", values, values) + 1e-7 * tie_breaker)
    cumulative_weights = np.cumsum(np.ones(len(values)) if weights is None else weights[order])
    target_weights = (np.arange(N_LANDMARKS) + 0.5 - 1e-6) / N_LANDMARKS * cumulative_weights[-1]
    rows = order[np.searchsorted(cumulative_weights, target_weights)]
    # For a nearly constant response, the last row may be the only distinct value.
    return values[np.append(rows, order[-1])]


def slice_response(response: Response, n_slices: int, weights: Array | None) -> Slices:
    """Partition the rows by class, or by quantiles of a scalar response."""
    if response.kind == "classes":
        return Slices(response.codes)
    if not response.is_scalar:
        raise ValueError(
            f"Slicing needs a single response, and y has {response.values.shape[1]} "
            "columns. FSFIR accepts vector and curve responses."
        )
    return Slices(assign_slices(response.values[:, 0], n_slices, weights))
