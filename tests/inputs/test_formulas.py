"""Formulas: their design matrices against formulaic's, their errors, and their storage."""

import builtins

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix
from naive import assert_close

import fsfir
from fsfir import FSFIR
from fsfir.estimators.formula import fit_formula
from fsfir.inputs.formulas import build_fit_arguments
from fsfir.inputs.new_data import as_new_data
from fsfir.inputs.sample import as_sample

MODEL = fsfir.datasets.make_model("M3", 90, n_points=20, noise_variance=0.002)
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": MODEL.target,
        "age": RNG.integers(20, 90, 90).astype(np.int8),
        "body mass": RNG.uniform(50, 90, 90),
        "site": RNG.choice(list("abc"), 90),
        "male": RNG.random(90) < 0.5,
        "stage": RNG.integers(1, 4, 90),
        "subject": np.arange(90) // 3,
    }
)
DATA = TABLE.assign(curve=pd.Series(MODEL.data), squared=pd.Series(MODEL.data * MODEL.data))
KNOTS = [40, 60]


def halve(values):
    return values / 2


def build_arguments(formula, data=DATA, groups=None):
    return build_fit_arguments(formula, data, groups, None, globals())[1]


STORABLE_TERMS = [
    "age + site + male + `body mass`",
    "np.log(`body mass`) + I(age**2 / 100) + I(age > 50) + {Q('body mass') - age}",
    "age * site * male",
    "site:male + age:C(stage)",
    "site / age + (age + `body mass`)**2",
    "C(site, Sum) * age + C(stage, contr.poly)",
    "poly(age, 3) + bs(`body mass`, df=4):male + center(stage):scale(age)",
    "cr(age, df=3) + cc(`body mass`, df=3) + bs(age, knots=KNOTS, degree=1)",
    "np.sin(2 * np.pi * age / 24) + np.where((site == 'a') | male, age, -1) + np.clip(age, 30, 60)",
    "C(np.isin(site, ['a', 'c'])) + C(stage, levels=[3, 1, 2])",
]


@pytest.mark.parametrize("terms", [*STORABLE_TERMS, "halve(age) + site.str.upper() + age.clip(30)"])
def test_design_matches_formulaic(terms):
    covariates = build_arguments(f"y ~ curve + {terms}")["covariates"]
    coding = covariates.coding
    reference_table = TABLE.astype({"age": float, "male": "category"})
    if "|" in terms:
        reference_table["male"] = TABLE["male"]
    expected = model_matrix(terms, reference_table)
    actual = covariates.design * coding.list_terms()[1] + coding.centers
    assert len(coding.list_terms()[0]) == actual.shape[1] == expected.shape[1] - 1
    for term, indices in list(expected.model_spec.term_indices.items())[1:]:
        term_columns = actual[:, coding.term_columns[":".join(f.expr for f in term.factors)]]
        # The order of an interaction's columns is a convention, so compare them as sets.
        expected_columns = expected.to_numpy(float)[:, indices]
        distances = np.abs(term_columns[:, :, None] - expected_columns[:, None, :]).max(axis=0)
        assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) < 1e-9
    assert_close(coding.encode(TABLE[5:7]), covariates.design[5:7])


def test_columns_are_named_grouped_and_standardized():
    covariates = build_arguments("y ~ curve + C(site, Treatment('b')) * age + poly(age, 2)")[
        "covariates"
    ]
    factor = "C(site, Treatment('b'))"
    names = [f"{factor}[a]", f"{factor}[c]", "age", "poly(age, 2)[1]", "poly(age, 2)[2]"]
    assert covariates.coding.list_terms()[0] == [*names, f"{names[0]}:age", f"{names[1]}:age"]
    assert covariates.coding.term_columns[factor] == slice(0, 2)
    assert covariates.coding.columns == ["site", "age"]
    np.testing.assert_array_equal(covariates.design[:, 1], TABLE["site"] == "c")
    assert_close(covariates.design[:, 2:].std(axis=0), np.ones(5))
    product = (TABLE["site"] == "c") * TABLE["age"]
    assert np.corrcoef(covariates.design[:, 6], product)[0, 1] == pytest.approx(1)


def test_formula_fit_equals_the_plain_fit():
    estimator = FSFIR(1, truncation=4)
    fit = fit_formula("np.log(y) ~ curve + halve(age) + site", DATA, estimator, groups="subject")
    assert not hasattr(estimator, "directions_")
    covariates = TABLE[["age", "site"]]
    estimator.fit(MODEL.data, np.log(MODEL.target), covariates=covariates, groups=TABLE["subject"])
    assert_close(fit.directions_.data_matrix, estimator.directions_.data_matrix, 1e-6)
    assert "np.log(y)" in str(fit.summary())
    assert not hasattr(fit.fit(MODEL.data, MODEL.target), "formula_")


@pytest.mark.parametrize(
    ("formula", "family", "expected"),
    [
        ("Surv(age, stage == 2) ~ curve", "cox", np.c_[TABLE["age"], TABLE["stage"] == 2]),
        ("Surv(event=male, time=age) ~ curve", "cox", TABLE[["age", "male"]]),
        ("C(stage) ~ curve", "multinomial", TABLE[["stage"]] - 1),
        ("I(age > 50) ~ curve", "binomial", TABLE[["age"]] > 50),
        ("y + np.sqrt(stage) ~ curve", "gaussian", np.c_[TABLE["y"], np.sqrt(TABLE["stage"])]),
        ("stage ~ curve + offset(np.log(age))", "poisson", TABLE[["stage"]]),
    ],
)
def test_left_side_gives_the_response(formula, family, expected):
    response = as_sample(**build_arguments(formula)).response
    assert response.family == family
    assert_close(response.values, np.asarray(expected, float))


def test_curves_as_response_and_several_predictors():
    assert as_sample(**build_arguments("squared ~ curve")).response.kind == "curve"
    sample = as_sample(**build_arguments("y ~ . - site - male", groups="subject"))
    assert sample.curves.space.part_names == ["curve", "squared"]
    assert sample.coding.columns == ["age", "body mass", "stage"]
    assert sample.sampling_design.n_clusters == 30


def test_dot_excludes_a_response_named_like_a_transform():
    data = {"curve": MODEL.data, "scale": TABLE["y"], "Body.Mass": TABLE["body mass"]}
    assert build_arguments("np.log(scale) ~ .", data)["covariates"].coding.columns == ["Body.Mass"]
    response = build_arguments("log(Body.Mass) ~ curve", data)["y"]
    assert_close(response, np.log(TABLE["body mass"]))


def test_offsets_are_summed():
    arguments = build_arguments("y ~ curve + offset(age) + offset(2 * stage)")
    assert_close(arguments["offset"], TABLE["age"] + 2 * TABLE["stage"])
    assert "covariates" not in arguments


@pytest.mark.parametrize("has_sample_names", [False, True])
def test_rows_stay_aligned_in_a_filtered_frame(has_sample_names):
    names = [f"s{row}" for row in range(90)] if has_sample_names else None
    subset = DATA.assign(curve=pd.Series(MODEL.data.copy(sample_names=names)))
    subset = subset[DATA["male"]].iloc[::-1]
    arguments = build_arguments("y ~ curve + squared + age", subset, subset["subject"][::-1])
    sample = as_sample(**arguments)
    assert_close(sample.response.values[:, 0], MODEL.target[subset.index])
    assert_close(arguments["X"]["curve"].data_matrix, MODEL.data.data_matrix[subset.index])
    assert list(arguments["groups"]) == subset["subject"].tolist()


def test_dict_columns_are_aligned_by_label():
    table = TABLE.rename(index="s{}".format)
    wide = pd.DataFrame(MODEL.data.data_matrix[:, :, 0], table.index)
    data = {"curve": wide, "y": table["y"][::-1], "age": table["age"].tolist(), "unused": None}
    sample = as_sample(**build_arguments("y ~ curve + age", data))
    assert_close(sample.response.values[:, 0], MODEL.target)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ age", r"names no curve.*\['curve', 'squared'\]"),
        ("y ~ curve + agee", "'agee', which is not in data. The closest is 'age'"),
        ("y ~ curve + np.log(KNOTS)", "'KNOTS', which is not in data"),
        ("y ~ curve + np.log(id)", "'id', which is not in data"),
        ("y ~ np.log(curve)", r"'np.log\(curve\)' transforms a curve"),
        ("y ~ curve * age", "'curve:age' is an interaction with a curve"),
        ("y ~ curve + offset(age):site", "interaction with an offset"),
        ("curve + age", "has no response"),
        ("~ curve", "has no response"),
        ("y ~ curve + (age", "cannot be parsed"),
        ("y ~ curve + np.log(age age)", "cannot be parsed"),
        ("y ~ curve | subject", "groups="),
        ("y ~ curve + (1 | subject)", "groups="),
        ("y ~ curve - 1", "removes the intercept"),
        ("y ~ curve + y", "response 'y' on its right side"),
        ("y ~ curve + smooth(age)", "calls smooth, which is not a function"),
        ("y ~ curve + np.logg(age)", "cannot be evaluated"),
        ("y ~ curve + np.log(site)", r"'np.log\(site\)' cannot be evaluated"),
        ("y ~ curve + np.log(stage - 1)", r"'np.log\(stage - 1\)' is infinite in rows"),
        ("y ~ curve + np.mean(age)", "one value for each row"),
        ("y ~ curve + I(age - age.mean())", "depends on the other rows"),
        ("y ~ curve + pd.qcut(age, 3)", "depends on the other rows"),
        ("y ~ curve + offset(age / age.max())", "depends on the other rows"),
        ("y ~ curve + I(age^2)", "Write a power with"),
        ("y ~ curve + factor(stage)", r"Use C\(column\)"),
        ("y ~ curve + np.log(C(stage))", "must be outermost"),
        ("y ~ curve + I(age[0])", "do not support"),
        ("y ~ curve + C(site, Treatment('z'))", "reference level 'z'"),
        ("y ~ curve + C(site, ref='a')", "must have the form"),
        ("Surv(age) ~ curve", r"must have the form Surv\(time, event\)"),
        ("Surv(age, stage) ~ curve", "event must be 1 or True"),
        ("y + squared ~ curve", "must all be numeric columns"),
    ],
)
def test_invalid_formula_is_rejected(formula, message):
    with pytest.raises(ValueError, match=message):
        build_arguments(formula)


def test_invalid_arguments_are_rejected():
    with pytest.raises(ValueError, match="groups='patient' is not a column"):
        fit_formula("y ~ curve", DATA, groups="patient")
    with pytest.raises(TypeError, match="data must be"):
        fit_formula("y ~ curve", MODEL.data)
    with pytest.raises(TypeError, match="estimator must be an instance"):
        fit_formula("y ~ curve", DATA, FSFIR)


def test_new_data_are_read_by_the_formula():
    fit = fit_formula("y ~ curve + poly(age, 2) + site", DATA, FSFIR(1, truncation=4))
    coding = fit.reduction_.coding
    new_data = as_new_data(fit, DATA.drop(columns="y")[3:5], None, coding)
    assert new_data.curves.labels.tolist() == [3, 4]
    assert_close(new_data.covariates, coding.encode(TABLE)[3:5])
    assert as_new_data(fit, DATA[["curve"]], None, coding, requires_covariates=False)[1] is None
    for absent_column in ("curve", "site"):
        with pytest.raises(ValueError, match=f"lack the columns .'{absent_column}'"):
            as_new_data(fit, DATA.drop(columns=absent_column), None, coding)


@pytest.mark.parametrize("terms", STORABLE_TERMS)
def test_saved_coding_encodes_the_same_without_evaluating_code(terms, tmp_path, monkeypatch):
    fit = fit_formula(f"y ~ curve + {terms}", DATA, FSFIR(1, truncation=3, sampling="independent"))
    fsfir.save(fit, tmp_path / "model.fsfir")
    with monkeypatch.context() as patch:
        patch.delattr(builtins, "eval")
        actual = fsfir.load(tmp_path / "model.fsfir").reduction_.coding.encode(TABLE[:9])
    np.testing.assert_array_equal(actual, fit.reduction_.coding.encode(TABLE[:9]))


def test_term_with_a_user_function_is_refused_on_saving(tmp_path):
    fit = fit_formula("y ~ curve + site + halve(age)", DATA, FSFIR(1, truncation=3))
    with pytest.raises(TypeError, match=r"'halve\(age\)' cannot be saved"):
        fsfir.save(fit, tmp_path / "model.fsfir")
    assert not list(tmp_path.iterdir())
