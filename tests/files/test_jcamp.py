"""JCAMP-DX encodings and their checks."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fsfir import read_curves

DATA = Path(__file__).parent / "data"
VALUES = [12, 12, 12, 9, 6, 3, 0, -53, 50, 50]


def format_block(body, title="a", y_unit="ABSORBANCE", first_y=1.2, form="XYDATA=(X++(Y..Y))"):
    return (
        f"##TITLE={title}\n##JCAMP-DX=4.24 $$ comment\n##XUNITS=1/CM\n##YUNITS={y_unit}\n"
        "##XFACTOR=1\n ##Y_Factor = 0.1 $$ scale\n##FIRSTX=1000\n##LASTX=1009\n##NPOINTS=10\n"
        f"##FIRSTY={first_y}\n##{form}\n{body}\n##END=\n"
    )


ENCODINGS = {
    "AFFN": "1000 12 12, 1.2E+01 9 6\n1005 3 0 -53 5e1 50",
    "PAC": "1000+12+12+12+9+6\n1005+3+0-53+50+50",
    "SQZ": "1000A2A2A2IF\n1005C@e3E0E0",
    "SQZDUP": "1000A2UIF\n1005C@e3E0T",
    "DIF": "1000A2%%ll\n1004Flln3J03%\n1009E0",
    "DIFDUP": "1000A2%TlV\n1006@n3J03\n1008E0T",
}


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_all_encodings_give_the_same_spectrum(read, encoding, line_end):
    curves = read(format_block(ENCODINGS[encoding]).replace("\n", line_end), "a.jdx").curves
    assert_array_equal(curves.grid_points[0], range(1000, 1010))
    assert_allclose(curves.data_matrix.ravel(), np.divide(VALUES, 10))


def test_point_pairs_and_missing_values(read):
    pairs = "; ".join(f"{1000 + i},{value}" for i, value in enumerate(VALUES))
    block = format_block(pairs.replace("-53", "?"), form="XYPOINTS=(XY..XY)")
    expected = np.where(np.equal(VALUES, -53), np.nan, np.divide(VALUES, 10))
    assert_allclose(read(block, "a.jdx").curves.data_matrix.ravel(), expected)


def test_an_absolute_value_ends_a_run_of_differences():
    values = read_curves(DATA / "dif_then_sqz.jdx").curves.data_matrix.ravel()
    assert_allclose(values, [0.1, 0.101, 0.102, 0.103, 0.2, 0.2, 0.3, 0.301])
    assert read_curves(DATA / "label_with_space.jdx").curves.data_matrix.max() == 0.109


def test_linked_and_concatenated_blocks(read):
    blocks = format_block(ENCODINGS["SQZ"]) + format_block(ENCODINGS["DIF"], "b")
    linked = read(f"##TITLE=both\n##DATA TYPE=LINK\n##BLOCKS=2\n{blocks}##END=\n", "both.dx")
    assert list(linked.table.index) == ["a", "b"]
    concatenated = read(3 * format_block(ENCODINGS["SQZ"]), "three.dx")
    assert list(concatenated.table.index) == ["a 1", "a 2", "a 3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_block(ENCODINGS["DIF"].replace("1004F", "1004G")), "check value .* 1004"),
        (format_block(ENCODINGS["SQZ"], first_y=12), "FIRSTY is 12"),
        (format_block("1000A2s99999999999"), "outside NPOINTS"),
        (format_block(ENCODINGS["SQZ"]).replace("##LASTX", "##X"), "no ##LASTX"),
        ((DATA / "truncated_points.jdx").read_text(), "NPOINTS declares 10"),
        ((DATA / "ntuples.jdx").read_text(), "uses NTUPLES"),
        (
            format_block(ENCODINGS["SQZ"]) + format_block(ENCODINGS["SQZ"], "b", "TRANSMITTANCE"),
            "units differ: a has 'absorbance', and b has 'transmittance'",
        ),
    ],
)
def test_inconsistent_files_are_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text, "a.jdx")
