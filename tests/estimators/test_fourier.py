import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.utils.estimator_checks import (
    check_estimator,
    check_sample_weight_equivalence_on_dense_data,
)

from fsfir import FSFIR, FourierSDR, subspace_distance
from fsfir.datasets import make_model
from fsfir.exceptions import NoDependenceWarning


def compute_error(estimator, model, target=None):
    fit = estimator.fit(model.data, model.target if target is None else target)
    return subspace_distance(fit.directions_, model.directions)


def make_two_symmetric_indices(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 8))
    truth = np.linalg.qr(rng.standard_normal((8, 2)))[0]
    u, v = (X @ truth).T
    return X, np.cos(2 * u) + v**2 + 0.2 * rng.standard_normal(n), truth


@pytest.mark.parametrize(("scheme", "limit"), [("profiled", 0.04), ("alternating", 0.1)])
def test_recovers_directions_of_a_symmetric_link(scheme, limit):
    X, y, truth = make_two_symmetric_indices(500)
    fit = FourierSDR(2, truncation=8, scheme=scheme, n_rounds=25).fit(X, y)
    assert subspace_distance(fit.directions_.data_matrix[..., 0].T, truth) < limit


def test_refines_fsfir_on_curves():
    model = make_model("ratio", 1000)
    assert (
        compute_error(FourierSDR(2, truncation=12), model)
        < compute_error(FSFIR(2, truncation=12), model) / 1.5
    )


@pytest.mark.parametrize("name", ["vector", "classes"])
def test_vector_and_class_responses(name):
    assert compute_error(FourierSDR(2, truncation=6), make_model(name, 1000)) < 0.3


def test_more_response_columns_than_the_network_takes():
    model = make_model("ratio", 400)
    rng = np.random.default_rng(0)
    y = model.indices**2 @ rng.standard_normal((2, 20)) + rng.standard_normal((400, 20))
    assert compute_error(FourierSDR(2, truncation=8), model, y) < 0.3


def test_contaminated_and_zero_inflated_responses():
    model = make_model("symmetric", 600)
    contaminated = np.where(np.arange(600) == 0, -9999, model.target)
    zero_inflated = np.maximum(np.abs(model.indices[:, 0]) - 1.7, 0)
    for y in (contaminated, zero_inflated):
        assert compute_error(FourierSDR(1, truncation=8), model, y) < 0.3


def test_rows_beyond_the_search_subsample_are_used():
    X, y, truth = make_two_symmetric_indices(30_000)
    fit = FourierSDR(2, truncation=8, n_units=10).fit(X, y)
    assert subspace_distance(fit.directions_.data_matrix[..., 0].T, truth) < 0.004


def test_held_out_error_selects_m_and_d_and_is_reported():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((250, 6)) * 0.6 ** np.arange(6)
    y = X[:, 0] * X[:, 2] / 0.36 + 0.1 * rng.standard_normal(250)
    fit = FourierSDR().fit(X, y)
    assert fit.n_directions_ == 2
    assert fit.truncation_ >= 3
    assert fit.path_.to_frame().loc[2, "held-out error"] > 0.5
    assert "central mean subspace" in str(fit.summary())
    assert "Direction 2" in [ax.get_title() for ax in fit.plot(fig=Figure()).axes]


def test_noise_shows_no_dependence():
    rng = np.random.default_rng(0)
    with pytest.warns(NoDependenceWarning):
        fit = FourierSDR(truncation=3).fit(rng.standard_normal((80, 5)), rng.standard_normal(80))
    assert fit.n_directions_ == 1


def test_invariance_to_order_units_threads_and_duplicates():
    X, y, _ = make_two_symmetric_indices(150)
    rng = np.random.default_rng(1)
    counts = rng.integers(0, 3, 150)
    rows = rng.permutation(np.repeat(np.arange(150), counts))
    weighted = FourierSDR(2, truncation=8, n_jobs=1).fit(X, y, counts)
    repeated = FourierSDR(2, truncation=8, n_jobs=2).fit(1e3 * X[rows] + 5, 7 * y[rows] - 2)
    assert subspace_distance(weighted.directions_, repeated.directions_) < 1e-8


def test_bands_cover_the_truth_and_are_narrow():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, 4))
    truth = np.array([1.0, 1, -1, 1])
    fit = FourierSDR(1, truncation=4).fit(X, (X @ truth) ** 2 + rng.standard_normal(200))
    bands = fit.confidence_bands(n_resamples=40)
    lower = bands.lower.data_matrix.ravel()
    upper = bands.upper.data_matrix.ravel()
    truth *= np.sign(upper[0])
    assert ((lower < truth) & (truth < upper) & (upper - lower < 0.2)).all()


@pytest.mark.parametrize(
    "options", [{"scheme": "adam"}, {"n_units": -1}, {"penalty": -5}, {"n_rounds": "x"}]
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        FourierSDR(**options).fit(*make_two_symmetric_indices(50)[:2])


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks():
    check_estimator(FourierSDR(1, truncation=0.9, n_units=2))
    check_sample_weight_equivalence_on_dense_data("FourierSDR", FourierSDR())
