"""Selection of the number of directions d for inverse regression."""

from dataclasses import replace

import numpy as np

from fsfir.core.correlations import ResponseCorrelations
from fsfir.utils.arrays import Array, apply_weights
from fsfir.utils.blocks import sum_blocks
from fsfir.utils.polynomials import build_polynomial_design

PENALTY_PER_PARAMETER = 3.5  # Empirical: between AIC's 2 and BIC's log n.
# A direction whose squared canonical correlation is a smaller proportion of the first is
# negligible, although a large sample makes it significant.
MIN_EIGENVALUE_RATIO = 0.01
NONLINEARITY_DEGREE = 3


def compute_dimension_criterion(correlations: ResponseCorrelations) -> Array:
    r"""Return the penalized deviance of a rank-d regression of m scores on r basis functions.

    .. math:: n \sum_{k \le d} \log(1 - \rho_{mk}^2) + 3.5\, d (m + r - d)

    The rho are the canonical correlations. Entry [m - 1, d - 1] is infinite for d > m. The
    penalty is specific to fsfir; see docs/methods.md.
    """
    max_truncation, n_functions = correlations.correlations.shape
    m = np.arange(1, max_truncation + 1)[:, None]
    d = np.arange(1, n_functions + 1)
    log_residuals = np.log1p(-correlations.compute_squared_canonical_correlations())
    deviances = correlations.effective_sample_size * np.cumsum(log_residuals, axis=1)
    return np.where(d <= m, deviances + PENALTY_PER_PARAMETER * d * (m + n_functions - d), np.inf)


def select_dimension(
    correlations: ResponseCorrelations, scores: Array, basis: Array, weights: Array | None
) -> int:
    """Select d, given that there is dependence.

    For skewed curves, E[X | index] is nonlinear, and the nonlinearity appears as an additional
    direction. So direction k + 1 must still be selected after the nonlinear functions of the
    first k indices are removed from the basis. This rule is specific to fsfir; see
    docs/methods.md.
    """
    m, d = _minimize_criterion(correlations)
    scores = scores[:, : correlations.max_truncation]
    basis = basis[:, : correlations.correlations.shape[1]]
    deviations = np.sqrt(correlations.variances)[:, None]
    canonical_axes = np.linalg.svd(correlations.correlations[:m], full_matrices=False)[0]
    for k in range(1, d):
        coefficients = canonical_axes[:, :k] / deviations[:m]
        nonlinear_covariances = _compute_nonlinear_covariances(
            scores, coefficients, basis, weights, correlations.effective_sample_size
        )
        adjusted = correlations.correlations - nonlinear_covariances / deviations
        _, adjusted_dimension = _minimize_criterion(replace(correlations, correlations=adjusted))
        if adjusted_dimension <= k:
            return k
    return d


def _compute_nonlinear_covariances(
    scores: Array, coefficients: Array, basis: Array, weights: Array | None, sample_size: float
) -> Array:
    """Return the covariances of the scores with the cubic fit minus the linear fit of `basis`
    on the indices."""
    truncation, n_indices = coefficients.shape

    def sum_cross_products(score_block: Array, basis_block: Array, weights: Array | None) -> Array:
        indices = score_block[:, :truncation] @ coefficients
        design = build_polynomial_design(indices, NONLINEARITY_DEGREE, sample_size)
        weighted = apply_weights(design, weights).T
        return np.hstack([weighted @ design, weighted @ basis_block, weighted @ score_block])

    moments = sum_blocks(sum_cross_products, scores, basis, weights)
    boundaries = np.cumsum([len(moments), basis.shape[1]])
    gram, basis_moments, score_moments = np.split(moments / moments[0, 0], boundaries, axis=1)
    linear = slice(n_indices + 1)
    slopes = np.linalg.lstsq(gram, basis_moments, 1e-12)[0]
    slopes[linear] -= np.linalg.lstsq(gram[linear, linear], basis_moments[linear], 1e-12)[0]
    return score_moments.T @ slopes


def _minimize_criterion(correlations: ResponseCorrelations) -> tuple[int, int]:
    """Return the minimizing (m, d), without the negligible directions."""
    criterion = compute_dimension_criterion(correlations)
    row, column = np.unravel_index(criterion.argmin(), criterion.shape)
    eigenvalues = correlations.compute_squared_canonical_correlations()[row, : column + 1]
    return int(row) + 1, int(np.sum(eigenvalues >= MIN_EIGENVALUE_RATIO * eigenvalues[0]))
