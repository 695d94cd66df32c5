"""The datasets and notes that the options produce."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_series_equal

from fsfir.cli.arguments import build_parser
from fsfir.cli.input_files import build_input_specification
from fsfir.cli.labels import match_fitted_labels
from fsfir.cli.new_data import read_new_data
from fsfir.cli.training_data import read_training_data

pytestmark = pytest.mark.filterwarnings("ignore::fsfir.RowsLeftOutWarning")

VISITS_ARGUMENTS = "visits_fit.csv --response y --identifier id --argument age --value v"


@pytest.fixture
def data_directory(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "files" / "data")


def load_training_data(arguments):
    options = build_parser().parse_args(["fit", *arguments.split()])
    return read_training_data(options, build_input_specification(options))


def load_new_data(arguments):
    options = build_parser().parse_args(["fit", *arguments.split()])
    return read_new_data(
        options, build_input_specification(options), load_training_data(arguments).grids, {}
    )


@pytest.mark.parametrize(
    ("arguments", "responses_file"),
    [
        ("x_only.csv", "y_only.csv"),
        ("index_then_wavelength.csv", "index_then_wavelength_lab.csv"),
        ("one_file_each --value Absorbance", "one_file_each_lab.csv"),
        ("plate_reader.csv --argument Time", "plate_lab.csv"),
        ("past_24_hours.xlsx", "plate_lab.csv"),
    ],
)
def test_each_curve_is_joined_to_its_response(data_directory, arguments, responses_file):
    dataset = load_training_data(f"{arguments} --response y --responses-file {responses_file}")
    assert_array_equal(dataset.response, pd.read_csv(responses_file)["y"])


def test_columns_without_a_header_are_numbered(data_directory):
    dataset = load_training_data("no_header_class_first.tsv --no-header --response 1 --classes")
    assert list(dataset.response[:3]) == ["0", "0", "1"]
    assert dataset.curves.data_matrix.shape == (24, 10, 1)


def test_replicates_under_a_header_with_a_colon_are_groups(data_directory):
    assert list(load_training_data("replicates_colon.csv --response y").groups[:3]) == [
        "1",
        "1",
        "2",
    ]


@pytest.mark.parametrize(
    "arguments",
    [
        "named.csv --response fat --groups patient",
        "curves.csv --response fat --groups patient --responses-file lab.csv",
        "bare.csv --no-header --response 13 --groups 14",
    ],
    ids=["the identifier", "among responses paired by row", "with no header"],
)
def test_group_column_locations(table, arguments):
    table = table.iloc[:, :13].assign(patient=np.arange(60) // 4 + 0.5)
    table.to_csv("named.csv", index=False)
    table.to_csv("bare.csv", index=False, header=False)
    table.iloc[:, :12].to_csv("curves.csv", index=False)
    table.iloc[:, 12:].to_csv("lab.csv", index=False)
    dataset = load_training_data(arguments)
    assert_array_equal(dataset.groups.astype(float), table["patient"])
    assert_allclose(dataset.curves.data_matrix[..., 0], table.iloc[:, :12])


def test_rows_that_are_declared_independent_are_not_grouped(data_directory):
    assert (
        load_training_data("replicates_colon.csv --response y --sampling independent").groups
        is None
    )


def test_a_response_among_the_objects_of_a_file(data_directory):
    assert list(load_training_data("nested.rda --response octane").response) == [
        85.5,
        88,
        87.25,
        86,
    ]
    assert len(load_training_data("spectra.mat --response y").response) == 24


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("band_blank.csv --snv", "Dropped 2 points"),
        ("band_cut_out.csv --derivative 1 --window 5", "12 points on [1338, 1460]"),
    ],
)
def test_spectra_with_removed_bands(data_directory, run_command, arguments, expected):
    assert expected in run_command("fit", arguments, "--response y -m 2 -d 1")


def test_visit_outside_the_fitted_range(data_directory, run_command):
    arguments = f"{VISITS_ARGUMENTS} -m 2 -d 1 --predict visits_new.csv"
    assert load_new_data(arguments).notes[-1].endswith("to 9.7: id 'n2'.")
    assert "\nn2 " in run_command("fit", arguments)


def test_new_dates_use_the_fitted_origin(table):
    dates = pd.date_range("2021-03-01", periods=12).strftime("%Y-%m-%d")
    table = table.rename(columns=dict(zip(table.columns, dates, strict=False)))
    table.to_csv("data.csv")
    table.iloc[:3, 1:12].assign(**{dates[-1]: np.nan}).to_csv("new.csv")
    curves = load_new_data("data.csv --response fat --predict new.csv").curves
    assert_array_equal(curves.grid_points[0], range(1, 12))
    assert np.isnan(curves.data_matrix[:, -1]).all()


def test_several_files_are_matched_by_identifier(table):
    table.iloc[:1:-1, :5].to_csv("uv.csv")
    arguments = "data.csv uv.csv --response fat"
    dataset = load_training_data(arguments)
    assert list(dataset.identifiers) == list(table.index[2:])
    assert_allclose(dataset.curves["data"].data_matrix[..., 0], table.iloc[2:, :12])
    assert_allclose(dataset.curves["uv"].data_matrix[..., 0], table.iloc[2:, :5])
    assert_allclose(dataset.response, table["fat"][2:])
    assert (
        "Excluded 2 curves of 'data' with no match in the other files: id 's0', 's1'."
        in dataset.notes
    )
    assert load_new_data(f"{arguments} --predict uv.csv data.csv").curves[
        "uv"
    ].data_matrix.shape == (58, 5, 1)
    with pytest.raises(ValueError, match="a file for each"):
        load_new_data(f"{arguments} --predict uv.csv")


def test_several_prefixes_are_several_curves(table, run_command):
    labels = [f"nir_{i}" for i in range(7)] + [f"uv_{i}" for i in range(5)]
    table.rename(columns=dict(zip(table.columns, labels, strict=False))).to_csv("data.csv")
    arguments = "data.csv --response fat --prefix nir uv"
    assert_allclose(
        load_training_data(arguments).curves["uv"].data_matrix[..., 0], table.iloc[:, 7:12]
    )
    run_command("fit", arguments, "-m 3 -d 1 -o out")
    assert list(pd.read_csv("out/directions.csv"))[1:3] == ["direction 1 (nir)", "direction 1 (uv)"]


def test_files_without_identifiers_are_joined_on_a_shared_column(table):
    table = table.assign(run=np.arange(60.0) + 1)
    shuffled = table.sample(frac=1, random_state=0)
    table[["run", *table.columns[:12]]].to_csv("curves.csv", index=False, float_format="%.6f")
    shuffled[["run", *table.columns[:5]]].to_csv("uv.csv", index=False)
    shuffled[["run", "fat"]].astype({"run": int})[:50].to_csv("lab.csv", index=False)
    Path("lab.csv").write_text(Path("lab.csv").read_text() + ",0.5\n")  # a row without a key
    dataset = load_training_data("curves.csv uv.csv --response fat --responses-file lab.csv")
    expected = table[table.index.isin(shuffled.index[:50])]
    assert_allclose(dataset.response, expected["fat"])
    assert_allclose(dataset.curves["uv"].data_matrix[..., 0], expected.iloc[:, :5])


def test_shared_column_that_contradicts_the_row_order_is_an_error(table):
    table[["batch", *table.columns[:12]]].to_csv("curves.csv", index=False)
    table[["batch", "fat"]].to_csv("lab.csv", index=False)
    arguments = "curves.csv --response fat --responses-file lab.csv"
    assert_allclose(load_training_data(arguments).response, table["fat"])
    table[["batch", "fat"]][::-1].to_csv("lab.csv", index=False)
    with pytest.raises(ValueError, match=r"columns 'batch' of curves\.csv and lab\.csv disagree"):
        load_training_data(arguments)


@pytest.mark.parametrize("response", ["fat", "batch --classes"])
def test_grid_point_that_equals_the_response_is_an_error(table, response):
    curves = table.iloc[:, :12].copy()
    curves[874] = table[response.split()[0]].mask(table.index == "s1")
    curves.to_csv("curves.csv", float_format="%.6g")
    table[["fat", "batch"]][::-1].to_csv("lab.csv")
    arguments = f"curves.csv --responses-file lab.csv --response {response}"
    with pytest.raises(ValueError, match="value at 874 equals the response"):
        load_training_data(arguments)
    assert load_training_data(f"{arguments} --exclude 874").curves.grid_points[0][-1] == 872
    assert len(load_training_data(f"{arguments} --domain 850 872").curves) == 60


@pytest.mark.parametrize(
    "labels", [["1.1", "1.10", "2"], ["01", "1", "001"], ["NA", "Asia", "EU"]], ids="/".join
)
@pytest.mark.parametrize("files", ["data.csv", "curves.csv --responses-file data.csv"])
def test_labels_are_read_as_typed(table, labels, files):
    column = labels * 20
    table.assign(kind=column, batch=column[::-1], site=column).to_csv("data.csv")
    table.iloc[:, :12].to_csv("curves.csv")
    options = "--response kind --classes --groups batch --categorical site"
    dataset = load_training_data(f"{files} {options}")
    assert list(dataset.response) == list(dataset.covariates["site"]) == column
    assert list(dataset.groups) == column[::-1]


def test_na_among_numeric_codes_is_missing(table):
    table.assign(kind=["0", "1", "NA"] * 20).to_csv("data.csv")
    assert (
        list(load_training_data("data.csv --response kind --classes").response) == ["0", "1"] * 20
    )


@pytest.mark.parametrize(
    ("texts", "fitted", "expected"),
    [
        (["1.10", "1.1", "1.100"], ["1.1", "1.10"], ["1.10", "1.1", "1.100"]),
        (["1.0", "2.0"], ["01", "02"], ["01", "02"]),
        (["1.1", "1.10"], ["1.1", "2"], ["1.1", "1.10"]),
        (["2", "1"], [1, 2], [2, 1]),
        (["NA", "EU"], ["EU", "NA"], ["NA", "EU"]),
        (["NA", "yes"], ["no", "yes"], [np.nan, "yes"]),
    ],
)
def test_new_labels_are_matched_to_fitted_labels(texts, fitted, expected):
    actual = match_fitted_labels(pd.Series(texts), fitted, [])
    assert_series_equal(actual, pd.Series(expected, dtype=object))
