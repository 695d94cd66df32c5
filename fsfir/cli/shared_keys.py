"""Row matching for two files that have no common identifier."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsfir.cli.labels import format_labels
from fsfir.files.record import Columns
from fsfir.files.text import find_matches, format_count


def match_by_shared_key(
    left: Columns, right: Columns, ignored: Sequence[str], notes: list[str]
) -> NDArray[np.intp] | None:
    """Return the index in `right` of each row of `left` (or -1), or None if there is no key.

    A key is a column of both files, not in `ignored`, whose values are unique in `right` and
    match for most rows of the shorter file. Of several keys, the one with most matches is used.
    """
    matches = {}
    for header, (left_keys, right_keys) in _get_shared_columns(left, right, ignored).items():
        rows = pd.Series(np.arange(len(right_keys)), right_keys)[right_keys.notna()]
        if rows.index.is_unique:
            matches[header] = rows.reindex(left_keys, fill_value=-1).to_numpy()
    match_counts = {header: len(set(rows) - {-1}) for header, rows in matches.items()}
    if 2 * max(match_counts.values(), default=0) <= min(len(left.table), len(right.table)):
        return None
    key = max(match_counts, key=match_counts.__getitem__)
    notes.append(
        f"{right.source} is joined to {left.source} on their shared column {key!r}: "
        f"{match_counts[key]:,} of its {format_count(len(right.table), 'row')} match."
    )
    return matches[key]


def match_by_position(
    left: Columns, right: Columns, ignored: Sequence[str], notes: list[str]
) -> NDArray[np.intp]:
    """Pair the rows in order, unless the row counts or a shared column contradict that."""
    remedy = "add a column of identifiers to both, and set identifier to it."
    if len(left.table) != len(right.table):
        raise ValueError(
            f"{left.source} has {format_count(len(left.table), 'curve')} and {right.source} has "
            f"{format_count(len(right.table), 'row')}, so they cannot be paired by row; {remedy}"
        )
    for header, (left_values, right_values) in _get_shared_columns(left, right, ignored).items():
        if ((left_values != right_values) & left_values.notna() & right_values.notna()).any():
            raise ValueError(
                f"The columns {header!r} of {left.source} and {right.source} disagree, so the "
                f"files cannot be paired by row. Rename one if they are unrelated, or {remedy}"
            )
    notes.append(f"Neither file has identifiers, so {right.source} is paired by row.")
    return np.arange(len(left.table))


def _get_shared_columns(
    left: Columns, right: Columns, ignored: Sequence[str]
) -> dict[str, tuple[pd.Index, pd.Index]]:
    """Return the values, as text, of each named column that both files have."""
    left_table, right_table = (_include_identifiers(columns.table) for columns in (left, right))
    shared = {}
    for header, left_column in left_table.items():
        is_unnamed = header.removeprefix("column ").isdecimal()
        positions = find_matches(header, list(right_table))
        if positions and not is_unnamed and not find_matches(header, ignored):
            shared[header] = (
                pd.Index(format_labels(left_column), object),
                pd.Index(format_labels(right_table.iloc[:, positions[0]]), object),
            )
    return shared


def _include_identifiers(table: pd.DataFrame) -> pd.DataFrame:
    has_identifiers = table.index.dtype.kind != "i"
    return table.reset_index(allow_duplicates=True) if has_identifiers else table
