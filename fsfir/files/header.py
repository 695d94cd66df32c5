"""Locate the header among a table's first rows, or detect that there is none."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from fsfir.files.grid_labels import GridLabels, find_grid, is_equispaced, is_monotone
from fsfir.files.options import ReadOptions
from fsfir.files.text import (
    clean_cell,
    clean_cells,
    find_matches,
    format_count,
    is_axis_label,
    is_identifier_label,
    is_number,
    is_word,
    parse_leniently,
)

HEAD_ROWS = 500  # The header, the separator and the decimal mark are detected in these rows.
_SAMPLE_CELLS = 200  # enough to classify a row
_SAMPLE_ROWS = 20  # enough to classify a column
_MAX_EXPORT_WIDTH = 5  # An instrument's export of one scan: the grid and up to four signals.

Rows = list[list[str]]
_IndexedRows = dict[int, list[str]]


@dataclass(frozen=True)
class Header:
    """The column labels, and the index of the first row below them."""

    labels: list[str]
    start: int
    is_present: bool
    notes: list[str]


def find_header(head: Rows, options: ReadOptions, source: str) -> Header:
    """Locate the header in the rows `head`, whose cells are stripped."""
    rows = {index: row for index, row in enumerate(head) if any(row)}
    if not rows:
        raise ValueError(f"{source} holds no table.")
    width = _estimate_width(list(rows.values()))
    data_start = _find_data_start(rows, width)
    named_row = _find_named_row(rows, width, options) if options.header is not False else None
    top = _find_table_start(rows, width, data_start) if named_row is None else named_row
    body = [row for index, row in rows.items() if index > top][:_SAMPLE_ROWS]

    is_present = options.header
    if is_present is None:
        is_present = named_row is not None or not _is_data_row(head[top], body, width, source)
    if not is_present:
        top = _find_headerless_start(rows, top, data_start)
        filled = {i for row in [head[top], *body] for i, cell in enumerate(row) if cell}
        labels = [f"column {i + 1}" if i in filled else "" for i in range(len(head[top]))]
    else:
        labels = clean_cells(head[top])
        if top and _find_row_grid(head[top], width) and _count_filled(head[top - 1]) > 1:
            # In a header of two rows, the upper one names the columns beside the curve.
            for i, upper in enumerate(head[top - 1][: len(labels)]):
                if not labels[i] or (is_identifier_label(upper) and is_axis_label(labels[i])):
                    labels[i] = clean_cell(upper)
    skipped = sum(map(any, head[:top]))
    notes = [f"Skipped {format_count(skipped, 'row')} above the header."] if skipped else []
    return Header(labels, top + 1 if is_present else top, is_present, notes)


def _count_filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _estimate_width(rows: Rows) -> int:
    """Return the maximum count of filled cells, ignoring a single far longer row."""
    *widths, widest = sorted(map(_count_filled, rows))
    is_outlier = len(widths) > 2 and widest > 2 * widths[-1] and widest != _count_filled(rows[0])
    return widths[-1] if is_outlier else widest


def _is_full(row: list[str], width: int) -> bool:
    """One cell may be empty, as R and pandas leave the corner."""
    return _count_filled(row) >= (width - 1 if width > 3 or row[0] == "" else width)


def _find_row_grid(row: list[str], width: int) -> GridLabels | None:
    grid = find_grid(row[:_SAMPLE_CELLS]) if 2 * _count_filled(row) > width else None
    return grid if grid and 2 * len(grid.points) > min(width, _SAMPLE_CELLS) else None


def _find_numeric_columns(rows: Rows) -> list[int]:
    cells = (cell for row in rows for cell in enumerate(row[:_SAMPLE_CELLS]))
    counts = Counter(i for i, cell in cells if is_number(cell))
    return sorted(i for i, count in counts.items() if 2 * count > len(rows))


def _find_data_start(rows: _IndexedRows, width: int) -> int | None:
    """Return the first row that has numbers in the same columns as the last rows."""
    with_numbers = [row for row in rows.values() if any(map(is_number, row[:_SAMPLE_CELLS]))]
    wide_rows = [row for row in with_numbers if 2 * _count_filled(row) > width]
    numeric = _find_numeric_columns((wide_rows or with_numbers)[-7:])
    for index, row in rows.items():
        cells = [row[i] for i in numeric if i < len(row)]
        if 2 * sum(map(is_number, cells)) > len(numeric) and not any(map(is_word, cells)):
            return index
    return None


def _find_headerless_start(rows: _IndexedRows, top: int, data_start: int | None) -> int:
    """Without a header, a row with missing or invalid cells is data, and must not be skipped."""
    data_start = max(top, data_start or 0)
    counts = {i: sum(map(is_number, rows[i][:_SAMPLE_CELLS])) for i in rows if i <= data_start}
    above = [i for i in rows if i < data_start and not rows[i][0].endswith(":")]
    min_count = max(counts[data_start] / 2, 1)
    start = next((i for i in above if i >= top and counts[i] > min_count), data_start)
    while start - 1 in above and _is_incomplete_row(rows[start - 1], rows[data_start]):
        start -= 1
    return start


def _is_incomplete_row(row: list[str], data_row: list[str]) -> bool:
    """Whether `row` resembles `data_row`, and is not a setting such as ``Gain,5``."""
    if len(row) != len(data_row):
        return False
    if len(row) == 2:
        return is_number(row[0]) and row[1] != ""
    cells = [cell for cell, below in zip(row, data_row, strict=True) if is_number(below)]
    return sum(map(is_number, cells)) > 1 and not any(map(is_word, cells))


def _find_named_row(rows: _IndexedRows, width: int, options: ReadOptions) -> int | None:
    """Return the first row that has all required columns, and is too wide for a preamble."""
    names = options.required_columns
    for index, row in list(rows.items())[:_SAMPLE_CELLS] if names else ():
        if 2 * _count_filled(row) > width and all(find_matches(name, row) for name in names):
            return index
    return None


def _find_table_start(rows: _IndexedRows, width: int, data_start: int | None) -> int:
    """Return the first full row, unless a better header stands between it and the data."""
    top = next(i for i, row in rows.items() if _is_full(row, width) or _find_row_grid(row, width))
    grid = _find_row_grid(rows[top], width)
    if grid and grid.is_numbering and _is_axis_row(rows.get(top + 1, [""]), width):
        return top + 1
    is_grid = grid and (is_equispaced(grid.points) or ":" not in rows[top][0])
    if data_start is None or data_start <= top or is_grid:
        return top
    follows_setting = False
    for index in (i for i in rows if top <= i <= data_start):
        row = rows[index]
        grid = _find_row_grid(row, width)
        follows_groups = 2 * len(set(rows[top])) <= width + 2
        if grid and is_equispaced(grid.points) and (follows_groups or follows_setting):
            return index
        if index < data_start and _is_full(row, width) and not any(map(is_number, row)):
            follows_title = _has_key_label(row) and not _has_key_label(rows[top])
            top = index if follows_setting or follows_title else top
        follows_setting = (
            not _is_full(row, width)
            or row[0].endswith((":", "="))
            or row[0].startswith("#")
            or (width == 2 and not is_axis_label(rows[top][0]))
        )
    return top


def _has_key_label(row: list[str]) -> bool:
    """Whether the labels are distinct, and the first is blank or names an axis or identifier."""
    is_key = not row[0] or is_axis_label(row[0]) or is_identifier_label(row[0])
    return is_key and len(set(row) - {""}) == _count_filled(row)


def _is_axis_row(row: list[str], width: int) -> bool:
    """Below V1, V2, ... a row of wavelengths is the better header."""
    grid = _find_row_grid(row, width)
    is_named = not row[0] or (is_axis_label(row[0]) and not re.search(r"^.$|(?<!cm-)\d", row[0]))
    return bool(grid and is_named and is_equispaced(grid.points))


def _is_data_row(row: list[str], body: Rows, width: int, source: str) -> bool:
    """Whether the first row is data. Raise ValueError if it could also be the grid."""
    numeric = [i for i in _find_numeric_columns(body) if i < len(row)]
    words = [cell for cell in row[:_SAMPLE_CELLS] if is_word(cell)]
    if len(numeric) == width == 2 and is_number(row[0]):
        return True  # A header does not name the axis by a number.
    if not numeric or not row[0] or any(is_word(row[i]) for i in numeric):
        return False
    numeric = [i for i in numeric if is_number(row[i])]
    if any(is_identifier_label(word) or is_axis_label(word) for word in words):
        return False
    if len(numeric) == width <= 2:
        return True  # too few cells for a grid
    cells = ([r[i] if i < len(r) else "" for i in numeric] for r in [row, *body])
    first_row, *other_rows = values = np.array(list(map(parse_leniently, cells)))
    if len(numeric) < 3 or is_equispaced(np.unique(first_row)):
        return False
    if len(numeric) == width <= _MAX_EXPORT_WIDTH < len(body) / 2 and is_monotone(values[:, 0]):
        return True  # The first cell continues the grid below it.
    low = np.fmin.reduce(other_rows)
    high = np.fmax.reduce(other_rows)
    is_in_range = np.mean(np.abs(first_row - (low + high) / 2) <= high - low) > 0.75
    steps = np.diff(first_row)
    if is_in_range or (not words and min((steps > 0).mean(), (steps < 0).mean()) > 0.25):
        raise ValueError(
            f"{source}: the numbers in the first row look like data; set header to False "
            "(--no-header) if they are, or to True (--header) if they are the grid."
        )
    return False
