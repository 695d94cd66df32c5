"""The U-centered martingale difference divergence, and its wild bootstrap.

References
----------
Lee, C., Zhang, X. and Shao, X. (2020). Testing conditional mean independence for functional data.
Biometrika 107, 331-346.
"""

import numpy as np

from fsfir.core.scores import Scores
from fsfir.inference.resampling import Statistic, compute_bootstrap_pvalue, run_wild_bootstrap
from fsfir.operators.base import Distances
from fsfir.utils.arrays import Array


def build_u_centered_statistic(scores: Array, distances: Distances) -> tuple[Statistic, Array]:
    r"""Return the statistic as a function of multipliers e, and each row's diagonal term.

    .. math:: T(e) = \sum_{i \ne j} e_i e_j A_{ij} B_{ij} / (n (n - 3))

    A is the U-centered distances between responses, ``D_ij - a_i - a_j``. B is the U-centered half
    squared distances between the centered rows of `scores`, ``-(z_i' z_j + u_i + u_j)``. B has low
    rank, so neither matrix is formed.
    """
    n = len(scores)
    squared_norms = np.einsum("ij,ij->i", scores, scores)
    scale = np.sqrt(squared_norms.mean())

    def compute_offsets(row_sums: Array) -> Array:
        return row_sums / (n - 2) - row_sums.sum() / (2 * (n - 1) * (n - 2))

    distance_offsets = compute_offsets(distances.multiply_columns(np.ones((n, 1)))[:, 0])
    score_offsets = compute_offsets(squared_norms)
    # B = -F S F', with F `factors` and S the diagonal matrix of `signs`.
    factors = np.column_stack(
        [scores, (score_offsets / scale + scale) / 2**0.5, (score_offsets / scale - scale) / 2**0.5]
    )
    signs = np.append(np.ones(factors.shape[1] - 1), -1.0)
    diagonal = 2 * distance_offsets * (squared_norms + 2 * score_offsets)

    def compute_statistic(
        rows: Array | slice, row_distances: Distances, multipliers: Array
    ) -> Array:
        row_factors = factors[rows]
        offset_sums = row_factors.T @ (distance_offsets[rows, None] * multipliers)
        centering = signs @ ((row_factors.T @ multipliers) * offset_sums)
        forms = row_distances.compute_bootstrap_forms(row_factors, signs, multipliers)
        return (2 * centering - forms - diagonal[rows].sum()) / (n * (n - 3))

    return compute_statistic, distance_offsets * squared_norms


def run_independence_test(
    scores: Scores,
    distances: Distances,
    covariates: Array | None,
    n_resamples: int,
    rng: np.random.Generator,
) -> tuple[float, float, Array]:
    """Return the statistic, its p-value and its bootstrap replicates."""
    n = len(scores)
    ones = np.ones((n, 1))
    statistic, diagonal = build_u_centered_statistic(scores.values, distances)
    observed, replicates = run_wild_bootstrap(
        statistic, scores, distances, diagonal, n_resamples, rng
    )
    total_variance = scores.variances.sum()
    if covariates is not None and scores.n_covariates:
        # Residuals on covariates have covariance I - H for the hat matrix H, which biases the
        # statistic by that of an orthonormal basis of the covariates.
        left_vectors = np.linalg.svd(covariates - covariates.mean(axis=0), full_matrices=False)[0]
        hat_statistic, _ = build_u_centered_statistic(
            left_vectors[:, : scores.n_covariates], distances
        )
        unbiased_variance = total_variance * n / (n - 1 - scores.n_covariates)
        observed += unbiased_variance * hat_statistic(slice(None), distances, ones)[0]
    # If all responses but one are equal, A vanishes and the statistic is rounding error.
    tolerance = 1e-10 * total_variance * distances.multiply_columns(ones).mean() / n
    return observed, compute_bootstrap_pvalue(observed, replicates, tolerance), replicates
