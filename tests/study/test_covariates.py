import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from fsfir import FSFIR, SDRRegressor, mean_independence_test, subspace_distance
from fsfir.curves.covariate_adjustment import build_natural_spline_basis
from fsfir.datasets import make_model

pytestmark = pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
SHIFT = np.linspace(0, 2, 30) ** 2


def simulate_study(seed, n=200, shift=1.0):
    """Curves that age shifts, their true index, and the covariates."""
    rng = np.random.default_rng(seed)
    model = make_model("M1", n, n_points=30, random_state=seed)
    table = pd.DataFrame({"age": rng.normal(50, 10, n), "sex": rng.choice(["f", "m"], n)})
    X = model.data.data_matrix[:, :, 0] + shift * np.outer(table["age"] / 10, SHIFT)
    return X, X @ model.directions.data_matrix[0, :, 0] / 30, table, rng


def test_effects_are_those_of_a_regression_on_the_true_index():
    X, index, table, rng = simulate_study(0, 2000, shift=0)
    y = index + 0.05 * table["age"] - (table["sex"] == "m") + 0.5 * rng.normal(size=2000)
    fit = FSFIR().fit(X, y, covariates=table)
    reference = sm.OLS(y, sm.add_constant(np.c_[table["age"], table["sex"] == "m", index])).fit()
    effects = fit.covariate_effects_
    assert list(effects.index) == ["age", "sex[m]"]
    assert list(effects) == ["estimate", "std_error", "lower", "upper", "pvalue"]
    np.testing.assert_allclose(effects["estimate"], reference.params[1:3], rtol=0.02)
    np.testing.assert_allclose(effects["std_error"], reference.bse[1:3], rtol=0.1)
    assert "sex[m]" in str(fit.summary())
    assert "sex{[}m]" in fit.summary().as_latex()


@pytest.mark.parametrize("kind", ["numbers", "classes", "groups"])
def test_intervals_cover_where_the_covariate_moves_the_curves(kind):
    covered_count = 0
    for seed in range(8):
        X, index, table, rng = simulate_study(seed, 300)
        groups = np.arange(300) % 30 if kind == "groups" else None
        noise = rng.normal(size=300)[slice(None) if groups is None else groups]
        mean = index - index.mean() + 0.05 * (table["age"] - 50)
        y = rng.logistic(size=300) < mean if kind == "classes" else mean + 0.5 * noise
        row = FSFIR().fit(X, y, covariates=table, groups=groups).covariate_effects_.loc["age"]
        covered_count += abs(row["estimate"] - 0.05) < 1.96 * row["std_error"] < 0.1
    assert covered_count >= 6


def test_several_columns_classes_and_a_redundant_covariate():
    X, index, table, rng = simulate_study(0)
    y = pd.DataFrame({"a": index, "b": table["age"]}) + rng.normal(size=(200, 2))
    effects = (
        FSFIR().fit(X, y, covariates=table.assign(male=table["sex"] == "m")).covariate_effects_
    )
    assert effects.loc[("b", "age"), "estimate"] == pytest.approx(1, abs=0.1)
    assert effects.loc["a", "estimate"].isna().tolist() == [False, True, True]
    grades = pd.qcut(y["a"], 3, ["low", "mid", "high"])
    assert len(FSFIR().fit(X, grades, covariates=table).covariate_effects_) == 2
    assert len(FSFIR().fit(X, grades.astype(str), covariates=table).covariate_effects_) == 4


@pytest.mark.parametrize("shape", ["site", "square"])
def test_nonlinear_covariate_effect_is_no_dependence(shape):
    false_positive_counts = np.zeros(2)
    for seed in range(12):
        X, _, _, rng = simulate_study(seed, shift=0)
        covariate = rng.integers(4, size=200) if shape == "site" else rng.normal(size=200)
        effect = np.array([0, 2, -1, 1])[covariate] if shape == "site" else covariate**2
        X = X + np.outer(effect, SHIFT)
        y = effect + rng.normal(size=200)
        fit = FSFIR(truncation=6).fit(X, y, covariates=covariate)
        test = mean_independence_test(X, y, covariates=covariate, n_resamples=99)
        false_positive_counts += fit.dependence_found_, test.pvalue <= 0.05
    assert false_positive_counts.max() <= 2
    assert np.std(fit.fitted_values_ - effect) < 0.35
    inner_products = (X - X.mean(axis=0)) @ fit.directions_.data_matrix[0] / 30
    np.testing.assert_allclose(fit.transform(X), inner_products, atol=1e-10)
    np.testing.assert_array_equal(fit.transform(X, covariate), fit.transform(X))


def test_natural_spline_basis_interpolates_and_extrapolates_linearly():
    knots = np.array([0.0, 1, 3, 4])
    np.testing.assert_allclose(
        build_natural_spline_basis(knots, knots), np.eye(4)[:, 1:3], atol=1e-12
    )
    np.testing.assert_allclose(
        np.diff(build_natural_spline_basis(np.array([4.0, 6, 8]), knots), 2, axis=0), 0, atol=1e-12
    )


def test_outlying_response_does_not_distort_the_adjustment():
    X, index, table, rng = simulate_study(0)
    y = index + 0.3 * rng.normal(size=200)
    clean = FSFIR().fit(X, y, covariates=table)
    y[3] = -9999
    contaminated = FSFIR().fit(X, y, covariates=table)
    assert subspace_distance(clean.directions_, contaminated.directions_) < 0.15


def test_site_that_is_also_the_group_has_plausible_standard_errors():
    X, index, _, rng = simulate_study(0)
    site = (np.arange(200) // 10).astype(str)
    y = index + rng.normal(size=200)
    fit = FSFIR().fit(X, y, covariates=pd.DataFrame({"site": site}), groups=site)
    assert fit.covariate_effects_["std_error"].between(0.2, 1).all()


def test_separated_classes_give_finite_log_odds():
    for seed in range(4):
        X, index, table, _ = simulate_study(seed, 100, shift=0)
        effects = FSFIR().fit(X, index > 0, covariates=table).covariate_effects_
        assert (effects["estimate"].abs() < 3).all()
        assert (effects["pvalue"] > 0.01).all()


def test_a_level_with_one_row_is_as_uncertain_as_one_response():
    X, index, _, rng = simulate_study(0)
    rare = pd.DataFrame({"rare": np.arange(200) == 5})
    fit = FSFIR().fit(X, index + rng.normal(size=200), covariates=rare)
    assert fit.covariate_effects_["std_error"].item() == pytest.approx(1, abs=0.25)


def simulate_smooth_study(n):
    """Noisy readings of smooth curves that a covariate moves, and a response to the curves."""
    rng = np.random.default_rng(0)
    grid = (np.arange(30) + 0.5) / 30
    waves = 2**0.5 * np.cos(np.pi * np.outer(np.arange(1, 7), grid))
    age = rng.normal(size=n)
    X = rng.normal(size=(n, 6)) / np.arange(1, 7) @ waves + 2 * np.outer(age, waves[0])
    y = X @ waves[0] / 30 + 0.3 * rng.normal(size=n)
    return X + 0.2 * rng.normal(size=X.shape), y, age, rng


@pytest.mark.parametrize("observed_count", [3, 16])
def test_covariate_absorbs_none_of_the_effect_of_incomplete_curves(observed_count):
    X, y, age, rng = simulate_smooth_study(600)
    X[rng.random(X.shape).argsort(axis=1) >= observed_count] = np.nan
    effect = FSFIR(1).fit(X, y, covariates=age).covariate_effects_.iloc[0]
    assert abs(effect["estimate"]) < 2.5 * effect["std_error"] < 0.15


def test_new_curves_are_imputed_given_their_covariates():
    X, y, age, _ = simulate_smooth_study(200)
    fit = FSFIR(1).fit(X, y, covariates=age)
    incomplete = np.where(np.arange(30) % 8 == 2, X, np.nan)
    errors = [
        fit.transform(incomplete, covariates) - fit.transform(X) for covariates in (age, None)
    ]
    assert errors[0].std() < errors[1].std() < 0.2 * fit.transform(X).std()
    assert abs(np.corrcoef(errors[0][:, 0], age)[0, 1]) < 0.15


def test_a_first_level_without_weight_leaves_the_other_effects():
    X, index, table, rng = simulate_study(0)
    table["site"] = rng.choice(list("abc"), 200)
    y = index + (table["site"] == "c") + 0.3 * rng.normal(size=200)
    is_included = table["site"] != "a"
    weighted = FSFIR(1).fit(X, y, 1.0 * is_included, table).covariate_effects_
    subset = (
        FSFIR(1).fit(X[is_included], y[is_included], None, table[is_included]).covariate_effects_
    )
    np.testing.assert_allclose(weighted.loc["site[c]"], subset.loc["site[c]"], rtol=0.05, atol=1e-6)


@pytest.mark.parametrize("observed_count", [30, 5])
def test_predictor_imputes_curves_given_their_covariates(observed_count):
    X, y, age, rng = simulate_smooth_study(160)
    order = rng.random(X.shape).argsort(axis=1)
    test_rows = slice(120, None)
    fit = SDRRegressor().fit(
        np.where(order < observed_count, X, np.nan)[:120], y[:120], None, age[:120]
    )
    new_curves = np.where(order < 5, X, np.nan)[test_rows]
    lower, upper = np.asarray(fit.predict_interval(new_curves, covariates=age[test_rows])).T
    assert np.std(fit.predict(new_curves, covariates=age[test_rows]) - y[test_rows]) < 0.6
    assert np.mean((lower <= y[test_rows]) & (y[test_rows] <= upper)) > 0.75
