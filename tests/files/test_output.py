import csv
import io
import os
import stat

import pandas as pd
import pytest

from fsfir.files.output import check_targets, encode_csv, write_files


def test_text_stays_text_where_a_spreadsheet_splits_at_semicolons():
    text = encode_csv(pd.DataFrame({"y": [1, 2]}, ["a;=1+1", "a;b"])).decode("utf-8-sig")
    assert text.splitlines()[1:] == ["a;'=1+1,1", "a;b,2"]


def test_text_stays_text_and_numbers_stay_numbers():
    index = pd.Index(["=1+1", "-5", "@é\n,"], name="+id")
    table = pd.DataFrame({"=y": [-1.5, 2, 3], "class": pd.Categorical(["-a", "b", None])}, index)
    rows = list(csv.reader(io.StringIO(encode_csv(table).decode("utf-8-sig"), newline="")))
    assert rows == [
        ["'+id", "'=y", "class"],
        ["'=1+1", "-1.5", "'-a"],
        ["-5", "2.0", "b"],
        ["'@é\n,", "3.0", ""],
    ]


def test_a_failed_write_leaves_the_old_files(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(OSError, match="missing"):
        write_files(tmp_path, {"a.csv": b"new", "missing/b.csv": b""})
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a.csv", "old")]


@pytest.mark.skipif(os.name == "nt", reason="POSIX permission bits")
@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_replaced_file_keeps_its_permissions(tmp_path, mode):
    for name in ("reference", "replaced"):
        (tmp_path / name).touch()
    (tmp_path / "replaced").chmod(mode)
    write_files(tmp_path, {"replaced": b"a", "new": b"b"})
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}
    assert modes == {"reference": modes["reference"], "new": modes["reference"], "replaced": mode}


def test_an_input_is_detected_under_another_name(tmp_path):
    source = tmp_path / "data.csv"
    source.touch()
    (tmp_path / "indices.csv").hardlink_to(source)
    with pytest.raises(ValueError, match="is an input"):
        check_targets([tmp_path / "indices.csv"], [source])
    with pytest.raises(ValueError, match="not a writable directory"):
        check_targets([source / "out" / "indices.csv"], [])
