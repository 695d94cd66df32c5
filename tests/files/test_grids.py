"""Grids of time and of instruments."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fsfir import read_curves

DATA = Path(__file__).parent / "data"
LONG = {"identifier": "id", "argument": "t", "value": "v"}
SPELLINGS = [
    ("22:00;23:30;0:00;1:15", [22, 23.5, 24, 25.25]),
    ("22:00:00;23:30:00;24:00:00;01:15:00", [22, 23.5, 24, 25.25]),
    ("10:00 PM;11:30 pm;12:00 AM;1:15 a.m.", [22, 23.5, 24, 25.25]),
    ("10am;11am;12pm;1pm", [10, 11, 12, 13]),
    ("22h;23h;0h;1h", [22, 23, 24, 25]),
    ("22h00;23h30;00h00;01h15", [22, 23.5, 24, 25.25]),
    ("22h;23h30;0h;1h15", [22, 23.5, 24, 25.25]),
    ("h2300;h2330;h0000;h0030", [23, 23.5, 24, 24.5]),
    ("X23.00;X23.30;X00.00;X00.30", [23, 23.5, 24, 24.5]),
    ("23:00-23:30;23:30-00:00;00:00-00:30;00:30-01:00", [23, 23.5, 24, 24.5]),
    ("0:00;12:00;0:00;12:00", [0, 12, 24, 36]),
    ("0:00:00;23:00:00;47:30:00;120:00:00", [0, 23, 47.5, 120]),
    ("-1 day, 23:30:00;12:00:00;1 day, 0:00:00;2 days, 3:00:00", [-0.5, 12, 24, 51]),
    ("0.12:00:00;1.00:00:00;1.12:00:00;2.00:00:00", [12, 24, 36, 48]),
    ("-1:00;-0:30;0:00;0:30", [-1, -0.5, 0, 0.5]),
    ("30 min;1 h;1 h 30 min;2 days", [0.5, 1, 1.5, 48]),
    ("5 min;10 min;20 min;40 min", [5, 10, 20, 40]),
    ("day-8;day-6;day-5;day-4", [-8, -6, -5, -4]),
    ("day-1;day0;day+1;day+3", [-1, 0, 1, 3]),
    ("X.2;X.1;X0;X1", [-2, -1, 0, 1]),
    ("30-Dec;31-Dec;1-Jan;1-Feb", [0, 1, 2, 33]),
    ("Nov-20;Dec-20;Jan-21;Feb-21", [0, 30, 61, 92]),
    ("Nov;Dec;Jan;Feb", [11, 12, 13, 14]),
    ("2020-02-27;2020-02-28;2020-03-01;2021-02-27", [0, 1, 3, 366]),
    ("20200227;20200228;20200301;20210227", [0, 1, 3, 366]),
    ("27/02/2020;28/02/2020;01/03/2020;27/02/2021", [0, 1, 3, 366]),
    ("2/27/20;2/28/20;3/1/20;2/27/21", [0, 1, 3, 366]),
    ("27 Feb 2020;28-Feb-20;March 1, 2020;27Feb2021", [0, 1, 3, 366]),
    ("X2020.02.27;X2020.02.28;X2020.03.01;X2021.02.27", [0, 1, 3, 366]),
    ("2020-02-27 06:00;2020-02-27T18:00;2020-02-28 06:00;2020-03-01 06:00", [0, 0.5, 1, 3]),
]


@pytest.mark.parametrize(("labels", "grid"), SPELLINGS)
@pytest.mark.parametrize("layout", ["rows", "columns", "long"])
def test_times_keep_their_order_in_any_spelling(read, layout, labels, grid):
    pairs = list(zip(labels.split(";"), ["0.5", "0.1", "0.9", "0.3"], strict=True))
    text = {
        "rows": f"id;{labels}\na;0.5;0.1;0.9;0.3\n",
        "columns": "time;a\n" + "".join(f"{t};{v}\n" for t, v in pairs),
        "long": "id;t;v\n" + "".join(f"a;{t};{v}\n" for t, v in pairs),
    }[layout]
    curves = read(text, **(LONG if layout == "long" else {})).curves
    assert_allclose(curves.grid_points[0], grid)
    assert_array_equal(curves.data_matrix.ravel(), [0.5, 0.1, 0.9, 0.3])


@pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("midnight_last.csv", range(2, 25, 2)),
        ("negative_days.csv", range(-8, 0)),
        ("dates_header.csv", [0, 1, 2, 3, 4, 7, 8, 14, 21, 28]),
    ],
)
def test_files_of_times(name, grid):
    curves = read_curves(DATA / name).curves
    assert_array_equal(curves.grid_points[0], grid)
    assert_array_equal(curves.data_matrix[..., 0], pd.read_csv(DATA / name).iloc[:, 1:-1])


def test_durations_in_a_workbook():
    curves = read_curves(DATA / "past_24_hours.xlsx").curves
    assert_array_equal(curves.grid_points[0], range(0, 34, 3))
    assert curves.data_matrix[0, -1, 0] == 0.8391


def test_day_or_month_first_must_be_specified(read):
    text = "id,01/03/2021,02/03/2021,03/03/2021\na,0.5,0.1,0.9\n"
    with pytest.raises(ValueError, match="set dates to dmy or mdy"):
        read(text)
    assert_array_equal(read(text, dates="dmy").curves.grid_points[0], [0, 1, 2])
    assert_array_equal(read(text, dates="mdy").curves.grid_points[0], [0, 31, 59])
    with pytest.raises(ValueError, match="'03/14/2021' is not a date"):
        read(text.replace("01/03", "13/03").replace("03/03", "03/14"))


def test_a_twelve_hour_clock_needs_am_and_pm(read):
    with pytest.raises(ValueError, match="24-hour clock"):
        read("id,10:00,11:00,12:00,1:00,2:00\na,1,2,3,4,5\n")


def test_a_night_whose_first_readings_are_missing(read):
    rows = [f"{name},{t},1" for name in "ab" for t in ("22:00", "23:00", "0:00", "1:00")]
    curves = read("\n".join(["id,t,v", *rows, "c,0:00,2", "c,1:00,3"]), **LONG).curves
    assert_array_equal(curves.grid_points[0], [22, 23, 24, 25])
    assert_array_equal(curves.data_matrix[2, :, 0], [np.nan, np.nan, 2, 3])


def test_days_as_curves_count_from_local_midnight(read):
    rows = [f"{day},2021-03-0{day} {hour}:00,1" for day in (1, 2) for hour in (6, 12, 18)]
    assert_array_equal(
        read("\n".join(["id,t,v", *rows]), **LONG).curves.grid_points[0], [6, 12, 18]
    )


def test_a_row_for_each_date_and_a_column_for_each_hour(read):
    hours = ",".join(map(str, range(24)))
    rows = "".join(f"2021-03-0{day}{',0.5' * 24}\n" for day in range(1, 6))
    assert read(f"date,{hours}\n{rows}").curves.data_matrix.shape == (5, 24, 1)


@pytest.mark.parametrize("transposed", [False, True])
def test_overlaps_are_sorted_and_repeats_averaged(read, transposed):
    def read_fixture(name):
        table = pd.read_csv(DATA / name, header=None, dtype=str).iloc[:, :-1]
        table.iat[0, 0] = "nm"
        text = (table.T if transposed else table).to_csv(header=False, index=False)
        return read(text), table.iloc[1:, 1:].to_numpy(dtype=float)

    data, values = read_fixture("detector_overlap.csv")
    assert_array_equal(data.curves.grid_points[0][3:7], [990, 994, 1001, 1006])
    assert_array_equal(data.curves.data_matrix[:, 4:6, 0], values[:, [5, 4]])
    assert "The grid was not in order, and was sorted." in data.notes
    data, values = read_fixture("rounded_twice.csv")
    assert_array_equal(data.curves.grid_points[0], range(900, 909))
    assert_allclose(data.curves.data_matrix[:, 2, 0], values[:, 2:4].mean(axis=1))
    assert "Averaged the values at equal grid values: 902.0." in data.notes


def test_points_that_no_curve_has_are_dropped():
    data = read_curves(DATA / "band_blank.csv")
    assert_array_equal(data.curves.grid_points[0][4:6], [1380, 1440])
    assert np.isfinite(data.curves.data_matrix).all()
    assert "Dropped 2 points that no curve has: 1400.0, 1420.0." in data.notes


MONTHS = pd.date_range("2001", periods=12, freq="MS")


@pytest.mark.parametrize(
    ("spelling", "grid"), [("%b", MONTHS.month), ("%d %b", MONTHS.day_of_year - 1)]
)
@pytest.mark.parametrize("order", ["alphabet", "pivot", "first month missing"])
def test_months_in_any_order(read, spelling, grid, order):
    long = pd.DataFrame({"t": MONTHS.strftime(spelling), "v": MONTHS.month / 8})
    long = pd.concat([long.assign(id=name) for name in "ab"])
    if order == "pivot":
        data = read(long.pivot(index="id", columns="t", values="v").to_csv())
    else:
        rows = long.sort_values("t") if order == "alphabet" else long[1:]
        data = read(rows.to_csv(index=False), **LONG)
    assert_array_equal(data.curves.grid_points[0], grid)
    assert_array_equal(data.curves.data_matrix[1, :, 0], MONTHS.month / 8)


def test_days_as_curves_follow_the_local_clock(read):
    times = pd.DatetimeIndex([f"2021-03-{day} {h}:00" for day in (27, 28) for h in (0, 12, 23)])
    frame = pd.DataFrame({"id": times.day, "t": times.tz_localize("Europe/Berlin"), "v": 0.5})
    for data in (read_curves(frame, **LONG), read(frame.to_csv(index=False), **LONG)):
        assert_array_equal(data.curves.grid_points[0], [0, 12, 23])


@pytest.mark.parametrize(
    ("text", "grid"),
    [
        ('id,"1,000","1,100","1,200"\na,0.5,0.1,0.9\n', [1000, 1100, 1200]),
        ("id;1.000;1.100;1.200\na;0,5;0,1;0,9\n", [1000, 1100, 1200]),
        ("id;1,000;1,100;1,200\na;0,5;0,1;0,9\n", [1, 1.1, 1.2]),
        ("id;1.000;1.100;1.200\na;5;1;9\n", [1, 1.1, 1.2]),
    ],
)
def test_the_cells_determine_whether_labels_have_thousands(read, text, grid):
    assert_array_equal(read(text).curves.grid_points[0], grid)
