"""The data of a formula: a table in which some columns hold curves."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from skfda.representation import FData

from fsfir.curves.containers import CurvesLike
from fsfir.curves.conversion import is_column_of_curves
from fsfir.curves.dask_frames import is_dask_frame
from fsfir.inputs.expressions import Expression, evaluate_expression, list_columns
from fsfir.utils.arrays import Array
from fsfir.utils.frames import to_pandas
from fsfir.utils.validation import as_real_vector, is_default_index


@dataclass(eq=False)
class ModelFormula:
    """What a fit needs, besides its covariate coding, to read new data by its formula."""

    text: str
    curve_columns: list[Hashable]
    offsets: dict[str, Expression]  # by the names of their terms

    def __repr__(self) -> str:
        return f"ModelFormula({self.text!r})"

    def __str__(self) -> str:
        return self.text

    @property
    def offset_columns(self) -> list[Hashable]:
        return list_columns(*self.offsets.values())

    def select_curves(self, columns: Mapping[Hashable, Any]) -> CurvesLike:
        curves: Any = select_columns(columns, self.curve_columns)
        return curves if len(curves) > 1 else curves[self.curve_columns[0]]

    def compute_offset(self, frame: pd.DataFrame) -> Array | None:
        offsets = [
            as_real_vector(evaluate_expression(expression, frame, name), name, frame.index)
            for name, expression in self.offsets.items()
        ]
        return np.sum(offsets, axis=0) if offsets else None


def as_columns(data: Any) -> dict[Hashable, Any]:
    """Split a frame or mapping into its columns, with curves as FData where they are held so.

    The columns of a frame all get the same row labels: the ``sample_names`` of its first curves
    that have any, or else its index.
    """
    if isinstance(data, Mapping):
        if any(map(is_dask_frame, data.values())):  # its row order may differ between passes
            raise TypeError("data cannot hold Dask frames. Compute them, or use a Dask array.")
        return {name: _unwrap_curves(column) for name, column in data.items()}
    frame = to_pandas(data)
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"data must be a DataFrame or a dict, not {type(data).__name__}.")
    if not frame.columns.is_unique:
        repeated_columns = frame.columns[frame.columns.duplicated()].tolist()
        raise ValueError(f"data has the columns {repeated_columns} twice.")
    curves = {name: column.array for name, column in frame.items() if _is_fdata_column(column)}
    sample_names = (fdata.sample_names for fdata in curves.values())
    labels = next((pd.Index(names) for names in sample_names if None not in names), frame.index)
    return {
        name: _label_curves(curves[name], labels) if name in curves else column.set_axis(labels)
        for name, column in frame.items()
    }


def select_columns(columns: Mapping[Hashable, Any], names: Sequence[Hashable]) -> dict[Any, Any]:
    absent_names = [name for name in names if name not in columns]
    if absent_names:
        raise ValueError(f"The data lack the columns {absent_names}, which the formula names.")
    return {name: columns[name] for name in names}


def contains_curves(column: Any) -> bool:
    """Return whether a column of `as_columns` is FData, a matrix, or has a curve in each cell."""
    if isinstance(column, FData) or (isinstance(column, pd.Series) and is_column_of_curves(column)):
        return True
    shape: Sequence[int] = getattr(column, "shape", ())
    return len(shape) > 1 and shape[1] > 1


def _is_fdata_column(column: Any) -> bool:
    return isinstance(column, pd.Series) and isinstance(column.array, FData)


def _unwrap_curves(column: Any) -> Any:
    if not _is_fdata_column(column):
        return column
    fdata = column.array
    return _label_curves(fdata, column.index) if None in fdata.sample_names else fdata


def _label_curves(curves: FData, labels: pd.Index) -> FData:
    return curves if is_default_index(labels) else curves.copy(sample_names=labels.tolist())
