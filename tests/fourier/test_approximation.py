import numpy as np
import pytest
from scipy.linalg import subspace_angles

from fsfir import approximate_ridge

SMALL = {"n_points": 512, "n_units": 12}
SMALL_ALTERNATING = {"scheme": "alternating", "n_units": 30, "n_rounds": 30, "n_probes": 1000}
PLANE = np.diag([1.0, 1, 0, 0])


def ackley(x, height):
    envelope = 20 * np.exp(-0.2 * np.sqrt((x[:, :2] ** 2).mean(axis=1)))
    oscillation = np.exp(np.cos(2 * np.pi * x[:, :2]).mean(axis=1))
    return np.e + 20 - envelope - oscillation + height * ((x**2).sum(axis=1) <= 1)


@pytest.mark.parametrize("height", [1, 3])
def test_ackley_plane_is_found_even_in_a_near_tie(height):
    ridge = approximate_ridge(lambda x: ackley(x, height), 4, 2)
    assert np.linalg.norm(ridge.projector - PLANE) < 0.03


@pytest.mark.parametrize("gamma", [np.inf, 5.0])
def test_algorithm_3_finds_the_ackley_plane(gamma):
    ridge = approximate_ridge(lambda x: ackley(x, 1), 4, 2, gamma=gamma, **SMALL_ALTERNATING)
    assert np.linalg.norm(ridge.projector - PLANE) < 0.08
    assert len(ridge.history) == 30
    assert ridge.history[-1] < ridge.history[0] / 2


def test_vector_function_under_a_given_gaussian():
    rng = np.random.default_rng(0)
    truth = rng.standard_normal((4, 2))
    covariance_factor = rng.standard_normal((4, 4))
    mean = np.arange(4.0)

    def f(x):
        u = (x - mean) @ truth / np.linalg.norm(covariance_factor @ truth, axis=0)
        return np.column_stack([np.sin(u[:, 0]), u[:, 0] * u[:, 1], 5 + u[:, 1]])

    ridge = approximate_ridge(
        f, 4, 2, mean=mean, covariance=covariance_factor.T @ covariance_factor, **SMALL
    )
    x = mean + rng.standard_normal((2000, 4)) @ covariance_factor
    assert subspace_angles(ridge.basis, truth)[0] < 0.01
    assert ridge.converged
    assert np.median(np.abs(ridge.predict(x) - f(x))) < 0.02
    np.testing.assert_allclose(ridge.predict(x @ ridge.projector), ridge.predict(x), atol=1e-8)


def test_error_and_penalty_have_their_known_values():
    def f(x):
        return 3 * x[:, 0] + 0.5 * x[:, 1] ** 2

    # The second term is the residual: its variance is 1/8 and its mean squared slope 1/2.
    strict, loose = (approximate_ridge(f, 3, 1, penalty=p, **SMALL) for p in (np.inf, 1e-3))
    assert strict.error == pytest.approx(1 / 8, rel=0.2)
    assert strict.penalty == 0
    assert loose.penalty == pytest.approx(1 / 2, rel=0.2)


def test_result_is_independent_of_thread_count():
    one, two = (approximate_ridge(lambda x: ackley(x, 1), 3, 2, n_jobs=n, **SMALL) for n in (1, 2))
    np.testing.assert_array_equal(one.basis, two.basis)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"f": lambda x: np.where(x[:, 0] > 0, x[:, 0], np.nan)}, "NaN or infinity at"),
        ({"f": lambda x: x.sum()}, "apply_along_axis"),
        ({"f": lambda x: x.T}, "returned shape"),
        ({"f": lambda x: np.full(len(x), 0.1)}, "constant"),
        ({"f": lambda x: 1j * x}, "Complex"),
        ({"n_directions": 4}, "cannot exceed"),
        ({"scheme": "adam"}, "scheme"),
        ({"penalty": 0}, "positive"),
        ({"scheme": "alternating", "penalty": np.inf}, "finite penalty"),
        ({"scheme": "alternating", "gamma": -1}, "gamma"),
        ({"mean": [0, 0]}, "mean"),
        ({"covariance": [1, 1, 0]}, "positive definite"),
        ({"covariance": np.tri(3)}, "symmetric"),
    ],
)
def test_bad_input_names_its_cause(change, message):
    with pytest.raises(ValueError, match=message):
        approximate_ridge(**{"f": np.sin, "n_inputs": 3, "n_directions": 1, **change})
