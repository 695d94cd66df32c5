"""Read wide tables, which have a curve in each row or in each column."""

import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from fsfir.files import text
from fsfir.files.grid_labels import MIN_POINTS, GridLabels, find_grid, is_monotone, select_grid
from fsfir.files.non_curves import drop_non_curves, is_counter
from fsfir.files.options import ReadOptions
from fsfir.files.record import CurveFile, sort_grid_columns
from fsfir.files.sheet import Sheet
from fsfir.files.text import MISSING, Floats

LEADING_COLUMNS = 10  # The axis column is one of these, or the last column.
_GRID_SAMPLE_ROWS = 1000  # enough to recognize a grid


def read_rows(sheet: Sheet, options: ReadOptions, grid: GridLabels | None = None) -> CurveFile:
    """Read a curve from each row, at the columns of `grid` or of the grid in the labels."""
    excluded = sheet.find_columns(options.exclude)
    key = 0 if sheet.is_transposed else None
    if options.identifier and key is None:
        key = sheet.find_column(options.identifier)
    reserved = excluded if key is None else excluded | {key}
    if grid is None and not sheet.has_header:
        grid = _number_columns(sheet, reserved)
    elif grid is None:
        labels = ["" if i in reserved else label for i, label in enumerate(sheet.labels)]
        thousands = sheet.number_format.thousands_mark
        grid = select_grid(labels, options.prefix, options.dates, sheet.name, thousands)
    other_columns = np.delete(np.arange(len(sheet.labels)), grid.indices).tolist()
    candidates = [i for i in other_columns if i not in excluded]
    _check_grid_labels(sheet, grid, [i for i in candidates if i != key])

    values = drop_non_curves(sheet, grid, _find_name_columns(sheet, key, candidates))
    if grid.is_numbering and is_counter(values[:, 0]) and not is_counter(values[:, 1]):
        other_columns.append(grid.indices[0])
        sheet.notes.append(f"{sheet.labels[grid.indices[0]]!r} counts the curves; it is no point.")
        grid = replace(grid, points=grid.points[1:])
        values = values[:, 1:]
    if key is None:  # A row of units may have hidden the identifier.
        key = sheet.guess_identifier(candidates)
    measurements, notes = sort_grid_columns(grid, values, sheet.name)
    index = sheet.get_row_labels(key)
    columns = sheet.extract_columns([i for i in other_columns if i != key], index)
    return CurveFile(measurements, columns, "one in each row", sheet.notes + notes)


def _number_columns(sheet: Sheet, reserved: set[int]) -> GridLabels:
    """Without a header, the curve is the numeric columns, except integers around fractions."""
    values, invalid = sheet.parse_columns(range(len(sheet.labels)))
    is_numeric = np.isfinite(values).sum(axis=0) >= invalid.sum(axis=0)
    is_numeric[list(reserved)] = False
    indices = np.flatnonzero(is_numeric)
    fractional = indices[(values[:, indices] > np.floor(values[:, indices])).any(axis=0)]
    if len(fractional) > len(indices) / 2:
        is_inner = (indices >= fractional[0]) & (indices <= fractional[-1])
        is_constant = (values[:, indices] == values[0, indices]).all(axis=0)  # All may start at 0.
        indices = indices[is_inner | is_constant]
    if len(indices) < MIN_POINTS:
        raise ValueError(f"{sheet.name}: fewer than 3 columns hold numbers; check layout.")
    first, last = sheet.cells.columns[indices[[0, -1]]]
    sheet.notes.append(f"The curve is columns {first} to {last}; set exclude for any that are not.")
    return GridLabels("", "", indices, np.arange(1.0, len(indices) + 1))


def _check_grid_labels(sheet: Sheet, grid: GridLabels, columns: list[int]) -> None:
    """Raise ValueError if a point of the curve has a missing, mistyped or error label."""
    for column in columns:
        label = sheet.labels[column]
        number = re.match(rf"{re.escape(grid.prefix)}(\d+(?:\.\d+)?)", label)
        is_inside = grid.indices[0] < column < grid.indices[-1] and (number or not label)
        is_adjacent = number and any(
            abs(column - grid.indices[end]) == 1
            and float(number[1]) == 2 * grid.points[end] - grid.points[inner]
            for end, inner in ((0, 1), (-1, -2))
        )
        is_error = label and (label in (*MISSING, "inf") or re.fullmatch(r"#.+[!?]", label))
        is_suspect = is_inside or is_adjacent or is_error
        if is_suspect and np.isfinite(sheet.parse_columns([column])[0]).any():
            line = "row" if sheet.is_transposed else "column"
            raise ValueError(
                f"{sheet.name}, {line} {sheet.cells.columns[column]}: {label!r} is no grid value "
                f"like the others; correct it, or {'name it in exclude' if label else 'delete it'}."
            )


def _find_name_columns(sheet: Sheet, identifier: int | None, candidates: list[int]) -> list[int]:
    """Return the columns where ``Mean`` would stand: the identifier, and a first non-class one."""
    if identifier is None:
        identifier = sheet.guess_identifier(candidates)
    columns = [] if identifier is None else [identifier]
    if candidates and candidates[0] != identifier:
        cells = sheet.cells.iloc[:, candidates[0]]
        may_be_class = identifier is None and sheet.labels[candidates[0]]
        if not may_be_class or cells.eq(cells.iat[-1]).sum() < 2:
            columns.append(candidates[0])
    return columns


def read_columns(sheet: Sheet, options: ReadOptions) -> CurveFile:
    """Read a curve from each column, by reading the rows of the transposed table."""
    axis = find_axis_column(sheet, options)
    columns = _find_curve_columns(sheet, axis, options)
    index = sheet.cells.columns[columns]
    names = pd.Series([sheet.labels[i] for i in columns], index, dtype=object)
    cells = pd.DataFrame(sheet.cells.iloc[:, columns].to_numpy().T, index, sheet.cells.index)
    cells = pd.concat([names, cells], axis=1)
    labels = [options.identifier or "id", *sheet.get_text(axis)]
    transposed = replace(sheet, labels=labels, cells=cells, has_header=True, is_transposed=True)
    result = read_rows(transposed, options)
    data = result.measurements
    if sheet.has_header and sheet.labels[axis] and data.origin is None:
        data = replace(data, argument_name=sheet.labels[axis])
    return replace(result, measurements=data, layout="one in each column")


def find_axis_column(sheet: Sheet, options: ReadOptions) -> int:
    """Return the `argument` column, else one that is labeled as an axis and is a grid, else 0."""
    if options.argument:
        return sheet.find_column(options.argument)
    candidates = sorted({*range(len(sheet.labels))[:LEADING_COLUMNS], len(sheet.labels) - 1})
    labeled = (i for i in candidates if text.is_axis_label(sheet.labels[i]))
    grids = {i: grid for i in labeled if (grid := find_column_grid(sheet, i, options))}
    # Wavelengths take precedence over the pixel counter beside them.
    return min(
        grids,
        key=lambda i: grids[i].is_numbering or text.is_counter_label(sheet.labels[i]),
        default=0,
    )


def find_column_grid(sheet: Sheet, column: int, options: ReadOptions) -> GridLabels | None:
    """Return the ordered grid that most cells of `column` form, unless they are sample names."""
    labels = text.clean_cells(sheet.cells.iloc[:_GRID_SAMPLE_ROWS, column].tolist())
    if not (grid := find_grid(labels, options.dates, min_proportion=0.5)):
        return None
    has_axis_prefix = len(grid.prefix) > 1 and text.is_axis_label(grid.prefix)
    are_names = grid.prefix and grid.is_numbering and not has_axis_prefix  # S1, S2, S3
    is_ordered = grid.is_ordered or (
        grid.is_nearly_ordered and text.is_axis_label(sheet.labels[column])
    )
    return grid if is_ordered and not are_names else None


def _find_curve_columns(sheet: Sheet, axis: int, options: ReadOptions) -> list[int]:
    """Return all columns except remarks, and copies of the grid beside each curve."""
    if options.value:
        return [sheet.find_column(name) for name in options.value]
    is_curve = np.arange(len(sheet.labels)) != axis
    is_curve[list(sheet.find_columns(options.exclude))] = False
    is_text = np.array([dtype.kind not in "fiu" for dtype in sheet.cells.dtypes])
    if (text_columns := np.flatnonzero(is_curve & is_text)).size:
        values, invalid = sheet.parse_columns(text_columns)
        word_counts = invalid.sum(axis=0)
        has_numbers = np.isfinite(values).sum(axis=0) > word_counts // 2
        is_curve[text_columns] = has_numbers | (word_counts == 0)  # An empty one warns later.
    for column in _find_repeated_axes(sheet, axis, np.flatnonzero(is_curve).tolist()):
        points, grid = sheet.parse_columns([column, axis])[0].T
        if not ((points == grid) | np.isnan(points)).all():
            raise ValueError(
                f"{sheet.name}: the columns {sheet.cells.columns[axis]} and "
                f"{sheet.cells.columns[column]} ({sheet.labels[column]!r}) hold different grids; "
                "give the curves as a long table, or in a directory with a file for each."
            )
        is_curve[column] = False
    if not is_curve.any():
        raise ValueError(f"{sheet.name}: no column beside {sheet.labels[axis]!r} holds numbers.")
    if dropped := [sheet.labels[i] for i in np.flatnonzero(~is_curve) if i != axis]:
        count = text.format_count(len(dropped), "column")
        sheet.notes.append(f"Left out {count} with no curve: {text.format_list(dropped)}.")
    return np.flatnonzero(is_curve).tolist()


def _find_repeated_axes(sheet: Sheet, axis: int, columns: list[int]) -> list[int]:
    """Return the later columns that are monotone over most of the grid's range."""
    labels = sheet.labels

    @cache
    def parse_finite(column: int) -> Floats:
        values = sheet.number_format.parse(sheet.cells.iloc[:, column])[0]
        return values[np.isfinite(values)]

    def is_grid(column: int) -> bool:
        points = parse_finite(column)
        if len(points) < 2 or not is_monotone(points) or len(grid := parse_finite(axis)) < 2:
            return False
        overlap = min(points.max(), grid.max()) - max(points.min(), grid.min())
        return labels[column] == labels[axis] != "" or overlap > np.ptp(grid) / 2

    later = [i for i in columns if i > axis]
    for period in (2, 3):  # a grid before each curve, or before each curve and its reference
        grids = later[period - 1 :: period]
        is_periodic = grids and (len(later) + 1) % period == 0
        if is_periodic and all(map(is_grid, grids)) and not is_grid(later[0]):
            return grids
    is_axis = np.array(
        [text.is_axis_label(labels[i]) or labels[i] == labels[axis] for i in later], bool
    )
    follows_curve = np.logical_or.accumulate(~is_axis)
    return list(filter(is_grid, np.compress(follows_curve & is_axis, later).tolist()))
