"""Conversion of NumPy arrays, memmaps and Dask arrays to curves."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array

from fsfir.curves.containers import AnyCurves, Curves, Part
from fsfir.curves.multivariate import combine_channels
from fsfir.curves.spaces import CurveSpace, GridSpace, Names
from fsfir.curves.surfaces import SurfaceSpace
from fsfir.utils.arrays import Array
from fsfir.utils.blocks import is_dask

UNEQUAL_LENGTHS_MESSAGE = (
    "X holds curves of unequal length, and no arguments that align them. If they start together "
    "and end at different times, pass pandas.DataFrame(list(X)), which pads them with NaN. If each "
    "covers the whole domain, pass [np.interp(np.linspace(0, 1, 100), np.linspace(0, 1, len(x)), "
    "x) for x in X]. Otherwise pass a long frame of identifier, argument and value."
)


def convert_array(X: Any, grid: Any) -> AnyCurves:
    """Convert an (n, points) or (n, channels, points) array.

    With a pair of vectors as `grid`, a three-dimensional array holds surfaces.
    """
    if isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim and X.dtype == object):
        if len({np.shape(row) for row in X}) > 1:
            raise ValueError(UNEQUAL_LENGTHS_MESSAGE)
        X = np.array(list(X))
    dimension_count = getattr(X, "ndim", 2)
    if dimension_count > 3:
        raise ValueError(
            f"X has {dimension_count} dimensions. An array must be (n, points) or (n, channels, "
            "points). Pass surfaces as FDataGrid(X, (first_axis, second_axis))."
        )
    if dimension_count < 3:
        return convert_matrix(X, grid)
    if isinstance(grid, tuple | list) and len(grid) == 2 and np.ndim(grid[0]) == 1:
        return _convert_images(X, grid)
    if X.shape[2] == 1:  # an FDataGrid's data_matrix
        return convert_matrix(X[:, :, 0], grid)
    if not X.shape[1]:
        raise ValueError("X holds no curves.")
    channels: list[Part] = [convert_matrix(X[:, k], grid) for k in range(X.shape[1])]
    return combine_channels(channels)


def convert_matrix(
    X: Any, grid: Any, labels: pd.Index | None = None, argument_name: Hashable = None
) -> Curves[CurveSpace]:
    """Convert rows of values on `grid`, which may be in any order."""
    if is_dask(X) and X.ndim == 2:
        values = as_real_values(X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X)
        values = values.map_blocks(_fill_mask, meta=np.empty((0, 0)))  # any block may have a mask
    else:
        values = check_array(_fill_mask(X), ensure_all_finite=False, input_name="X")
    if grid is None:
        return Curves(values, GridSpace.from_midpoints(values.shape[1]), labels)
    points = np.asarray(grid, dtype=float)
    if points.shape != values.shape[1:]:
        raise ValueError(f"The grid has {points.size} points, but X has {values.shape[1]} columns.")
    order = np.argsort(points)
    points = as_grid_points(points[order])
    names = Names(argument=None if argument_name is None else str(argument_name))
    space = GridSpace(points, (points[0], points[-1]), names)
    if not (np.diff(order) == 1).all():
        space.column_order = order
        is_reversed = (np.diff(order) == -1).all()
        values = values[:, ::-1] if is_reversed else values[:, order]  # a view where possible
    return Curves(values, space, labels)


def _convert_images(X: Any, grids: Any) -> Curves[CurveSpace]:
    axes = list(map(as_grid_points, grids))
    if tuple(map(len, axes)) != X.shape[1:]:
        raise ValueError(
            f"The grid has {len(axes[0])} x {len(axes[1])} points, but the images of X have "
            f"{X.shape[1]} x {X.shape[2]}."
        )
    space = SurfaceSpace([GridSpace(points, (points[0], points[-1])) for points in axes], Names())
    return Curves(convert_matrix(X.reshape(X.shape[0], -1), None).values, space)


def as_real_values(values: Any) -> Any:
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real numbers.")
    return values if values.dtype.kind in "fiub" else values.astype(float)


def as_grid_points(grid: Any) -> Array:
    points = np.array(grid, dtype=float)
    if points.ndim != 1 or not np.isfinite(points).all() or (np.diff(points) <= 0).any():
        raise ValueError(
            "The grid must be finite and in order, with no point repeated. "
            "Sort it, and average repeated measurements."
        )
    return points


def _fill_mask(values: Any) -> Any:
    return np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else values
