"""The figure of a reducer."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fsfir.inference.effects import get_effects
from fsfir.inference.fit_statistics import find_nonlinear_covariates
from fsfir.inference.reduction import Reduction
from fsfir.reporting.bands import Bands, PlottedDirections
from fsfir.reporting.link import LinkPanels, Panel
from fsfir.reporting.path import TuningPath
from fsfir.reporting.responses import (
    add_class_legend,
    get_class_color,
    get_color_values,
    make_color_norm,
)
from fsfir.reporting.style import (
    ACCENT_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    create_figure,
    draw_scatter,
    escape_mathtext,
    hide_outer_spines,
    select_plotted_rows,
    set_integer_ticks,
    wrap_axis_label,
)
from fsfir.utils.arrays import Array

MAX_PLOTTED_DIRECTIONS = 4
MAX_PARTS_PER_DIRECTION = 3
MAX_PLOTTED_COVARIATES = 3
MAX_COLUMN_COUNT = 5
SPECTRUM_EIGENVALUE_COUNT = 10
SMALL_PANEL_SCALE = 0.62
DEFAULT_LEVEL = 0.95


def plot_overview(
    title: str, fit: Reduction, bands: Bands | None, eigenvalues: Array, fig: Figure | None
) -> Figure:
    """Draw a row for each direction and its link; then the indices against each other and the
    nonlinear covariates; and last, smaller, the spectrum and the choice of m."""
    directions = PlottedDirections.from_fit(fit)
    if bands is not None and not (
        bands.directions.shape == directions.values.shape
        and np.allclose(bands.directions, directions.values)
    ):
        raise ValueError("These bands belong to another fit. Use this fit's confidence_bands().")
    limits = [] if bands is None else [bands.limits.simultaneous, bands.limits.pointwise]
    regions = None if bands is None else bands.regions
    level = DEFAULT_LEVEL if bands is None else bands.level
    d = len(fit.directions)
    direction_count = min(d, MAX_PLOTTED_DIRECTIONS)
    parts = directions.select_parts(MAX_PARTS_PER_DIRECTION)
    rows = select_plotted_rows(len(fit.scores))

    panels: list[Panel] = []
    for k in range(direction_count):
        draw_direction = partial(directions.draw, direction=k, bands=limits, regions=regions)
        panels += [partial(draw_direction, part=part) for part in parts]
        panels += LinkPanels(fit, k, rows, level).list_panels()
    column_count = len(panels) // direction_count
    if column_count > MAX_COLUMN_COUNT:
        column_count //= 2
    if d > 1:
        panels.append(partial(_draw_index_pair, fit=fit, rows=rows))
    nonlinear_edfs = find_nonlinear_covariates(fit)
    for column in sorted(nonlinear_edfs, key=lambda k: -nonlinear_edfs[k])[:MAX_PLOTTED_COVARIATES]:
        panels.append(partial(_draw_covariate_effect, fit=fit, column=column, level=level))
    path = TuningPath.from_choice(fit.choice)
    small_panels: list[Panel] = [
        partial(_draw_spectrum, eigenvalues=eigenvalues, d=d),
        partial(_draw_variance, fit=fit) if path is None else path.draw,
    ]
    fig = _arrange_panels(panels, small_panels, column_count, fig)

    omissions = []
    if direction_count < d:
        omissions.append(f"the first {direction_count} of {d} directions")
    if len(parts) < len(fit.space.parts):
        omissions.append(f"the {len(parts)} most relevant of {len(fit.space.parts)} curves")
    if len(rows) < len(fit.scores):
        omissions.append(f"{len(rows):,} of {len(fit.scores):,} rows")
    if omissions:
        title += f"\nShown: {', '.join(omissions)}"
    if fit.dependence_found:
        fig.suptitle(title)
    else:
        title += "\nNo dependence found: this direction may be noise"
        fig.suptitle(title, color=ACCENT_COLOR)
    if bands is not None:
        fig.supxlabel(_describe_bands(directions, parts, level), fontsize="x-small", color="0.35")
    return fig


def _describe_bands(directions: PlottedDirections, parts: list[int], level: float) -> str:
    axis_counts = {len(directions.space.parts[part].geometry.axes) for part in parts}
    percent = f"{100 * level:g}%"
    lines = []
    if 1 in axis_counts:
        lines.append(
            f"Directions: {percent} pointwise (dark) and simultaneous (light) bands; bars mark "
            f"the regions. Links: {percent} pointwise bands."
        )
    if 2 in axis_counts:
        lines.append(
            f"Contours: where the {percent} pointwise (dotted) and simultaneous (solid) bands "
            "exclude zero.\nRectangles: the positive (solid) and negative (dashed) regions."
        )
    return "\n".join(lines)


def _arrange_panels(
    panels: list[Panel], small_panels: list[Panel], column_count: int, fig: Figure | None
) -> Figure:
    """Fill a grid by rows. The small panels share its last cell, or else take a short row."""
    row_count, remainder = divmod(len(panels), column_count)
    heights = [1.0] * row_count + [1.0 if remainder else SMALL_PANEL_SCALE]
    fig = fig or create_figure(sum(heights) + 0.1, column_count)
    grid = fig.add_gridspec(len(heights), column_count, height_ratios=heights)
    cells = [grid[position] for position in range(len(panels) + len(small_panels) - 1)]
    if column_count - remainder >= len(small_panels):
        cells.append(grid[len(cells)])
    else:
        stack = cells.pop().subgridspec(len(small_panels), 1)
        cells += [stack[row] for row in range(len(small_panels))]
    for position, (cell, draw_panel) in enumerate(zip(cells, panels + small_panels, strict=True)):
        ax = fig.add_subplot(cell)
        hide_outer_spines(ax)
        draw_panel(ax)
        if position >= len(panels):
            ax.tick_params(which="both", labelsize="x-small")
            ax.title.set_fontsize("small")
            ax.xaxis.label.set_fontsize("x-small")
            ax.yaxis.label.set_fontsize("x-small")
    return fig


def _draw_index_pair(ax: Axes, fit: Reduction, rows: Array) -> None:
    first, second = fit.training_indices[rows, :2].T
    response = fit.observations.response.select_rows(rows)
    if response.classes is not None and response.family != "ordinal":
        draw_scatter(ax, first, second, color=list(map(get_class_color, response.codes)))
        add_class_legend(ax, response.classes, fontsize="x-small", handlelength=1)
    else:
        name, values = get_color_values(response)
        if response.kind == "survival":  # A censored time is no value to color by.
            is_event = response.values[:, 1] > 0
            draw_scatter(ax, first[~is_event], second[~is_event], color=MUTED_COLOR)
            first, second, values = (column[is_event] for column in (first, second, values))
            name += " (gray: censored)"
        if len(values):
            norm = make_color_norm(values)
            draw_scatter(ax, first, second, color=None, c=values, norm=norm, alpha=0.9)
            label = f"level of {name}" if response.family == "ordinal" else name
            ax.figure.colorbar(ax.collections[-1], ax=ax, label=wrap_axis_label(label))
    ax.set(xlabel="index 1", ylabel="index 2", title="Indices")
    ax.locator_params("x", nbins=4)


def _draw_covariate_effect(ax: Axes, fit: Reduction, column: int, level: float) -> None:
    """Draw the effect of an encoded covariate in its own units; of several outputs, the largest."""
    coding = fit.coding
    covariates = fit.observations.covariates
    assert coding is not None
    assert covariates is not None
    effects = get_effects(fit)
    table = effects.evaluate_covariate_effect(column, level)
    output = effects.output_names[0]
    if table.index.nlevels > 1:
        squared_ratios = (table["estimate"] / table["std_error"]) ** 2
        output = str(squared_ratios.fillna(0).groupby(level=0).mean().idxmax())
        table = table.xs(output)
    values = table.index.to_numpy() * coding.scales[column] + coding.centers[column]
    ax.axhline(0, color=MUTED_COLOR, linewidth=0.8)
    ax.fill_between(values, table["lower"], table["upper"], color=ACCENT_COLOR, alpha=0.22, lw=0)
    ax.plot(values, table["estimate"], color=ACCENT_COLOR)
    rug = np.unique(covariates[select_plotted_rows(len(covariates)), column])
    rug = rug * coding.scales[column] + coding.centers[column]
    ax.plot(rug, 0 * rug + 0.02, "|", color=MUTED_COLOR, transform=ax.get_xaxis_transform())
    labels_by_family = {"gaussian": output, "poisson": "log rate", "cox": "log hazard"}
    label = labels_by_family.get(fit.observations.response.family, f"log odds of {output}")
    name = escape_mathtext(coding.list_terms()[0][column])
    ax.set(xlabel=name, ylabel=wrap_axis_label(f"effect on {label}"), title="Covariate effect")


def _draw_spectrum(ax: Axes, eigenvalues: Array, d: int) -> None:
    """The scale is logarithmic unless the operator has a lower rank, as for a few classes."""
    values = eigenvalues[: max(SPECTRUM_EIGENVALUE_COUNT, d + 2)]
    numbers = np.arange(1, len(values) + 1)
    ax.plot(numbers, values, ".-", color=MUTED_COLOR, linewidth=0.8)
    ax.plot(numbers[:d], values[:d], "o", color=PRIMARY_COLOR, markersize=5)
    if 1e-10 * values[0] < values[-1] < values[0] / 10:
        ax.set_yscale("log")
    ax.set(xlabel="rank", ylabel="eigenvalue", title=f"Spectrum (d = {d})")
    set_integer_ticks(ax)


def _draw_variance(ax: Axes, fit: Reduction) -> None:
    m = fit.choice.setting.truncation
    percentages = 100 * np.cumsum(fit.scores.variances[:m]) / fit.scores.total_variance
    ax.plot(np.arange(1, m + 1), percentages, ".-", color=PRIMARY_COLOR)
    ax.set(xlabel="components", ylabel="variance (%)", title=f"Truncation level: m = {m}")
    set_integer_ticks(ax)
