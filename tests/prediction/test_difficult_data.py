"""Data that invite a wrong result under the default settings."""

import numpy as np
import pandas as pd
import pytest
from skfda import FDataGrid
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import get_scorer, root_mean_squared_error
from sklearn.model_selection import PredefinedSplit
from sklearn.svm import SVC

from fsfir import FSFIR, SDRClassifier, SDRRegressor
from fsfir.datasets import load_tecator
from fsfir.exceptions import WildCurveWarning


def make_sample(n, seed=0):
    """Curves, a standardized index of expected, and the generator."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 20)).cumsum(axis=1)
    index = X[:, 5:10].mean(axis=1)
    return X, index / index.std(), rng


def make_linear_model(kind=SDRRegressor, **options):
    return kind(FSFIR(1, truncation=4), "linear", **options)


def is_covered(model, X, y):
    lower, upper = model.predict_interval(X).T
    return (lower <= y) & (y <= upper)


def test_categories_out_of_sorted_order_are_compatible_with_scikit_learn():
    X, index, rng = make_sample(300)
    y = pd.cut(
        pd.Series(index + 0.5 * rng.standard_normal(300)), [-9, 0, 9], labels=["low", "high"]
    )
    model = make_linear_model(SDRClassifier).fit(X[:150], y[:150])
    assert list(model.classes_) == ["high", "low"]
    assert get_scorer("roc_auc")(model, X[150:], y[150:]) > 0.85
    assert (
        CalibratedClassifierCV(make_linear_model(SDRClassifier), cv=2).fit(X, y).score(X, y) > 0.8
    )


@pytest.mark.parametrize(("code", "count"), [(-9999, 1), (9999, 4)])
def test_sentinel_responses_are_excluded(code, count):
    X, index, rng = make_sample(600)
    y = index + 0.3 * rng.standard_normal(600)
    y[:count] = code
    with pytest.warns(UserWarning, match="rows? 0.* excluded"):
        model = SDRRegressor().fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.88
    assert list(model.outliers_) == list(range(count))
    assert model.residuals_[0] == pytest.approx(code, abs=5)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["skewed", "rare counts", "large but predictable"])
def test_large_responses_that_are_real_are_fitted(kind):
    X, index, rng = make_sample(200)
    top = np.argsort(index)[-4:]
    if kind == "skewed":
        y = np.exp(2 * index + 0.3 * rng.standard_normal(200))
    elif kind == "rare counts":
        y = rng.poisson(np.where(index >= index[top[0]], 80, 0.4))
    else:
        y = index + 100 * (index >= index[top[0]])
    fitted = SDRRegressor().fit(X, y).fitted_values_
    assert fitted[top].mean() > y[top].mean() / 3


def test_gross_outlier_curves_are_excluded():
    X, index, rng = make_sample(600)
    y = index + 0.3 * rng.standard_normal(600)
    X[3, 7], X[11] = -9999, 1000 * X[11]
    with pytest.warns(WildCurveWarning):
        model = SDRRegressor().fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.88
    assert list(np.flatnonzero(np.isnan(model.held_out_predictions_))) == [3, 11]
    assert "Excluded" in str(model.summary())


def test_intervals_cover_the_largest_counts():
    proportions = []
    for seed in range(4):
        X, index, rng = make_sample(3200, seed)
        y = rng.poisson(np.exp(1 + index))
        model = SDRRegressor(FSFIR(1, truncation=6), "gp").fit(X[:200], y[:200])
        largest = 200 + np.argsort(model.predict(X[200:]))[-300:]
        proportions.append(is_covered(model, X[largest], y[largest]).mean())
    assert 0.83 < np.mean(proportions) < 0.97


@pytest.fixture(scope="module")
def tecator_fit():
    data = load_tecator()
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~data.table["duplicate"]))
    X = pd.DataFrame(data.data.data_matrix[rows, :, 0], columns=data.data.grid_points[0])
    y = np.asarray(data.target)[rows]
    return SDRRegressor().fit(X[:120], y[:120]), X[120:], y[120:]


@pytest.mark.parametrize("missing", [slice(10, 90), slice(20, None)], ids=str)
def test_intervals_include_the_imputation_error(tecator_fit, missing):
    model, X, y = tecator_fit
    incomplete = X.copy()
    incomplete.iloc[:, missing] = np.nan
    assert is_covered(model, incomplete, y).mean() > 0.78
    half_width = np.diff(model.predict_interval(incomplete)).mean() / 2
    assert half_width < 3 * root_mean_squared_error(y, model.predict(incomplete))
    table = model.novelty(incomplete)
    assert table["unusual"].all()
    np.testing.assert_allclose(table["missing"], 0.8)


def test_absent_columns_are_missing_values(tecator_fit):
    model, X, y = tecator_fit
    incomplete = X.copy()
    incomplete.iloc[:, 30:50] = np.nan
    absent = incomplete.dropna(axis=1)
    assert root_mean_squared_error(y, model.predict(absent)) < 1.5
    np.testing.assert_allclose(
        model.predict_interval(absent), model.predict_interval(incomplete), 1e-6
    )


def test_probabilities_stay_calibrated_when_the_informative_subinterval_is_missing():
    X, index, _ = make_sample(300)
    model = SDRClassifier().fit(X[:150], index[:150] > 0)
    X[150:, 1:] = np.nan
    confidence = model.predict_proba(X[150:]).max(axis=1).mean()
    assert confidence == pytest.approx(model.score(X[150:], index[150:] > 0), abs=0.1)


def test_intervals_widen_for_remote_curves():
    X, index, rng = make_sample(200)
    model = make_linear_model().fit(X, index + rng.standard_normal(200))
    weights = model.coef_.data_matrix[0, :, 0]
    orthogonal_change = rng.standard_normal(20)
    orthogonal_change -= (
        weights * (weights @ orthogonal_change) / (weights @ weights)
    )  # leaves the prediction as it is
    widths = np.diff(model.predict_interval(X[0] + np.outer([0, 3, 10], orthogonal_change)))[:, 0]
    assert widths[0] < widths[1] < widths[2] > 1.5 * widths[0]


def test_intervals_widen_where_the_learners_disagree(tecator_fit):
    model, X, y = tecator_fit
    spiked = X.copy()
    spiked.iloc[:, 40] += 0.01
    assert root_mean_squared_error(y, model.predict(spiked)) > 1  # twice the clean error
    assert is_covered(model, spiked, y).mean() > 0.85
    assert model.novelty(spiked)["unusual"].mean() > 0.9
    assert model.novelty(X)["unusual"].mean() < 0.1


def test_a_link_that_scores_pairs_of_classes():
    X, index, _ = make_sample(400)
    y = np.digitize(index, [-0.5, 0.5])
    link = SVC(decision_function_shape="ovo")
    model = SDRClassifier(FSFIR(1, truncation=6), link).fit(X[:200], y[:200])
    assert model.score(X[200:], y[200:]) > 0.85


def test_predefined_splits_index_rows_of_zero_weight_too():
    X, y, _ = make_sample(90)
    fold, retained = np.arange(90) % 3, np.arange(90) % 7 > 0
    weighted = make_linear_model(cv=PredefinedSplit(fold)).fit(X, y, sample_weight=1.0 * retained)
    dropped = make_linear_model(cv=PredefinedSplit(fold[retained])).fit(X[retained], y[retained])
    pd.testing.assert_frame_equal(weighted.held_out_error_, dropped.held_out_error_)
    with pytest.raises(ValueError, match="cv has a split"):
        make_linear_model(cv=PredefinedSplit(fold)).fit(X[retained], y[retained])


@pytest.mark.parametrize("day", [1, 24, 1440])
def test_a_curves_error_is_in_its_own_units(day):
    X, index, rng = make_sample(200)
    grid = np.linspace(0, 1, 25)
    y = np.outer(index, 10 * grid) + 3 * rng.standard_normal((200, 25))
    errors = make_linear_model().fit(X, FDataGrid(y, day * grid)).held_out_error_.iloc[0]
    assert errors["RMSE"] == pytest.approx(3, rel=0.1)
    assert errors["mean absolute error"] == pytest.approx(3 * (2 / np.pi) ** 0.5, rel=0.1)


def test_result_is_invariant_to_the_scale_of_the_weights():
    X, y, rng = make_sample(60)
    y, weights = y + rng.standard_normal(60), rng.uniform(1, 3, 60)
    one, other = (make_linear_model().fit(X, y, sample_weight=k * weights) for k in (1, 1000))
    np.testing.assert_allclose(one.predict_interval(X), other.predict_interval(X))
