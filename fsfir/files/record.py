"""The results of reading: the curves as plain arrays, and the other columns."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fsfir.files.grid_labels import GridLabels, is_monotone
from fsfir.files.text import Floats, Indices, Mask, find_name, format_count, format_list
from fsfir.utils.caching import cached_attribute

if TYPE_CHECKING:
    from skfda.representation import FDataGrid, FDataIrregular

_MIN_GRID_DENSITY = 0.5  # Curves that fill this proportion of their joint grid are stored on it.


@dataclass(frozen=True)
class Measurements:
    """Values of shape (curves, points, parts) on a grid, or (points, parts) split at `starts`.

    If the points are days, `origin` is the date of day 0.
    """

    points: Floats
    values: Floats
    argument_name: str | None = None
    value_names: tuple[str, ...] | None = None
    starts: Indices | None = None
    origin: pd.Timestamp | None = None

    @property
    def empty_points(self) -> Mask:
        """The grid points at which no curve has a value."""
        on_grid = self.starts is None
        return find_empty_points(self.values) if on_grid else np.zeros(len(self.points), dtype=bool)

    def drop_points(self, dropped: Mask) -> Measurements:
        """Return the curves without the `dropped` grid points."""
        if not dropped.any():
            return self
        return replace(self, points=self.points[~dropped], values=self.values[:, ~dropped])

    def to_fdata(self, names: pd.Index) -> FDataGrid | FDataIrregular:
        """Convert to FData with the sample `names`."""
        # Deferred: importing scikit-fda takes seconds, which would delay errors about the file.
        from skfda.representation import FDataGrid, FDataIrregular

        labels = {
            "argument_names": (self.argument_name,),
            "coordinate_names": self.value_names,
            "sample_names": names.tolist(),
        }
        if self.starts is None:
            return FDataGrid(self.values, self.points, **labels)
        return FDataIrregular(self.starts, self.points, self.values, **labels)


def find_empty_points(values: Floats) -> Mask:
    """Mark the columns with no value, unless there is one curve or fewer than 2 would remain."""
    values = np.atleast_3d(values)
    empty = np.isnan(values[0]).all(axis=1) & (len(values) > 1)
    empty[empty] = np.isnan(values[:, empty]).all(axis=(0, 2))
    return empty & ((~empty).sum() > 1)


def sort_grid_columns(
    grid: GridLabels, values: Floats, source: str
) -> tuple[Measurements, list[str]]:
    """Sort the columns of `values` by `grid`, and average those at equal points. Return notes."""
    points, ranks, counts = np.unique(grid.points, return_inverse=True, return_counts=True)
    steps = np.diff(grid.points)
    notes = []
    if (steps > 0).any() and (steps < 0).any():
        if 2 * (counts > 1).sum() > len(points):
            raise ValueError(
                f"{source}: the grid from {points[0]:g} to {points[-1]:g} is there twice, as if "
                "for two curves; give each a different text before the number, and set prefix."
            )
        notes.append("The grid was not in order, and was sorted.")
    if is_monotone(grid.points):
        values = values if steps[0] > 0 else values[:, ::-1]
    else:
        values = values[:, np.argsort(ranks, kind="stable")]
    if counts.max() > 1:
        starts = np.cumsum(counts) - counts
        observed = ~np.isnan(values)
        sums = np.add.reduceat(np.where(observed, values, 0), starts, axis=1)
        with np.errstate(invalid="ignore"):
            values = sums / np.add.reduceat(observed, starts, axis=1, dtype=int)
        repeated = format_list(points[counts > 1].tolist())
        notes.append(f"Averaged the values at equal grid values: {repeated}.")
    return Measurements(points, values[..., None], grid.name, origin=grid.origin), notes


def build_irregular_measurements(
    curve: Indices, points: Floats, values: Floats, n_curves: int
) -> Measurements:
    """Group rows by their `curve` index: on a grid if it is dense and no point is repeated."""
    cells, grid = pd.factorize(points, sort=True)
    cells += curve * len(grid)
    size = n_curves * len(grid)
    if len(cells) >= _MIN_GRID_DENSITY * size:
        is_filled = np.zeros(size, dtype=bool)
        is_filled[cells] = True
        if np.count_nonzero(is_filled) == len(cells):
            on_grid = np.full((size, values.shape[1]), np.nan)
            for part, column in zip(on_grid.T, values.T, strict=True):  # faster than by rows
                part[cells] = column
            return Measurements(grid, on_grid.reshape(n_curves, len(grid), -1))
    order = np.argsort(cells, kind="stable")
    starts = np.searchsorted(curve[order], np.arange(n_curves))
    return Measurements(points[order], values[order], starts=starts)


@dataclass(frozen=True)
class Columns:
    """The columns that are not the curve. `parse_errors` locates invalid cells in numeric ones."""

    source: str
    table: pd.DataFrame
    parse_errors: dict[str, str]

    def format_label(self, name: str) -> str:
        """Return the file's spelling of the column `name`."""
        labels = list(self.table.columns)
        return labels[find_name(name, labels, self.source)]


@dataclass(frozen=True, repr=False)
class CurveFile:
    """The curves in a file, and its other columns. :func:`read_curves` returns it.

    Attributes
    ----------
    curves : FDataGrid or FDataIrregular
        The curves, with NaN for empty cells.
    table : DataFrame
        The other columns, with a row for each curve, indexed by the identifier.
    notes : list of str
        What was read and what was left out. Printing the record shows them.
    """

    measurements: Measurements
    columns: Columns
    layout: str
    remarks: list[str] = field(default_factory=list)

    @property
    def table(self) -> pd.DataFrame:
        """The other columns."""
        return self.columns.table

    @cached_attribute
    def curves(self) -> FDataGrid | FDataIrregular:
        """The curves."""
        data = self.measurements
        return data.drop_points(data.empty_points).to_fdata(self.table.index)

    @property
    def notes(self) -> list[str]:
        """What was read and what was left out."""
        data = self.measurements
        index = self.table.index
        points = np.unique(data.points[~data.empty_points])
        unit = f" ({data.argument_name})" if data.origin is not None else ""
        notes = [
            f"{self.columns.source}: {format_count(len(index), 'curve')} ({self.layout}) at "
            f"{format_count(len(points), 'point')} from {points[0]:g} to {points[-1]:g}{unit}."
        ]
        if labels := [*([index.name] if index.dtype.kind != "i" else []), *self.table.columns]:
            notes.append(f"Not part of the curve: {format_list(labels, limit=30)}.")
        return notes + _describe_irregularities(data, index) + self.remarks

    def __repr__(self) -> str:
        return "\n".join([*self.notes, *self.columns.parse_errors.values()])


def _describe_irregularities(data: Measurements, names: pd.Index) -> list[str]:
    notes = []
    if data.starts is not None:
        curve = np.searchsorted(data.starts, np.arange(len(data.points)), "right") - 1
        if (repeated := (np.diff(curve) == 0) & (np.diff(data.points) == 0)).any():
            count = format_count(repeated.sum(), "repeated measurement")
            affected = format_list(names[np.unique(curve[1:][repeated])])
            notes.append(f"Kept {count} at the same point, in {names.name} {affected}.")
        return notes
    if empty := data.points[data.empty_points].tolist():
        count = format_count(len(empty), "point")
        notes.append(f"Dropped {count} that no curve has: {format_list(empty)}.")
    if (missing := np.isnan(data.drop_points(data.empty_points).values)).any():
        incomplete = format_list(names[missing.any(axis=(1, 2))])
        notes.append(f"Missing values: {missing.sum():,}, in {names.name} {incomplete}.")
    return notes
