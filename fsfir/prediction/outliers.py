"""Responses so far from the others that they would determine a least-squares fit.

An isolated response that its curve predicts is ordinary data. One that it does not predict is an
error if it is a sentinel or a unit error, and otherwise a spike. The rules are specific to fsfir;
see "Outliers" in docs/prediction.md.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.stats import norm

from fsfir.inputs.responses import Response
from fsfir.inputs.sample import Sample
from fsfir.preprocessing.isolated_responses import (
    MAX_PLAUSIBLE_RANGE_RATIO,
    find_isolated_values,
    is_sentinel_value,
)
from fsfir.utils.arrays import Array

_MIN_PREDICTED_PROPORTION = 0.25  # of a response's deviation from the median, on the asinh scale
_SPIKE_LOG_DENSITY = 1 / np.log(MAX_PLAUSIBLE_RANGE_RATIO)  # A spike's size is log-uniform.
_UNIT_EXPONENTS = np.arange(-6, 7)
# For each row, against a spike. A true value is more often 10 times its prediction than 100 times.
_MIN_LIKELIHOOD_RATIOS = np.where(np.abs(_UNIT_EXPONENTS) <= 1, 30.0, 5.0)


@dataclass(frozen=True)
class ResponseOutliers:
    is_error: Array  # by row
    is_spike: Array  # by row and column

    @classmethod
    def make_empty(cls, response: Response) -> "ResponseOutliers":
        return cls(np.zeros(len(response.values), bool), np.zeros(response.values.shape, bool))

    def winsorize(self, values: Array) -> Array:
        """Return `values` with each spike clipped to the range of its column's other values."""
        is_usual = ~(self.is_spike | self.is_error[:, None])
        lower = values.min(axis=0, where=is_usual, initial=np.inf)
        upper = values.max(axis=0, where=is_usual, initial=-np.inf)
        return np.where(self.is_spike, values.clip(lower, upper), values)


def find_response_outliers(
    sample: Sample, predict_out_of_fold: Callable[[Sample], Array]
) -> ResponseOutliers:
    """`predict_out_of_fold` fits a sample and predicts its rows. It is called at most once."""
    response = sample.response
    outliers = ResponseOutliers.make_empty(response)
    if response.kind != "numeric":
        return outliers
    is_isolated = np.column_stack(
        [find_isolated_values(y, sample.weights) for y in response.values.T]
    )
    if not is_isolated.any():
        return outliers
    # On the asinh scale no value dominates the fit, and the isolated ones are still the largest.
    transformed = response.transform_robustly(sample.weights)
    predictions = predict_out_of_fold(replace(sample, response=transformed))
    for column, sign in product(range(is_isolated.shape[1]), (1, -1)):
        values = response.values[:, column]
        deviations = sign * transformed.values[:, column]
        predicted = sign * predictions[:, column]
        is_usual = ~is_isolated[:, column]
        is_suspect = ~is_usual & (deviations > 0)
        is_sentinel = np.zeros_like(is_suspect)
        is_sentinel[is_suspect] = [is_sentinel_value(value) for value in values[is_suspect]]
        max_distance = MAX_PLAUSIBLE_RANGE_RATIO * np.ptp(values[is_usual])
        is_plausible = np.abs(values - np.median(values)) < max_distance
        groups = np.where(is_sentinel, 2, ~is_plausible)
        for group in np.unique(groups[is_suspect]):
            rows = is_suspect & (groups == group)
            if _are_predicted(deviations, predicted, rows, uses_ranks=group == 0):
                continue
            if group or _are_unit_errors(values, deviations, predicted, rows, is_usual):
                outliers.is_error[rows] = True
            else:
                outliers.is_spike[rows, column] = True
    return outliers


def _are_predicted(deviations: Array, predicted: Array, rows: Array, uses_ranks: bool) -> bool:
    """Whether half of `rows` were predicted to be large, or ranked among the largest."""
    is_predicted = predicted > _MIN_PREDICTED_PROPORTION * deviations
    if uses_ranks:
        n_leading = min(2 + 3 * rows.sum(), len(predicted) // 8 + 1)
        is_predicted |= predicted >= np.sort(predicted)[-n_leading]
    return bool(is_predicted[rows].mean() >= 0.5)


def _are_unit_errors(
    values: Array, deviations: Array, predicted: Array, rows: Array, is_usual: Array
) -> bool:
    """Whether one power of ten takes the responses of all `rows` to their predictions.

    The density of log |y| is |y'| N(y'; prediction, RMSE^2) for a unit error with the corrected
    value y', and is compared with that of a spike.
    """
    order = np.argsort(deviations[is_usual])
    expected = np.interp(predicted, deviations[is_usual][order], values[is_usual][order])
    rmse = np.sqrt(np.mean((values - expected)[is_usual] ** 2)) + 1e-300
    corrected = values[rows] * 10.0 ** _UNIT_EXPONENTS[:, None]
    log_densities = norm.logpdf(corrected, expected[rows], rmse) + np.log(abs(corrected) + 1e-300)
    thresholds = np.log(_MIN_LIKELIHOOD_RATIOS * _SPIKE_LOG_DENSITY)
    return bool((log_densities.mean(axis=1) > thresholds).any())
