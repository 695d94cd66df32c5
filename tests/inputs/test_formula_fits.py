"""Fits by a formula, from `fit_formula` to predictions by a loaded model."""

import numpy as np
import pandas as pd
import pytest
from naive import assert_close

import fsfir

MODEL = fsfir.datasets.make_model("M1", 120, n_points=20)
RNG = np.random.default_rng(0)
INDEX = MODEL.indices[:, 0]
DATA = pd.DataFrame({"dose": RNG.uniform(1, 9, 120), "site": RNG.choice(list("abc"), 120)})
DATA["curve"] = MODEL.data
DATA["y"] = MODEL.target + np.log(DATA["dose"])
DATA["count"] = RNG.poisson(DATA["dose"] * np.exp(INDEX))
DATA["time"] = RNG.exponential(np.exp(-2 * INDEX))
DATA["died"] = RNG.random(120) < 0.8
COVARIATES = pd.DataFrame({"log_dose": np.log(DATA["dose"]), "site": DATA["site"]})
ROWS = [7, 3, 50]
NEW_DATA = DATA[["site", "curve", "dose"]].iloc[ROWS]


def round_trip(fit, directory):
    fsfir.save(fit, directory / "model.fsfir")
    return fsfir.load(directory / "model.fsfir")


def test_reducer_reads_new_rows_by_the_formula(tmp_path):
    fit = fsfir.fit_formula("y ~ curve + np.log(dose) + site", DATA)
    plain_fit = fsfir.FSFIR().fit(MODEL.data, DATA["y"], covariates=COVARIATES)
    expected = plain_fit.predict(MODEL.data, covariates=COVARIATES)[ROWS]
    loaded = round_trip(fit, tmp_path)
    assert str(loaded.formula_) == "y ~ curve + np.log(dose) + site"
    for model in (fit, loaded):
        assert_close(model.predict(NEW_DATA), expected)
        assert_close(model.predict(MODEL.data[ROWS], DATA[["dose", "site"]].iloc[ROWS]), expected)
        assert_close(model.transform(NEW_DATA[["curve"]]), plain_fit.transform(MODEL.data)[ROWS])
    assert fit.covariate_effects_.loc["np.log(dose)", "estimate"] == pytest.approx(1, abs=0.25)
    assert fit.set_output(transform="pandas").transform(NEW_DATA).index.tolist() == ROWS


def test_curves_may_be_vectors_in_cells():
    polars = pytest.importorskip("polars")
    values = MODEL.data.data_matrix[:, :, 0]
    data = polars.DataFrame({"y": MODEL.target, "a": values[:, :10], "b": values[:, 10:]})
    fit = fsfir.fit_formula("y ~ a + b", data, fsfir.FSFIR(1, truncation=4))
    parts = {"a": values[:, :10], "b": values[:, 10:]}
    expected = fsfir.FSFIR(1, truncation=4).fit_transform(parts, MODEL.target)
    assert_close(fit.transform(data.select("b", "a")), expected)


def test_predicted_counts_are_proportional_to_the_exposure(tmp_path):
    fit = round_trip(fsfir.fit_formula("count ~ curve + offset(np.log(dose))", DATA), tmp_path)
    doubled = NEW_DATA.assign(dose=2 * NEW_DATA["dose"])
    assert_close(fit.predict(doubled), 2 * fit.predict(NEW_DATA))
    with pytest.raises(ValueError, match=r"lack the columns \['dose'"):
        fit.predict(NEW_DATA[["curve"]])


def test_survival_formula_equals_the_plain_fit(tmp_path):
    fit = fsfir.fit_formula("Surv(time, died) ~ curve + np.log(dose) + site", DATA)
    y = fsfir.make_survival_response(DATA["time"], DATA["died"])
    plain_fit = fsfir.FSFIR().fit(MODEL.data, y, covariates=COVARIATES)
    expected = plain_fit.predict_survival(MODEL.data, [0.5, 2], covariates=COVARIATES)[ROWS]
    assert_close(round_trip(fit, tmp_path).predict_survival(NEW_DATA, [0.5, 2]), expected)


@pytest.mark.parametrize(
    ("response", "y", "predictor"),
    [
        ("y", DATA["y"], fsfir.SDRRegressor(cv=3)),
        ("I(y > 1)", DATA["y"] > 1, fsfir.SDRClassifier(cv=3)),
    ],
    ids=["regressor", "classifier"],
)
def test_predictor_reads_new_rows_by_the_formula(response, y, predictor, tmp_path):
    fit = fsfir.fit_formula(f"{response} ~ curve + np.log(dose) + site", DATA, predictor)
    expected = predictor.fit(MODEL.data, y, covariates=COVARIATES).predict(MODEL.data, COVARIATES)
    loaded = round_trip(fit, tmp_path)
    np.testing.assert_allclose(loaded.predict(NEW_DATA), expected[ROWS])
    assert_close(loaded.reducer_.transform(NEW_DATA), fit.reducer_.transform(NEW_DATA))
    assert fit.score(DATA, y) == pytest.approx(
        predictor.score(MODEL.data, y, covariates=COVARIATES)
    )
