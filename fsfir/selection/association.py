"""Tests of independence between the response and columns of scores, under a sampling design."""

import numpy as np
from scipy.sparse import csc_array
from scipy.special import chdtrc, gammaincc

from fsfir.core.correlations import MAX_SQUARED_CORRELATION, truncate_response_basis
from fsfir.core.scores import Scores
from fsfir.inputs.sampling_design import SamplingDesign
from fsfir.utils.arrays import Array, apply_weights, sum_by_group
from fsfir.utils.blocks import sum_blocks
from fsfir.utils.polynomials import compute_fitted_values

MAX_SIGN_FLIP_CLUSTERS = 500  # More clusters are pooled, which bounds the cost.
MIN_PVALUE = 1e-6  # A scan over m stops here, since the approximations are unreliable below it.
QUADRATIC_TRUNCATIONS = (2, 4, 7, 10)  # The number of products grows as m^2, so m is small.
N_QUADRATIC_BASIS_FUNCTIONS = 3  # of the response


def compute_dependence_pvalue(scores: Scores, count: int, symmetric: bool = False) -> float:
    """Test for dependence between the response and the first `count` components.

    With `symmetric`, their squares and products are tested too, with a Bonferroni correction.
    """
    basis = scores.response_basis
    linear_pvalue = compute_mean_pvalue(scores.values[:, :count], scores.variances, basis, scores)
    if not symmetric or linear_pvalue < MIN_PVALUE:
        return linear_pvalue
    intercept = np.ones((len(scores), 1))
    quadratic_pvalue = compute_quadratic_pvalue(
        scores.whiten_scores(count), intercept, basis[:, :N_QUADRATIC_BASIS_FUNCTIONS], scores
    )
    return min(1.0, 2 * linear_pvalue, 2 * quadratic_pvalue)


def compute_mean_pvalue(columns: Array, variances: Array, basis: Array, scores: Scores) -> float:
    r"""Test whether the mean of the first m `columns` depends on the response's `basis`, for any m.

    With r_j the correlations of column j with the r basis functions, and V_j their cluster-robust
    covariance times n, with eigenvalues raised to at least 1, each m has two statistics:

    .. math:: T_m = n \sum_{j \le m} r_j' V_j^{-1} r_j \sim \chi^2_{mr},

    and the same for the first basis function alone, in Bartlett's logarithmic form. The p-value
    is the weighted Bonferroni minimum, with weights proportional to 1 / m. Without V_j, curves
    whose variance depends on the response would appear to have a direction.

    This test is specific to fsfir; see docs/methods.md.
    """
    sample_size = scores.effective_sample_size - scores.n_covariates
    design = scores.sampling_design
    basis = truncate_response_basis(basis, sample_size)
    n_functions = basis.shape[1]
    levels = _allocate_level(columns.shape[1]) / min(n_functions, 2)
    row_weights = scores.row_weights / scores.row_weights.sum()
    cluster_weights = design.sum_by_cluster(row_weights[:, None])
    trend_statistic = 0.0
    omnibus_statistic = 0.0
    pvalue = 1.0
    for m, column in enumerate(columns.T, start=1):
        weighted_column = row_weights * column / np.sqrt(variances[m - 1])
        correlations, covariance = _estimate_correlations(
            weighted_column, basis, design, cluster_weights
        )
        covariance *= scores.effective_sample_size
        eigenvalues, eigenvectors = np.linalg.eigh(covariance)
        trend_statistic += sample_size * correlations[0] ** 2 / max(covariance[0, 0], 1)
        omnibus_statistic += sample_size * np.sum(
            (correlations @ eigenvectors) ** 2 / eigenvalues.clip(min=1)
        )
        r_squared = min(trend_statistic / sample_size, MAX_SQUARED_CORRELATION)
        bartlett_statistic = -max(sample_size - 2 - m / 2, 0) * np.log1p(-r_squared)
        pvalues = chdtrc([m, m * n_functions], [bartlett_statistic, omnibus_statistic])
        pvalue = min(pvalue, pvalues.min() / levels[m - 1])
        if pvalue < MIN_PVALUE:
            break
    return float(pvalue)


def _allocate_level(n_tests: int) -> Array:
    """Return Bonferroni weights proportional to 1, 1/2, 1/3, ..., which sum to 1."""
    weights = 1 / np.arange(1, n_tests + 1)
    return weights / weights.sum()


def _estimate_correlations(
    weighted_column: Array, basis: Array, design: SamplingDesign, cluster_weights: Array
) -> tuple[Array, Array]:
    """Return r = sum_c t_c and its sandwich covariance sum_c (t_c - w_c r)(t_c - w_c r)'.

    t_c is the sum of `weighted_column` times `basis` in cluster c, and w_c the cluster's weight.
    """
    if design.cluster_ids is None:
        moments = sum_blocks(_sum_moments, basis, weighted_column[:, None], cluster_weights)
    else:
        cluster_terms = sum_by_group(design.cluster_ids, basis, weighted_column)
        moments = _sum_moments(cluster_terms, 1.0, cluster_weights)
    correlations = moments[0]
    cross_term = np.outer(moments[1], correlations)
    mean_term = np.vdot(cluster_weights, cluster_weights) * np.outer(correlations, correlations)
    return correlations, moments[2:] - cross_term - cross_term.T + mean_term


def _sum_moments(rows: Array, factors: Array | float, weights: Array) -> Array:
    """Stack the sum, the weighted sum and the Gram matrix of ``rows * factors``."""
    terms = rows * factors
    return np.vstack([np.ones(len(terms)) @ terms, weights.T @ terms, terms.T @ terms])


def compute_quadratic_pvalue(
    columns: Array, nuisance_design: Array, targets: Array, scores: Scores
) -> float:
    """Test the centered `targets` against the squares and products of the leading `columns`.

    The products are first regressed on `nuisance_design`. The p-value is the weighted Bonferroni
    minimum of sign-flip tests at several truncations.
    """
    truncations = sorted({min(m, columns.shape[1]) for m in QUADRATIC_TRUNCATIONS})
    weighted_targets = apply_weights(targets, scores.weights)
    levels = _allocate_level(len(truncations))
    pvalue = 1.0
    for m, level in zip(truncations, levels, strict=True):
        first, second = np.triu_indices(m)
        products = columns[:, first] * columns[:, second]
        residuals = products - compute_fitted_values(products, nuisance_design, scores.weights)
        terms = sum_products_by_cluster(residuals, weighted_targets, scores.sampling_design)
        pvalue = min(pvalue, compute_sign_flip_pvalue(terms) / level)
        if pvalue < MIN_PVALUE:
            break
    return pvalue


def sum_products_by_cluster(left: Array, right: Array, design: SamplingDesign) -> Array:
    """Return the (clusters, left columns x right columns) sums of products."""
    pooled_ids = np.arange(design.n_clusters)
    if design.n_clusters > MAX_SIGN_FLIP_CLUSTERS:
        # Pooled by value, so that the result is invariant to the order of the rows.
        sort_keys = design.sum_by_cluster(left[:, :1])[:, 0]
        pooled_ids[np.argsort(sort_keys)] = pooled_ids % MAX_SIGN_FLIP_CLUSTERS
    row_indices = design.expand_to_rows(pooled_ids)
    column_pointers = np.arange(len(left) + 1)
    sums = [csc_array((column, row_indices, column_pointers)) @ left for column in right.T]
    return np.stack(sums, axis=2).reshape(len(sums[0]), -1)


def compute_sign_flip_pvalue(
    terms: Array, column_weights: Array | float = 1.0, residual_proportion: float = 1.0
) -> float:
    """Test that the rows of `terms` have mean zero, against random flips of their signs.

    The statistic is Q = s' A s at s = 1, where A is the Gram matrix of the rows with a zero
    diagonal, after each column is scaled to the norm `column_weights`. For random signs s, the
    cumulants of Q are 0, 2 tr(A^2) and 8 tr(A^3), and a shifted gamma distribution matches these.
    If both factors of a term are residuals, `residual_proportion` is their degrees of freedom / n.
    """
    column_norms = np.linalg.norm(terms, axis=0)
    terms = terms * (column_weights / np.where(column_norms > 0, column_norms, 1))
    diagonal = np.einsum("ij,ij->i", terms, terms)
    statistic = residual_proportion * np.sum(terms.sum(axis=0) ** 2) - diagonal.sum()
    if len(terms) <= terms.shape[1]:
        off_diagonal = terms @ terms.T - np.diag(diagonal)
        square_trace = np.vdot(off_diagonal, off_diagonal)
        cube_trace = np.vdot(off_diagonal @ off_diagonal, off_diagonal)
    else:
        gram = terms.T @ terms
        square_trace = np.vdot(gram, gram) - diagonal @ diagonal
        cube_trace = (
            np.vdot(gram @ gram, gram)
            - 3 * np.vdot(terms.T * diagonal @ terms, gram)
            + 2 * sum(diagonal**3)
        )
    if square_trace <= 1e-12:
        return 1.0
    shape = square_trace**3 / (2 * max(cube_trace, 1e-3 * square_trace**1.5) ** 2)
    quantile = shape + statistic * np.sqrt(shape / (2 * square_trace))
    return float(gammaincc(shape, max(quantile, 0)))
