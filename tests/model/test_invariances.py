"""Row order, units, class names and the thread count change no result of the default fit."""

import numpy as np
import pandas as pd
import pytest
from naive import assert_close
from simulation import BUMP, compute_index, simulate_curves

from fsfir import FSFIR, make_survival_response

pytestmark = pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
ROW_COUNT = 120


def simulate_study(kind, row_count=ROW_COUNT):
    """Return the family, and the arguments of `fit`."""
    rng = np.random.default_rng(0)
    X = simulate_curves(rng, row_count)
    age = rng.normal(size=row_count)
    latent = compute_index(X) + 0.5 * age + rng.normal(size=row_count)
    responses = {
        "vector": np.c_[latent, compute_index(X, BUMP) + rng.normal(size=row_count)],
        "multinomial": np.digitize(latent, [-0.5, 0.7]),
        "ordinal": np.digitize(latent, [-0.5, 0.7]),
        "poisson": rng.poisson(np.exp(latent / 2)),
        "cox": make_survival_response(np.ceil(5 * np.exp(-latent)), rng.random(row_count) < 0.8),
    }
    arguments = {"X": X, "y": responses.get(kind, latent), "covariates": age}
    if kind == "groups":
        arguments["groups"] = np.arange(row_count) // 4
        arguments["y"] = latent + rng.normal(size=row_count)[arguments["groups"]]
    if kind == "weights":
        arguments["sample_weight"] = rng.uniform(0.2, 3, row_count)
    family = kind if kind in ("multinomial", "ordinal", "poisson", "cox") else "gaussian"
    return family, arguments


def assert_same_inference(actual, expected, tolerance=1e-5):
    assert actual.n_directions_ == expected.n_directions_
    assert np.log(actual.pvalue_) == pytest.approx(np.log(expected.pvalue_), rel=tolerance)
    assert_close(
        np.abs(actual.directions_.data_matrix), np.abs(expected.directions_.data_matrix), tolerance
    )


@pytest.mark.parametrize(
    "kind", ["weights", "groups", "vector", "multinomial", "ordinal", "poisson", "cox"]
)
def test_row_order_and_units_change_nothing(kind):
    family, arguments = simulate_study(kind)
    order = np.random.default_rng(1).permutation(ROW_COUNT)
    changed = {name: values[order] for name, values in arguments.items()}
    changed["X"] = 1e-4 * changed["X"] + 3
    changed["covariates"] = 1e3 * changed["covariates"] - 70
    response_unit = 1e5 if family == "gaussian" else 1
    if family == "gaussian":
        changed["y"] = response_unit * (changed["y"] + 20)
    if kind == "cox":
        changed["y"][changed["y"].dtype.names[1]] *= 365.25
    if kind == "weights":
        changed["sample_weight"] *= 1e3
    original = FSFIR(family=family).fit(**arguments)
    fit = FSFIR(family=family).fit(**changed)
    assert_same_inference(fit, original)
    assert_close(fit.residuals_ / response_unit, original.residuals_[order], 1e-5)
    for column in ("estimate", "std_error"):
        actual = 1e3 / response_unit * fit.covariate_effects_[column]
        assert_close(actual, original.covariate_effects_[column], 1e-4)


def test_negating_the_response_negates_the_effects():
    _, arguments = simulate_study("gaussian")
    original = FSFIR().fit(**arguments)
    negated = FSFIR().fit(**arguments | {"y": -arguments["y"]})
    assert_same_inference(negated, original, 0.02)
    assert_close(negated.fitted_values_, -original.fitted_values_, 0.02)


@pytest.mark.parametrize("names", [["z", "a"], ["m", "z", "a"]])
def test_renaming_the_classes_changes_no_pvalue(names):
    _, arguments = simulate_study("multinomial")
    codes = np.minimum(arguments["y"], len(names) - 1)
    original = FSFIR().fit(**arguments | {"y": pd.Categorical(codes)})
    renamed = FSFIR().fit(**arguments | {"y": np.array(names)[codes]})
    assert_same_inference(renamed, original)
    assert renamed.region_test(0, 0.3).pvalue == pytest.approx(original.region_test(0, 0.3).pvalue)
    X, age = arguments["X"], arguments["covariates"]
    assert_close(
        renamed.predict_proba(X, age), original.predict_proba(X, age)[:, np.argsort(names)]
    )


@pytest.mark.parametrize("kind", ["groups", "cox"])
def test_thread_count_changes_nothing_when_rows_are_summed_in_chunks(kind):
    family, arguments = simulate_study(kind, 5000)
    serial, parallel = (FSFIR(family=family, n_jobs=count).fit(**arguments) for count in (1, 2))
    assert_same_inference(parallel, serial, 1e-9)
    assert_close(parallel.fitted_values_, serial.fitted_values_, 1e-9)
