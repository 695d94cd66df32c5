"""The curves with their response and covariates, restricted to complete cases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from fsfir.cli.labels import describe_similar_labels
from fsfir.cli.subjects import SubjectData
from fsfir.files.record import Columns
from fsfir.files.text import find_matches, format_count, format_list
from fsfir.utils.arrays import Array

if TYPE_CHECKING:
    from skfda.representation import FData


class Grid(NamedTuple):
    """The sorted points at which a curve was measured, and the name of its argument."""

    points: Array
    argument_name: str | None


@dataclass(frozen=True)
class Dataset:
    """The arguments of `fit` or `predict`, with notes on the rows and columns that were omitted."""

    curves: FData | dict[str, FData]
    identifiers: pd.Index
    response: pd.Series | pd.DataFrame | None
    covariates: pd.DataFrame | None
    notes: list[str]
    grids: dict[str, Grid]  # by curve name
    source: str  # the file names, for messages
    groups: Array | None = None
    offset: Array | None = None

    @property
    def model_arguments(self) -> dict[str, Any]:
        """The keyword arguments that `fit` and `predict` share."""
        if self.offset is None:
            return {"covariates": self.covariates}
        return {"covariates": self.covariates, "offset": self.offset}


def find_absent_columns(columns: Columns, names: Sequence[str]) -> list[str]:
    """Return the `names` that match none of `columns`."""
    return [name for name in names if not find_matches(name, list(columns.table))]


def select_columns(columns: Columns, names: Sequence[str]) -> pd.DataFrame:
    """Return the named columns. A numeric column with an invalid cell raises `ValueError`."""
    headers = list(dict.fromkeys([*columns.table, *columns.parse_errors]))
    for header in (headers[index] for name in names for index in find_matches(name, headers)):
        if header in columns.parse_errors:
            raise ValueError(columns.parse_errors[header])
    return columns.table[list(dict.fromkeys(map(columns.format_label, names)))]


def select_offset(columns: Columns, name: str | None) -> pd.DataFrame:
    """Return a table of the numeric column `name`, or of no column."""
    table = select_columns(columns, [name] if name else [])
    if name and table.dtypes.iloc[0].kind != "f":
        values = format_list(table.iloc[:, 0].unique(), 3)
        raise ValueError(f"{columns.source}: --offset {name!r} must be numeric, not {values}.")
    return table


def select_complete_cases(
    subjects: SubjectData,
    response: pd.DataFrame,
    covariates: pd.DataFrame,
    offset: pd.DataFrame,
    required: pd.DataFrame,
    domain: Sequence[float] | None,
    groups: pd.DataFrame | None = None,
) -> Dataset:
    """Keep the subjects that have visits in `domain`, and a value in every column of `required`."""
    identifiers = subjects.columns.table.index
    source = subjects.columns.source
    notes = subjects.notes
    is_complete = _has_visits_in_domain(subjects, domain)
    if not is_complete.any():
        raise ValueError(f"{source}: no subject has a measurement in the domain {domain}.")
    if not is_complete.all():
        notes.append(
            f"Excluded {format_count((~is_complete).sum(), 'curve')} with no measurement in the "
            f"domain: {format_identifiers(identifiers[~is_complete])}."
        )
    for header, column in required.items():
        is_missing = column.isna().to_numpy() & is_complete
        if is_missing.any():
            notes.append(
                f"Excluded {format_count(is_missing.sum(), 'curve')} with no value of {header!r}: "
                f"{format_identifiers(identifiers[is_missing])}."
            )
            if not pd.api.types.is_numeric_dtype(column):
                notes.append("If NA is a class of the response, add --classes.")
        is_complete &= ~is_missing
        if not is_complete.any():
            raise ValueError(f"{source}: no remaining curve has a value of {header!r}.")
        notes += describe_similar_labels(column)
    return Dataset(
        curves=subjects.to_fdata(is_complete),
        identifiers=identifiers[is_complete],
        response=None if response.empty else response[is_complete].squeeze(axis="columns"),
        covariates=None if covariates.empty else covariates[is_complete],
        notes=notes,
        grids={
            name: Grid(np.unique(measurements.points), measurements.argument_name)
            for name, measurements in subjects.measurements.items()
        },
        source=source,
        offset=None if offset.empty else offset.to_numpy()[is_complete, 0],
        groups=None if groups is None or groups.empty else groups.to_numpy()[is_complete, 0],
    )


def _has_visits_in_domain(subjects: SubjectData, domain: Sequence[float] | None) -> Array:
    """Return a mask of the subjects whose irregular curves all have a point in `domain`."""
    lower, upper = sorted(domain or (-np.inf, np.inf))
    has_visits = np.ones(len(subjects.columns.table), dtype=bool)
    for name, measurements in subjects.measurements.items():
        if measurements.starts is not None:
            is_inside = (lower <= measurements.points) & (measurements.points <= upper)
            by_curve = np.logical_or.reduceat(is_inside, measurements.starts)
            has_visits &= by_curve[subjects.row_indices[name]]
    return has_visits


def format_identifiers(identifiers: pd.Index) -> str:
    """Format identifiers for a note, after their column's name: ``id 's1', 's2'``."""
    return f"{identifiers.name} {format_list(identifiers)}"
