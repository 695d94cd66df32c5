"""Data errors are excluded, genuine extremes are retained, and heavy tails are downweighted."""

import numpy as np
import pandas as pd
import pytest
from skfda import FDataIrregular

from fsfir import FSAVE, FSFIR, WildCurveWarning, mean_independence_test, subspace_distance
from fsfir.datasets import make_model
from fsfir.inputs.sample import as_sample
from fsfir.preprocessing.pipeline import preprocess_sample

MODEL = make_model("M1", 300, n_points=40)
X = MODEL.data.data_matrix[:, :, 0]
Y = MODEL.target
TRUE_DIRECTION = MODEL.directions.data_matrix[0]
PEAKS = np.exp(-(((np.linspace(0, 1, 40) - np.array([[0.3], [0.5], [0.7]])) / 0.1) ** 2))


def compute_error(fit):
    return subspace_distance(fit.directions_.data_matrix[:, :, 0].T, TRUE_DIRECTION)


def list_excluded_rows(curves, y):
    rows = preprocess_sample(as_sample(curves, y), "auto").outlier_report.excluded_rows
    return [] if rows is None else rows.tolist()


def draw_spectra(concentrations, rng):
    return concentrations @ PEAKS + rng.normal(0, 0.01, (len(concentrations), 40))


@pytest.mark.parametrize("truncation", ["auto", 6])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({(3, 7): -9999, (50, 7): -9999, (90, 30): -9999}, r"rows 3 \(-9999 in column 7\), 50"),
        ({(4, 1): 1e20, (8, 2): -9999}, r"rows 4 \(1e\+20 in column 1\), 8 \(-9999"),
    ],
)
def test_sentinels_are_reported_and_excluded(cells, message, truncation):
    contaminated = X.copy()
    for cell, value in cells.items():
        contaminated[cell] = value
    with pytest.warns(WildCurveWarning, match=message):
        fit = FSFIR(truncation=truncation).fit(contaminated, Y)
    clean_rows = np.setdiff1d(range(300), [row for row, _ in cells])
    expected = FSFIR(truncation=truncation).fit(X[clean_rows], Y[clean_rows]).transform(X)
    np.testing.assert_allclose(fit.transform(X), expected, atol=1e-8)
    assert "Excluded" in str(fit.summary())
    with pytest.warns(WildCurveWarning):
        assert mean_independence_test(contaminated, Y).pvalue < 0.01


def test_a_sentinel_is_excluded_even_if_its_response_is_extreme():
    contaminated = X.copy()
    contaminated[:5, 7] = -9999
    assert list_excluded_rows(contaminated, np.r_[[-9999] * 5, Y[5:]]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("n_points", [30, 64, 200])
@pytest.mark.parametrize("value", [1e10, 1e20, 9.97e36])
def test_one_huge_value_is_excluded(value, n_points):
    curves, y = make_model("M1", 300, n_points=n_points, return_X_y=True)
    values = curves.data_matrix[:, :, 0].copy()
    values[5, 9] = value
    assert list_excluded_rows(values, y) == [5]


def test_only_uncorroborated_leverage_points_are_downweighted():
    rng = np.random.default_rng(0)
    concentrations = rng.uniform(0.5, 1.5, (100, 3))
    concentrations[:2, 0] = 6
    spectra = draw_spectra(concentrations, rng)
    spectra[50] += rng.normal(0, 0.1, 40)
    sample = as_sample(spectra, concentrations[:, 0] + rng.normal(0, 0.2, 100))
    data = preprocess_sample(sample, "auto", outlier_policy="remove_and_bound_leverage")
    assert np.flatnonzero(data.scores.weights < 1).tolist() == [50]


def test_a_sentinel_in_irregular_curves_is_excluded():
    values = X.copy()
    values[[3, 9], 20] = -9999
    times = np.tile(np.linspace(0, 1, 40), 300)
    curves = FDataIrregular(40 * np.arange(300), times, values.ravel())
    assert list_excluded_rows(curves, Y) == [3, 9]


def test_a_unit_error_is_reported_by_its_label():
    frame = pd.DataFrame(X + 50, [f"s{k}" for k in range(300)])
    frame.loc["s12"] /= 1000
    with pytest.warns(WildCurveWarning, match="row 's12' as"):
        fit = FSFIR(shrinkage=None).fit(frame, Y)
    assert compute_error(fit) < 1.25 * compute_error(FSFIR(shrinkage=None).fit(X, Y))


@pytest.mark.parametrize("y", [Y, Y > 0, Y[::-1], np.column_stack([Y, Y[::-1]]), Y.round()])
def test_unit_errors_are_excluded_for_every_kind_of_response(y):
    contaminated = X.copy()
    contaminated[[5, 17, 80]] *= 1000
    assert list_excluded_rows(contaminated, y) == [5, 17, 80]


def test_triplicates_with_a_unit_error_do_not_corroborate_each_other():
    rng = np.random.default_rng(0)
    curves = X[:60].repeat(3, axis=0) + rng.normal(0, 0.01, (180, 40))
    curves[30:33] *= 1000
    assert list_excluded_rows(curves, Y[:60].repeat(3)) == [30, 31, 32]


@pytest.mark.parametrize("n_standards", [1, 5])
@pytest.mark.parametrize("analyte", [0, 2])
def test_high_concentrations_are_retained_beside_a_unit_error(n_standards, analyte):
    rng = np.random.default_rng(0)
    concentrations = rng.uniform(0.5, 1.5, (100, 3))
    concentrations[:n_standards, analyte] = 20
    spectra = draw_spectra(concentrations, rng)
    spectra[50] *= 1000
    assert list_excluded_rows(spectra, concentrations[:, 0]) == [50]


def test_a_rare_class_with_large_amplitudes_has_full_weight():
    is_rare = np.arange(300) < 18
    curves = np.where(is_rare[:, None], 30 * (X + 3), X)
    data = preprocess_sample(as_sample(curves, is_rare), "auto")
    assert len(data.scores) == 300
    assert data.scores.row_weights[is_rare].mean() > 0.9
    curves[2] *= 1000
    assert list_excluded_rows(curves, is_rare) == [2]


@pytest.mark.filterwarnings("error::fsfir.WildCurveWarning")
@pytest.mark.filterwarnings("ignore::fsfir.NoDependenceWarning")
@pytest.mark.parametrize(
    "reducer",
    [
        FSFIR(1, truncation=3, whiten=False, response_transform=None),
        FSFIR(1, outliers="keep"),
        FSAVE(1, outliers="keep"),
    ],
)
def test_algorithm_1_and_keep_retain_every_curve(reducer):
    contaminated = np.vstack([1000 * X[:1], X[1:]])
    mean = reducer.fit(contaminated, Y).mean_.data_matrix.ravel()
    np.testing.assert_allclose(mean, contaminated.mean(axis=0))


def test_an_unknown_outliers_value_is_rejected():
    with pytest.raises(ValueError, match="outliers must be 'auto' or 'keep', not 'drop'"):
        FSFIR(outliers="drop").fit(X, Y)


def test_sparse_spiky_curves_are_not_errors():
    rng = np.random.default_rng(0)
    rainfall = rng.exponential(size=(400, 60)) ** 1.5 * (rng.random((400, 60)) < 0.15)
    assert list_excluded_rows(rainfall, rainfall[:, 20:40].sum(axis=1) + rng.normal(size=400)) == []
    mostly_zero = np.where(np.arange(400)[:, None] < 12, rainfall, 0)
    assert list_excluded_rows(mostly_zero, mostly_zero.sum(axis=1)) == []


@pytest.mark.filterwarnings("ignore::fsfir.WildCurveWarning")
def test_downweighting_lowers_the_error_of_inverse_regression_with_t3_curves():
    errors = {"auto": [], "keep": []}
    for seed in range(4):
        rng = np.random.default_rng(seed)
        curves = make_model("M1", 1000, n_points=40, random_state=rng).data.data_matrix[:, :, 0]
        curves /= np.sqrt(rng.chisquare(3, (1000, 1)))
        y = curves @ TRUE_DIRECTION[:, 0] / 40 + 0.3 * rng.normal(size=1000)
        for outliers in ("keep", "auto"):
            fit = FSFIR(shrinkage=None, outliers=outliers).fit(curves, y)
            errors[outliers].append(compute_error(fit))
        assert fit.n_directions_ == 1
    assert np.mean(errors["auto"]) < min(0.2, 0.7 * np.mean(errors["keep"]))
    assert "Downweighted" in str(fit.summary())
