import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from matplotlib.figure import Figure
from skfda import FDataGrid
from sklearn.decomposition import PCA
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, LeaveOneOut, TimeSeriesSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC, SVR
from sklearn.utils.estimator_checks import (
    check_estimator,
    check_sample_weight_equivalence_on_dense_data,
)

from fsfir import FSFIR, FourierSDR, RegularizedFSIR, SDRClassifier, SDRRegressor, TruncatedFSIR
from fsfir.datasets import load_tecator, make_model


def simulate_model(name="M1", n=300, **options):
    return make_model(name, n, n_points=32, return_X_y=True, **options)


def make_linear_model(kind=SDRRegressor, **options):
    return kind(FSFIR(1, truncation=4), "linear", **options)


def compute_rmse(predicted, observed):
    return np.sqrt(np.mean((predicted - np.asarray(observed)) ** 2))


def test_fat_from_raw_spectra():
    data = load_tecator()
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~data.table["duplicate"]))
    X, y = data.data[rows], np.asarray(data.target)[rows]
    model = SDRRegressor().fit(X[:150], y[:150])
    assert compute_rmse(model.predict(X[150:]), y[150:]) < 0.8  # tuned PLS gives 2.6
    expected = FSFIR().fit(X[:150], y[:150]).transform(X)
    np.testing.assert_allclose(model.reducer_.transform(X), expected)
    np.testing.assert_allclose(model.fitted_values_ + model.residuals_, y[:150])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


def test_small_noisy_data_fall_back_to_the_mean():
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((535, 20)), rng.standard_normal(535)
    assert compute_rmse(SDRRegressor().fit(X[:35], y[:35]).predict(X[35:]), y[35:]) < 1.12


@pytest.mark.parametrize(
    ("reducer", "link"),
    [
        (FSFIR(), "spline"),
        (FSFIR(truncation=0.7), SVR()),
        (TruncatedFSIR(n_slices=5), "gp"),
        (RegularizedFSIR(), "linear"),
        (FourierSDR(1, truncation=6, scheme="alternating", n_rounds=5), "auto"),
    ],
    ids=str,
)
def test_each_reducer_and_link_approaches_the_noise_level(reducer, link):
    X, y = simulate_model(n=1200)
    model = SDRRegressor(reducer, link, cv=3).fit(X[:200], y[:200])
    assert compute_rmse(model.predict(X[200:]), y[200:]) < 0.6
    assert type(model.reducer_) is type(reducer)


def test_coverage_and_stated_error_are_accurate_on_new_curves():
    coverage, ratios = [], []
    for seed in range(8):
        X, y = simulate_model(n=1060, random_state=seed)
        model = SDRRegressor(FSFIR(), "linear").fit(X[:60], y[:60])
        lower, upper = model.predict_interval(X[60:]).T
        coverage.append(np.mean((lower < y[60:]) & (y[60:] < upper)))
        ratios.append(
            model.held_out_error_["RMSE"].item() / compute_rmse(model.predict(X[60:]), y[60:])
        )
    assert 0.85 < np.mean(coverage) < 0.95
    assert 0.93 < np.mean(ratios) < 1.15
    with pytest.warns(UserWarning, match="at most 0.984"):
        model.predict_interval(X, level=0.999)
    with pytest.raises(ValueError, match="level"):
        model.predict_interval(X, level=90)


def test_coefficient_function_gives_the_change_in_prediction():
    X, y = simulate_model()
    model = SDRRegressor(link="linear").fit(X, y)
    products = (X.data_matrix * model.coef_.data_matrix).mean(axis=(1, 2))
    np.testing.assert_allclose(np.diff(model.predict(X)), np.diff(products), atol=1e-8)
    assert not hasattr(SDRRegressor(FSFIR(1, truncation=2)).fit(X, y), "coef_")


def test_vector_response_in_different_units_keeps_its_labels():
    X, y = simulate_model("vector")
    labels = [f"s{k}" for k in range(len(y))]
    frame, y = pd.DataFrame(X.data_matrix[..., 0], labels), pd.DataFrame(y * [1e6, 1, 1], labels)
    model = SDRRegressor(FSFIR(truncation=6)).fit(frame, y.iloc[::-1])
    assert (model.held_out_error_["R2"].iloc[:2] > 0.7).all()
    assert model.predict_interval(frame).shape == (300, 3, 2)
    assert list(model.residuals_.index) == list(model.novelty(frame).index) == labels
    assert model.score(frame, y.iloc[::-1]) == model.score(frame, y)
    assert len(model.plot(fig=Figure()).axes) == 10


def test_curve_response():
    data, grid = make_model("ratio", 200, n_points=32), np.linspace(0, 2, 12) ** 2
    noise = 0.1 * np.random.default_rng(0).standard_normal((200, 12))
    y = FDataGrid(data.indices @ [np.sin(grid), grid / 2] + noise, grid)
    model = SDRRegressor(FourierSDR(2, truncation=16)).fit(data.data[:150], y[:150])
    assert model.score(data.data[150:], y[150:]) > 0.85
    lower, upper = np.moveaxis(model.predict_interval(data.data[150:]), -1, 0)
    observed = y[150:].data_matrix[..., 0]
    assert 0.8 < np.mean((lower < observed) & (observed < upper)) < 0.97


@pytest.mark.parametrize("reducer", [FSFIR(1, truncation=6), FourierSDR(2, truncation=6)], ids=str)
def test_covariates_that_also_shift_the_curves(reducer):
    rng = np.random.default_rng(0)
    site = rng.choice(["a", "b"], 600)
    X = rng.standard_normal((600, 6)) + 1.0 * (site == "b")[:, None]
    y = 2 * np.tanh(X[:, 0] + X[:, 1]) + (site == "b") + 0.1 * rng.standard_normal(600)
    table = pd.DataFrame({"site": site})
    model = SDRRegressor(reducer).fit(X[:300], y[:300], covariates=table[:300])
    assert compute_rmse(model.predict(X[300:], table[300:]), y[300:]) < 0.2
    with pytest.raises(ValueError, match="covariates"):
        model.predict(X)


def test_metadata_routing():
    X, y = simulate_model()
    age = np.random.default_rng(0).standard_normal((300, 1))
    with sklearn.config_context(enable_metadata_routing=True):
        model = (
            make_linear_model().set_fit_request(covariates=True).set_score_request(covariates=True)
        )
        assert cross_val_score(model, X, y + 5 * age[:, 0], params={"covariates": age}).min() > 0.95


def test_missing_values_and_smoothing():
    X, y = simulate_model("M3", 400, noise_variance=0.001)
    values = X.data_matrix[..., 0].copy()
    values[np.random.default_rng(0).random(values.shape) < 0.2] = np.nan
    model = make_linear_model(smoother="auto").fit(values[:200], y[:200])
    assert model.score(values[200:], y[200:]) > 0.9
    assert "Imputed" in str(model.summary())


def test_groups_and_duplicates_do_not_leak_between_folds():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(25), 4)
    X, y = rng.standard_normal((25, 40))[subject], rng.standard_normal(25)[subject]
    noisy = X + 0.01 * rng.standard_normal(X.shape)

    def compute_r2(X, cv=None, sampling="auto", **options):
        model = SDRRegressor(FSFIR(1, truncation=24), "linear", cv=cv, sampling=sampling)
        return model.fit(X, y, **options).held_out_error_["R2"].item()

    assert compute_r2(noisy, sampling="independent") > 0.5
    assert compute_r2(noisy, groups=subject) < 0.1
    assert compute_r2(noisy, GroupKFold(3), groups=subject) < 0.1
    assert compute_r2(noisy) < 0.1
    assert compute_r2(X) < 0.1


@pytest.mark.parametrize(
    ("cv", "count"),
    [(TimeSeriesSplit(3), 30), (LeaveOneOut(), 40), ([(range(25), range(25, 40))], 15)],
)
def test_any_splitter(cv, count):
    assert f"{count} rows" in str(make_linear_model(cv=cv).fit(*simulate_model(n=40)).summary())


def test_novelty_separates_score_distance_from_residual_distance():
    X, y = simulate_model("M3", 1300)
    values = X.data_matrix[..., 0]
    model, new = make_linear_model().fit(values[:300], y[:300]), values[300:]
    table, pca = model.novelty(new), PCA(4).fit(values[:300])
    residuals = new - pca.inverse_transform(pca.transform(new))
    t2 = (pca.transform(new) ** 2 / pca.explained_variance_).sum(axis=1) * 300 / 299
    np.testing.assert_allclose(table[["t2", "residual"]].T, [t2, (residuals**2).mean(axis=1)])
    assert table["unusual"].mean() < 0.05
    far, spiked = model.novelty(np.array([30 * pca.components_[0], 5 * np.eye(32)[9]])).iloc
    assert far["t2_pvalue"] < 0.01 < far["residual_pvalue"]
    assert spiked["residual_pvalue"] < 0.01 < spiked["t2_pvalue"]


def test_result_is_independent_of_n_jobs():
    X, y = simulate_model("ratio", 520)
    one, two = (SDRRegressor(FourierSDR(2, truncation=5), cv=2, n_jobs=n) for n in (1, 2))
    np.testing.assert_array_equal(one.fit(X, y).predict(X), two.fit(X, y).predict(X))


@pytest.mark.parametrize(
    "link", ["auto", "logistic", "spline", SVC(), KNeighborsClassifier(25)], ids=str
)
def test_probabilities_are_calibrated(link):
    X, y = simulate_model("classes", 3300)
    model = SDRClassifier(FSFIR(truncation=6), link).fit(X[:300], y[:300])
    probabilities = model.predict_proba(X[300:])
    assert log_loss(y[300:], probabilities) < 0.8  # guessing gives 1.1
    assert probabilities.max(axis=1).mean() == pytest.approx(
        model.score(X[300:], y[300:]), abs=0.06
    )


def test_classes_with_the_same_mean_curve():
    X, y = simulate_model("symmetric", 800, noise_variance=0.01)
    model = SDRClassifier(cv=3).fit(X[:200], y[:200] > 0.5)
    assert model.score(X[200:], y[200:] > 0.5) > 0.8
    assert len(model.plot(fig=Figure()).axes) == 4


def test_a_class_with_one_member():
    X, y = simulate_model("classes", 38)
    y[0] = "z"
    probabilities = SDRClassifier().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), np.ones(38))


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (SDRRegressor(reducer="pls"), False, "reducer must"),
        (SDRRegressor(link="logistic"), False, "link must"),
        (SDRRegressor(link=SVC()), False, "regressor"),
        (SDRRegressor(FSFIR(3, truncation=2)), False, "exceeds"),
        (SDRRegressor(cv=1), False, "cv must"),
        (SDRRegressor(cv=[(range(30), range(20, 40))]), False, "also training rows"),
        (SDRRegressor(), True, "SDRClassifier"),
        (SDRClassifier(), False, "continuous"),
    ],
)
def test_bad_input_names_its_cause(model, labels, message):
    X, y = simulate_model(n=40)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y > 0 if labels else y)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [SDRRegressor, SDRClassifier])
def test_scikit_learn_checks(kind):
    check_estimator(kind(FSFIR(), "linear"))
    check_sample_weight_equivalence_on_dense_data(kind.__name__, kind())
