"""The kernels of _ext/index_model.pyx against NumPy, SciPy and finite differences."""

from collections import Counter
from itertools import combinations_with_replacement
from math import factorial

import numpy as np
import pytest
from naive import assert_close
from scipy import optimize, special, stats
from scipy.spatial.distance import cdist

from fsfir._index_model import evaluate_link_features, fit_student_t, fit_variance_components
from fsfir.model.link import LinkBasis


def make_limits(d, half_width=np.inf):
    return np.outer([-half_width, half_width], np.ones(d))


@pytest.mark.parametrize("degree", [1, 2, 3])
@pytest.mark.parametrize(("d", "center_count"), [(1, 5), (2, 0), (3, 19)])
def test_link_features_their_slopes_and_their_extrapolation(d, center_count, degree):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(center_count, d))
    # One distance is zero, and some make the exponential underflow.
    indices = np.vstack([rng.normal(size=(9, d)), centers[:1], centers[:1] + 2000])

    def compute_features(points):
        polynomials = [
            np.prod(
                [
                    special.eval_hermitenorm(power, points[:, axis]) / np.sqrt(factorial(power))
                    for axis, power in Counter(axes).items()
                ],
                axis=0,
            )
            for k in range(1, degree + 1)
            for axes in sorted(combinations_with_replacement(range(d)[::-1], k))
        ]
        r = 0.9 * cdist(points, centers)
        return np.column_stack([*polynomials, (1 + r + r**2 / 3) * np.exp(-r)])

    def compute_jacobian(points):
        steps = 1e-5 * np.eye(d)
        differences = [compute_features(points + h) - compute_features(points - h) for h in steps]
        return np.stack(differences, axis=2) / 2e-5

    features, slopes = evaluate_link_features(indices, centers, make_limits(d), 0.9, degree)
    np.testing.assert_allclose(features, compute_features(indices), rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(
        slopes[:, :, None] * (indices[:, None] - centers),
        compute_jacobian(indices)[:, features.shape[1] - center_count :],
        atol=1e-8,
    )

    nearest = indices.clip(-0.8, 0.8)
    changes = np.einsum("nkd,nd->nk", compute_jacobian(nearest), indices - nearest)
    features, _ = evaluate_link_features(indices, centers, make_limits(d, 0.8), 0.9, degree)
    np.testing.assert_allclose(features, compute_features(nearest) + changes, atol=1e-6)


def test_prior_covariance_of_the_polynomials_is_rotation_invariant():
    rng = np.random.default_rng(0)
    indices = rng.normal(size=(7, 3))
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    original, rotated = (
        evaluate_link_features(points, np.empty((0, 3)), make_limits(3), 1.0, 3)[0]
        for points in (indices, indices @ rotation)
    )
    assert_close(rotated @ rotated.T, original @ original.T)


@pytest.mark.parametrize(("d", "max_width"), [(1, 200), (2, 200), (3, 200), (5, 200), (3, 5)])
def test_link_gradient_matches_finite_differences(d, max_width):
    rng = np.random.default_rng(0)
    basis = LinkBasis.fit(rng.normal(size=(300, d)), max_width)
    points = rng.uniform(-1, 1, size=(20, d))
    features, slopes = basis.evaluate(points)
    coefficients = rng.normal(size=(features.shape[1], 2))
    differences = [
        (basis.evaluate(points + step)[0] - basis.evaluate(points - step)[0]) @ coefficients / 2e-4
        for step in 1e-4 * np.eye(d)
    ]
    gradient = basis.compute_gradient(points, slopes, coefficients)
    np.testing.assert_allclose(gradient, np.stack(differences, axis=2), atol=1e-4)


def simulate_regression(row_count, groups, deviations):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(row_count, len(groups)))
    coefficients = rng.normal(size=len(groups)) * np.asarray(deviations)[groups]
    return design, design @ coefficients + rng.normal(size=row_count)


def compute_log_bayes_factor(design, response, prior_variances):
    covariance = np.eye(len(design)) + design * prior_variances @ design.T
    marginal = stats.multivariate_normal(cov=covariance)
    return marginal.logpdf(response) - stats.norm.logpdf(response).sum()


# 150 columns take the LAPACK branch, and exceed the rows, so that the information is singular.
@pytest.mark.parametrize("width", [1, 9, 150])
@pytest.mark.parametrize("variances", [(0.5, 2.0, 0.1), (0.5, 0.0, 0.1), (0.0, 0.0, 0.0)])
def test_fixed_variances_give_the_conjugate_posterior(width, variances):
    groups = np.arange(width) % 3
    design, response = simulate_regression(40, groups, (1, 1, 1))
    variances = np.array(variances)
    information = np.asfortranarray(design.T @ design)
    mean, returned_variances, edf, log_integral, root = fit_variance_components(
        information, response @ design, groups, variances, np.tile([0, np.inf], (3, 1)), 0.0, 1
    )
    prior = np.diag(variances[groups])
    gain = prior @ design.T @ np.linalg.inv(np.eye(40) + design @ prior @ design.T)
    np.testing.assert_array_equal(returned_variances, variances)
    assert_close(mean, gain @ response, 1e-8)
    assert_close(root.T @ root, prior - gain @ design @ prior, 1e-8)
    np.testing.assert_array_equal(root, np.tril(root))
    assert_close(edf, np.bincount(groups, np.diag(gain @ design), 3), 1e-8)
    expected = compute_log_bayes_factor(design, response, variances[groups])
    assert log_integral == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("initial_variance", [0.0, 100.0])
def test_estimated_variances_maximize_the_marginal_likelihood(initial_variance):
    groups = np.arange(24) // 12
    design, response = simulate_regression(60, groups, (2.0, 0.3))
    _, variances, _, log_integral, _ = fit_variance_components(
        design.T @ design,
        response @ design,
        groups,
        np.full(2, initial_variance),
        np.tile([0, np.inf], (2, 1)),
        0.0,
        50,
    )
    optimum = optimize.minimize(
        lambda logs: -compute_log_bayes_factor(design, response, np.exp(logs)[groups]), np.zeros(2)
    )
    np.testing.assert_allclose(variances, np.exp(optimum.x), rtol=0.2)
    assert log_integral == pytest.approx(-optimum.fun, abs=0.2)
    expected = compute_log_bayes_factor(design, response, variances[groups])
    assert log_integral == pytest.approx(expected)


def test_sparsity_removes_a_null_group_and_bounds_are_enforced():
    groups = np.arange(18) // 6
    design, response = simulate_regression(200, groups, (2.0, 0.0, 2.0))
    span = np.linalg.qr(np.c_[design[:, groups != 1], response])[0]
    design[:, groups == 1] -= span @ span.T @ design[:, groups == 1]  # These explain nothing.
    bounds = np.array([[0, np.inf], [0, np.inf], [0, 0.5]])
    mean, variances, edf, _, _ = fit_variance_components(
        design.T @ design, response @ design, groups, np.ones(3), bounds, 2.5, 50
    )
    assert variances[0] > 0.5
    assert variances[1:] == pytest.approx([0, 0.5], abs=1e-20)
    assert mean[groups == 1] == pytest.approx(0, abs=1e-20)
    np.testing.assert_allclose(edf, [6, 0, 6], atol=0.1)


@pytest.mark.parametrize("dof", [2.0, 8.0, np.inf])
def test_student_t_scale_maximizes_the_weighted_likelihood(dof):
    rng = np.random.default_rng(0)
    residuals = np.r_[0, 500, 3 * rng.standard_t(3, 80)]
    weights = rng.uniform(0.2, 2, len(residuals))

    def compute_loss(log_variance):
        return -weights @ stats.t.logpdf(residuals, dof, scale=np.exp(log_variance / 2))

    optimum = optimize.minimize_scalar(compute_loss, bounds=(-5, 15))
    variance, log_likelihood = fit_student_t(residuals**2, weights, dof)
    assert variance == pytest.approx(np.exp(optimum.x), rel=1e-4)
    assert log_likelihood == pytest.approx(-optimum.fun)


VALID_ARGUMENTS = {
    "information": np.eye(2),
    "linear_term": np.ones(2),
    "groups": np.zeros(2, np.intp),
    "initial_variances": np.ones(1),
    "bounds": np.array([[0.0, 9.0]]),
    "sparsity": 0.0,
    "max_iterations": 1,
}


@pytest.mark.parametrize(
    "arguments",
    [
        {"information": np.ones((2, 3))},
        {"linear_term": np.ones(3)},
        {"groups": np.zeros(1, np.intp)},
        {"groups": np.array([0, 1], np.intp)},
        {"groups": np.array([0, -1], np.intp)},
        {"bounds": np.ones((2, 2))},
    ],
)
def test_variance_components_refuse_inconsistent_shapes(arguments):
    with pytest.raises(ValueError, match="inconsistent"):
        fit_variance_components(**VALID_ARGUMENTS | arguments)


def test_other_kernels_refuse_inconsistent_shapes():
    with pytest.raises(ValueError, match="inconsistent"):
        evaluate_link_features(np.ones((3, 2)), np.ones((3, 1)), make_limits(2), 1.0, True)
    with pytest.raises(ValueError, match="inconsistent"):
        evaluate_link_features(np.ones((3, 2)), np.ones((3, 2)), make_limits(1), 1.0, True)
    with pytest.raises(ValueError, match="inconsistent"):
        fit_student_t(np.ones(3), np.ones(2), 4.0)
    with pytest.raises(ValueError, match="inconsistent"):
        fit_student_t(np.ones(0), np.ones(0), 4.0)


@pytest.mark.parametrize("off_diagonal", [5.0, np.nan])
def test_invalid_information_raises_a_linear_algebra_error(off_diagonal):
    information = np.array([[1, off_diagonal], [off_diagonal, 1]])
    with pytest.raises(np.linalg.LinAlgError):
        fit_variance_components(**VALID_ARGUMENTS | {"information": information})
