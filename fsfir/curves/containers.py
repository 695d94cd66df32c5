"""The internal representations of a sample of curves."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from skfda.representation import FData

from fsfir.curves.spaces import CurveSpace, GridSpace, JointSpace, Space
from fsfir.utils.arrays import Array
from fsfir.utils.blocks import Rows

CurvesLike: TypeAlias = FData | pd.DataFrame | ArrayLike | Mapping[Hashable, FData]  # user input
SpaceType = TypeVar("SpaceType", bound=Space, covariant=True)


@dataclass(eq=False)
class Curves(Generic[SpaceType]):
    """A row of coordinates for each subject. On a grid, NaN marks a missing value."""

    values: Rows
    space: SpaceType
    labels: pd.Index | None = None

    def __len__(self) -> int:
        return self.values.shape[0]

    def select_rows(self, rows: Array) -> "Curves[SpaceType]":
        labels = None if self.labels is None else self.labels[rows]
        return replace(self, values=self.values[rows], labels=labels)


@dataclass(eq=False)
class IrregularCurves:
    """Curves observed at irregular times, their visits. `space` is the grid for imputation.

    `times` and `values` hold the ``counts[0]`` visits of the first curve, then those of the next.
    """

    counts: Array
    times: Array
    values: Array
    space: GridSpace
    labels: pd.Index | None = None

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def curve_indices(self) -> Array:
        """The row index of each visit's curve."""
        return np.repeat(np.arange(len(self)), self.counts)

    def select_rows(self, rows: Array) -> "IrregularCurves":
        counts = self.counts[rows]
        offsets = (np.cumsum(self.counts) - self.counts)[rows] - (np.cumsum(counts) - counts)
        visits = np.arange(counts.sum()) + np.repeat(offsets, counts)
        labels = None if self.labels is None else self.labels[rows]
        return IrregularCurves(counts, self.times[visits], self.values[visits], self.space, labels)

    @classmethod
    def from_curves(cls, curves: "Part") -> "IrregularCurves":
        """Convert each observed value to a visit."""
        if isinstance(curves, IrregularCurves):
            return curves
        values = curves.space.evaluate(np.asarray(curves.values, dtype=float))
        is_observed = ~np.isnan(values)
        space = curves.space.as_flat_grid()
        times = space.points[is_observed.nonzero()[1]]
        return cls(is_observed.sum(axis=1), times, values[is_observed], space, curves.labels)


Part: TypeAlias = Curves[CurveSpace] | IrregularCurves


@dataclass(eq=False)
class MultivariateCurves:
    """Several curves a subject. The parts have the same row order."""

    parts: list[Part]
    space: JointSpace
    labels: pd.Index | None = None

    def __len__(self) -> int:
        return len(self.parts[0])

    def select_rows(self, rows: Array) -> "MultivariateCurves":
        labels = None if self.labels is None else self.labels[rows]
        return MultivariateCurves(
            [part.select_rows(rows) for part in self.parts], self.space, labels
        )


AnyCurves: TypeAlias = Part | MultivariateCurves


def get_parts(curves: AnyCurves) -> list[Part]:
    return curves.parts if isinstance(curves, MultivariateCurves) else [curves]
