"""The decay exponents alpha1 and alpha2, and the truncation level that follows from them.

References
----------
Tian, S., Yu, Z. and Chen, R. Functional slicing-free inverse regression via martingale difference
divergence operator. Assumption 4 defines the exponents, and Theorem 3 uses them.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.special import chdtri

from fsfir.selection.truncation import CanonicalCoefficients
from fsfir.utils.arrays import Array

MIN_EIGENVALUE_COUNT = 4  # two residual degrees of freedom for the interval
LACK_OF_FIT_DEVIATION = 0.1  # of a log eigenvalue from the power law: no law is exact
MIN_EXPONENTIAL_FIT_RATIO = 3.0  # residual sum of squares, power law / exponential law
MIN_SIGNIFICANT_COEFFICIENTS = 3  # a power law passes through any two
MIN_SIGNIFICANT_Z_SCORE = 3.0
COEFFICIENT_EXPONENTS = np.linspace(-1.0, 9.0, 1001)  # the grid of the profile likelihood
PROFILE_ITERATIONS = 20
CRITICAL_DEVIANCE = float(chdtri(1, 0.05))  # of a 95% profile-likelihood interval
DEFAULT_TRUNCATION_EXPONENT = 1 / 7  # alpha1 = 1 and alpha2 = 2, where neither is estimated

DecayFailure = Literal["too_few_values", "exponential", "no_decay", "no_dependence"]


@dataclass(frozen=True, eq=False)
class Decay:
    """A power law ``values[j - 1] = exp(intercept) * j**-exponent``, or why none was estimated."""

    values: Array
    is_fitted: Array  # boolean: the components to which the law is fitted
    standard_errors: Array | None = None  # of `values`, where the fit models them as noise
    exponent: float | None = None
    interval: tuple[float, float] | None = None  # 95% confidence
    intercept: float = 0.0
    failure: DecayFailure | None = None

    @property
    def component_numbers(self) -> Array:
        return np.arange(1, len(self.values) + 1)


def estimate_eigenvalue_decay(eigenvalues: Array, sample_size: float) -> Decay:
    r"""Estimate alpha1 by least squares on logarithmic axes.

    .. math:: \log \lambda_j = a - \alpha_1 \log j + e_j, \qquad \mathrm{var}(e_j) = 2 / n + 0.1^2

    Later sample eigenvalues are biased, so the fit ends at j = max(8, sqrt(n) / 4). The first
    often departs from the law, and is omitted where there are more than six.
    This estimator is specific to fsfir; see "Convergence rates" in docs/methods.md.
    """
    from statsmodels.regression.linear_model import WLS  # slow to import

    numbers = np.arange(1, len(eigenvalues) + 1)
    first_number = 2 if len(eigenvalues) > 6 else 1
    is_fitted = (numbers >= first_number) & (numbers <= max(8, np.sqrt(sample_size) / 4))
    decay = Decay(eigenvalues, is_fitted)
    count = int(is_fitted.sum())
    if count < MIN_EIGENVALUE_COUNT:
        return replace(decay, failure="too_few_values")
    precisions = np.full(count, 1 / (2 / sample_size + LACK_OF_FIT_DEVIATION**2))
    log_eigenvalues = np.log(eigenvalues[is_fitted])
    power_fit, exponential_fit = (
        WLS(log_eigenvalues, np.column_stack([np.ones(count), -regressor]), precisions).fit()
        for regressor in (np.log(numbers[is_fitted]), numbers[is_fitted])
    )
    favors_exponential = power_fit.ssr > MIN_EXPONENTIAL_FIT_RATIO * exponential_fit.ssr
    if count > MIN_EIGENVALUE_COUNT and favors_exponential and power_fit.scale > 1:
        return replace(decay, failure="exponential")
    lower, upper = power_fit.conf_int()[1].tolist()
    if lower <= 0:
        return replace(decay, failure="no_decay")
    intercept, exponent = power_fit.params.tolist()
    return replace(decay, exponent=exponent, interval=(lower, upper), intercept=intercept)


def estimate_coefficient_decay(coefficients: CanonicalCoefficients) -> Decay:
    r"""Estimate alpha2 by maximum likelihood, with a profile-likelihood interval.

    With each direction k scaled to unit length, and known standard errors s,

    .. math:: \hat b_{jk} \sim N(0,\; c\, j^{-2 \alpha_2} + s_{jk}^2), \quad \text{independently.}

    Assumption 4 bounds the coefficients from above, so j starts at the largest significant one.
    All later components enter, significant or not, so no threshold biases the slope.
    This estimator is specific to fsfir; see "Convergence rates" in docs/methods.md.
    """
    lengths = np.linalg.norm(coefficients.estimates[: coefficients.pilot_truncation], axis=0)
    squares = (coefficients.estimates / lengths) ** 2
    noise_variances = (coefficients.standard_errors / lengths) ** 2
    magnitudes = np.sqrt(squares.mean(axis=1))
    numbers = np.arange(1, len(magnitudes) + 1)
    standard_errors = np.sqrt(noise_variances.mean(axis=1))
    is_significant = magnitudes > MIN_SIGNIFICANT_Z_SCORE * standard_errors
    is_significant &= numbers <= coefficients.pilot_truncation
    is_fitted = numbers > np.argmax(magnitudes * is_significant)
    decay = Decay(magnitudes, is_fitted, standard_errors)
    if np.count_nonzero(is_significant & is_fitted) < MIN_SIGNIFICANT_COEFFICIENTS:
        return replace(decay, failure="too_few_values")

    first_number = numbers[is_fitted][0]
    shapes = (numbers[is_fitted] / first_number) ** (-2 * COEFFICIENT_EXPONENTS[:, None])
    scales, deviances = _profile_scale(squares[is_fitted], noise_variances[is_fitted], shapes)
    best = int(deviances.argmin())
    confidence_set = COEFFICIENT_EXPONENTS[deviances <= deviances[best] + CRITICAL_DEVIANCE]
    if confidence_set[0] <= 0:
        return replace(decay, failure="no_decay")
    if confidence_set[-1] == COEFFICIENT_EXPONENTS[-1]:
        return replace(decay, failure="too_few_values")
    exponent = float(COEFFICIENT_EXPONENTS[best])
    return replace(
        decay,
        exponent=exponent,
        interval=(float(confidence_set[0]), float(confidence_set[-1])),
        intercept=float(np.log(scales[best]) / 2 + exponent * np.log(first_number)),
    )


def _profile_scale(squares: Array, noise_variances: Array, shapes: Array) -> tuple[Array, Array]:
    r"""Return the maximum-likelihood c, and -2 log likelihood, for each row h of `shapes`.

    With v = c h + s^2, the score equation for c is solved by the fixed-point iteration

    .. math:: c \leftarrow c \, \frac{\sum h\, \hat b^2 / v^2}{\sum h / v}.
    """
    shapes = np.repeat(shapes, squares.shape[1], axis=1)
    squares = squares.ravel()
    scales = np.full(len(shapes), squares.max())
    for _ in range(PROFILE_ITERATIONS):
        precisions = 1 / (scales[:, None] * shapes + noise_variances.ravel())
        weights = shapes * precisions
        scales *= (weights * precisions) @ squares / weights.sum(axis=1)
    variances = scales[:, None] * shapes + noise_variances.ravel()
    return scales, np.sum(np.log(variances) + squares / variances, axis=1)


def compute_truncation_exponent(alpha1: float, alpha2: float) -> float:
    r"""Compute Theorem 3's c in :math:`m = n^c`, as gamma tends to 0.

    .. math:: c = 1 / (2 \alpha_1 + 2 \alpha_2 + 1)
    """
    return 1 / (2 * alpha1 + 2 * alpha2 + 1)


def compute_truncation_window(exponent: float, sample_size: float) -> tuple[int, int]:
    """Compute the range of ``t * n**exponent`` for t from 1 / log(n) to log(n).

    Tian, Yu and Chen recommend this range for m, after their Algorithm 1.
    """
    center = sample_size**exponent
    factor = np.log(sample_size)
    return max(1, int(np.ceil(center / factor))), max(1, int(center * factor))
