"""Select the curves, their grid and the other columns among the objects of R or MATLAB."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from fsfir.files.grid_labels import MIN_POINTS, GridLabels, find_grid, is_equispaced
from fsfir.files.layout import is_index_a_grid, read_table
from fsfir.files.options import MAX_NESTING_DEPTH, ReadOptions
from fsfir.files.record import CurveFile
from fsfir.files.sheet import Sheet, format_labels
from fsfir.files.text import format_list, is_axis_label, is_sample_prefix, normalize_name
from fsfir.files.wide import read_rows

_MAX_VARIABLE_COLUMNS = 30  # A wider matrix holds other curves, not responses.
_LABEL_VECTOR = re.compile(r"(?i)label|name|head")

Table: TypeAlias = pd.DataFrame | pd.Series
Variables = dict[str, Table]  # by path, such as study/spectra


def read_variables(objects: Mapping[str, object], name: str, options: ReadOptions) -> CurveFile:
    """Read the matrix or frame of curves, and every vector with a value for each curve."""
    variables = dict(_flatten_objects(objects, "", MAX_NESTING_DEPTH + 1))
    _attach_label_vectors(variables)
    path = _select_table(variables, name, options)
    table = variables.pop(path)
    assert isinstance(table, pd.DataFrame)
    if options.value or _has_mixed_columns(table):
        return _read_labeled_table(table, variables, name, options)

    table = _promote_edge_to_grid(table)
    layout = options.layout
    if layout == "auto":
        layout = _detect_orientation(table, path, variables, name, options)
    table = table.T if layout == "columns" else table
    description = f"one in each {layout.removesuffix('s')}"
    axis, grid = _find_grid_vector(table.columns, path, variables, options) or (None, None)
    if options.argument and not axis:
        raise ValueError(
            f"{name}: {options.argument!r} is no vector of {table.shape[1]} grid values; "
            f"there are {_describe_variables(variables)}."
        )
    if not axis and _parse_labels(table.columns):
        result = _read_labeled_table(table, variables, name, replace(options, layout="rows"))
        return replace(result, layout=description)
    if grid is None:
        grid = GridLabels("", "", np.arange(table.shape[1]), np.arange(1.0, table.shape[1] + 1))
    variables.pop(axis or "", None)
    sheet = Sheet.from_frame(_join_vectors(table, variables), name)
    sheet.text_columns = options.text_columns
    grid_note = f"on the grid {axis!r}" if axis else "on 1, 2, ...; set argument to name a grid"
    sheet.notes.append(f"The curves are the {layout} of {path!r}, {grid_note}.")
    grid = replace(grid, indices=grid.indices + len(sheet.labels) - table.shape[1])
    return replace(_restore_row_names(read_rows(sheet, options, grid), table), layout=description)


def _flatten_objects(item: object, path: str, depth: int) -> Iterator[tuple[str, Table]]:
    """Yield every vector, matrix and frame in `item`, with its path."""
    if type(item).__name__ == "MatlabOpaque":
        return
    if isinstance(item, np.ndarray) and item.dtype.names:  # an instance of a MATLAB class
        item = {key: item[key].item() if item.size == 1 else item[key] for key in item.dtype.names}
    if isinstance(item, np.ndarray) and item.dtype == object:
        item = item.ravel().tolist()
    if isinstance(item, list):
        is_vector = all(cell is None or np.isscalar(cell) for cell in item)
        item = pd.Series(item) if is_vector else dict(enumerate(item, start=1))
    if isinstance(item, np.ndarray) and item.dtype.kind in "fiubU":
        array = item.squeeze().astype(item.dtype.newbyteorder("="), copy=False)
        if array.ndim == 3 and array.shape[2] <= _MAX_VARIABLE_COLUMNS:
            item = dict(enumerate(np.moveaxis(array, 2, 0), start=1))
        elif array.ndim in (1, 2):
            item = pd.Series(array) if array.ndim == 1 else pd.DataFrame(array)
    if isinstance(item, Mapping):
        for key, child in item.items() if depth else ():
            yield from _flatten_objects(child, f"{path}/{key}".lstrip("/"), depth - 1)
    elif isinstance(item, Table) and item.size > 1:
        yield path, item


def _attach_label_vectors(variables: Variables) -> None:
    """Label each side of a bare matrix by a text vector of that length in the same structure.

    The vector must be mostly a grid of plain numbers, or be distinct and named as labels.
    """
    candidates = {}
    for path, vector in variables.items():
        if vector.ndim == 1 and pd.api.types.infer_dtype(vector) == "string":
            labels = pd.Index(format_labels(pd.Index(vector)), dtype=object)
            grid = _parse_labels(labels)
            is_mixed_grid = grid and not grid.prefix and len(grid.points) < len(labels)
            if is_mixed_grid or (labels.is_unique and _LABEL_VECTOR.search(path)):
                candidates[path] = labels
    for path, table in list(variables.items()):
        if table.ndim == 1 or not _is_bare_matrix(table):
            continue
        nearby = [p for p in candidates if p.startswith(path[: path.rfind("/") + 1])]
        # For a square matrix, the name of the vector decides its side.
        nearby.sort(key=lambda p: (p.count("/"), not re.search(r"(?i)var|col|head", p)))
        for axis in (1, 0):
            if source := next((p for p in nearby if len(candidates[p]) == table.shape[axis]), None):
                nearby.remove(source)
                table = table.set_axis(candidates[source], axis=axis)
                table.attrs["is_matrix"] = True
                variables[path] = table
                variables.pop(source, None)


def _is_bare_matrix(table: pd.DataFrame) -> bool:
    return all(isinstance(side, pd.RangeIndex) for side in table.axes)


def _has_mixed_columns(table: pd.DataFrame) -> bool:
    """Whether the columns have several roles, as in a CSV file, and do not form one matrix."""
    if not all(dtype.kind in "fiu" for dtype in table.dtypes):
        return True
    if isinstance(table.columns, pd.RangeIndex):
        return False
    if grid := _parse_labels(table.columns):
        return len(grid.points) < table.shape[1]
    if is_axis_label(str(table.columns[0])):
        return True
    has_grid_index = is_index_a_grid(table) and not is_equispaced(table.iloc[:, 0].to_numpy())
    return table.index.dtype.kind == "i" and not (has_grid_index or table.attrs.get("is_matrix"))


def _promote_edge_to_grid(table: pd.DataFrame) -> pd.DataFrame:
    """A bare matrix may have its grid in the first column or the first row."""
    for oriented in (table, table.T) if _is_bare_matrix(table) else ():
        first, second = oriented.iloc[:, :2].to_numpy(dtype=float).T
        if is_equispaced(first) and not is_equispaced(second) and first.min() not in (0, 1):
            curves = pd.DataFrame(oriented.iloc[:, 1:].to_numpy(), first)
            return curves if oriented is table else curves.T
    return table


def _read_labeled_table(
    table: pd.DataFrame, variables: Variables, name: str, options: ReadOptions
) -> CurveFile:
    has_curve_rows = not (options.value or options.argument) and options.layout != "columns"
    is_axis_first = options.layout == "auto" and is_axis_label(str(table.columns[0]))
    if has_curve_rows and _parse_labels(table.columns) and not is_axis_first:
        table = _join_vectors(table, variables)
    return _restore_row_names(read_table(Sheet.from_frame(table, name), options), table)


def _restore_row_names(result: CurveFile, table: pd.DataFrame) -> CurveFile:
    """Use R's integer row names as identifiers, if the table has no others."""
    if result.table.index.dtype.kind == "i" and not isinstance(table.index, pd.RangeIndex):
        names = table.index[result.table.index - 1].map(str)
        result.table.index = pd.Index(names, name="id", dtype=object)
    return result


def _describe_variables(variables: Variables) -> str:
    shapes = [f"{path} ({' x '.join(map(str, v.shape))})" for path, v in variables.items()]
    return format_list(shapes, limit=30).replace("'", "") or "no vectors or matrices"


def _match_paths(name: str, variables: Variables) -> list[str]:
    """Return the path `name`, else those that end in it or contain it. R writes ``a$b``."""

    def normalize_path(path: str) -> str:
        return re.sub(r"[$@.]", "/", f"/{normalize_name(path)}/")

    key = normalize_path(name)
    suffixed = [path for path in variables if normalize_path(path).endswith(key)]
    containing = [path for path in variables if key in normalize_path(path)]
    return [name] if name in variables else suffixed or containing


def _select_table(variables: Variables, name: str, options: ReadOptions) -> str:
    tables = {p: t for p, t in variables.items() if t.ndim == 2 and max(t.shape) >= MIN_POINTS}
    if not tables:
        raise ValueError(
            f"{name} holds no matrix or frame that fsfir reads. Save the curves as a numeric "
            "matrix; MATLAB's table, string and datetime objects are skipped."
        )
    numeric = [p for p, table in tables.items() if any(t.kind in "fiu" for t in table.dtypes)]
    paths = [path for path in numeric if min(tables[path].shape) >= MIN_POINTS] or list(tables)
    if options.variable:
        paths = _match_paths(options.variable, tables)
    elif len(paths) > 1:  # A narrow table that has an excluded column holds the responses.
        excluded = set(map(normalize_name, options.exclude))
        for path in [path for path in paths if tables[path].shape[1] <= _MAX_VARIABLE_COLUMNS]:
            if excluded & set(map(normalize_name, format_labels(tables[path].columns))):
                paths.remove(path)
    if len(paths) != 1:
        raise ValueError(
            f"{name}: set variable to the matrix or frame that holds the curves; "
            f"there are {_describe_variables(variables)}."
        )
    return paths[0]


def _parse_labels(labels: pd.Index) -> GridLabels | None:
    is_default = isinstance(labels, pd.RangeIndex)
    return None if is_default else find_grid(format_labels(labels), min_proportion=0.5)


def _find_grid_vector(
    labels: pd.Index, table_path: str, variables: Variables, options: ReadOptions
) -> tuple[str, GridLabels] | None:
    """Return the `argument` vector, or one named as an axis. The table's structure comes first."""
    if options.argument:
        paths = _match_paths(options.argument, variables)
    elif (label_grid := _parse_labels(labels)) and not label_grid.is_numbering:
        return None
    else:
        excluded = {path for name in options.exclude for path in _match_paths(name, variables)}
        stems = {path: re.sub(r"(/\d+)+$", "", path).rpartition("/")[2] for path in variables}
        paths = [path for path in variables if is_axis_label(stems[path]) and path not in excluded]
    grids = {}
    for path in (path for path in paths if variables[path].shape == (len(labels),)):
        grid = find_grid(format_labels(pd.Index(variables[path])), options.dates, min_proportion=1)
        if grid and (options.argument or grid.is_nearly_ordered):
            grids[path] = grid
    parent = table_path[: table_path.rfind("/") + 1]
    paths = [path for path in grids if path.startswith(parent)] or list(grids)
    if len(paths) > 1:
        raise ValueError(f"Set argument to the grid: one of {format_list(paths)}.")
    return (paths[0], grids[paths[0]]) if paths else None


def _detect_orientation(
    table: pd.DataFrame, path: str, variables: Variables, name: str, options: ReadOptions
) -> str:
    """The side with a grid runs along the curves. Failing that, vectors have one value a curve."""
    sides = {"rows": table.columns, "columns": table.index}
    lengths = {len(vector) for vector in variables.values()}
    grids = {side: grid for side in sides if (grid := _parse_labels(sides[side]))}
    if table.index.dtype.kind == "i" and not is_index_a_grid(table):  # R's integer row names
        grids.pop("columns", None)
    sample_sides = {side for side, grid in grids.items() if is_sample_prefix(grid.prefix)}
    for layouts in (
        {side for side in sides if _find_grid_vector(sides[side], path, variables, options)},
        {side for side, grid in grids.items() if grid.is_ordered and not grid.is_numbering},
        set(sides) - sample_sides if sample_sides else set(),
        {side for side in grids if len(sides[side]) not in lengths},
        {side for side, count in zip(sides, table.shape, strict=True) if count in lengths},
    ):
        if len(layouts) == 1:
            return layouts.pop()
        if layouts and lengths:
            raise ValueError(
                f"{name}: {path!r} may have a curve in each row or column; set layout to rows or "
                f"columns, or argument to the grid. There are {_describe_variables(variables)}."
            )
    return "rows"


def _join_vectors(table: pd.DataFrame, variables: Variables) -> pd.DataFrame:
    """Prepend the vectors and narrow matrices that match the rows of `table`, by name if named."""
    vectors: dict[str, pd.Series] = {}
    for path, other in variables.items():
        if other.ndim == 2 and len(other) != len(table) and other.shape[1] == len(table):
            other = other.T
        is_named = not isinstance(other.index, pd.RangeIndex) and other.index.is_unique
        if is_named and isinstance(table.index, pd.RangeIndex) and len(other) == len(table):
            table = table.set_axis(other.index)
        if is_named and not isinstance(table.index, pd.RangeIndex):
            rows = other.index.astype(str).get_indexer(table.index.astype(str))
            other = (
                other.reset_index(drop=True).reindex(rows) if np.mean(rows >= 0) > 0.5 else other
            )
        if len(other) != len(table) or other.size > _MAX_VARIABLE_COLUMNS * len(table):
            continue
        if isinstance(other, pd.Series):
            vectors[path] = other
            continue
        is_numbered = isinstance(other.columns, pd.RangeIndex)
        for i, (label, column) in enumerate(other.items(), start=1):
            stem = f"{path.rpartition('/')[2]}{i}" if is_numbered else label
            vectors[f"{path}/{stem}"] = column
    stems = [path.rpartition("/")[2] for path in vectors] + format_labels(table.columns)
    columns = {
        stem if stems.count(stem) == 1 and not stem.isdigit() else path: vector.array
        for stem, (path, vector) in zip(stems, vectors.items(), strict=False)
    }
    return pd.concat([pd.DataFrame(columns, table.index), table], axis=1)
