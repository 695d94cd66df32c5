"""Periodic domains and surfaces: their geometry, quadrature, FPCA and new curves."""

import numpy as np
import pytest
from naive import assert_close
from scipy.integrate import simpson
from scipy.ndimage import gaussian_filter
from skfda import FDataBasis, FDataGrid, FDataIrregular
from skfda.representation.basis import BSplineBasis, FourierBasis

import fsfir
from fsfir.curves.conversion import as_aligned_curves, as_curves
from fsfir.curves.domains import Axis, Geometry, Window
from fsfir.curves.fpca_pipeline import FPCAPipeline

HOURS = np.arange(24.0)
CLOCK = Geometry((Axis(HOURS, "hour", 24.0),))
ROWS = np.linspace(0, 2, 15)
COLUMNS = np.linspace(10, 13, 21)


def simulate_daily_curves(hours=HOURS):
    phases = 2 * np.pi * np.outer([1, 2], hours) / 24
    return np.random.default_rng(0).normal(size=(80, 4)) @ np.vstack(
        [np.cos(phases), np.sin(phases)]
    )


def simulate_surfaces(rows=ROWS, columns=COLUMNS):
    coefficients = np.random.default_rng(0).normal(size=(40, 2, 3))
    images = np.cos(np.outer(rows, [0, 1])) @ coefficients @ np.cos(np.outer([0, 1, 2], columns))
    return FDataGrid(images, (rows, columns), argument_names=("excitation", "emission"))


def fit_pipeline(X, count=6, period=None, **options):
    return FPCAPipeline.fit(as_curves(X, period=period), count, **options)[0]


def test_periodic_windows_are_invariant_to_rotation():
    windows = {frozenset(window.indices) for window in CLOCK.list_windows()}
    assert {frozenset((index + 9) % 24 for index in window) for window in windows} == windows
    assert frozenset([21, 22, 23, 0, 1, 2, 3]) in windows


@pytest.mark.parametrize(
    "geometry",
    [
        CLOCK,
        Geometry((Axis(HOURS**2, "t"),)),
        Geometry((Axis(HOURS[8:20], "t", 24.0),)),
        Geometry((Axis(HOURS[::3], "s", 24.0), Axis(ROWS, "t"))),
    ],
)
def test_window_corners_select_the_window(geometry):
    for window in geometry.list_windows():
        selected = np.flatnonzero(geometry.select_points(window.start, window.stop))
        assert selected.tolist() == sorted(window.indices)


def test_overlap_and_merge_agree_with_sets():
    windows = CLOCK.list_windows()[::3]
    for left in windows:
        for right in windows:
            left_set, right_set = set(left.indices), set(right.indices)
            shared = left_set & right_set
            if left.overlaps(right):
                assert len(shared) >= min(2, len(left_set), len(right_set))
            else:
                assert shared <= set(left.indices[[0, -1]]) and shared not in (left_set, right_set)
            merged = left.merge(right)
            assert set(merged.indices) == left_set | right_set if merged else not shared


def test_rectangles_merge_along_one_axis_only():
    axes = (Axis(ROWS, "s"), Axis(COLUMNS, "t"))
    corner = Window(axes, (range(3), range(4)))
    assert corner.merge(Window(axes, (range(3), range(4, 9)))).intervals == (range(3), range(9))
    assert corner.merge(Window(axes, (range(1, 4), range(2, 6)))) is None


def test_regions_wrap_around_only_on_a_periodic_axis():
    assert HOURS[CLOCK.select_points(22, 2)].tolist() == [0, 1, 2, 22, 23]
    assert CLOCK.select_points(0, 24).all()
    with pytest.raises(ValueError, match="lower end first"):
        Geometry((Axis(HOURS, "hour"),)).select_points(22, 2)
    with pytest.raises(ValueError, match="far past the ends"):
        CLOCK.select_points(60, 600)
    with pytest.raises(TypeError, match=r"pairs \(excitation, emission\)"):
        as_curves(simulate_surfaces()).space.geometry.select_points(0, 1)


def test_periodic_quadrature_and_phases():
    assert_close(as_curves(np.eye(24), HOURS, 24).space.weights, np.ones(24))
    closed = as_curves(np.eye(25), np.arange(25), 24).space
    assert_close(closed.weights, np.r_[0.5, np.ones(23), 0.5])
    assert_close(closed.geometry.axes[0].positions, np.r_[HOURS / 24, 0])
    assert_close(as_curves(np.eye(48), period=24).space.points, np.arange(0.25, 24, 0.5))


def test_period_applies_by_name_and_is_implied_by_a_fourier_basis():
    X = FDataGrid(simulate_daily_curves(), HOURS)
    parts = as_curves({"a": X, "b": X}, period={"b": 24}).space.parts
    assert [part.period for part in parts] == [None, 24]
    for basis_period, expected in [(24, 24), (12, 24), (48, None)]:
        in_basis = FDataBasis(FourierBasis((0, 24), 3, basis_period), np.eye(3))
        assert as_curves(in_basis).space.geometry.axes[0].period == expected


@pytest.mark.parametrize(
    ("X", "period", "message"),
    [
        (FDataGrid(np.eye(24), 60 * HOURS), 24, "units of the grid"),
        (np.eye(24), -1, "positive number"),
        ({"a": np.eye(24)}, {"b": 24}, r"period names \['b'\]"),
        (FDataBasis(BSplineBasis(n_basis=5), np.eye(5)), 1, "does not match the basis"),
        (simulate_surfaces(), 24, "pair"),
    ],
)
def test_invalid_periods_are_refused(X, period, message):
    with pytest.raises(ValueError, match=message):
        as_curves(X, period=period)


@pytest.mark.parametrize("smoother", [None, "auto"])
def test_periodic_scores_do_not_depend_on_the_origin(smoother):
    values = simulate_daily_curves() + 0.2 * np.random.default_rng(1).normal(size=(80, 24))
    scores = []
    for shift in (0, 7):
        X = FDataGrid(np.roll(values, shift, axis=1), HOURS)
        scores.append(fit_pipeline(X, 4, 24, smoother=smoother).transform(as_curves(X)))
    assert_close(np.abs(scores[0]), np.abs(scores[1]), 1e-4)


def test_new_periodic_curves_may_start_anywhere():
    X = FDataGrid(simulate_daily_curves(), HOURS)
    pipeline = fit_pipeline(X, period=24)
    expected = pipeline.transform(as_curves(X))
    for hours in (HOURS + 1, np.arange(-12.0, 13), HOURS + 48):
        shifted = FDataGrid(simulate_daily_curves(hours), hours)
        assert_close(pipeline.transform(as_curves(shifted)), expected)
    times = np.array([-3.5, -1.2, 2.3, 5.1, 8.4, 13.0])
    visits = FDataIrregular([0, 6], np.r_[times, times + 0.1], np.r_[times, times + 0.1])
    visits.values[:6, 0] = simulate_daily_curves(times)[0]
    assert_close(pipeline.transform(as_curves(visits[0]))[0], expected[0], 0.05)


def compute_inner_products(left, right):
    products = left.data_matrix[:, None, ..., 0] * right.data_matrix[..., 0]
    return simpson(simpson(products, x=COLUMNS), x=ROWS)


def test_surface_components_are_orthonormal():
    X = simulate_surfaces()
    pipeline = fit_pipeline(X)
    functions = pipeline.fpca.components_
    assert functions.argument_names == X.argument_names
    assert_close(compute_inner_products(functions, functions), np.eye(6), 1e-8)
    expected = compute_inner_products(
        X.copy(data_matrix=X.data_matrix - X.data_matrix.mean(axis=0)), functions
    )
    assert_close(pipeline.transform(as_curves(X)), expected, 1e-8)


def test_new_surfaces_on_another_grid_or_as_an_array():
    X = simulate_surfaces()
    pipeline = fit_pipeline(X)
    expected = pipeline.transform(as_curves(X))
    finer = simulate_surfaces(np.linspace(0, 2, 21), np.linspace(10, 13, 30))
    assert_close(pipeline.transform(as_curves(finer)), expected, 1e-4)
    images = X.data_matrix[..., 0]
    assert_close(pipeline.transform(as_curves(images, (ROWS, COLUMNS))), expected)
    unlabeled, _ = as_aligned_curves(images, {}, fitted_space=pipeline.space)
    assert_close(pipeline.transform(unlabeled), expected)
    with pytest.raises(ValueError, match="do not cover"):
        pipeline.transform(as_curves(simulate_surfaces(ROWS / 2)))
    with pytest.raises(ValueError, match="1 argument"):
        pipeline.transform(as_curves(FDataGrid(np.eye(24), HOURS)))


def test_missing_pixels_are_imputed():
    X = simulate_surfaces()
    is_missing = np.random.default_rng(0).random(X.data_matrix.shape) < 0.2
    incomplete = X.copy(data_matrix=np.where(is_missing, np.nan, X.data_matrix))
    for training in (X, incomplete):
        pipeline = fit_pipeline(training)
        assert_close(
            pipeline.transform(as_curves(incomplete)), pipeline.transform(as_curves(X)), 0.02
        )
    assert (pipeline.observation_patterns[0].counts == (~is_missing).sum(axis=0).ravel()).all()


def test_vector_valued_surfaces_round_trip():
    X = FDataGrid(np.random.default_rng(0).normal(size=(3, 15, 21, 2)), (ROWS, COLUMNS))
    curves = as_curves(X)
    restored = curves.space.to_fdata(np.hstack([part.values for part in curves.parts]))
    assert_close(restored.data_matrix, X.data_matrix)


def test_three_arguments_are_refused():
    with pytest.raises(ValueError, match="functions of 3 arguments"):
        as_curves(FDataGrid(np.zeros((5, 2, 2, 2)), [[0, 1], [0, 1], [0, 1]]))


def test_a_fit_to_surfaces_recovers_the_direction_and_is_saved(tmp_path):
    rng = np.random.default_rng(0)
    images = gaussian_filter(rng.normal(size=(200, 15, 21)), (0, 1, 1))
    bump = np.exp(-((ROWS[:, None] - 0.7) ** 2 + (COLUMNS - 12) ** 2) / 0.2)
    index = np.tensordot(images, bump)
    images[0, :2] = np.nan
    X = FDataGrid(images, (ROWS, COLUMNS))
    fit = fsfir.FSFIR(1, period=(None, 3.15)).fit(
        X, index + 0.2 * index.std() * rng.normal(size=200)
    )
    assert fsfir.subspace_distance(fit.directions_, FDataGrid(bump[None], (ROWS, COLUMNS))) < 0.4
    fsfir.save(fit, tmp_path / "fit.fsfir")
    loaded = fsfir.load(tmp_path / "fit.fsfir")
    assert_close(loaded.transform(X), fit.transform(X))
    pipeline = loaded.reduction_.fpca_pipeline
    assert [axis.period for axis in pipeline.space.geometry.axes] == [None, 3.15]
    assert pipeline.observation_patterns[0].counts.sum() == np.isfinite(images).sum()
