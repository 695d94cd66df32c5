"""Correlation between rows, estimated from the residuals of a quick regression on the scores.

Inverse regression sums products of a score and the response. The sampling variance of such a sum
depends on the response's residual, not on its fitted part, and two terms correlate as the product
of the scores' correlation and the residuals' correlation. See docs/sampling.md.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from fsfir.core.scores import Scores
from fsfir.inputs.sampling_design import SamplingDesign
from fsfir.utils.arrays import Array, compute_column_means, sum_by_group
from fsfir.utils.polynomials import build_polynomial_design, compute_fitted_values

# Maps columns and a correlation to the decorrelated columns and the log determinant of the
# covariance matrix that was removed.
RowWhitener: TypeAlias = Callable[[Array, float], tuple[Array, float]]

MAX_CORRELATION_ROWS = 3000  # A correlation then has a standard error of about 0.02.
MIN_SUBSAMPLED_CLUSTERS = 100  # With large clusters, their number limits the precision.
N_LEADING_COMPONENTS = 5  # whose correlation between rows is estimated
MAX_REGRESSION_COMPONENTS = 30
CLUSTERS_PER_REGRESSOR = 3
MAX_RESPONSE_FUNCTIONS = 3  # for classes, vectors and curves
# Exempt from the doubled penalty. So few scores rarely imitate correlated numeric errors, but they
# do imitate the few runs of a serial class label.
N_EXEMPT_REGRESSORS = 3
LINK_DEGREE = 5
SCREENED_CORRELATIONS = (0.0, 0.3, 0.55, 0.75, 0.9, 0.99)
GRAM_JITTER = 1e-10  # Numerical: collinear regressors must not stop the Cholesky factorization.


def whiten_autoregressive_rows(columns: Array, correlation: float) -> tuple[Array, float]:
    """Apply the Prais-Winsten transformation for AR(1) errors: x_t - rho x_{t-1}."""
    first_row = np.sqrt(1 - correlation**2) * columns[:1]
    whitened = np.vstack([first_row, columns[1:] - correlation * columns[:-1]])
    return whitened, -np.log1p(-(correlation**2))


def whiten_clustered_rows(
    cluster_ids: Array, columns: Array, correlation: float
) -> tuple[Array, float]:
    """Subtract 1 - (1 + b rho / (1 - rho))^(-1/2) times the mean of each cluster of b rows."""
    sizes = np.bincount(cluster_ids)
    variance_ratios = 1 + sizes * correlation / (1 - correlation)
    offsets = sum_by_group(cluster_ids, columns) * ((1 - variance_ratios**-0.5) / sizes)[:, None]
    return columns - offsets[cluster_ids], float(np.log(variance_ratios).sum())


def select_regressor_count(
    regressors: Array, target: Array, whiten_rows: RowWhitener, n_exempt: int = 0
) -> int:
    r"""Select the number m of leading `regressors` by generalized least squares.

    m and the errors' correlation rho jointly minimize the Bayesian information criterion

    .. math:: n \log RSS_m(\rho) + \log |V(\rho)| + (m + [\rho > 0]) \log n.

    A smooth trend in the response is thus attributed to the curves only if they explain it better
    than correlated errors do. Many autocorrelated scores can imitate errors that the model lacks,
    such as a season, so m is 0 unless some m > 0 is still preferred when the penalty of the
    regressors after the first `n_exempt` is doubled.
    """
    n_rows = len(target)
    columns = np.column_stack([np.ones(n_rows), regressors, target - target.mean()])
    criteria = []
    for correlation in SCREENED_CORRELATIONS:
        whitened, log_determinant = whiten_rows(columns, correlation)
        gram = whitened.T @ whitened
        factor = np.linalg.cholesky(gram + GRAM_JITTER * np.diag(np.diag(gram) + 1))
        # Entry m is the residual sum of squares on the intercept and m regressors.
        residual_sums = np.cumsum(factor[-1, :0:-1] ** 2)[::-1]
        n_parameters = np.arange(len(residual_sums)) + (correlation > 0)
        criteria.append(
            n_rows * np.log(residual_sums) + log_determinant + n_parameters * np.log(n_rows)
        )
    profile = np.min(criteria, axis=0)
    n_trailing = (np.arange(len(profile)) - n_exempt).clip(min=0)
    if np.argmin(profile + n_trailing * np.log(n_rows)) == 0:
        return 0
    return int(profile.argmin())


def compute_response_residuals(scores: Scores, whiten_rows: RowWhitener) -> Array:
    """Return the residuals of a single-index regression of the response on the scores.

    Each column is one function of the response, in units of its standard deviation. A linear fit
    gives the index, and a polynomial in the index gives the link.
    """
    if scores.response.is_scalar and scores.response.kind == "numeric":
        targets = scores.robust_response.values
    else:
        targets = scores.response_basis[:, :MAX_RESPONSE_FUNCTIONS]
    n_clusters = scores.sampling_design.n_clusters
    count = min(max(n_clusters // CLUSTERS_PER_REGRESSOR, 1), MAX_REGRESSION_COMPONENTS)
    regressors = scores.whiten_scores(count)
    n_exempt = N_EXEMPT_REGRESSORS if scores.response.classes is None else 0
    residuals = _standardize(targets)
    for target in residuals.T:
        m = select_regressor_count(regressors, target, whiten_rows, n_exempt)
        if m == 0:
            continue
        linear_design = np.column_stack([np.ones(len(scores)), regressors[:, :m]])
        index = _standardize(compute_fitted_values(target[:, None], linear_design, None))
        link_design = build_polynomial_design(index, LINK_DEGREE, len(scores))
        n_terms = max(select_regressor_count(link_design[:, 1:], target, whiten_rows), 1)
        target -= compute_fitted_values(target[:, None], link_design[:, : n_terms + 1], None)[:, 0]
    return residuals


def compute_score_residuals(scores: Scores, n_functions: int | None = None) -> Array:
    """Return the leading whitened scores minus their regression on the response's basis."""
    whitened = scores.whiten_scores(N_LEADING_COMPONENTS)
    whitened = whitened - whitened.mean(axis=0)
    return whitened - compute_fitted_values(whitened, scores.response_basis[:, :n_functions], None)


def estimate_cluster_correlations(scores: Scores, design: SamplingDesign) -> SamplingDesign:
    """Return `design` with its intraclass correlations estimated.

    That of the terms is the largest of the leading scores' times the largest of the residuals'.
    """
    if design.cluster_ids is None or design.n_clusters == len(scores):
        return design
    scores = replace(scores, sampling_design=design)
    step = min(len(scores) // MAX_CORRELATION_ROWS, design.n_clusters // MIN_SUBSAMPLED_CLUSTERS)
    if step > 1:
        scores = scores.select_rows(np.flatnonzero(design.cluster_ids % step == 0))
    whiten_rows = partial(whiten_clustered_rows, scores.sampling_design.cluster_codes)
    residuals = compute_response_residuals(scores, whiten_rows)
    leading_scores = scores.whiten_scores(N_LEADING_COMPONENTS)
    residual_correlation = float(compute_intraclass_correlations(residuals, scores).max())
    score_correlation = float(compute_intraclass_correlations(leading_scores, scores).max())
    return replace(
        design,
        intraclass_correlation=score_correlation * residual_correlation,
        residual_intraclass_correlation=residual_correlation,
    )


def compute_intraclass_correlations(columns: Array, scores: Scores) -> Array:
    """Estimate each column's intraclass correlation by a one-way analysis of variance.

    It is 1 - (within-cluster variance) / (total variance), and exactly 1 for duplicates.
    """
    cluster_ids = scores.sampling_design.cluster_codes
    weights = scores.row_weights
    cluster_weights = np.bincount(cluster_ids, weights)
    means = sum_by_group(cluster_ids, columns, weights) / cluster_weights[:, None]
    within_df = weights.sum() - np.sum(np.bincount(cluster_ids, weights**2) / cluster_weights)
    within_variances = weights @ (columns - means[cluster_ids]) ** 2 / max(within_df, 1e-300)
    deviations = columns - compute_column_means(columns, weights)
    total_variances = compute_column_means(deviations**2, weights)
    # The between-cluster part loses one degree of freedom to the overall mean.
    between_variances = (total_variances - within_variances).clip(min=0)
    total_variances += between_variances / max(len(cluster_weights) - 1, 1)
    return np.clip(1 - within_variances / total_variances.clip(min=1e-300), 0, 1)


def _standardize(columns: Array) -> Array:
    return (columns - columns.mean(axis=0)) / columns.std(axis=0).clip(min=1e-300)
