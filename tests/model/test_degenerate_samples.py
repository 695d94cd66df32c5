"""Valid samples at the limits of each family give finite results."""

import numpy as np
import pytest
from simulation import compute_index, simulate_curves

from fsfir import FSFIR, make_survival_response
from fsfir.model.regression import Regression

pytestmark = pytest.mark.filterwarnings(
    "ignore::fsfir.NoDependenceWarning", "error::RuntimeWarning"
)
RNG = np.random.default_rng(0)
X = simulate_curves(RNG, 60)
INDEX = compute_index(X)
AGE = RNG.normal(size=60)
ROWS = np.arange(60)
RANKS = INDEX.argsort().argsort()
# By name: the family, the response, and further arguments of `fit`.
SAMPLES = {
    "no noise": ("gaussian", INDEX, {}),
    "collinear columns": ("gaussian", np.c_[INDEX + AGE, 2 * (INDEX + AGE)], {}),
    "one nonzero response": ("gaussian", 1.0 * (ROWS == 3), {}),
    "two groups": ("gaussian", INDEX + AGE, {"groups": ROWS // 30}),
    "one dominant weight": ("gaussian", INDEX + AGE, {"sample_weight": 1 + 15.0 * (ROWS == 0)}),
    "separated classes": ("binomial", INDEX > 0, {"covariates": AGE}),
    "classes separated by a covariate": ("binomial", AGE > 0, {"covariates": AGE}),
    "class of one row": ("multinomial", np.where(ROWS == 0, 2, INDEX > 0), {}),
    "six rows in three classes": ("multinomial", ROWS[:6] % 3, {}),
    "separated grades": ("ordinal", RANKS // 15, {"covariates": AGE}),
    "thirty grades": ("ordinal", RANKS // 2, {}),
    "one nonzero count": ("poisson", 1 * (ROWS == 3), {}),
    "huge counts": ("poisson", np.round(1e9 * np.exp(2 * INDEX)), {}),
    "large offset": ("poisson", RNG.poisson(np.exp(INDEX)), {"offset": np.full(60, 60.0)}),
    "two events": ("cox", make_survival_response(1.0 + ROWS, ROWS < 2), {}),
    "one event time": ("cox", make_survival_response(np.ones(60), INDEX > 0), {}),
    "monotone likelihood": ("cox", make_survival_response(1.0 + RANKS, ROWS >= 0), {}),
    "six survival times": ("cox", make_survival_response(ROWS[:6], ROWS[:6] > 0), {}),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_results_are_finite(name):
    family, y, arguments = SAMPLES[name]
    fit = FSFIR(family=family).fit(X[: len(y)], y, **arguments)
    assert 0 <= fit.pvalue_ <= 1
    assert 0 <= fit.expected_error_ <= 1
    assert -np.inf < fit.r2_ <= 1
    assert np.isfinite(fit.residuals_).all()
    for table in (fit.index_effects_, fit.evaluate_link(), fit.confidence_bands().to_frame()):
        assert np.isfinite(table).all(axis=None)
        assert (table["lower"] <= table["upper"]).all()
    if family == "poisson":
        assert fit.fitted_values_.sum() == pytest.approx(y.sum(), rel=0.3)


@pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
@pytest.mark.parametrize("seed", [1, 2])
def test_covariate_that_separates_the_classes(seed):
    rng = np.random.default_rng(seed)
    curves = rng.normal(size=(120, 30)).cumsum(axis=1)
    index = curves[:, 10:15].mean(axis=1)
    y = index / index.std() + 0.4 * rng.normal(size=120) > 0
    fit = FSFIR().fit(curves, y, covariates={"copy": y})
    assert not fit.dependence_found_
    assert (fit.predict(curves, {"copy": y}) == y).all()
    assert "copy" in str(fit.summary())


def test_sentinel_in_the_response_is_not_scored():
    rng = np.random.default_rng(1)
    curves = rng.normal(size=(120, 30)).cumsum(axis=1)
    index = curves[:, 10:15].mean(axis=1)
    y = index / index.std() + 0.4 * rng.normal(size=120)
    expected = FSFIR().fit(curves, y).r2_
    y[5] = -9999
    fit = FSFIR().fit(curves, y)
    assert fit.r2_ == pytest.approx(expected, abs=0.05)
    assert "-9999" in str(fit.summary())


def test_coefficient_without_information_stays_within_the_scale_of_an_index():
    regression = Regression.from_information(np.diag([400.0, 1e-9]), np.array([400.0, 1e-5]))
    estimate = np.linalg.solve(regression.design, regression.response)
    np.testing.assert_allclose(estimate, [1, 0], atol=1e-4)
    assert np.linalg.inv(regression.design.T @ regression.design)[1, 1] == pytest.approx(1)


@pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
def test_one_nonzero_response_is_no_evidence():
    y = 3.7 * (np.arange(200) == 7)
    for seed in range(12):
        curves = np.random.default_rng(seed).normal(size=(200, 30)).cumsum(axis=1)
        assert not FSFIR().fit(curves, y).dependence_found_
