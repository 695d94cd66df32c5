"""A table from any source, with the row and column number of each cell."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from fsfir.exceptions import RowsLeftOutWarning
from fsfir.files import text
from fsfir.files.record import Columns
from fsfir.files.text import MISSING, Floats, Indices, Mask, NumberFormat, Strings

_TYPE_SAMPLE_ROWS = 100  # enough to distinguish text from numbers
_MAX_QUANTITY_CLASSES = 10  # More distinct cells like "12.5 kg" are measurements, not classes.


@dataclass
class Sheet:
    """A table's labels and cells. `cells` is indexed by the source's row and column numbers.

    Methods take zero-based indices. `text_columns` names the columns that are never parsed.
    """

    name: str
    labels: list[str]
    cells: pd.DataFrame
    number_format: NumberFormat = field(default_factory=lambda: NumberFormat("."))
    notes: list[str] = field(default_factory=list)
    has_header: bool = True
    is_transposed: bool = False
    text_columns: Sequence[str] = ()
    _text_cache: dict[int, Strings] = field(default_factory=dict, init=False)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str) -> Self:
        """Convert `frame`. Its index becomes a column, unless it is unnamed and integer."""
        if frame.index.names != [None] or frame.index.dtype.kind not in "iu":
            names = ["" if level is None else level for level in frame.index.names]
            frame = frame.reset_index(names=names, allow_duplicates=True)
        if frame.empty:
            raise ValueError(f"{name} holds no curves.")
        cells = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
        cells = cells.set_axis(pd.RangeIndex(1, frame.shape[1] + 1), axis="columns")
        return cls(name, format_labels(frame.columns), cells)

    def find_column(self, name: str) -> int:
        """Return the index of the only column called `name`."""
        return text.find_name(name, self.labels, self.name)

    def find_columns(self, names: Sequence[str]) -> set[int]:
        """Return the indices of all columns that have one of `names`."""
        return {column for name in names for column in text.find_matches(name, self.labels)}

    def factorize_column(self, column: int) -> tuple[Indices, Strings]:
        """Return each row's code, and the distinct texts of `column` in order of appearance."""
        codes, cells = pd.factorize(self.cells.iloc[:, column])
        raw_cells = cells.tolist()
        texts = text.clean_cells(raw_cells)
        if texts == raw_cells and (codes >= 0).all():
            return codes, np.array(texts, dtype=object)
        merged_codes, distinct = pd.factorize(np.array([*texts, ""], dtype=object))
        codes, used_codes = pd.factorize(merged_codes[codes])
        return codes, distinct[used_codes]

    def get_text(self, column: int) -> Strings:
        """Return `column` as clean text, with empty strings for missing cells."""
        if column not in self._text_cache:
            cells = self.cells.iloc[:, column]
            self._text_cache[column] = np.array(text.clean_cells(cells.tolist()), dtype=object)
            self._text_cache[column][cells.isna().to_numpy()] = ""
        return self._text_cache[column]

    def parse_columns(self, columns: Sequence[int] | Indices) -> tuple[Floats, Mask]:
        """Return the values of `columns`, with NaN for non-numbers, and the invalid cells."""
        block = self.cells.iloc[:, np.asarray(columns)]
        is_numeric = np.array([dtype.kind in "fiu" for dtype in block.dtypes])
        if is_numeric.all():
            values = block.to_numpy(dtype=float, na_value=np.nan)
            return values, np.isinf(values)
        values = np.empty(block.shape)
        invalid = np.zeros(block.shape, dtype=bool)
        values[:, is_numeric] = block.loc[:, is_numeric].to_numpy(dtype=float, na_value=np.nan)
        cells = pd.Series(block.loc[:, ~is_numeric].to_numpy(dtype=object).ravel(), dtype=object)
        for target, parsed in zip((values, invalid), self.number_format.parse(cells), strict=True):
            target[:, ~is_numeric] = parsed.reshape(len(block), -1)
        return values, invalid | np.isinf(values)

    def check_cells(self, invalid: Mask, columns: Sequence[int] | Indices) -> None:
        """Raise ValueError for the first `invalid` cell of `columns`."""
        if invalid.any():
            row, column = divmod(int(invalid.argmax()), invalid.shape[1])
            raise ValueError(self._describe_error(row, columns[column]))

    def _describe_error(self, row: int, column: int) -> str:
        cause = self.number_format.describe_error(text.clean_cell(self.cells.iat[row, column]))
        return f"{self.format_location(row, column)}: {cause}."

    def format_location(self, row: int, column: int) -> str:
        """Describe where a cell is in the source."""
        if self.is_transposed:
            label = text.clean_cell(self.cells.iat[row, 0])
            return f"{self.name}, row {self.cells.columns[column]}, column {label!r}"
        return f"{self.name}, row {self.cells.index[row]}, column {self.labels[column]!r}"

    def drop_rows(self, dropped: Mask, reason: str) -> None:
        """Drop rows, with a note and a warning that give the `reason`."""
        if dropped.any():
            count = text.format_count(int(dropped.sum()), "column" if self.is_transposed else "row")
            names = self.cells.index[dropped].tolist()
            if self.is_transposed:
                names = [a or b for a, b in zip(self.get_text(0)[dropped], names, strict=True)]
            self.notes.append(f"Left out {count} {reason}: {text.format_list(names)}.")
            warnings.warn(f"{self.name}: {self.notes[-1]}", RowsLeftOutWarning, stacklevel=1)
            self.cells = self.cells[~dropped]
            self._text_cache = {}

    def drop_blanks(self) -> Self:
        """Drop the blank rows, and the blank columns that have no label. Return the sheet."""
        blank = np.ones(len(self.cells), dtype=bool)
        for column in (len(self.labels) // 2, -1, 0):  # These rule out most rows.
            if blank.any():
                blank &= _is_blank(self.cells.iloc[:, column])
        if blank.any():
            rows = self.cells[blank].to_numpy(dtype=object)
            blank[blank] = _is_blank(pd.Series(rows.ravel())).reshape(rows.shape).all(axis=1)
        if blank.all():
            raise ValueError(f"{self.name} has no rows of data below its header.")
        if blank.any():
            self.cells = self.cells[~blank]
        unlabeled = (i for i, label in enumerate(self.labels) if not label)
        if empty := [i for i in unlabeled if _is_blank(self.cells.iloc[:, i]).all()]:
            self.cells = self.cells.drop(columns=self.cells.columns[empty])
            self.labels = np.delete(np.array(self.labels, dtype=object), empty).tolist()
        return self

    def guess_identifier(self, candidates: Sequence[int]) -> int | None:
        """Return a column that is labeled as an identifier, or else one of unique text."""
        for column in candidates:
            if text.is_identifier_label(self.labels[column]):
                return column
        for column in candidates:
            is_text = self.number_format.parse(self.cells.iloc[:_TYPE_SAMPLE_ROWS, column])[1].all()
            if (is_text or not self.labels[column]) and self.cells.iloc[:, column].is_unique:
                return column
        return None

    def get_row_labels(self, identifier: int | None) -> pd.Index:
        """Return the column `identifier` as text or, if it is None, the source's row numbers."""
        if identifier is None:
            return pd.Index(self.cells.index, name="row")
        return pd.Index(self.get_text(identifier), object, name=self.labels[identifier] or "id")

    def extract_columns(self, columns: Sequence[int], index: pd.Index) -> Columns:
        """Return `columns` with the row `index`: numeric if all cells parse, and else text."""
        arrays: dict[str, Floats | Strings] = {}
        parse_errors = {}
        text_columns = self.find_columns(self.text_columns)
        for column in columns:
            line = "row" if self.is_transposed else "column"
            label = self.labels[column] or f"{line} {self.cells.columns[column]}"
            if label in arrays:
                raise ValueError(f"{self.name}: 2 columns are called {label!r}; rename one.")
            values, invalid = self.number_format.parse(self.cells.iloc[:, column])
            is_text = column in text_columns
            arrays[label] = self._read_text(column, is_text) if is_text or invalid.any() else values
            if invalid.any() and not is_text and _is_mistyped(arrays[label], values, invalid):
                parse_errors[label] = self._describe_error(int(invalid.argmax()), column)
        return Columns(self.name, pd.DataFrame(arrays, index=index), parse_errors)

    def _read_text(self, column: int, is_declared: bool) -> Strings:
        """``NA`` is a label among codes like ``EU``, and in a declared, non-numeric column."""
        codes, distinct = self.factorize_column(column)
        texts = pd.Series(distinct, dtype=object)
        if self.cells.dtypes.iloc[column].kind == "f":
            texts = texts.str.removesuffix(".0")
        is_missing = texts.isin(MISSING)
        labels = texts[~is_missing]
        values, invalid = self.number_format.parse(labels)
        is_numeric = not invalid.any() and len(set(values)) == len(labels)
        are_codes = all(re.fullmatch("[A-Z]{2}", label) for label in labels)
        if "NA" in distinct and not is_numeric and (is_declared or are_codes):
            is_missing &= texts != "NA"
            self.notes.append(f"'NA' in {self.labels[column]!r} is a label, not a missing value.")
        return texts.mask(is_missing).to_numpy(dtype=object)[codes]


def _is_mistyped(texts: Floats | Strings, values: Floats, invalid: Mask) -> bool:
    """Whether a column is mostly numbers, has the other decimal mark, or has units in its cells."""
    words = pd.Series(pd.unique(texts[invalid]), dtype=object).dropna()
    are_quantities = words.str.fullmatch(r"[^\w]*\d[\d.,]*[^\d]*").all()
    return bool(
        np.isfinite(values).sum() >= invalid.sum()
        or all(map(text.is_number, words))
        or (len(pd.unique(texts)) > _MAX_QUANTITY_CLASSES and are_quantities)
    )


def format_labels(labels: pd.Index) -> list[str]:
    """Convert a frame's labels to text. Of several levels, use the last that is not empty."""
    if labels.nlevels > 1:
        return [next((text.clean_cell(p) for p in parts[::-1] if p != ""), "") for parts in labels]
    return text.clean_cells(labels.tolist())


def _is_blank(cells: pd.Series) -> Mask:
    if cells.dtype.kind in "fiu":
        return cells.isna().to_numpy()
    codes, distinct = pd.factorize(cells)
    return np.array([not str(cell).strip() for cell in distinct] + [True])[codes]
