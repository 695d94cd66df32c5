"""Load the named objects of R and MATLAB files. Objects that hold no data are skipped."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fsfir.files.options import MAX_NESTING_DEPTH, LimitError, check_count, check_size

R_SUFFIXES = (".rda", ".rdata", ".rds")

# Type codes that rdata cannot parse, with codes of the same layout. The unbound value and the base
# namespace become NULL, a package becomes a namespace, and raw bytes become a string.
_R_TYPE_SUBSTITUTES = {252: 254, 250: 254, 248: 249, 24: 9}
_R_BYTECODE_TYPES = (2, 6, 21, 239, 240, 243, 244)
_R_TIME_UNITS = {"Date": "D", "POSIXct": "s"}


@contextmanager
def _translate_errors(message: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # on unused objects
            yield
    except (LimitError, MemoryError, ImportError):
        raise
    except Exception as error:  # The libraries raise arbitrary exceptions.
        raise ValueError(message) from error


def load_matlab(path: Path) -> dict[str, object]:
    """Load the variables as arrays, dicts for structures, and lists for cell arrays."""
    from scipy.io import loadmat, matlab, whosmat

    load: Any = partial(loadmat, simplify_cells=True)
    sources: list[Any] = [path]
    failure = "is damaged, or is no MATLAB file; save it again."
    with path.open("rb") as file, _translate_errors(f"{path.name} {failure}"):
        major_version = matlab.matfile_version(file)[0]
        if major_version == 1:  # whosmat fails on string, table and datetime, which have no name.
            named = matlab.varmats_from_mat(file)
            sources = [stream for name, stream in named if name not in ("", "None")]
        elif major_version == 2:
            try:
                from pymatreader import read_mat as load
                from pymatreader import whosmat
            except ImportError:
                advice = "needs pymatreader; run: pip install 'fsfir[formats]'"
                raise ImportError(f"{path.name} {advice}") from None
        size = sum(math.prod(shape) for source in sources for _, shape, _ in whosmat(source))
        check_size(8 * size, path.stat().st_size, path.name)
        items = (item for source in sources for item in load(source).items())
        return {name: value for name, value in items if not name.startswith("_")}


def load_r(data: bytes, name: str) -> dict[str, object]:
    """Load the objects as frames, series and dicts, with R's names as their labels."""
    advice = "save the curves alone with saveRDS."  # Decompression has already detected damage.
    with _translate_errors(f"{name} is no R file, or is one that rdata cannot parse; {advice}"):
        parsed = _parse_r(data, name)
        convert = partial(_convert_r_object, encoding=parsed.extra.encoding or "utf-8")
        if data.startswith(b"RD"):
            return _convert_pairlist(parsed.object, partial(convert, depth=MAX_NESTING_DEPTH))
        return {name.rpartition(".")[0]: convert(parsed.object, depth=MAX_NESTING_DEPTH)}


def _parse_r(data: bytes, name: str) -> Any:
    from rdata.parser import DEFAULT_ALTREP_MAP, parse_data
    from rdata.parser._xdr import ParserXDR

    def expand_sequence(kind: bytes, state: Any) -> Any:
        count, start, step = map(int, state.value)  # R stores 1:n in three numbers.
        check_count(count, "rows", name)
        # rdata's values are too few if the sequence decreases.
        return DEFAULT_ALTREP_MAP[kind](state)[0], start + step * np.arange(count)

    class Parser(ParserXDR):
        def parse_R_object(self, *args: Any, **kwargs: Any) -> Any:
            """Rewrite the next object's type in the buffer, if rdata cannot parse that type."""
            if kwargs.get("info_int") in _R_BYTECODE_TYPES:
                return super().parse_R_object(*args, **kwargs)
            offset = self.file.tell() + 3
            with self.file.getbuffer() as buffer:
                buffer[offset] = _R_TYPE_SUBSTITUTES.get(buffer[offset], buffer[offset])
            return super().parse_R_object(*args[:1])  # without the enclosing bytecode's state

    kinds = (b"compact_intseq", b"compact_realseq")
    expanders: Any = {**DEFAULT_ALTREP_MAP, **{k: partial(expand_sequence, k) for k in kinds}}
    content = memoryview(data)[5 if data.startswith(b"RD") else 0 :]
    if content[:2] != b"X\n":  # R's text and native formats
        return parse_data(data, altrep_constructor_dict=expanders)
    return Parser(content[2:], expand_altrep=True, altrep_constructor_dict=expanders).parse_all()


def _convert_pairlist(node: Any, convert: Callable[[Any], Any]) -> dict[str, Any]:
    items = {}
    while node is not None and node.value is not None:
        symbol = node.tag.referenced_object or node.tag
        items[symbol.value.value.decode(errors="replace")] = convert(node.value[0])
        node = node.value[1]
    return items


def _convert_r_object(node: Any, encoding: str, depth: int) -> Any:
    """Convert vectors, arrays, lists, frames and S4 objects. Anything else becomes None."""
    from rdata.conversion import convert_char

    kind = node.info.type.name
    if kind not in ("LGL", "INT", "REAL", "STR", "VEC", "S4") or depth < -2:
        return None
    convert = partial(_convert_r_object, encoding=encoding, depth=depth - 1)
    attributes = _convert_pairlist(node.attributes, convert)
    classes = list(attributes.get("class", ()))
    if kind == "S4" or (kind == "INT" and classes == ["table"]):  # Counts of levels are skipped.
        return attributes if kind == "S4" else None
    if kind == "VEC":
        names = attributes.get("names", range(1, len(node.value) + 1))
        items = dict(zip(_deduplicate_names(names), map(convert, node.value), strict=True))
        return _build_frame(items, attributes["row.names"]) if "data.frame" in classes else items
    if kind == "STR":
        texts = [convert_char(item, default_encoding=encoding) for item in node.value]
        values: Any = np.array(texts, dtype=object)
    else:
        is_masked = np.ma.is_masked(node.value)
        values = node.value.astype(float).filled(np.nan) if is_masked else np.array(node.value)
    if "factor" in classes:
        levels = np.array([None, *attributes["levels"]], dtype=object)
        values = levels[np.nan_to_num(values).astype(int)]
    for class_name in _R_TIME_UNITS.keys() & classes:
        values = pd.to_datetime(values, unit=_R_TIME_UNITS[class_name])
        if time_zone := next(iter(attributes.get("tzone", ())), ""):
            with suppress(KeyError):  # R treats an unknown zone as UTC too.
                values = values.tz_localize("UTC").tz_convert(time_zone)
    shape = tuple(attributes.get("dim", [len(values)]))
    labels = list((attributes.get("dimnames") or {}).values()) or [attributes.get("names")]
    return _build_array(values, shape, (labels + [None] * len(shape))[: len(shape)])


def _deduplicate_names(names: Any) -> list[str]:
    """Replace each blank or repeated name by its position, so that no list element is lost."""
    is_repeated = pd.Index(names).duplicated()
    return [str(i + 1 if is_repeated[i] or not name else name) for i, name in enumerate(names)]


def _build_array(values: Any, shape: tuple[int, ...], labels: list[Any]) -> Any:
    """Return a series, a frame, or a dict with a frame for each layer of the third dimension."""
    indices = [None if side is None else pd.Index(side.to_numpy(), dtype=object) for side in labels]
    if sum(size > 1 for size in shape) < 2:
        return pd.Series(values, indices[int(np.argmax(shape))] if len(values) else None)
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    array = np.reshape(np.asarray(values), shape, order="F").squeeze()
    rows, columns, *layers = (indices[axis] for axis in axes)
    if array.ndim != 3:
        return pd.DataFrame(array, rows, columns) if array.ndim == 2 else None
    names = range(1, array.shape[2] + 1) if layers[0] is None else layers[0]
    return {str(name): pd.DataFrame(array[..., i], rows, columns) for i, name in enumerate(names)}


def _build_frame(columns: dict[str, Any], row_names: pd.Series) -> object:
    """Return a frame, or a dict if a column is a matrix, which pandas cannot hold."""
    is_automatic = row_names.isna().any() or row_names.tolist() == [*range(1, len(row_names) + 1)]
    for label, column in columns.items():
        if isinstance(column, pd.Series | pd.DataFrame):
            index = pd.RangeIndex(len(column)) if is_automatic else pd.Index(row_names.to_numpy())
            columns[label] = column.set_axis(index)
    columns = {label: column for label, column in columns.items() if hasattr(column, "ndim")}
    return pd.DataFrame(columns) if all(c.ndim == 1 for c in columns.values()) else columns
