"""What is and is not a curve, headers, identifiers and damaged rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fsfir import RowsLeftOutWarning, read_curves

pytestmark = pytest.mark.filterwarnings("ignore::fsfir.RowsLeftOutWarning")

DATA = Path(__file__).parent / "data"
LONG = {"identifier": "id", "argument": "t", "value": "v"}
TABLE = pd.DataFrame(
    np.random.default_rng(0).uniform(size=(8, 6)).round(4),
    pd.Index([f"s{i}" for i in range(8)], name="id"),
    900 + 10 * np.arange(6),
)
ROWS, COLUMNS = TABLE.to_csv(), TABLE.T.to_csv(index_label="nm")


def assert_expected_table(data):
    assert_array_equal(data.curves.grid_points[0], TABLE.columns)
    assert_array_equal(data.curves.data_matrix[..., 0], TABLE)


@pytest.mark.parametrize(
    ("name", "options", "shape", "ends", "first", "note"),
    [
        ("index_then_wavelength.csv", {}, (12, 10), (900, 935.1), 1.1668, "counter"),
        ("two_axis_rows.csv", {}, (24, 10), (1000, 1900), 0.8655, "second axis"),
        ("footer_mean_sd.csv", {}, (24, 8), (850, 864), 0.9599, "'Mean', 'SD'"),
        ("label_on_two_lines.csv", {}, (24, 8), (850, 864), 0.9599, "fat"),
        ("no_header_one_spectrum.dpt", {}, (1, 10), (3982, 4000), 0.8911, ""),
        ("no_header_class_first.tsv", {"header": False}, (24, 10), (1, 10), 0.992, "'column 1'"),
        ("plate_reader.csv", {"argument": "Time"}, (8, 12), (0, 11), 0.9687, "'Temp'"),
        ("spaces.txt", {}, (24, 10), (1000, 1900), 0.8655, "'id', 'y'"),
        ("replicates_colon.csv", {}, (30, 10), (1000, 1900), 1.3713, "'Sample Number:'"),
    ],
)
def test_files_with_common_conventions(name, options, shape, ends, first, note):
    data = read_curves(DATA / name, **options)
    assert data.curves.data_matrix.shape[:2] == shape
    assert data.curves.domain_range == (ends,)
    assert data.curves.data_matrix[0, 0, 0] == first
    assert note in repr(data)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("long_row_counter.csv", "set identifier, argument and value"),
        ("long_part_never_measured.csv", "set identifier, argument and value"),
        ("stray_quotes.csv", "line 6: a quote opens"),
        ("short_row.csv", "row 7: there are 9 cells where the header has 10"),
        ("paired_grids_named.tsv", "'Wavelength b'.* different grids"),
        ("no_header_class_first.tsv", "set header to False"),
    ],
)
def test_ambiguous_files_are_refused(name, message):
    with pytest.raises(ValueError, match=message):
        read_curves(DATA / name)


@pytest.mark.parametrize(
    "extra",
    [
        {"Average:": TABLE.mean(), "Std. Dev.": TABLE.std(), "n": TABLE.count()},
        {"Min": TABLE.min(), "Max": TABLE.max()},
        {"": TABLE.mean()},
        {"Mean pork": TABLE[:4].mean(), "veal mean": TABLE[4:].mean()},
        {"Wavenumber": 1e7 / TABLE.columns},
        {"k": (1e7 / TABLE.columns).round()},
        {"Pixel": 3 + np.arange(6)},
        {"#": 1 + np.arange(6)},
    ],
    ids=str,
)
@pytest.mark.parametrize("on_top", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_summaries_and_second_axes_are_left_out(read, extra, on_top, transposed):
    extra = pd.DataFrame({k: np.array(v) for k, v in extra.items()}, TABLE.columns).T
    table = pd.concat([extra, TABLE] if on_top else [TABLE, extra])
    with pytest.warns(RowsLeftOutWarning):
        data = read(table.T.to_csv(index_label="nm") if transposed else table.to_csv())
    assert_expected_table(data)


def test_names_that_only_look_like_summaries_stay(read):
    names = ["NA", "T", "X", "day 1", "SE", "ND", "SD", "Max"]
    data = read(TABLE.set_axis(pd.Index(names, name="id")).to_csv())
    assert list(data.table.index) == names
    growth = TABLE[:3].cumsum(axis=1).set_axis(["Control 24 h", "Shift B", "day 7"])
    assert len(read(growth.to_csv()).curves) == 3
    graded = TABLE.reset_index(drop=True).assign(grade=["good", "average"] * 4)
    assert_expected_table(read(graded.to_csv(index=False)))


@pytest.mark.parametrize(
    "text",
    [
        ",nir,nir,nir,nir,nir,nir\n" + ROWS,
        "id,Absorbance,,,,,\n" + ROWS.removeprefix("id"),
        "Lamp:,on,,,,,\nGain:,1,2,3,4,5,7\nOperator,me\n" + COLUMNS,
        ROWS + "End of data\n",
        "id,V1,V2,V3,V4,V5,V6\n" + ROWS.replace("id", "nm"),
        COLUMNS.replace("nm", "Sample").replace("\n", "\nWavelength" + ",Abs" * 6 + ",,\n", 1),
        "# saved in May by the day shift of line 2 in hall 3\n# " + COLUMNS.replace(",", " "),
        ROWS.replace(",", "   ").replace("\n", " \n  "),
        COLUMNS.replace(",", " ").replace(".", ","),
        ROWS.replace("s3", '5" disk').replace("s6", '"two\nlines, one cell"'),
    ],
)
def test_headers_and_rows_of_other_shapes(read, text):
    data = read(text)
    assert_expected_table(data)
    assert data.table.index[0] == "s0"


@pytest.mark.parametrize(
    "text",
    [
        COLUMNS.split("\n", 1)[1],
        ROWS.split("\n", 1)[1],
        TABLE.cumsum(axis=1).to_csv(header=False, index=False),
        TABLE.to_csv(header=False, index=False, sep=" ", float_format="%.7e"),
    ],
)
def test_a_missing_header_is_never_taken_for_a_grid(read, text):
    with pytest.raises(ValueError, match="set header to False"):
        read(text)
    assert read(text, header=False).curves.data_matrix.shape == (8, 6, 1)


def test_a_grid_that_looks_like_data(read):
    text = TABLE.set_axis([0.1, 0.2, 0.25, 0.5, 0.6, 0.9], axis=1).to_csv(index=False)
    with pytest.raises(ValueError, match="or to True"):
        read(text)
    assert read(text, header=True).curves.domain_range == ((0.1, 0.9),)


def test_unnamed_grids_beside_each_curve(read):
    text = "x1,y1,x2,y2\n1.5,0.3,1.6,0.2\n2.5,0.1,2.6,0.7\n3.5,0.8,3.6,0.4\n"
    with pytest.raises(ValueError, match="different grids"):
        read(text)
    assert len(read(text.replace(".6,", ".5,")).curves) == 2


@pytest.mark.parametrize("label", ["Sample Number:", "Sample #", "SAMPLE-ID", "Sample No.", "[ID]"])
def test_identifiers_are_text_for_any_label(read, label):
    names = ["12.1", "12.100", "012", "1e3", "12.1", "NA", "7", "7.0"]
    table = TABLE.assign(**{label: names})
    assert list(read(table.to_csv(index=False)).table.index) == names


def test_identifiers_stay_text_where_words_are_followed_by_digits(read):
    rows = ["id,t,v", "first,1,2", *["007,2,3"] * 300_000]
    assert list(read("\n".join(rows), **LONG).table.index) == ["first", "007"]


def test_dotted_identifiers_in_a_long_table():
    data = read_curves(DATA / "dotted_identifiers.csv", identifier="lot", argument="t", value="v")
    assert list(data.table.index[:2]) == ["12.1", "12.100"]
    assert len(data.curves) == 6


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (ROWS.replace("\ns2,", '\n"s2,').replace("\ns3,", '\n"s3,'), {}, "line 4: a quote"),
        (ROWS.replace("\ns2,", '\n"s2,').replace("\ns5,", '\ns5",'), {}, "line 4: a quote"),
        (ROWS.replace("s2,0.8574,", '"s,2",'), {}, "row 4: there are 6 cells"),
        (ROWS.replace("s2,0.8574,", "s2,").replace("\n", ",\n"), {}, "row 4: there are 7 cells"),
        (ROWS.replace("s2,0.8574,", "s2,").replace(",", " "), {}, "row 4: there are 6 cells"),
        (ROWS.replace(",920,", ",,"), {}, "column 4: '' is no grid value"),
        (COLUMNS.replace("\n900,", "\n#REF!,"), {}, "row 2: '#REF!' is no grid value"),
        (TABLE.T.assign(nm=TABLE.columns).to_csv(index=False), {}, "'nm' may be the grid"),
        (ROWS.replace("s2,", '"s2,').replace("\ns3", '"\ns3'), {}, "row 4: quotes make the row"),
        (
            "0.5,oops,0.1,0.7\n0.4,0.3,0.2,0.1\n0.9,0.8,0.3,0.2\n",
            {"header": False},
            "row 1, .*'oops'",
        ),
        (ROWS[:-20], {}, "row 9: there are 5 cells"),
        ("id,t,v,y\na,1,2,3\na,2,3\na,3,4,3\n", LONG, "row 3: there are 3 cells"),
        ("id,t,v,of\na,1,2,x\na,1,3,y\na,2,4,x\na,2,5,y\n", LONG, "'of' tells them apart"),
    ],
)
def test_damaged_rows_are_located(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_a_time_measured_twice_is_kept_twice():
    data = read_curves(DATA / "long_same_time_twice.csv", **LONG)
    assert_array_equal(data.curves[0].points.ravel(), [0, 1, 2, 2, 3, 4])
    assert_allclose(data.curves[0].values[2:4, 0], [1.1166, 1.01])
    assert "Kept 1 repeated measurement at the same point, in id 's0'." in data.notes


def test_a_subject_with_a_part_never_measured_is_left_out():
    data = read_curves(DATA / "long_part_never_measured.csv", **{**LONG, "value": ["a", "b"]})
    assert list(data.table.index) == ["s0", "s1", "s3", "s4", "s5"]
    assert data.curves[4].values[-1].tolist() == [1.0068, 0.9299]
    assert "no values of 'b' ('s2')" in repr(data)


def test_rows_of_twenty_thousand_points_with_a_remark(read):
    table = pd.DataFrame(np.full((3, 20_000), 0.1234567), columns=400 + np.arange(20_000))
    data = read(table.assign(remark="dried, milled; twice|fine").to_csv(index=False))
    assert data.curves.data_matrix.shape == (3, 20_000, 1)
    assert data.table["remark"].iloc[2] == "dried, milled; twice|fine"


@pytest.mark.parametrize("index", [True, False])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_the_header_of_a_joined_file_is_no_curve(read, index, mark):
    table = pd.concat([TABLE] * 4).assign(y=0.5)
    with pytest.warns(RowsLeftOutWarning, match="the header once more: 34"):
        data = read((mark * index + table.to_csv(index=index)) * 2)
    assert_array_equal(data.curves.data_matrix[..., 0], np.tile(TABLE, (8, 1)))
    assert_array_equal(data.table["y"], 0.5)


def test_a_curve_of_counts_may_equal_the_grid(read):
    assert len(read("1,2,3\n0,2,2\n1,2,3\n3,1,0\n", header=True).curves) == 3


def test_summaries_between_groups_are_left_out(read):
    group = pd.concat([TABLE] * 4)
    data = read(pd.concat([group, group.agg(["mean", "std", "max"]), group]).to_csv())
    assert_array_equal(data.curves.data_matrix[..., 0], np.tile(TABLE, (8, 1)))


@pytest.mark.parametrize("kind", ["outlier", "parallel"])
def test_curves_without_names_are_not_taken_for_summaries(read, kind):
    values = np.random.default_rng(0).uniform(size=(60, 6))
    if kind == "outlier":
        values[30] = -9999
    else:
        values = values[:, :1] + np.arange(6)
        values[[0, -1]] = values[20:40].max(axis=0), values[20:40].min(axis=0)
    data = read(pd.DataFrame(values, columns=TABLE.columns).to_csv(index=False))
    assert_allclose(data.curves.data_matrix[..., 0], values)


@pytest.mark.parametrize("index", [True, False])
def test_an_unnamed_mean_of_curves_that_all_start_at_zero(read, index):
    table = TABLE.sub(TABLE[900], axis=0)
    data = read(pd.concat([table, table.mean().to_frame("").T]).to_csv(index=index))
    assert_allclose(data.curves.data_matrix[..., 0], table)


@pytest.mark.parametrize("missing", ["", "NA"])
def test_missing_values_in_a_first_row_do_not_make_it_a_header(read, missing):
    table = TABLE.copy()
    table.iloc[0, 3:] = np.nan
    with pytest.raises(ValueError, match="set header to False"):
        read(table.to_csv(header=False, index=False, na_rep="NA"))
    table.iloc[0, 2] = np.nan
    data = read(table.to_csv(header=False, na_rep=missing), header=False)
    assert_array_equal(data.curves.data_matrix[..., 0], table)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROWS + ROWS.replace("950", "960", 1), "row 10: a second header"),
        (ROWS.replace(",920,", ",92O,"), "column 4: '92O' is no grid value"),
        (ROWS.replace(",900,", ",900 nm,"), "column 2: '900 nm' is no grid value"),
        (COLUMNS.replace("\n920,", "\n92O,"), "row 4: '92O' is no grid value"),
        (ROWS.replace(",950\n", "\n"), "add the missing label"),
        (TABLE.to_csv(index=False).replace(",950\n", "\n"), "add the missing label"),
        (TABLE.T.reset_index(drop=True).to_csv(), "set layout"),
        ("900,x0.5\n910,0.25\n920,0.5\n930,0.75\n", "row 1, .*'x0.5'"),
    ],
)
def test_typos_that_would_shift_or_lose_values_are_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_label_among_the_grid_can_be_excluded(read):
    data = read(ROWS.replace(",920,", ",25OHD,"), exclude="25OHD")
    assert_array_equal(data.table["25OHD"], TABLE[920])


def test_an_empty_column_is_warned_of(read):
    with pytest.warns(RowsLeftOutWarning, match="no values of the curve: 'lost'"):
        assert_expected_table(read(TABLE.T.assign(lost=np.nan).to_csv(index_label="nm")))


def test_a_frame_whose_index_of_integers_is_the_grid():
    assert_expected_table(read_curves(TABLE.T))
    with pytest.raises(ValueError, match="set layout"):
        read_curves(pd.DataFrame(TABLE.T.to_numpy(), TABLE.columns))
    part = read_curves(TABLE.reset_index(drop=True)[2::2])
    assert_array_equal(part.curves.data_matrix[..., 0], TABLE[2::2])


def test_other_rows_in_a_directory_are_named(tmp_path):
    for name, curve in TABLE.iterrows():
        (tmp_path / f"{name}.csv").write_text(curve.to_csv(index_label="nm") + "fat,3.5\n")
    data = read_curves(tmp_path)
    assert_expected_table(data)
    assert "Left out the rows that are no points of a curve: 'fat'." in data.notes


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_byte_order_mark_is_ignored_in_a_explicit_encoding(read, encoding):
    data = read(f"\ufeff{ROWS}".encode(encoding), encoding=encoding)
    assert data.table.index.name == "id"
