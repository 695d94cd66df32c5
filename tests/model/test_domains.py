"""The default fit on periodic curves, surfaces, many channels and curves that end early."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from simulation import WAVE, compute_error, compute_index, correlate, simulate_curves
from skfda import FDataGrid

from fsfir import FSFIR

pytestmark = pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
HOURS = np.arange(24.0)
MIDNIGHT_BUMP = np.exp(4 * (np.cos(2 * np.pi * HOURS / 24) - 1))


def simulate_days(seed):
    rng = np.random.default_rng(seed)
    X = gaussian_filter(rng.normal(size=(300, 24)), (0, 1), mode="wrap")
    return X, compute_index(X, MIDNIGHT_BUMP) + 0.5 * rng.normal(size=300)


def test_origin_of_a_periodic_domain_does_not_matter():
    errors = np.zeros(2)
    for seed in range(3):
        X, y = simulate_days(seed)
        for k, shift in enumerate((0, 12)):
            fit = FSFIR(grid=HOURS, period=24).fit(np.roll(X, shift, axis=1), y)
            errors[k] += compute_error(fit, np.roll(MIDNIGHT_BUMP, shift)) / 3
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)
    assert errors.max() < 0.2


def test_regions_and_their_test_wrap_around():
    X, y = simulate_days(0)
    fit = FSFIR(grid=HOURS, period=24).fit(X, y)
    assert len(fit.regions().query("sign == 1 and start > 15 and stop < 9")) == 1
    assert fit.region_test(22, 2).pvalue < 0.001
    assert fit.region_test(9, 15).pvalue > 0.01
    with pytest.raises(ValueError, match="lower end first"):
        FSFIR(grid=HOURS).fit(X, y).region_test(22, 2)


def test_surface_is_estimated_better_than_its_flattened_images():
    rng = np.random.default_rng(0)
    axes = np.arange(12.0), np.arange(14.0)
    truth = np.exp(-np.add.outer((axes[0] - 3) ** 2, (axes[1] - 9) ** 2) / 8)
    images = gaussian_filter(rng.normal(size=(200, 12, 14)), (0, 1, 1))
    y = compute_index(images, truth) + 0.5 * rng.normal(size=200)
    fit = FSFIR().fit(FDataGrid(images, axes), y)
    flattened = FSFIR().fit(images.reshape(200, -1), y)
    assert fit.directions_.data_matrix.shape == (1, 12, 14, 1)
    assert compute_error(fit, truth) < 0.7 * compute_error(flattened, truth)
    assert fit.region_test((1, 7), (5, 11)).pvalue < 0.001
    assert fit.region_test((8, 0), (11, 4)).pvalue > 0.01


def test_one_informative_channel_is_found_among_many():
    rng = np.random.default_rng(0)
    channels = simulate_curves(rng, 200 * 16).reshape(200, 16, -1)
    index = compute_index(channels[:, 11])
    fit = FSFIR().fit(channels, index + 0.5 * rng.normal(size=200))
    assert fit.n_directions_ == 1
    assert correlate(fit.transform(channels), index) > 0.97
    assert fit.regions()["curve"].nunique() == 1
    assert fit.region_test(0, 0.5, curve=11).pvalue < 0.001


def truncate_curves(curves, lengths):
    return np.where(np.arange(curves.shape[1]) < lengths[:, None], curves, np.nan)


def test_time_of_dropout_is_no_dependence():
    false_positive_count = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        y = rng.normal(size=200)
        X = truncate_curves(simulate_curves(rng, 200), np.clip(15 + 6 * y, 3, 24))
        false_positive_count += FSFIR().fit(X, y).dependence_found_
    assert false_positive_count <= 1


def test_curves_that_end_early_keep_their_observed_signal():
    rng = np.random.default_rng(0)
    curves = simulate_curves(rng, 200)
    index = compute_index(curves, np.maximum(WAVE, 0))
    X = truncate_curves(curves, rng.integers(12, 25, 200))
    fit = FSFIR().fit(X, index + 0.5 * rng.normal(size=200))
    assert fit.dependence_found_
    assert correlate(fit.transform(X), index) > 0.98
