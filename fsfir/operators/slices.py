"""Operators built on the mean scores of classes and of slices."""

import numpy as np

from fsfir.operators.base import Distances, Operator
from fsfir.utils.arrays import Array, sum_by_group
from fsfir.utils.blocks import sum_blocks


def _compute_group_means(codes: Array, scores: Array, weights: Array | None) -> tuple[Array, Array]:
    """Compute sum_block non-empty group's proportion, and its mean minus the overall mean."""
    sizes = np.bincount(codes, weights)

    def sum_block(block: Array, block_codes: Array, block_weights: Array | None) -> Array:
        return sum_by_group(block_codes, block, block_weights, len(sizes))

    sums = sum_blocks(sum_block, scores, codes, weights)[sizes > 0]
    sizes = sizes[sizes > 0, None]
    return sizes / sizes.sum(), sums / sizes - sums.sum(axis=0) / sizes.sum()


class ClassDistances(Distances):
    """Distance 0 within a class and 1 between classes.

    For class proportions p and centered means z, the matrix is the sum of ``p**2 * outer(z, z)``.
    """

    description = "classes (exact)"

    def __init__(self, codes: Array) -> None:
        self.codes = codes

    def compute_matrix(self, scores: Array, weights: Array | None = None) -> Array:
        proportions, means = _compute_group_means(self.codes, scores, weights)
        return (proportions * means).T @ (proportions * means)

    def multiply_columns(self, columns: Array) -> Array:
        sums = sum_by_group(self.codes, columns)
        return (sums.sum(axis=0) - sums)[self.codes]

    def select_rows(self, rows: Array) -> Distances:
        return ClassDistances(self.codes[rows])

    def compute_bootstrap_forms(self, scores: Array, signs: Array, multipliers: Array) -> Array:
        total = within = 0.0
        for rows in np.split(np.argsort(self.codes), np.cumsum(np.bincount(self.codes))[:-1]):
            sums = scores[rows].T @ multipliers[rows]
            total = total + sums
            within = within + sums**2
        return signs @ (np.square(total) - within)


class Slices(Operator):
    """The sum of ``p * outer(z, z)`` over slices of proportion p and centered mean z.

    References
    ----------
    Li, K.-C. (1991). Sliced inverse regression for dimension reduction. Journal of the American
    Statistical Association 86, 316-327.
    """

    def __init__(self, codes: Array) -> None:
        self.codes = codes
        self.n_slices = int(np.count_nonzero(np.bincount(codes)))
        self.description = f"means of {self.n_slices} slices"

    def compute_matrix(self, scores: Array, weights: Array | None = None) -> Array:
        proportions, means = _compute_group_means(self.codes, scores, weights)
        return means.T @ (proportions * means)


def compute_midranks(response: Array, weights: Array | None) -> Array:
    """Compute the proportion of the sample below sum_block response, counting half of its ties."""
    _, inverse = np.unique(response, return_inverse=True)
    sizes = np.bincount(inverse, weights)
    return ((np.cumsum(sizes) - sizes / 2) / sizes.sum())[inverse]


def assign_slices(response: Array, n_slices: int, weights: Array | None) -> Array:
    """Assign slices of nearly equal weight. Ties share a slice, so row order is irrelevant."""
    distinct, inverse = np.unique(response, return_inverse=True)
    if len(distinct) <= n_slices:
        return inverse
    codes = (compute_midranks(response, weights) * n_slices).astype(np.intp)
    return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
