"""Estimation of a Gaussian factor model from curves on a grid with missing values.

The procedure is specific to fsfir; see "Missing values and sparse visits" in docs/inputs.md.
"""

from dataclasses import replace

import numpy as np

from fsfir.curves.components import compute_principal_components
from fsfir.curves.containers import Curves
from fsfir.curves.factor_model import GaussianFactorModel, interpolate_missing_values
from fsfir.curves.spaces import GridSpace
from fsfir.utils.arrays import Array, compute_column_means, compute_quantiles, sum_weights

FACTOR_COUNTS = (2, 4, 6, 9, 13, 20, 30)  # A ratio near 1.5 keeps each refit a small change.
MAX_STEPS_WITHOUT_IMPROVEMENT = 2  # along FACTOR_COUNTS, before the search stops
HOLDOUT_STRIDE = 10  # One run of points in ten is held out.
GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2  # Its multiples modulo 1 are evenly spread.


def fit_gridded_model(points: Array, values: Array, weights: Array | None) -> GaussianFactorModel:
    """Alternate PCA and imputation, increasing the factor count to the best on held-out values.

    The start is linear interpolation, whose errors a model with many factors would reproduce.
    """
    max_factor_count = max(1, min(len(points) // 2, int(sum_weights(len(values), weights) // 3)))
    factor_counts = sorted({min(count, max_factor_count) for count in FACTOR_COUNTS})
    interpolation_weights = _select_interpolation_weights(points, values, weights, factor_counts)
    imputed = _initialize_imputation(points, values, weights)
    for factor_count, weight in zip(factor_counts, interpolation_weights, strict=False):
        model = _fit_complete_model(points, imputed, weights, factor_count)
        model = replace(model, residual_interpolation_weight=weight)
        imputed = model.impute_values(values)
    return model


def _select_interpolation_weights(
    points: Array, values: Array, weights: Array | None, factor_counts: list[int]
) -> list[float]:
    """Return the residual interpolation weight for each factor count up to the best count.

    It is the least-squares slope, clipped to [0, 1], of the held-out residuals on the interpolated
    ones: near 1 for smooth curves, and near 0 for noisy ones.
    """
    is_held_out = _select_holdout_values(values, weights)
    training = np.where(is_held_out, np.nan, values)

    def compute_holdout_product(left: Array, right: Array) -> float:
        return float(compute_column_means(np.where(is_held_out, left * right, 0), weights).sum())

    imputed = _initialize_imputation(points, training, weights)
    errors = []
    interpolation_weights = []
    for factor_count in factor_counts:
        model = _fit_complete_model(points, imputed, weights, factor_count)
        signal, residuals = model.split_signal_and_residual(training)
        squared_norm = max(compute_holdout_product(residuals, residuals), 1e-300)
        slope = compute_holdout_product(residuals, values - signal) / squared_norm
        interpolation_weights.append(float(np.clip(slope, 0, 1)))
        predicted = signal + interpolation_weights[-1] * residuals
        imputed = np.where(np.isnan(training), predicted, training)
        errors.append(compute_holdout_product(imputed - values, imputed - values))
        if len(errors) > np.argmin(errors) + MAX_STEPS_WITHOUT_IMPROVEMENT:
            break
    return interpolation_weights[: np.argmin(errors) + 1]


def _select_holdout_values(values: Array, weights: Array | None) -> Array:
    """Return a mask of observed values, in runs as long as that of the median missing value."""
    is_observed = ~np.isnan(values)
    edge_rows, edge_columns = np.nonzero(np.diff(is_observed, prepend=True, append=True))
    run_lengths = edge_columns[1::2] - edge_columns[::2]
    run_weights = run_lengths * (1.0 if weights is None else weights[edge_rows[::2]])
    run_length = compute_quantiles(run_lengths, [0.5], run_weights)[0] if len(run_lengths) else 1
    # Each row's phase depends on its values, so that the row order does not matter.
    squared_norms = np.nansum((values - _compute_observed_means(values, weights)) ** 2, axis=1)
    ranks = np.unique(squared_norms, return_inverse=True)[1]
    phases = np.arange(values.shape[1]) / (HOLDOUT_STRIDE * run_length)
    is_held_out = (phases + GOLDEN_RATIO_CONJUGATE * ranks[:, None]) % 1 < 1 / HOLDOUT_STRIDE
    keeps_a_value = (is_observed & ~is_held_out).any(axis=1, keepdims=True)
    return is_held_out & is_observed & keeps_a_value


def _initialize_imputation(points: Array, values: Array, weights: Array | None) -> Array:
    """Interpolate each curve's deviation from the mean, which in spectra is the smoother part."""
    # The mean is a sum of mean differences, because adjacent columns observe different curves.
    differences = _compute_observed_means(np.diff(values), weights)
    column_means = _compute_observed_means(values, weights)
    fallback_differences = np.diff(interpolate_missing_values(points, column_means[None])[0])
    differences = np.where(np.isnan(differences), fallback_differences, differences)
    mean = np.cumsum(np.append(0, differences))
    return mean + interpolate_missing_values(points, values - mean)


def _compute_observed_means(values: Array, weights: Array | None) -> Array:
    """Return the mean of each column's observed values, or NaN if it has none."""
    is_observed = ~np.isnan(values)
    zero_filled_means = compute_column_means(np.where(is_observed, values, 0), weights)
    with np.errstate(invalid="ignore"):
        return zero_filled_means / compute_column_means(is_observed, weights)


def _fit_complete_model(
    points: Array, values: Array, weights: Array | None, factor_count: int
) -> GaussianFactorModel:
    """Take the leading principal components as factors, and the residual variance as noise."""
    curves = Curves(values, GridSpace.from_midpoints(len(points)))
    components = compute_principal_components(curves, weights, factor_count)
    total_variance = components.total_variance
    noise = max(total_variance - components.variances.sum(), 1e-12 * total_variance)
    loadings = components.functions.T * np.sqrt(components.variances)
    return GaussianFactorModel(points, components.mean, loadings, noise)
