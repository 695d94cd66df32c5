"""Workbooks, R, MATLAB, pandas' formats, directories and zips."""

import io
import re
import shutil
import struct
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from fsfir import RowsLeftOutWarning, read_curves

DATA = Path(__file__).parent / "data"
X = np.add.outer(np.arange(1, 6), np.arange(1, 5) / 10)  # as in data/objects.R
GRID = np.array([900, 902, 905, 910])
OCTANE = np.array([85.5, 88, 87.25, np.nan, 86])


def assert_expected_curves(data, grid=GRID):
    assert_allclose(data.curves.grid_points[0], grid)
    assert_allclose(data.curves.data_matrix[..., 0], X)


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    book.active.append(["Spectra"])
    book.active.append(["id", *GRID.tolist(), "kind"])
    for name, row in zip("abcde", X.tolist(), strict=True):
        book.active.append([name, *row, "x"])
    return book


@pytest.fixture
def read_book(tmp_path):
    def read_book(book, **options):
        book.save(tmp_path / "data.xlsx")
        return read_curves(tmp_path / "data.xlsx", **options)

    return read_book


def test_hidden_sheets_and_merged_titles_are_skipped(book, read_book):
    old = book.copy_worksheet(book.active)
    old.title, old.sheet_state, old["B3"] = "old", "hidden", 7
    book.active.merge_cells("A1:F1")
    assert_expected_curves(read_book(book))
    assert read_book(book, sheet="old").curves.data_matrix[0, 0, 0] == 7


def test_merged_cells_and_uncached_formulas_are_named(book, read_book):
    book.active.merge_cells("F3:F4")
    with pytest.raises(ValueError, match="F3:F4 are merged"):
        read_book(book)
    book.active["C5"] = "=B5+0.1"
    with pytest.raises(ValueError, match="formulas in 'C5' have no saved result"):
        read_book(book)


@pytest.mark.parametrize("result", ["3.2", "0"])
def test_saved_results_of_formulas(book, read, result):
    book.active["C5"] = "=B5+0.1"
    book.save(saved := io.BytesIO())
    with ZipFile(saved) as old, ZipFile(edited := io.BytesIO(), "w") as new:
        for part in old.namelist():
            new.writestr(
                part, re.sub(r"<v ?/>|<v></v>", f"<v>{result}</v>", old.read(part).decode())
            )
    if result == "0":  # the placeholder of a program that cannot calculate
        with pytest.raises(ValueError, match="no saved result"):
            read(edited.getvalue(), "data.xlsx")
    else:
        assert_expected_curves(read(edited.getvalue(), "data.xlsx"))


def test_an_error_value_is_a_missing_value(book, read_book):
    book.active["C5"] = "#DIV/0!"
    assert np.argwhere(np.isnan(read_book(book).curves.data_matrix)).tolist() == [[2, 1, 0]]


def test_other_workbooks():
    assert_expected_curves(read_curves(DATA / "spectra.ods"))
    assert_expected_curves(read_curves(DATA / "spectra.xls"))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("matrix_column.rda", {}),
        ("frame.rds", {}),
        ("workspace.RData", {"variable": "X"}),
        ("nested.rda", {"variable": "study$spectra"}),
    ],
)
def test_r_objects(name, options):
    data = read_curves(DATA / name, **options)
    assert_expected_curves(data)
    assert_array_equal(data.table["octane"], OCTANE)


def test_r_labels_factors_and_dates():
    table = read_curves(DATA / "matrix_column.rda").table
    assert table["kind"].dropna().to_dict() == {"a": "x", "b": "y", "d": "x", "e": "y"}
    assert_expected_curves(read_curves(DATA / "columns.rds"))
    long = read_curves(DATA / "long.rds", identifier="id", argument="day", value="v")
    assert_expected_curves(long, GRID - 900)


def test_several_objects_are_listed():
    with pytest.raises(ValueError, match=r"set variable.* X \(5 x 4\), UV \(5 x 3\), octane \(5\)"):
        read_curves(DATA / "workspace.RData")


@pytest.mark.parametrize(
    ("variables", "options", "grid"),
    [
        ({"X": X, "y": OCTANE, "wavelength": GRID}, {}, GRID),
        ({"X": X.T, "y": OCTANE[:, None], "lambda": GRID}, {}, GRID),
        ({"X": X.T, "y": OCTANE}, {}, [1, 2, 3, 4]),
        ({"X": X, "y": OCTANE, "bands": GRID}, {"argument": "bands"}, GRID),
        ({"set": {"data": X, "axis": GRID, "y": OCTANE}, "B": 2 * X}, {"variable": "set"}, GRID),
    ],
)
def test_matlab_variables(tmp_path, variables, options, grid):
    savemat(tmp_path / "data.mat", variables, do_compression=True)
    data = read_curves(tmp_path / "data.mat", **options)
    assert_expected_curves(data, grid)
    assert_array_equal(data.table["y"], OCTANE)


def test_a_matrix_that_has_an_ambiguous_orientation(tmp_path):
    savemat(tmp_path / "data.mat", {"X": X, "a": OCTANE, "b": [3, 1, 4, 1]})
    with pytest.raises(ValueError, match="set layout"):
        read_curves(tmp_path / "data.mat")
    assert_expected_curves(read_curves(tmp_path / "data.mat", layout="rows"), [1, 2, 3, 4])


def test_matlab_7_3(tmp_path):
    path = tmp_path / "data.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in {"X": X, "nm": GRID[None]}.items():
            file[name] = values.T.astype(float)
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert_expected_curves(read_curves(path))


@pytest.mark.parametrize("name", ["non_data.rda", "holds_function.rda"])
def test_r_objects_without_data_are_skipped(name):
    data = read_curves(DATA / name)
    assert data.curves.data_matrix.shape[:2] == {"non_data.rda": (5, 4)}.get(name, (20, 40))
    assert list(data.table) == ["y"]


def test_the_layers_of_an_r_array_are_listed():
    with pytest.raises(ValueError, match=r"A3/1 \(8 x 6\), A3/2 \(8 x 6\)"):
        read_curves(DATA / "arr3.rda", variable="A3/0")
    assert read_curves(DATA / "arr3.rda", variable="A3/2").curves.domain_range == ((850, 860),)


def test_matlab_objects_are_skipped(tmp_path):
    """A `string` is an opaque matrix: flags, three names and a matrix, without dimensions."""

    def pack_element(type_code, content):
        return struct.pack("<II", type_code, len(content)) + content + bytes(-len(content) % 8)

    names = b"".join(pack_element(1, name) for name in (b"title", b"MCOS", b"string"))
    opaque = pack_element(6, struct.pack("<II", 17, 0)) + names + pack_element(14, b"")
    savemat(tmp_path / "data.mat", {"X": X, "nm": GRID})
    with (tmp_path / "data.mat").open("ab") as file:
        file.write(pack_element(14, opaque))
    assert_expected_curves(read_curves(tmp_path / "data.mat"))


def test_a_strict_workbook(book, read):
    book.save(saved := io.BytesIO())
    with ZipFile(saved) as transitional, ZipFile(content := io.BytesIO(), "w") as strict:
        for member in transitional.namelist():
            xml = re.sub(
                r"schemas.openxmlformats.org/(spreadsheetml|officeDocument)/2006/",
                r"purl.oclc.org/ooxml/\1/",
                transitional.read(member).decode(),
            )
            strict.writestr(member, xml)
    assert_expected_curves(read(content.getvalue(), "data.xlsx"))


@pytest.mark.parametrize("suffix", ["csv.gz", "CSV.bz2", "txt.xz", "parquet", "feather", "dta"])
def test_formats_that_pandas_writes(tmp_path, suffix):
    table = pd.DataFrame(X, columns=[f"nm{point}" for point in GRID]).assign(octane=OCTANE)
    table.insert(0, "id", ["01", "1", "c", "d", "e"])
    path = tmp_path / f"data.{suffix}"
    writers = {
        "parquet": table.to_parquet,
        "feather": table.to_feather,
        "dta": partial(table.to_stata, write_index=False),
    }
    writers.get(suffix, partial(table.to_csv, index=False))(path)
    data = read_curves(path)
    assert_expected_curves(data)
    assert_array_equal(data.table["octane"], OCTANE)
    assert list(data.table.index[:2]) == ["01", "1"]


def test_flat_arff_is_read_and_other_time_series_formats_are_named(read):
    header = "".join(f"@attribute att{i} numeric\n" for i in range(1, 5))
    rows = "".join(f"{','.join(map(str, row))},{i % 2}\n" for i, row in enumerate(X))
    data = read(f"@relation r\n{header}@attribute target {{0,1}}\n@data\n{rows}", "data.arff")
    assert_expected_curves(data, [1, 2, 3, 4])
    assert list(data.table["target"]) == [0, 1, 0, 1, 0]
    for name, message in [("three_channels.arff", "ARFF"), ("response_after_colon.ts", "sktime")]:
        with pytest.raises(ValueError, match=message):
            read_curves(DATA / name, header=False)


@pytest.mark.parametrize("prefix", ["./", "scans\\"])
def test_zip_members_with_other_path_spellings(read, prefix):
    with ZipFile(content := io.BytesIO(), "w") as archive:
        for name, row in zip("abcde", X, strict=True):
            archive.writestr(f"{prefix}{name}.csv", pd.Series(row, GRID).to_csv(header=False))
    data = read(content.getvalue(), "scans.zip")
    assert_expected_curves(data)
    assert list(data.table.index) == list("abcde")


def test_files_with_different_units_are_not_merged(tmp_path):
    for name, label in {"a": "Wavelength (nm)", "b": "Wavelength", "c": "cm-1"}.items():
        pd.Series(X[0], GRID, name="A").to_csv(tmp_path / f"{name}.csv", index_label=label)
    with pytest.raises(ValueError, match=r"units differ: a has 'Wavelength \(nm\)', and c has"):
        read_curves(tmp_path)
    assert len(read_curves(tmp_path, exclude="c.csv").curves) == 2


@pytest.mark.parametrize("zipped", [False, True])
def test_a_file_for_each_sample(tmp_path, zipped):
    directory = tmp_path / "scans"
    names = ["pork/s1", "pork/s2", "pork/s10", "veal/s3", "veal/s4"]
    for name, row in zip(names, X, strict=True):
        (directory / name).parent.mkdir(exist_ok=True, parents=True)
        pd.Series(row, GRID).to_csv(directory / f"{name}.dpt", header=False, sep="\t")
    (directory / "README.md").write_text("Scanned in May")
    (directory / ".DS_Store").write_bytes(b"\0")
    source = shutil.make_archive(directory, "zip", directory) if zipped else directory
    with pytest.warns(RowsLeftOutWarning, match="'README.md'"):
        data = read_curves(source)
    assert_expected_curves(data)
    assert data.table["folder"].to_dict() == {name[5:]: name[:4] for name in names}


def test_value_selects_the_column_of_each_file():
    with pytest.raises(ValueError, match=r"set value.*'Absorbance', 'Reference'"):
        read_curves(DATA / "one_file_each")
    data = read_curves(DATA / "one_file_each", value="absorbance")
    assert list(data.table.index) == [f"s{i}" for i in range(1, 9)]
    assert data.curves.data_matrix[0, [0, -1], 0].tolist() == [0.7945, 0.7396]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("scan.spc", "binary format that fsfir does not read"),
        ("scan.csv", "binary format that fsfir does not read"),
        *[(f"scan.{kind}", "is no R file") for kind in ("rda", "rds")],
        *[(f"scan.{kind}", "damaged") for kind in ("mat", "xlsx")],
        ("scan.parquet", "cannot be read"),
        ("scan.zip", "cannot be unpacked"),
        ("scan.xls", "cannot be read"),
        ("scan.jdx", "no XYDATA"),
    ],
)
def test_other_binary_files(read, name, message):
    with pytest.raises(ValueError, match=message):
        read(np.random.default_rng(0).bytes(2000), name)
