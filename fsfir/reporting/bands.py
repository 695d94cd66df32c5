"""Bands and regions for the true directions, and the test of a region."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fsfir.curves.domains import Geometry
from fsfir.curves.spaces import Functions, Space
from fsfir.inference.fit_statistics import rank_parts
from fsfir.inference.posterior_summary import BandLimits
from fsfir.inference.reduction import Reduction
from fsfir.reporting.functions import (
    describe_region,
    draw_line,
    draw_observation_counts,
    draw_region,
    draw_surface,
    select_plotted_points,
    tabulate_by_point,
    thin_surface,
)
from fsfir.reporting.style import (
    MUTED_COLOR,
    PRIMARY_COLOR,
    Report,
    create_panels,
    escape_mathtext,
    format_pvalue,
    wrap_axis_label,
    wrap_paragraph,
)
from fsfir.utils.arrays import Array

MAX_LISTED_SUBINTERVALS = 6
MAX_PLOTTED_PARTS = 4


@dataclass(eq=False)
class PlottedDirections:
    """The values of a fit's directions on its grid, and what their panels show beside them."""

    space: Space
    values: Array  # (d, points)
    observation_counts: list[Array | None]  # for each part; None if its curves are complete
    part_ranking: Array  # the most relevant part first

    @classmethod
    def from_fit(cls, fit: Reduction) -> "PlottedDirections":
        patterns = fit.fpca_pipeline.observation_patterns
        counts = [None if pattern is None else pattern.counts for pattern in patterns]
        return cls(fit.space.as_grid(), fit.space.evaluate(fit.directions), counts, rank_parts(fit))

    def select_parts(self, count: int) -> list[int]:
        """Return the `count` most relevant parts, in their original order."""
        return sorted(self.part_ranking[:count].tolist())

    def draw(
        self,
        ax: Axes,
        direction: int,
        part: int,
        bands: list[tuple[Array, Array]],
        regions: pd.DataFrame | None,
    ) -> None:
        """Draw one part of a direction, with (d, points) `bands` and its rows of `regions`.

        On a surface, each band is a contour around the points at which it excludes zero.
        """
        geometry = self.space.parts[part].geometry
        columns = self.space.slices[part]
        values = self.values[direction, columns]
        limits = [(lower[direction, columns], upper[direction, columns]) for lower, upper in bands]
        counts = self.observation_counts[part]
        name = self.space.part_names[part]
        label = wrap_axis_label("weight" if name == "curve" else f"weight on {name}")
        title = f"Direction {direction + 1}"
        ax.set_title(escape_mathtext(f"{title}: {name[:20]}" if self.space.parts[1:] else title))
        if len(geometry.axes) == 2:
            draw_surface(ax, geometry, values, label)
            for (lower, upper), style in zip(limits, ("solid", "dotted"), strict=False):
                x, y, margins = thin_surface(geometry, np.maximum(lower, -upper))
                if margins.min() < 0 < margins.max():
                    ax.contour(x, y, margins, [0], colors="0.3", linewidths=0.8, linestyles=style)
        else:
            (axis,) = geometry.axes
            for lower, upper in limits:
                plotted = np.union1d(select_plotted_points(lower), select_plotted_points(upper))
                band = axis.points[plotted], lower[plotted], upper[plotted]
                ax.fill_between(*band, color=PRIMARY_COLOR, alpha=0.17, lw=0)
            ax.axhline(0, color=MUTED_COLOR, linewidth=0.8)
            draw_line(ax, axis, values, color=PRIMARY_COLOR)
            ax.set_ylabel(label)
            ax.margins(y=0.12)
            if counts is not None:
                draw_observation_counts(ax, axis, counts)
        if regions is not None:
            for region in select_regions(regions, self.space, direction, part).itertuples():
                draw_region(
                    ax, geometry, region.start, region.stop, region.sign, counts is not None
                )


def select_regions(regions: pd.DataFrame, space: Space, direction: int, part: int) -> Any:
    """Return the rows of `regions` on one part of one direction, both numbered from zero."""
    is_selected = regions["direction"] == direction + 1
    if "curve" in regions:
        is_selected &= regions["curve"] == space.part_names[part]
    return regions[is_selected]


@dataclass(eq=False, repr=False)
class Bands(Report):
    """A simultaneous or pointwise band, `lower` to `upper`, for each true direction; and its
    `regions`."""

    plotted_directions: PlottedDirections
    limits: BandLimits
    level: float
    simultaneous: bool
    dependence_found: bool

    @property
    def space(self) -> Space:
        return self.plotted_directions.space

    @property
    def directions(self) -> Array:
        """The (d, points) values of the fitted directions."""
        return self.plotted_directions.values

    @property
    def regions(self) -> pd.DataFrame:
        return self.limits.regions

    @property
    def _band(self) -> tuple[Array, Array]:
        return self.limits.simultaneous if self.simultaneous else self.limits.pointwise

    @property
    def lower_values(self) -> Array:
        return self._band[0]

    @property
    def upper_values(self) -> Array:
        return self._band[1]

    @property
    def lower(self) -> Functions:
        return self.space.to_fdata(self.lower_values)

    @property
    def upper(self) -> Functions:
        return self.space.to_fdata(self.upper_values)

    @property
    def _title(self) -> str:
        return f"{100 * self.level:g}% {'simultaneous' if self.simultaneous else 'pointwise'} bands"

    def to_frame(self) -> pd.DataFrame:
        """Return ``estimate``, ``lower`` and ``upper``, with a row for each direction and point."""
        columns = {
            "estimate": self.directions,
            "lower": self.lower_values,
            "upper": self.upper_values,
        }
        return tabulate_by_point(self.space, columns)

    def get_region_signs(self) -> Array:
        """Return the sign of the region that each point lies in, or 0, as a (d, points) array."""
        signs = np.zeros(self.directions.shape, dtype=int)
        for part, (space, part_signs) in enumerate(self.space.split_parts(signs)):
            for direction, direction_signs in enumerate(part_signs):
                for row in select_regions(self.regions, self.space, direction, part).itertuples():
                    direction_signs[space.geometry.select_points(row.start, row.stop)] = row.sign
        return signs

    def __str__(self) -> str:
        lines = [f"{self._title} for the true directions."]
        if not self.dependence_found:
            lines.append("No dependence was found, so they contain zero everywhere.")
        part_count = len(self.space.parts)
        for direction in range(len(self.directions)):
            omitted_count = 0
            for part, name in enumerate(self.space.part_names):
                sentences = self._describe_part(direction, part)
                if not sentences and part_count > MAX_PLOTTED_PARTS:
                    omitted_count += 1
                    continue
                qualifier = f" ({name})" if part_count > 1 else ""
                text = " ".join(sentences) or "The band contains zero everywhere."
                lines.append(f"Direction {direction + 1}{qualifier}: {text}")
            if omitted_count:
                lines.append(
                    f"Direction {direction + 1}: The band contains zero everywhere on "
                    f"{omitted_count} of the {part_count} curves."
                )
        return "\n".join(map(wrap_paragraph, lines))

    def _describe_part(self, direction: int, part: int) -> list[str]:
        geometry = self.space.parts[part].geometry
        columns = self.space.slices[part]
        masks = {
            "positive": self.lower_values[direction, columns] > 0,
            "negative": self.upper_values[direction, columns] < 0,
        }
        sentences = [
            f"The band is {sign} {_describe_points(geometry, mask)}."
            for sign, mask in masks.items()
            if mask.any()
        ]
        for row in select_regions(self.regions, self.space, direction, part).itertuples():
            sign = "positive" if row.sign > 0 else "negative"
            region = describe_region(geometry, row.start, row.stop)
            sentences.append(f"The mean weight is {sign} for {region}.")
        return sentences

    def plot(self, *, fig: Figure | None = None) -> Figure:
        """Draw each direction with its band and its regions; of many curves, the most relevant.

        Parameters
        ----------
        fig : Figure, optional
            An empty figure to draw on.
        """
        parts = self.plotted_directions.select_parts(MAX_PLOTTED_PARTS)
        shape = len(self.directions), len(parts)
        fig, axes = create_panels(*(shape if len(parts) > 1 else shape[::-1]), fig)
        for ax, (direction, column) in zip(axes.flat, np.ndindex(shape), strict=True):
            self.plotted_directions.draw(ax, direction, parts[column], [self._band], self.regions)
        title = self._title
        if len(parts) < len(self.space.parts):
            title += f" (the {len(parts)} most relevant of {len(self.space.parts)} curves)"
        fig.suptitle(title)
        return fig


def _describe_points(geometry: Geometry, is_selected: Array) -> str:
    """Describe the selected points by their subintervals, or on a surface by their number."""
    if len(geometry.axes) == 2:
        return f"at {is_selected.sum():,} of {len(is_selected):,} points"
    (axis,) = geometry.axes
    runs = np.flatnonzero(np.diff(is_selected, prepend=False, append=False)).reshape(-1, 2)
    if axis.period is not None and len(runs) > 1 and is_selected[0] and is_selected[-1]:
        runs[-1, 1] = runs[0, 1]
        runs = runs[1:]
    subintervals = [
        describe_region(geometry, axis.points[start], axis.points[stop - 1])
        for start, stop in runs[:MAX_LISTED_SUBINTERVALS]
    ]
    if len(runs) > len(subintervals):
        subintervals.append(f"and {len(runs) - len(subintervals):,} more subintervals")
    return f"for {', '.join(subintervals)}"


@dataclass(eq=False, repr=False)
class RegionTest(Report):
    """The `statistic`, whose mean is about 1 where the weight is zero, and its `pvalue`."""

    region_description: str
    statistic: float
    pvalue: float

    @classmethod
    def from_region(
        cls, space: Space, part: int, start: Any, stop: Any, statistic: float, pvalue: float
    ) -> "RegionTest":
        description = describe_region(space.parts[part].geometry, start, stop)
        if len(space.parts) > 1:
            description += f" of {space.part_names[part]}"
        return cls(description, statistic, pvalue)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([{"statistic": self.statistic, "pvalue": self.pvalue}])

    def __str__(self) -> str:
        hypothesis = f"Test that the weight is zero for {self.region_description}, given the rest"
        result = f"statistic {self.statistic:.3g}, {format_pvalue(self.pvalue)}"
        return f"{wrap_paragraph(hypothesis)}\n{result}"
