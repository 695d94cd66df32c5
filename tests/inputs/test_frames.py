"""Frames, labeled arrays and files with the same content give the same curves."""

from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from skfda import FDataBasis, FDataGrid
from skfda.representation.basis import MonomialBasis

from fsfir import FSFIR, read_curves
from fsfir.curves.containers import IrregularCurves
from fsfir.curves.conversion import as_curves

DATA = Path(__file__).parents[1] / "files" / "data"
RNG = np.random.default_rng(0)
VALUES = RNG.normal(size=(60, 6)).cumsum(axis=1)
Y = VALUES[:, 2] + 0.1 * RNG.normal(size=60)
GRID = np.array([0, 1, 2, 4, 7, 11])
NAMES = pd.Index([f"s{i}" for i in range(60)], name="id")
DATES = pd.Timestamp("2021-03-01") + pd.to_timedelta(GRID, "D")


def make_reducer():
    return FSFIR(1, truncation=3)


def assert_same_curves(X, expected):
    actual_curves, expected_curves = as_curves(X), as_curves(expected)
    assert type(actual_curves) is type(expected_curves)
    assert_array_equal(actual_curves.space.points, expected_curves.space.points)
    assert_allclose(np.asarray(actual_curves.values), expected_curves.values)
    assert list(actual_curves.labels) == list(expected_curves.labels)
    if isinstance(actual_curves, IrregularCurves):
        assert_array_equal(actual_curves.times, expected_curves.times)


@pytest.mark.parametrize(
    "labels",
    [
        DATES,
        DATES.date,
        DATES.to_period("D"),
        pd.to_timedelta(GRID, "h"),
        [f"{point} nm" for point in GRID],
        [f"day{point}" for point in GRID],
        [f"{point}:00" for point in GRID],
    ],
)
def test_labels_of_a_frame_are_read_as_those_of_a_file(tmp_path, labels):
    wide = pd.DataFrame(VALUES, NAMES, pd.Index(labels, name="t"))
    long = wide.stack().rename("v").reset_index()
    expected = FDataGrid(VALUES, GRID, sample_names=NAMES)
    wide.to_csv(tmp_path / "wide.csv")
    long.to_csv(tmp_path / "long.csv", index=False)
    from_long = read_curves(tmp_path / "long.csv", identifier="id", argument="t", value="v")
    for X in (wide, long, read_curves(wide).curves, read_curves(tmp_path / "wide.csv").curves):
        assert_same_curves(X, expected)
    assert_same_curves(from_long.curves, expected)


@pytest.mark.parametrize(("name", "axis"), [("long_same_time_twice", "t"), ("long_dates", "date")])
def test_long_files_and_their_frames(name, axis):
    file = read_curves(DATA / f"{name}.csv", identifier="id", argument=axis, value="v")
    assert_same_curves(pd.read_csv(DATA / f"{name}.csv").iloc[:, :3], file.curves)


def test_equal_labels_are_averaged_with_a_warning():
    frame = pd.DataFrame(VALUES, NAMES, [1, 2, 2, 3, 4, 5])
    with pytest.warns(UserWarning, match="Averaged"):
        assert_allclose(as_curves(frame).values[:, 1], VALUES[:, 1:3].mean(axis=1))


def test_a_response_beside_labels_with_units_is_refused():
    frame = pd.DataFrame(VALUES, NAMES, [f"X{900 + point}" for point in GRID]).assign(fat=Y)
    with pytest.raises(ValueError, match=r"these are not: \['fat'\]"):
        as_curves(frame)


@pytest.mark.parametrize("names", ["curve_{}", "sample_{}", "x{}"])
def test_numbered_columns_are_wide_regardless_of_ties(names):
    frame = pd.DataFrame(VALUES, columns=map(names.format, range(6)))
    expected = make_reducer().fit(VALUES, Y).transform(VALUES[[0, 1, 1]])
    assert_allclose(make_reducer().fit(frame, Y).transform(frame.iloc[[0, 1, 1]]), expected)


def test_channels_are_matched_by_name():
    long = pd.DataFrame(VALUES, NAMES, GRID).stack().rename("a").reset_index()
    long["b"] = RNG.normal(size=len(long))
    fit = make_reducer().fit(long, Y)
    assert_allclose(fit.transform(long.iloc[:, [0, 1, 3, 2]]), fit.transform(long))
    with pytest.raises(ValueError, match="under the same names"):
        fit.transform(long.rename(columns={"b": "c"}))


def test_a_masked_dask_array_keeps_its_mask():
    masked = np.ma.masked_greater(VALUES, 4)
    for X in (da.from_array(masked, chunks=20), da.ma.masked_greater(da.from_array(VALUES), 4)):
        assert_array_equal(np.asarray(as_curves(X).values), masked.filled(np.nan))
        with pytest.raises(ValueError, match="not imputed in a Dask array"):
            make_reducer().fit(X, Y)


def test_xarray_and_dask_frames():
    frame = pd.DataFrame(VALUES, NAMES, GRID)
    array = xr.DataArray(VALUES, {"id": list(NAMES), "time": DATES})
    lazy = dd.from_pandas(frame, npartitions=3, sort=False)
    long = dd.from_pandas(frame.stack().rename("v").reset_index(), npartitions=2)
    expected = make_reducer().fit_transform(frame, Y)
    for X in (array, array.T, array.chunk(id=20), lazy, long):
        assert_same_curves(X, frame)
        assert_allclose(make_reducer().fit(X, Y).transform(X), expected)
    unlabeled = xr.DataArray(VALUES)
    assert_allclose(
        make_reducer().fit_transform(unlabeled, Y), make_reducer().fit_transform(VALUES, Y)
    )


def test_a_basis_too_close_to_dependent_is_named():
    X = FDataBasis(MonomialBasis(n_basis=14), RNG.normal(size=(60, 14)))
    with pytest.raises(ValueError, match="MonomialBasis"):
        make_reducer().fit(X, Y)
