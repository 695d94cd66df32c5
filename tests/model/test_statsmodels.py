"""Effects and predictions against statsmodels. The curves have one point, so the index is known."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.signal import lfilter
from statsmodels.miscmodels.ordinal_model import OrderedModel

from fsfir import FSFIR, make_survival_response

ROW_COUNT = 600


@pytest.fixture
def study():
    rng = np.random.default_rng(0)
    index = rng.normal(size=ROW_COUNT)
    age = 50 + 4 * index + rng.normal(0, 9, ROW_COUNT)
    is_male = rng.random(ROW_COUNT) < 0.4
    return SimpleNamespace(
        rng=rng,
        X=index[:, None],
        covariates=pd.DataFrame({"age": age, "sex": np.where(is_male, "m", "f")}),
        design=np.column_stack([age, is_male, index, np.ones(ROW_COUNT)]),
        predictor=0.7 * index + 0.04 * (age - 50) - 0.6 * is_male,
    )


def assert_same_effects(fit, study, coefficients, errors, response=None):
    """Compare the covariates' effects, and the index's effect between its quartiles.

    fsfir's standard error is the larger of the model's and the sandwich's. Its link may be
    nonlinear.
    """
    quartile_range = np.ptp(np.quantile(study.X, [0.25, 0.75]))
    sign = np.sign(fit.directions_.data_matrix.item())
    tables = [fit.covariate_effects_, fit.index_effects_]
    covariates, index = (table.loc[response] if response else table for table in tables)
    assert list(covariates.index) == ["age", "sex[m]"]
    np.testing.assert_allclose(
        (covariates["estimate"] - coefficients[:2]) / errors[:2], 0, atol=0.2
    )
    np.testing.assert_allclose(covariates["std_error"] / errors[:2], 1.02, atol=0.08)
    half_widths = (covariates["upper"] - covariates["lower"]) / 2
    assert (half_widths / covariates["std_error"]).between(1.959, 2.1).all()  # t, 18 dof or more
    slope = sign * index["estimate"].item() / quartile_range
    assert slope == pytest.approx(coefficients[2], abs=errors[2])
    # The reference knows that the link is linear, and the interval allows for curvature.
    assert 0.8 < index["std_error"].item() / quartile_range / errors[2] < 2.2


def test_gaussian_matches_ols(study):
    y = study.predictor + study.rng.normal(size=ROW_COUNT)
    fit = FSFIR().fit(study.X, y, covariates=study.covariates)
    reference = sm.OLS(y, study.design).fit()
    assert_same_effects(fit, study, reference.params, reference.bse)
    np.testing.assert_allclose(fit.fitted_values_, reference.fittedvalues, atol=0.1)
    np.testing.assert_allclose(fit.residuals_, y - fit.fitted_values_)
    np.testing.assert_allclose(fit.predict(study.X, study.covariates), fit.fitted_values_)
    assert fit.r2_ == pytest.approx(reference.rsquared_adj, abs=0.02)

    points = np.array([-1.0, 0, 1.5])
    rows = study.design.mean(axis=0) + np.outer(points, [0, 0, 1, 0])
    expected = reference.get_prediction(rows).summary_frame(alpha=0.1)
    np.testing.assert_allclose(
        fit.evaluate_link(points, level=0.9)[["estimate", "lower", "upper"]],
        expected[["mean", "mean_ci_lower", "mean_ci_upper"]],
        atol=0.05,  # The band also allows for curvature.
    )


def test_sampling_weights_match_wls_with_sandwich_errors(study):
    weights = study.rng.uniform(0.2, 3, ROW_COUNT)
    y = study.predictor + study.rng.normal(size=ROW_COUNT)
    fit = FSFIR().fit(study.X, y, weights, study.covariates)
    reference = sm.WLS(y, study.design, weights).fit(cov_type="HC1")
    assert_same_effects(fit, study, reference.params, reference.bse)


@pytest.mark.parametrize("has_offset", [False, True])
def test_binomial_matches_logit(study, has_offset):
    offset = study.rng.normal(size=ROW_COUNT) if has_offset else None
    y = study.rng.logistic(size=ROW_COUNT) < study.predictor + (offset if has_offset else 0)
    fit = FSFIR().fit(study.X, y, covariates=study.covariates, offset=offset)
    reference = sm.Logit(y, study.design, offset=offset).fit(disp=False)
    assert_same_effects(fit, study, reference.params, reference.bse)
    probabilities = fit.predict_proba(study.X, study.covariates, offset)[:, 1]
    assert np.abs(probabilities - reference.predict()).mean() < 0.01
    np.testing.assert_allclose(fit.residuals_, y - probabilities)


def test_multinomial_matches_mnlogit(study):
    utilities = np.outer(study.predictor, [0, 1, -1]) + study.rng.gumbel(size=(ROW_COUNT, 3))
    labels = np.array(["a", "b", "c"])[utilities.argmax(axis=1)]
    fit = FSFIR().fit(study.X, labels, covariates=study.covariates)
    reference = sm.MNLogit(utilities.argmax(axis=1), study.design).fit(disp=False)
    for k, name in enumerate(["b against a", "c against a"]):
        assert_same_effects(fit, study, reference.params[:, k], reference.bse[:, k], name)
    probabilities = fit.predict_proba(study.X, study.covariates)
    assert np.abs(probabilities - reference.predict()).mean() < 0.01
    np.testing.assert_array_equal(
        fit.predict(study.X, study.covariates), fit.classes_[probabilities.argmax(axis=1)]
    )


@pytest.mark.parametrize("strength", [1, 4])
def test_ordinal_matches_the_proportional_odds_model(study, strength):
    latent = strength * study.predictor + study.rng.logistic(size=ROW_COUNT)
    grades = pd.qcut(latent, [0, 0.2, 0.5, 0.9, 1], ["none", "mild", "severe", "fatal"])
    fit = FSFIR().fit(study.X, grades, covariates=study.covariates)
    model = OrderedModel(grades.codes, study.design[:, :3] - [50, 0, 0], distr="logit")
    reference = model.fit(method="bfgs", maxiter=200, disp=False)
    assert list(fit.classes_) == list(grades.categories)
    assert_same_effects(fit, study, reference.params, reference.bse)
    probabilities = fit.predict_proba(study.X, study.covariates)
    np.testing.assert_allclose(probabilities, reference.predict(), atol=0.04)


@pytest.mark.parametrize("dispersion", [0, 0.5])
def test_counts_match_poisson_and_negative_binomial_regression(study, dispersion):
    offset = np.log(study.rng.uniform(1, 9, ROW_COUNT))
    frailty = study.rng.gamma(1 / dispersion, dispersion, ROW_COUNT) if dispersion else 1
    y = study.rng.poisson(frailty * np.exp(study.predictor + offset))
    fit = FSFIR(family="poisson").fit(study.X, y, covariates=study.covariates, offset=offset)
    model = (sm.NegativeBinomial if dispersion else sm.Poisson)(y, study.design, offset=offset)
    reference = model.fit(maxiter=200, disp=False)
    assert_same_effects(fit, study, reference.params, reference.bse)
    np.testing.assert_allclose(fit.fitted_values_, reference.predict(), rtol=0.1)
    rates = fit.predict(study.X, study.covariates, offset=np.zeros(ROW_COUNT))
    np.testing.assert_allclose(rates * np.exp(offset), fit.fitted_values_)


def simulate_tied_survival(study):
    event_times = np.ceil(8 * study.rng.exponential(np.exp(-study.predictor)))
    censoring_times = study.rng.integers(1, 25, ROW_COUNT)
    return np.minimum(event_times, censoring_times), event_times <= censoring_times


def test_cox_matches_phreg_with_ties(study):
    times, events = simulate_tied_survival(study)
    fit = FSFIR().fit(study.X, make_survival_response(times, events), covariates=study.covariates)
    reference = sm.PHReg(times, study.design[:, :3], events, ties="breslow").fit()
    assert_same_effects(fit, study, reference.params, reference.bse)

    # statsmodels gives the cumulative hazard just before each event time.
    event_times, hazards, _ = reference.baseline_cumulative_hazard[0]
    expected = np.exp(-np.outer(np.exp(study.design[:, :3] @ reference.params), hazards))
    actual = fit.predict_survival(study.X, event_times - 0.5, study.covariates)
    np.testing.assert_allclose(actual, expected, atol=0.02)
    at_event_times = fit.predict_survival(study.X, event_times[:-1], study.covariates)
    np.testing.assert_array_equal(at_event_times, actual[:, 1:])
    assert fit.residuals_.sum() == pytest.approx(0, abs=1e-8)

    risks = study.design[:, :3] @ reference.params
    is_comparable = events[:, None] & (times[:, None] < times)
    assert fit.concordance_ == pytest.approx(
        (risks[:, None] > risks)[is_comparable].mean(), abs=0.02
    )


def test_weighted_cox_matches_phreg_on_repeated_rows(study):
    times, events = simulate_tied_survival(study)
    counts = study.rng.integers(1, 5, ROW_COUNT)
    rows = np.repeat(np.arange(ROW_COUNT), counts)
    fit = FSFIR().fit(study.X, make_survival_response(times, events), counts, study.covariates)
    model = sm.PHReg(times[rows], study.design[rows, :3], events[rows])
    # Weights are relative, so the copies of a row are one observation.
    errors = model.fit().bse * np.sqrt(counts @ counts / counts.sum())
    assert_same_effects(fit, study, model.fit().params, errors)


def test_groups_match_a_random_intercept_model(study):
    groups = study.rng.permutation(ROW_COUNT) // 5
    y = study.predictor + 1.5 * study.rng.normal(size=ROW_COUNT)[groups]
    y += study.rng.normal(size=ROW_COUNT)
    fit = FSFIR().fit(study.X, y, covariates=study.covariates, groups=groups)
    reference = sm.MixedLM(y, study.design, groups).fit()
    assert_same_effects(fit, study, reference.params, reference.bse)
    expected = reference.cov_re.item() / (reference.cov_re.item() + reference.scale)
    assert fit.reduction_.response_model.link.family.correlation == pytest.approx(
        expected, abs=0.03
    )


def test_series_matches_glsar(study):
    y = study.predictor + lfilter([1], [1, -0.8], study.rng.normal(size=ROW_COUNT))
    fit = FSFIR(sampling="serial").fit(study.X, y, covariates=study.covariates)
    model = sm.GLSAR(y, study.design, rho=1)
    reference = model.iterative_fit(10)
    assert_same_effects(fit, study, reference.params, reference.bse)
    correlation = fit.reduction_.response_model.link.family.correlation
    assert correlation == pytest.approx(model.rho.item(), abs=0.03)


@pytest.mark.parametrize("family", ["binomial", "cox"])
def test_rows_beyond_the_link_subsample_enter_the_effects(family):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(20_000, 2))
    predictor = design @ [0.5, 0.7]
    if family == "cox":
        times = np.ceil(20 * rng.exponential(np.exp(-predictor)))
        events = rng.random(20_000) < 0.7
        y = make_survival_response(times, events)
        reference = sm.PHReg(times, design, events).fit()
    else:
        y = rng.logistic(size=20_000) < predictor - 3
        reference = sm.Logit(y, np.c_[design, np.ones(20_000)]).fit(disp=False)
    effect = FSFIR().fit(design[:, 1:], y, covariates=design[:, 0]).covariate_effects_.iloc[0]
    assert effect["estimate"] == pytest.approx(reference.params[0], abs=0.3 * reference.bse[0])
    assert effect["std_error"] == pytest.approx(reference.bse[0], rel=0.1)
