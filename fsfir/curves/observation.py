"""Where incomplete curves were observed.

An imputed tail depends on the time at which its curve ended, which may depend on the response. A
fit uses these records to separate that dependence from dependence on the observed values.
"""

from dataclasses import dataclass

import numpy as np

from fsfir.curves.containers import IrregularCurves, Part
from fsfir.curves.domains import compute_positions, find_nearest_indices
from fsfir.curves.spaces import CurveSpace
from fsfir.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class ObservationPattern:
    """The observed points of one part of a sample, before imputation."""

    counts: Array  # (points,): the number of curves observed at or near each grid point
    spans: Array  # (curves, 2): each curve's first and last observed position, in [0, 1]

    @classmethod
    def from_curves(cls, curves: Part, space: CurveSpace, is_sparse: bool) -> "ObservationPattern":
        """Summarize `curves` on the grid of `space`. A surface has no ends: its span is [0, 1].

        A sparse curve is observed near a point if it has a visit within half the median interval
        between consecutive visits. Any other curve needs a value at its nearest grid point. This
        rule is specific to fsfir; see "Curves that end early" in docs/inputs.md.
        """
        points = space.as_flat_grid().points
        if is_sparse or isinstance(curves, IrregularCurves):
            visits = IrregularCurves.from_curves(curves)
            times = visits.times[np.lexsort((visits.times, visits.curve_indices))]
            first_visits = np.cumsum(visits.counts) - visits.counts
            end_times = times[np.column_stack([first_visits, first_visits + visits.counts - 1])]
            counts = _count_curves_near_points(times, first_visits, points)
        else:
            grid = curves.space.as_flat_grid().points
            is_observed = ~np.isnan(curves.space.evaluate(curves.values))
            last_columns = len(grid) - 1 - is_observed[:, ::-1].argmax(axis=1)
            end_times = grid[np.column_stack([is_observed.argmax(axis=1), last_columns])]
            counts = is_observed.sum(axis=0)[find_nearest_indices(points, grid)]
        if len(space.geometry.axes) > 1:
            return cls(counts, np.tile([0.0, 1.0], (len(curves), 1)))
        return cls(counts, np.interp(end_times, points, compute_positions(points)))


def _count_curves_near_points(times: Array, first_visits: Array, points: Array) -> Array:
    """`times` increase within each curve, and `first_visits` index each curve's first one."""
    intervals = np.delete(np.diff(times), first_visits[1:] - 1)
    intervals = intervals[intervals > 0]
    radius = np.median(intervals) / 2 if len(intervals) else 0.0
    # A visit covers the points from `starts` to before `stops`, and at least its nearest one.
    nearest = find_nearest_indices(times, points)
    starts = np.minimum(np.searchsorted(points, times - radius), nearest)
    stops = np.maximum(np.searchsorted(points, times + radius, "right"), nearest + 1)
    previous_stops = np.roll(stops, 1)
    previous_stops[first_visits] = 0
    starts = np.maximum(starts, previous_stops)  # so that a curve counts once at each point
    size = len(points) + 1
    return np.cumsum(np.bincount(starts, minlength=size) - np.bincount(stops, minlength=size))[:-1]
