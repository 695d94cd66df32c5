"""Right-censored survival times as a response."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fsfir.inputs.alignment import RowAlignment
from fsfir.inputs.responses import Response
from fsfir.utils.arrays import Array
from fsfir.utils.frames import to_pandas
from fsfir.utils.validation import as_real_vector, require_each


def make_survival_response(time: ArrayLike, event: ArrayLike) -> Array:
    """Combine follow-up times and event indicators into a response for Cox's model.

    Parameters
    ----------
    time : array of shape (n,)
        The time of the event or of censoring, at least 0.
    event : array of shape (n,)
        True or 1 where the event was observed, False or 0 where the time is censored. If both
        arguments have row labels, `event` is aligned to `time`.

    Returns
    -------
    ndarray of shape (n,)
        A structured array with the fields ``event`` (bool) and ``time`` (float), as in
        scikit-survival. It has no row labels, so a fit pairs it with the curves by position.

    Examples
    --------
    >>> from fsfir import make_survival_response
    >>> make_survival_response([5, 8.5], [1, 0])["event"]
    array([ True, False])
    """
    time_shape = np.shape(to_pandas(time))
    event_shape = np.shape(to_pandas(event))
    if not time_shape or time_shape[:1] != event_shape[:1]:
        raise ValueError(
            "time and event must be vectors of the same length; their shapes are "
            f"{time_shape} and {event_shape}."
        )
    alignment = RowAlignment(time_shape[0], None)
    time = alignment.align_rows(time, "time")
    event = alignment.align_rows(event, "event")
    values = _as_survival_columns(time, event, ["time", "event"], alignment.labels)
    response = np.empty(len(values), [("event", bool), ("time", float)])
    response["time"], response["event"] = values.T
    return response


def is_structured_array(y: object) -> bool:
    return isinstance(y, np.ndarray) and y.dtype.names is not None


def convert_structured_array(y: Array, labels: pd.Index | None) -> Response:
    """Convert an array with one boolean field and one numeric field, in either order."""
    fields = y.dtype.names or ()
    event_fields = [name for name in fields if y.dtype[name].kind == "b"]
    time_fields = [name for name in fields if y.dtype[name].kind in "fium"]
    if y.ndim != 1 or len(fields) != 2 or len(event_fields) != 1 or len(time_fields) != 1:
        raise ValueError(
            "A structured y must be a vector with one boolean field (the event) and one numeric "
            f"field (the time); it has the shape {y.shape} and the fields {y.dtype}. "
            "Use fsfir.make_survival_response(time, event)."
        )
    names = time_fields + event_fields
    values = _as_survival_columns(y[names[0]], y[names[1]], names, labels)
    return Response("survival", values, names)


def convert_survival_table(y: Any, labels: pd.Index | None) -> Response:
    """Convert the columns (time, event), or (event, time) if only the first is binary."""
    if y.ndim != 2 or y.shape[1] != 2:
        raise ValueError(
            f"family='cox' needs y with the two columns (time, event); its shape is {y.shape}. "
            "Use fsfir.make_survival_response(time, event)."
        )
    table = pd.DataFrame(y)
    is_reversed = table.isin([0, 1]).all().tolist() == [True, False]
    if is_reversed:
        table = table.iloc[:, ::-1]
    names = list(map(str, table.columns)) if isinstance(y, pd.DataFrame) else ["time", "event"]
    values = _as_survival_columns(table.iloc[:, 0], table.iloc[:, 1], names, labels)
    return Response("survival", values, names)


def resembles_survival_table(values: Array) -> bool:
    """Return whether `values` is a 0/1 column and a non-negative column that is not 0/1."""
    if values.shape[1] != 2 or values.min() < 0:
        return False
    return bool(np.isin(values, (0, 1)).all(axis=0).sum() == 1)


def compute_martingale_residuals(
    values: Array, weights: Array | None, offset: Array | None
) -> Array:
    r"""Compute the martingale residuals of Cox's model with an offset and no other term.

    .. math:: M_i = d_i - e^{o_i} \sum_{j: t_j \le t_i} w_j d_j / \sum_{k: t_k \ge t_j} w_k e^{o_k}

    The sum is Breslow's estimator of the cumulative baseline hazard, which without an offset is the
    Nelson-Aalen estimator. `values` has the columns (t, d).
    """
    times, events = values.T
    weights = np.ones(len(times)) if weights is None else weights
    risks = np.ones(len(times)) if offset is None else np.exp(offset - offset.max())
    time_ranks = np.unique(times, return_inverse=True)[1]
    risk_set_sums = np.bincount(time_ranks, weights * risks)[::-1].cumsum()[::-1]
    cumulative_hazard = np.cumsum(np.bincount(time_ranks, weights * events) / risk_set_sums)
    return events - risks * cumulative_hazard[time_ranks]


def _as_survival_columns(time: Any, event: Any, names: list[str], labels: pd.Index | None) -> Array:
    time_name, event_name = (
        role if name == role else f"{role} ({name!r})"
        for role, name in zip(("time", "event"), names, strict=True)
    )
    times = as_real_vector(time, time_name, labels)
    events = as_real_vector(event, event_name, labels)
    require_each(times >= 0, times, f"{time_name} cannot be negative", labels)
    require_each(
        np.isin(events, (0, 1)),
        events,
        f"{event_name} must be 1 or True for an event, and 0 or False for a censored time",
        labels,
        remedy="Convert other codes by a comparison, such as status == 2.",
    )
    return np.column_stack([times, events])
