"""The response as the color or the vertical axis of a panel."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_hex
from matplotlib.lines import Line2D

from fsfir.inputs.responses import Response
from fsfir.reporting.style import draw_scatter, escape_mathtext
from fsfir.utils.arrays import Array

MAX_RESPONSE_COLUMNS_PLOTTED = 3
MAX_CLASSES_PLOTTED = 12
MAX_LABEL_LENGTH = 20
COLOR_LIMIT_QUANTILES = (0.01, 0.99)  # so that an outlier does not use up the color scale


def format_class_label(label: object) -> str:
    return escape_mathtext(str(label)[:MAX_LABEL_LENGTH])


def get_class_color(code: float) -> str:
    """Return matplotlib's ten default colors, and then their light variants."""
    shade, hue = divmod(int(code) % 20, 10)
    return to_hex(colormaps["tab20"](2 * hue + shade))


def get_color_values(response: Response) -> tuple[str, Array]:
    """Return the name and the values of the first column, or of the mean of a response curve."""
    if response.space is None:
        return response.names[0], response.values[:, 0]
    curves = response.space.evaluate(response.space.apply_gram_sqrt(response.values, -1))
    return f"mean of {response.names[0]}", curves.mean(axis=1)


def make_color_norm(values: Array) -> Normalize:
    lower, upper = np.quantile(values, COLOR_LIMIT_QUANTILES)
    return Normalize(lower, upper) if upper > lower else Normalize(values.min(), values.max())


def add_class_legend(parent: Any, classes: Array, **style: Any) -> None:
    """Add a legend of the first classes to an axes or a figure."""
    labels = classes[:MAX_CLASSES_PLOTTED]
    handles = [Line2D([], [], color=get_class_color(code)) for code in range(len(labels))]
    legend = parent.legend(handles, [""] * len(handles), **style)
    # Set afterwards, since matplotlib before 3.10 hides labels that begin with "_".
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(format_class_label(label))


def draw_response(ax: Axes, index: Array, values: Array, classes: Array | None) -> None:
    """Draw `values` against `index`. Class codes are jittered, colored and labeled."""
    if classes is None:
        draw_scatter(ax, index, values)
        return
    jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
    draw_scatter(ax, index, values + jitter, color=list(map(get_class_color, values)))
    ticks = np.arange(0, len(classes), 1 + (len(classes) - 1) // MAX_CLASSES_PLOTTED)
    ax.set_yticks(ticks, list(map(format_class_label, classes[ticks])))
