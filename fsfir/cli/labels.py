"""Class labels and the levels of categorical columns."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fsfir.files.text import MISSING, format_list, normalize_name

_EVENT_CODES = {"true": 1.0, "yes": 1.0, "1": 1.0, "false": 0.0, "no": 0.0, "0": 0.0}


def format_labels(column: pd.Series) -> pd.Series:
    """Convert each value to a string: "2" for 2.0."""

    def format_label(value: object) -> str:
        return str(value).removesuffix(".0") if isinstance(value, float) else str(value)

    return column.map(format_label, na_action="ignore").astype(object)


def match_fitted_labels(
    column: pd.Series, fitted_labels: Iterable[object], notes: list[str]
) -> pd.Series:
    """Map each text in `column` to the fitted label with that text.

    Another program may have rewritten "01" as "1" or "1.0". So an unknown text is mapped to the
    fitted label with the same numeric value, if neither file spells that value in two ways.
    """
    fitted = pd.Series(list(fitted_labels), dtype=object)
    fitted_texts = format_labels(fitted)
    lookup = dict(zip(fitted_texts, fitted, strict=True))
    texts = format_labels(column)
    fitted_by_number = _index_by_number(fitted_texts)
    for number, text in _index_by_number(texts).items():
        if text not in lookup and number in fitted_by_number:
            fitted_text = fitted_by_number[number]
            lookup[text] = lookup[fitted_text]
            notes.append(f"In {column.name!r}, {text!r} is read as the label {fitted_text!r}.")
    lookup = dict.fromkeys(MISSING, np.nan) | lookup
    return pd.Series([lookup.get(text, text) for text in texts], column.index, object, column.name)


def _index_by_number(texts: pd.Series) -> dict[float, str]:
    """Map each numeric value that exactly one of the distinct `texts` spells to that text."""
    distinct = texts.dropna().drop_duplicates()
    numbers = pd.to_numeric(distinct.astype(str).str.replace(",", "."), errors="coerce")
    is_unambiguous = (numbers.notna() & ~numbers.duplicated(keep=False)).to_numpy()
    return dict(zip(numbers[is_unambiguous], distinct[is_unambiguous], strict=True))


def decode_events(column: pd.Series) -> pd.Series:
    """Convert the words TRUE and yes to 1, and FALSE and no to 0. Other values are unchanged."""
    events = [_EVENT_CODES.get(str(value).lower(), value) for value in column]
    return pd.Series(events, column.index, name=column.name)


def describe_similar_labels(column: pd.Series) -> list[str]:
    """Return a note if labels differ only in case or spacing, such as "Yes" and "yes"."""
    if column.dtype.kind == "f":
        return []
    labels = pd.Series(column.dropna().unique())
    normalized = labels.map(lambda label: normalize_name(str(label)).rstrip("."))
    similar = labels[normalized.duplicated(keep=False)]
    if similar.empty:
        return []
    return [f"In {column.name!r}, {format_list(similar)} are distinct labels; check the spelling."]
