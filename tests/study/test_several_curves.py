"""Curves on their own grids, as a dict, a list or a frame."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from naive import assert_close
from skfda import FDataGrid, FDataIrregular
from skfda.representation.basis import BSplineBasis
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import fsfir
from fsfir import FSFIR, subspace_distance
from fsfir.datasets import load_bike_sharing, make_model

NIR = make_model("M1", 300, n_points=40, random_state=1)
UV = make_model("M1", 300, n_points=25, random_state=2)
UV_CURVES = FDataGrid(1e3 * UV.data.data_matrix, np.linspace(200, 400, 25), argument_names=["nm"])
X = {"nir": NIR.data, "uv": UV_CURVES}
Y = NIR.target + UV.indices[:, 0]
FIT = FSFIR().fit(X, Y)


def test_each_curve_gets_its_own_direction_bands_and_regions():
    assert subspace_distance(FIT.directions_["nir"], NIR.directions) < 0.3
    assert (
        subspace_distance(FIT.directions_["uv"].data_matrix[0], UV.directions.data_matrix[0]) < 0.3
    )
    assert FIT.confidence_bands().upper["uv"].domain_range == ((200, 400),)
    assert set(FIT.regions()["curve"]) == {"nir", "uv"}
    assert FIT.region_test(350, 400, curve="uv").pvalue < 0.01
    assert [ax.get_xlabel() for ax in FIT.plot(fig=Figure()).axes[:2]] == ["t", "nm"]
    assert FIT.check().to_frame().loc["stability", "passed"]
    assert fsfir.mean_independence_test(X, Y).pvalue < 0.01
    assert len(fsfir.plot_curves(X, Y, fig=Figure()).axes) == 3
    with pytest.raises(ValueError, match="curve must be one of"):
        FIT.region_test(350, 400)


def test_list_frame_and_vector_valued_curves_are_equivalent():
    assert_close(FSFIR().fit_transform(list(X.values()), Y), FIT.transform(X))
    assert_close(FSFIR().fit_transform(pd.DataFrame(X), Y), FIT.transform(X))
    vector, y = load_bike_sharing(curves=["temperature", "humidity"], return_X_y=True)
    assert_close(
        FSFIR().fit_transform(list(vector.coordinates), y), FSFIR().fit_transform(vector, y)
    )


def test_new_data_are_matched_by_name_and_by_row_label():
    assert_close(FIT.transform({"uv": X["uv"], "nir": X["nir"]}), FIT.transform(X))
    with pytest.raises(ValueError, match=r"fit had \['nir', 'uv'\]"):
        FIT.transform({"nir": X["nir"], "visible": X["uv"]})
    labels = [f"s{k}" for k in range(300)]
    named = {name: curves.copy(sample_names=labels) for name, curves in X.items()}
    assert_close(FIT.transform(named | {"uv": named["uv"][::-1]}), FIT.transform(X))
    with pytest.raises(ValueError, match="'uv' has 299"):
        FSFIR().fit({"nir": X["nir"], "uv": X["uv"][1:]}, Y)


def test_basis_incomplete_and_irregular_curves_in_one_fit():
    rng = np.random.default_rng(0)
    values = UV.data.data_matrix[:, :, 0]
    observed_columns = np.sort(rng.random(values.shape).argsort()[:, :8])
    parts = [
        NIR.data.to_basis(BSplineBasis((0, 1), 12)),
        np.where(rng.random(values.shape) < 0.2, np.nan, values),
        FDataIrregular(
            8 * np.arange(300),
            observed_columns.ravel(),
            np.take_along_axis(values, observed_columns, 1).ravel(),
        ),
    ]
    fit = FSFIR().fit(parts, Y)
    assert [type(part).__name__ for part in fit.directions_] == [
        "FDataBasis",
        "FDataGrid",
        "FDataGrid",
    ]
    assert (
        np.corrcoef(fit.transform(parts)[:, 0], NIR.indices[:, 0] + UV.indices[:, 0])[0, 1] > 0.93
    )


def test_noise_curve_costs_little_and_tests_as_irrelevant():
    errors = np.zeros(2)
    for seed in range(6):
        model = make_model("M1", 300, n_points=40, random_state=seed)
        noise = np.random.default_rng([seed, 1]).normal(size=(300, 20)).cumsum(axis=1)
        joint_fit = FSFIR().fit({"signal": model.data, "noise": noise}, model.target)
        estimates = (
            joint_fit.directions_["signal"],
            FSFIR().fit(model.data, model.target).directions_,
        )
        errors += [subspace_distance(estimate, model.directions) for estimate in estimates]
    assert errors[0] < 1.15 * errors[1]
    assert joint_fit.region_test(0, 1, curve="signal").pvalue < 0.001
    assert joint_fit.region_test(0, 1, curve="noise").pvalue > 0.05
    assert set(joint_fit.regions()["curve"]) == {"signal"}


def test_scikit_learn_splits_a_frame_of_curves():
    pipeline = make_pipeline(FSFIR(), LinearRegression())
    assert cross_val_score(pipeline, pd.DataFrame(X), Y, cv=3, error_score="raise").min() > 0.6


def test_the_plot_shows_how_a_response_curve_changes():
    grid = np.linspace(0, 2, 9)
    fit = FSFIR(1).fit(NIR.data, FDataGrid(np.outer(NIR.indices[:, 0], grid) + 5, grid))
    ax = next(ax for ax in fit.plot(fig=Figure()).axes if "Mean curve" in ax.get_title())
    expected = np.outer(np.quantile(NIR.indices, [0.05, 0.25, 0.5, 0.75, 0.95]), grid) + 5
    assert_close([line.get_ydata() for line in ax.lines], expected, 0.02)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_one_curves_unit_changes_no_statement_about_the_other(unit):
    fit = FSFIR().fit(X | {"uv": UV_CURVES * unit}, Y)
    assert fit.expected_error_ == pytest.approx(FIT.expected_error_, abs=0.01)
    excludes_zero = [
        reducer.confidence_bands().lower["nir"].data_matrix > 0 for reducer in (fit, FIT)
    ]
    assert excludes_zero[0].any()
    assert np.mean(excludes_zero[0] == excludes_zero[1]) > 0.9


@pytest.mark.parametrize("code", [-9999, 1e20])
def test_sentinels_in_one_of_several_curves_are_detected(code):
    values = NIR.data.data_matrix.copy()
    values[[3, 50, 120], 2] = code
    with pytest.warns(fsfir.WildCurveWarning, match=r"rows 3 .*, 50 .*, 120 "):
        fit = FSFIR().fit(X | {"nir": NIR.data.copy(data_matrix=values)}, Y)
    assert subspace_distance(fit.directions_["nir"], FIT.directions_["nir"]) < 0.1
