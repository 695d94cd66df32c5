"""The families' likelihoods and derivatives, and the link's basis, against direct formulas."""

from dataclasses import replace

import numpy as np
import pytest
from naive import assert_close
from scipy import special, stats
from scipy.linalg import toeplitz
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.tools.numdiff import approx_fprime

from fsfir.model.correlation import CORRELATION_GRID, RowWhitener, estimate_correlation
from fsfir.model.data import ModelData
from fsfir.model.families.cox import Cox
from fsfir.model.families.discrete import Multinomial, Ordinal, Poisson
from fsfir.model.families.gaussian import Gaussian
from fsfir.model.link import LINK_LENGTH_SCALE, LinkBasis

ROW_COUNT = 14
RNG = np.random.default_rng(0)
WEIGHTS = RNG.uniform(0.5, 2, ROW_COUNT)
OFFSET = RNG.normal(0, 0.5, ROW_COUNT)
CODES = np.arange(ROW_COUNT) % 3
CLUSTER_IDS = RNG.permutation(np.repeat(np.arange(5), [1, 2, 3, 3, 5]))
NUMBERS = RNG.normal(size=(ROW_COUNT, 2))
COUNTS = RNG.poisson(2, ROW_COUNT)
SURVIVAL = np.column_stack([RNG.integers(1, 6, ROW_COUNT), CODES > 0])  # with tied times
DESIGNS = {
    "series": {"is_serial": True, "cluster_ids": np.arange(ROW_COUNT) // 7},
    "clusters": {"cluster_ids": CLUSTER_IDS},
}


def make_data(response, **fields):
    defaults = {
        "scores": np.zeros((ROW_COUNT, 1)),
        "score_deviations": np.ones(1),
        "response": np.asarray(response, float).reshape(ROW_COUNT, -1),
        "covariates": np.empty((ROW_COUNT, 0)),
        "covariate_groups": np.empty(0, np.intp),
        "weights": WEIGHTS,
        "offset": OFFSET,
    }
    return ModelData(**defaults | fields)


def make_gaussian(column_count=1, dof=np.inf, **fields):
    family, _ = Gaussian.encode(NUMBERS[:, :column_count], WEIGHTS, False, True)
    defaults = {
        "variances": np.array([0.7, 1.6])[:column_count],
        "tail_dofs": np.full(column_count, dof),
        "noise_floor": 0.0,
    }
    return replace(family, **defaults | fields)


def draw_predictors(family, data):
    rng = np.random.default_rng(1)
    return [rng.normal(0, 0.5, block.shape) for block in family.initialize_predictors(data)]


def compute_dense_covariance(design, correlation):
    """The covariance of errors whose innovations, or within-cluster parts, have unit variance."""
    if design == "series":
        return toeplitz(correlation ** np.arange(ROW_COUNT)) / (1 - correlation**2)
    is_same_cluster = np.equal.outer(CLUSTER_IDS, CLUSTER_IDS)
    return np.eye(ROW_COUNT) + is_same_cluster * correlation / (1 - correlation)


def compute_information(working):
    shape = working.score.shape
    root = working.apply_information_root(np.eye(working.score.size).reshape(*shape, -1))
    return root.T @ root


def differentiate_score(family, data, predictors):
    """Return the observed information of the first block, by central differences."""

    def compute_score(values):
        blocks = [values.reshape(predictors[0].shape), *predictors[1:]]
        return family.compute_likelihood(data, blocks)[1][0].score.ravel()

    return -approx_fprime(predictors[0].ravel(), compute_score, 1e-5, centered=True)


COLUMN_WHITENER = np.array([[1.2, -0.4], [-0.3, 0.9]])
CASES = {
    "normal": (make_gaussian(), make_data(NUMBERS[:, 0])),
    "series": (make_gaussian(correlation=0.6), make_data(NUMBERS[:, 0], **DESIGNS["series"])),
    "clusters": (make_gaussian(correlation=0.6), make_data(NUMBERS[:, 0], **DESIGNS["clusters"])),
    "vector": (make_gaussian(2, column_whitener=COLUMN_WHITENER), make_data(NUMBERS)),
    "binomial": (Multinomial(np.array([1, 0]), 2), make_data(CODES % 2)),
    "multinomial": (Multinomial(np.array([2, 0, 1]), 3), make_data(CODES, offset=0 * OFFSET)),
    "ordinal": (Ordinal(np.array([-0.5, 0.8])), make_data(CODES)),
    "cox": (Cox(), make_data(SURVIVAL)),
    "student": (make_gaussian(dof=4.0), make_data(NUMBERS[:, 0])),
    "counts": (Poisson(0.4), make_data(COUNTS)),
}


def get_tolerance(name):
    """The ordinal thresholds are profiled out by an iteration that stops at a tolerance."""
    return 1e-3 if name == "ordinal" else 1e-7


@pytest.mark.parametrize("name", CASES)
def test_score_is_the_gradient_of_the_log_likelihood(name):
    family, data = CASES[name]
    predictors = draw_predictors(family, data)
    for block, working in enumerate(family.compute_likelihood(data, predictors)[1]):

        def compute_log_likelihood(values, block=block):
            blocks = list(predictors)
            blocks[block] = values.reshape(blocks[block].shape)
            return family.compute_likelihood(data, blocks)[0]

        gradient = approx_fprime(
            predictors[block].ravel(), compute_log_likelihood, 1e-5, centered=True
        )
        assert_close(working.score.ravel(), gradient, get_tolerance(name))


@pytest.mark.parametrize("name", [name for name in CASES if name not in ("student", "counts")])
def test_information_is_the_negative_hessian(name):
    family, data = CASES[name]
    predictors = draw_predictors(family, data)
    working = family.compute_likelihood(data, predictors)[1][0]
    assert_close(
        compute_information(working),
        differentiate_score(family, data, predictors),
        get_tolerance(name),
    )


def test_information_of_counts_averages_the_observed_and_the_expected():
    family, data = CASES["counts"]
    predictors = draw_predictors(family, data)
    means = np.exp(predictors[0][:, 0] + OFFSET)
    expected = np.diag(WEIGHTS * means / (1 + 0.4 * means))
    observed = differentiate_score(family, data, predictors)
    working = family.compute_likelihood(data, predictors)[1][0]
    assert_close(compute_information(working), (expected + observed) / 2, 1e-7)


@pytest.mark.parametrize("dof", [4.0, 8.0])
def test_information_of_student_t_averages_to_the_fisher_information(dof):
    quantiles = stats.t.ppf((np.arange(20_000) + 0.5) / 20_000, dof)[:, None]
    data = replace(CASES["student"][1], response=quantiles, weights=np.ones(20_000))
    family = make_gaussian(dof=dof, variances=np.ones(1))
    workings = family.compute_likelihood(data, family.initialize_predictors(data))[1]
    for working, expected in zip(workings, np.array([dof + 1, 2 * dof]) / (dof + 3), strict=True):
        roots = working.apply_information_root(np.ones((20_000, 1, 1)))
        assert np.mean(roots**2) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(("name", "dof"), [("normal", np.inf), ("student", 4.0)])
def test_location_scale_likelihood_matches_scipy(name, dof):
    family, data = CASES[name]
    location, log_scale = predictors = draw_predictors(family, data)
    densities = stats.t.logpdf(data.response, dof, location, np.sqrt(0.7) * np.exp(log_scale))
    assert family.compute_likelihood(data, predictors)[0] == pytest.approx(WEIGHTS @ densities)


def test_vector_likelihood_is_multivariate_normal():
    family, data = CASES["vector"]
    inverse = np.linalg.inv(COLUMN_WHITENER)
    normal = stats.multivariate_normal(cov=inverse.T * family.variances @ inverse)
    actual = family.compute_likelihood(data, family.initialize_predictors(data))[0]
    assert actual == pytest.approx(WEIGHTS @ normal.logpdf(NUMBERS))


def test_count_likelihood_is_negative_binomial():
    family, data = CASES["counts"]
    predictors = draw_predictors(family, data)
    means = np.exp(predictors[0][:, 0] + OFFSET)
    densities = stats.nbinom.logpmf(COUNTS, 1 / 0.4, 1 / (1 + 0.4 * means))
    expected = WEIGHTS @ (densities + special.gammaln(COUNTS + 1))
    assert family.compute_likelihood(data, predictors)[0] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["binomial", "multinomial", "ordinal"])
def test_class_likelihood_is_that_of_the_predicted_probabilities(name):
    family, data = CASES[name]
    predictors = draw_predictors(family, data)
    family = family.update_nuisance(data, predictors)
    probabilities = family.compute_mean(predictors, data.offset)
    labels = getattr(family, "class_order", np.arange(3))[data.response[:, 0].astype(int)]
    expected = WEIGHTS @ np.log(probabilities[np.arange(ROW_COUNT), labels])
    assert_close(probabilities.sum(axis=1), np.ones(ROW_COUNT))
    assert family.compute_likelihood(data, predictors)[0] == pytest.approx(expected)
    if name != "ordinal":
        log_odds = family.compute_linear_predictor(predictors) + data.offset[:, None]
        assert_close(np.log(probabilities[:, 1:] / probabilities[:, :1]), log_odds)


def test_partial_likelihood_matches_phreg_on_repeated_rows():
    counts = 1 + CODES[::-1]
    rows = np.repeat(np.arange(ROW_COUNT), counts)
    log_hazards = NUMBERS[:, :1]
    reference = PHReg(SURVIVAL[rows, 0], (log_hazards + OFFSET[:, None])[rows], SURVIVAL[rows, 1])
    actual = Cox().compute_likelihood(make_data(SURVIVAL, weights=1.0 * counts), [log_hazards])[0]
    assert actual == pytest.approx(reference.loglike(np.ones(1)))


@pytest.mark.parametrize("correlation", [0.0, 0.3, 0.95])
@pytest.mark.parametrize("design", DESIGNS)
def test_row_whitener_inverts_the_dense_covariance(design, correlation):
    data = make_data(NUMBERS[:, 0], weights=np.ones(ROW_COUNT), **DESIGNS[design])
    covariance = compute_dense_covariance(design, correlation)
    whitener = RowWhitener.build(data, correlation)
    matrix = whitener.whiten_rows(np.eye(ROW_COUNT))
    assert_close(matrix @ covariance @ matrix.T, np.eye(ROW_COUNT))
    assert_close(whitener.whiten_rows(np.eye(ROW_COUNT), transpose=True), matrix.T)
    assert whitener.log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])
    family = make_gaussian(correlation=correlation)
    expected = stats.multivariate_normal(cov=0.7 * covariance).logpdf(NUMBERS[:, 0])
    actual = family.compute_likelihood(data, family.initialize_predictors(data))[0]
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("design", DESIGNS)
def test_correlation_maximizes_the_dense_profile_likelihood(design):
    residuals = np.linalg.cholesky(compute_dense_covariance(design, 0.8)) @ NUMBERS

    def compute_profile(correlation):
        covariance = compute_dense_covariance(design, correlation)
        squares = np.diag(residuals.T @ np.linalg.solve(covariance, residuals))
        return -np.linalg.slogdet(covariance)[1] - ROW_COUNT * np.log(squares).mean()

    expected = max(CORRELATION_GRID, key=compute_profile)
    assert expected > 0
    assert estimate_correlation(make_data(residuals, **DESIGNS[design]), residuals) == expected


@pytest.mark.parametrize("d", [1, 2])
def test_link_basis_has_the_matern_covariance_and_its_gradient(d):
    rng = np.random.default_rng(0)
    basis = LinkBasis.fit(rng.normal(size=(200, d)), 200)
    process = basis.evaluate(basis.centers)[0][:, -len(basis.centers) :]
    r = np.sqrt(5) * np.linalg.norm(basis.centers[:, None] - basis.centers, axis=2)
    r /= LINK_LENGTH_SCALE
    assert_close(process @ process.T, (1 + r + r**2 / 3) * np.exp(-r), 1e-6)
    points = rng.uniform(-1.5, 1.5, (6, d))
    coefficients = rng.normal(size=(len(basis.groups), 2))
    gradient = basis.compute_gradient(points, basis.evaluate(points)[1], coefficients)
    for axis, step in enumerate(1e-5 * np.eye(d)):
        difference = basis.evaluate(points + step)[0] - basis.evaluate(points - step)[0]
        assert_close(gradient[:, :, axis], difference @ coefficients / 2e-5, 1e-6)


def test_link_continues_linearly_beyond_the_training_range():
    basis = LinkBasis.fit(np.random.default_rng(0).normal(size=(100, 1)), 200)
    for edge, sign in zip(basis.limits, (-1, 1), strict=True):
        features, _ = basis.evaluate(edge + sign * np.array([[-1e-6], [0], [1], [50]]))
        slope = (features[1] - features[0]) / 1e-6
        assert_close(features[2:], features[1] + np.outer([1, 50], slope), 1e-4)
