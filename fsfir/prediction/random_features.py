"""Thousands of random features of a curve's local shapes, most of them invariant to shifts in time.

Every function takes signals: standardized curves on one grid, of shape (row, channel, point). A
bank of kernels reads the sum of a random subset of the channels, so channels share the features.
The four families follow MultiRocket, Hydra, random dilated shapelets and QUANT. "Base learners" in
docs/prediction.md says how they differ from those.

References
----------
Tan, C. W., Dempster, A., Bergmeir, C. and Webb, G. I. (2021). MultiRocket: multiple pooling
operators and transformations for fast and effective time series classification. arXiv:2102.00457.
Dempster, A., Schmidt, D. F. and Webb, G. I. (2022). HYDRA: competing convolutional kernels for
fast and accurate time series classification. arXiv:2203.13652.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import combinations
from typing import Protocol, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter1d

from fsfir._convolution import (
    LANE_COUNT,
    count_winning_kernels,
    maximize_convolutions,
    pool_convolutions,
)
from fsfir.utils.arrays import Array

_KERNEL_LENGTH = 9
_GROUP_SIZE = 8  # of competing kernels
_MAX_SUMMED_CHANNELS = 8
# The 84 kernels with three weights of 2 and six of -1.
_FIXED_KERNELS = np.array(
    [3 * np.isin(range(_KERNEL_LENGTH), taps) - 1 for taps in combinations(range(9), 3)], np.float32
)
# Counts for a sample of ordinary size, about half of those in the references, where the gain from
# more has leveled off.
_POOLING_DRAWS = 32  # of a dilation, for each derivative; each has a bias for every fixed kernel
_COMPETING_GROUPS = 16  # for each dilation and derivative
_SHAPELET_DRAWS = 64  # of a dilation
_SHAPELETS_PER_DRAW = 32
_RAW_SHAPELET_PERIOD = 5  # One draw in so many is not normalized, and so sees level and amplitude.
_QUANTILE_FEATURES = 6144
_QUANTILE_DEPTH = 6  # The shortest interval is 1/32 of the domain.
_POINTS_PER_QUANTILE = 4
_STEP_WIDTH = 0.5  # of a soft threshold, in standard deviations of its quantile


class FeatureBank(Protocol):
    def transform(self, signals: Array) -> Array:
        """Return the (feature, row) features of at most `LANE_COUNT` rows."""


@dataclass(frozen=True)
class ConvolutionInput:
    """What a bank convolves: a difference of the sum of some channels, at one dilation."""

    channels: tuple[int, ...]
    derivative: int
    dilation: int

    def extract(self, signals: Array) -> Array:
        return np.diff(signals[:, self.channels].sum(axis=1), self.derivative)

    def build_batch(self, signals: Array, is_padded: bool) -> Array:
        """Return the (point, lane) array that the compiled functions take."""
        series = self.extract(signals)
        n_rows, n_points = series.shape
        margin = min(_KERNEL_LENGTH // 2 * self.dilation, n_points) if is_padded else 0
        batch = np.zeros((n_points + 2 * margin, LANE_COUNT), np.float32)
        batch[margin : margin + n_points, :n_rows] = series.T
        return batch

    def get_windows(self, series: Array, axis: int = -1) -> Array:
        """Return a view of `series` with a new last axis: the points under a kernel."""
        span = (_KERNEL_LENGTH - 1) * self.dilation + 1
        return sliding_window_view(series, span, axis=axis)[..., :: self.dilation]


@dataclass(frozen=True, eq=False)
class PoolingBank:
    """The proportion, mean excess, mean position and longest run of activations above a bias."""

    source: ConvolutionInput
    kernels: Array
    biases: Array

    def transform(self, signals: Array) -> Array:
        batch = self.source.build_batch(signals, is_padded=True)
        features = pool_convolutions(batch, self.source.dilation, self.kernels, self.biases)
        return features.reshape(-1, LANE_COUNT)[:, : len(signals)]


@dataclass(frozen=True, eq=False)
class CompetitionBank:
    """Square roots of how often each kernel has the largest or smallest activation of its group."""

    source: ConvolutionInput
    kernels: Array

    def transform(self, signals: Array) -> Array:
        batch = self.source.build_batch(signals, is_padded=True)
        counts = count_winning_kernels(batch, self.source.dilation, self.kernels)
        return np.sqrt(counts.reshape(-1, LANE_COUNT)[:, : len(signals)].clip(min=0))


@dataclass(frozen=True, eq=False)
class ShapeletBank:
    """The least Euclidean distance from each shapelet s to a window w of the curve.

    It follows from the maximum of 2 s'w - |w|^2. If `is_normalized`, s and w are centered and
    have unit norm.
    """

    source: ConvolutionInput
    shapelets: Array
    is_normalized: bool

    def transform(self, signals: Array) -> Array:
        batch = self.source.build_batch(signals, is_padded=False)
        taps = list(np.moveaxis(self.source.get_windows(batch, axis=0), 2, 0))
        means = reduce(np.add, taps) / _KERNEL_LENGTH if self.is_normalized else 0
        squared_norms = reduce(np.add, (np.square(tap - means) for tap in taps))
        scales = np.full_like(squared_norms, 2)
        if self.is_normalized:
            scales /= _floor_norms(squared_norms)
            squared_norms.fill(1)
        dilation = self.source.dilation
        maxima = maximize_convolutions(batch, dilation, self.shapelets, scales, -squared_norms)
        squares = (self.shapelets**2).sum(axis=1, keepdims=True) - maxima[:, : len(signals)]
        return np.sqrt(squares.clip(min=0))


def _floor_norms(squared_norms: Array) -> Array:
    """The floor keeps the rounding error of a constant window from being normalized to a shape."""
    return np.sqrt(squared_norms + 1e-8)


@dataclass(frozen=True, eq=False)
class QuantileBank:
    """Soft thresholds of interval quantiles: a linear model of them is an additive model."""

    channel: int
    indices: Array  # into the result of `compute_interval_quantiles`
    thresholds: Array
    slopes: Array

    def transform(self, signals: Array) -> Array:
        quantiles = compute_interval_quantiles(signals[:, self.channel])[:, self.indices]
        return np.tanh(((quantiles - self.thresholds) * self.slopes).astype(np.float32)).T


def compute_interval_quantiles(series: Array) -> Array:
    """Return quantiles over half-overlapping dyadic intervals of four transforms of each row.

    The transforms are the values, the smoothed first difference, the second difference and the
    amplitude spectrum. Every second quantile is taken about its interval's mean.
    """
    transforms = (
        series,
        uniform_filter1d(np.diff(series), 5, axis=1),
        np.diff(series, 2),
        np.abs(np.fft.rfft(series)),
    )
    blocks = []
    for values in transforms:
        n_points = values.shape[1]
        for level in range(min(_QUANTILE_DEPTH, n_points.bit_length())):
            length = -(-n_points // 2**level)
            starts = np.linspace(0, n_points - length, 2 ** (level + 1) - 1).astype(int)
            intervals = np.sort(sliding_window_view(values, length, axis=1)[:, starts])
            count = 1 + (length - 1) // _POINTS_PER_QUANTILE
            ranks = np.linspace(0, length - 1, count).round() if count > 1 else [length // 2]
            quantiles = intervals[..., np.asarray(ranks, int)]
            quantiles[..., 1::2] -= intervals.mean(axis=2, keepdims=True)
            blocks.append(quantiles.reshape(len(values), -1))
    return np.hstack(blocks)


def _draw_sources(
    signals: Array, derivative: int, dilations: Array, rng: np.random.Generator
) -> Counter[ConvolutionInput]:
    """Draw a subset of the channels, of log-uniform size, for each dilation. Equal draws merge."""
    n_channels = signals.shape[1]
    max_size = min(n_channels, _MAX_SUMMED_CHANNELS)
    sources: Counter[ConvolutionInput] = Counter()
    for dilation in dilations.astype(int).tolist():
        size = int((max_size + 1) ** rng.random())
        channels = tuple(sorted(rng.permutation(n_channels)[:size].tolist()))
        sources[ConvolutionInput(channels, derivative, dilation)] += 1
    return sources


def _get_max_dilation(signals: Array, derivative: int) -> int:
    return int(signals.shape[2] - derivative - 1) // (_KERNEL_LENGTH - 1)


def _space_dilations(signals: Array, derivative: int, count: float) -> Array:
    return np.geomspace(1, _get_max_dilation(signals, derivative) + 0.5, round(count))


def draw_pooling_banks(
    signals: Array, budget: float, rng: np.random.Generator
) -> Iterator[FeatureBank]:
    """Each bias is a random quantile of its kernel's activations on a random curve."""
    n_kernels = len(_FIXED_KERNELS)
    for derivative in (0, 1):
        dilations = _space_dilations(signals, derivative, budget * _POOLING_DRAWS)
        for source, n_biases in _draw_sources(signals, derivative, dilations, rng).items():
            kernels = rng.permutation(_FIXED_KERNELS)
            examples = source.extract(signals)[rng.integers(len(signals), size=n_kernels)]
            margin = _KERNEL_LENGTH // 2 * source.dilation
            windows = source.get_windows(np.pad(examples, ((0, 0), (margin, margin))))
            activations = np.sort(np.einsum("ktj,kj->kt", windows, kernels))
            ranks = rng.integers(activations.shape[1], size=(n_kernels, n_biases))
            # Above the rounding error, so that an activation which ties with it is never counted.
            biases = np.take_along_axis(activations, ranks, 1) + 1e-5 * np.abs(examples).max()
            yield PoolingBank(source, kernels, biases.astype(np.float32))


def draw_competition_banks(
    signals: Array, budget: float, rng: np.random.Generator
) -> Iterator[FeatureBank]:
    for derivative in (0, 1):
        powers = 2 ** np.arange(_get_max_dilation(signals, derivative).bit_length())
        dilations = powers.repeat(round(budget * _COMPETING_GROUPS))
        for source, n_groups in _draw_sources(signals, derivative, dilations, rng).items():
            kernels = rng.standard_normal((n_groups * _GROUP_SIZE, _KERNEL_LENGTH))
            kernels -= kernels.mean(axis=1, keepdims=True)
            kernels /= np.abs(kernels).sum(axis=1, keepdims=True)
            yield CompetitionBank(source, kernels.astype(np.float32))


def draw_shapelet_banks(
    signals: Array, budget: float, rng: np.random.Generator
) -> Iterator[FeatureBank]:
    """Each shapelet is a random window of a random curve."""
    dilations = _space_dilations(signals, 0, budget * _SHAPELET_DRAWS)
    is_raw = np.arange(len(dilations)) % _RAW_SHAPELET_PERIOD == _RAW_SHAPELET_PERIOD // 2
    for is_normalized in (True, False):
        sources = _draw_sources(signals, 0, dilations[is_raw != is_normalized], rng)
        for source, n_draws in sources.items():
            windows = source.get_windows(source.extract(signals))
            rows, starts = rng.integers(
                windows.shape[:2], size=(n_draws * _SHAPELETS_PER_DRAW, 2)
            ).T
            shapelets = windows[rows, starts]
            if is_normalized:
                shapelets -= shapelets.mean(axis=1, keepdims=True)
                shapelets /= _floor_norms((shapelets**2).sum(axis=1, keepdims=True))
            yield ShapeletBank(source, np.ascontiguousarray(shapelets, np.float32), is_normalized)


def draw_quantile_banks(
    signals: Array, budget: float, rng: np.random.Generator
) -> Iterator[FeatureBank]:
    """Each threshold is its quantile's value on a random curve."""
    n_features = max(round(budget * _QUANTILE_FEATURES / signals.shape[1]), 1)
    for channel in range(signals.shape[1]):
        quantiles = compute_interval_quantiles(signals[:, channel])
        indices = np.sort(np.resize(rng.permutation(quantiles.shape[1]), n_features))
        thresholds = quantiles[rng.integers(len(signals), size=n_features), indices]
        slopes = 1 / (_STEP_WIDTH * quantiles.std(axis=0)[indices] + 1e-9)
        yield QuantileBank(channel, indices, thresholds, slopes)


DrawBanks: TypeAlias = Callable[[Array, float, np.random.Generator], Iterator[FeatureBank]]

# For a numeric response, the other families lowered the error on no task by more than noise.
REGRESSION_FAMILIES: dict[str, DrawBanks] = {"pooled convolutions": draw_pooling_banks}
CLASSIFICATION_FAMILIES: dict[str, DrawBanks] = {
    **REGRESSION_FAMILIES,
    "competing convolutions": draw_competition_banks,
    "shapelet distances": draw_shapelet_banks,
    "interval quantiles": draw_quantile_banks,
}
