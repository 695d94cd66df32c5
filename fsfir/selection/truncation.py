"""The truncation level that minimizes the expected subspace error.

Each component's coefficient is estimated with a known standard error, which grows as the
component's variance falls. Retaining it lowers the error only if its posterior shrinkage factor
exceeds one half. That factor is averaged over priors under which the coefficients decay as a power
of the component number and may have finite support, each weighted by its marginal likelihood.

This rule is specific to fsfir; see "Choosing d and m" in docs/methods.md.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from fsfir.core.correlations import ResponseCorrelations
from fsfir.selection.dimension import compute_dimension_criterion
from fsfir.utils.arrays import Array

# The prior variance of coefficient j is c * j**-a. These are the grids of a, and of the ratio of
# the largest squared z-score to the prior signal-to-noise ratio at that component, which sets c.
PRIOR_DECAY_EXPONENTS = np.arange(-2.0, 8.1, 1.0)
PRIOR_SCALE_DIVISORS = np.exp(np.arange(-4.0, 12.1, 1.0))
# Empirical: both were set on simulations of the built-in models.
FINITE_SUPPORT_PROBABILITY = 0.6  # that all coefficients past some component are zero
RELATIVE_ERROR_EXPONENT = 2.0  # priors are weighted by (attainable relative error)**-this


@dataclass(eq=False)
class CanonicalCoefficients:
    """Unbiased estimates of each direction's coefficient on each score."""

    estimates: Array  # (components, d)
    standard_errors: Array
    pilot_truncation: int  # the number of scores from which the canonical variates were computed

    @classmethod
    def estimate(
        cls, correlations: ResponseCorrelations, n_directions: int
    ) -> "CanonicalCoefficients":
        r"""Regress the leading canonical variates on the scores, which are uncorrelated.

        For the correlation r of score j with variate k, and m scores of variances lambda,

        .. math:: \hat b_{jk} = r_{jk} / \sqrt{\lambda_j}, \qquad
            s_{jk}^2 = (1 - \sum_l r_{lk}^2) / (\lambda_j (n - m - 1)).
        """
        matrix = correlations.correlations
        n_directions = min(n_directions, *matrix.shape)
        criterion = compute_dimension_criterion(correlations)
        pilot = 1 + int(criterion[:, n_directions - 1].argmin())
        variates = np.linalg.svd(matrix[:pilot], full_matrices=False)[2][:n_directions]
        variate_correlations = matrix @ variates.T
        residual_variances = (1 - np.sum(variate_correlations**2, axis=0)).clip(min=1e-12)
        residual_df = max(correlations.effective_sample_size - correlations.max_truncation - 1, 1)
        standard_errors = np.sqrt(residual_variances / residual_df)
        deviations = np.sqrt(correlations.variances)[:, None]
        return cls(variate_correlations / deviations, standard_errors / deviations, pilot)


def select_truncation(correlations: ResponseCorrelations, n_directions: int) -> int:
    """Return the truncation level of least expected subspace error."""
    coefficients = CanonicalCoefficients.estimate(correlations, n_directions)
    return 1 + int(np.nanargmin(compute_expected_errors(coefficients, n_directions)))


def compute_expected_errors(coefficients: CanonicalCoefficients, n_directions: int) -> Array:
    r"""Compute the expected subspace error at each truncation from 1; NaN below `n_directions`.

    With shrinkage factors w, estimates b and standard errors s, the squared error at m is

    .. math:: \sum_{jk} h_k (w_{jk}^2 b_{jk}^2 + w_{jk} s_{jk}^2)
        - \sum_{j \le m} \sum_k h_k b_{jk}^2 (2 w_{jk} - 1).

    h is the diagonal of the inverse of the directions' expected Gram matrix: an error rotates the
    span most along a short direction.
    """
    estimates = coefficients.estimates
    shrinkage_factors = _compute_shrinkage_factors(estimates, coefficients.standard_errors)
    means = shrinkage_factors * estimates
    variances = shrinkage_factors * coefficients.standard_errors**2
    leverages = np.diag(np.linalg.pinv(means.T @ means + np.diag(variances.sum(axis=0))))
    omission_errors = (means**2 + variances) @ leverages
    error_reductions = (estimates**2 * (2 * shrinkage_factors - 1)) @ leverages
    squared_errors = (omission_errors.sum() - np.cumsum(error_reductions)).clip(min=0)
    # Bounded by 1, as the subspace distance is.
    errors = np.sqrt(squared_errors / np.sqrt(1 + squared_errors**2))
    errors[: n_directions - 1] = np.nan
    return errors


def _compute_shrinkage_factors(estimates: Array, standard_errors: Array) -> Array:
    r"""Compute the ratio of each coefficient's posterior mean to its estimate.

    Under one prior, with signal-to-noise ratio r and z-score z, the factor is r / (1 + r). The
    log Bayes factor of a support that ends at component J, against no signal, is

    .. math:: \frac{1}{2} \sum_{j \le J} z_j^2 \, r_j / (1 + r_j) - \log(1 + r_j).

    The four axes below are direction, decay exponent, scale and component.
    """
    n_components, n_directions = estimates.shape
    numbers = np.arange(1.0, n_components + 1)
    squared_z = ((estimates / standard_errors).T ** 2)[:, None, None]
    noise_variances = standard_errors.T[:, None, None] ** 2
    ratios = numbers ** -PRIOR_DECAY_EXPONENTS[:, None, None] / noise_variances
    peak_indices = squared_z.argmax(axis=3, keepdims=True)
    ratios *= squared_z.max(axis=3, keepdims=True) / np.take_along_axis(ratios, peak_indices, 3)
    ratios = ratios / PRIOR_SCALE_DIVISORS[:, None] + 1e-100
    factors = ratios / (1 + ratios)
    log_weights = np.cumsum(squared_z * factors - np.log1p(ratios), axis=3) / 2
    # Exponents below 2 are barely square-summable, and have less prior probability.
    log_weights += np.minimum(PRIOR_DECAY_EXPONENTS - 2, 0)[:, None, None]

    # The loss is relative to the attainable error, so priors that allow a small error weigh more.
    # The lower bound stops a support of one component from dominating for that reason alone.
    min_variance = noise_variances[..., :2].mean(axis=3, keepdims=True)
    posterior_variances = np.cumsum(factors * noise_variances, axis=3)
    squared_means = np.cumsum((factors * estimates.T[:, None, None]) ** 2, axis=3)
    squared_norms = (posterior_variances + squared_means).clip(min=min_variance)
    relative_errors = posterior_variances.clip(min=min_variance) / squared_norms
    log_weights -= RELATIVE_ERROR_EXPONENT / n_directions * np.log(relative_errors)

    support_prior = FINITE_SUPPORT_PROBABILITY / numbers / np.sum(1 / numbers)
    support_prior[-1] += 1 - FINITE_SUPPORT_PROBABILITY
    peaks = log_weights.max(axis=(1, 2), keepdims=True)
    weights = np.exp(log_weights - peaks)
    weight_sums = weights.sum(axis=(1, 2), keepdims=True)
    log_marginals = peaks + np.log(weight_sums)
    support_posterior = softmax(log_marginals.sum(axis=0) + np.log(support_prior))
    posterior = weights * (support_posterior / weight_sums)
    inclusion_probabilities = np.cumsum(posterior[..., ::-1], axis=3)[..., ::-1]
    return np.sum(inclusion_probabilities * factors, axis=(1, 2)).T
