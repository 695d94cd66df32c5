"""Detect the layout of a file's table, or of a frame that is passed as X, and read it."""

import re
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fsfir.files import grid_labels, text, wide
from fsfir.files.grid_labels import MIN_POINTS, GridLabels, find_grid, is_equispaced
from fsfir.files.long import LONG_ADVICE, arrange_measurements, read_long
from fsfir.files.options import ReadOptions
from fsfir.files.record import CurveFile, Measurements, sort_grid_columns
from fsfir.files.sheet import Sheet, format_labels
from fsfir.files.text import Floats, Indices, is_axis_label, is_identifier_label, is_number

_MAX_LONG_COLUMNS = 10  # A table with more numeric columns is wide.
_CURVE_ID_PATTERN = re.compile(r"(?i)(^|[\W_])id\W*$|subject|patient|curve|sample|^day$")
_GENERIC_PREFIX = re.compile(r"(?i)(x|v|f|var|col|column|feature|pc|pca|curve|sample)_?")


@dataclass(frozen=True)
class ParsedFrame:
    """The structure of a frame.

    `measurements` replaces the frame's values if it is long, or if equal grid values were averaged.
    Otherwise `points` is the grid in column order, or None if the labels are names. For numbered
    names such as x1, x10, x2, `column_order` sorts the columns by number. `needs_values` is set
    for a frame without rows whose labels do not decide how it is read.
    """

    row_labels: pd.Index
    measurements: Measurements | None = None
    is_long: bool = False
    points: Floats | None = None
    argument_name: str | None = None
    column_order: Indices | None = None
    needs_values: bool = False


def read_table(sheet: Sheet, options: ReadOptions) -> CurveFile:
    """Read the curves in `sheet`, in the specified or detected layout."""
    sheet.text_columns = options.text_columns
    if options.value and options.layout in ("rows", "columns"):
        raise ValueError(f"value names a column of a long table, but layout is {options.layout}.")
    if options.value or options.layout == "long":
        return read_long(sheet, options)
    if len(sheet.labels) < 2:
        raise ValueError(f"{sheet.name} holds no table of several columns; check the separator.")
    layout = options.layout
    if layout == "auto":
        layout = "columns" if options.argument else _detect_layout(sheet, options)
        if sheet.has_header and (label := _find_long_key(sheet, layout, options)) is not None:
            raise ValueError(
                f"{sheet.name}: the values of {label!r} repeat, as in a long table. {LONG_ADVICE} "
                f"If the table is wide, set layout to {layout}."
            )
    return (wide.read_columns if layout == "columns" else wide.read_rows)(sheet, options)


def is_index_a_grid(frame: pd.DataFrame) -> bool:
    """Whether an integer index may be the grid. Beside another grid it only numbers the rows."""
    if frame.index.dtype.kind not in "iu" or len(frame) < MIN_POINTS:
        return False
    points = frame.index.to_numpy(dtype=float)
    if points.min() in (0, 1) or not is_equispaced(points):
        return False
    labels = format_labels(frame.columns)
    leading = labels[: wide.LEADING_COLUMNS]
    if any(map(is_axis_label, leading)) or any(map(is_identifier_label, leading)):
        return False
    grid = find_grid(labels)
    return not grid or text.is_sample_prefix(grid.prefix) or (grid.is_numbering and not grid.prefix)


def _find_long_key(sheet: Sheet, layout: str, options: ReadOptions) -> str | None:
    """Return the label of a grid or identifier column that repeats, as only in a long table."""
    excluded = sheet.find_columns(options.exclude)
    leading = [i for i in range(len(sheet.labels))[: 2 * wide.LEADING_COLUMNS] if i not in excluded]
    keys = [i for i in leading if is_identifier_label(sheet.labels[i])]
    if layout == "rows":  # Replicates repeat their identifier too, but have no axis column.
        grid = find_grid(sheet.labels, options.dates)
        if options.prefix or not (grid and grid.is_numbering) or len(grid.points) > 5:
            return None
        others = (sheet.labels[i] for i in leading if i not in grid.indices)
        keys = keys if any(map(is_axis_label, others)) else []
        return next((sheet.labels[i] for i in keys if _is_repeating(sheet.cells.iloc[:, i])), None)
    axis = wide.find_axis_column(sheet, options)
    has_point = sheet.get_text(axis) != ""
    cells = sheet.cells if has_point.all() else sheet.cells[has_point]
    if len(sheet.labels) <= _MAX_LONG_COLUMNS:
        for column in set(leading) - {axis}:
            values = cells.iloc[:, column]
            is_contiguous = values.ne(values.shift()).sum() == values.nunique()
            if column < axis or (is_contiguous and sheet.number_format.parse(values[:9])[1].all()):
                keys.append(column)
    for column in keys:
        if column != axis and _is_repeating(cells.iloc[:, column]):
            return sheet.labels[column]
    grid = wide.find_column_grid(sheet, axis, options)  # Clock times may recur on the next day.
    is_repeated = cells.iloc[:, axis].duplicated().mean() > 0.4 and not (grid and grid.is_ordered)
    return sheet.labels[axis] if is_repeated else None


def _is_repeating(cells: pd.Series) -> bool:
    """Whether all `cells` are filled, with several values that average 3 rows or more."""
    is_filled = cells.notna().all() and not cells.eq("").any()
    return bool(is_filled and 1 < cells.nunique() <= len(cells) / MIN_POINTS)


def _detect_layout(sheet: Sheet, options: ReadOptions) -> str:
    """Return ``"rows"`` if the header is the grid, and ``"columns"`` if a column is."""
    if not sheet.has_header:
        return _detect_headerless_layout(sheet, options)
    header_grid = find_grid(sheet.labels, options.dates)
    if header_grid and (options.identifier or options.prefix):
        return "rows"
    axis = wide.find_axis_column(sheet, options)
    if header_grid and axis and not (axis == 1 and _starts_with_counter(sheet, options)):
        # Ages beside the spectra may be sorted. Beside s1, s2, ... they may be the grid.
        has_identifier = is_identifier_label(sheet.labels[0])
        if header_grid.is_numbering and len(sheet.cells) > 5 and not has_identifier:
            raise _make_ambiguous_layout_error(sheet, sheet.labels[axis])
        axis = 0
    if header_grid and axis in header_grid.indices:
        return "rows"
    column_grid = wide.find_column_grid(sheet, axis, options)
    corner = sheet.labels[axis]
    if header_grid:
        return _resolve_layout(sheet, corner, header_grid, column_grid) if column_grid else "rows"
    is_key = column_grid and (column_grid.is_numbering or is_identifier_label(corner))
    if column_grid and (is_axis_label(corner) or not is_key):
        return "columns"
    advice = " If the row counter is the grid, set layout to columns." if is_key else ""
    raise ValueError(
        f"{sheet.name}: neither the header nor the first column holds grid values like 850, "
        f"X850 or 850 nm. {LONG_ADVICE}{advice}"
    )


def _starts_with_counter(sheet: Sheet, options: ReadOptions) -> bool:
    grid = wide.find_column_grid(sheet, 0, options)
    if grid is None or text.is_counter_label(sheet.labels[0]):
        return grid is not None
    return grid.is_numbering and not is_identifier_label(sheet.labels[0])


def _detect_headerless_layout(sheet: Sheet, options: ReadOptions) -> str:
    if len(sheet.labels) <= 2:
        return "columns"
    grid = wide.find_column_grid(sheet, 0, options)
    is_named = 0 in sheet.find_columns([*options.exclude, options.identifier or ""])
    if not grid or grid.prefix or is_named:
        return "rows"
    if is_equispaced(grid.points) and not grid.is_numbering:
        return "columns"
    raise _make_ambiguous_layout_error(sheet, None)


def _resolve_layout(sheet: Sheet, corner: str, header: GridLabels, column: GridLabels) -> str:
    """Choose the layout when both the `header` and the `column` labeled `corner` could be grids."""
    is_plain_header = header.prefix.lower() in ("", "x")
    is_axis_header = (
        bool(header.unit)
        or is_axis_label(header.prefix.lower().removeprefix("x"))
        or (is_plain_header and not header.is_numbering)
    )
    is_named_column = column.prefix or (column.is_numbering and corner)
    if text.is_sample_prefix(header.prefix) and not is_named_column:
        if is_axis_label(corner) or column.unit or (np.abs(np.diff(column.points)) != 1).any():
            return "columns"
        raise _make_ambiguous_layout_error(sheet, corner)
    is_variable_header = header.prefix.lower() in ("v", "x")
    if is_identifier_label(corner) or (column.prefix and not is_axis_label(column.prefix)):
        return "rows"
    may_be_hours = len(header.points) % 24 == 0 and header.is_numbering  # with a row for each day
    if column.unit.startswith("days"):
        if is_axis_header or is_variable_header or (may_be_hours and is_plain_header):
            return "rows"
        if not (may_be_hours or is_plain_header):
            return "columns"
    elif is_axis_label(corner) or column.unit:
        is_variable_header &= corner != sheet.labels[0]
        if not (is_axis_header or is_variable_header or (may_be_hours and "day" in corner.lower())):
            return "columns"
    elif column.is_numbering or (corner and is_axis_header):
        return "rows"
    raise _make_ambiguous_layout_error(sheet, corner)


def _make_ambiguous_layout_error(sheet: Sheet, label: str | None) -> ValueError:
    subject = "the first column is in order, and" if label is None else f"the header or {label!r}"
    advice = "set layout to rows (a curve in each row) or columns"
    return ValueError(f"{sheet.name}: {subject} may be the grid; {advice}.")


def parse_frame(frame: pd.DataFrame) -> ParsedFrame:
    """Classify `frame` as long or wide, and parse its grid. Every column must be used."""
    has_long_index = frame.index.nlevels == 2 and frame.shape[1] < 4
    has_long_index = has_long_index and _parse_frame_grid(frame.columns) is None
    if has_long_index or _has_long_columns(frame):
        if not len(frame):
            return ParsedFrame(frame.index, needs_values=True)
        if has_long_index:
            return _parse_long_frame(frame.reset_index())
        axis = frame.iloc[:, 1]
        is_axis = axis.dtype.kind in "fiuMm" or any(map(str.isdigit, str(axis.iat[0])))
        if is_axis and not frame.iloc[:, 0].is_unique:
            return _parse_long_frame(frame)
    name = None if frame.columns.name is None else str(frame.columns.name)
    parsed = ParsedFrame(frame.index, argument_name=name)
    if (grid := _parse_frame_grid(frame.columns)) is None:
        numbered = find_grid(format_labels(frame.columns), min_proportion=1)
        if numbered and numbered.prefix:
            return replace(parsed, column_order=np.argsort(numbered.points, kind="stable"))
        return parsed
    name = name if name and grid.origin is None else grid.name
    parsed = replace(parsed, points=grid.points, argument_name=name)
    if len(np.unique(grid.points)) == len(grid.points):
        return parsed
    if not len(frame):
        return replace(parsed, needs_values=True)
    data, notes = sort_grid_columns(grid, frame.to_numpy(dtype=float, na_value=np.nan), "X")
    warnings.warn(f"X: {notes[-1]}", stacklevel=1)
    return replace(parsed, measurements=replace(data, argument_name=name))


def _parse_frame_grid(columns: pd.Index) -> GridLabels | None:
    """Return the grid in `columns`, or None if they are names, as 0, 1, ... and x1, x2 are."""
    if isinstance(columns, pd.RangeIndex) and (columns.start, columns.step) == (0, 1):
        return None
    labels = format_labels(columns)
    numeric = np.flatnonzero(list(map(is_number, labels)))
    grid = find_grid(labels, min_proportion=0 if numeric.size else 0.5)
    if grid and (numeric.size or not _are_names(grid)):
        grid = grid_labels.select_grid(labels, None, None, "X", ",")
    elif numeric.size:  # too few for a file's grid
        points = np.array([labels[i].replace(",", ".") for i in numeric], dtype=float)
        grid = GridLabels("", "", numeric, points)
    else:
        return None
    if len(grid.points) < len(labels):
        raise ValueError(
            "Some columns of X are labeled by grid values, but these are not: "
            f"{columns.delete(grid.indices)[:5].tolist()}. Drop them, or move them to the index."
        )
    return grid


def _are_names(grid: GridLabels) -> bool:
    """x0, x1, ... remain names when columns were dropped, whereas X850 is a wavelength."""
    is_generic = _GENERIC_PREFIX.fullmatch(grid.prefix) and not grid.unit
    return grid.is_numbering or bool(is_generic and grid.points.min() < 100)


def _has_long_columns(frame: pd.DataFrame) -> bool:
    """Whether the first column is text, or is named as an identifier unlike the others."""
    labels = format_labels(frame.columns)
    if len(labels) < 3 or any(map(is_number, labels)):
        return False
    grids = grid_labels.list_grids(tuple(labels))
    if any(0 in grid.indices or len(grid.points) > _MAX_LONG_COLUMNS for grid in grids):
        return False
    is_named = [bool(_CURVE_ID_PATTERN.search(label)) for label in labels]
    return frame.dtypes.iloc[0].kind not in "fiub" or (is_named[0] and not all(is_named))


def _parse_long_frame(frame: pd.DataFrame) -> ParsedFrame:
    """The columns are the identifier, the argument and the values."""
    curve, labels = pd.factorize(frame.iloc[:, 0])
    if (curve < 0).any():
        raise ValueError(f"Some rows have no {frame.columns[0]!r}. Fill it in, or drop those rows.")
    sheet = Sheet.from_frame(frame.reset_index(drop=True), "X")
    value_columns = range(2, frame.shape[1])
    values, invalid = sheet.parse_columns(value_columns)
    sheet.check_cells(invalid, value_columns)
    data = arrange_measurements(sheet, curve, values, 1, value_columns, ReadOptions())
    index = pd.Index(list(labels), name=frame.columns[0])
    return ParsedFrame(index, data, is_long=True, argument_name=data.argument_name)
