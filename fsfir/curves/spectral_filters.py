"""The Savitzky-Golay filter, and the ranges of a grid to which it is applied."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.signal import savgol_filter

from fsfir.utils.arrays import Array

# A step of this multiple of its neighbors is an excluded band: one missing point is interpolated,
# and two are a band. Beside irregular steps, the multiple is ten times as large.
MIN_BAND_STEP_RATIO = 2.5
REGULAR_STEP_TOLERANCE = 0.4  # relative; it allows for rounded grid labels
FILTER_TILE_SIZE = 64  # Speed: the number of output points of one matrix product.


def build_savitzky_golay_filter(
    points: Array, window: int, degree: int, order: int
) -> Callable[[Array], Array]:
    """Build a function that gives each row's derivative of this `order` by local polynomials.

    It equals SciPy's filter, applied as a banded matrix in tiles, which is faster.

    References
    ----------
    Savitzky, A. and Golay, M. J. E. (1964). Smoothing and differentiation of data by simplified
    least squares procedures. Analytical Chemistry, 36(8), 1627-1639.
    """
    width = len(points)
    input_size = min(width, FILTER_TILE_SIZE + window - 1)
    matrix = savgol_filter(np.eye(input_size), window, degree, order, points[1] - points[0], axis=1)

    def apply_filter(values: Array) -> Array:
        tiles = []
        for start in range(0, width, FILTER_TILE_SIZE):
            first = min(max(start - window // 2, 0), width - input_size)
            columns = matrix[:, start - first : start - first + FILTER_TILE_SIZE]
            tiles.append(values[:, first : first + input_size] @ columns)
        return concatenate_columns(tiles)

    return apply_filter


def concatenate_columns(blocks: list[Array]) -> Array:
    """``np.hstack``, without copying a single block."""
    return blocks[0] if len(blocks) == 1 else np.hstack(blocks)


def split_at_excluded_bands(points: Array) -> list[slice]:
    """Split a grid at steps that are much longer than the two steps on either side."""
    steps = np.diff(points)
    outer_left, left, step, right, outer_right = (
        steps[k : max(len(steps) - 4 + k, 0)] for k in range(5)
    )
    is_regular = np.isclose(left, outer_left, REGULAR_STEP_TOLERANCE, 0)
    is_regular &= np.isclose(right, outer_right, REGULAR_STEP_TOLERANCE, 0)
    min_ratios = np.where(is_regular, MIN_BAND_STEP_RATIO, 10 * MIN_BAND_STEP_RATIO)
    is_band = step > min_ratios * np.maximum(left, right)
    boundaries = [0, *(np.flatnonzero(is_band) + 3), len(points)]
    return [slice(start, stop) for start, stop in pairwise(boundaries)]
