import numpy as np
import pandas as pd
import pytest
from naive import assert_close
from scipy.integrate import simpson
from skfda import FDataGrid, FDataIrregular
from skfda.representation.basis import BSplineBasis
from sklearn import config_context
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import fsfir
from fsfir import FSFIR, subspace_distance

MODEL = fsfir.datasets.make_model("M3", 300, n_points=30, noise_variance=0.01)
VALUES = MODEL.data.data_matrix[:, :, 0]
Y = MODEL.target
GRID = np.linspace(850, 1050, 30)
LABELS = pd.Index([f"s{k}" for k in range(300)], name="id")
FRAME = pd.DataFrame(VALUES, LABELS, GRID)
CURVES = FDataGrid(VALUES, GRID)
FIT = FSFIR(1, truncation=4).fit(CURVES, Y)
LONG = FRAME.rename_axis(columns="nm").stack().rename("absorbance")


def fit_indices(X, y=Y, **arguments):
    return FSFIR(1, truncation=4).fit_transform(X, y, **arguments)


@pytest.mark.parametrize(
    "X",
    [
        FRAME,
        FRAME.iloc[:, ::-1],
        FRAME.rename(columns=str),
        FRAME.astype("Float64"),
        LONG,
        LONG.reset_index(),
        FDataIrregular.from_fdatagrid(CURVES),
    ],
    ids=["wide", "descending", "text labels", "nullable", "stacked", "long", "irregular"],
)
def test_every_form_gives_the_same_indices(X):
    assert_close(fit_indices(X), FIT.transform(CURVES))
    assert_close(FIT.transform(X), FIT.transform(CURVES))


def test_unlabeled_array_keeps_the_column_order_of_the_fit():
    descending = FRAME.iloc[:, ::-1]
    fit = FSFIR(1, truncation=4).fit(descending, Y)
    assert_close(fit.transform(descending.to_numpy()), FIT.transform(CURVES))


def test_irregular_curves_transform_identically_singly_in_batches_and_as_missing_values():
    incomplete = FRAME[:20].mask(np.random.default_rng(0).random((20, 30)) < 0.3)
    long = incomplete.rename_axis(columns="nm").stack().dropna()
    expected = FIT.transform(incomplete)
    assert_close(FIT.transform(long), expected)
    assert_close(FIT.transform(long.loc[["s3"]]), expected[[3]], 1e-6)


def test_arrays_with_a_channel_axis_are_transformed():
    fit = FSFIR(1, truncation=4).fit(VALUES[:, None], Y)
    assert_close(fit.transform(VALUES[:, None]), fit_indices(VALUES))
    assert_close(fit.transform(list(VALUES[:, None])), fit_indices(VALUES))


def test_numbered_columns_are_matched_in_any_order():
    numbered = pd.DataFrame(VALUES).add_prefix("x")
    fit = FSFIR(1, truncation=4).fit(numbered, Y)
    assert_close(fit.transform(numbered[sorted(numbered)]), fit_indices(VALUES))


def test_row_labels_are_preserved():
    for X in (FRAME, LONG.reset_index(), FDataGrid(VALUES, GRID, sample_names=LABELS)):
        transformed = FSFIR().set_output(transform="pandas").fit_transform(X, Y)
        assert transformed.index.tolist() == LABELS.tolist()
        assert transformed.columns[0] == "fsfir0"


def test_labeled_response_is_aligned_or_rejected():
    y = pd.Series(Y, LABELS)
    assert_close(fit_indices(FRAME, y.sample(frac=1, random_state=0)), fit_indices(FRAME))
    for mislabeled in (y.reset_index(drop=True), y.rename({"s5": "other"})):
        with pytest.raises(ValueError, match="index of y disagrees"):
            fit_indices(FRAME, mislabeled)
    with pytest.raises(ValueError, match="index of y disagrees"):
        fit_indices(FRAME.reset_index(drop=True), pd.Series(Y).sample(frac=1, random_state=0))


def test_a_column_that_is_not_on_the_grid_never_joins_the_curve():
    with pytest.raises(ValueError, match="fat"):
        fit_indices(FRAME.assign(fat=Y))


def test_new_curves_on_another_grid_or_in_a_basis():
    smooth = CURVES.to_basis(BSplineBasis((850, 1050), 8))
    on_grid = smooth.to_grid(GRID)
    finer = smooth.to_grid(np.linspace(850, 1050, 77))
    assert_close(FIT.transform(finer), FIT.transform(on_grid), 1e-4)
    assert_close(FIT.transform(smooth), FIT.transform(on_grid), 1e-4)
    in_basis = FSFIR(1, truncation=4).fit(smooth, Y)
    assert_close(in_basis.transform(finer), in_basis.transform(smooth), 1e-4)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (VALUES[:, :20], "20 features"),
        (FDataGrid(VALUES, GRID + 60), "outside the fitted domain"),
        (FDataGrid(VALUES[:, :15], GRID[:15]), "do not cover"),
        (FDataGrid(np.ones((3, 4, 5)), [np.arange(4), np.arange(5)]), "2 argument"),
        (np.ones((3, 4, 5)), "4 curves a subject"),
        (np.where(VALUES > 1, np.inf, VALUES), "infinite"),
    ],
)
def test_incompatible_new_curves_are_rejected(X, message):
    with pytest.raises(ValueError, match=message):
        FIT.transform(X)


def test_multivariate_curves_are_invariant_to_units():
    X, y = fsfir.datasets.load_bike_sharing(curves=["temperature", "humidity"], return_X_y=True)
    other = X.copy(data_matrix=X.data_matrix * [1e-3, 1e4] + [5, 0])
    fits = [FSFIR().fit(curves, y) for curves in (X, other)]
    first = fits[0].transform(X)
    second = fits[1].transform(other)
    assert_close(first / first.std(axis=0), second / second.std(axis=0), 1e-8)
    weighted = (X - fits[0].mean_).data_matrix * fits[0].directions_.data_matrix[0]
    assert_close(first[:, 0], simpson(weighted.sum(axis=2), axis=1))
    assert fits[0].confidence_bands(n_resamples=39).lower.dim_codomain == 2


def test_strings_booleans_and_categoricals_are_classes():
    is_high = np.median(Y) < Y
    for y in (
        np.where(is_high, "yes", "no"),
        pd.Categorical(is_high * 7),
        pd.Series(is_high, dtype=object),
    ):
        assert_close(fit_indices(VALUES, y), fit_indices(VALUES, is_high))
    assert "2 classes" in str(FSFIR().fit(VALUES, is_high).summary())


def test_counts_that_are_mostly_zero():
    counts = np.random.default_rng(0).poisson(np.exp(8 * MODEL.indices[:, 0] - 3))
    assert np.mean(counts == 0) > 0.75
    assert subspace_distance(FSFIR().fit(MODEL.data, counts).directions_, MODEL.directions) < 0.4


def test_a_curve_response_uses_its_l2_distance():
    t = np.linspace(0, 1, 12) ** 2
    values = np.outer(Y, np.sin(3 * t)) + np.outer(VALUES[:, 5], t)
    weights = np.trapezoid(np.eye(12), t)
    plain = FSFIR(1, truncation=4, response_transform=None).fit(VALUES, values * np.sqrt(weights))
    assert_close(abs(fit_indices(VALUES, FDataGrid(values, t))), abs(plain.transform(VALUES)))


@pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
def test_dependence_through_a_covariate_alone_is_not_found():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(50, 10, 300), "site": rng.choice(list("abc"), 300)})
    effect = (table["age"] / 10 + 2 * (table["site"] == "b")).to_numpy()
    X = VALUES + np.outer(effect, np.linspace(0, 1, 30))
    y = effect + rng.normal(size=300)
    assert FSFIR().fit(X, y).dependence_found_
    assert not FSFIR().fit(X, y, covariates=table).dependence_found_
    assert fsfir.mean_independence_test(X, y).pvalue < 0.01
    assert fsfir.mean_independence_test(X, y, covariates=table).pvalue > 0.05


def test_plain_inverse_regression_adjusts_for_covariates_and_routes_them():
    table = pd.DataFrame({"level": VALUES[:, -1], "odd": np.arange(300) % 2 == 1})
    residuals = [v - LinearRegression().fit(table, v).predict(table) for v in (VALUES, Y)]
    adjusted_fit = FSFIR(1, truncation=4).fit(VALUES, Y, covariates=table)
    residual_fit = FSFIR(1, truncation=4).fit(*residuals)
    assert_close(adjusted_fit.directions_.data_matrix, residual_fit.directions_.data_matrix)
    with config_context(enable_metadata_routing=True):
        reducer = FSFIR(1, truncation=4).set_fit_request(covariates=True)
        model = make_pipeline(reducer.set_transform_request(covariates=True), LinearRegression())
        assert model.fit(VALUES, Y, covariates=table).predict(VALUES, covariates=table).shape == (
            300,
        )
    with pytest.raises(ValueError, match="Pass covariates"):
        reducer.predict(VALUES)
    with pytest.raises(ValueError, match="did not see"):
        reducer.predict(VALUES, table.assign(odd="maybe"))


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        (VALUES, Y[1:], {}, "lengths differ"),
        (np.where(VALUES > 2, np.inf, VALUES), Y, {}, "infinite in rows"),
        (VALUES, np.r_[np.inf, Y[1:]], {}, "infinite in row 0"),
        (FRAME, np.r_[Y[:4], np.nan, Y[5:]], {}, "missing.*'s4'"),
        (VALUES, ["a", np.nan] + ["b"] * 298, {}, "missing.*row 1"),
        (VALUES, Y.astype(str), {}, "stored as text"),
        (VALUES, np.ones(300), {}, "response is constant"),
        (np.full((300, 9), 0.1), Y, {}, "curves are constant"),
        (np.tile(VALUES[0], (300, 1)), Y, {}, "curves are constant"),
        (VALUES[:3], Y[:3], {}, "Too few curves"),
        (VALUES, Y, {"n_directions": 4, "truncation": 3}, "exceeds truncation"),
        (VALUES, Y, {"truncation": 31}, "above the rank"),
        (VALUES, Y, {"truncation": 1.5}, "truncation must be"),
        (VALUES, Y, {"n_directions": 0}, "n_directions must be"),
        (VALUES, Y > 1, {"n_directions": 2, "truncation": 4}, "2 classes"),
        (VALUES, Y, {"response_transform": "rank"}, "response_transform"),
    ],
)
def test_bad_input_names_its_cause(X, y, options, message):
    with pytest.raises(ValueError, match=message):
        FSFIR(**options).fit(X, y)
