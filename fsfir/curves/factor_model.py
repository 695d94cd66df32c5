"""A Gaussian factor model of curves, and the conditional expectations that impute them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from fsfir.curves.containers import IrregularCurves
from fsfir.utils.arrays import Array
from fsfir.utils.parallel import map_in_threads, split_range

# Residuals are interpolated only in a curve that has this proportion of the grid's points. Those
# of a sparser curve are too far apart to predict one another.
MIN_DENSITY_TO_INTERPOLATE = 0.3
VALUES_PER_BATCH = 2**19  # Memory: 4 MB for each temporary array.


@dataclass(eq=False)
class GaussianFactorModel:
    r"""The model x = mean + L f + e, with f ~ N(0, I) and e ~ N(0, `noise` I).

    Given the values x_o at the observed points, the factors' conditional expectation is

    .. math:: E[f | x_o] = (L_o' L_o + \sigma^2 I)^{-1} L_o' (x_o - \mu_o).

    An imputed value is mean + L E[f | x_o], plus `residual_interpolation_weight` times the linearly
    interpolated residual. That last term is specific to fsfir; see "Missing values and sparse
    visits" in docs/inputs.md.

    References
    ----------
    Tipping, M. E. and Bishop, C. M. (1999). Probabilistic principal component analysis. Journal of
    the Royal Statistical Society B, 61(3), 611-622.
    """

    points: Array
    mean: Array
    loadings: Array  # (points, factors)
    noise: float  # a variance
    residual_interpolation_weight: float = 1.0

    def compute_conditional_means(
        self, curves: IrregularCurves, interpolate_residuals: bool
    ) -> Array:
        """Return each curve's conditional expectation at `points`."""
        splines = CubicSpline(self.points, np.column_stack([self.mean, self.loadings]))
        means = np.empty((len(curves), len(self.points)))

        def compute_batch(batch: tuple[Array, Array]) -> None:
            rows, visit_indices = batch
            times = curves.times[visit_indices]
            model_at_visits = splines(times.clip(self.points[0], self.points[-1]))
            design = model_at_visits[..., 1:]
            centered = curves.values[visit_indices] - model_at_visits[..., 0]
            cross_products = (design.mT @ centered[..., None])[..., 0]
            factors = self._solve_factors(design.mT @ design, cross_products)
            means[rows] = self.mean + factors @ self.loadings.T
            if interpolate_residuals and self._is_dense(times.shape[1]):
                residuals = centered - np.einsum("ivk,ik->iv", design, factors)
                for row, row_times, row_residuals in zip(rows, times, residuals, strict=True):
                    order = np.argsort(row_times)
                    interpolated = np.interp(self.points, row_times[order], row_residuals[order])
                    means[row] += self.residual_interpolation_weight * interpolated

        map_in_threads(compute_batch, batch_by_visit_count(curves, self.loadings.shape[1]))
        return means

    def impute_values(self, values: Array) -> Array:
        """Return the rows of `values`, which lie on `points`, with each NaN imputed."""
        imputed = values.copy()
        incomplete_rows = np.flatnonzero(np.isnan(values).any(axis=1))

        def impute_batch(batch: slice) -> None:
            rows = values[incomplete_rows[batch]]
            signal, residuals = self.split_signal_and_residual(rows)
            predicted = signal + self.residual_interpolation_weight * residuals
            imputed[incomplete_rows[batch]] = np.where(np.isnan(rows), predicted, rows)

        batch_size = 1 + VALUES_PER_BATCH // (4 * len(self.points))
        map_in_threads(impute_batch, split_range(len(incomplete_rows), batch_size))
        return imputed

    def split_signal_and_residual(self, rows: Array) -> tuple[Array, Array]:
        """Return the conditional means and the interpolated residuals (0 in a sparse row)."""
        is_observed = ~np.isnan(rows)
        factor_count = self.loadings.shape[1]
        grams = np.empty((len(rows), factor_count, factor_count))
        for k, loading in enumerate(self.loadings.T):
            grams[:, k, k:] = (is_observed * loading) @ self.loadings[:, k:]
            grams[:, k:, k] = grams[:, k, k:]
        cross_products = np.where(is_observed, rows - self.mean, 0) @ self.loadings
        signal = self.mean + self._solve_factors(grams, cross_products) @ self.loadings.T
        is_dense = is_observed.mean(axis=1, keepdims=True) > MIN_DENSITY_TO_INTERPOLATE
        return signal, interpolate_missing_values(self.points, rows - signal) * is_dense

    def impute_masked_values(self, curves: Array, times: Array) -> Array:
        """Return the imputations of complete `curves` from their values at `times` alone."""
        times = np.unique(times.clip(self.points[0], self.points[-1]))
        design = _interpolate_rows(self.points, self.loadings.T, times).T
        centered = _interpolate_rows(self.points, curves - self.mean, times)
        precision = design.T @ design + self.noise * np.eye(design.shape[1])
        factors = np.linalg.solve(precision, design.T @ centered.T).T
        imputed = self.mean + factors @ self.loadings.T
        if self._is_dense(len(times)):
            residuals = _interpolate_rows(times, centered - factors @ design.T, self.points)
            imputed += self.residual_interpolation_weight * residuals
        return imputed

    def _is_dense(self, observed_count: int) -> bool:
        return observed_count > MIN_DENSITY_TO_INTERPOLATE * len(self.points)

    def _solve_factors(self, grams: Array, cross_products: Array) -> Array:
        """Return E[f | x_o] for each L_o' L_o in `grams`, which is overwritten."""
        grams += self.noise * np.eye(cross_products.shape[1])
        return np.linalg.solve(grams, cross_products[:, :, None])[:, :, 0]


def _interpolate_rows(points: Array, rows: Array, new_points: Array) -> Array:
    fractional_indices = np.interp(new_points, points, np.arange(len(points)))
    left = fractional_indices.astype(int)
    right = np.minimum(left + 1, len(points) - 1)
    fraction = fractional_indices - left
    return rows[:, left] * (1 - fraction) + rows[:, right] * fraction


def interpolate_missing_values(points: Array, values: Array) -> Array:
    """Replace NaN in each row by linear interpolation, and by the nearest value at the ends."""
    width = len(points)
    is_observed = ~np.isnan(values)
    indices = np.arange(width)
    previous = np.maximum.accumulate(np.where(is_observed, indices, -1), axis=1)
    following = np.minimum.accumulate(np.where(is_observed, indices, width)[:, ::-1], axis=1)
    rows, columns = np.nonzero(~is_observed)
    left = previous[rows, columns]
    right = following[:, ::-1][rows, columns]
    left = np.where(left < 0, right, left)
    right = np.where(right == width, left, right)
    length = np.where(left == right, np.inf, points[right] - points[left])
    fraction = (points[columns] - points[left]) / length
    left_values = values[rows, left]
    interpolated = values.copy()
    interpolated[rows, columns] = left_values + (values[rows, right] - left_values) * fraction
    return interpolated


def batch_by_visit_count(curves: IrregularCurves, width: int) -> Iterator[tuple[Array, Array]]:
    """Yield the row indices of curves with equal visit counts, and their (rows, visits) indices.

    A batch is small enough for `width` values at each visit.
    """
    starts = np.cumsum(curves.counts) - curves.counts
    order = np.argsort(curves.counts, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(curves.counts[order])) + 1):
        visit_count = curves.counts[rows[0]]
        batch_size = 1 + VALUES_PER_BATCH // (max(visit_count, width) * width)
        for batch in split_range(len(rows), batch_size):
            yield rows[batch], starts[rows[batch], None] + np.arange(visit_count)
