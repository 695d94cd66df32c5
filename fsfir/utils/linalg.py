"""Eigenproblems of an operator's matrix, and distances between subspaces."""

import numpy as np

from fsfir.utils.arrays import Array, compute_column_means, compute_mean_product

MIN_RELATIVE_VARIANCE = 1e-15  # Numerical: smaller eigenvalues are rounding error.


def solve_eigenproblem(
    matrix: Array, variances: Array, whiten: bool, ridge: float = 0.0
) -> tuple[Array, Array]:
    """Compute the eigenvalues, in decreasing order, and the directions as columns.

    Let S = diag(`variances`) + `ridge` I be the covariance of the m scores, and M the leading
    m x m block of `matrix`. With `whiten`, the directions b solve ``M b = lambda S b``. Without,
    they are ``b = S^-1 v`` for ``M v = lambda v``, as in Algorithm 1 of Tian, Yu and Chen. See
    "FSFIR" in docs/methods.md.
    """
    truncation = len(variances)
    regularized_variances = (variances + ridge)[:, None]
    scale = np.sqrt(regularized_variances) if whiten else np.ones((truncation, 1))
    eigenvalues, eigenvectors = np.linalg.eigh(matrix[:truncation, :truncation] / scale / scale.T)
    return eigenvalues[::-1].clip(min=0), eigenvectors[:, ::-1] * scale / regularized_variances


def compute_principal_axes(scores: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """Compute the mean, variances and axes of a weighted PCA of `scores`."""
    mean = compute_column_means(scores, weights)
    covariance = compute_mean_product(scores, scores, weights) - np.outer(mean, mean)
    variances, axes = np.linalg.eigh(covariance)
    return mean, variances[::-1].clip(min=MIN_RELATIVE_VARIANCE * variances[-1]), axes[:, ::-1]


def pad_rows(coefficients: Array, row_count: int) -> Array:
    """Append rows of zeros to `coefficients`, up to `row_count` rows."""
    return np.pad(coefficients, ((0, row_count - len(coefficients)), (0, 0)))


def compute_span_distance(first: Array, second: Array) -> float:
    """Compute ``||P_1 - P_2||_2`` for the orthogonal projections on two column spaces.

    It is the sine of the largest principal angle, and 1 if the dimensions differ.
    """
    if first.shape[1] != second.shape[1]:
        return 1.0
    row_count = max(len(first), len(second))
    first_basis = np.linalg.qr(pad_rows(first, row_count))[0]
    second_basis = np.linalg.qr(pad_rows(second, row_count))[0]
    residual = second_basis - first_basis @ (first_basis.T @ second_basis)
    return min(1.0, float(np.linalg.norm(residual, 2)))
