"""Conversion of other libraries' labeled containers to pandas."""

import sys
from typing import Any

import narwhals.stable.v1 as nw
import numpy as np
import pandas as pd


def to_pandas(container: Any) -> Any:
    """Convert a frame or series of another library to pandas, with its labels and names.

    Polars, PyArrow and every other library that narwhals supports are converted; their lazy
    queries are collected. An xarray vector becomes a Series, and an xarray matrix or
    one-dimensional Dataset becomes a DataFrame, labeled by the coordinates.

    Any other object is returned unchanged. That includes Dask collections, xarray matrices that
    are backed by Dask, and xarray arrays of three or more dimensions.
    """
    if isinstance(container, np.ndarray | pd.DataFrame | pd.Series):
        return container
    xarray = sys.modules.get("xarray")
    if xarray is not None and isinstance(container, xarray.DataArray | xarray.Dataset):
        return _convert_xarray(container, isinstance(container, xarray.Dataset))
    if hasattr(container, "__dask_graph__"):
        return container
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow is not None and isinstance(container, pyarrow.Array | pyarrow.RecordBatch):
        return container.to_pandas()  # narwhals wraps only ChunkedArray and Table
    wrapped = nw.from_native(container, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if not isinstance(wrapped, nw.DataFrame | nw.Series):
        return container
    converted = wrapped.to_pandas()
    if isinstance(wrapped, nw.Series):
        converted.name = wrapped.name or None  # an unnamed series has the name ""
    return converted


def _convert_xarray(container: Any, is_dataset: bool) -> Any:
    dimension_count = len(container.dims)
    if is_dataset:
        if dimension_count != 1:
            raise ValueError(
                "An xarray Dataset must have one dimension to serve as a table; this one has "
                f"{list(container.dims)}. Select one of its variables {list(container.data_vars)}."
            )
        return container.to_pandas()[list(container.data_vars)]
    if dimension_count == 1 or (dimension_count == 2 and container.chunks is None):
        return container.to_pandas()
    return container
