"""The left join of a responses file to the curves, by identifier, shared key or row."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fsfir.cli.shared_keys import match_by_position, match_by_shared_key
from fsfir.files.options import ReadOptions
from fsfir.files.reader import load_sheet
from fsfir.files.record import Columns
from fsfir.files.sheet import Sheet
from fsfir.files.text import find_matches, format_count, format_list, normalize_name

_ZERO_FRACTION = r"^(\d+)[.,]0+$"
_FILE_EXTENSION = r"(?i:\.[a-z]{2,5})$"


def join_responses(
    columns: Columns,
    path: Path,
    names: Sequence[str],
    identifier: str | None = None,
    options: ReadOptions | None = None,
) -> tuple[Columns, list[str]]:
    """Join the file at `path` to the curves' `columns`, and return notes on unmatched rows.

    The file must contain the columns `names`. Its columns replace any of the same name.
    """
    options = replace(options or ReadOptions(), identifier=identifier, value=tuple(names))
    sheet = load_sheet(path, replace(options, all_text=True))
    curve_ids = columns.table.index
    has_identifiers = curve_ids.dtype.kind != "i"
    curve_key_name = str(curve_ids.name) if has_identifiers else ""
    key_column = _find_key_column(sheet, identifier, curve_key_name, names)
    if has_identifiers and key_column is not None:
        added = _join_by_identifier(sheet, key_column, columns)
        return _merge_columns(columns, added), sheet.notes

    responses = sheet.extract_columns(range(len(sheet.labels)), sheet.get_row_labels(None))
    row_indices = match_by_shared_key(columns, responses, names, sheet.notes)
    if row_indices is None:
        if key_column is not None:
            raise ValueError(f"{columns.source}: to join {path.name}, set identifier to a column.")
        if has_identifiers:
            raise ValueError(
                f"{sheet.name}: there is no column {curve_ids.name!r}; "
                f"set responses-identifier to one of {format_list(sheet.labels)}."
            )
        row_indices = match_by_position(columns, responses, names, sheet.notes)
    table = responses.table.reset_index(drop=True).reindex(row_indices).set_axis(curve_ids)
    return _merge_columns(columns, replace(responses, table=table)), sheet.notes


def _find_key_column(
    sheet: Sheet, identifier: str | None, curve_key_name: str, value_names: Sequence[str]
) -> int | None:
    value_columns = [sheet.find_column(name) for name in value_names]  # raises if one is absent
    if identifier or find_matches(curve_key_name, sheet.labels):
        return sheet.find_column(identifier or curve_key_name)
    candidates = [index for index in range(len(sheet.labels)) if index not in value_columns]
    return sheet.guess_identifier(candidates)


def _merge_columns(original: Columns, added: Columns) -> Columns:
    replaced_names = set(map(normalize_name, added.table.columns))
    table = added.table
    for header in original.table.columns:
        if normalize_name(header) not in replaced_names:
            table[header] = original.table[header].to_numpy()
    parse_errors = {
        header: message
        for header, message in original.parse_errors.items()
        if normalize_name(header) not in replaced_names
    }
    source = f"{original.source} and {added.source}"
    return Columns(source, table, parse_errors | added.parse_errors)


def _join_by_identifier(sheet: Sheet, key_column: int, columns: Columns) -> Columns:
    sheet.drop_rows(sheet.get_row_labels(key_column) == "", f"of {sheet.name} with no identifier")
    response_ids = sheet.get_row_labels(key_column)
    curve_ids = columns.table.index
    response_keys, curve_keys = _normalize_keys(response_ids, curve_ids)
    if response_keys.has_duplicates:
        is_repeated = response_keys == response_keys[response_keys.duplicated()][0]
        raise ValueError(
            f"{sheet.name}, rows {format_list(sheet.cells.index[is_repeated])}: the identifier "
            f"{response_ids[is_repeated][0]!r} is repeated; keep one row for each."
        )
    if not curve_keys.isin(response_keys).any():
        raise ValueError(
            f"No identifier in {columns.source} ({format_list(curve_ids, 3)}) is in {sheet.name} "
            f"({format_list(response_ids, 3)}); check the identifier columns."
        )
    for source, other_source, unmatched in (
        (columns.source, sheet.name, curve_ids[~curve_keys.isin(response_keys)].unique()),
        (sheet.name, columns.source, response_ids[~response_keys.isin(curve_keys)]),
    ):
        if len(unmatched):
            sheet.notes.append(
                f"{format_count(len(unmatched), 'identifier')} of {source} with no match in "
                f"{other_source}: {format_list(unmatched)}."
            )
    value_columns = [index for index in range(len(sheet.labels)) if index != key_column]
    added = sheet.extract_columns(value_columns, response_keys)
    return replace(added, table=added.table.reindex(curve_keys).set_axis(curve_ids))


def _normalize_keys(response_ids: pd.Index, curve_ids: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Map "12.0" to "12", and the file name "s1.csv" to "s1", unless that merges identifiers."""
    pattern = f"{_ZERO_FRACTION}|{_FILE_EXTENSION}" if curve_ids.name == "file" else _ZERO_FRACTION
    response_keys = response_ids.str.replace(pattern, r"\1", regex=True)
    curve_keys = curve_ids.str.replace(pattern, r"\1", regex=True)
    has_collision = (
        response_keys.nunique() < response_ids.nunique()
        or curve_keys.nunique() < curve_ids.nunique()
    )
    return (response_ids, curve_ids) if has_collision else (response_keys, curve_keys)
