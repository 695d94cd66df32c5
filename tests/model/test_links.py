"""The default fit recovers nonlinear links, several directions and the effects of covariates."""

import numpy as np
import pandas as pd
import pytest
from naive import assert_close
from simulation import BUMP, GRID, WAVE, compute_error, compute_index, correlate, simulate_curves

from fsfir import FSFIR, make_survival_response

pytestmark = pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
SINGLE_INDEX_LINKS = {
    "square": np.square,
    "cosine": lambda u: np.cos(2 * u),
    "hinge": lambda u: np.maximum(u, 0),
}
TWO_INDEX_LINKS = {
    "additive": lambda u, v: u + v**2,
    "product": lambda u, v: u * v,
}


def add_noise(rng, signal):
    return signal + 0.25 * signal.std() * rng.normal(size=len(signal))


@pytest.mark.parametrize("name", SINGLE_INDEX_LINKS)
def test_single_index_link_is_recovered(name):
    rng = np.random.default_rng(0)
    X = simulate_curves(rng, 600)
    signal = SINGLE_INDEX_LINKS[name](compute_index(X))
    fit = FSFIR().fit(X[:300], add_noise(rng, signal)[:300])
    assert fit.n_directions_ == 1
    assert fit.pvalue_ < 1e-10
    assert compute_error(fit, WAVE) < 0.2
    assert np.median(np.abs(fit.predict(X[300:]) - signal[300:])) < 0.08 * signal.std()


def test_band_of_the_link_covers_the_true_link():
    coverages = []
    for seed, compute_link in enumerate([*SINGLE_INDEX_LINKS.values()] * 3):
        rng = np.random.default_rng(seed)
        X = simulate_curves(rng, 300)
        signal = compute_link(compute_index(X))
        fit = FSFIR(1).fit(X, add_noise(rng, signal))
        direction = np.sqrt(2) * WAVE * np.sign(fit.directions_.data_matrix.ravel() @ WAVE)
        band = fit.evaluate_link((X - X.mean(axis=0)) @ direction / len(GRID))
        coverages.append(np.mean((band["lower"] < signal) & (signal < band["upper"])))
        assert np.median(band["upper"] - band["lower"]) < 0.3 * signal.std()
    assert np.mean(coverages) > 0.85


@pytest.mark.parametrize("name", TWO_INDEX_LINKS)
def test_two_index_link_is_recovered(name):
    rng = np.random.default_rng(0)
    X = simulate_curves(rng, 300)
    signal = TWO_INDEX_LINKS[name](compute_index(X), compute_index(X, BUMP))
    fit = FSFIR().fit(X, add_noise(rng, signal))
    assert fit.n_directions_ == 2
    assert compute_error(fit, WAVE, BUMP) < 0.3
    assert fit.r2_ == pytest.approx(1 / (1 + 0.25**2), abs=0.05)
    assert list(fit.evaluate_link()) == ["index_1", "index_2", "estimate", "lower", "upper"]


@pytest.mark.parametrize("family", ["binomial", "multinomial", "ordinal", "poisson", "cox"])
def test_every_family_recovers_a_symmetric_link(family):
    rng = np.random.default_rng(0)
    X = simulate_curves(rng, 400)
    predictor = 2 * np.abs(compute_index(X)) - 1.5
    latent = 2 * predictor + rng.logistic(size=400)
    if family == "cox":
        y = make_survival_response(rng.exponential(np.exp(-predictor)), rng.random(400) < 0.8)
    elif family == "poisson":
        y = rng.poisson(np.exp(predictor))
    else:
        y = np.digitize(latent, [0] if family == "binomial" else [-1, 1])
    fit = FSFIR(family=family).fit(X, y)
    assert (fit.n_directions_, fit.dependence_found_) == (1, True)
    assert correlate(fit.transform(X), compute_index(X)) > 0.97


def test_direction_of_the_variance_is_found_and_the_mean_stays_flat():
    rng = np.random.default_rng(0)
    X = simulate_curves(rng, 500)
    y = np.exp(0.7 * compute_index(X)) * rng.normal(size=500)
    fit = FSFIR().fit(X, y)
    assert (fit.n_directions_, fit.dependence_found_) == (1, True)
    assert correlate(fit.transform(X), compute_index(X)) > 0.95
    assert fit.fitted_values_.std() < 0.1 * y.std()


def test_noise_columns_in_the_response_cost_little():
    errors = np.zeros(2)
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = simulate_curves(rng, 200)
        y = compute_index(X) + 0.5 * rng.normal(size=200)
        fits = FSFIR().fit(X, y), FSFIR().fit(X, np.c_[100 * rng.normal(size=(200, 6)), y])
        assert fits[1].n_directions_ == 1
        errors += [compute_error(fit, WAVE) for fit in fits]
    assert errors[1] < 1.25 * errors[0]


@pytest.mark.parametrize("name", ["hinge", "square"])
def test_covariate_that_shifts_the_curves_leaves_the_link_intact(name):
    rng = np.random.default_rng(0)
    is_treated = rng.random(300) < 0.5
    X = simulate_curves(rng, 300) + 1.5 * np.outer(is_treated, WAVE + GRID)
    y = add_noise(rng, SINGLE_INDEX_LINKS[name](compute_index(X)))
    fit = FSFIR().fit(X, y, covariates=pd.DataFrame({"treated": is_treated}))
    assert fit.n_directions_ == 1
    assert correlate(fit.transform(X), compute_index(X)) > 0.98
    assert fit.r2_ == pytest.approx(1 / (1 + 0.25**2), abs=0.05)
    effect = fit.covariate_effects_.iloc[0]
    assert abs(effect["estimate"]) < 3 * effect["std_error"] < 0.3 * y.std()


def test_integer_coded_sites_explain_no_dependence():
    false_positive_count = 0
    for seed in range(4):
        rng = np.random.default_rng(seed)
        sites = rng.integers(80, size=400)
        site_effects = rng.normal(size=80)[sites]
        X = simulate_curves(rng, 400) + np.outer(site_effects, WAVE)
        y = site_effects + 0.5 * rng.normal(size=400)
        fit = FSFIR().fit(X, y, covariates=pd.DataFrame({"site": sites}))
        false_positive_count += fit.dependence_found_
    assert false_positive_count <= 1


def test_censoring_that_depends_on_the_curves_is_no_dependence():
    false_positive_count = 0
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = simulate_curves(rng, 200)
        event_times = rng.exponential(size=200)
        censoring_times = rng.exponential(np.exp(1.5 * compute_index(X)))
        times = np.minimum(event_times, censoring_times)
        y = make_survival_response(times, event_times < censoring_times)
        false_positive_count += FSFIR().fit(X, y).dependence_found_
    assert false_positive_count <= 1


def test_groups_leave_the_risk_of_a_rare_event_calibrated():
    """Most groups have no event, and so a constant response, but their rows are no replicates."""
    rng = np.random.default_rng(0)
    X = simulate_curves(rng, 2000)
    age = rng.normal(size=2000)
    y = rng.logistic(size=2000) < 0.7 * compute_index(X) + 0.7 * age - 4.8
    independent = FSFIR().fit(X, y, covariates=age)
    grouped = FSFIR().fit(X, y, covariates=age, groups=np.arange(2000) // 4)
    assert grouped.fitted_values_.mean() == pytest.approx(y.mean(), rel=0.1)
    expected = independent.covariate_effects_["estimate"].item()
    assert grouped.covariate_effects_["estimate"].item() == pytest.approx(expected, abs=0.1)


def test_gaussian_offset_is_subtracted_from_the_response():
    rng = np.random.default_rng(0)
    X = simulate_curves(rng, 150)
    offset = 5 * compute_index(X, BUMP)
    y = add_noise(rng, compute_index(X))
    plain = FSFIR().fit(X, y)
    shifted = FSFIR().fit(X, y + offset, offset=offset)
    assert_close(shifted.transform(X), plain.transform(X), 1e-6)
    assert_close(shifted.predict(X, offset=offset), plain.predict(X) + offset, 1e-6)
    assert_close(shifted.residuals_, plain.residuals_, 1e-6)


def test_exposure_that_depends_on_the_curves_is_no_dependence():
    rng = np.random.default_rng(0)
    X = simulate_curves(rng, 200)
    offset = 1 + compute_index(X)
    y = rng.poisson(np.exp(offset))
    assert FSFIR(family="poisson").fit(X, y).pvalue_ < 1e-10
    assert FSFIR(family="poisson").fit(X, y, offset=offset).pvalue_ > 0.01


def test_pointwise_bands_cover_and_lie_within_the_simultaneous_bands():
    coverages = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = simulate_curves(rng, 200)
        fit = FSFIR().fit(X, compute_index(X) + 0.5 * rng.normal(size=200))
        pointwise = fit.confidence_bands(simultaneous=False).to_frame()
        simultaneous = fit.confidence_bands().to_frame()
        assert (simultaneous["lower"] <= pointwise["lower"]).all()
        assert (simultaneous["upper"] >= pointwise["upper"]).all()
        widths = [band.eval("upper - lower").mean() for band in (pointwise, simultaneous)]
        assert widths[0] < 0.85 * widths[1]
        truth = np.sqrt(2) * WAVE
        coverages.append(np.mean((pointwise["lower"] < truth) & (truth < pointwise["upper"])))
    assert np.mean(coverages) >= 0.9


def test_spread_that_follows_a_covariate_is_no_dependence():
    false_positive_count = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        age = rng.normal(size=200)
        X = simulate_curves(rng, 200) + np.outer(age, WAVE)
        y = age + np.exp(0.7 * age) * rng.normal(size=200)
        false_positive_count += FSFIR().fit(X, y, covariates=age).dependence_found_
    assert false_positive_count <= 3  # the 98th percentile at a true rate of 5%


@pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
def test_subjects_within_given_sites_are_not_interpolated():
    subjects = np.repeat(np.arange(40), 4)
    false_positive_count = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        curves = simulate_curves(rng, 40)[subjects] + 0.3 * simulate_curves(rng, 160)
        y = rng.normal(size=40)[subjects] + 0.3 * rng.normal(size=160)
        false_positive_count += FSFIR().fit(curves, y, groups=subjects // 2).dependence_found_
    assert false_positive_count <= 2


def test_blank_samples_do_not_degrade_a_precise_calibration():
    rng = np.random.default_rng(0)
    concentrations = np.r_[np.zeros(60), rng.uniform(1, 5, 60)]
    curves = np.outer(concentrations, BUMP) + 1e-3 * simulate_curves(rng, 120)
    fit = FSFIR(sampling="independent").fit(curves, concentrations)
    assert np.abs(fit.predict(curves) - concentrations).max() < 0.05
