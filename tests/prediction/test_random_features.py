"""The random features against naive formulas, and their ridge regression."""

from itertools import groupby

import numpy as np
import pytest

import fsfir
from fsfir.prediction.random_features import (
    CompetitionBank,
    ConvolutionInput,
    PoolingBank,
    ShapeletBank,
    compute_interval_quantiles,
)

RNG = np.random.default_rng(0)
SIGNALS = RNG.standard_normal((5, 3, 53))
SOURCE = ConvolutionInput((0, 2), derivative=1, dilation=3)
SERIES = np.diff(SIGNALS[:, 0] + SIGNALS[:, 2])
KERNELS = RNG.standard_normal((8, 9)).astype(np.float32)


def convolve(series, kernel, mode):
    dilated = np.zeros(25)
    dilated[::3] = kernel
    return np.correlate(series, dilated, mode)


def test_pooled_statistics_match_their_definitions():
    biases = RNG.standard_normal((8, 2)).astype(np.float32)
    actual = PoolingBank(SOURCE, KERNELS, biases).transform(SIGNALS).reshape(8, 2, 4, 5)
    for kernel, bias, row in np.ndindex(8, 2, 5):
        mode = "valid" if kernel % 2 else "same"
        excess = convolve(SERIES[row], KERNELS[kernel], mode) - biases[kernel, bias]
        is_positive = excess > 0
        longest_run = max(sum(run) for _, run in groupby(is_positive))
        expected = [
            is_positive.mean(),
            excess[is_positive].mean(),
            np.flatnonzero(is_positive).mean() / len(excess),
            longest_run / len(excess),
        ]
        np.testing.assert_allclose(actual[kernel, bias, :, row], expected, rtol=1e-5)


def test_competition_counts_match_their_definitions():
    actual = CompetitionBank(SOURCE, KERNELS).transform(SIGNALS) ** 2
    for row, series in enumerate(SERIES):
        activations = np.array([convolve(series, kernel, "same") for kernel in KERNELS])
        maximum_sums = np.bincount(activations.argmax(axis=0), activations.max(axis=0), 8)
        minimum_counts = np.bincount(activations.argmin(axis=0), minlength=8)
        expected = np.append(maximum_sums.clip(min=0), minimum_counts)
        np.testing.assert_allclose(actual[:, row], expected, rtol=1e-4)


@pytest.mark.parametrize("is_normalized", [False, True])
def test_shapelet_features_are_minimum_distances(is_normalized):
    def prepare(windows):
        centered = windows - windows.mean(axis=-1, keepdims=True)
        normalized = centered / np.linalg.norm(centered, axis=-1, keepdims=True)
        return normalized if is_normalized else windows

    shapelets = prepare(KERNELS)
    windows = prepare(np.array([SERIES[:, start : start + 25 : 3] for start in range(28)]))
    expected = np.linalg.norm(windows - shapelets[:, None, None], axis=-1).min(axis=1)
    actual = ShapeletBank(SOURCE, shapelets, is_normalized).transform(SIGNALS)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_first_interval_quantiles_are_those_of_the_whole_curve():
    series = SERIES[:, :17]
    expected = np.quantile(series, np.linspace(0, 1, 5), axis=1).T
    expected[:, 1::2] -= series.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(compute_interval_quantiles(series)[:, :5], expected)


@pytest.mark.parametrize(("dilation", "n_taps", "n_biases"), [(7, 9, 8), (3, 8, 8), (3, 9, 7)])
def test_inconsistent_shapes_are_refused(dilation, n_taps, n_biases):
    source = ConvolutionInput((0,), 0, dilation)
    bank = PoolingBank(source, KERNELS[:, :n_taps].copy(), np.zeros((n_biases, 1), np.float32))
    with pytest.raises(ValueError, match="dilation"):
        bank.transform(SIGNALS)


def test_shifted_shape_in_one_of_several_channels_is_classified_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], 140)
    offsets = np.linspace(0, 1, 64) - rng.uniform(0.15, 0.85, (140, 1))
    wavelets = signs[:, None] * 40 * offsets * np.exp(-((offsets / 0.05) ** 2))
    X = [rng.standard_normal((140, 20)), wavelets + 0.1 * rng.standard_normal(wavelets.shape)]
    train = [channel[:40] for channel in X]
    model = fsfir.SDRClassifier(cv=3).fit(train, signs[:40])
    assert model.score([channel[40:] for channel in X], signs[40:]) > 0.95
    assert model.candidates_.groupby("reducer")["weight"].sum()["random features"] > 0.5
    # The fitted values come from the ridge system, and predictions from the features.
    np.testing.assert_allclose(model.predict_proba(train), model.fitted_values_, atol=1e-6)
    fsfir.save(model, tmp_path / "model.fsfir")
    loaded = fsfir.load(tmp_path / "model.fsfir")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
