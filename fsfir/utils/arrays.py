"""Array types, and the weighted summaries that every layer needs.

Weights are relative, and ``None`` means a weight of 1 for every row.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

Array: TypeAlias = NDArray[Any]
Seed: TypeAlias = int | np.random.Generator | np.random.RandomState | None

# Numerical tolerances, all relative.
COLLINEARITY_TOLERANCE = 1e-8  # residual variance of a column / its variance
ZERO_VARIANCE_TOLERANCE = 1e-20  # variance of a column / the largest variance
PEAK_TIE_TOLERANCE = 1e-6
QUANTILE_TIE_TOLERANCE = 1e-12


def make_generator(seed: Seed) -> np.random.Generator:
    """Make a NumPy generator from anything that scikit-learn takes as ``random_state``."""
    if isinstance(seed, np.random.RandomState):
        return np.random.default_rng(seed.randint(2**31))
    return np.random.default_rng(seed)


def sum_weights(n_rows: int, weights: Array | None) -> float:
    return float(n_rows if weights is None else weights.sum())


def apply_weights(rows: Array, weights: Array | None) -> Array:
    return rows if weights is None else rows * weights[:, None]


def apply_sqrt_weights(rows: Array, weights: Array | None) -> Array:
    return apply_weights(rows, None if weights is None else np.sqrt(weights))


def compute_column_means(rows: Array, weights: Array | None = None) -> Array:
    # A matrix product is several times faster than ``mean(axis=0)``.
    weights = np.ones(len(rows)) if weights is None else weights
    return weights @ rows / weights.sum()


def compute_mean_product(left: Array, right: Array, weights: Array | None = None) -> Array:
    """Compute the mean of ``outer(left[i], right[i])``: a covariance if either is centered."""
    return left.T @ apply_weights(right, weights) / sum_weights(len(left), weights)


def sum_by_group(
    codes: Array, rows: Array, weights: Array | None = None, count: int | None = None
) -> Array:
    """Sum the weighted `rows` for each code below `count`, by default ``codes.max() + 1``."""
    entries = np.ones(len(codes)) if weights is None else weights
    shape = None if count is None else (count, len(codes))
    return csc_array((entries, codes, np.arange(len(codes) + 1)), shape) @ rows


def compute_orthonormalizer(covariance: Array) -> Array:
    """Compute A with ``A.T @ covariance @ A = I`` by Gram-Schmidt, skipping collinear columns."""
    orthonormalizer = np.empty((len(covariance), 0))
    min_variance = ZERO_VARIANCE_TOLERANCE * covariance.max(initial=0)
    for column, unit_vector in enumerate(np.eye(len(covariance))):
        residual = unit_vector - orthonormalizer @ (orthonormalizer.T @ covariance[column])
        residual_variance = residual @ covariance @ residual
        variance = covariance[column, column]
        if residual_variance > COLLINEARITY_TOLERANCE * variance and variance > min_variance:
            normalized = residual / np.sqrt(residual_variance)
            orthonormalizer = np.column_stack([orthonormalizer, normalized])
    return orthonormalizer


def compute_peak_signs(columns: Array) -> Array:
    """Compute the sign of each column's entry of largest magnitude.

    Ties, as between the proportions p and 1 - p, go to the first entry, so that rounding error
    does not determine the sign.
    """
    magnitudes = np.abs(columns)
    peak_rows = (magnitudes > (1 - PEAK_TIE_TOLERANCE) * magnitudes.max(axis=0)).argmax(axis=0)
    return np.sign(columns[peak_rows, np.arange(len(peak_rows))])


def subsample_by_hash(keys: Array, target_count: int) -> Array:
    """Select about `target_count` row indices, independently of the row order.

    The hash of a row is the fractional part of 1000 times its standardized key. If ties in `keys`
    leave no more than half of `target_count`, every row is selected.
    """
    hashes = 1e3 * keys
    hashes -= np.floor(hashes)  # several times faster than the remainder
    rows = np.flatnonzero(hashes < target_count / len(keys))
    return rows if len(rows) > target_count / 2 else np.arange(len(keys))


def subsample_systematically(n_rows: int, max_count: int) -> Array:
    """Select at most `max_count` evenly spaced row indices."""
    return np.linspace(0, n_rows - 1, min(n_rows, max_count)).astype(int)


def compute_quantiles(
    values: Array, levels: Sequence[float] | Array, weights: Array | None
) -> Array:
    """Compute weighted quantiles of a vector, or of each column of a matrix.

    The quantile is the inverse of the weighted empirical distribution function, averaged at its
    discontinuities: NumPy's method "averaged_inverted_cdf". Integer weights are therefore
    equivalent to repeated rows, and ``Q(-x, p) = -Q(x, 1 - p)``.

    References
    ----------
    Hyndman, R. J. and Fan, Y. (1996). Sample quantiles in statistical packages. The American
    Statistician 50, 361-365. Definition 2.
    """
    if weights is None:
        sorted_values = np.sort(values, axis=0)
        cumulative_weights = np.arange(1.0, len(values) + 1)
    elif values.ndim > 1:
        return np.column_stack([compute_quantiles(column, levels, weights) for column in values.T])
    else:
        order = np.argsort(values)
        sorted_values = values[order]
        cumulative_weights = np.cumsum(weights[order])
    target_weights = np.asarray(levels) * cumulative_weights[-1]
    lower = np.searchsorted(cumulative_weights, target_weights * (1 - QUANTILE_TIE_TOLERANCE))
    upper = np.searchsorted(cumulative_weights, target_weights * (1 + QUANTILE_TIE_TOLERANCE))
    return sorted_values[lower] / 2 + sorted_values[upper.clip(max=len(values) - 1)] / 2


def format_row_names(
    rows: Array, labels: Sequence[object] | None = None, max_count: int = 5
) -> str:
    """Format row indices for a message, as their `labels` if there are any."""
    names = [row if labels is None else labels[row] for row in rows[:max_count].tolist()]
    listing = ", ".join(
        repr(name.item() if isinstance(name, np.generic) else name) for name in names
    )
    if len(rows) > max_count:
        listing += f" and {len(rows) - max_count:,} more"
    return f"rows {listing}" if len(rows) > 1 else f"row {listing}"
