"""Small files that could exhaust memory are read or refused under a memory limit."""

import gzip
import json
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pytest
from scipy.io import savemat

DATA = Path(__file__).parent / "data"
READER = """
import json, pathlib, resource, sys
import openpyxl, rdata, scipy.io
from fsfir import read_curves

in_use = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 300 * 2**20,) * 2)
results = {}
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        results[path.name] = repr(read_curves(path))
    except ValueError as error:
        results[path.name] = str(error)
print(json.dumps(results))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS and /proc need Linux")
def test_memory_is_bounded_by_the_data(tmp_path):
    rows, commas = "s,0.5,0.1,0.9\n" * 10_000, "," * 100_000
    texts = {
        "empty_cells.csv": f"id,1,2,3\ns,1,2,3{commas}\n{rows}",
        "long_row.csv": f"id,1,2,3\n{rows[:28]}s{',1' * 50_000}\n{rows}",
        "long_header.csv": f"id,1,2,3{commas}\n{rows}",
        "many_labels.csv": f"id,{','.join(map(str, range(30_000)))}\n" + "s\n" * 50_000,
        "blank_rows.csv": f"id,{','.join(map(str, range(9000)))}\ns{',1' * 9000}" + "\n" * 200_000,
        "wide.csv": "id" + ",1" * 300_000,
        "points.jdx": "##FIRSTX=0\n##LASTX=1\n##NPOINTS=9000000000\n##XYDATA=(X++(Y..Y))\n0 1\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    shutil.copy(DATA / "far_cell.xlsx", tmp_path)
    shutil.copy(DATA / "sequence.rds", tmp_path)
    (tmp_path / "bomb.rda").write_bytes(gzip.compress(bytes(10**7)) * 60)
    savemat(tmp_path / "bomb.mat", {"X": np.zeros((3000, 3000))}, do_compression=True)
    with ZipFile(tmp_path / "bomb.zip", "w", ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", bytes(6 * 10**7))
    shutil.copy(tmp_path / "bomb.zip", tmp_path / "bomb.xlsx")

    process = subprocess.run(
        [sys.executable, "-c", READER, tmp_path], capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    results = json.loads(process.stdout)
    for name, expected in {
        "far_cell.xlsx": "24 curves",
        "empty_cells.csv": "10,001 curves",
        "long_header.csv": "10,000 curves",
        "blank_rows.csv": "1 curve",
        "long_row.csv": "row 4: there are more cells",
        "many_labels.csv": "far shorter than the header",
        "wide.csv": "the limit is 250,000",
        "points.jdx": "the limit is 20,000,000",
        "sequence.rds": "the limit is 20,000,000",
        **{f"bomb.{kind}": "the limit for a file" for kind in ("rda", "mat", "zip", "xlsx")},
    }.items():
        assert expected in results[name]
