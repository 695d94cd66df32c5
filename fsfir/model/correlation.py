"""Correlated errors, as a linear map that makes the rows independent.

See "The likelihood" in docs/methods.md.
"""

from dataclasses import dataclass

import numpy as np

from fsfir.model.data import ModelData
from fsfir.utils.arrays import Array, sum_by_group

# The likelihood is maximized over these correlations, which are evenly spaced in Fisher's z.
CORRELATION_GRID = np.tanh(np.linspace(0, 3.2, 65))


@dataclass(frozen=True, eq=False)
class RowWhitener:
    r"""The map C for which C e has independent entries with the variance of e's own noise.

    For a series, it is the Prais-Winsten transform of AR(1) errors, :math:`e_t - \rho e_{t-1}`.
    For a random intercept, it subtracts :math:`\theta_c = 1 - (1 + n_c \rho / (1 - \rho))^{-1/2}`
    times the mean of cluster c, as generalized least squares does.
    """

    correlation: float
    cluster_ids: Array | None  # None for a series
    mean_factors: Array | None  # theta_c / n_c

    @classmethod
    def build(cls, data: ModelData, correlation: float) -> "RowWhitener":
        if data.is_serial or data.cluster_ids is None or not correlation:
            return cls(correlation if data.is_serial else 0.0, None, None)
        sizes = np.bincount(data.cluster_ids)
        theta = 1 - (1 + sizes * correlation / (1 - correlation)) ** -0.5
        return cls(correlation, data.cluster_ids, theta / sizes)

    @property
    def log_determinant(self) -> float:
        if self.cluster_ids is None or self.mean_factors is None:
            return float(np.log1p(-(self.correlation**2)) / 2)
        return float(np.log1p(-self.mean_factors * np.bincount(self.cluster_ids)).sum())

    def whiten_rows(self, columns: Array, transpose: bool = False) -> Array:
        if not self.correlation:
            return columns
        if self.cluster_ids is not None and self.mean_factors is not None:
            sums = sum_by_group(self.cluster_ids, columns) * self.mean_factors[:, None]
            return columns - sums[self.cluster_ids]
        whitened = columns.copy()
        whitened[0] *= np.sqrt(1 - self.correlation**2)
        if transpose:
            whitened[:-1] -= self.correlation * columns[1:]
        else:
            whitened[1:] -= self.correlation * columns[:-1]
        return whitened


def estimate_correlation(data: ModelData, residuals: Array) -> float:
    r"""Estimate the autocorrelation or the intraclass correlation of (n, q) `residuals`.

    It maximizes the profile likelihood :math:`q \log|C| - (n/2) \sum_j \log|C e_j|^2`.
    """
    rho = CORRELATION_GRID[:, None]
    squares = np.sum(residuals**2, axis=0)
    if data.is_serial:
        lagged_products = np.sum(residuals[1:] * residuals[:-1], axis=0)
        interior_squares = np.sum(residuals[1:-1] ** 2, axis=0)
        whitened_squares = squares - 2 * rho * lagged_products + rho**2 * interior_squares
        log_determinants = np.log1p(-(rho[:, 0] ** 2)) / 2
    elif data.cluster_ids is not None:
        sizes, size_ids, size_counts = np.unique(
            np.bincount(data.cluster_ids), return_inverse=True, return_counts=True
        )
        squared_sums = sum_by_group(size_ids, sum_by_group(data.cluster_ids, residuals) ** 2)
        whitened_squares = squares - (rho / (1 - rho + sizes * rho)) @ squared_sums
        log_determinants = -np.log1p(sizes * rho / (1 - rho)) @ size_counts / 2
    else:
        return 0.0
    log_squares = np.log(np.maximum(whitened_squares, 1e-300)).mean(axis=1)
    return float(CORRELATION_GRID[np.argmax(log_determinants - len(data) / 2 * log_squares)])


def estimate_design_effect(data: ModelData, terms: Array) -> float:
    """Divide the cluster-robust variance of the sums of `terms` by that of independent rows.

    It is 1 if the likelihood describes the correlation. The columns are pooled at equal variance.
    """
    if data.cluster_ids is None:
        return 1.0
    terms = terms - np.outer(data.weights, terms.sum(axis=0) / data.weights.sum())
    row_variances = np.sum(terms**2, axis=0)
    cluster_sums = sum_by_group(data.cluster_ids, terms)
    is_variable = row_variances > 0
    if len(cluster_sums) < 2 or not is_variable.any():
        return 1.0
    ratios = np.sum(cluster_sums**2, axis=0)[is_variable] / row_variances[is_variable]
    return max(1.0, float(ratios.mean()) * len(cluster_sums) / (len(cluster_sums) - 1))
