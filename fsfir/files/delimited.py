"""Read text with commas, semicolons, tabs, bars or spaces between its cells."""

import codecs
import csv
import io
import re
import warnings
from collections import Counter
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd

from fsfir.files import text
from fsfir.files.grid_labels import find_grid, is_monotone
from fsfir.files.header import HEAD_ROWS, Rows, find_header
from fsfir.files.options import ReadOptions, check_count
from fsfir.files.sheet import Sheet
from fsfir.files.text import MISSING, Indices, NumberFormat

_SEPARATORS = "\t;|, "  # The first wins a tie, since a comma may be the decimal mark.
_HEAD_BYTES = 50_000  # The head has fewer rows if they are very long.
_BINARY = re.compile(rb"\A%PDF|[\x00-\x08\x0e-\x19]")


def read_delimited(data: bytes, name: str, options: ReadOptions) -> Sheet:
    """Read the table in `data`, the content of the file `name`."""
    data = _transcode_to_utf8(data, name, options.encoding)
    head = _read_head(data)
    if any(re.match(r"(?i)@(relation|problemname|data)\b", line) for line in head):
        raise ValueError(
            f"{name} is in the .ts format of sktime, or is ARFF without the extension .arff. "
            "Load a .ts file with sktime or aeon, and pass the array."
        )
    separator = _detect_separator(head)
    if separator == " ":
        data = b"\n".join(b" ".join(line.split()) for line in data.split(b"\n"))
    data, widths = _count_cells(data, separator, name)
    check_count(int(widths.max()), "columns", name)
    try:
        return _parse_table(data, widths, separator, name, options).drop_blanks()
    except (csv.Error, pd.errors.ParserError) as error:
        cause = str(error).split("C error: ")[-1].strip()
        raise ValueError(f"{name}: {cause}; look for a stray separator or quote.") from None


def _transcode_to_utf8(data: bytes, name: str, encoding: str) -> bytes:
    """The result has no byte-order mark, and a line feed at the end of every line."""
    is_wide = "16" in encoding or "32" in encoding
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not (is_wide or is_utf16) and _BINARY.search(data[:4096]):
        raise ValueError(
            f"{name} is in a binary format that fsfir does not read; "
            "export it as CSV, Excel, R, MATLAB or JCAMP-DX."
        )
    if encoding != ReadOptions.encoding or not data.isascii():  # ASCII needs no copy.
        try:
            data = data.decode(encoding).encode().removeprefix(codecs.BOM_UTF8)
        except (UnicodeError, LookupError):
            raise ValueError(
                f"{name} is not {encoding.removesuffix('-sig')} text; save it as CSV UTF-8, "
                "or set encoding (Windows programs often write cp1252 or utf-16)."
            ) from None
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data if data.endswith(b"\n") else data + b"\n"


def _parse_table(
    data: bytes, widths: Indices, separator: str, name: str, options: ReadOptions
) -> Sheet:
    head = [_split_line(line, separator) for line in _read_head(data)]
    header = find_header(_join_preamble(head) if separator == " " else head, options, name)
    labels = header.labels
    body = [row for row in head[header.start :] if any(row)]
    if not body:
        raise ValueError(f"{name} has no rows of data below its header.")
    width = Counter(map(len, body)).most_common(1)[0][0]
    longer_count = sum(any(row[len(labels) :]) for row in body)
    if header.is_present and width == len(labels) + 1 and longer_count > len(body) / 2:
        # R writes no label above its row names, which are never measurements.
        column = 1 if text.is_identifier_label(labels[0]) and text.is_word(body[0][0]) else 0
        values = text.parse_leniently([row[column] for row in body if len(row) > column])
        if np.isfinite(values).all() and (values % 1).any() and not is_monotone(values):
            raise ValueError(f"{name}: the header is one cell short; add the missing label.")
        labels = ["", *labels]
    # The header, or each row, may end in separators.
    labels = (labels + [""] * width)[: max(_count_labeled(labels), min(width, len(labels) + 1000))]
    sample = (cell for row in body[:100] for cell in row[:10] + row[10:][-20:])
    default_decimal = "," if separator == ";" else "."
    number_format = NumberFormat.from_cells(sample, options.decimal, default_decimal, name)

    stream, rows = _align_rows(data, widths, header.start, labels, separator, name)
    check_count(len(rows) * len(labels), "cells", name)
    text_columns = _select_as_text(data, labels, body, options)
    shape = (len(rows), len(labels))
    cells = _parse_cells(stream, separator, number_format.decimal, shape, text_columns)
    cells.index = rows
    cells.columns = pd.RangeIndex(1, len(labels) + 1)
    for column in range(len(header.labels), len(labels)):
        is_filled = cells.iloc[:, column].dropna().astype(str).str.strip().ne("")
        if not labels[column] and is_filled.any():
            raise _make_long_row_error(name, is_filled.idxmax())
    return Sheet(name, labels, cells, number_format, header.notes, header.is_present)


def _make_long_row_error(name: str, row: object) -> ValueError:
    return ValueError(f"{name}, row {row}: there are more cells than labels; check its separators.")


def _read_head(data: bytes) -> list[str]:
    lines: list[str] = []
    size = 0
    for line in islice(io.BytesIO(data), HEAD_ROWS):
        lines.append(line.decode().rstrip("\n"))
        size += min(len(line), _HEAD_BYTES // 5)
        if size >= _HEAD_BYTES:
            break
    return lines


def _detect_separator(head: list[str]) -> str:
    """Return the separator that gives the most rows of one width, and the most numbers in them."""
    lines = [re.sub(r'"[^"]*"', "text", line) for line in head if line.strip()]
    lines = lines[:10] + lines[10:][-30:]
    if lines and "," not in lines[0] and all(text.is_number(line.strip()) for line in lines[1:]):
        return "\t"  # one column, perhaps with decimal commas

    def score_separator(separator: str) -> float:
        rows = [line.split(separator) for line in lines]
        rows = [list(filter(None, row)) for row in rows] if separator == " " else rows
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            return 0
        width = max(widths, key=lambda width: widths[width] * min(width, 4))
        cells = [cell.strip() for row in rows if len(row) == width for cell in row[:30]]
        number_count = sum(map(text.is_number, cells))
        if separator == " " and 2 * number_count <= len(cells):  # Names contain spaces too.
            return 0.75 * widths[width] if 2 * widths[width] > len(rows) and number_count else 0
        return widths[width] + number_count

    return max(_SEPARATORS, key=score_separator)


def _join_preamble(head: Rows) -> Rows:
    """Undo the split at spaces in the lines above the table. NumPy writes # before a header."""
    width = Counter(len(row) for row in head[-50:] if row).most_common(1)[0][0]
    head = [row[1:] if row[:1] == ["#"] and len(row) > width else row for row in head]
    is_setting = [re.match(r"# |[^\d\s]+(:| ?=)( |$)", " ".join(row[:2])) for row in head]
    top = next((i for i, row in enumerate(head) if len(row) == width and not is_setting[i]), 0)
    if top and len(head[top - 1]) == width - 1 > 2 and not is_setting[top - 1]:
        top -= 1  # R writes no label above its row names.
    return [[" ".join(row)] for row in head[:top]] + head[top:]


def _split_line(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return list(map(str.strip, cells))


def _count_cells(data: bytes, separator: str, name: str) -> tuple[bytes, Indices]:
    """Return `data` with each row on one line, and each row's cell count.

    pandas pads a short row silently, and lets a stray quote absorb the following rows.
    """
    delimiter = separator.encode()
    content_bytes = bytes(set(range(256)) - set(b'"\n' + delimiter))
    outline = data.translate(None, content_bytes)
    if b'"' in outline and b'"' in (outline := outline.replace(b'""', b"")):
        # A quoted cell contains a separator or a line end.
        quoted = re.compile(rb'("(?<![^\n %b]")[^"]*+(?:""[^"]*+)*+"?)' % re.escape(delimiter))
        pieces = quoted.split(data)
        outline = b"".join(pieces[::2]).translate(None, content_bytes + b'"')
        if outline.count(b"\n") < data.count(b"\n"):
            data = _escape_newlines(pieces, delimiter, outline, name)
    is_end = np.frombuffer(outline, dtype=np.uint8) == ord("\n")
    height = int(np.count_nonzero(is_end))
    width = int(is_end.argmax()) + 1
    check_count(height, "rows", name)
    if height * width == len(outline) and is_end[width - 1 :: width].all():
        return data, np.broadcast_to(width, height)
    return data, np.diff(np.flatnonzero(is_end), prepend=-1)


def _escape_newlines(pieces: list[bytes], delimiter: bytes, outline: bytes, name: str) -> bytes:
    """Every second piece is a quoted cell. Its line feeds become carriage returns."""
    counts = Counter(filter(None, map(len, outline.split(b"\n", HEAD_ROWS)[:-1])))
    delimiters_per_row = max(counts, key=counts.__getitem__, default=1)
    for i in range(1, len(pieces), 2):
        if b"\n" in (cell := pieces[i]):
            contains_row = cell.count(delimiter) >= delimiters_per_row and re.search(rb"\d", cell)
            if not cell.endswith(b'"') or contains_row:
                line = sum(piece.count(b"\n") + piece.count(b"\r") for piece in pieces[:i]) + 1
                raise ValueError(
                    f"{name}, line {line}: a quote opens here and includes the rows below; "
                    "look for a stray separator or quote."
                )
            pieces[i] = cell.replace(b"\n", b"\r")
    return b"".join(pieces)


def _count_labeled(labels: list[str]) -> int:
    """Count the columns up to the last that has a label."""
    return max((i + 1 for i, label in enumerate(labels) if label), default=len(labels))


def _align_rows(
    data: bytes, widths: Indices, start: int, labels: list[str], separator: str, name: str
) -> tuple[io.BytesIO, pd.Index]:
    """Return the rows from `start` on, checked against the header's width, and their numbers."""
    width = len(labels)
    if not (ragged_rows := start + np.flatnonzero(widths[start:] != width)).size:
        stream = io.BytesIO(data)
        for _ in range(start):
            stream.readline()
        return stream, pd.RangeIndex(start + 1, len(widths) + 1)
    labeled_count = _count_labeled(labels)
    lines = data.split(b"\n")
    is_kept = np.arange(len(widths)) >= start
    for row in ragged_rows.tolist():
        cells = _split_line(lines[row].decode(), separator) if lines[row] else []
        if not any(cells):
            is_kept[row] = False
        elif any(cells[width:]):
            raise _make_long_row_error(name, row + 1)
        elif len(cells) > width:
            lines[row] = lines[row].rsplit(separator.encode(), len(cells) - width)[0]
        elif len(cells) == 1 and sum(map(text.is_number, cells[0].split(separator))) > max(
            width / 2, 1
        ):
            raise ValueError(f"{name}, row {row + 1}: quotes make the row one cell; remove them.")
        elif any(map(text.is_number, cells[1:])) and not (
            len(cells) >= labeled_count and cells[-1]
        ):
            raise ValueError(
                f"{name}, row {row + 1}: there are {len(cells)} cells where the header has "
                f"{width}; insert the missing ones, empty or as NA."
            )
    rows = np.flatnonzero(is_kept)
    if len(rows) * width > 10 * len(data) + 10**6:
        raise ValueError(f"{name}: most rows are far shorter than the header; check the separator.")
    return io.BytesIO(b"".join(lines[row] + b"\n" for row in rows.tolist())), pd.Index(rows + 1)


def _select_as_text(data: bytes, labels: list[str], body: Rows, options: ReadOptions) -> set[int]:
    """Return the columns that pandas must not convert, since 007 and 12.100 may be labels."""
    # With a curve in each column, a declared text column is a row, which spans all columns.
    row_names = (name for name in options.text_columns if not text.find_matches(name, labels))
    first_words = (re.match(r"\W*([A-Za-z0-9]*)", name) for name in row_names)
    patterns = [rb"(?i)\n[^\w\n]*" + word[1].encode() for word in first_words if word]
    if options.all_text or any(re.search(pattern, data) for pattern in patterns):
        return set(range(len(labels)))
    grid = find_grid(labels, options.dates)
    numeric = set(grid.indices.tolist() if grid else ())
    if len(labels) > len(numeric) + 1000:
        numeric |= set(range(1000, len(labels)))
    sample = body[1:4] or body
    columns = {0}
    for i in set(range(len(labels))) - numeric:
        has_no_numbers = not any(text.is_number(row[i]) for row in sample if i < len(row))
        if not labels[i] or text.is_identifier_label(labels[i]) or has_no_numbers:
            columns.add(i)
    if options.value:
        columns -= {i for name in options.value for i in text.find_matches(name, labels)}
        if all(text.is_number(row[0]) for row in body[1:4]) and not text.is_identifier_label(
            labels[0]
        ):
            columns.discard(0)
    declared = (options.identifier or "", *options.text_columns)
    return columns | {i for name in declared for i in text.find_matches(name, labels)}


def _parse_cells(
    stream: io.BytesIO, separator: str, decimal: str, shape: tuple[int, int], text_columns: set[int]
) -> pd.DataFrame:
    """Parse numbers where pandas infers them, and keep `text_columns` as typed, NA included."""
    height, width = shape
    data = stream.getvalue()
    is_padded = b" " in data and (b' "' in data or f"{separator} ".encode() in data)
    read = partial(pd.read_csv, stream, sep=separator, decimal=decimal, names=range(width))
    read = partial(read, keep_default_na=False, skipinitialspace=is_padded, skip_blank_lines=False)
    if width > height:  # Settings for each column would take longer than the parsing.
        # pandas would turn NA into NaN even after a converter, unless it is padded.
        converters = dict.fromkeys(text_columns, lambda cell: "NA " if cell == "NA" else cell)
        return read(converters=converters, na_values=MISSING, low_memory=False)
    na_values = {i: MISSING for i in range(width) if i not in text_columns}
    start = stream.tell()
    first_row = _split_line(data[start : data.index(b"\n", start)].decode(), separator)
    # pandas is faster if it infers that words are text. Later rows may contradict that.
    inferred = text_columns & {i for i, cell in enumerate(first_row) if text.is_word(cell)}
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        cells = read(dtype=dict.fromkeys(text_columns - inferred, str), na_values=na_values)
        if all(pd.api.types.infer_dtype(cells[i]) == "string" for i in inferred):
            return cells
        stream.seek(start)
        return read(dtype=dict.fromkeys(text_columns, str), na_values=na_values)
