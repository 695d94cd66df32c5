"""The reading options, and the size limits that protect memory from corrupt files."""

import bz2
import gzip
import io
import lzma
import zlib
from dataclasses import dataclass
from typing import IO, Any

MAX_BYTES = 2 * 10**9
MAX_COUNTS = {"cells": 200_000_000, "rows": 20_000_000, "columns": 250_000, "files": 100_000}
MAX_NESTING_DEPTH = 5  # of R lists and MATLAB structures
_MAX_INPUT_COMPRESSION_RATIO = 100  # Measurements compress by a factor of about 5.
_MIN_SIZE_LIMIT = 50 * 10**6  # Smaller contents may have any compression ratio.

_CODECS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip, b"BZh": bz2, b"\xfd7z": lzma}
_CHOICES = {
    "layout": ("auto", "rows", "columns", "long"),
    "header": (None, True, False),
    "decimal": (None, ".", ","),
    "dates": (None, "dmy", "mdy"),
    "time_origin": (None, "curve", "calendar"),
}


@dataclass(frozen=True)
class ReadOptions:
    """The parameters of :func:`fsfir.read_curves`, which documents them."""

    layout: str = "auto"
    identifier: str | None = None
    argument: str | None = None
    value: tuple[str, ...] = ()
    prefix: str | None = None
    exclude: tuple[str, ...] = ()
    text_columns: tuple[str, ...] = ()
    header: bool | None = None
    sheet: str | None = None
    variable: str | None = None
    decimal: str | None = None
    dates: str | None = None
    time_origin: str | None = None
    encoding: str = "utf-8-sig"
    all_text: bool = False  # for a table of responses, where any column may be the identifier

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {value!r}.")

    @property
    def required_columns(self) -> list[str]:
        """The columns that the header must have."""
        return [name for name in (self.identifier, self.argument, *self.value) if name]


class LimitError(ValueError):
    """A size limit was exceeded. Readers must not report this as a damaged file."""


def check_count(count: int, unit: str, source: str) -> None:
    """Raise LimitError if `count` cells, rows, columns or files exceed their limit."""
    if count > MAX_COUNTS[unit]:
        raise LimitError(
            f"{source} has {count:,} {unit}, and the limit is {MAX_COUNTS[unit]:,}; "
            "split it, or load it yourself and pass an array."
        )


def check_size(content_size: int, file_size: int, source: str) -> None:
    """Raise LimitError if `content_size` bytes are too many for a file of `file_size` bytes."""
    if content_size > (limit := _compute_size_limit(file_size)):
        raise LimitError(
            f"{source} holds more than {limit // 10**6:,} MB, the limit for a file of its size; "
            "save the curves alone and uncompressed, or load them yourself and pass an array."
        )


def _compute_size_limit(file_size: int) -> int:
    return min(MAX_BYTES, max(_MIN_SIZE_LIMIT, _MAX_INPUT_COMPRESSION_RATIO * file_size))


def read_decompressed(file: IO[bytes], source: str) -> bytes:
    """Read `file`, and decompress gzip, bzip2 or xz once a seek has measured the size."""
    codec = _CODECS.get(file.read(3))
    file_size = file.seek(0, io.SEEK_END)
    file.seek(0)
    if codec is None:
        return file.read()
    try:
        with codec.open(file) as stream:
            check_size(stream.seek(_compute_size_limit(file_size) + 1), file_size, source)
            stream.seek(0)
            return stream.read()
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{source} is damaged ({error}); save it again.") from None
