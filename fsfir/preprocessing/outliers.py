"""Data errors and leverage points: distant curves that no other data corroborate.

The rules in this module are specific to fsfir; see "Outliers" in docs/sampling.md.
"""

from typing import Literal

import numpy as np
from scipy.stats import t as student_t

from fsfir.preprocessing.distances import RobustDistances
from fsfir.preprocessing.outlying_values import OutlyingValues, find_outlying_values
from fsfir.preprocessing.projection import Projection
from fsfir.utils.arrays import Array, compute_quantiles
from fsfir.utils.linalg import compute_principal_axes

OutlierPolicy = Literal["none", "remove", "remove_and_bound_leverage", "remove_and_downweight"]

# Empirical: no curve in 20 real data sets exceeded both ratios.
MIN_DISTANCE_RATIO = 7.0  # distance / 90th percentile of the distances
MIN_SPACING_RATIO = 3.0  # distance / next smaller distance
# The likelihood ratio, genuine curve to data error, above which a distant curve is retained. A
# curve that is distant in a few values only is far more often an error.
MIN_LIKELIHOOD_RATIO = 0.1
MIN_SPIKE_LIKELIHOOD_RATIO = 20.0
MAX_SPIKE_VALUES = 3
# A curve has high leverage beyond this multiple of the 90th percentile of the Mahalanobis distance.
# A lower weight loses little if the curve is genuine, so a full weight needs positive evidence.
MIN_LEVERAGE_RATIO = 3.0
MIN_FULL_WEIGHT_LIKELIHOOD_RATIO = 3.0
RELATIVE_EXTRAPOLATION_ERROR = 0.3  # The link need not stay linear far beyond the other curves.
RESPONSE_DEGREES_OF_FREEDOM = 4  # Student's t: a response of a data error may be extreme too.
N_RESPONSE_NEIGHBORS = 3  # on each side, so that one sample's triplicates are a minority
MAX_CORROBORATING_COLUMNS = 10
ROWS_PER_COMPONENT = 4
MAX_PREDICTION_COMPONENTS = 30


def validate_outliers(value: object) -> None:
    """Raise unless `value` is valid for an estimator's `outliers` parameter."""
    if not (isinstance(value, str) and value in ("auto", "keep")):
        raise ValueError(f"outliers must be 'auto' or 'keep', not {value!r}.")


def find_data_errors(projection: Projection) -> Array:
    """Return the indices of the rows to exclude.

    A distant curve is an error if it holds a sentinel. Otherwise it is retained if the rows with
    similar responses are distant too, or if the other rows predict its response.
    """
    distances = projection.distances
    rows = _find_distant_rows(distances)
    if len(rows) == 0:
        return rows
    reference_rows = np.setdiff1d(distances.subsample_rows, rows)
    outlying = find_outlying_values(projection.sample.curves, rows, reference_rows)
    if outlying.is_reference_constant:  # The distant curves are the only variation.
        return rows[:0]
    value_counts = np.bincount(outlying.row_indices, minlength=len(rows))
    is_spike = (value_counts > 0) & (value_counts <= MAX_SPIKE_VALUES)
    is_corroborated = _is_corroborated(
        projection,
        rows,
        np.maximum(distances.squared_norms, distances.squared_norm_percentiles),
        MIN_DISTANCE_RATIO,
        np.where(is_spike, MIN_SPIKE_LIKELIHOOD_RATIO, MIN_LIKELIHOOD_RATIO),
    )
    return rows[_has_sentinel(outlying, len(rows)) | ~is_corroborated]


def compute_leverage_weights(projection: Projection) -> Array | None:
    """Return a factor for each row's weight, or None if every factor is 1.

    An uncorroborated curve of high leverage, at the Mahalanobis distance r, gets (q_0.9 / r)^2.
    It then has the leverage of a curve at the 90th percentile.
    """
    squares = projection.distances.squared_mahalanobis[:, None]
    subsample_rows = projection.distances.subsample_rows
    weights = projection.sample.weights
    subsample_weights = None if weights is None else weights[subsample_rows]
    percentile = compute_quantiles(squares[subsample_rows], [0.9], subsample_weights).item()
    rows = np.flatnonzero(squares > MIN_LEVERAGE_RATIO**2 * percentile)
    if len(rows) == 0 or percentile <= 1e-12:
        return None
    is_corroborated = _is_corroborated(
        projection, rows, squares, MIN_LEVERAGE_RATIO, MIN_FULL_WEIGHT_LIKELIHOOD_RATIO
    )
    rows = rows[~is_corroborated]
    if len(rows) == 0:
        return None
    factors = np.ones(len(squares))
    factors[rows] = percentile / squares[rows, 0]
    return factors


def _is_corroborated(
    projection: Projection,
    rows: Array,
    squared_distances: Array,
    max_distance_ratio: float,
    min_likelihood_ratios: Array | float,
) -> Array:
    """Return whether similar responses have distant curves too, or the response is predicted."""
    response = projection.sample.compute_adjusted_response()
    step = int(np.ceil(response.values.shape[1] / MAX_CORROBORATING_COLUMNS))
    responses = response.values[:, step // 2 :: step]
    is_categorical = response.kind == "classes"
    is_corroborated = np.zeros(len(rows), dtype=bool)
    for column in responses.T:
        medians = _compute_neighbor_medians(squared_distances, column, rows, is_categorical)
        is_corroborated |= (squared_distances[rows] <= max_distance_ratio**2 * medians).all(axis=1)
    if is_categorical:
        return is_corroborated
    reference_rows = np.setdiff1d(projection.distances.subsample_rows, rows)
    log_ratios = _compute_log_likelihood_ratios(
        projection.score_values, responses, rows, reference_rows
    )
    return is_corroborated | (log_ratios > np.log(min_likelihood_ratios))


def _find_distant_rows(distances: RobustDistances) -> Array:
    r"""Return the rows that are gross outliers in any variable.

    With ordered distances r_(i), the threshold is the smallest r_(i) such that

    .. math:: r_{(i)} > 7\, q_{0.9} \quad \text{and} \quad r_{(i)} > 3\, r_{(i-1)}.
    """
    is_distant = np.zeros(len(distances.squared_norms), dtype=bool)
    for squares, percentile in zip(
        distances.squared_norms.T, distances.squared_norm_percentiles, strict=True
    ):
        screening_limit = (MIN_DISTANCE_RATIO / MIN_SPACING_RATIO) ** 2 * percentile
        candidates = np.sort(squares[squares > screening_limit])
        predecessors = np.append(percentile, candidates)[:-1]
        limits = np.maximum(MIN_DISTANCE_RATIO**2 * percentile, MIN_SPACING_RATIO**2 * predecessors)
        is_distant |= squares >= candidates[candidates > limits].min(initial=np.inf)
    return np.flatnonzero(is_distant)


def _has_sentinel(outlying: OutlyingValues, n_rows: int) -> Array:
    """Return whether all of a row's outlying values equal one value that occurs repeatedly."""
    minima = np.full(n_rows, np.inf)
    maxima = np.full(n_rows, -np.inf)
    np.minimum.at(minima, outlying.row_indices, outlying.values)
    np.maximum.at(maxima, outlying.row_indices, outlying.values)
    values, counts = np.unique(outlying.values, return_counts=True)
    return (minima == maxima) & np.isin(minima, values[counts > 1])


def _compute_neighbor_medians(
    values: Array, response: Array, rows: Array, is_categorical: bool
) -> Array:
    """Return, for each of `rows`, the median of `values` over the rows with a similar `response`.

    Those are its class, or the rows with the same or the adjacent values, including itself.
    """
    order = np.argsort(response)
    starts, stops = _find_neighborhoods(response[order], response[rows], is_categorical)
    bounds, inverse = np.unique(np.column_stack([starts, stops]), axis=0, return_inverse=True)
    medians = [
        np.quantile(values[order[start:stop]], 0.5, axis=0, method="lower")
        for start, stop in bounds
    ]
    return np.array(medians)[inverse.ravel()]


def _find_neighborhoods(
    sorted_values: Array, values: Array, is_categorical: bool
) -> tuple[Array, Array]:
    """Return the start and stop in `sorted_values` of each value's ties, or else its neighbors."""
    starts = np.searchsorted(sorted_values, values, "left")
    stops = np.searchsorted(sorted_values, values, "right")
    if is_categorical:
        return starts, stops
    margins = np.where(stops - starts > N_RESPONSE_NEIGHBORS + 1, 0, N_RESPONSE_NEIGHBORS)
    lowest = sorted_values.take(starts - margins, mode="clip")
    highest = sorted_values.take(stops + margins - 1, mode="clip")
    return (
        np.searchsorted(sorted_values, lowest, "left"),
        np.searchsorted(sorted_values, highest, "right"),
    )


def _compute_log_likelihood_ratios(
    scores: Array, responses: Array, rows: Array, reference_rows: Array
) -> Array:
    r"""Return the log likelihood ratio, genuine curve to data error, of each row's response.

    If the curve is an error, the response follows that of the n `reference_rows`. If it is genuine,
    the response is centered on their principal component regression f, with the squared scale

    .. math:: \sigma^2 (1 + D^2 / n) + (0.3 f)^2,

    where D is the curve's Mahalanobis distance. The result is the largest over the columns.
    """
    n_reference = len(reference_rows)
    reference_scores = np.asarray(scores[reference_rows], float)
    responses = responses[:, np.ptp(responses[reference_rows], axis=0) > 0]
    if responses.size == 0:  # A constant response contradicts nothing.
        return np.full(len(rows), np.inf)
    if not np.ptp(reference_scores, axis=0).any():  # A huge error rounded the other scores away.
        return np.full(len(rows), -np.inf)
    mean, variances, axes = compute_principal_axes(reference_scores, None)
    count = min(
        len(variances), MAX_PREDICTION_COMPONENTS, max(n_reference // ROWS_PER_COMPONENT, 1)
    )
    axes = axes[:, :count]
    standard_deviations = np.sqrt(variances[:count])
    deviations = scores[rows] - mean
    whitened = deviations @ axes / standard_deviations
    residual_norms = np.sum((deviations - deviations @ axes @ axes.T) ** 2, axis=1)
    squared_distances = np.sum(whitened**2, axis=1) + residual_norms / variances[count - 1]

    response_mean = responses[reference_rows].mean(axis=0)
    response_scale = responses[reference_rows].std(axis=0)
    reference_targets = (responses[reference_rows] - response_mean) / response_scale
    reference_whitened = (reference_scores - mean) @ axes / standard_deviations
    slopes = reference_whitened.T @ reference_targets / n_reference
    residual_variances = (1 - np.sum(slopes**2, axis=0)).clip(min=1e-12)
    residual_variances *= n_reference / max(n_reference - count - 1, 1)

    targets = (responses[rows] - response_mean) / response_scale
    predictions = whitened @ slopes
    scales = np.sqrt(
        np.outer(1 + squared_distances / n_reference, residual_variances)
        + (RELATIVE_EXTRAPOLATION_ERROR * predictions) ** 2
    )
    genuine_log_likelihoods = student_t.logpdf(
        targets, RESPONSE_DEGREES_OF_FREEDOM, predictions, scales
    )
    error_log_likelihoods = student_t.logpdf(targets, RESPONSE_DEGREES_OF_FREEDOM)
    return np.max(genuine_log_likelihoods - error_log_likelihoods, axis=1)
