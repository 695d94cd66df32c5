"""A plot of the curves, colored by the response."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure

from fsfir.curves.containers import Curves, CurvesLike, Part, get_parts
from fsfir.inputs.responses import Response, ResponseLike
from fsfir.inputs.sample import as_sample
from fsfir.reporting.functions import draw_line, draw_surface
from fsfir.reporting.responses import (
    add_class_legend,
    format_class_label,
    get_class_color,
    get_color_values,
    make_color_norm,
)
from fsfir.reporting.style import create_panels, escape_mathtext

MAX_PLOTTED_CURVES = 250
MAX_PLOTTED_CHANNELS = 9
MAX_CURVE_PANEL_COLUMNS = 3


def plot_curves(X: CurvesLike, y: ResponseLike, *, fig: Figure | None = None) -> Figure:
    """Draw curves, colored by their response; of many curves, a random 250.

    Of a subject's many curves, the first nine are drawn. Surfaces are drawn as one heat map: the
    mean of those with the upper half of the responses, less that of the others. For classes it is
    the mean of the most distinct class, less that of the others.

    Parameters
    ----------
    X, y
        As in `FSFIR.fit`. Of several response columns, the first gives the color.
    fig : Figure, optional
        An empty figure to draw on.

    Examples
    --------
    >>> import fsfir
    >>> from matplotlib.figure import Figure
    >>> X, y = fsfir.datasets.load_bike_sharing(return_X_y=True)
    >>> len(fsfir.plot_curves(X, y, fig=Figure()).axes[0].lines)
    102
    """
    # Two columns could be a survival time and an event; the first gives the color either way.
    sample = as_sample(X, y, family="gaussian" if np.shape(y)[1:] == (2,) else "auto")
    row_count = len(sample)
    names = sample.curves.space.part_names
    rows = np.random.default_rng(0).permutation(row_count)[:MAX_PLOTTED_CURVES]
    sample = sample.select_rows(np.sort(rows))
    response = sample.response
    parts = get_parts(sample.curves)[:MAX_PLOTTED_CHANNELS]
    column_count = min(len(parts), MAX_CURVE_PANEL_COLUMNS)
    is_new_figure = fig is None
    fig, axes = create_panels(-(-len(parts) // column_count), column_count, fig)
    if is_new_figure:
        fig.set_size_inches(4.2 + 3.6 * column_count, 0.5 + 2.9 * len(axes))
    for ax in axes.flat[len(parts) :]:
        ax.remove()

    response_name, values = get_color_values(response)
    color_scale = ScalarMappable(make_color_norm(values), "viridis")
    has_lines = False
    for ax, part, name in zip(axes.flat, parts, names, strict=False):
        if len(part.space.geometry.axes) == 2:
            _draw_surface_contrast(ax, part, response, escape_mathtext(name))
            continue
        has_lines = True
        if response.classes is None:
            _draw_curves(ax, part, list(color_scale.to_rgba(values)))
        else:
            _draw_curves(ax, part, list(map(get_class_color, values)))
        ax.set_ylabel(escape_mathtext(name))
    label = escape_mathtext(response_name)
    if has_lines and response.classes is None:
        fig.colorbar(color_scale, ax=list(axes.flat[: len(parts)]), label=label)
    elif has_lines and response.classes is not None:
        add_class_legend(fig, response.classes, title=label, loc="outside right upper")

    omissions = []
    if len(sample) < row_count:
        omissions.append(f"{len(sample)} of {row_count:,} curves")
    if len(parts) < len(names):
        omissions.append(f"the first {len(parts)} of {len(names)} channels")
    if omissions:
        fig.suptitle("; ".join(omissions))
    return fig


def _draw_curves(ax: Axes, curves: Part, colors: list) -> None:
    style: dict[str, Any] = {"linewidth": 0.7, "alpha": 0.8}
    (axis,) = curves.space.geometry.axes
    if isinstance(curves, Curves):
        rows = curves.space.evaluate(np.asarray(curves.values, float))
        for row, color in zip(rows, colors, strict=True):
            draw_line(ax, axis, row, color=color, **style)
        return
    boundaries = np.cumsum(curves.counts)[:-1]
    visits = np.split(np.column_stack([curves.times, curves.values]), boundaries)
    for curve_visits, color in zip(visits, colors, strict=True):
        times, values = curve_visits[np.argsort(curve_visits[:, 0])].T
        ax.plot(times, values, marker=".", color=color, **style)
    ax.set_xlabel(escape_mathtext(axis.name))


def _draw_surface_contrast(ax: Axes, surfaces: Part, response: Response, label: str) -> None:
    images = np.ma.masked_invalid(np.asarray(surfaces.values, float))
    name, values = get_color_values(response)
    if response.classes is None or response.family == "ordinal":
        is_upper = np.argsort(np.argsort(values)) >= len(values) // 2
        masks = {f"Upper less lower half of {escape_mathtext(name)}": is_upper}
    else:
        masks = {
            f"{format_class_label(response.classes[code])} less the others": values == code
            for code in np.unique(response.codes)[::-1]
        }
    contrasts = {
        title: (images[mask].mean(axis=0) - images[~mask].mean(axis=0)).filled(np.nan)
        for title, mask in masks.items()
    }
    title = max(contrasts, key=lambda title: np.nansum(contrasts[title] ** 2))
    draw_surface(ax, surfaces.space.geometry, contrasts[title], f"difference in mean {label}")
    ax.set_title(title)
