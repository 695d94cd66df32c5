import numpy as np
import pytest
from naive import assert_close
from sklearn.utils.estimator_checks import check_estimator
from statsmodels.regression.dimred import SlicedAverageVarianceEstimation

from fsfir import FSAVE, SDRClassifier, SDRRegressor, subspace_distance
from fsfir.datasets import make_model

pytestmark = pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")


def test_equals_statsmodels_on_the_same_scores_and_slices():
    X, y = make_model("symmetric", 600, n_points=40, return_X_y=True)
    fit = FSAVE(2, truncation=6, n_slices=4).fit(X, y)
    scores = fit.fpca_.transform(X)
    expected = SlicedAverageVarianceEstimation(y, scores).fit(slice_n=150)
    assert_close(fit.eigenvalues_, expected.eigs / 150)
    assert subspace_distance(fit.transform(X), scores @ expected.params[:, :2]) < 1e-8


def test_selects_m_and_d():
    for seed in range(3):
        model = make_model("symmetric", 2000, random_state=seed)
        fit = FSAVE().fit(model.data, model.target)
        assert subspace_distance(fit.directions_, model.directions) < 0.25
    X = np.random.default_rng(0).normal(size=(2000, 12)) * 0.8 ** np.arange(12)
    fit = FSAVE().fit(X, X[:, 0] ** 2 + 4 * X[:, 3] ** 2)
    assert fit.n_directions_ == 2
    assert 4 <= fit.truncation_ <= 6


@pytest.mark.parametrize("degrees_of_freedom", [np.inf, 5])
def test_false_positive_rate_on_noise(degrees_of_freedom):
    rng = np.random.default_rng(0)
    false_positive_count = 0
    for _ in range(30):
        X = rng.normal(size=(150, 12)).cumsum(axis=1)
        X /= (
            1
            if degrees_of_freedom == np.inf
            else np.sqrt(rng.chisquare(degrees_of_freedom, (150, 1)))
        )
        false_positive_count += FSAVE().fit(X, rng.normal(size=150)).dependence_found_
    assert false_positive_count <= 4  # the 98th percentile at a true rate of 5%


def test_works_with_the_reports_and_the_predictors():
    model = make_model("symmetric", 500, n_points=32, noise_variance=0.04)
    X = model.data
    y = model.target
    fit = FSAVE().fit(X[:300], y[:300])
    assert "covariances of 5 slices" in str(fit.summary())
    assert len(fit.plot(bands=True).axes) == 4
    assert fit.check().to_frame().loc["stability", "passed"]
    assert SDRRegressor(FSAVE(), "gp").fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.85
    assert SDRClassifier(FSAVE(), "gp").fit(X[:300], y[:300] > 1).score(X[300:], y[300:] > 1) > 0.85


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_conventions():
    check_estimator(FSAVE())
