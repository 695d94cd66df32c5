"""Files as people save them give the clean file's curves, or a message that names the cause."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skfda.representation import FDataIrregular

from fsfir import RowsLeftOutWarning, read_curves

WIDE = """\
id,850,852.5,855,fat,kind
007,0.51,0.52,-0.5,22.5,pork
b,1.25,1.5,1.75,40.1,beef
c,2.01,2.2,1234.5,8.4,pork
"""
COLUMNS = """\
Wavelength,007,b,c
850,0.51,1.25,2.01
852.5,0.52,1.5,2.2
855,-0.5,1.75,1234.5
fat,22.5,40.1,8.4
kind,pork,beef,pork
"""
LONG = """\
id,wave length,absorbance,fat,kind
007,850,0.51,22.5,pork
b,855,1.75,40.1,beef
007,852.5,0.52,22.5,pork
007,855,-0.5,22.5,pork
b,850,1.25,40.1,beef
b,852.5,1.5,,beef
c,850,2.01,8.4,pork
c,852.5,2.2,8.4,pork
c,855,1234.5,8.4,pork
"""
LONG_NAMES = {"identifier": "id", "argument": "wave length", "value": "absorbance"}
SAMPLES = {"rows": (WIDE, {}), "columns": (COLUMNS, {}), "long": (LONG, LONG_NAMES)}
GRID = [850, 852.5, 855]
VALUES = [[0.51, 0.52, -0.5], [1.25, 1.5, 1.75], [2.01, 2.2, 1234.5]]


def use_semicolons(text):
    return text.replace(",", ";").replace(".", ",")


CONVENTIONS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "decimal commas": use_semicolons,
    "semicolons and points": lambda text: text.replace(",", ";"),
    "quoted decimal commas": lambda text: re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', text),
    "thousands commas": lambda text: text.replace("1234.5", '"1,234.5"'),
    "thousands points": lambda text: use_semicolons(text).replace("1234", "1.234"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "windows": lambda text: text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n  \n,,\n"),
    "title": lambda text: "Meat, batch 7\nExported,2024-05-01\n\n" + text,
    "separator line": lambda text: "sep=;\n" + use_semicolons(text),
    "spaces": lambda text: text.replace(",", " , ").replace("\n", "\xa0\n"),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "empty first column": lambda text: re.sub(r"(?m)^(?=.)", ",", text),
    "minus sign": lambda text: text.replace("-0.5", "\u22120.5"),
    "letter case": lambda text: text.replace("id,", "ID,").replace("wave length", "Wave_Length"),
}


def assert_expected_sample(data):
    assert_array_equal(data.curves.grid_points[0], GRID)
    assert_allclose(data.curves.data_matrix[..., 0], VALUES)
    assert list(data.table.index) == ["007", "b", "c"]
    assert_allclose(data.table["fat"], [22.5, 40.1, 8.4])
    assert list(data.table["kind"]) == ["pork", "beef", "pork"]


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("layout", SAMPLES)
def test_file_conventions_do_not_change_the_result(read, layout, convention):
    text, names = SAMPLES[layout]
    assert_expected_sample(read(CONVENTIONS[convention](text), **names))


@pytest.mark.parametrize("layout", SAMPLES)
def test_workbook_with_notes_and_an_offset_table(tmp_path, layout):
    text, names = SAMPLES[layout]
    rows = [
        [float(cell) if "." in cell or cell.startswith("85") else cell for cell in line.split(",")]
        for line in text.splitlines()
    ]
    path = tmp_path / "data.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["Measured in May"]).to_excel(book, sheet_name="notes", index=False)
        pd.DataFrame(rows).to_excel(book, header=False, index=False, startrow=2, startcol=1)
    assert_expected_sample(read_curves(path, **names))


def test_workbook_with_two_tables_needs_a_sheet(tmp_path):
    path = tmp_path / "data.xlsx"
    with pd.ExcelWriter(path) as book:
        for scale, title in enumerate(["May", "June"], start=1):
            table = pd.DataFrame(scale * np.array(VALUES), columns=GRID)
            table.to_excel(book, sheet_name=title, index=False)
    with pytest.raises(ValueError, match="set sheet to one of 'May', 'June'"):
        read_curves(path)
    assert read_curves(path, sheet="june").curves.data_matrix[1, 0, 0] == 2.5


def test_damaged_workbook(tmp_path):
    path = tmp_path / "data.xlsx"
    path.write_text(WIDE)
    with pytest.raises(ValueError, match="not a workbook"):
        read_curves(path)


@pytest.mark.parametrize(
    ("labels", "grid"),
    [
        ("X850,X850.5,X851", [850, 850.5, 851]),
        ("850 nm,851 nm,852nm", [850, 851, 852]),
        ("NIR.900 nm,NIR.902 nm,NIR.904 nm", [900, 902, 904]),
        ("4000 cm-1,3998 cm-1,3996 cm-1", [4000, 3998, 3996]),
        ("V1,V10,V2", [1, 10, 2]),
        ("day-1,day-2,day-3", [1, 2, 3]),
        ("t-1,t0,t1", [-1, 0, 1]),
        ("-3,-2,-1", [-3, -2, -1]),
        ("00:00,00:30,01:00", [0, 0.5, 1]),
        ("1e-3,2e-3,3e-3", [0.001, 0.002, 0.003]),
        ('998 nm,999 nm,"1,000 nm"', [998, 999, 1000]),
        ('999.5,"1,000.5",1 001.5', [999.5, 1000.5, 1001.5]),
    ],
)
def test_labels_give_the_grid_and_other_columns_stay_out(read, labels, grid):
    data = read(f"id,y1,{labels},y2,2024-01-05\na,7,0.1,0.2,0.3,8,9\n")
    assert_array_equal(data.curves.grid_points[0], np.sort(grid))
    assert_array_equal(data.curves.data_matrix[0, :, 0], np.r_[0.1, 0.2, 0.3][np.argsort(grid)])
    assert "Not part of the curve: 'id', 'y1', 'y2', '2024-01-05'." in data.notes


def test_prefix_and_exclude_choose_the_curve(read):
    text = "temp_1,temp_2,temp_3,wind_1,wind_2,wind_3,wind_4\n1,2,3,4,5,6,7\n"
    with pytest.raises(ValueError, match="could each be the curve; set prefix"):
        read(text)
    data = read(text, prefix="Wind", exclude="wind_4")
    assert_array_equal(data.curves.data_matrix.ravel(), [4, 5, 6])
    assert data.table["wind_4"].item() == 7


@pytest.mark.parametrize(
    ("corner", "header", "first", "layout"),
    [
        ("id", "X1,X2,X3", (101, 102, 103, 104), "rows"),
        ("", "X1,X2,X3", (1, 2, 3, 4), "rows"),
        ("fat", "850,852,854", (1.5, 2.5, 4, 8), "rows"),
        ("nm", "S1,S2,S3", (850, 852, 854, 856), "columns"),
        ("hour", "1,2,3", (0, 1, 2, 3), "columns"),
        ("", "101,102,103", (850, 852, 854, 856), None),
        ("time", "850,852,854", (0, 10, 20, 30), None),
    ],
)
def test_numbers_along_both_edges(read, corner, header, first, layout):
    text = f"{corner},{header}\n" + "".join(f"{label},0.5,0.1,0.3\n" for label in first)
    if layout is None:
        with pytest.raises(ValueError, match="set layout"):
            read(text)
        assert len(read(text, layout="columns").curves) == 3
    else:
        assert len(read(text).curves) == {"rows": 4, "columns": 3}[layout]


def test_instrument_export_with_remarks_and_a_grid_beside_each_curve(read):
    text = "note,nm,a,nm,b\nok,850,1.5,850,4\n,852,2.5,852,5\n,854,3.5,854,6\n"
    data = read(text)
    assert_array_equal(data.curves.data_matrix[..., 0], [[1.5, 2.5, 3.5], [4, 5, 6]])
    assert "Left out 2 columns with no curve: 'note', 'nm'." in data.notes
    with pytest.raises(ValueError, match="different grids"):
        read(text.replace("854,6", "855,6"))


def test_row_names_written_by_r(read):
    assert_expected_sample(read(WIDE.removeprefix("id,")))


def test_what_is_left_out_is_named(read):
    header, body = WIDE.split("\n", 1)
    with pytest.warns(RowsLeftOutWarning, match="data.csv: Left out 1 row"):
        data = read(f"Meat\n{header}\n,au,au,au,%,\n{body}d,,,,3,pork\nTotal,3.77,4.22,5,71,\n")
    assert_expected_sample(data)
    assert data.notes[2:] == [
        "Skipped 1 row above the header.",
        "Left out 1 row of units or other text: 3.",
        "Left out 1 row marked 'Total': 8.",
        "Left out 1 row with no values of the curve: 7.",
    ]


def test_empty_cells_are_reported_as_missing(read):
    data = read(WIDE.replace("1.5,", "NA,").replace("2.01", ""))
    assert np.argwhere(np.isnan(data.curves.data_matrix[..., 0])).tolist() == [[1, 1], [2, 0]]
    assert "Missing values: 2, in id 'b', 'c'." in data.notes


@pytest.mark.parametrize("cell", ["1.5x", "inf", "#DIV/0!", "TRUE", '"1,500"'])
@pytest.mark.parametrize(
    ("layout", "location"),
    [("rows", "4, column '852.5'"), ("columns", "4, column 'b'"), ("long", "8, column 'absorb")],
)
def test_invalid_cell_is_located(read, layout, location, cell):
    text, names = SAMPLES[layout]
    with pytest.raises(ValueError, match=f"data.csv, row {location}"):
        read(text.replace(",1.5,", f",{cell},").replace("\n", "\n\n", 1), **names)


def test_invalid_cell_far_down_a_file(read):
    rows = ["id,1,2,3", *(f"s{i},0.5,1.5,2.5" for i in range(300_000)), "last,0.5,oops,2.5"]
    with pytest.raises(ValueError, match="row 300002, column '2': 'oops'"):
        read("\n".join(rows))


def test_invalid_cell_beside_the_curve_is_shown(read):
    assert "row 3, column 'fat': '4O.1'" in repr(read(WIDE.replace("40.1", "4O.1")))


def test_a_column_with_the_other_decimal_mark_is_not_taken_for_classes(read):
    text = "id;1;2;3;fat\na;0,5;0,1;0,9;22.5\nb;0,2;0,4;0,3;40.1\n"
    assert "row 2, column 'fat': '22.5' is not a number with the decimal mark" in repr(read(text))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "holds no table"),
        ("id,1,2,3\n", {}, "no rows of data"),
        ("0.5,0.1,0.4,0.25\n0.3,0.2,0.6,0.1\n", {}, "look like data"),
        ("id,1,2,3,1,2,3\na,1,2,3,4,5,6\n", {}, "grid from 1 to 3 is there twice"),
        (WIDE.replace("1.25", "1,25"), {}, "row 3: there are more cells"),
        (WIDE.replace("b,", '"b,'), {}, "stray separator or quote"),
        (WIDE.replace("kind", "fat"), {}, "2 columns are called 'fat'"),
        (WIDE, {"identifier": "sample"}, "no column 'sample'"),
        (WIDE.encode("utf-16"), {}, "set encoding"),
        (WIDE, {"encoding": "nonsense"}, "not nonsense text"),
        ("id\t1\t2\t3\na\t1,234\t2,345\t987\n", {}, "decimals or thousands"),
        ("id;1;2;3\na;1.234;2.345;987\n", {}, "decimals or thousands"),
        (LONG, {}, "For a long table, set identifier"),
        (LONG, {"value": "absorbance"}, "set all of"),
        (LONG + ",850,3,1,beef\n", LONG_NAMES, "row 11, column 'id': the cell is empty"),
        (LONG + "b,,3,40.1,beef\n", LONG_NAMES, "row 11, column 'wave length'"),
    ],
)
def test_refusals_name_the_cause(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_explicit_decimal_and_encoding(read):
    text = "id\t1\t2\t3\nSøren\t1,234\t2,345\t987\n".encode("cp1252")
    for decimal, first in ((",", 1.234), (".", 1234)):
        data = read(text, decimal=decimal, encoding="cp1252")
        assert data.curves.data_matrix[0, 0, 0] == first
        assert data.table.index[0] == "Søren"


def test_sparse_long_table_with_two_values_and_a_varying_column(read):
    rows = [f"p{i},{i + j / 4},{i},{j},{j},{i % 2}" for i in range(4) for j in (1, 0)]
    text = "\n".join(["patient,age,a,b,visit,ill", *rows])
    data = read(text, identifier="patient", argument="age", value=["a", "b"])
    assert isinstance(data.curves, FDataIrregular)
    assert_array_equal(data.curves[2].points.ravel(), [2, 2.25])
    assert_array_equal(data.curves[2].values, [[2, 0], [2, 1]])
    assert data.table.to_dict("list") == {"ill": [0, 1, 0, 1]}
    assert "Left out, as they vary within a curve: 'visit'." in data.notes
