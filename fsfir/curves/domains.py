"""The geometry of a function's domain: its axes, and the windows and regions on them.

Priors, regions and plots read a `Geometry`, so they need not know whether the domain is an
interval, a circle or a rectangle.
"""

from dataclasses import dataclass
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from fsfir.utils.arrays import Array
from fsfir.utils.caching import cached_attribute

# The widths of the candidate windows and the step between their starts, as proportions of an axis,
# by the number of axes. Rectangles are coarser, because their number is the square of that of the
# intervals; their full width finds a ridge.
WINDOW_WIDTHS = {1: (1 / 2, 1 / 4, 1 / 8, 1 / 16), 2: (1, 1 / 2, 1 / 4, 1 / 8)}
WINDOW_STEPS = {1: 1 / 32, 2: 1 / 16}
POSITION_TOLERANCE = 1e-9  # Numerical: rounding error must not move a point out of an interval.


def compute_positions(points: Array) -> Array:
    """Map increasing `points` to [0, 1], halfway between their own scale and that of their ranks.

    Where a grid is dense, as after a dose, its user expects detail. This rule is specific to fsfir;
    see "Domains" in docs/inputs.md.
    """
    return ((points - points[0]) / (np.ptp(points) or 1) + np.linspace(0, 1, len(points))) / 2


def find_nearest_indices(arguments: Array, points: Array) -> Array:
    """Return for each of `arguments` the index of the nearest of the increasing `points`."""
    return np.interp(arguments, points, np.arange(len(points))).round().astype(int)


@dataclass(frozen=True, eq=False)
class Axis:
    """One argument of a function. On a periodic axis, `points` span at most one `period`."""

    points: Array
    name: str
    period: float | None = None

    @cached_attribute
    def positions(self) -> Array:
        """The points on [0, 1]; on a periodic axis, their phases in [0, 1) from the first point.

        A last point that is one period after the first has the phase 0 too.
        """
        if self.period is None:
            return compute_positions(self.points)
        phases = (self.points - self.points[0]) / self.period
        return np.where(phases < 1 - POSITION_TOLERANCE, phases, 0.0)

    def list_intervals(self, widths: tuple[float, ...], step: float) -> list[range]:
        """List distinct ranges of point indices. One that wraps around runs past the last index."""
        size = len(self.points)
        if self.period is None:
            positions = self.positions
        else:
            phases = (self.points - self.points[0]) / self.period
            positions = np.append(phases, phases + 1)
        intervals = []
        for width in widths:
            last_start = 1 - (width if self.period is None or width == 1 else step)
            for start in np.arange(0, last_start + POSITION_TOLERANCE, step):
                first = int(np.searchsorted(positions, start - POSITION_TOLERANCE))
                stop = int(np.searchsorted(positions, start + width + POSITION_TOLERANCE, "right"))
                if stop > first:
                    intervals.append(range(first % size, first % size + min(stop - first, size)))
        return list(dict.fromkeys(intervals))

    def list_equivalent_intervals(self, interval: range) -> list[range]:
        """List `interval` and, on a periodic axis, its copies one period earlier and later."""
        size = len(self.points)
        shifts = [0] if self.period is None else [0, -size, size]
        return [range(interval.start + shift, interval.stop + shift) for shift in shifts]

    def select_points(self, start: Any, stop: Any) -> Array:
        """Return a mask of the points from `start` to `stop`, ends included."""
        points = self.points
        extent = f"the curves' {self.name} runs from {points[0]:g} to {points[-1]:g}"
        if not (isinstance(start, Real) and isinstance(stop, Real)):
            raise TypeError(f"start and stop must be numbers: {extent}.")
        start = float(start)
        stop = float(stop)
        if self.period is None:
            is_inside = (points >= start) & (points <= stop)
        else:
            tolerance = POSITION_TOLERANCE * self.period
            length = stop - start if stop >= start else stop - start + self.period
            with np.errstate(invalid="ignore"):
                is_inside = (points - start + tolerance) % self.period <= length + 2 * tolerance
        if not is_inside.any():
            order = ", its lower end first" if self.period is None else ""
            raise ValueError(
                f"No point lies from {start:g} to {stop:g}; {extent}. Give a wider interval{order}."
            )
        margin = self.period or np.ptp(points) or np.inf
        if min(start, stop) < points[0] - margin or max(start, stop) > points[-1] + margin:
            raise ValueError(
                f"{start:g} to {stop:g} goes far past the ends: {extent}. Use those units."
            )
        return is_inside


@dataclass(frozen=True)
class Window:
    """An interval or a rectangle of grid points: a range of point indices on each axis."""

    axes: tuple[Axis, ...]
    intervals: tuple[range, ...]

    @property
    def indices(self) -> Array:
        """The indices of its points in the flattened grid."""
        ranges = [np.arange(interval.start, interval.stop) for interval in self.intervals]
        shape = tuple(len(axis.points) for axis in self.axes)
        return np.ravel_multi_index(np.ix_(*ranges), shape, mode="wrap").ravel()

    @property
    def start(self) -> float | tuple[float, ...]:
        """The argument of its first point, in the form that `Geometry.select_points` takes."""
        return self._get_corner(0)

    @property
    def stop(self) -> float | tuple[float, ...]:
        """The argument of its last point, which is below `start` if it wraps around."""
        return self._get_corner(-1)

    def _get_corner(self, end: int) -> float | tuple[float, ...]:
        corner = tuple(
            float(axis.points[interval[end] % len(axis.points)])
            for axis, interval in zip(self.axes, self.intervals, strict=True)
        )
        return corner[0] if len(corner) == 1 else corner

    def overlaps(self, other: "Window") -> bool:
        """Whether the windows share more than a boundary, or one contains the other."""
        return all(
            any(
                min(left.stop, copy.stop) - max(left.start, copy.start)
                >= min(2, len(left), len(copy))
                for copy in axis.list_equivalent_intervals(right)
            )
            for axis, left, right in zip(self.axes, self.intervals, other.intervals, strict=True)
        )

    def merge(self, other: "Window") -> "Window | None":
        """Return the union of adjacent or overlapping windows, if they differ on one axis only."""
        differing = [k for k in range(len(self.axes)) if self.intervals[k] != other.intervals[k]]
        if len(differing) != 1:
            return None if differing else self
        (k,) = differing
        interval = self.intervals[k]
        size = len(self.axes[k].points)
        for copy in self.axes[k].list_equivalent_intervals(other.intervals[k]):
            if copy.start <= interval.stop and interval.start <= copy.stop:
                first = min(interval.start, copy.start)
                length = max(interval.stop, copy.stop) - first
                union = (
                    range(size) if length >= size else range(first % size, first % size + length)
                )
                return Window(self.axes, (*self.intervals[:k], union, *self.intervals[k + 1 :]))
        return None


@dataclass(frozen=True, eq=False)
class Geometry:
    """One axis for a curve, two for a surface. The grid is their product, flattened in C order."""

    axes: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.points) for axis in self.axes)

    def list_windows(self) -> list[Window]:
        """List the candidate windows for regions, the widest first."""
        widths = WINDOW_WIDTHS[len(self.axes)]
        step = WINDOW_STEPS[len(self.axes)]
        intervals_by_axis = [axis.list_intervals(widths, step) for axis in self.axes]
        return [Window(self.axes, intervals) for intervals in product(*intervals_by_axis)]

    def select_points(self, start: Any, stop: Any) -> Array:
        """Return a mask of the flattened grid from `start` to `stop`, ends included.

        On a periodic axis, `start` > `stop` wraps around. For a surface, `start` and `stop` are
        opposite corners of a rectangle, each a pair of arguments.
        """
        if len(self.axes) == 1:
            return self.axes[0].select_points(start, stop)
        if np.shape(start) != (2,) or np.shape(stop) != (2,):
            names = ", ".join(axis.name for axis in self.axes)
            raise TypeError(
                f"For a surface, start and stop must be pairs ({names}): the lower and the upper "
                "corner of a rectangle."
            )
        return np.outer(*map(Axis.select_points, self.axes, start, stop)).ravel()
