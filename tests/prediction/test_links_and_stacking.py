"""Links, weights and intervals on arrays, against references and known laws."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, WhiteKernel

from fsfir.fourier.network import WeightedData
from fsfir.prediction.intervals import ConformalCalibration
from fsfir.prediction.links import fit_link
from fsfir.prediction.stacking import StackingProblem


def fit_named_link(name, x, y, weights=None, classes=False):
    weights = np.ones(len(x)) if weights is None else weights
    return fit_link(name, WeightedData(x, y, weights), x.shape[1], classes)


def simulate_sine(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, 1))
    return x, x + np.sin(2 * x) + 0.2 * rng.standard_normal((n, 1))


def test_gaussian_process_agrees_with_the_exact_one():
    x, y = simulate_sine(120)
    actual = fit_named_link("gp", x, y)
    length = actual.kernel.length_scale
    kernel = 1.0 * RBF(length, "fixed") + DotProduct(1, "fixed") * 100 + WhiteKernel(0.1)
    kernel.k1.k2.k2.constant_value_bounds = "fixed"
    exact, grid = GaussianProcessRegressor(kernel).fit(x, y), np.linspace(-2, 2, 30)[:, None]
    np.testing.assert_allclose(actual(grid)[:, 0], exact.predict(grid), atol=0.01)


@pytest.mark.parametrize("name", ["gp", "spline"])
def test_links_follow_the_trend_past_the_data(name):
    x, y = simulate_sine(20_000)
    fitted = fit_named_link(name, x, y)
    assert np.sqrt(np.mean((fitted(x) - y) ** 2)) < 0.3
    assert np.diff(fitted(np.array([[-30.0], [30.0]])), axis=0) == pytest.approx(60, rel=0.3)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(seed=st.integers(0, 99), name=st.sampled_from(["linear", "gp"]))
def test_weights_count_repeats(seed, name):
    x, y = simulate_sine(40, seed)
    counts = np.random.default_rng(seed).integers(1, 4, 40)
    rows = np.repeat(np.arange(40), counts)
    weighted = fit_named_link(name, x, y, counts.astype(float))
    repeated = fit_named_link(name, x[rows], y[rows])
    np.testing.assert_allclose(weighted(x), repeated(x), atol=1e-6)


def test_discriminant_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    codes = rng.choice(3, 200, p=[0.5, 0.3, 0.2])
    x = rng.standard_normal((200, 2)) + codes[:, None]
    logits = fit_named_link("linear", x, np.eye(3)[codes], classes=True)(x)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(x, codes).predict_proba(x)
    np.testing.assert_allclose(softmax(logits, axis=1), expected, atol=1e-4)


def test_independent_errors_are_weighted_by_their_precision():
    rng, spreads = np.random.default_rng(0), np.array([1, 1, 2, 30])
    targets = rng.standard_normal((1, 20_000))
    outputs = targets + spreads[:, None, None] * rng.standard_normal((4, 1, 20_000))
    problem = StackingProblem.from_outputs(
        outputs, targets, np.ones(20_000), is_classification=False
    )
    np.testing.assert_allclose(
        problem.fit_weights(4).weights, np.array([4, 4, 1, 0]) / 9, atol=0.015
    )
    np.testing.assert_allclose(problem.fit_weights(2).weights, [0.5, 0.5, 0, 0], atol=0.015)


def test_cross_fitting_removes_the_selection_bias():
    rng, n, min_losses, cross_fitted_losses = np.random.default_rng(0), 60, [], []
    for targets in rng.standard_normal((20, 1, n)):
        problem = StackingProblem.from_outputs(
            rng.standard_normal((50, 1, n)), targets, np.ones(n), is_classification=False
        )
        min_losses.append(problem.compute_losses().min())
        cross_fitted_losses.append(
            np.mean(
                (problem.predict_cross_fitted(np.arange(n) % 5, max_learners=1) - targets.T) ** 2
            )
        )
    assert np.mean(min_losses) < 1.5
    assert np.mean(cross_fitted_losses) == pytest.approx(2, rel=0.1)


def test_overconfident_odds_are_calibrated():
    rng, n = np.random.default_rng(0), 3000
    logits = np.column_stack([np.zeros(n), 2 * rng.standard_normal(n)])
    targets = np.eye(2)[(rng.logistic(size=n) < logits[:, 1]).astype(int)]
    stacking = StackingProblem.from_outputs(
        8 * logits.T[None], targets.T, np.ones(n), is_classification=True
    ).fit_weights(1)
    np.testing.assert_allclose(
        stacking.calibrate(0, 8 * logits), softmax(logits, axis=1), atol=0.02
    )


def test_half_widths_follow_the_noise_level():
    rng, ones = np.random.default_rng(0), np.ones(4000)
    predicted = rng.uniform(1, 5, (4000, 1))
    calibration = ConformalCalibration.fit(
        predicted, predicted * rng.normal(1, 0.1, (4000, 1)), ones, ones, 4000
    )
    widths = calibration.compute_half_widths(
        np.array([[2.0], [4.0]]), np.ones(2), 0.9, simultaneous=False
    )
    np.testing.assert_allclose(widths[:, 0], [0.329, 0.658], rtol=0.1)
