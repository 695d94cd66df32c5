"""Open a file, a directory or a frame, and select the reader for its format."""

import io
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import IO, Literal
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd

from fsfir.exceptions import RowsLeftOutWarning
from fsfir.files import jcamp, workbook
from fsfir.files.delimited import read_delimited
from fsfir.files.layout import is_index_a_grid, read_table
from fsfir.files.options import ReadOptions, check_count, check_size, read_decompressed
from fsfir.files.record import Columns, CurveFile, Measurements, build_irregular_measurements
from fsfir.files.sheet import Sheet
from fsfir.files.text import format_count, format_list
from fsfir.files.variables import read_variables
from fsfir.files.wide import read_columns
from fsfir.files.workspaces import R_SUFFIXES, load_matlab, load_r

_MAX_NOTES = 20  # Every file in a directory may add a note.
_COMPRESSED = re.compile(r"(?i)\.(gz|bz2|xz)$")
# Files are not merged if their labels match different alternatives of one of these patterns.
_UNITS = (
    r"\b(nm|nanomet)|\b(cm|wavenumber)|\b([uµμ]m|micromet)|\b(ev)\b|\b(hz)\b|\b(ppm)\b|"
    r"\b(s|sec|seconds)\b|\b(min|minutes)\b|\b(h|hours)\b",
    r"\b(abs)(?:orbance)?\b|(transmi|% ?t\b)|(reflect|% ?r\b)|(kubelka)",
)


def read_curves(
    path: str | PathLike[str] | pd.DataFrame,
    *,
    layout: Literal["auto", "rows", "columns", "long"] = "auto",
    identifier: str | None = None,
    argument: str | None = None,
    value: str | Sequence[str] | None = None,
    prefix: str | None = None,
    exclude: str | Sequence[str] = (),
    text_columns: str | Sequence[str] = (),
    header: bool | None = None,
    sheet: str | None = None,
    variable: str | None = None,
    decimal: Literal[".", ","] | None = None,
    dates: Literal["dmy", "mdy"] | None = None,
    time_origin: Literal["curve", "calendar"] | None = None,
    encoding: str = "utf-8-sig",
) -> CurveFile:
    r"""Read curves, and the columns beside them, from a file, a directory or a frame.

    In a wide table the curve is the columns whose labels are grid values, such as ``850``,
    ``X850``, ``850 nm``, ``08:30`` or dates. The separator, the decimal mark and the header's row
    are detected. Column names match regardless of case, spaces and punctuation.

    Parameters
    ----------
    path : str, path or DataFrame
        A table, an R, MATLAB or JCAMP-DX file, or a directory or zip with a file for each sample.
        The extension selects the format. A frame is read as its file would be.
    layout : {"auto", "rows", "columns", "long"}
        A curve in each row, a curve in each column, or a row for each point. ``"auto"`` selects
        ``"long"`` if `value` is given, and otherwise locates the grid.
    identifier : str, optional
        The column that names the curves. A long table needs it.
    argument : str, optional
        The column of times or wavelengths. A long table needs it; with a curve in each column
        it is the first column by default. In an R or MATLAB file, the vector of grid values.
    value : str or list of str, optional
        A long table's column of measurements. Several columns give vector-valued curves.
        With a file for each sample, the column to take from each.
    prefix : str, optional
        The text before the number in the curve's labels, where a file holds both ``temp_1``,
        ``temp_2``, ... and ``wind_1``, ``wind_2``, ...
    exclude : str or list of str
        Columns that are not part of the curve despite a label such as ``V101``, and are not the
        identifier. In a directory, the files to skip.
    text_columns : str or list of str
        Columns to keep as typed, so that the labels ``1.1`` and ``1.10`` stay distinct.
    header : bool, optional
        False for a table with no header, whose columns are then called 1, 2, ... True where the
        grid in the header looks like a row of data.
    sheet : str, optional
        The worksheet, where more than one holds a table.
    variable : str, optional
        The matrix or frame of curves, where an R or MATLAB file holds several.
    decimal : {".", ","}, optional
        The decimal mark, if the file is ambiguous.
    dates : {"dmy", "mdy"}, optional
        Whether the day or the month comes first, if all dates are like ``01/02/2024``.
    time_origin : {"curve", "calendar"}, optional
        In a long table, count time from each curve's first measurement, or from the first date of
        all. Required if the curves share no period.
    encoding : str
        The encoding of a text file.

    Returns
    -------
    CurveFile
        With `curves`, `table` (the other columns, a row for each curve) and `notes`. Print it
        to see what was read and what was left out.

    Raises
    ------
    ValueError
        For an invalid cell, with its row and column, or a file that can be read in two ways.

    Warns
    -----
    RowsLeftOutWarning
        For rows or columns that are not curves, such as units, totals and second axes.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from fsfir import read_curves
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "meat.csv")
    ...     _ = path.write_text("id;850 nm;852 nm;854 nm;fat\na;2,6;2,7;2,9;22,5\nb;2,8;3;3,1;40")
    ...     data = read_curves(path)
    >>> data
    meat.csv: 2 curves (one in each row) at 3 points from 850 to 854.
    Not part of the curve: 'id', 'fat'.
    >>> data.table["fat"].to_dict()
    {'a': 22.5, 'b': 40.0}
    >>> data.curves.data_matrix[0, :, 0]
    array([2.6, 2.7, 2.9])
    """
    parameters = {name: given for name, given in locals().items() if name != "path"}
    for name in ("value", "exclude", "text_columns"):
        names = parameters[name] or ()
        parameters[name] = (names,) if isinstance(names, str) else tuple(map(str, names))
    options = ReadOptions(**parameters)
    if isinstance(path, pd.DataFrame):
        return read_table(_convert_frame(path, "The frame", options), options)
    return read_path(Path(path), options)


def read_path(path: Path, options: ReadOptions) -> CurveFile:
    """Read the curves in the file or directory `path`."""
    suffix = path.suffix.lower()
    if path.is_dir():
        members = [file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file()]
        return _read_members(members, lambda member: _open_file(path / member), str(path), options)
    if suffix == ".zip":
        return _read_zip(path, options)
    if suffix == ".mat":
        return read_variables(load_matlab(path), path.name, options)
    if suffix in jcamp.SUFFIXES:
        return _read_members([path.name], lambda _: _open_file(path), path.name, options)
    if suffix in R_SUFFIXES:
        with _open_file(path) as file:
            objects = load_r(read_decompressed(file, path.name), path.name)
        return read_variables(objects, path.name, options)
    return read_table(load_sheet(path, options), options)


def load_sheet(path: Path, options: ReadOptions) -> Sheet:
    """Load the table in the file `path`, without looking for curves."""
    with _open_file(path) as file:
        return replace(_read_sheet(file, path.name, options), text_columns=options.text_columns)


def _open_file(path: Path) -> IO[bytes]:
    size = path.stat().st_size
    check_size(size, size, path.name)
    return path.open("rb", buffering=0)


def _read_sheet(file: IO[bytes], name: str, options: ReadOptions) -> Sheet:
    suffix = PurePosixPath(_COMPRESSED.sub("", name)).suffix.lower()
    if suffix in workbook.SUFFIXES:
        return workbook.read_workbook(file, name, options)
    data = read_decompressed(file, name)
    readers: dict[str, Callable[[IO[bytes]], pd.DataFrame]] = {
        ".parquet": pd.read_parquet,
        ".feather": pd.read_feather,
        ".dta": pd.read_stata,
        ".sas7bdat": partial(pd.read_sas, format="sas7bdat", encoding=options.encoding),
        ".xpt": partial(pd.read_sas, format="xport", encoding=options.encoding),
        ".arff": partial(_read_arff, encoding=options.encoding),
    }
    if suffix not in readers:
        return read_delimited(data, name, options)
    try:
        frame = readers[suffix](io.BytesIO(data))
    except ImportError:
        raise ImportError(f"{name} needs pyarrow; run: pip install 'fsfir[formats]'") from None
    except Exception as error:  # The libraries raise arbitrary exceptions on a damaged file.
        raise ValueError(f"{name} cannot be read ({error}); export it as CSV.") from None
    return _convert_frame(frame, name, options)


def _read_arff(file: IO[bytes], encoding: str) -> pd.DataFrame:
    from scipy.io.arff import loadarff

    records, metadata = loadarff(io.TextIOWrapper(file, encoding))
    if "relational" in metadata.types():
        raise ValueError("relational ARFF, with several channels, is not supported")
    frame = pd.DataFrame(records)
    for label in frame.select_dtypes(object):
        frame[label] = frame[label].str.decode("utf-8").replace("?", "")
    return frame


def _convert_frame(frame: pd.DataFrame, name: str, options: ReadOptions) -> Sheet:
    may_be_columns = options.layout in ("auto", "columns") and not options.required_columns
    if may_be_columns and is_index_a_grid(frame):
        frame = frame.rename_axis(frame.index.name or "")
    return Sheet.from_frame(frame, name).drop_blanks()


def _read_zip(path: Path, options: ReadOptions) -> CurveFile:
    """The members are read in memory, and never extracted."""
    try:
        with ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            check_size(sum(entry.file_size for entry in entries), path.stat().st_size, path.name)
            members = {str(PurePosixPath(e.filename.replace("\\", "/"))): e for e in entries}

            def open_member(member: str) -> IO[bytes]:
                return io.BytesIO(archive.read(members[member]))

            return _read_members(list(members), open_member, path.name, options)
    except (BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"{path.name} cannot be unpacked ({error}); zip it again.") from None


def _read_members(
    members: list[str], open_member: Callable[[str], IO[bytes]], name: str, options: ReadOptions
) -> CurveFile:
    """Read a curve from each file with the most frequent extension, or from each JCAMP block."""
    check_count(len(members), "files", name)
    paths, notes = _select_data_files(members, name, options)
    if len(paths) == 1 and _classify_file(paths[0]) != ".jdx":  # a single table
        with open_member(str(paths[0])) as file:
            result = read_table(_read_sheet(file, paths[0].name, options), options)
        return replace(result, remarks=result.remarks + notes)

    stems = [PurePosixPath(_COMPRESSED.sub("", str(path))).with_suffix("") for path in paths]
    has_unique_stems = len({stem.name for stem in stems}) == len(paths)
    options = replace(options, identifier=None, exclude=())
    curves = []
    rows = []
    for path, stem in zip(paths, stems, strict=True):
        with open_member(str(path)) as file:
            if _classify_file(path) == ".jdx":
                sheets = jcamp.read_jcamp(file.read(), str(path))
            else:
                sheets = [("", _read_sheet(file, str(path), options))]
        has_unique_titles = len(dict(sheets)) == len(sheets)
        for number, (title, sheet) in enumerate(sheets, start=1):
            label = title if has_unique_titles else f"{title} {number}"
            if len(sheets) == 1:
                label = stem.name if has_unique_stems else str(stem)
            rows.append((label, path.parent.name))
            curves.append(_read_single_curve(sheet, name, options))
            notes += sheet.notes
    notes = list(dict.fromkeys(notes))
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"And {format_count(len(notes) - _MAX_NOTES, 'more note')}."]
    table = pd.DataFrame(rows, columns=["file", "folder"], dtype=object).set_index("file")
    table = table if table["folder"].nunique() > 1 else table[[]]
    _check_units(curves, table.index, name)
    data = _merge_curves(curves)
    if data.starts is not None:
        notes.append("The files have different grids, so each curve keeps its grid.")
    return CurveFile(data, Columns(name, table, {}), "one in each file", notes)


def _select_data_files(
    members: Iterable[str], name: str, options: ReadOptions
) -> tuple[list[PurePosixPath], list[str]]:
    """Return the files with the most frequent extension, s2 before s10, and notes on the others."""
    padded = partial(re.sub, r"\d+", lambda digits: digits[0].zfill(20))
    visible = (member for member in members if not re.search(r"(^|/)(\.|__MACOSX|~\$)", member))
    paths = list(map(PurePosixPath, sorted(visible, key=padded)))
    included = [path for path in paths if path.name not in options.exclude]
    if not included:
        raise ValueError(f"{name}: there are no files in it.")
    (suffix, count), *others = Counter(map(_classify_file, included)).most_common()
    if others and others[0][1] == count > 1:
        raise ValueError(f"{name} has as many {suffix} files as {others[0][0]}; keep one kind.")
    selected = [path for path in included if _classify_file(path) == suffix]
    if not (skipped := sorted(map(str, set(paths) - set(selected)))):
        return selected, []
    note = f"Left out files that are excluded or have another extension: {format_list(skipped)}."
    warnings.warn(f"{name}: {note}", RowsLeftOutWarning, stacklevel=1)
    return selected, [note]


def _classify_file(path: PurePosixPath) -> str:
    """Return the extension without its numbering, which some instruments put there."""
    suffix = path.suffix.lower()
    return ".jdx" if suffix in jcamp.SUFFIXES else re.sub(r"\d+", "0", suffix)


def _read_single_curve(sheet: Sheet, directory: str, options: ReadOptions) -> Measurements:
    """The values have the shape (1, points, parts)."""
    try:
        result = read_columns(sheet, options)
    except ValueError as error:
        raise ValueError(f"{directory}: {error} To skip this file, name it in exclude.") from None
    labels = result.table.index
    sheet.notes = result.remarks
    if rows := format_list(result.table.columns):
        sheet.notes.append(f"Left out the rows that are no points of a curve: {rows}.")
    if len(labels) > max(len(options.value), 1):
        raise ValueError(
            f"{directory}: each file is one curve, so set value to its column; "
            f"{sheet.name} has {format_list(labels)}."
        )
    names = tuple(labels) if sheet.has_header else None
    data = result.measurements
    return replace(data, values=data.values.transpose(2, 1, 0), value_names=names)


def _check_units(curves: list[Measurements], names: pd.Index, source: str) -> None:
    """Raise ValueError if the labels of two curves name different units."""
    axis_labels = [curve.argument_name or "" for curve in curves]
    value_labels = [(curve.value_names or [""])[0] for curve in curves]
    for pattern, labels in zip(_UNITS, (axis_labels, value_labels), strict=True):
        matches = (re.search(pattern, label.lower().replace("_", " ")) for label in labels)
        examples = {match.lastindex: i for i, match in enumerate(matches) if match}
        if len(examples) > 1:
            detail = ", and ".join(f"{names[i]} has {labels[i]!r}" for i in examples.values())
            raise ValueError(f"{source}: the units differ: {detail}; convert them to one unit.")


def _merge_curves(curves: list[Measurements]) -> Measurements:
    first = min(curves, key=lambda curve: curve.origin or pd.Timestamp.max)
    shifts = [(c.origin - first.origin) / pd.Timedelta(days=1) if c.origin else 0 for c in curves]
    indices = np.repeat(np.arange(len(curves)), [len(curve.points) for curve in curves])
    points = np.concatenate([c.points + shift for c, shift in zip(curves, shifts, strict=True)])
    values = np.concatenate([curve.values[0] for curve in curves])
    data = build_irregular_measurements(indices, points, values, len(curves))
    return replace(first, points=data.points, values=data.values, starts=data.starts)
