"""The posteriors' closed forms against the dense Gaussian formulas."""

from itertools import combinations

import numpy as np
import pytest
from naive import assert_close
from scipy.special import logsumexp, softmax

from fsfir import FSFIR
from fsfir.datasets import make_model
from fsfir.model import sparse_prior
from fsfir.model.priors import (
    KERNELS,
    build_decaying_prior,
    build_process_prior,
    compute_kernel_root,
)
from fsfir.model.regression import GaussianPosterior, Regression, sample_inverse_cdf

DRAW_COUNT = 20_000
ATOM_VARIANCE = 0.7


@pytest.fixture(scope="module")
def reduction():
    return FSFIR(1).fit(*make_model("M1", 60, n_points=12, return_X_y=True)).reduction_


@pytest.fixture(scope="module")
def basis(reduction):
    return reduction.posterior.basis


@pytest.fixture(scope="module")
def regression(reduction):
    return reduction.search.likelihood.regressions[0]


def compute_dense_posterior(design, response, prior_covariance):
    """Return the log evidence up to a constant, the posterior mean and the posterior covariance."""
    marginal = np.eye(len(response)) + design @ prior_covariance @ design.T
    gain = prior_covariance @ design.T @ np.linalg.inv(marginal)
    squares = response @ np.linalg.solve(marginal, response)
    log_evidence = -(np.linalg.slogdet(marginal)[1] + squares) / 2
    return log_evidence, gain @ response, prior_covariance - gain @ design @ prior_covariance


def assert_mixture_moments(posterior, log_weights, means, covariances, columns):
    probabilities = softmax(log_weights)
    expected_mean = probabilities @ means
    between = (means - expected_mean).T * probabilities @ (means - expected_mean)
    drawn_means, deviations = posterior.draw_pairs(DRAW_COUNT, np.random.default_rng(0))
    assert_close(drawn_means[:, columns].mean(axis=0), expected_mean, 1e-3)
    assert_close(
        np.cov((drawn_means + deviations)[:, columns].T),
        np.tensordot(probabilities, covariances, 1) + between,
        0.05,
    )


def test_gram_matrix_is_that_of_the_basis_functions(reduction, basis):
    identity = np.eye(basis.width)
    rows = reduction.to_euclidean(basis.compute_coordinates(identity))
    assert_close(basis.apply_gram(identity), rows @ rows.T, 1e-9)


def test_loadings_give_the_indices_of_the_hat_functions(reduction, basis):
    expected = reduction.model_inputs.convert_functions(basis.hats.toarray())
    assert_close(basis.loadings, expected, 1e-9)


@pytest.mark.parametrize("rank", [3, 5])
def test_regression_reproduces_the_information_above_its_floor(rank):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(rank, 5))
    linear_term = rng.normal(size=rank) @ design
    regression = Regression.from_information(design.T @ design, linear_term)
    eigenvalues, axes = np.linalg.eigh(design.T @ design)
    expected = axes * np.maximum(eigenvalues, 1) @ axes.T
    assert_close(regression.design.T @ regression.design, expected, 1e-9)
    assert_close(regression.response @ regression.design, linear_term, 1e-9)


@pytest.mark.parametrize("kernel", [*KERNELS[::4], None])
def test_gaussian_posterior_matches_the_dense_mixture_over_scales(kernel, basis, regression):
    if kernel is None:
        prior = build_decaying_prior(basis, 2.0)
        columns = slice(basis.knot_count, None)
        design = regression.design
        covariance = np.diag(basis.score_deviations**2 / np.arange(1, len(design) + 1) ** 2)
    else:
        prior = build_process_prior(basis, basis.loadings, (kernel,), np.ones(1))
        columns = slice(basis.knot_count)
        design = regression.design @ basis.loadings
        root = compute_kernel_root(basis.knot_count, False, kernel)
        covariance = root @ root.T
    posterior = GaussianPosterior(prior, regression)
    dense = [
        compute_dense_posterior(design, regression.response, scale * covariance)
        for scale in posterior.scales
    ]
    log_evidences, means, covariances = map(np.array, zip(*dense, strict=True))
    assert_close(posterior.log_likelihoods, log_evidences, 1e-5)
    assert posterior.log_evidence == pytest.approx(logsumexp(log_evidences, b=1 / len(dense)))
    assert_mixture_moments(posterior, log_evidences, means, covariances, columns)


def test_sparse_posterior_matches_an_enumeration_of_the_sets(basis, regression):
    atoms = sparse_prior.build_bumps(basis.knot_count, False, 1)[1:12:2]
    prior = build_process_prior(basis, basis.loadings, KERNELS[:1], np.ones(1))
    remainder = GaussianPosterior(prior, regression)
    posterior = sparse_prior.SparsePosterior(
        lambda *_: atoms, basis.lattices, basis.loadings, regression, remainder, ATOM_VARIANCE
    )
    root = compute_kernel_root(basis.knot_count, False, KERNELS[0])
    remainder_covariance = sparse_prior.REMAINDER_PROPORTION * root @ root.T
    dense = []
    for size, sets in enumerate(posterior.sets, 1):
        all_sets = list(combinations(range(len(atoms)), size))
        assert sorted(tuple(sorted(selected)) for selected in sets) == all_sets
        log_prior = -np.log(len(all_sets) * 2**size) - sparse_prior.KNOWN_SCALE_CHARGE
        for selected in sets:
            covariance = remainder_covariance + atoms[selected].T @ atoms[selected]
            log_evidence, *moments = compute_dense_posterior(
                regression.design @ basis.loadings, regression.response, ATOM_VARIANCE * covariance
            )
            dense.append((log_evidence + log_prior, *moments))
    log_weights, means, covariances = map(np.array, zip(*dense, strict=True))
    assert len(posterior.sets) > 1
    assert_close(np.concatenate(posterior.log_weights), log_weights, 1e-9)
    assert posterior.log_evidence == pytest.approx(logsumexp(log_weights))
    assert_mixture_moments(posterior, log_weights, means, covariances, slice(basis.knot_count))


@pytest.mark.parametrize("kernel", KERNELS[::4])
def test_periodic_prior_is_invariant_to_rotation(kernel):
    root = compute_kernel_root(24, True, kernel)
    assert_close(np.roll(root @ root.T, 7, (0, 1)), root @ root.T)


def test_systematic_sample_follows_the_weights():
    weights = np.array([0.5, 1e-12, 0.2, 0.3])
    assert np.bincount(sample_inverse_cdf(np.log(weights) + 900, 10)).tolist() == [5, 0, 2, 3]
