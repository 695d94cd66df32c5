"""The container format: a zip file of one JSON document and the ``.npy`` arrays that it names."""

import io
import json
import math
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import IO, Any, TypeAlias
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from fsfir.utils.arrays import Array
from fsfir.utils.validation import require_memory

Json: TypeAlias = Any  # parsed JSON, whose type is unknown until it is validated

FORMAT_NAME = "fsfir model"
FORMAT_VERSION = 3
DOCUMENT_NAME = "fsfir.json"
ARRAY_DTYPE_KINDS = "biufUSMm"  # booleans, numbers, strings and times, which need no pickle

# `save` does not compress, but a user may recompress the file.
MAX_COMPRESSION_RATIO = 100
# Parsed JSON takes far more memory than its text, so the document has a lower limit. Each label
# in it comes with a row of scores, which does not compress.
MAX_DOCUMENT_TO_FILE_RATIO = 20

_ZIP_LOCAL_HEADER_SIZE = 30  # bytes before the first member's name
_MAX_CAUSE_LENGTH = 300  # characters of an exception's message that are quoted
_CORRUPTION_ERRORS = (
    *(BadZipFile, EOFError, OSError, RuntimeError, zlib.error),
    *(ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError),
)


class ModelFileError(ValueError):
    """The file is not a model file, has a newer format, is truncated or is damaged."""


def encode_archive(records: list[Json], arrays: Mapping[str, Array]) -> bytes:
    """Build the zip file. It has no timestamps, so equal models give equal bytes."""
    document = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        "writer": version("fsfir"),
        "records": records,
    }
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as zip_file:
        zip_file.writestr(ZipInfo(DOCUMENT_NAME), json.dumps(document, allow_nan=False))
        for name, array in arrays.items():
            with zip_file.open(ZipInfo(name), "w", force_zip64=array.nbytes > 2**30) as member:
                npy.write_array(member, array, (1, 0), allow_pickle=False)
    return buffer.getvalue()


def has_model_signature(file: IO[bytes]) -> bool:
    """Test whether the first zip member is the JSON document. This works on a truncated file."""
    file.seek(0)
    header = file.read(_ZIP_LOCAL_HEADER_SIZE + len(DOCUMENT_NAME))
    return header[:2] == b"PK" and header[_ZIP_LOCAL_HEADER_SIZE:] == DOCUMENT_NAME.encode()


@dataclass(frozen=True)
class Archive:
    """An open model file, whose records are parsed but not yet validated."""

    zip_file: ZipFile
    version: int
    records: list[Json]
    file_size: int
    uncompressed_size: int

    def read_array(self, name: str, dtype: str, shape: list[int]) -> Array:
        """Read a member, after checking its header and length against `dtype` and `shape`."""
        with self.zip_file.open(name) as member:
            npy.read_magic(member)
            header_shape, _, header_dtype = npy.read_array_header_1_0(member)
            if header_dtype.kind not in ARRAY_DTYPE_KINDS or not header_dtype.itemsize:
                raise ValueError(f"{name} has the unsupported dtype {header_dtype}")
            expected_size = member.tell() + math.prod(header_shape) * header_dtype.itemsize
            if (
                (header_dtype.str, list(header_shape)) != (dtype, shape)
                or expected_size != self.zip_file.getinfo(name).file_size
                or max(shape, default=0) > self.uncompressed_size
            ):
                raise ValueError(f"{name} does not match its declared dtype {dtype}, shape {shape}")
            member.seek(0)
            array = npy.read_array(member, allow_pickle=False)
        return np.asarray(array, array.dtype.newbyteorder("="))


@contextmanager
def open_archive(file: IO[bytes], file_name: str) -> Iterator[Archive]:
    """Open a model file. Exceptions from the ``with`` block become `ModelFileError` too."""
    try:
        with _open_zip(file, file_name) as zip_file:
            file_size = file.seek(0, io.SEEK_END)
            uncompressed_size = _check_uncompressed_size(zip_file, file_size, file_name)
            document = _read_document(zip_file, file_size)
            format_version = _check_format_version(document, file_name)
            records = document["records"]
            yield Archive(zip_file, format_version, records, file_size, uncompressed_size)
    except ModelFileError:
        raise
    except _CORRUPTION_ERRORS as error:
        cause = str(error).rstrip(".")[:_MAX_CAUSE_LENGTH] or type(error).__name__
        raise ModelFileError(f"{file_name} is damaged: {cause}. Use another copy.") from error


def _open_zip(file: IO[bytes], file_name: str) -> ZipFile:
    has_signature = has_model_signature(file)
    try:
        zip_file = ZipFile(file)
    except BadZipFile:
        if has_signature:
            raise ModelFileError(
                f"{file_name} is truncated, or its zip directory is damaged. Copy it again."
            ) from None
        raise _make_file_type_error(file_name) from None
    if not has_signature and DOCUMENT_NAME not in zip_file.namelist():
        raise _make_file_type_error(file_name)
    return zip_file


def _check_uncompressed_size(zip_file: ZipFile, file_size: int, file_name: str) -> int:
    """Return the total size of the members, if it is plausible and fits in memory."""
    members = zip_file.infolist()
    total_size = sum(member.file_size for member in members)
    require_memory(total_size, f"The arrays in {file_name}", "Load it on a larger machine.")
    if total_size > MAX_COMPRESSION_RATIO * file_size:
        raise ValueError(f"its {file_size:,} bytes would decompress to {total_size:,}")
    if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
        raise ValueError("a member uses a compression method other than deflate")
    return total_size


def _read_document(zip_file: ZipFile, file_size: int) -> Json:
    """Parse the JSON document, if the memory for that is proportionate to `file_size`."""
    document_size = zip_file.getinfo(DOCUMENT_NAME).file_size
    if document_size > MAX_DOCUMENT_TO_FILE_RATIO * file_size:
        raise ValueError(f"its {file_size:,} bytes would decompress to {document_size:,} of JSON")
    with zip_file.open(DOCUMENT_NAME) as member:
        text = member.read(document_size)
    # Every value but the root follows one of these, and takes up to about 100 bytes in Python.
    value_count = sum(text.count(delimiter) for delimiter in (b",", b":", b"[", b"{"))
    if value_count > file_size:
        raise ValueError(f"its {file_size:,} bytes would decompress to {value_count:,} JSON values")
    return json.loads(text)


def _check_format_version(document: Json, file_name: str) -> int:
    """Return the document's format version, if this release can read it."""
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise _make_file_type_error(file_name)
    format_version = document.get("version")
    if type(format_version) is not int or format_version < 1:
        raise ValueError("it states no format version")
    if format_version > FORMAT_VERSION:
        raise ModelFileError(
            f"{file_name} is in format {format_version}, which is newer than this fsfir reads "
            f"(up to {FORMAT_VERSION}). Upgrade fsfir."
        )
    return format_version


def _make_file_type_error(file_name: str) -> ModelFileError:
    return ModelFileError(
        f"{file_name} is not an fsfir model. Pass a file that fsfir.save or `fsfir fit --save` "
        "wrote."
    )
