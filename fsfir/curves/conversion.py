"""Conversion of users' inputs to curves. This module dispatches on the input's type."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from skfda import FDataBasis, FDataGrid, FDataIrregular, concatenate
from skfda.representation import FData

from fsfir.curves.arrays import UNEQUAL_LENGTHS_MESSAGE, convert_array
from fsfir.curves.containers import (
    AnyCurves,
    Curves,
    CurvesLike,
    IrregularCurves,
    MultivariateCurves,
)
from fsfir.curves.dask_frames import is_dask_frame
from fsfir.curves.fdata import convert_fdata
from fsfir.curves.frames import convert_dask_frame, convert_frame, convert_xarray
from fsfir.curves.multivariate import combine_parts
from fsfir.curves.periods import apply_period
from fsfir.curves.spaces import JointSpace, Space
from fsfir.utils.frames import to_pandas

FDATA_TYPES = (FDataGrid, FDataBasis, FDataIrregular)


def as_curves(X: CurvesLike, grid: Any = None, period: Any = None) -> AnyCurves:
    """Convert `X` to curves, without copying its values where that can be avoided.

    Parameters
    ----------
    X : FData, DataFrame or array; or a dict or list of these
        Any input in "Curves" in docs/inputs.md.
    grid : array, optional
        The arguments of columns that carry none. A dict or a list if `X` is one.
    period : float, optional
        The length of a periodic domain; see `apply_period`.
    """
    return apply_period(_convert_input(X, grid), period)


def as_aligned_curves(
    X: Any,
    companions: dict[str, Any],
    grid: Any = None,
    period: Any = None,
    fitted_space: Space | None = None,
) -> tuple[AnyCurves, dict[str, Any]]:
    """Convert `X` as `as_curves` does, in the context of a fit.

    `companions` are the other inputs with a row for each subject, by parameter name. Those that are
    columns of the same Dask frame as `X` are computed with it; the others are returned unchanged.
    The length of ``companions["y"]``, or for new curves the `fitted_space`, tells a list of
    subjects from a list of parts.
    """
    if is_dask_frame(X) and X.ndim == 2:
        curves, companions = convert_dask_frame(X, grid, companions)
        return apply_period(curves, period), companions
    if _is_list_of_samples(X) and _is_list_of_subjects(X, companions.get("y"), fitted_space):
        X = _stack_subjects(X)
    if fitted_space is not None and grid is None and isinstance(X, np.ndarray) and X.ndim > 2:
        first_part, *other_parts = fitted_space.parts
        shape = first_part.geometry.shape
        if not other_parts and X.shape[1:] in (shape, (*shape, 1)):  # images for a fit to surfaces
            X = X.reshape(len(X), -1)
    return as_curves(X, grid, period), companions


def _convert_input(X: Any, grid: Any) -> AnyCurves:
    if isinstance(X, Curves | IrregularCurves | MultivariateCurves):
        return X
    if isinstance(X, FDATA_TYPES):
        return convert_fdata(X)
    if issparse(X):
        raise TypeError("Sparse matrices are not supported. Pass X.toarray().")
    if isinstance(X, Mapping) or _is_list_of_samples(X):
        return _convert_collection(X, grid)
    if hasattr(X, "dims") and hasattr(X, "coords"):
        return convert_xarray(X, grid)
    if is_dask_frame(X):
        return convert_dask_frame(X, grid, {})[0] if X.ndim == 2 else as_curves(X.compute(), grid)
    X = to_pandas(X)
    if isinstance(X, pd.Series) and is_column_of_curves(X):
        return replace(as_curves(_unnest_column(X), grid), labels=X.index)
    if isinstance(X, pd.Series) and X.index.nlevels == 2:
        X = X.to_frame(X.name if isinstance(X.name, str) else "value")
    if not isinstance(X, pd.DataFrame):
        return convert_array(X, grid)
    if X.size and any(is_column_of_curves(X.iloc[:, k]) for k in _find_object_columns(X)):
        return _convert_columns_of_curves(X, grid)
    return convert_frame(X, grid)


def _find_object_columns(frame: pd.DataFrame) -> list[int]:
    return [k for k, dtype in enumerate(frame.dtypes) if dtype.kind == "O"]


def _is_list_of_samples(X: Any) -> bool:
    """Whether `X` is a list of FData or of matrices."""
    if not isinstance(X, list | tuple) or not X:
        return False
    return isinstance(X[0], FDATA_TYPES) or len(getattr(X[0], "shape", ())) == 2


def _is_list_of_subjects(X: Any, y: Any, fitted_space: Space | None) -> bool:
    """Whether each item is one subject's FData or (channels, points) array, and not one part."""
    if isinstance(X[0], FDATA_TYPES):
        part_count = 1 if fitted_space is None else len(fitted_space.parts)
        return len(X) > part_count and all(isinstance(x, FData) and len(x) == 1 for x in X)
    if not isinstance(X[0], np.ndarray):
        return False
    if fitted_space is None:
        return hasattr(y, "__len__") and len(y) == len(X) != len(X[0])
    if isinstance(fitted_space, JointSpace) and fitted_space.container != "vector":
        return False
    part_count = len(fitted_space.parts)
    if len(X) == len(X[0]) == part_count > 1:
        raise ValueError(
            f"X is a list of {len(X)} arrays of {len(X)} rows, which may be subjects or channels. "
            "Pass one array of shape (subjects, channels, points)."
        )
    return len(X) != part_count


def _stack_subjects(subjects: Any) -> Any:
    if isinstance(subjects[0], FDATA_TYPES):
        return concatenate(subjects)
    if len({np.shape(subject) for subject in subjects}) > 1:
        raise ValueError(UNEQUAL_LENGTHS_MESSAGE)
    return np.stack(subjects)


def is_column_of_curves(column: pd.Series) -> bool:
    """Whether `column` holds FData, or a vector in each cell."""
    return isinstance(column.array, FData) or (
        len(column) > 0 and isinstance(column.iloc[0], FData | pd.Series | np.ndarray | list)
    )


def _unnest_column(column: pd.Series) -> Any:
    """Return the sample of curves in a column of FData, or with a vector in each cell."""
    if isinstance(column.array, FData):
        return column.array
    cells = list(column)
    if isinstance(cells[0], pd.Series):  # each index is that curve's grid
        return pd.DataFrame(cells).set_axis(column.index)
    return _stack_subjects(cells)


def _convert_columns_of_curves(frame: pd.DataFrame, grids: Any) -> AnyCurves:
    """Convert the form of several curves a subject that scikit-learn can split by rows."""
    if scalar_columns := [
        name for name, column in frame.items() if not is_column_of_curves(column)
    ]:
        raise ValueError(
            f"The columns {scalar_columns[:5]} of X hold no curves. Pass them as covariates."
        )
    parts = {name: _unnest_column(column) for name, column in frame.items()}
    curves = _convert_collection(parts, grids if isinstance(grids, Mapping) else None)
    return replace(curves, labels=frame.index)


def _convert_collection(X: Any, grids: Any) -> MultivariateCurves:
    """Convert a dict or a list of parts. `grids` is a collection of the same type."""
    is_mapping = isinstance(X, Mapping)
    keys = list(X) if is_mapping else list(range(len(X)))
    if not keys:
        raise ValueError("X holds no curves.")
    if grids is not None and (isinstance(grids, Mapping) != is_mapping or len(grids) > len(keys)):
        raise ValueError("With several curves a subject, grid must be a dict or a list like X.")
    grids = {} if grids is None else grids if is_mapping else dict(enumerate(grids))
    parts = []
    for key in keys:
        item = X[key]
        if isinstance(item, np.ndarray | pd.Series) and item.ndim == 1 and item.dtype.kind != "O":
            raise ValueError(f"X[{key!r}] has one value a subject. Give it in covariates= instead.")
        part = as_curves(item, grids.get(key))
        if isinstance(part, MultivariateCurves):
            raise ValueError(f"X[{key!r}] holds several curves a subject. Give each its own entry.")
        parts.append(part)
    if is_mapping:
        return combine_parts(parts, "dict", keys)
    return combine_parts(parts, "list", [None for _ in keys])
