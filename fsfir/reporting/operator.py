"""The sample operator, and the test that it is zero."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from skfda import FDataGrid

from fsfir.curves.spaces import CurveSpace, Functions, Space
from fsfir.reporting.functions import MAX_SURFACE_POINTS_PER_AXIS, draw_line, draw_surface
from fsfir.reporting.style import (
    ACCENT_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    Report,
    create_panels,
    escape_mathtext,
    set_integer_ticks,
    wrap_paragraph,
)
from fsfir.utils.arrays import Array

MAX_KERNEL_POINTS = 2048  # the surface then takes 32 MB
MAX_PLOTTED_EIGENVALUES = 10
MAX_PLOTTED_EIGENFUNCTIONS = 3


@dataclass(eq=False, repr=False)
class SampleOperator(Report):
    """The martingale difference divergence operator of a sample of curves."""

    space: Space
    eigenvalues: Array
    coordinates: Array  # of the eigenfunctions

    @property
    def eigenfunctions(self) -> Functions:
        return self.space.to_fdata(self.coordinates)

    @property
    def trace(self) -> float:
        return float(self.eigenvalues.sum())

    @property
    def kernel(self) -> FDataGrid:
        """M(s, t) as a surface, with a coordinate for each pair of curves on the grid of part 0.

        A grid of more than 2,048 points is subsampled. For images, s and t are indices in the
        flattened image.
        """
        return self._evaluate_kernel(self.space.split_parts(self.coordinates), MAX_KERNEL_POINTS)

    def _evaluate_kernel(self, parts: list[tuple[CurveSpace, Array]], max_points: int) -> FDataGrid:
        grid = parts[0][0].as_flat_grid()
        step = -(-len(grid.points) // max_points)
        values = np.dstack(
            [
                part.evaluate(rows)[:, ::step]
                for part, rows in parts
                if np.array_equal(part.points, parts[0][0].points)
            ]
        )
        points = grid.points[::step]
        surface = np.tensordot(values * self.eigenvalues[:, None, None], values, (0, 0))
        surface = surface.transpose(0, 2, 1, 3).reshape(1, len(points), len(points), -1)
        return FDataGrid(surface, (points, points), domain_range=(grid.domain,) * 2)

    def to_frame(self) -> pd.DataFrame:
        """Return each eigenvalue, and its proportion of the trace."""
        columns = {"eigenvalue": self.eigenvalues, "share": self.eigenvalues / self.trace}
        return pd.DataFrame(columns, pd.RangeIndex(1, len(self.eigenvalues) + 1))

    def __str__(self) -> str:
        table = self.to_frame().head().to_string(float_format="{:.4g}".format)
        return f"Martingale difference divergence operator, trace {self.trace:.4g}\n{table}"

    def plot(self, *, fig: Figure | None = None) -> Figure:
        """Draw the kernel, the eigenvalues and the leading eigenfunctions (of part 0).

        For surfaces, the first two eigenfunctions are heat maps and the kernel is omitted.

        Parameters
        ----------
        fig : Figure, optional
            An empty figure to draw on.
        """
        fig, axes = create_panels(1, 3, fig)
        part, coordinates = self.space.split_parts(self.coordinates)[0]
        is_nonzero = self.eigenvalues > 1e-14 * self.eigenvalues[0]
        eigenvalues = self.eigenvalues[is_nonzero][:MAX_PLOTTED_EIGENVALUES]
        functions = part.evaluate(coordinates[: min(MAX_PLOTTED_EIGENFUNCTIONS, len(eigenvalues))])
        if len(part.geometry.axes) == 2:
            spectrum_panel, *surface_panels = axes[0]
            for number, (ax, values) in enumerate(zip(surface_panels, functions, strict=False), 1):
                draw_surface(ax, part.geometry, values, "")
                ax.set_title(f"Eigenfunction {number}")
            for ax in surface_panels[len(functions) :]:
                ax.remove()
        else:
            kernel_panel, spectrum_panel, function_panel = axes[0]
            self._draw_kernel(kernel_panel, part, coordinates)
            function_panel.axhline(0, color=MUTED_COLOR, linewidth=0.8)
            for number, values in enumerate(functions, 1):
                style = {"label": str(number), "zorder": 6 - number}
                draw_line(function_panel, part.geometry.axes[0], values, **style)
            function_panel.set_title("Eigenfunctions")
            function_panel.legend(frameon=False)
        numbers = np.arange(1, len(eigenvalues) + 1)
        spectrum_panel.semilogy(numbers, eigenvalues, "o", color=PRIMARY_COLOR)
        spectrum_panel.set(xlabel="rank", ylabel="eigenvalue", title="Spectrum")
        set_integer_ticks(spectrum_panel)
        return fig

    def _draw_kernel(self, ax: Axes, part: CurveSpace, coordinates: Array) -> None:
        kernel = self._evaluate_kernel([(part, coordinates)], MAX_SURFACE_POINTS_PER_AXIS)
        mesh = ax.pcolormesh(*kernel.grid_points, kernel.data_matrix[0, :, :, 0], rasterized=True)
        ax.figure.colorbar(mesh, ax=ax)
        argument = escape_mathtext(part.argument_name)
        ax.set(xlabel=argument, ylabel=argument, title="Kernel")


@dataclass(eq=False, repr=False)
class IndependenceTest(Report):
    """The `statistic`, its one-sided `pvalue`, and its bootstrap `replicates`."""

    statistic: float
    pvalue: float
    replicates: Array
    sampling: str

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([{"statistic": self.statistic, "pvalue": self.pvalue}])

    def __str__(self) -> str:
        return (
            "Test that the mean curve does not depend on the response\n"
            f"statistic {self.statistic:.4g}, p = {self.pvalue:.3g} "
            f"({len(self.replicates)} wild bootstrap replicates)\n"
            + wrap_paragraph(f"Sampling: {self.sampling}")
        )

    def plot(self, *, fig: Figure | None = None) -> Figure:
        """Draw the statistic against its bootstrap null distribution.

        Parameters
        ----------
        fig : Figure, optional
            An empty figure to draw on.
        """
        fig, axes = create_panels(1, 1, fig)
        ax = axes[0, 0]
        ax.hist(self.replicates, 30, color=MUTED_COLOR, label="null distribution")
        ax.axvline(self.statistic, color=ACCENT_COLOR, label="observed")
        ax.set(xlabel="statistic", ylabel="replicates", title=f"p = {self.pvalue:.3g}")
        ax.legend(frameon=False)
        return fig
