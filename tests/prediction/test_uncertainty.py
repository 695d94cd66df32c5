"""What the predictors report when they cannot predict, and the limits of their intervals."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from skfda import FDataGrid
from sklearn.metrics import brier_score_loss, root_mean_squared_error

from fsfir import FSFIR, SDRClassifier, SDRRegressor, make_survival_response


def make_sample(n, width=12):
    """Return curves, a standardized index of theirs, and the generator."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, width)).cumsum(axis=1)
    index = X[:, 3:7].mean(axis=1)
    return X, index / index.std(), rng


def make_linear_model(kind=SDRRegressor, **options):
    return kind(FSFIR(1, truncation=4), "linear", **options)


def get_summary_text(model):
    return " ".join(str(model.summary()).split())


@pytest.mark.parametrize("thresholds", [[0], [-0.5, 0.5]], ids=["binary", "multiclass"])
def test_brier_score_matches_scikit_learn(thresholds):
    X, index, rng = make_sample(90)
    y = np.digitize(index + 0.5 * rng.standard_normal(90), thresholds)
    model = make_linear_model(SDRClassifier).fit(X, y)
    probabilities = model.held_out_predictions_
    expected = ((probabilities - np.eye(y.max() + 1)[y]) ** 2).sum(axis=1).mean()
    if len(thresholds) == 1:
        expected = brier_score_loss(y, probabilities[:, 1])
    assert model.held_out_error_["Brier score"].item() == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["duration", "proportion", "censored"])
def test_limits_stay_in_the_range_of_the_response(kind):
    X, index, rng = make_sample(700)
    latent = index + rng.standard_normal(700)
    y, support = {
        "duration": (np.exp(latent), (0, np.inf)),
        "proportion": (1 / (1 + np.exp(-2 * latent)), (0, 1)),
        "censored": (latent.clip(-1, 1.5), (-1, 1.5)),
    }[kind]
    model = SDRRegressor(cv=3).fit(X[:200], y[:200])
    lower, upper = model.predict_interval(X[200:]).T
    predictions = model.predict(X[200:])
    assert lower.min() == support[0]
    assert upper.max() <= support[1]
    assert ((lower <= predictions) & (predictions <= upper)).all()
    assert np.mean((lower <= y[200:]) & (y[200:] <= upper)) > 0.86


def test_top_standard_is_not_taken_for_a_bound():
    X, _, rng = make_sample(61)
    y = np.append(np.arange(0, 101, 20).repeat(10), 120)
    X = 0.01 * X + np.outer(y, np.hanning(12))
    model = SDRRegressor(cv=3).fit(X[:60], y[:60] + np.append(rng.random(50), np.zeros(10)))
    lower, upper = model.predict_interval(X[60:])[0]
    assert 100 < lower < 120 < upper


@pytest.mark.parametrize("kind", [SDRRegressor, SDRClassifier])
def test_model_without_skill_is_reported_first_and_interprets_nothing(kind):
    X, _, _ = make_sample(60)
    model = kind(cv=3).fit(X, np.random.default_rng(1).permutation(60) % 2)
    text = get_summary_text(model)
    assert text.index("does not predict") < text.index("Response")
    assert "loses information" not in text
    assert not model.importance_.data_matrix.any()
    assert [ax.get_title() for ax in model.plot(fig=Figure()).axes] == ["", "Held-out predictions"]


def test_accuracy_is_not_estimated_from_one_curve_a_class():
    templates, _, rng = make_sample(6, width=40)
    model = SDRClassifier().fit(templates, np.arange(6))
    assert model.held_out_error_.isna().all(axis=None)
    assert "cannot be estimated" in get_summary_text(model)
    assert model.outliers_.empty
    assert model.plot(fig=Figure()).axes
    labels = np.arange(60) % 6
    assert model.score(templates[labels] + 0.3 * rng.standard_normal((60, 40)), labels) > 0.9


def test_extrapolated_covariate_is_clipped_and_marked():
    X, index, rng = make_sample(150)
    dose = rng.uniform(0, 2, (150, 1))
    y = index + dose[:, 0] ** 2 - 1 + 0.2 * rng.standard_normal(150)
    model = SDRRegressor(cv=3).fit(X, y, covariates=dose)
    curves = X[[0, 0]]
    doses = np.array([[2.0], [20.0]])
    assert list(model.novelty(curves, doses)["unusual"]) == [False, True]
    assert 0 < np.diff(model.predict(curves, doses)).item() < 3
    widths = np.diff(model.predict_interval(curves, covariates=doses))[:, 0]
    assert widths[1] > 5 * widths[0]


def simulate_spectra(concentrations, shift, rng):
    """The analyte's peak lies on the flank of a much larger one."""
    points = np.arange(120) + shift
    centers = np.array([[50], [56], [20], [90]])
    peaks = np.exp(-(((points - centers) / 5) ** 2)) * [[0.01], [1], [1], [1]]
    return concentrations @ peaks + 1e-6 * rng.standard_normal((len(concentrations), 120))


def test_instrument_drift_is_marked_and_covered():
    rng = np.random.default_rng(0)
    concentrations = rng.normal(5, [1, 0.2, 0.2, 0.2], (200, 4))
    y = concentrations[:, 0] + 0.005 * rng.standard_normal(200)
    model = SDRRegressor(cv=4).fit(simulate_spectra(concentrations[:100], 0, rng), y[:100])
    assert "sensitive to instrument drift" in get_summary_text(model)
    clean, shifted = (simulate_spectra(concentrations[100:], s, rng) for s in (0, 0.25))
    assert model.novelty(clean)["unusual"].mean() < 0.1
    np.testing.assert_allclose(model.novelty(shifted)["shift"], 0.25, rtol=0.2)
    noisy = clean + 1e-3 * rng.standard_normal(clean.shape)
    assert model.novelty(noisy)["noise"].median() == pytest.approx(1e-3, rel=0.25)
    for curves in (shifted, noisy):
        lower, upper = model.predict_interval(curves).T
        assert root_mean_squared_error(y[100:], model.predict(curves)) > 0.015
        assert np.mean((lower < y[100:]) & (y[100:] < upper)) > 0.8


@pytest.mark.filterwarnings("error")
def test_spikes_count_in_the_stated_error_and_do_not_distort_the_fit():
    X, index, rng = make_sample(600)
    y = index + 0.3 * rng.standard_normal(600)
    spikes = np.zeros(200)
    spikes[::35] = rng.uniform(30, 60, 6)
    model = SDRRegressor(cv=3).fit(X[:200], y[:200] + spikes)
    assert model.held_out_error_["RMSE"].item() == pytest.approx(np.mean(spikes**2) ** 0.5, 0.05)
    assert model.score(X[200:], y[200:]) > 0.85
    assert "nothing to interpret" not in get_summary_text(model)


def test_unit_error_is_excluded_unless_outliers_are_kept():
    X, index, rng = make_sample(100)
    y = 20 + index + 0.3 * rng.standard_normal(100)
    y[7] *= 10
    with pytest.warns(UserWarning, match="row 7 .* unit error"):
        assert make_linear_model().fit(X, y).held_out_error_["RMSE"].item() < 0.5
    assert make_linear_model(outliers="keep").fit(X, y).held_out_error_["RMSE"].item() > 15


@pytest.mark.parametrize("kind", [SDRRegressor, SDRClassifier])
def test_survival_response_is_refused_by_name(kind):
    X, index, _ = make_sample(30)
    with pytest.raises(ValueError, match=f"{kind.__name__} does not fit a survival response"):
        kind().fit(X, make_survival_response(np.exp(index), index > -1))


def test_ordinal_classes_keep_their_order_in_the_reducer():
    X, index, _ = make_sample(120)
    y = pd.cut(pd.Series(index), [-9, -0.5, 0.5, 9], labels=["low", "medium", "high"])
    model = SDRClassifier(cv=3).fit(X, y)
    assert list(model.classes_) == ["high", "low", "medium"]
    assert model.score(X, y) > 0.9
    np.testing.assert_allclose(model.fitted_values_, model.predict_proba(X), atol=1e-6)
    np.testing.assert_allclose(model.reducer_.transform(X), FSFIR().fit_transform(X, y))


def test_importance_of_a_surface_is_a_heat_map_that_locates_the_effect():
    rng = np.random.default_rng(0)
    images = rng.standard_normal((150, 8, 10))
    y = images[:, 1:3, 6:9].sum(axis=(1, 2)) + 0.2 * rng.standard_normal(150)
    model = SDRRegressor(cv=3).fit(FDataGrid(images, (np.arange(8), np.arange(10))), y)
    importance = model.importance_.data_matrix[0, ..., 0]
    assert importance[1:3, 6:9].max() == 1
    assert importance[5:].max() < 0.2
    assert "importance" in [ax.get_ylabel() for ax in model.plot(fig=Figure()).axes]


def test_period_reaches_the_reducer():
    X, index, _ = make_sample(60)
    model = SDRRegressor(grid=np.arange(0, 24, 2), period=24, cv=3).fit(X, index)
    assert model.reducer_.region_test(22, 14).pvalue < 0.01
