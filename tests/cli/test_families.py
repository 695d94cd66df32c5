"""Families, offsets, periods and the outlier policy, compared with the library's results."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fsfir

pytestmark = pytest.mark.usefixtures("skip_rendering")

FIT = "fit data.csv --response"


def read_table(path):
    return pd.read_csv(path, index_col=0)


@pytest.fixture
def outcomes(table):
    """`table` with survival times, counts and grades that depend on the curves."""
    rng = np.random.default_rng(0)
    index = (table["fat"] - table["fat"].mean()) / table["fat"].std()
    log_exposure = rng.uniform(0, 2, 60)
    table = table.assign(
        months=rng.exponential(10 * np.exp(-1.5 * index)),
        died=rng.random(60) < 0.8,
        log_exposure=log_exposure,
        cases=rng.poisson(np.exp(1 + 0.7 * index + log_exposure)),
        grade=np.array([2, 5, 10])[np.digitize(index + rng.normal(0, 0.4, 60), [-0.5, 0.5])],
    )
    table.to_csv("data.csv")
    return table


def test_survival(outcomes, run_command):
    run_command(FIT, "months --event died --covariates batch --predict data.csv --save -o out")
    run_command("predict out data.csv --times 2 10 -o later")
    curves = outcomes.iloc[:, :12]
    covariates = outcomes[["batch"]]
    response = fsfir.make_survival_response(outcomes["months"], outcomes["died"])
    fit = fsfir.FSFIR().fit(curves, response, covariates=covariates)
    log_hazards = fit.predict(curves, covariates)
    expected = np.c_[log_hazards, fit.predict_survival(curves, [2, 10], covariates)]
    predictions = read_table("later/predictions.csv")
    assert list(predictions) == ["log relative hazard", "survival at 2", "survival at 10"]
    assert_allclose(predictions, expected, atol=1e-5)
    assert read_table("out/predictions.csv").shape == (60, 4)
    assert log_hazards.std() > 0
    times = outcomes["months"].to_numpy()
    is_comparable = (times[:, None] < times) & outcomes[["died"]].to_numpy()
    concordance = (log_hazards[:, None] > log_hazards)[is_comparable].mean()
    expected_metrics = [[60, outcomes["died"].sum(), concordance]]
    assert_allclose(read_table("later/validation.csv"), expected_metrics, atol=1e-3)


def test_counts_with_an_offset(outcomes, run_command):
    run_command(
        FIT, "cases --family poisson --offset log_exposure --covariates batch --save -o out"
    )
    run_command("predict out data.csv -o later")
    curves = outcomes.iloc[:, :12]
    arguments = {"covariates": outcomes[["batch"]], "offset": outcomes["log_exposure"]}
    fit = fsfir.FSFIR(family="poisson").fit(curves, outcomes["cases"], **arguments)
    predicted = fit.predict(curves, **arguments)
    assert_allclose(read_table("later/predictions.csv")["predicted cases"], predicted, rtol=1e-5)
    rmse = np.sqrt(np.mean((predicted - outcomes["cases"]) ** 2))
    assert_allclose(read_table("later/validation.csv")["RMSE"], rmse, rtol=1e-5)
    fitted = read_table("out/fitted.csv")
    assert list(fitted) == ["fitted cases", "residual cases"]
    assert_allclose(fitted, np.c_[fit.fitted_values_, fit.residuals_], atol=1e-4)
    assert_allclose(pd.read_csv("out/link.csv"), fit.evaluate_link(), atol=1e-4)
    effects = read_table("out/effects.csv")["estimate"]
    assert list(effects.index) == ["index 1", "batch"]
    expected = [*fit.index_effects_["estimate"], *fit.covariate_effects_["estimate"]]
    assert_allclose(effects, expected, atol=1e-5)


def test_ordinal_codes_are_in_numeric_order(outcomes, run_command):
    run_command(FIT, "grade --family ordinal --save -o out")
    run_command("predict out data.csv -o later")
    fit = fsfir.FSFIR(family="ordinal").fit(outcomes.iloc[:, :12], outcomes["grade"])
    probabilities = read_table("later/predictions.csv")[["P(2)", "P(5)", "P(10)"]]
    assert_allclose(probabilities, fit.predict_proba(outcomes.iloc[:, :12]), atol=1e-5)
    assert read_table("later/validation.csv").to_numpy().sum() == 60


def test_period_and_outliers_reach_both_models(table, run_command):
    table.iloc[7, 3] = -9999
    table.to_csv("data.csv")
    run_command(FIT, "fat -m 3 -d 1 --period 24 --outliers keep --save -o out")
    assert "set aside" not in read_table("out/indices.csv")
    for reduction in (False, True):
        model = fsfir.load("out/model.fsfir", reduction=reduction)
        assert (model.period, model.outliers) == (24, "keep")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("months --family cox", "--response TIME --event STATUS"),
        ("months --event died --family poisson", "--event is for --family cox"),
        ("months --event kind", "'kind' has"),
        ("months --event grade", "'grade') must be 1 or True"),
        ("months --event months", "twice"),
        ("fat --event died", "cannot be negative"),
        ("kind --family ordinal", "numeric codes, in order"),
        ("grade --family ordinal --classes", "unordered labels"),
        ("cases --family poisson --offset kind", "--offset 'kind' must be numeric"),
        ("fat --times 3", "--times needs --event"),
        ("fat --period 0", "period"),
    ],
)
def test_invalid_options(outcomes, run_failing_command, options, message):
    assert message in run_failing_command(FIT, options)


@pytest.mark.parametrize(
    ("response", "headers"),
    [
        ("kind", ["fitted P(pork)", "residual kind"]),
        ("fat months", ["fitted fat", "fitted months", "residual fat", "residual months"]),
        (
            "grade --family multinomial",
            [f"{prefix} P({label})" for prefix in ("fitted", "residual") for label in (10, 2, 5)],
        ),
    ],
)
def test_tables_of_classes_and_of_several_responses(outcomes, run_command, response, headers):
    run_command(FIT, response, "-d 1 --covariates batch -o out")
    assert list(read_table("out/fitted.csv")) == headers
    effects = pd.read_csv("out/effects.csv")
    assert set(effects["term"]) == {"index 1", "batch"}
    link = pd.read_csv("out/link.csv")
    assert ("response" in effects) == ("response" in link) == (len(headers) > 2)
    assert link["estimate"].between(link["lower"], link["upper"]).all()
