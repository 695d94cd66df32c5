"""Read Excel and OpenDocument workbooks."""

import re
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import IO, Any
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
import pandas as pd

from fsfir.files.header import HEAD_ROWS, find_header
from fsfir.files.options import ReadOptions, check_count, check_size
from fsfir.files.sheet import Sheet
from fsfir.files.text import NumberFormat, clean_cell, format_list, normalize_name

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")

_ERRORS = {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}
_EXCEL_EPOCH = datetime(1899, 12, 31)
# A formula cell with no result, or with 0. An empty string as the result has the type t="str".
_FORMULA_WITHOUT_RESULT = re.compile(
    rb'<(?:\w+:)?c r="(\w+)"(?![^>]*t="str")[^>]*>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^<]*</[^>]*>)\s*'
    rb"(?:<(?:\w+:)?v>(0)<|(?!\s|<(?:\w+:)?(?:v>[^<]|is>)))"
)
_CORRUPT = (BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, TypeError, OSError)


@dataclass
class _Worksheet:
    """The filled cells by row and column number, and the references of problematic cells."""

    title: str
    rows: dict[int, dict[int, object]]
    merged_ranges: list[str]
    uncached_formulas: list[str]


def read_workbook(file: IO[bytes], name: str, options: ReadOptions) -> Sheet:
    """Read the worksheet `options.sheet`, or the only visible one that holds a table."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # on unused styles
            worksheets = list(_read_worksheets(file, name, options.sheet))
    except _CORRUPT:
        raise ValueError(f"{name} is damaged or is not a workbook; save it again.") from None
    tables = [w for w in worksheets if sum(len(row) > 1 for row in w.rows.values()) > 2]
    tables = tables or [worksheet for worksheet in worksheets if worksheet.rows][:1]
    if len(tables) > 1:
        raise ValueError(f"{name}: set sheet to one of {format_list(w.title for w in tables)}.")
    if not tables:
        raise ValueError(f"{name} holds no table.")
    return _convert_worksheet(tables[0], name, options)


def _read_worksheets(file: IO[bytes], name: str, sheet: str | None) -> Iterator[_Worksheet]:
    """openpyxl streams cells, which bounds memory, but reads only transitional OOXML."""
    settings = b""
    if is_zipfile(file):
        archive = ZipFile(file)
        members = archive.infolist()
        check_size(sum(m.file_size for m in members), sum(m.compress_size for m in members), name)
        paths = (path for path in archive.namelist() if path.endswith("/workbook.xml"))
        settings = b"".join(map(archive.read, paths))
    file.seek(0)
    if name.lower().endswith((".xlsx", ".xlsm")) and b"purl.oclc.org/ooxml" not in settings:
        return _read_with_openpyxl(file, name, sheet, b'fullCalcOnLoad="1"' in settings)
    return _read_with_calamine(file, name, sheet)


def _select_titles(is_visible: dict[str, bool], sheet: str | None, name: str) -> list[str]:
    visible = [title for title in is_visible if is_visible[title]]
    if sheet is None:
        return visible
    if matches := [title for title in is_visible if normalize_name(title) == normalize_name(sheet)]:
        return matches
    raise ValueError(f"{name}: set sheet to one of {format_list(visible)}.")


def _read_with_openpyxl(
    file: IO[bytes], name: str, sheet: str | None, is_stale: bool
) -> Iterator[_Worksheet]:
    """If the workbook `is_stale`, it requests a calculation, and results of 0 are placeholders."""
    from openpyxl import load_workbook

    book = load_workbook(file, read_only=True, data_only=True)
    is_visible = {source.title: source.sheet_state == "visible" for source in book.worksheets}
    for title in _select_titles(is_visible, sheet, name):
        source = book[title]
        source.reset_dimensions()  # Otherwise each row extends to the sheet's farthest cell.
        rows = _collect_cells(source.iter_rows(values_only=True), name)
        with source._get_source() as stream:  # Streaming reports no merged cells or formulas.
            xml = stream.read()
        ranges = [cells.decode() for cells in re.findall(rb'mergeCell ref="(\w+:\w+)"', xml)]
        formulas = _FORMULA_WITHOUT_RESULT.findall(xml)
        uncached = [cell.decode() for cell, zero in formulas if is_stale or not zero]
        yield _Worksheet(title, rows, ranges, uncached)


def _read_with_calamine(file: IO[bytes], name: str, sheet: str | None) -> Iterator[_Worksheet]:
    from openpyxl.utils import get_column_letter as get_letter
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(file)
        is_visible = {s.name: s.visible == SheetVisibleEnum.Visible for s in book.sheets_metadata}
        for title in _select_titles(is_visible, sheet, name):
            supports_merged = not name.lower().endswith(".ods")
            source = book.get_sheet_by_name(title, load_merged_cells=supports_merged)
            corners = source.merged_cell_ranges if supports_merged else []
            ranges = [":".join(f"{get_letter(j + 1)}{i + 1}" for i, j in pair) for pair in corners]
            cells = _collect_cells(source.to_python(skip_empty_area=False), name)
            yield _Worksheet(title, cells, ranges, [])
    except CalamineError as error:
        raise ValueError(f"{name} cannot be read ({error}); save it as .xlsx or CSV.") from None


def _collect_cells(rows: Iterable[Sequence[object]], name: str) -> dict[int, dict[int, object]]:
    filled_rows = {}
    cell_count = 0
    for number, row in enumerate(rows, start=1):
        cell_count += len(row)
        check_count(number, "rows", name)
        check_count(cell_count, "cells", name)
        cells = {i: _convert_cell(cell) for i, cell in enumerate(row, start=1) if cell is not None}
        if cells := {i: cell for i, cell in cells.items() if cell != ""}:
            filled_rows[number] = cells
    return filled_rows


def _convert_cell(cell: Any) -> object:
    """Return a number, or else the text that the cell displays."""
    if type(cell) in (int, float):
        return int(cell) if cell % 1 == 0 and abs(cell) < 1e15 else cell
    if isinstance(cell, datetime) and cell < datetime(1900, 3, 1):
        cell = cell - _EXCEL_EPOCH  # a duration over one day, formatted as a clock time
    return "#N/A" if cell in _ERRORS else clean_cell(cell)


def _convert_worksheet(worksheet: _Worksheet, name: str, options: ReadOptions) -> Sheet:
    """Only the rows and columns that have a filled cell are allocated."""
    rows = worksheet.rows
    row_numbers = list(rows)
    columns = sorted({column for row in rows.values() for column in row})
    if len(rows) * len(columns) > 50 * sum(map(len, rows.values())) + 10**6:
        raise ValueError(f"{name}: the cells of {worksheet.title!r} are too scattered for a table.")
    table = [[row.get(column) for column in columns] for row in rows.values()]
    head = [["" if cell is None else str(cell) for cell in row] for row in table[:HEAD_ROWS]]
    try:
        header = find_header(head, options, name)
    except ValueError:
        _check_formulas(worksheet, 0, name)
        raise
    first_row = row_numbers[header.start - header.is_present]
    _check_formulas(worksheet, first_row, name)
    # Titles, footnotes and labels that end in the header's row may be merged.
    table_rows = np.array([i for i, row in rows.items() if i >= first_row and len(row) > 1])
    for reference in worksheet.merged_ranges:
        top, bottom = _parse_row_numbers(reference)
        overlaps = table_rows.searchsorted(top) < table_rows.searchsorted(bottom, "right")
        if overlaps and not top < first_row == bottom:
            raise ValueError(f"{name}: the cells {reference} are merged; unmerge and fill them.")
    body = table[header.start :]
    cells = pd.DataFrame(body, row_numbers[header.start :], columns, dtype=object)
    texts = (cell for row in body[:100] for cell in row[:100] if isinstance(cell, str))
    number_format = NumberFormat.from_cells(texts, options.decimal, ".", name)
    sheet = Sheet(name, header.labels, cells, number_format, header.notes, header.is_present)
    return sheet.drop_blanks()


def _parse_row_numbers(reference: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", reference)))


def _check_formulas(worksheet: _Worksheet, first_row: int, name: str) -> None:
    if cells := [c for c in worksheet.uncached_formulas if _parse_row_numbers(c)[0] >= first_row]:
        raise ValueError(
            f"{name}: the formulas in {format_list(cells, 3)} have no saved result; open the "
            "workbook in a spreadsheet program, and save it."
        )
