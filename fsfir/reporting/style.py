"""Colors, text formatting and panel layout shared by all reports and figures."""

import textwrap
from html import escape
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fsfir.utils.arrays import Array

PRIMARY_COLOR = "#1f5f99"
ACCENT_COLOR = "#d1561e"
MUTED_COLOR = "#9aa3ab"
PANEL_SIZE = (3.7, 2.9)  # inches
MAX_SCATTER_POINTS = 3000
LINE_WIDTH = 78


class Report:
    """A record that shows its text in a terminal and in a notebook."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"


def wrap_paragraph(text: str, indent: str = "") -> str:
    return textwrap.fill(text, LINE_WIDTH, initial_indent=indent, subsequent_indent=indent)


def format_pvalue(pvalue: float) -> str:
    return "p < 0.0001" if pvalue < 1e-4 else f"p = {pvalue:.2g}"


def escape_mathtext(text: object) -> str:
    """Escape dollar signs, which matplotlib would parse as mathtext."""
    return str(text).replace("$", r"\$")


def wrap_axis_label(text: str) -> str:
    """Wrap a y-axis label to the height of a panel, and escape it."""
    return escape_mathtext(textwrap.fill(text, 28))


def create_figure(rows: float, columns: float) -> Figure:
    """Create an empty figure that has room for so many rows and columns of panels."""
    import matplotlib.pyplot as plt  # imported lazily, because it selects a backend

    size = (PANEL_SIZE[0] * columns + 0.4, PANEL_SIZE[1] * rows + 0.3)
    return plt.figure(figsize=size, layout="constrained")


def create_panels(rows: int, columns: int, fig: Figure | None = None) -> tuple[Figure, Any]:
    """Create a grid of axes on `fig`, or on a new figure if it is None."""
    fig = fig or create_figure(rows, columns)
    axes = fig.subplots(rows, columns, squeeze=False)
    for ax in axes.flat:
        hide_outer_spines(ax)
    return fig, axes


def hide_outer_spines(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)


def set_integer_ticks(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def select_plotted_rows(n: int) -> Array:
    """Return the indices of all n rows, or of a seeded sample of MAX_SCATTER_POINTS."""
    if n <= MAX_SCATTER_POINTS:
        return np.arange(n)
    return np.sort(np.random.default_rng(0).choice(n, MAX_SCATTER_POINTS, replace=False))


def draw_scatter(ax: Axes, x: Array, y: Array, **style: Any) -> None:
    is_dense = len(x) > 400
    style = {
        "color": PRIMARY_COLOR,
        "s": 6 if is_dense else 16,
        "alpha": 0.35 if is_dense else 0.75,
    } | style
    ax.scatter(x, y, linewidths=0, **style)
