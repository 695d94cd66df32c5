"""Counters, titles and long tables that resemble wide tables of curves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fsfir import RowsLeftOutWarning, read_curves

pytestmark = pytest.mark.filterwarnings("ignore::fsfir.RowsLeftOutWarning")

DATA = Path(__file__).parent / "data"
LONG = {"identifier": "id", "argument": "time", "value": "v"}
GRID = 2000 + 12.5 * np.arange(40)
VALUES = np.random.default_rng(0).normal(size=(12, 40)).cumsum(axis=1).round(3)


@pytest.mark.parametrize(
    ("name", "expected_names", "point_count"),
    [
        ("index_numbered_curves.csv", list(map(str, range(30))), 20),
        ("title_as_header.csv", ["Kind", "Level"], 60),
        ("counter_after_settings.tsv", ["Level"], 50),
        ("settings_with_commas.sig", ["column 2", "column 3"], 20),
    ],
)
def test_instrument_exports(name, expected_names, point_count):
    data = read_curves(DATA / name)
    assert list(data.table.index) == expected_names
    assert len(data.curves.grid_points[0]) == point_count


@pytest.mark.parametrize(
    "extra",
    [np.arange(40) + 17, GRID, (1e7 / GRID).round(-1), 1239.8 / GRID, 500 + np.sqrt(GRID)],
    ids=["counter", "grid", "rounded wavenumber", "energy", "other function"],
)
@pytest.mark.parametrize("name", ["other", "s99", ""])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_function_of_the_grid_is_no_curve(read, extra, name, transposed):
    table = pd.DataFrame([extra, *VALUES], [name, *(f"s{i}" for i in range(12))], GRID)
    with pytest.warns(RowsLeftOutWarning, match="counter or a second axis|header once more"):
        data = read(table.T.to_csv(index_label="nm") if transposed else table.to_csv())
    assert_allclose(data.curves.data_matrix[..., 0], VALUES)


@pytest.mark.parametrize("monotone_count", [1, 3, 12])
def test_monotone_curves_are_kept(read, monotone_count):
    values = VALUES.copy()
    values[:monotone_count] = np.sort(values[:monotone_count])
    table = pd.DataFrame(values, ["control", *(f"s{i}" for i in range(11))], GRID)
    assert_allclose(read(table.to_csv()).curves.data_matrix[..., 0], values)


def test_a_row_counter_is_no_point_of_an_integer_curve(read):
    counts = np.abs(10 * VALUES).astype(int)
    data = read(pd.DataFrame(counts).to_csv(header=False), header=False, layout="rows")
    assert_array_equal(data.curves.data_matrix[..., 0], counts)
    assert_array_equal(data.table["column 1"], range(12))


def test_a_title_as_wide_as_the_header(read):
    table = pd.DataFrame(VALUES[:2].T, GRID, ["left", "right"])
    data = read("Report,Made on,9/22/31\n" + table.to_csv(index_label="Wavelength"))
    assert list(data.table.index) == ["left", "right"]


def make_long_table(start_days):
    hours = pd.to_timedelta(np.tile(6 * np.arange(8), 12), "h")
    starts = pd.Timestamp("2031-02-05") + pd.to_timedelta(np.repeat(start_days, 8), "D")
    names = np.repeat([f"p{i}" for i in range(12)], 8)
    return pd.DataFrame({"id": names, "time": starts + hours, "v": VALUES[:, :8].ravel()})


@pytest.mark.parametrize("key", ["id", "mouse"])
@pytest.mark.parametrize("is_numeric", [False, True])
@pytest.mark.parametrize("day_step", [0, 1, 30])
@pytest.mark.parametrize("argument", [None, "time"])
def test_a_repeating_key_requires_the_long_options(read, key, is_numeric, day_step, argument):
    table = make_long_table(day_step * np.arange(12)).sort_values("time")
    table["id"] = table["id"].str[1:] if is_numeric else table["id"]
    with pytest.raises(ValueError, match="set identifier, argument and value"):
        read(table.rename(columns={"id": key}).to_csv(index=False), argument=argument)


def test_long_tables_with_repeated_times_or_numbered_values(read):
    with pytest.raises(ValueError, match="set identifier, argument and value"):
        read_curves(DATA / "long_same_stamps.tsv")
    table = make_long_table(np.zeros(12)).assign(x1=0.5, x2=0.1, x3=0.9)
    with pytest.raises(ValueError, match="set identifier, argument and value"):
        read(table.to_csv(index=False))


def test_curves_without_a_common_period_need_a_time_origin(read):
    text = make_long_table(30 * np.arange(12)).to_csv(index=False)
    with pytest.raises(ValueError, match=r"share no period.*time_origin"):
        read(text, **LONG)
    curves = read(text, time_origin="curve", **LONG).curves
    assert_array_equal(curves.grid_points[0], np.arange(8) / 4)
    assert_array_equal(curves.data_matrix[..., 0], VALUES[:, :8])
    assert read(text, time_origin="calendar", **LONG).curves.points.max() == 331.75
    overlapping = read(make_long_table(np.arange(12) % 2).to_csv(index=False), **LONG)
    assert overlapping.curves.domain_range == ((0, 2.75),)
