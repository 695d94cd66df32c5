"""The default predictors: their fits and their summaries."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.signal import lfilter
from skfda import FDataGrid
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from fsfir import FSFIR, SDRClassifier, SDRRegressor

GRID = np.linspace(0, 1, 80)


def simulate_random_walks(rng, n, width=80):
    return rng.standard_normal((n, width)).cumsum(axis=1) / width**0.5


def make_peak(center, width):
    return np.exp(-(((GRID - center) / width) ** 2))


def get_summary_text(model):
    return " ".join(str(model.summary()).split())


def test_small_peak_on_a_random_baseline_is_predicted_and_important():
    rng = np.random.default_rng(0)
    y = rng.standard_normal(380)
    X = (
        simulate_random_walks(rng, 380)
        + 0.01 * rng.standard_normal((380, 80))
        + np.outer(y, make_peak(0.3, 0.02))
    )
    model = SDRRegressor(grid=GRID).fit(X[:80], y[:80])
    assert model.score(X[80:], y[80:]) > 0.97
    importance = model.importance_.data_matrix[0, :, 0]
    assert importance[np.abs(GRID - 0.3) < 0.05].max() == 1
    assert importance[np.abs(GRID - 0.3) > 0.15].max() < 0.3
    assert "nearly linear" in get_summary_text(model)


def test_shifted_shapes_are_classified_and_the_reduction_is_insufficient():
    rng = np.random.default_rng(0)
    is_narrow = np.arange(400) % 2 == 1
    X = make_peak(rng.uniform(0.2, 0.8, (400, 1)), np.where(is_narrow, 0.03, 0.045)[:, None])
    X += 0.05 * rng.standard_normal(X.shape)
    model = SDRClassifier().fit(X[:60], is_narrow[:60])
    assert model.score(X[60:], is_narrow[60:]) > 0.95
    assert "the reduction loses information" in get_summary_text(model)
    assert "; nonlinear" in get_summary_text(model)
    assert "no sign that" not in get_summary_text(model)


def test_single_index_model_is_reported_as_sufficient():
    rng = np.random.default_rng(0)
    X = simulate_random_walks(rng, 200)
    model = SDRRegressor().fit(X, np.exp(2 * X.mean(axis=1)) + 0.5 * rng.standard_normal(200))
    assert "; nonlinear" in get_summary_text(model)
    assert "no sign that the reduction loses" in get_summary_text(model)


def test_held_out_error_has_no_selection_bias_on_noise():
    rng, ratios = np.random.default_rng(0), []
    for _ in range(8):
        X, y = simulate_random_walks(rng, 40, 16), rng.standard_normal(40)
        model = SDRRegressor(cv=4).fit(X, y)
        ratios.append(model.held_out_error_["RMSE"].item() / y.std(ddof=1))
    assert np.mean(ratios) > 0.99


def test_held_out_metrics_match_the_held_out_predictions():
    rng = np.random.default_rng(0)
    X, labels = simulate_random_walks(rng, 150, 16), [f"s{k}" for k in range(150)]
    y = pd.Series(X[:, 8] + 0.5 * rng.standard_normal(150), labels)
    model = SDRRegressor().fit(pd.DataFrame(X, labels), y)
    stated = model.held_out_error_["RMSE"].item()
    assert stated == pytest.approx(root_mean_squared_error(y, model.held_out_predictions_))
    pd.testing.assert_series_equal(
        model.held_out_predictions_ + model.held_out_residuals_, y, check_names=False
    )
    classifier = SDRClassifier().fit(X, (y > 0).to_numpy())
    probabilities, errors = classifier.held_out_predictions_[:, 1], classifier.held_out_error_
    assert errors["AUC"].item() == pytest.approx(roc_auc_score(y > 0, probabilities))
    resampled = [
        roc_auc_score(y.iloc[k] > 0, probabilities[k]) for k in rng.choice(150, (200, 150))
    ]
    assert errors["AUC std error"].item() == pytest.approx(np.std(resampled), rel=0.2)


@pytest.mark.parametrize("visits", [1, 4])
def test_standard_errors_agree_with_a_bootstrap_of_the_subjects(visits):
    rng, subject = np.random.default_rng(0), np.arange(120).repeat(visits)
    X = simulate_random_walks(rng, 120, 16)[subject] + 0.1 * rng.standard_normal((len(subject), 16))
    y = X[:, 8] + 0.5 * rng.standard_normal(120)[subject]
    model = SDRRegressor(FSFIR(1, truncation=3), "linear").fit(X, y, groups=subject)
    draws = rng.choice(120, (1000, 120))
    squares = (model.held_out_residuals_.reshape(120, visits)[draws] ** 2).mean(axis=(1, 2))
    explained = 1 - squares / y.reshape(120, visits)[draws].var(axis=(1, 2))
    stated = model.held_out_error_[["RMSE std error", "R2 std error"]].iloc[0]
    np.testing.assert_allclose(stated, [np.sqrt(squares).std(), explained.std()], rtol=0.15)


def test_series_is_held_out_in_consecutive_blocks():
    rng, stated = np.random.default_rng(0), {}
    days = lfilter([0.19**0.5], [1, -0.9], rng.standard_normal((250, 21)), axis=0)[50:]
    for sampling in ("independent", "auto", "serial"):
        model = SDRRegressor(sampling=sampling).fit(days[:, 1:].cumsum(axis=1), days[:, 0])
        stated[sampling] = model.held_out_error_["R2"].item()
    assert stated.pop("independent") > 0.5  # a day is predicted by adjacent days
    assert max(stated.values()) < 0.15
    assert "serial" in get_summary_text(model)


def test_swapped_samples_are_named():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(simulate_random_walks(rng, 120, 16), [f"s{k}" for k in range(120)])
    y = X[8].to_numpy() + 0.05 * rng.standard_normal(120)
    assert SDRRegressor().fit(X, y).outliers_.empty
    swapped = np.argsort(y)[[15, -15]]
    y[swapped] = y[swapped[::-1]]
    model = SDRRegressor().fit(X, y)
    assert set(model.outliers_) == set(X.index[swapped])
    assert repr(X.index[swapped[0]]) in get_summary_text(model)


def test_several_curves_and_a_strong_covariate():
    rng = np.random.default_rng(0)
    X = {
        "a": simulate_random_walks(rng, 450, 30),
        "b": simulate_random_walks(rng, 450, 20),
        "noise": 100 * simulate_random_walks(rng, 450, 10),
    }
    age = rng.standard_normal((450, 1))
    y = X["a"][:, 15] - X["b"][:, 10] + 5 * age[:, 0] + 0.2 * rng.standard_normal(450)
    model = SDRRegressor().fit({k: v[:150] for k, v in X.items()}, y[:150], covariates=age[:150])
    new = {k: X[k][150:] for k in ("noise", "b", "a")}
    assert root_mean_squared_error(y[150:], model.predict(new, age[150:])) < 0.26
    estimate, error = model.covariate_effects_.iloc[0][["estimate", "std_error"]]
    assert abs(estimate - 5) < 3 * error < 0.1
    assert f"{estimate:.4g}" in get_summary_text(model)
    assert model.importance_["noise"].data_matrix.max() < 0.2
    assert {"a", "b", "noise"} <= {ax.get_title() for ax in model.plot(fig=Figure()).axes}


def test_bands_for_a_whole_curve_and_its_plot():
    rng = np.random.default_rng(0)
    X = simulate_random_walks(rng, 1200, 16)
    Y = np.outer(X[:, 8], np.sin(3 * GRID)) + 0.3 * simulate_random_walks(rng, 1200)
    model = SDRRegressor().fit(X[:200], FDataGrid(Y[:200], GRID))
    coverages = []
    for simultaneous in (False, True):
        lower, upper = model.predict_interval(X[200:], simultaneous=simultaneous).T
        coverages.append(((lower < Y[200:].T) & (upper > Y[200:].T)).all(axis=0).mean())
    assert coverages[0] < 0.6 < 0.85 < coverages[1] < 0.95
    ax = next(ax for ax in model.plot(fig=Figure()).axes if ax.get_title().startswith("Typical"))
    row = int(ax.get_title().split()[-1])
    np.testing.assert_allclose(ax.lines[0].get_ydata(), Y[row])
    np.testing.assert_allclose(
        ax.lines[1].get_ydata(), model.held_out_predictions_[row](GRID).ravel()
    )


def list_leaves(value):
    if dataclasses.is_dataclass(value):
        return [leaf for part in vars(value).values() for leaf in list_leaves(part)]
    if isinstance(value, tuple | list):
        return [leaf for part in value for leaf in list_leaves(part)]
    return [value]


@pytest.mark.parametrize("link", ["auto", "spline", "gp"])
@pytest.mark.parametrize("kind", [SDRRegressor, SDRClassifier])
def test_learners_hold_plain_arrays_that_do_not_alias_the_input(kind, link):
    X = simulate_random_walks(np.random.default_rng(0), 50, 10)
    y = X[:, 5] ** 2
    reducer = "auto" if link == "auto" else FSFIR(1, truncation=3)
    model = kind(reducer, link, cv=3).fit(X, y if kind is SDRRegressor else y > 0.3).model_
    retained = (
        model.ensemble,
        model.search,
        model.calibration,
        model.novelty,
        model.reference_curves.imputation_models,
    )
    for leaf in list_leaves((*retained, model.reference_curves.inputs.coordinates)):
        assert isinstance(leaf, np.ndarray | np.generic | str | int | float | None)
        assert not np.shares_memory(leaf, X)
