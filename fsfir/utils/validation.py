"""Validation of plain arrays, with messages that name the cause and the remedy."""

import os
from contextlib import suppress
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import TypeGuard

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fsfir.utils.arrays import Array, format_row_names

CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


def as_real_matrix(array_like: ArrayLike, name: str) -> Array:
    """Convert to a C-ordered float64 array with a row for each observation."""
    values = np.asarray(array_like)
    if np.iscomplexobj(values):
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(
            f"{name} must be a non-empty vector or matrix; its shape is {values.shape}."
        )
    try:
        return np.ascontiguousarray(values.reshape(len(values), -1), dtype=float)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must hold numbers only: {error}") from None


def as_real_vector(array_like: ArrayLike, name: str, labels: pd.Index | None = None) -> Array:
    """Copy to a finite float64 vector."""
    values = np.asarray(array_like)
    if values.ndim != 1:
        raise ValueError(f"{name} must be a vector; its shape is {values.shape}.")
    if values.dtype.kind in "mM":
        raise TypeError(f"{name} holds dates or durations. Convert them to numbers, such as days.")
    if values.dtype == object:
        values = np.where(pd.isna(values), np.nan, values)
    vector = as_real_matrix(values, name)[:, 0].copy()
    require_finite(vector, name, labels)
    return vector


def require_each(
    is_valid: Array, values: Array, requirement: str, labels: pd.Index | None, remedy: str = ""
) -> None:
    """Raise an error that states `requirement`, and the first value that violates it."""
    if is_valid.all():
        return
    invalid_rows = np.flatnonzero(~is_valid)
    message = (
        f"{requirement}, but it is {values[invalid_rows[0]]:.15g} in "
        f"{format_row_names(invalid_rows[:1], labels)}"
    )
    if len(invalid_rows) > 1:
        message += f", and invalid in {len(invalid_rows) - 1:,} more"
    raise ValueError(f"{message}. {remedy}".rstrip())


def require_finite(values: Array, name: str, labels: pd.Index | None = None) -> None:
    if np.isfinite(values).all():
        return
    has_nan = np.isnan(values).any()
    is_invalid = np.isnan(values) if has_nan else np.isinf(values)
    rows = np.flatnonzero(is_invalid.reshape(len(values), -1).any(axis=1))
    cause = "missing (NaN)" if has_nan else "infinite"
    raise ValueError(
        f"{name} is {cause} in {format_row_names(rows, labels)}. "
        "Correct the values, or exclude those rows."
    )


def require_length(length: int, n_rows: int, name: str) -> None:
    if length != n_rows:
        raise ValueError(
            f"The lengths differ: X has {n_rows:,} rows and {name} has {length:,}. "
            "Give one for each curve."
        )


def is_default_index(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def find_row_order(labels: pd.Index, expected_labels: pd.Index, name: str) -> Array | None:
    """Find the permutation that maps `labels` to `expected_labels`; None for the identity."""
    if labels.equals(expected_labels):
        return None
    # A default index 0, 1, ... does not identify rows.
    are_identifiers = not (is_default_index(labels) or is_default_index(expected_labels))
    labels = labels.map(str)
    expected_labels = expected_labels.map(str)
    if labels.equals(expected_labels):
        return None
    if are_identifiers and labels.is_unique and expected_labels.is_unique:
        order = labels.get_indexer(expected_labels)
        if (order >= 0).all():
            return order
    mismatch = int(np.argmax(np.asarray(labels != expected_labels)))
    raise ValueError(
        f"The index of {name} disagrees with the row labels of the other inputs: at position "
        f"{mismatch} it has {labels[mismatch]!r} against {expected_labels[mismatch]!r}. "
        f"Align them with .loc, or pass {name} as an array to pair by position."
    )


def as_weights(sample_weight: ArrayLike | None, n_rows: int) -> Array | None:
    if sample_weight is None:
        return None
    if np.ndim(sample_weight) != 1:
        raise ValueError("sample_weight must be a vector, with one number for each row.")
    weights = as_real_matrix(sample_weight, "sample_weight")[:, 0].copy()
    require_length(len(weights), n_rows, "sample_weight")
    require_finite(weights, "sample_weight")
    if weights.min() < 0 or weights.max() == 0:
        raise ValueError("No sample_weight may be negative, and they may not be all zero.")
    return weights


def is_positive_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def is_proportion(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and 0 < float(value) < 1


def require_integer(value: object, name: str, minimum: int = 1) -> None:
    if not is_positive_integer(value) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")


@cache
def get_memory_limit() -> float:
    """Get the physical or container memory limit in bytes. Windows enforces its limit itself."""
    if not hasattr(os, "sysconf"):
        return np.inf
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # no such cgroup, or "max"
            limits.append(int((CGROUP_DIRECTORY / name).read_text()))
    return min(limits)


def require_memory(n_bytes: float, operation: str, remedy: str) -> None:
    """Raise MemoryError before `operation` allocates more than the memory limit."""
    if n_bytes > get_memory_limit():
        raise MemoryError(
            f"{operation} would need {n_bytes / 2**30:,.1f} GiB, and this machine allows "
            f"{get_memory_limit() / 2**30:,.1f} GiB. {remedy}"
        )
