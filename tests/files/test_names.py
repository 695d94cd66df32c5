"""The names and labels that a file holds are used, and kept as typed."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import loadmat, savemat

from fsfir import read_curves
from fsfir.files.layout import parse_frame

DATA = Path(__file__).parent / "data"
X = np.add.outer(np.arange(1, 6), np.arange(1, 5) / 10)  # as in data/workspaces.R


def test_matlab_label_vectors_separate_responses_from_the_curve():
    data = read_curves(DATA / "labels_in_matrix.mat")
    matrix = loadmat(DATA / "labels_in_matrix.mat")["Matrix"]
    assert_array_equal(data.curves.grid_points[0], range(1000, 1200, 5))
    assert_array_equal(data.curves.data_matrix[..., 0], matrix[:, 2:])
    assert_array_equal(data.table[["assay", "batch"]], matrix[:, :2])
    assert data.table.index[1] == "t01"


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [object, str])
def test_matlab_labels_of_a_square_matrix(tmp_path, transposed, dtype):
    matrix = np.column_stack([X, [7, 3, 9, 1, 5]])
    variables = {
        "samplenames": np.array(list("abcde"), dtype),
        "M": matrix.T if transposed else matrix,
        "varnames": np.array(["900", "902", "905", "910", "fat"], dtype),
    }
    if transposed:
        variables = {"M": matrix.T, "rownames": variables["varnames"]}
        variables["colnames"] = np.array(list("abcde"), dtype)
    savemat(tmp_path / "data.mat", variables)
    data = read_curves(tmp_path / "data.mat")
    assert_allclose(data.curves.data_matrix[..., 0], X)
    assert data.table["fat"].to_dict() == {"a": 7, "b": 3, "c": 9, "d": 1, "e": 5}


def test_a_structure_supplies_its_labels_and_grid():
    data = read_curves(DATA / "labelled_structures.mat", variable="spec/data")
    assert list(data.table) == ["cetane", "density", "viscosity"]
    assert data.curves.domain_range == ((750, 828),)
    assert "'weather/temp/argvals'" in repr(read_curves(DATA / "two_fdata.rda", variable="temp"))


def test_r_vectors_are_joined_by_name():
    table = read_curves(DATA / "named_vectors.rda").table
    assert list(table["kind"]) == list("yyyyx")
    assert_array_equal(table["partial"], [np.nan, 2.5, 3.5, 4.5, 5.5])
    assert_array_equal(table["extended"], [1.5, 2.5, 3.5, 4.5, 5.5])
    assert_array_equal(table["countdown"], [1, 2, 3, 4, 5])
    factor = read_curves(DATA / "named_factor.rda").table["fa"]
    assert list(factor.fillna("")) == ["a", "b", "a", "b", "a", "", "b", "a"]


def test_r_integer_row_names_are_identifiers():
    assert list(read_curves(DATA / "df_int_rownames.rds").table.index[:3]) == ["101", "205", "307"]
    subset = read_curves(DATA / "row_subset.rds")
    assert subset.table["y"].to_dict() == {"1": 1.5, "3": 3.5, "4": 4.5}
    assert_allclose(subset.curves.data_matrix[..., 0], X[[0, 2, 3]])


def test_r_times_use_their_time_zone():
    data = read_curves(DATA / "long_tz_day.rds", identifier="id", argument="time", value="value")
    assert_array_equal(data.curves.grid_points[0], range(8, 19, 2))


@pytest.mark.parametrize("layout", ["rows", "columns", "long"])
@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (["1.1", "1.10", "01", "1", "1"], None),
        (["north", "NA", "", "NA", "north"], ["north", "NA", "-", "NA", "north"]),
        (["0", "1", "NA", "1", "0"], ["0", "1", "-", "1", "0"]),
    ],
)
def test_text_columns_are_kept_as_typed(read, layout, typed, expected):
    table = pd.DataFrame(X, pd.Index(list("abcde"), name="id"), [900, 902, 905, 910])
    table["Lot"] = typed
    options = {}
    if layout == "long":
        table = table.melt("Lot", var_name="t", value_name="v", ignore_index=False)
        options = {"identifier": "id", "argument": "t", "value": "v"}
    text = table.T.to_csv(index_label="nm") if layout == "columns" else table.to_csv()
    data = read(text, text_columns="lot", **options)
    assert list(data.table["Lot"].fillna("-")) == (expected or typed)
    assert_allclose(data.curves.data_matrix[..., 0], X)


@pytest.mark.parametrize(("label", "missing_count"), [("EU", 0), ("pork", 3)])
def test_na_is_a_label_only_among_two_letter_codes(read, label, missing_count):
    rows = [f"s{i},0.5,0.1,0.9,{kind}" for i, kind in enumerate([label, "NA", "NA", "NA", label])]
    assert read("\n".join(["id,1,2,3,kind", *rows])).table["kind"].isna().sum() == missing_count


@pytest.mark.parametrize("prefix", ["x", "V", "band_"])
def test_numbered_columns_of_a_frame_are_ordered_by_number(prefix):
    names = [f"{prefix}{i}" for i in range(1, 13)]
    frame = pd.DataFrame(np.zeros((2, 12)), columns=sorted(names))
    assert list(frame.columns[parse_frame(frame).column_order]) == names
