"""Responses that lie far from all the others, and missing-value codes among them.

The rules are specific to fsfir; see docs/prediction.md.
"""

import re

import numpy as np

from fsfir.utils.arrays import Array, compute_quantiles

_MAX_ISOLATED_PROPORTION = 0.05  # More are a part of the distribution.
# Of a deviation to the next smaller one, for tails as light as normal ones.
_MIN_RESPONSE_SPACING_RATIO = 4.0
_NORMAL_MAXIMUM_RATIO = 1.6  # the largest of some hundred normal deviations over their ninth decile
MAX_PLAUSIBLE_RANGE_RATIO = 100.0  # to the other responses' range: even counts seldom exceed it
_SENTINEL_PATTERN = re.compile(r"-?9{3,}(\.9+)?|-99(\.9+)?|-?3276[78]|65535")


def is_sentinel_value(value: float) -> bool:
    return bool(_SENTINEL_PATTERN.fullmatch(f"{value:.7g}"))


def find_isolated_values(values: Array, weights: Array | None) -> Array:
    """Return a mask of the values beyond the first wide spacing of the deviations' upper tail."""
    quartile, median = compute_quantiles(values, [0.25, 0.5], weights)
    deviations = np.abs(values - median)
    decile, tail_start = compute_quantiles(deviations, [0.9, 1 - _MAX_ISOLATED_PROPORTION], weights)
    tail_start = min(tail_start, np.partition(deviations, -2)[-2])
    tail = np.unique(deviations[deviations >= deviations[deviations <= tail_start].max()])
    tail = tail[tail > 0]  # Beside a constant, every other value would be isolated.
    # The heavier the tail below a value, the wider the spacing that it may have.
    tail_ratios = tail[:-1] / (decile + 1e-9 * tail[:-1]) / _NORMAL_MAXIMUM_RATIO
    limits = (_MIN_RESPONSE_SPACING_RATIO * tail_ratios).clip(
        _MIN_RESPONSE_SPACING_RATIO, MAX_PLAUSIBLE_RANGE_RATIO
    )
    if quartile == values.min():  # counts, with a point mass at the minimum
        limits[:] = MAX_PLAUSIBLE_RANGE_RATIO
    spacings = np.flatnonzero(tail[1:] > limits * tail[:-1])
    return deviations > (tail[spacings[0]] if len(spacings) else np.inf)


def find_sentinel_rows(values: Array, weights: Array | None) -> Array:
    """Return a mask of the rows of (n, q) `values` that hold an isolated missing-value code."""
    is_sentinel = np.zeros(len(values), dtype=bool)
    for column in values.T:
        for row in np.flatnonzero(find_isolated_values(column, weights)):
            is_sentinel[row] |= is_sentinel_value(column[row])
    return is_sentinel
