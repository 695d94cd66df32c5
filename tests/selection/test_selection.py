import numpy as np
import pytest

import fsfir
from fsfir import FSFIR, RegularizedFSIR, subspace_distance
from fsfir.datasets import MODELS, load_tecator, make_model


def compute_error(reducer, model):
    return subspace_distance(reducer.fit(model.data, model.target).directions_, model.directions)


@pytest.mark.parametrize("name", MODELS)
def test_default_finds_the_dimension(name):
    model = make_model(name, 1200, n_points=40)
    assert FSFIR().fit(model.data, model.target).n_directions_ == len(model.directions)


@pytest.mark.parametrize("name", [name for name in MODELS if name != "symmetric"])
def test_automatic_truncation_is_near_the_best(name):
    models = [make_model(name, 2000, n_points=64, random_state=seed) for seed in range(5)]
    d = len(models[0].directions)
    means = {
        m: np.mean(
            [compute_error(FSFIR(d, truncation=m, shrinkage=None), model) for model in models]
        )
        for m in ("auto", 2, 3, 6, 9, 14)
    }
    assert means["auto"] < 1.35 * min(means.values())


@pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
@pytest.mark.parametrize("kind", ["normal", "lognormal", "classes"])
def test_false_positive_rate_on_noise_is_low(kind):
    rng = np.random.default_rng(0)
    false_positive_count = 0
    for _ in range(40):
        X = rng.normal(size=(60, 20)).cumsum(axis=1)
        noise = rng.normal(size=60)
        y = {"normal": noise, "lognormal": np.exp(noise), "classes": noise > 0}[kind]
        false_positive_count += FSFIR().fit(X, y).dependence_found_
    assert false_positive_count <= 4  # the 95th percentile at a true rate of 5%


def test_dependence_of_the_curves_amplitude_on_the_response_is_found():
    rng = np.random.default_rng(0)
    y = rng.normal(size=150)
    assert (
        FSFIR().fit(rng.normal(size=(150, 20)).cumsum(axis=1) * np.exp(y[:, None]), y).pvalue_
        < 1e-3
    )


def test_missing_dependence_is_reported_everywhere():
    rng = np.random.default_rng(0)
    with pytest.warns(fsfir.NoDependenceWarning):
        fit = FSFIR().fit(rng.normal(size=(100, 8)), rng.normal(size=100))
    assert (fit.n_directions_, fit.dependence_found_) == (1, False)
    assert "No dependence" in str(fit.summary())
    assert "No dependence" in fit.plot().get_suptitle()


@pytest.mark.parametrize("rule", ["auto", "cv"])
def test_spectra_reach_their_late_components(rule):
    fit = FSFIR(truncation=rule).fit(*load_tecator(return_X_y=True))
    assert 12 <= fit.truncation_ <= 35
    path = fit.path_.to_frame()
    assert path.index[path["chosen"]].tolist() == [fit.truncation_]
    assert ("extended" in str(fit.summary())) == (rule == "cv")


def test_a_clear_second_component_is_kept_though_its_variance_is_small():
    sundays = fsfir.datasets.load_bike_sharing(weekdays="Sunday", return_X_y=True)
    assert FSFIR(shrinkage=None, sampling="independent").fit(*sundays).truncation_ > 1


def test_skewed_curves_do_not_add_a_direction():
    for seed in range(3):
        X, y = make_model("M1", 5000, gaussian=False, random_state=seed, return_X_y=True)
        assert FSFIR().fit(X, y).n_directions_ == 1


def test_truncation_by_proportion_of_variance():
    X, y = make_model("M1", 300, return_X_y=True)
    singular_values = np.linalg.svd((X - X.mean()).data_matrix[:, :, 0], compute_uv=False)
    expected = 1 + np.argmax(np.cumsum(singular_values**2) / np.sum(singular_values**2) >= 0.95)
    assert FSFIR(truncation=0.95).fit(X, y).truncation_ == expected


def test_truncation_at_its_limit_is_flagged():
    X = np.random.default_rng(0).normal(size=(24, 12)) * 0.5 ** np.arange(12)
    fit = FSFIR(1, shrinkage=None).fit(X, X[:, :6] @ 2.0 ** np.arange(6))
    assert fit.truncation_ == 6
    assert fit.reduction_.choice.is_truncation_at_limit


def test_the_automatic_ridge_is_near_the_best():
    model = make_model("M1", 3000)
    best = min(
        compute_error(RegularizedFSIR(1, ridge=ridge), model) for ridge in np.geomspace(0.01, 1, 7)
    )
    assert compute_error(RegularizedFSIR(1), model) < 1.2 * best
