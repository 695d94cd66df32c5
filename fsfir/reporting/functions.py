"""Functions on an interval, a circle or a rectangle: their panels, tables and regions in words."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from fsfir.curves.domains import Axis, Geometry
from fsfir.curves.spaces import Space
from fsfir.reporting.style import ACCENT_COLOR, MUTED_COLOR, escape_mathtext
from fsfir.utils.arrays import Array

MAX_LINE_POINTS = 2000  # about twice the pixels of a panel, as is the next
MAX_SURFACE_POINTS_PER_AXIS = 300
REGION_BAR_HEIGHT = 0.035  # of the panel, as is the next
COUNT_STRIP_HEIGHT = 0.16


def select_plotted_points(values: Array) -> Array:
    """Return the indices of all values, or of the ends and each bin's extremes on a wide grid."""
    if len(values) <= MAX_LINE_POINTS:
        return np.arange(len(values))
    bin_size = -(-2 * len(values) // MAX_LINE_POINTS)
    starts = np.arange(0, len(values), bin_size)
    bins = np.pad(values, (0, -len(values) % bin_size), "edge").reshape(-1, bin_size)
    minima = starts + np.nan_to_num(bins, nan=np.inf).argmin(axis=1)
    maxima = starts + np.nan_to_num(bins, nan=-np.inf).argmax(axis=1)
    return np.unique(np.r_[0, minima, maxima, len(values) - 1])


def draw_line(ax: Axes, axis: Axis, values: Array, **style: Any) -> None:
    plotted = select_plotted_points(values)
    ax.plot(axis.points[plotted], values[plotted], **style)
    ax.set_xlabel(escape_mathtext(axis.name))


def thin_surface(geometry: Geometry, values: Array) -> tuple[Array, Array, Array]:
    """Return the x, y and z of a heat map, whose horizontal axis is the first argument."""
    x_step, y_step = (-(-size // MAX_SURFACE_POINTS_PER_AXIS) for size in geometry.shape)
    x_axis, y_axis = geometry.axes
    image = values.reshape(geometry.shape)[::x_step, ::y_step]
    return x_axis.points[::x_step], y_axis.points[::y_step], image.T


def draw_surface(ax: Axes, geometry: Geometry, values: Array, label: str) -> None:
    """Draw a heat map on a diverging scale that is white at zero."""
    limit = np.nanmax(np.abs(values), initial=1e-300)
    mesh = ax.pcolormesh(
        *thin_surface(geometry, values), cmap="RdBu_r", vmin=-limit, vmax=limit, rasterized=True
    )
    ax.figure.colorbar(mesh, ax=ax, label=label)
    ax.set_xlabel(escape_mathtext(geometry.axes[0].name))
    ax.set_ylabel(escape_mathtext(geometry.axes[1].name))


def split_interval(axis: Axis, start: float, stop: float) -> list[tuple[float, float]]:
    """Return the interval, or its two pieces if it wraps around a periodic axis."""
    if start <= stop:
        return [(start, stop)]
    return [(start, axis.points[-1]), (axis.points[0], stop)]


def _list_cell_extents(axis: Axis, start: float, stop: float) -> list[Array]:
    """Return the pieces of an interval, widened to the edges of their cells in a heat map."""
    positions = np.arange(len(axis.points))
    margins = np.array([-0.5, 0.5])
    return [
        np.interp(np.interp(piece, axis.points, positions) + margins, positions, axis.points)
        for piece in split_interval(axis, start, stop)
    ]


def draw_region(
    ax: Axes, geometry: Geometry, start: Any, stop: Any, sign: int, has_count_strip: bool
) -> None:
    """Outline a rectangle, or mark an interval by a bar above (positive) or below (negative)."""
    if len(geometry.axes) == 2:
        for (left, right), (bottom, top) in product(
            *map(_list_cell_extents, geometry.axes, start, stop)
        ):
            outline = Rectangle((left, bottom), right - left, top - bottom, fill=False, lw=1.3)
            outline.set(edgecolor="black", linestyle="-" if sign > 0 else "--", zorder=3)
            ax.add_patch(outline)
        return
    (axis,) = geometry.axes
    floor = COUNT_STRIP_HEIGHT if has_count_strip else 0.0
    bottom = 1 - REGION_BAR_HEIGHT if sign > 0 else floor
    for left, right in split_interval(axis, start, stop):
        ax.axvspan(left, right, bottom, bottom + REGION_BAR_HEIGHT, color=ACCENT_COLOR, lw=1)
        ax.axvspan(left, right, floor, color=ACCENT_COLOR, alpha=0.07, lw=0)
        if right - left > np.ptp(axis.points) / 7:
            ax.annotate(
                "mean > 0" if sign > 0 else "mean < 0",
                ((left + right) / 2, 0.92 if sign > 0 else floor + 0.07),
                xycoords=ax.get_xaxis_transform(),
                color=ACCENT_COLOR,
                fontsize="x-small",
                ha="center",
                va="center",
            )


def draw_observation_counts(ax: Axes, axis: Axis, counts: Array) -> None:
    """Draw the number of curves observed in a strip under the contents of `ax`."""
    bottom, top = ax.get_ylim()
    ax.set_ylim(top - (top - bottom) / (1 - COUNT_STRIP_HEIGHT), top)
    strip = ax.twinx()
    plotted = select_plotted_points(counts)
    strip.fill_between(axis.points[plotted], counts[plotted], color=MUTED_COLOR, alpha=0.5, lw=0)
    strip.set(ylim=(0, counts.max() / COUNT_STRIP_HEIGHT), yticks=[0, counts.max()])
    strip.set_ylabel("curves observed", loc="bottom", fontsize="x-small")
    strip.tick_params(labelsize="x-small")
    strip.spines[:].set_visible(False)


def format_argument(value: Any) -> str:
    """Format a point of an interval, or the pair of a surface."""
    if np.ndim(value):
        return f"({', '.join(map(format_argument, value))})"
    return f"{value:.3g}" if abs(value) < 1 else f"{value:.5g}"


def describe_region(geometry: Geometry, start: Any, stop: Any) -> str:
    """Return text such as "t in [0.2, 0.4]", with a clause for each axis."""
    limits = zip(geometry.axes, np.atleast_1d(start), np.atleast_1d(stop), strict=True)
    clauses = []
    for axis, first, last in limits:
        clause = f"{axis.name} in [{format_argument(first)}, {format_argument(last)}]"
        clauses.append(f"{clause} (wrapping around)" if first > last else clause)
    return " and ".join(clauses)


def tabulate_by_point(grid: Space, columns: dict[str, Array]) -> pd.DataFrame:
    """Convert (d, points) arrays to a table with a row for each direction and grid point.

    Beside a surface, a curve has no value for the second argument.
    """
    direction_count = len(next(iter(columns.values())))
    argument_names = {tuple(axis.name for axis in part.geometry.axes) for part in grid.parts}
    axis_count = max(map(len, argument_names))
    names = argument_names.pop() if len(argument_names) == 1 else ("s", "t")[-axis_count:]
    points = np.full((axis_count, grid.width), np.nan)
    for part, span in zip(grid.parts, grid.slices, strict=True):
        points[: len(part.geometry.axes), span] = part.points.T
    levels = [np.repeat(np.arange(1, direction_count + 1), grid.width)]
    levels.extend(np.tile(points, direction_count))
    level_names = ["direction", *names]
    if len(grid.parts) > 1:
        part_names = np.repeat(grid.part_names, [part.width for part in grid.parts])
        levels.append(np.tile(part_names, direction_count))
        level_names.append("curve")
    index = pd.MultiIndex.from_arrays(levels, names=level_names)
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
