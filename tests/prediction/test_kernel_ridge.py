"""Kernel ridge regression and feature representations on arrays, against references."""

import numpy as np
import pytest
from scipy.linalg import null_space
from scipy.stats import multivariate_normal
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import Ridge

from fsfir.fourier.network import WeightedData
from fsfir.prediction.features import apply_savitzky_golay, extract_local_shapes
from fsfir.prediction.kernel_ridge import RIDGE_GRID, Kernel, KernelRidgeSystem

MATERN = Kernel("matern", 2.0)


def make_data(n, width, weighted=False):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, width)) / width**0.5
    y = 3 + np.sin(2 * x[:, :1]) + x[:, 1:2] + 0.1 * rng.standard_normal((n, 1))
    return WeightedData(x, y, rng.uniform(0.5, 2, n) if weighted else np.ones(n))


@pytest.mark.parametrize("width", [5, 80], ids=["primal", "dual"])
def test_the_linear_kernel_is_ridge_regression(width):
    data = make_data(40, width, weighted=True)
    actual = KernelRidgeSystem(data, Kernel("linear")).solve(np.array([0.3]))
    expected = Ridge(0.3).fit(data.inputs, data.targets[:, 0], data.weights)
    np.testing.assert_allclose(
        actual(2 * data.inputs)[:, 0], expected.predict(2 * data.inputs), 1e-6
    )


@pytest.mark.parametrize(("kernel", "width"), [(MATERN, 4), (Kernel("linear"), 4)], ids=str)
def test_deviances_are_those_of_the_restricted_likelihood(kernel, width):
    data, contrasts = make_data(30, width), null_space(np.ones((1, 30)))
    x, y = data.inputs, contrasts.T @ data.targets[:, 0]
    gram = Matern(2.0, nu=1.5)(x) if kernel == MATERN else x @ x.T
    expected = []
    for ridge in RIDGE_GRID[30::10]:
        shape = contrasts.T @ gram @ contrasts + ridge * np.eye(29)
        variance = y @ np.linalg.solve(shape, y) / 29
        expected.append(-2 * multivariate_normal(cov=variance * shape).logpdf(y))
    actual = KernelRidgeSystem(data, kernel).deviances[30::10, 0]
    np.testing.assert_allclose(np.diff(actual), np.diff(expected), atol=1e-3)


def test_nystroem_approximation_is_close_to_the_exact_fit():
    data = make_data(1000, 3)
    x, gram = data.inputs, Matern(2.0, nu=1.5)(data.inputs) + 1e4  # a free intercept
    exact = gram @ np.linalg.solve(gram + 0.01 * np.eye(1000), data.targets)
    expansion = KernelRidgeSystem(data, MATERN).solve(np.array([0.01]))
    assert len(expansion.landmarks) < 500
    assert np.std(expansion(x) - exact) < 0.1 / 3  # a third of the noise


def test_gradient_matches_finite_differences():
    data = make_data(50, 3)
    expansion, x = KernelRidgeSystem(data, MATERN).solve(np.array([0.01])), data.inputs
    slopes = [(expansion(x + step) - expansion(x - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    expected = np.mean(np.square(slopes), axis=(1, 2))
    np.testing.assert_allclose(
        expansion.compute_mean_squared_gradient(x, data.weights), expected, rtol=1e-5
    )


def test_second_derivative_removes_a_linear_baseline():
    t = np.linspace(0, 1, 200)
    line, once, twice = apply_savitzky_golay(np.array([3 - 2 * t, t**2, 2 * t**2 + t]), 2, 0.06)
    np.testing.assert_allclose(line, 0, atol=1e-12)
    np.testing.assert_allclose(twice, 2 * once[0])


def test_local_shapes_are_nearly_shift_invariant():
    t = np.linspace(0, 1, 120)
    early, late, wide = extract_local_shapes(
        np.exp(-(((t - np.c_[[0.4, 0.6, 0.4]]) / np.c_[[0.02, 0.02, 0.04]]) ** 2))
    )
    assert np.linalg.norm(early - late) < 0.25 * np.linalg.norm(early - wide)
