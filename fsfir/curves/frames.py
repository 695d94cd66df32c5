"""Conversion of labeled inputs to curves: pandas and Dask frames, and xarray arrays."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fsfir.curves.arrays import convert_array, convert_matrix
from fsfir.curves.containers import AnyCurves, Curves
from fsfir.curves.dask_frames import load_in_fixed_order
from fsfir.curves.fdata import convert_measurements
from fsfir.curves.multivariate import combine_parts
from fsfir.curves.spaces import CurveSpace, GridSpace, Names
from fsfir.files.layout import ParsedFrame, parse_frame
from fsfir.files.text import is_axis_label, is_identifier_label
from fsfir.utils.blocks import Rows


def convert_frame(frame: pd.DataFrame, grid: Any) -> AnyCurves:
    """Convert a wide or a long frame. `grid` applies if the column labels are only names."""
    parsed = parse_frame(frame)
    measurements = parsed.measurements
    if measurements is None:
        return _convert_wide_values(_get_numeric_values(frame), parsed, grid, frame.index)
    points = measurements.points
    if not parsed.is_long:
        return convert_matrix(
            measurements.values[..., 0], points, frame.index, parsed.argument_name
        )
    names = [Names(name, measurements.argument_name) for name in measurements.value_names or ()]
    return convert_measurements(
        measurements, (points.min(), points.max()), names, parsed.row_labels
    )


def _get_numeric_values(frame: pd.DataFrame) -> Rows:
    try:
        return frame.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError):
        text_columns = [name for name, dtype in frame.dtypes.items() if dtype.kind not in "fiub"]
        raise ValueError(
            f"Columns {text_columns[:5]} of X do not hold numbers. Drop them, or move them to the "
            "index. A long frame needs its columns in the order identifier, argument, value."
        ) from None


def _convert_wide_values(
    values: Rows, parsed: ParsedFrame, grid: Any, labels: pd.Index | None
) -> Curves[CurveSpace]:
    if parsed.points is not None or grid is not None:
        points = grid if parsed.points is None else parsed.points
        return convert_matrix(values, points, labels, parsed.argument_name)
    curves = convert_matrix(values, None, labels)
    order = parsed.column_order
    if order is None:
        return curves
    assert isinstance(curves.space, GridSpace)
    values = curves.values if (np.diff(order) == 1).all() else curves.values[:, order]
    return Curves(values, replace(curves.space, column_order=order), labels)


def convert_dask_frame(
    frame: Any, grid: Any, companions: dict[str, Any]
) -> tuple[AnyCurves, dict[str, Any]]:
    """Convert a Dask frame, and compute the `companions` that are derived from the same rows.

    A wide frame stays lazy. A long one is loaded, because imputation needs it in memory.
    """
    parsed = parse_frame(frame._meta)
    values, labels, companions = load_in_fixed_order(frame, companions, parsed.needs_values)
    if parsed.needs_values:
        return convert_frame(values, grid), companions
    return _convert_wide_values(values, parsed, grid, labels), companions


def convert_xarray(X: Any, grid: Any) -> AnyCurves:
    """Convert an array with the dimensions (subject, argument) or (subject, channel, argument)."""
    if X.ndim not in (2, 3):
        return convert_array(X.data, grid)
    if X.ndim == 3:
        return _convert_xarray_channels(X, grid)
    if _has_curves_in_columns(X):
        X = X.T
    labels, column_labels = (X.indexes.get(dimension) for dimension in X.dims)
    columns = pd.RangeIndex(X.shape[1]) if column_labels is None else column_labels.to_numpy()
    header = pd.DataFrame(np.empty((0, X.shape[1])), columns=pd.Index(columns, name=X.dims[1]))
    parsed = parse_frame(header)
    if parsed.needs_values:
        return convert_frame(pd.DataFrame(X.to_numpy(), labels, header.columns), grid)
    return _convert_wide_values(X.data, parsed, grid, labels)


def _convert_xarray_channels(X: Any, grid: Any) -> AnyCurves:
    is_argument = [is_axis_label(str(dimension)) for dimension in X.dims[1:]]
    if all(is_argument):
        raise ValueError(
            f"X has two arguments, {X.dims[1]!r} and {X.dims[2]!r}. Pass surfaces as "
            f"FDataGrid(X.values, (X[{X.dims[1]!r}], X[{X.dims[2]!r}]))."
        )
    channel_dimension = X.dims[2] if is_argument[0] or X.shape[2] == 1 else X.dims[1]
    count = X.sizes[channel_dimension]
    parts: list[Any] = [convert_xarray(X.isel({channel_dimension: k}), grid) for k in range(count)]
    if count == 1:
        return parts[0]
    keys = X.indexes.get(channel_dimension)
    if keys is None:
        return combine_parts(parts, "list", [None for _ in parts])
    return combine_parts(parts, "dict", keys.tolist())


def _has_curves_in_columns(X: Any) -> bool:
    """Whether only the first dimension is named as an argument, and the second holds subjects."""
    first, second = X.dims
    if not is_axis_label(str(first)) or is_axis_label(str(second)):
        return False
    if is_identifier_label(str(second).rstrip("s")):
        return True
    if second in X.indexes:
        return parse_frame(pd.DataFrame(columns=X.indexes[second], dtype=float)).points is None
    if first in X.indexes:
        raise ValueError(
            f"X has a coordinate for {first!r} and none for {second!r}. The curves run along the "
            "second dimension: transpose X, or give that dimension a coordinate."
        )
    return False
