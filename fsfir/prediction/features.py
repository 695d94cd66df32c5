"""Feature representations of a curve, for the kernel learners.

A representation is a prior on what matters. A derivative removes baselines, the standard normal
variate (SNV) removes the path length, and sorted values or local shapes remove the timing. The set
is specific to fsfir; see "Base learners" in docs/prediction.md.
"""

from dataclasses import dataclass, replace
from functools import cache
from math import prod
from typing import Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter1d

from fsfir.utils.arrays import Array, compute_column_means

FeatureKind = Literal[
    "values", "cumulative", "sorted", "asinh", "standardized", "components", "shapes"
]

_MAX_FEATURE_POINTS = 10_000  # A finer grid is averaged in bins, which bounds the memory.
_MIN_WINDOWED_POINTS = 8  # for a window to slide over
_MAX_COMPONENT_FEATURES = 20  # about as many factors as a calibration by PLS ever uses
_SHAPE_POINTS = 150  # A finer grid is downsampled to between this and twice this.
_SHAPE_FILTER_LENGTH = 9
_SHAPE_SCALE_COUNT = 6


@dataclass(frozen=True)
class FeatureSpecification:
    name: str
    kind: FeatureKind = "values"
    derivative: int = 0
    window: float = 0.0  # of the Savitzky-Golay filter, as a proportion of the points
    snv: bool = False
    bin_size: int = 1  # the number of adjacent points that are averaged first

    @property
    def has_ordered_columns(self) -> bool:
        """Whether adjacent features are similar, as a curve's values are."""
        return self.kind not in ("components", "shapes")

    def extract_features(self, values: Array) -> Array:
        values = average_bins(values, self.bin_size)
        if self.window:
            values = apply_savitzky_golay(values, self.derivative, self.window)
        if self.snv:
            values = values - values.mean(axis=1, keepdims=True)
            values /= np.sqrt(np.einsum("ij,ij->i", values, values))[:, None] + 1e-300
        if self.kind == "cumulative":
            return np.cumsum(values, axis=1)
        if self.kind == "sorted":
            return np.sort(values, axis=1)
        return extract_local_shapes(values) if self.kind == "shapes" else values


STANDARDIZED_VALUES = FeatureSpecification("standardized values", "standardized")
# The windows span those of practice: 5 to 40 points on a spectrum of 700.
SPECIFICATIONS = (
    FeatureSpecification("raw values"),
    FeatureSpecification("smoothed values", window=0.06),
    FeatureSpecification("first derivative", derivative=1, window=0.02),
    FeatureSpecification("broad first derivative, SNV", derivative=1, window=0.06, snv=True),
    FeatureSpecification("second derivative", derivative=2, window=0.02),
    FeatureSpecification("broad second derivative, SNV", derivative=2, window=0.06, snv=True),
    FeatureSpecification("fine second derivative, SNV", derivative=2, window=0.007, snv=True),
    FeatureSpecification("cumulative sums", "cumulative"),
    FeatureSpecification("sorted values", "sorted"),
    FeatureSpecification("asinh of the values", "asinh"),
    STANDARDIZED_VALUES,
    FeatureSpecification("principal components", "components"),
    FeatureSpecification("principal components, SNV", "components", snv=True),
    FeatureSpecification("local shapes", "shapes"),
)


def list_specifications(shape: tuple[int, ...]) -> list[FeatureSpecification]:
    """Return the representations that suit a curve or a surface on a grid of this `shape`."""
    n_points = prod(shape)
    allows_windows = len(shape) == 1 and n_points >= _MIN_WINDOWED_POINTS
    return [
        replace(specification, bin_size=-(-n_points // _MAX_FEATURE_POINTS))
        for specification in SPECIFICATIONS
        if allows_windows
        or not (specification.window or specification.snv or specification.kind == "shapes")
    ]


@dataclass(frozen=True, eq=False)
class FeatureTransformer:
    """The features of columns `start` to `stop`, centered, with a mean squared norm of one."""

    specification: FeatureSpecification
    start: int
    stop: int
    # The raw features are shifted by `origin`, then divided by `spread` or projected on `axes`.
    origin: Array
    spread: Array
    axes: Array | None
    center: Array
    scale: float

    @classmethod
    def fit_transform(
        cls, specification: FeatureSpecification, columns: slice, values: Array, weights: Array
    ) -> tuple[Self, Array]:
        """Return the transformer fitted to ``values[:, columns]``, and their features."""
        kind = specification.kind
        raw = specification.extract_features(values[:, columns])
        origin = compute_column_means(raw, weights)
        spread = np.ones(1)
        axes = None
        if kind == "asinh":
            origin = _compute_column_medians(raw, weights)
            spread = compute_column_means(np.abs(raw - origin), weights).mean(keepdims=True)
        elif kind in ("standardized", "shapes"):
            spread = np.sqrt(compute_column_means((raw - origin) ** 2, weights))
            # Nearly constant columns would otherwise be inflated to the size of the others.
            spread += 0.1 * spread.mean() if kind == "standardized" else 1e-6 * spread
        elif kind == "components":
            axes = _compute_partly_whitened_axes(raw - origin, weights)
        spread = np.where(spread > 1e-12 * np.abs(origin).max(), spread, np.inf)
        unscaled = cls(
            specification, columns.start, columns.stop, origin, spread, axes, np.zeros(1), 1.0
        )
        features = unscaled._normalize_features(raw)
        center = compute_column_means(features, weights)
        features -= center
        scale = float(np.sqrt(compute_column_means(features**2, weights).sum()))
        has_input_units = kind == "values" and not specification.snv
        rounding_error = 1e-12 * np.abs(values[:, columns]).max() if has_input_units else 0
        if scale <= rounding_error:
            scale = np.inf
        return replace(unscaled, center=center, scale=scale), features / scale

    def transform(self, values: Array) -> Array:
        raw = self.specification.extract_features(values[:, self.start : self.stop])
        features = self._normalize_features(raw)
        features -= self.center
        features /= self.scale
        return features

    def _normalize_features(self, raw: Array) -> Array:
        features = raw - self.origin
        if self.axes is not None:
            return features @ self.axes
        features /= self.spread
        return np.arcsinh(features) if self.specification.kind == "asinh" else features


def average_bins(values: Array, bin_size: int) -> Array:
    """Return the means of `bin_size` adjacent columns. An incomplete last bin is dropped."""
    if bin_size == 1:
        return values
    return sliding_window_view(values, bin_size, axis=1)[:, ::bin_size].mean(axis=2)


def apply_savitzky_golay(values: Array, derivative: int, window: float) -> Array:
    """Return a local polynomial derivative with Epanechnikov weights, five times in each window.

    References
    ----------
    Savitzky, A. and Golay, M. J. E. (1964). Smoothing and differentiation of data by simplified
    least squares procedures. Analytical Chemistry 36, 1627-1639.
    """
    half_width = max(round(window * values.shape[1] / 2), 1 + derivative // 2)
    stride = max(1, 2 * half_width // 5)
    windows = sliding_window_view(values, 2 * half_width + 1, axis=1)[:, ::stride]
    return np.einsum("ijk,k->ij", windows, _compute_filter(half_width, derivative))


@cache
def _compute_filter(half_width: int, derivative: int) -> Array:
    offsets = np.arange(-half_width, half_width + 1) / (half_width + 1)
    powers = np.vander(offsets, derivative + 1, increasing=True)
    weighted_powers = powers.T * (1 - offsets**2)
    return np.linalg.solve(weighted_powers @ powers, weighted_powers)[derivative]


def extract_local_shapes(values: Array) -> Array:
    """Pool the curve's convolutions with short cosines, at several scales, over all positions.

    The statistics are the maximum, the minimum, the mean absolute value and the proportion of
    positive values.
    """
    stride = max(1, values.shape[1] // _SHAPE_POINTS)
    values = uniform_filter1d(values, stride, axis=1)[:, stride // 2 :: stride]
    taps = np.arange(_SHAPE_FILTER_LENGTH)
    cosines = np.cos(np.pi * np.outer(taps, taps + 0.5) / _SHAPE_FILTER_LENGTH)
    max_dilation = max(1, values.shape[1] // (_SHAPE_FILTER_LENGTH + 1))
    dilations = np.geomspace(1, max_dilation, _SHAPE_SCALE_COUNT).round().astype(int)
    pooled = []
    for dilation in np.unique(dilations):
        smoothed = uniform_filter1d(values, dilation, axis=1).T
        padded = np.pad(smoothed, ((2 * dilation, 2 * dilation), (0, 0)), "edge")
        windows = sliding_window_view(padded, (_SHAPE_FILTER_LENGTH - 1) * dilation + 1, axis=0)
        outputs = cosines @ windows[:: max(1, dilation // 2), :, ::dilation].transpose(0, 2, 1)
        # A constant subinterval is not positive, whatever the sign of its rounding error.
        is_positive = outputs > 1e-9 * np.abs(values).max(axis=1)
        pooled += [outputs.max(0), outputs.min(0), np.abs(outputs).mean(0), is_positive.mean(0)]
    return np.ascontiguousarray(np.vstack(pooled).T)


def _compute_column_medians(values: Array, weights: Array) -> Array:
    order = np.argsort(values, axis=0)
    ranks = (np.cumsum(weights[order], axis=0) < weights.sum() / 2 * (1 - 1e-9)).sum(axis=0)
    columns = np.arange(values.shape[1])
    return values[order[ranks, columns], columns]


def _compute_partly_whitened_axes(centered: Array, weights: Array) -> Array:
    """Return principal axes, scaled so that the variance of score j is proportional to 1 / j.

    Components of small variance then matter to a ridge regression, and their order still does.
    """
    rows = centered * np.sqrt(weights)[:, None]
    is_wide = rows.shape[1] > len(rows)
    variances, axes = np.linalg.eigh(rows @ rows.T if is_wide else rows.T @ rows)
    n_distinct_rows = len(np.unique(centered.sum(axis=1, where=centered > 0)))
    rank = (variances > 1e-12 * variances[-1]).sum()
    n_axes = min(_MAX_COMPONENT_FEATURES, max(n_distinct_rows // 4, 2), rank)
    if not n_axes:
        return np.zeros((rows.shape[1], 1))
    singular_values = np.sqrt(variances[::-1][:n_axes])
    axes = axes[:, ::-1][:, :n_axes]
    if is_wide:
        axes = rows.T @ axes / singular_values
    return axes / singular_values / np.sqrt(np.arange(1, n_axes + 1))
