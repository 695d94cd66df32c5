"""Normalize, classify and parse the text of labels and cells."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
Strings = NDArray[np.object_]

MISSING = ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "#N/A", "NULL", "null")

_FRACTION = re.compile(r"[+\-\u2212]?[\d.,\s']*([.,])\d+(?:[eE][+-]?\d+)?")
_NUMBER = re.compile(r"[+\-\u2212]?(?:\d+(?:[.,]\d+)*\.?|[.,]\d+)(?:[eE][+-]?\d+)?")
_AMBIGUOUS_NUMBER = r"[+\-\u2212]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 is 1234 or 1.234
_OTHER_MARK = {".": ",", ",": "."}

_IDENTIFIER_LABEL_PATTERN = re.compile(
    r"(sample|subject|patient|specimen|spectrum|curve|file|)"
    r"(id|identifier|name|no|nr|num|number|code|)"
)
_COUNTER = re.compile(r"(index|idx|point|row|record|cycle|step|reading|pixel)(no|nr|number|)|no|nr")
_TIME = r"time|\b(t|lag|sec|seconds?|min|minutes?|h|hours?|days?|dates?|weeks?|months?|years?)\b"
_AXIS = re.compile(
    r"wave|lambda|freq|shift|energy|axis|argvals|pixel|channel|depth|theta|"
    rf"\b(nm|[uμ]m|cm|ev|hz|ppm|m/z|wl|wn|age|grid|x)\b|{_TIME}"
)


def clean_cell(cell: object) -> str:
    """Convert a cell to stripped text in Unicode normal form C."""
    return unicodedata.normalize("NFC", str(cell).replace("\xa0", " ").replace("\r", "\n")).strip()


def clean_cells(cells: Iterable[object]) -> list[str]:
    """Apply `clean_cell` to every cell, with a fast path for ASCII."""
    texts = list(map(str, cells))
    joined = "".join(texts)
    return list(map(str.strip if joined.isascii() and "\r" not in joined else clean_cell, texts))


def normalize_name(name: str) -> str:
    """Remove letter case, spaces and underscores from `name`."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def strip_punctuation(name: str) -> str:
    """Normalize `name` and remove all punctuation but decimal marks."""
    return re.sub(r"(?!(?<=\d)[.,]\d)\W", "", normalize_name(name))


def find_matches(name: str, labels: Sequence[str]) -> list[int]:
    """Return the indices of `name` in `labels`, under the strictest comparison that matches."""
    for transform in (str, normalize_name, strip_punctuation):
        key = transform(name)
        if key and (matches := [i for i, label in enumerate(labels) if transform(label) == key]):
            return matches
    return [i for i, label in enumerate(labels) if label == f"column {name}"]


def find_name(name: str, labels: Sequence[str], source: str) -> int:
    """Return the index of the only label that matches `name`, or raise ValueError."""
    matches = find_matches(name, labels)
    if len(matches) > 1:
        raise ValueError(f"{source}: {len(matches)} columns are called {name!r}; rename one.")
    if not matches:
        available = format_list(labels) or "only the curves"
        raise ValueError(f"{source}: there is no column {name!r}; it has {available}.")
    return matches[0]


def format_list(items: Iterable[object], limit: int = 10) -> str:
    """Format the first `limit` items, followed by the count of the remaining ones."""
    items = list(items)
    shown = ", ".join(repr(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def format_count(number: int, noun: str) -> str:
    """Format ``1 curve`` or ``2 curves``."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def is_identifier_label(label: str) -> bool:
    """Whether `label` is a common name for an identifier, such as ``Sample No.:``."""
    word = strip_punctuation(label)
    return bool(
        word and (_IDENTIFIER_LABEL_PATTERN.fullmatch(word) or re.search(r"(?i)[\W_]id\W*$", label))
    )


def is_sample_prefix(prefix: str) -> bool:
    """Whether labels that start with `prefix` number samples, as ``s1`` and ``Spectrum 2`` do."""
    pattern = r"s|samples?|subj(ect)?|patient|spec(trum|imen)?|scan"
    return bool(re.fullmatch(pattern, strip_punctuation(prefix)))


def is_counter_label(label: str) -> bool:
    """Whether `label` is a common name for a row or point counter."""
    return label == "#" or bool(_COUNTER.fullmatch(strip_punctuation(label)))


def is_axis_label(label: str) -> bool:
    """Whether `label` mentions a wavelength, a time or one of their units."""
    return bool(_AXIS.search(label.casefold().replace("_", " ")))


def is_time_label(label: str) -> bool:
    """Whether `label` mentions time or one of its units."""
    return bool(re.search(_TIME, label.casefold().replace("_", " ")))


def is_number(cell: str) -> bool:
    """Whether `cell` is a number under either decimal mark."""
    return _NUMBER.fullmatch(cell) is not None


def is_word(cell: str) -> bool:
    """Whether `cell` is neither a number nor missing."""
    return cell not in MISSING and not is_number(cell)


def parse_leniently(cells: Iterable[str]) -> Floats:
    """Parse `cells` before the decimal mark is known, with NaN for non-numbers."""
    cells = (cell.replace(",", ".").replace("\u2212", "-") for cell in cells)
    return np.array([float(c) if is_number(c) and c.count(".") < 2 else np.nan for c in cells])


@dataclass(frozen=True)
class NumberFormat:
    """A file's decimal mark. It is explicit if the user set it, and default if no cell has one."""

    decimal: str
    is_explicit: bool = False
    is_default: bool = False

    @property
    def thousands_mark(self) -> str | None:
        """The mark that cannot be the decimal mark, if that is known."""
        return None if self.is_default else _OTHER_MARK[self.decimal]

    @classmethod
    def from_cells(
        cls, cells: Iterable[str], explicit: str | None, default: str, source: str
    ) -> Self:
        """Use the `explicit` mark, else the most frequent mark in `cells`, else `default`."""
        if explicit:
            return cls(explicit, is_explicit=True)
        fractions = [(match[1], cell) for cell in cells if (match := _FRACTION.fullmatch(cell))]
        if not fractions:
            return cls(default, is_default=True)
        decimal = Counter(mark for mark, _ in fractions).most_common(1)[0][0]
        certain = {mark for mark, cell in fractions if not re.fullmatch(_AMBIGUOUS_NUMBER, cell)}
        if decimal in certain or (decimal == default and not certain):
            return cls(decimal)
        example = next(cell for mark, cell in fractions if mark == decimal)
        raise ValueError(
            f"{source}: the {decimal!r} in numbers such as {example} may mark decimals or "
            "thousands; set decimal to '.' or ','."
        )

    def parse(self, cells: pd.Series) -> tuple[Floats, Mask]:
        """Return the values of `cells`, NaN where missing, and the mask of invalid cells."""
        if cells.dtype.kind in "fiu":
            values = cells.to_numpy(dtype=float, na_value=np.nan)
            return values, np.isinf(values)
        if cells.dtype.kind in "bmM":  # to_numeric would convert these
            return np.full(len(cells), np.nan), cells.notna().to_numpy()
        if len(cells) > 1000 and cells.iloc[:1000].duplicated().mean() > 0.2:
            codes, distinct = pd.factorize(cells, use_na_sentinel=False)
            values, invalid = self.parse(pd.Series(distinct, dtype=object))
            return values[codes], invalid[codes]
        cells = cells.astype(object)  # Workbooks mix parsed numbers with text.
        parsable = cells if self.decimal == "." else cells.mask(cells.map(type).eq(str))
        numbers = pd.to_numeric(parsable, errors="coerce")
        values = numbers.to_numpy(float, na_value=np.nan, copy=True)
        invalid = np.zeros(len(cells), dtype=bool)
        if (unparsed := np.isnan(values) & cells.notna().to_numpy()).any():
            codes, distinct = pd.factorize(cells[unparsed])
            distinct_values, distinct_invalid = self._parse_text(pd.Series(distinct).astype(str))
            values[unparsed] = distinct_values[codes]
            invalid[unparsed] = distinct_invalid[codes]
        return values, invalid | np.isinf(values)

    def describe_error(self, cell: str) -> str:
        """State why `cell` is invalid, and the remedy."""
        if _FRACTION.fullmatch(cell):
            cause = f"{cell!r} is not a number with the decimal mark {self.decimal!r}"
            return f"{cause}; correct it, or set decimal"
        return f"{cell!r} is not a finite number; correct it, or leave the cell empty"

    def _parse_text(self, text: pd.Series) -> tuple[Floats, Mask]:
        text = text.str.normalize("NFKC").str.strip().str.replace("\u2212", "-")
        is_present = ~text.isin(MISSING).to_numpy()
        thousands = f"[{_OTHER_MARK[self.decimal]} ']"
        pattern = rf"[+-]?[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+(?:[{self.decimal}]\d*)?"
        is_grouped = text.str.fullmatch(pattern)
        # A single 2,617 among numbers like 2.618 is a typo, and must not become 2617.
        if self.is_explicit or not text[is_grouped].str.fullmatch(_AMBIGUOUS_NUMBER).all():
            text = text.mask(is_grouped, text.str.replace(thousands, "", regex=True))
        if self.decimal == ",":
            text = text.str.translate(str.maketrans(_OTHER_MARK))
        values = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float)
        return values, is_present & np.isnan(values)
