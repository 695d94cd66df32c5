"""A guard against a frame of curves that also holds the response."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from fsfir.curves.containers import AnyCurves, Curves, IrregularCurves, MultivariateCurves
from fsfir.utils.arrays import subsample_systematically

SCREENING_ROW_COUNT = 64  # Speed: only columns that match on these rows are compared in full.


def require_response_not_in_curves(X: Any, curves: AnyCurves, y: Any) -> None:
    """Raise a ValueError if a column of the frame `X` is the response `y`.

    `curves` were converted from `X`, and `y` is in their row order. A column of a frame without a
    grid is the response if it has its name or its values; so is a long frame's value column that
    repeats it at every visit.
    """
    if not hasattr(X, "columns"):
        return
    for name in _find_response_columns(X, curves, y):
        raise ValueError(
            f"The column {name!r} of X is the response, and would become a part of the curve. "
            "Drop it from X."
        )


def _find_response_columns(X: Any, curves: AnyCurves, y: Any) -> Iterator[object]:
    if not isinstance(y, pd.Series | pd.DataFrame | np.ndarray | list | tuple) or np.ndim(y) > 2:
        return
    table = pd.DataFrame(y)
    responses = table.select_dtypes(["number", "bool"]).to_numpy(float, na_value=np.nan).T
    if isinstance(curves, MultivariateCurves):
        rows = subsample_systematically(len(curves), SCREENING_ROW_COUNT)
        for name, part in zip(curves.space.part_names, curves.parts, strict=True):
            visits = IrregularCurves.from_curves(part.select_rows(rows))
            if len(np.unique(visits.values)) > 1 and any(
                np.array_equal(visits.values, response[rows][visits.curve_indices])
                for response in responses
            ):
                yield name
    elif isinstance(curves, Curves) and curves.space.has_default_grid:
        columns = pd.Index(getattr(X, "column_names", X.columns))  # PyArrow's `columns` are values
        yield from (name for name in table.columns if isinstance(name, str) and name in columns)
        if curves.space.column_order is not None:
            columns = columns[curves.space.column_order]
        head = np.asarray(curves.values[:SCREENING_ROW_COUNT])
        for response in responses:
            for k in np.flatnonzero((head == response[: len(head), None]).all(axis=0)):
                if np.array_equal(curves.values[:, k], response):
                    yield columns[k]
