"""The predictions of reducers, and their errors for invalid arguments."""

import numpy as np
import pandas as pd
import pytest
from naive import assert_close
from simulation import GRID, compute_index, simulate_curves
from skfda import FDataGrid
from sklearn.exceptions import NotFittedError

from fsfir import FSAVE, FSFIR, FourierSDR, RegularizedFSIR, TruncatedFSIR, make_survival_response

RNG = np.random.default_rng(0)
X = simulate_curves(RNG, 200)
INDEX = compute_index(X)
Y = INDEX + 0.2 * RNG.normal(size=200)
TABLE = pd.DataFrame({"age": RNG.normal(size=200), "site": RNG.choice(["a", "b"], 200)})
TIMES = RNG.exponential(np.exp(-INDEX))


@pytest.fixture(scope="module")
def fits():
    return {
        "plain": FSFIR().fit(X, Y),
        "two directions": FSFIR(2).fit(X, Y),
        "covariates": FSFIR().fit(X, Y, covariates=TABLE),
        "offset": FSFIR().fit(X, Y + TABLE["age"], offset=TABLE["age"]),
        "classes": FSFIR().fit(X, np.where(Y > 0, "high", "low")),
        "survival": FSFIR().fit(X, make_survival_response(TIMES, np.arange(200) % 4 > 0)),
    }


@pytest.mark.parametrize(
    "reducer",
    [
        FSFIR(shrinkage=None),
        TruncatedFSIR(),
        RegularizedFSIR(),
        FSAVE(),
        FourierSDR(1, truncation=5),
    ],
    ids=lambda reducer: type(reducer).__name__,
)
def test_every_reducer_predicts_through_a_nonlinear_link(reducer):
    signal = 3 * np.tanh(INDEX) + TABLE["age"]
    y = signal + Y - INDEX
    fit = reducer.fit(X[:150], y[:150], covariates=TABLE[:150])
    assert_close(fit.predict(X[:150], TABLE[:150]), fit.fitted_values_, 1e-6)
    assert np.std(fit.predict(X[150:], TABLE[150:]) - signal[150:]) < 0.2 * signal.std()


def test_vector_and_curve_responses_keep_their_shapes_and_units():
    signal = np.outer(INDEX, 1 + GRID[:8]) + 10 * GRID[:8]
    y = signal + 0.1 * np.random.default_rng(1).normal(size=signal.shape)
    assert_close(
        FSFIR().fit(X, y[:, :3] * [1, 1e4, -1]).predict(X) / [1, 1e4, -1], signal[:, :3], 0.05
    )
    predicted = FSFIR().fit(X, FDataGrid(y, GRID[:8])).predict(X)
    assert_close(predicted.data_matrix[..., 0], signal, 0.05)


def test_prediction_of_a_row_does_not_depend_on_the_other_rows(fits):
    fit = fits["covariates"]
    assert_close(fit.predict(X[7:8], TABLE[7:8]), fit.predict(X, TABLE)[7:8])


def test_survival_curves_fall_from_one_and_follow_the_hazard(fits):
    fit = fits["survival"]
    survival = fit.predict_survival(X, [0, 0.5, 2, TIMES.max(), np.inf])
    assert (survival[:, 0] == 1).all()
    assert (np.diff(survival, axis=1) <= 0).all()
    np.testing.assert_array_equal(survival[:, -1], survival[:, -2])
    assert np.ptp(np.log(-np.log(survival[:, 1])) - fit.predict(X)) < 1e-9
    np.testing.assert_array_equal(fit.predict_survival(X, 0.5), survival[:, 1:2])


INVALID_CALLS = [
    ("plain", "predict", (X[:, :5],), "features|points"),
    ("plain", "predict", (np.full((1, 24), np.inf),), "infin"),
    ("plain", "predict", (X, TABLE), "covariates"),
    ("plain", "predict", (X, None, np.zeros(200)), "no offset"),
    ("covariates", "predict", (X,), "covariates"),
    ("covariates", "predict", (X, TABLE[:9]), "covariates"),
    ("covariates", "predict", (X, TABLE[["age"]]), "site"),
    ("covariates", "predict", (X, TABLE.assign(site="c")), "site"),
    ("covariates", "predict", (X, TABLE.assign(age=np.nan)), "age"),
    ("offset", "predict", (X,), "offset="),
    ("offset", "predict", (X, None, np.zeros(9)), "offset"),
    ("offset", "predict", (X, None, np.full(200, np.nan)), "offset"),
    ("plain", "predict_survival", (X, 1.0), "family='gaussian'"),
    ("survival", "predict_survival", (X, [1, -2]), "times.*-2"),
    ("survival", "predict_survival", (X, [1, np.nan]), "times"),
    ("survival", "predict_survival", (X, "soon"), "times"),
    ("survival", "predict_survival", (X, np.ones((200, 2))), "times"),
    ("plain", "evaluate_link", ([0, np.nan],), "indices"),
    ("plain", "evaluate_link", (["low"],), "indices"),
    ("plain", "evaluate_link", ([],), "indices"),
    ("plain", "evaluate_link", (np.ones((3, 2)),), "indices"),
    ("two directions", "evaluate_link", ([0, 1, 2],), "indices.*2 directions"),
    ("plain", "evaluate_link", (None, 95), "level.*95"),
]


@pytest.mark.parametrize(("name", "method", "arguments", "message"), INVALID_CALLS)
def test_invalid_arguments_are_named(fits, name, method, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(fits[name], method)(*arguments)


def test_attributes_exist_only_for_their_kind_of_fit(fits):
    attributes = {
        "predict_proba": "classes",
        "classes_": "classes",
        "concordance_": "survival",
        "covariate_effects_": "covariates",
    }
    for attribute, expected in attributes.items():
        assert [name for name, fit in fits.items() if hasattr(fit, attribute)] == [expected]


@pytest.mark.parametrize(
    ("method", "arguments"),
    [("predict", (X,)), ("predict_survival", (X, 1)), ("evaluate_link", ())],
)
def test_unfitted_reducer_is_refused(method, arguments):
    with pytest.raises(NotFittedError):
        getattr(FSFIR(), method)(*arguments)
