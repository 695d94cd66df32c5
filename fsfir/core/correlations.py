"""Correlations between the scores and the basis functions of the response."""

from dataclasses import dataclass, replace

import numpy as np

from fsfir.utils.arrays import Array, apply_weights, sum_weights
from fsfir.utils.blocks import sum_blocks

DEPENDENCE_LEVEL = 0.05  # The significance level of every test for dependence.
MAX_AUTOMATIC_TRUNCATION = 50  # Bounds the cost of the FPCA and of the search over m.
# With fewer observations for each, sample canonical correlations approach 1 under the null.
OBSERVATIONS_PER_COMPONENT = 4
OBSERVATIONS_PER_BASIS_FUNCTION = 5
MAX_SQUARED_CORRELATION = 1 - 1e-12  # Numerical: log(1 - rho^2) must be finite.


@dataclass(eq=False)
class ResponseCorrelations:
    correlations: Array  # (components, basis functions of the response)
    variances: Array  # of the scores
    effective_sample_size: float  # minus the degrees of freedom of the covariates

    @classmethod
    def estimate(
        cls,
        scores: Array,
        variances: Array,
        basis: Array,
        weights: Array | None,
        effective_sample_size: float,
    ) -> "ResponseCorrelations":
        """Estimate the weighted correlations of centered `scores` with an orthonormal `basis`."""
        basis = truncate_response_basis(basis, effective_sample_size)
        cross_products = sum_blocks(_compute_cross_products, scores, basis, weights)
        divisors = np.sqrt(variances) * sum_weights(len(scores), weights)
        return cls(cross_products / divisors[:, None], variances, effective_sample_size)

    @property
    def max_truncation(self) -> int:
        return len(self.variances)

    def truncate_components(self, count: int) -> "ResponseCorrelations":
        return replace(
            self, correlations=self.correlations[:count], variances=self.variances[:count]
        )

    def compute_squared_canonical_correlations(self) -> Array:
        """Return, in row m - 1, those of the first m scores with the basis, in descending order.

        Both sets of variables are uncorrelated, so these are the eigenvalues of R_m' R_m, where
        R_m is the first m rows of `correlations`.
        """
        outer_products = self.correlations[:, :, None] * self.correlations[:, None]
        eigenvalues = np.linalg.eigvalsh(np.cumsum(outer_products, axis=0))
        return eigenvalues[:, ::-1].clip(0, MAX_SQUARED_CORRELATION)


def _compute_cross_products(scores: Array, basis: Array, weights: Array | None) -> Array:
    return scores.T @ apply_weights(basis, weights)


def truncate_response_basis(basis: Array, effective_sample_size: float) -> Array:
    """Return the leading columns of `basis` that the sample size supports, at least two."""
    return basis[:, : max(2, int(effective_sample_size // OBSERVATIONS_PER_BASIS_FUNCTION))]


def compute_max_truncation(rank: int, effective_sample_size: float) -> int:
    """Return the largest candidate for an automatic m: min(rank, n / 4, 50), and at least 1."""
    supported_count = int(effective_sample_size // OBSERVATIONS_PER_COMPONENT)
    return max(1, min(rank, supported_count, MAX_AUTOMATIC_TRUNCATION))
