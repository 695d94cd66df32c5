import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from naive import assert_close
from skfda import FDataGrid, FDataIrregular
from skfda.representation.basis import BSplineBasis
from sklearn.base import clone

from fsfir import FSFIR, WildCurveWarning, subspace_distance
from fsfir.curves.conversion import as_curves
from fsfir.curves.factor_model import interpolate_missing_values
from fsfir.curves.fpca_pipeline import FPCAPipeline
from fsfir.curves.imputation import CurveImputer
from fsfir.curves.observation import ObservationPattern
from fsfir.datasets import load_tecator, make_model


def mask_values(X, proportion):
    is_missing = np.random.default_rng(0).random(X.data_matrix.shape) < proportion
    return X.copy(data_matrix=np.where(is_missing, np.nan, X.data_matrix))


def simulate_sparse_visits(n):
    """Curves of two factors observed 1 to 8 times, with the true conditional first score."""
    rng = np.random.default_rng(0)
    counts, scores = rng.integers(1, 9, n), rng.normal(size=(n, 2))
    times, values, expected = [], [], []
    for count, score in zip(counts, scores, strict=True):
        t = np.sort(rng.random(count))
        design = np.column_stack([np.sin(np.pi * t), np.cos(np.pi * t)])
        observed = design @ score + 0.4 * rng.normal(size=count)
        times.append(t)
        values.append(observed + 3 * t)
        expected.append(
            np.linalg.solve(design.T @ design + 0.16 * np.eye(2), design.T @ observed)[0]
        )
    X = FDataIrregular(counts.cumsum() - counts, np.hstack(times), np.hstack(values))
    return X, scores[:, 0] + 0.3 * rng.normal(size=n), np.array(expected)


@given(st.lists(st.booleans(), min_size=2, max_size=30).filter(any))
def test_missing_values_are_interpolated_linearly(observed):
    rng, observed = np.random.default_rng(len(observed)), np.array(observed)
    points, values = rng.random(len(observed)).cumsum(), rng.normal(size=len(observed))
    interpolated = interpolate_missing_values(points, np.where(observed, values, np.nan)[None])[0]
    assert_close(interpolated, np.interp(points, points[observed], values[observed]))


def test_imputation_preserves_the_fit_and_is_reported():
    model = make_model("M1", 1000, n_points=100)
    incomplete = mask_values(model.data, 0.2)
    before = incomplete.data_matrix.copy()
    complete_fit, imputed = (
        FSFIR(1, truncation=7).fit(X, model.target) for X in (model.data, incomplete)
    )
    assert subspace_distance(complete_fit.directions_, imputed.directions_) < 0.07
    assert f"{np.isnan(before).sum():,} missing values" in str(imputed.summary())
    for fit in (complete_fit, imputed):
        assert np.corrcoef(fit.transform(incomplete).T, fit.transform(model.data).T)[0, 1] > 0.99
    np.testing.assert_array_equal(incomplete.data_matrix, before)


@pytest.mark.parametrize(("n", "gain"), [(215, 20), (40, 4)])
def test_imputed_spectra_are_more_accurate_than_linear_interpolation(n, gain):
    X = load_tecator().data[:n]
    truth, curves = X.data_matrix[:, :, 0], as_curves(mask_values(X, 0.2))
    imputed = CurveImputer.fit(curves, None, None, {}).impute_curves(curves, None).values
    interpolated = interpolate_missing_values(X.grid_points[0], curves.values)
    assert np.std(imputed - truth) < np.std(interpolated - truth) / gain


def test_sparse_curves_get_their_conditional_scores():
    X, y, expected = simulate_sparse_visits(1000)
    fit = FSFIR().fit(X, y)
    assert np.corrcoef(fit.transform(X)[:, 0], expected)[0, 1] > 0.99
    assert_close(fit.transform(X[3:7]), fit.transform(X)[3:7])
    assert "1 to 8 points" in str(fit.summary())


def test_dense_curves_at_irregular_times():
    rng = np.random.default_rng(0)
    times, scores = np.sort(rng.random((200, 40)), axis=1), rng.normal(size=(200, 3))
    values = sum(scores[:, [k]] * np.cos(np.pi * k * times) for k in range(3))
    X = FDataIrregular(np.arange(200) * 40, times.ravel(), values.ravel(), domain_range=(0, 1))
    fit = FSFIR().fit(X, scores[:, 1] + 0.1 * rng.normal(size=200))
    grid = fit.directions_.grid_points[0]
    assert subspace_distance(fit.directions_, FDataGrid(np.cos(np.pi * grid), grid)) < 0.1


def test_a_curve_with_no_points_is_named():
    model = make_model("M1", 20, n_points=10)
    frame = pd.DataFrame(model.data.data_matrix[:, :, 0], [f"s{k}" for k in range(20)])
    frame.loc["s7"] = np.nan
    with pytest.raises(ValueError, match=r"no points.*'s7'"):
        FSFIR().fit(frame, model.target)


def test_the_automatic_smoother_is_scikit_fdas_at_its_best_gcv():
    clean, noisy = (make_model("M3", 200, n_points=40, measurement_noise=s) for s in (0, 0.3))
    fit = FSFIR(1, truncation=3, smoother="auto").fit(noisy.data, noisy.target)
    grid, penalty = noisy.data.grid_points[0], fit.smoother_.smoothing_parameter
    smoothed = fit.smoother_.transform(noisy.data).to_grid(grid)
    assert np.std(smoothed.data_matrix - clean.data.data_matrix) < 0.2
    expected = FSFIR(1, truncation=3).fit_transform(smoothed, noisy.target)
    assert_close(fit.transform(noisy.data), expected, 1e-7)

    def compute_gcv(factor):
        other = type(fit.smoother_)(
            fit.smoother_.basis,
            smoothing_parameter=penalty * factor,
            regularization=clone(fit.smoother_.regularization),
        )
        hat, values = other.fit(noisy.data).hat_matrix_, noisy.data.data_matrix[:, :, 0]
        return np.mean((values - values @ hat.T) ** 2) / (1 - np.trace(hat) / 40) ** 2

    assert compute_gcv(1) < min(compute_gcv(0.5), compute_gcv(2))


@pytest.mark.parametrize("end", [0, -1])
def test_an_omitted_end_column_is_imputed(end):
    X, y = load_tecator(return_X_y=True)
    frame = pd.DataFrame(X.data_matrix[:, ::10, 0], columns=X.grid_points[0][::10])
    fit, with_nan = FSFIR(1).fit(frame, y), frame.copy()
    with_nan.iloc[:, end] = np.nan
    assert_close(fit.transform(frame.drop(columns=frame.columns[end])), fit.transform(with_nan))


def test_long_missing_runs_are_imputed_under_a_dominant_mean():
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 100)
    varying = rng.normal(size=(60, 3)) @ np.cos(np.outer([0, 3, 6], grid))
    truth = 500 * np.sin(40 * grid) + varying + 0.05 * rng.normal(size=varying.shape)
    missing = np.abs(grid - rng.random((60, 1))) < 0.1
    curves = as_curves(np.where(missing, np.nan, truth))
    imputed = CurveImputer.fit(curves, None, None, {}).impute_curves(curves, None).values
    assert np.std((imputed - truth)[missing]) < 0.2 * varying.std()


def test_white_noise_is_not_interpolated():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(300, 1)) + rng.normal(size=(300, 40))
    missing = rng.random(truth.shape) < 0.2
    curves = as_curves(np.where(missing, np.nan, truth))
    imputed = CurveImputer.fit(curves, None, None, {}).impute_curves(curves, None).values
    assert np.polyfit(imputed[missing], truth[missing], 1)[0] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_an_outlier_does_not_contaminate_other_imputations(seed):
    X, y = load_tecator(return_X_y=True)
    values = X.data_matrix[:, :, 0].copy()
    values[np.random.default_rng(seed).random(values.shape) < 0.15] = np.nan
    values[7, 50] = -9999
    with pytest.warns(WildCurveWarning, match="excluded row 7 "):
        FSFIR(1).fit(values, y)


def test_a_subinterval_observed_only_in_low_curves_causes_no_discontinuity():
    truth = load_tecator().data.data_matrix[:, :, 0]
    values = truth.copy()
    values[np.argsort(truth[:, 55])[20:], 50:60] = np.nan
    curves = as_curves(values)
    imputed = CurveImputer.fit(curves, None, None, {}).impute_curves(curves, None).values
    assert np.mean((imputed - truth)[np.isnan(values)] ** 2) ** 0.5 < 0.1 * truth[:, 55].std()


def test_imputation_is_equivariant_to_sign_and_scale():
    X, y = make_model("M1", 100, n_points=30, return_X_y=True)
    values = mask_values(X, 0.2).data_matrix[:, :, 0]
    first, second = (FSFIR(1, truncation=5).fit_transform(k * values, y) for k in (1, -3))
    assert_close(3 * first, second, 1e-7)


def test_sparse_noisy_curves_after_a_fit_in_a_basis():
    X, y = make_model("M3", 300, n_points=60, measurement_noise=0.1, return_X_y=True)
    fit = FSFIR(1, truncation=3).fit(X.to_basis(BSplineBasis(n_basis=9)), y)
    assert np.corrcoef(fit.transform(mask_values(X, 0.8)).T, fit.transform(X).T)[0, 1] > 0.75


def test_an_unrelated_factor_with_many_levels_has_a_negligible_effect_on_imputation():
    X = make_model("M3", 100, n_points=30, measurement_noise=0.1).data
    curves, levels = as_curves(mask_values(X, 0.75)), np.eye(25)[np.arange(100) % 25, 1:]
    with_factor, without = (
        CurveImputer.fit(curves, None, covariates, {}).impute_curves(curves, covariates).values
        for covariates in (levels, None)
    )
    assert np.std(with_factor - without) < 0.08 * np.std(without)


@pytest.mark.parametrize("max_length", [12, 30])
def test_the_observation_pattern_of_curves_that_end_early(max_length):
    values = make_model("M1", 100, n_points=30).data.data_matrix[:, :, 0]
    lengths = np.r_[30, np.random.default_rng(0).integers(6, max_length + 1, 99)]
    is_observed = np.arange(30) < lengths[:, None]
    curves = as_curves({"complete": values, "censored": np.where(is_observed, values, np.nan)})
    complete_pattern, pattern = FPCAPipeline.fit(curves, 3)[0].observation_patterns
    assert complete_pattern is None
    assert_close(pattern.counts, is_observed.sum(axis=0))
    assert_close(pattern.spans, np.column_stack([0 * lengths, (lengths - 1) / 29]))


def test_irregular_curves_count_once_near_each_point():
    X = simulate_sparse_visits(60)[0]
    curves = as_curves(X)
    pattern = ObservationPattern.from_curves(curves, curves.space, is_sparse=True)
    times = np.split(curves.times, np.cumsum(curves.counts)[:-1])
    radius = np.median(np.hstack(list(map(np.diff, times)))) / 2
    distances = np.array([np.abs(t[:, None] - curves.space.points).min(axis=0) for t in times])
    assert_close(pattern.counts, (distances <= radius).sum(axis=0))


def test_new_curves_are_imputed_without_their_covariates():
    X = make_model("M3", 100, n_points=30, measurement_noise=0.1).data
    covariates = X.data_matrix[:, 5]
    curves = as_curves(mask_values(X, 0.3))
    conditional, marginal = (
        FPCAPipeline.fit(curves, 5, covariates=z)[0] for z in (covariates, None)
    )
    expected = marginal.impute_and_smooth(curves, None).values
    assert_close(conditional.impute_and_smooth(curves, None).values, expected)
