"""Write result files atomically, and never over an input."""

import os
import re
import stat
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from uuid import uuid4

import pandas as pd

# The offsets at which a spreadsheet would start a formula, which include those after a semicolon
# if it splits cells there. A plain signed number is safe.
_FORMULA_START = re.compile(r"(?:\A|(?<=;))(?![+-]?\d+([.,]\d+)?\Z)(?=\s*[=+\-@\t\r])")


def check_targets(targets: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raise ValueError if one of `targets` is not writable, or is one of `inputs`."""
    inputs = [path for path in inputs if path.exists()]
    for target in targets:
        if target.is_dir():
            raise ValueError(f"{target} is a directory; choose another output path.")
        if target.exists() and any(map(target.samefile, inputs)):
            raise ValueError(f"{target} is an input; choose another output path.")
        directory = next(parent for parent in target.absolute().parents if parent.exists())
        if not (directory.is_dir() and os.access(directory, os.W_OK)):
            raise ValueError(f"{directory} is not a writable directory; choose another.")


def write_files(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write all `files` under temporary names in `directory`, then rename them.

    A replaced file keeps its permission bits. No temporary directory is used: on Windows,
    `mkdtemp` restricts access to the current user, and files moved out of it stay restricted.
    """
    directory.mkdir(parents=True, exist_ok=True)
    prefix = f".fsfir-{uuid4().hex}-"
    temporary_paths = {name: directory / (prefix + name) for name in files}
    try:
        for name, temporary_path in temporary_paths.items():
            target = directory / name
            mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else 0o666
            with open(temporary_path, "xb", opener=partial(os.open, mode=mode)) as file:
                file.write(files[name])
                file.flush()
                os.fsync(file.fileno())  # A power failure must not leave an empty target.
            if target.exists():
                temporary_path.chmod(mode)  # The umask may have cleared bits.
        for name, temporary_path in temporary_paths.items():
            temporary_path.replace(directory / name)
    finally:
        for temporary_path in temporary_paths.values():
            temporary_path.unlink(missing_ok=True)


def encode_csv(table: pd.DataFrame) -> bytes:
    """Encode `table` and its index as CSV, with formulas escaped and a byte-order mark."""
    table = table.reset_index(allow_duplicates=True)
    for column, dtype in enumerate(table.dtypes):
        if dtype.kind not in "fiub":
            table.isetitem(column, table.iloc[:, column].map(_escape_formula).array)
    text = table.rename(columns=_escape_formula).to_csv(index=False, lineterminator="\r\n")
    return text.encode("utf-8-sig")


def _escape_formula(cell: object) -> object:
    return _FORMULA_START.sub("'", cell) if isinstance(cell, str) else cell
