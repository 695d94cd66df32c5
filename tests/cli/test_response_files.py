import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fsfir import read_curves
from fsfir.cli.response_files import join_responses

CURVES = "sample,1,2,3,fat,batch\n12,1,2,3,0,x\nb,4,5,6,0,y\nc,7,8,9,0,z\nb,4,5,7,0,y\n"


@pytest.fixture
def join_files(tmp_path):
    def join_files(text, curves=CURVES, **options):
        (tmp_path / "curves.csv").write_text(curves)
        (tmp_path / "lab.csv").write_text(text)
        columns = read_curves(tmp_path / "curves.csv").columns
        return join_responses(columns, tmp_path / "lab.csv", ["fat"], **options)

    return join_files


def test_joined_by_identifier_not_by_position(join_files):
    joined, notes = join_files("Lab results\nFat;Sample\n2,5; b\n9,5;e\n1,5;12.0\n")
    assert_array_equal(joined.table[joined.format_label("fat")], [1.5, 2.5, np.nan, 2.5])
    assert list(joined.table["batch"]) == ["x", "y", "z", "y"]
    assert notes[1:] == [
        "1 identifier of curves.csv with no match in lab.csv: 'c'.",
        "1 identifier of lab.csv with no match in curves.csv: 'e'.",
    ]


def test_identifier_under_another_name(join_files):
    text = "tube,fat\n12,1\n13,2\n"
    with pytest.raises(ValueError, match="set responses-identifier"):
        join_files(text)
    assert join_files(text, identifier="tube")[0].table["fat"].iloc[0] == 1


@pytest.mark.parametrize(
    ("text", "curves", "message"),
    [
        ("sample,fat\nb,1\nc,2\nb,3\n", CURVES, "rows 2, 4: the identifier 'b' is repeated"),
        ("sample,fat\nx,1\n", CURVES, "No identifier in curves.csv"),
        ("sample,water\nb,1\n", CURVES, "no column 'fat'"),
        ("sample,fat\n2,1\n", "1,2,3\n4,5,6\n", "set identifier"),
    ],
)
def test_invalid_joins(join_files, text, curves, message):
    with pytest.raises(ValueError, match=message):
        join_files(text, curves)


def test_files_with_no_identifiers_are_paired_by_row(join_files):
    curves = "1,2,3\n40,50,60\n70,80,90\n"
    joined, notes = join_files("fat\n1,5\n2,25\n", curves)
    assert list(joined.table["fat"]) == [1.5, 2.25]
    assert notes == ["Neither file has identifiers, so lab.csv is paired by row."]
    with pytest.raises(ValueError, match=r"2 curves and lab\.csv has 3 rows"):
        join_files("fat\n1\n2\n3\n", curves)


def test_identifiers_that_differ_as_text_stay_distinct(join_files):
    curves = "id,1,2,3\n12.0,1,2,3\n12.00,4,5,6\n12.100,7,8,9\n"
    joined, _ = join_files("fat,id\n3,12.100\n4,12.1\n2,12.00\n1,12.0\n", curves)
    assert list(joined.table["fat"]) == [1, 2, 3]
