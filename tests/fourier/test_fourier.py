"""The objectives' gradients against finite differences, and their parts against definitions."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.linalg import subspace_angles
from scipy.special import expit

from fsfir._network import ProfiledObjective
from fsfir.fourier.alternating import Window, compute_alternating_objective, compute_gradient_field
from fsfir.fourier.network import Network, RidgeFunction, WeightedData
from fsfir.fourier.refinement import (
    compute_log_decay_shapes,
    compute_normal_equations,
    estimate_row_decays,
)
from fsfir.fourier.search import RidgeSolver

quick_settings = settings(max_examples=10, deadline=None, derandomize=True)
given_shapes = given(seed=st.integers(0, 99), m=st.integers(2, 5), q=st.integers(1, 3))


def make_problem(seed, m, q, n=30, n_units=6):
    rng = np.random.default_rng(seed)
    normal = rng.standard_normal
    weights = rng.random(n)
    network = Network(normal((m, n_units)), normal(n_units), normal((n_units, q)), normal(q))
    return rng, network, WeightedData(normal((n, m)), normal((n, q)), weights / weights.sum())


def differentiate_numerically(function, vector):
    steps = 1e-6 * np.eye(vector.shape[-1])
    return np.array([(function(vector + h) - function(vector - h)) / 2e-6 for h in steps])


def evaluate_network(network, inputs):
    return np.tanh(inputs @ network.hidden + network.biases) @ network.outputs + network.intercept


def evaluate_ridge_function(function, inputs):
    indices = inputs @ function.basis
    return evaluate_network(function.link, indices) + indices @ function.slopes


def assert_gradient(objective, parameters):
    expected = differentiate_numerically(lambda vector: objective(vector)[0], parameters)
    np.testing.assert_allclose(objective(parameters)[1], expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("d", "penalty"), [(1, 0.7), (2, 0.7), (1, 0.0)])
@quick_settings
@given_shapes
def test_profiled_objective_matches_its_definition(d, penalty, seed, m, q):
    _, network, data = make_problem(seed, m, q, n=31, n_units=5)
    gradients = differentiate_numerically(partial(evaluate_network, network), data.inputs)
    moments = np.einsum("inq,jnq,n->ij", gradients, gradients, data.weights)
    expected = np.sum(data.weights @ (evaluate_network(network, data.inputs) - data.targets) ** 2)
    expected += penalty * np.linalg.eigvalsh(moments)[:-d].sum()
    expected += 0.1 * (np.sum(network.hidden**2) + np.sum(network.outputs**2))

    objective = ProfiledObjective(data.inputs, data.targets, 3 * data.weights, 5, d, 0.1)
    parameters = network.to_vector()
    assert objective(parameters, penalty)[0] == pytest.approx(expected, rel=1e-7)
    np.testing.assert_allclose(objective.compute_gradient_moments(parameters), moments, atol=1e-6)
    assert_gradient(partial(objective, penalty=penalty), parameters)


def test_compiled_tanh_is_accurate_to_rounding_error():
    link = Network(np.ones((1, 1)), np.zeros(1), np.ones((1, 1)), np.zeros(1))
    function = RidgeFunction(np.ones((1, 1)), link, np.zeros((1, 1)))
    inputs = np.r_[np.linspace(-25, 25, 20_001), np.geomspace(1e-200, 1e200, 101), np.nan][:, None]
    np.testing.assert_allclose(function(inputs), np.tanh(inputs), rtol=2e-15)


@pytest.mark.parametrize("n", [0, 1, 131])
@quick_settings
@given_shapes
def test_ridge_function_matches_its_formula(n, seed, m, q):
    rng, link, _ = make_problem(seed, 2, q, n_units=seed % 4)
    function = RidgeFunction(rng.standard_normal((m, 2)), link, rng.standard_normal((2, q)))
    inputs = rng.standard_normal((m, n), dtype=np.float32).T
    expected = evaluate_ridge_function(function, inputs)
    np.testing.assert_allclose(function(inputs), expected, atol=1e-12)


def test_kernels_reject_incompatible_shapes():
    _, network, data = make_problem(0, 3, 1)
    function = RidgeFunction.from_projection(network, np.eye(3, 1))
    with pytest.raises(ValueError, match="incompatible shapes"):
        function(data.inputs[:, :2])
    with pytest.raises(ValueError, match="incompatible shapes"):
        ProfiledObjective(data.inputs, data.targets, data.weights, 5, 1, 0)(network.to_vector(), 1)


@pytest.mark.parametrize("gamma", [2.0, np.inf])
@quick_settings
@given_shapes
def test_alternating_gradient(gamma, seed, m, q):
    rng, network, data = make_problem(seed, m, q)
    window = Window(gamma, 2.0)
    probes = window.sample_probes(600, m, rng)
    target_field = rng.standard_normal((q, 600, m))

    def compute_objective(parameters):
        value, gradient = compute_alternating_objective(
            network.replace_parameters(parameters), data, probes, window, target_field, 0.3
        )
        return value, gradient.to_vector()

    assert_gradient(compute_objective, network.to_vector())


def test_gradient_field_is_that_of_the_windowed_network():
    _, network, data = make_problem(0, 3, 2)
    window = Window(1.5, 2.0)
    x = data.inputs
    numeric = differentiate_numerically(
        lambda x: window(x)[:, None] * evaluate_network(network, x), x
    ).T
    field = compute_gradient_field(network, x, window) * window(x)[:, None]
    np.testing.assert_allclose(field, numeric, atol=1e-7)


def test_probes_follow_the_squared_window():
    def compute_moment(power):
        return quad(lambda r: r**power * expit(2 * (1.5 - r)) ** 2, 0, 30)[0]

    rng = np.random.default_rng(0)
    for gamma, mean in [(2.0, compute_moment(4) / compute_moment(3)), (np.inf, 1.5 * 4 / 5)]:
        radii = np.linalg.norm(Window(gamma, 1.5).sample_probes(50_000, 4, rng), axis=1)
        assert radii.mean() == pytest.approx(mean, rel=0.01)


def test_default_radius_excludes_one_percent():
    inputs = np.random.default_rng(0).normal(scale=0.5**0.5, size=(100_000, 6))
    assert Window(np.inf, Window.compute_default_radius(6))(inputs).mean() == pytest.approx(
        0.99, abs=1e-3
    )


@pytest.mark.parametrize(("q", "n", "n_units"), [(1, 30, 4), (3, 5000, 4), (2, 30, 0)])
def test_normal_equations_match_a_numerical_jacobian(q, n, n_units):
    rng, link, _ = make_problem(0, 2, q, n_units=n_units)
    data = make_problem(1, 4, q, n)[2]
    precisions = rng.random(q)
    function = RidgeFunction(rng.standard_normal((4, 2)), link, rng.standard_normal((2, q)))
    parameters = function.to_vector()
    jacobian = differentiate_numerically(
        lambda v: evaluate_ridge_function(function.replace_parameters(v), data.inputs), parameters
    )
    weighted = (jacobian * np.outer(data.weights, precisions)).reshape(len(jacobian), -1)
    hessian, descent = compute_normal_equations(function.kernel, parameters, data, precisions)
    residuals = data.targets - evaluate_ridge_function(function, data.inputs)
    np.testing.assert_allclose(hessian, weighted @ jacobian.reshape(len(descent), -1).T, atol=1e-6)
    np.testing.assert_allclose(descent, weighted @ residuals.ravel(), atol=1e-6)


def test_row_decays_recover_the_power_of_the_prior():
    input_scales = np.geomspace(1, 0.1, 400)
    rows = 100 * np.random.default_rng(0).standard_normal(400) * input_scales**1.5
    decays = estimate_row_decays(rows**2, np.ones(400), compute_log_decay_shapes(input_scales))
    assert np.polyfit(np.log(input_scales), np.log(decays), 1)[0] == pytest.approx(-3, abs=0.3)


def test_multistart_recovers_from_an_orthogonal_start_and_an_outlier():
    rng = np.random.default_rng(0)
    inputs = rng.standard_normal((400, 5))
    targets = (inputs[:, :1] ** 2 - 1 + 0.3 * rng.standard_normal((400, 1))) / 1.5
    targets[0] = -999
    solver = RidgeSolver(np.ones(5), 8, robust=True)
    axes = np.eye(5)
    fit = solver.fit_multistart(WeightedData(inputs, targets, np.ones(400)), axes[:, 4:])
    assert subspace_angles(fit.function.basis, axes[:, :1])[0] < 0.05
