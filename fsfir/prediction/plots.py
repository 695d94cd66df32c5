"""The figure of a predictor."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fsfir.inputs.responses import Response
from fsfir.prediction.held_out import HeldOutPredictions
from fsfir.prediction.model import StackedModel, TrainingRows
from fsfir.prediction.summary import describe_lack_of_skill
from fsfir.reporting.responses import (
    MAX_CLASSES_PLOTTED,
    MAX_RESPONSE_COLUMNS_PLOTTED,
    draw_response,
)
from fsfir.reporting.style import (
    ACCENT_COLOR,
    MUTED_COLOR,
    PRIMARY_COLOR,
    create_panels,
    draw_scatter,
    escape_mathtext,
    select_plotted_rows,
    wrap_axis_label,
)
from fsfir.utils.arrays import Array

_MAX_PARTS_PLOTTED = 4
_ERROR_QUANTILES = {"Good": 0.1, "Typical": 0.5, "Poor": 0.9}  # of the response curves plotted


@dataclass(frozen=True)
class _PlottedRows:
    response: Response
    indices: Array
    fitted_values: Array


def plot_predictor(
    title: str, model: StackedModel, training: TrainingRows, fig: Figure | None
) -> Figure:
    response = training.response
    if not model.is_interpretable:
        return _plot_lack_of_skill(title, model, fig)
    rows = select_plotted_rows(len(training.fitted_rows))
    indices = model.reduction.training_indices[rows, :2]
    rows = training.fitted_rows[rows]
    plotted = _PlottedRows(response.select_rows(rows), indices, training.fitted_values[rows])
    if response.classes is not None:
        fig, axes = create_panels(2, 3, fig)
        _draw_classes(axes[0, 0], plotted)
        if model.held_out.is_estimable:
            _draw_calibration(axes[0, 1], model.held_out)
            _draw_confusion_matrix(axes[0, 2], model.held_out)
        else:
            axes[0, 1].text(
                0, 0.5, "The accuracy cannot be estimated:\nmost classes have one curve."
            )
            for ax in axes[0, 1:]:
                ax.set_axis_off()
    else:
        n_rows = min(len(response.names), MAX_RESPONSE_COLUMNS_PLOTTED)
        if response.space is not None:
            n_rows += 1
        fig, axes = create_panels(n_rows + 1, indices.shape[1] + 1, fig)
        _draw_numeric_response(axes, plotted, model.held_out)
    if response.space is not None:
        _draw_response_curves(_subdivide_row(axes[1], 3), model.held_out, training)
    _draw_importance(axes[-1], model)
    fig.suptitle(title)
    return fig


def _plot_lack_of_skill(title: str, model: StackedModel, fig: Figure | None) -> Figure:
    """Draw only the held-out predictions, since the indices and the importance are noise."""
    fig, axes = create_panels(1, 2, fig)
    held_out = model.held_out
    if held_out.response.classes is not None:
        _draw_confusion_matrix(axes[0, 1], held_out)
    else:
        name, observed, predicted = next(_list_held_out_columns(held_out))
        _draw_held_out(axes[0, 1], name, observed, predicted)
    message = textwrap.fill(describe_lack_of_skill(model).capitalize() + ".", 28)
    axes[0, 0].text(0.5, 0.5, message, ha="center", va="center")
    axes[0, 0].set_axis_off()
    fig.suptitle(title)
    return fig


def _subdivide_row(row: Array, n_panels: int, sharey: bool = True) -> list[Axes]:
    """Replace a row of the grid by `n_panels` panels."""
    subplot_spec = row[0].get_subplotspec()
    cells = subplot_spec.get_gridspec()[subplot_spec.rowspan.start, :].subgridspec(1, n_panels)
    for ax in row:
        ax.remove()
    axes = list(cells.subplots(sharey=sharey, squeeze=False)[0])
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def _draw_importance(row: Array, model: StackedModel) -> None:
    """Draw a panel for each of the most important parts."""
    space = model.reduction.space.as_grid()
    parts = space.split_parts(model.importance)
    peaks = np.array([importance.max() for _, importance in parts])
    indices = np.sort(np.argsort(-peaks, kind="stable")[:_MAX_PARTS_PLOTTED])
    for ax, index in zip(_subdivide_row(row, len(indices), sharey=False), indices, strict=True):
        part, importance = parts[index]
        axis, *other_axes = part.geometry.axes
        name = "Importance for prediction" if len(parts) == 1 else space.part_names[index]
        ax.set(xlabel=escape_mathtext(axis.name), title=escape_mathtext(name))
        if other_axes:
            image = importance.reshape(part.geometry.shape).T
            mesh = ax.pcolormesh(axis.points, other_axes[0].points, image, vmin=0, vmax=1)
            ax.figure.colorbar(mesh, ax=ax, label="importance")
            ax.set_ylabel(escape_mathtext(other_axes[0].name))
        else:
            ax.fill_between(axis.points, importance, color=PRIMARY_COLOR, alpha=0.25, linewidth=0)
            ax.plot(axis.points, importance, color=PRIMARY_COLOR)
            ax.set(ylim=(0, 1.05), ylabel="importance" if index == indices[0] else "")


def _draw_response_curves(
    axes: list[Axes], held_out: HeldOutPredictions, training: TrainingRows
) -> None:
    response = held_out.response
    assert response.space is not None
    part = response.space.parts[0]
    order = np.argsort(((response.values - held_out.predictions) ** 2).sum(axis=1))
    for ax, (name, quantile) in zip(axes, _ERROR_QUANTILES.items(), strict=True):
        index = order[int(quantile * len(order))]
        pair = np.array([response.values[index], held_out.predictions[index]])
        observed, predicted = held_out.to_columns(pair)
        ax.plot(part.points, observed, color=MUTED_COLOR, label="observed")
        ax.plot(part.points, predicted, color=ACCENT_COLOR, label="held out")
        row_name = training.format_names(training.fitted_rows[held_out.rows[[index]]])
        title = f"{name}: {escape_mathtext(row_name[:20])}"
        ax.set(xlabel=escape_mathtext(part.argument_name), title=title)
    axes[0].set_ylabel(wrap_axis_label(response.names[0]))
    axes[0].legend(frameon=False)


def _to_plotted_columns(held_out: HeldOutPredictions, values: Array) -> Array:
    """Return the (column, row) values to plot: for a curve, its mean over the domain."""
    if held_out.response.space is None:
        return values.T[:MAX_RESPONSE_COLUMNS_PLOTTED]
    return held_out.to_columns(values).mean(axis=1)[None]


def _list_held_out_columns(held_out: HeldOutPredictions) -> Iterator[tuple[str, Array, Array]]:
    """Yield each plotted column's label, observed values and predictions."""
    response = held_out.response
    names = response.names if response.space is None else [f"mean of {response.names[0]}"]
    rows = select_plotted_rows(len(held_out.weights))
    observed = _to_plotted_columns(held_out, response.values[rows])
    predicted = _to_plotted_columns(held_out, held_out.predictions[rows])
    return zip(map(wrap_axis_label, names), observed, predicted, strict=False)


def _draw_numeric_response(
    axes: Array, plotted: _PlottedRows, held_out: HeldOutPredictions
) -> None:
    observed = _to_plotted_columns(held_out, plotted.response.values)
    fitted = _to_plotted_columns(held_out, plotted.fitted_values)
    for column, (name, *held_out_values) in enumerate(_list_held_out_columns(held_out)):
        for number, (ax, index) in enumerate(zip(axes[column], plotted.indices.T, strict=False), 1):
            draw_scatter(ax, index, observed[column], color=MUTED_COLOR, label="observed")
            draw_scatter(ax, index, fitted[column], color=ACCENT_COLOR, s=5, label="fitted")
            ax.set(xlabel=f"index {number}", ylabel=name, title=f"Along index {number}")
            ax.locator_params("x", nbins=4)
        _draw_held_out(axes[column, -1], name, *held_out_values)
    axes[0, 0].legend(frameon=False, handletextpad=0)


def _draw_held_out(ax: Axes, name: str, observed: Array, predicted: Array) -> None:
    draw_scatter(ax, observed, predicted)
    ax.axline((observed.mean(), observed.mean()), slope=1, color=MUTED_COLOR, linewidth=1)
    ax.set(xlabel=f"observed {name}", ylabel="predicted", title="Held-out predictions")


def _draw_classes(ax: Axes, plotted: _PlottedRows) -> None:
    classes = plotted.response.classes
    assert classes is not None
    codes = plotted.response.codes
    indices = plotted.indices
    if indices.shape[1] > 1:
        for code in range(min(len(classes), MAX_CLASSES_PLOTTED)):
            draw_scatter(ax, *indices[codes == code].T, color=f"C{code % 10}", s=8)
        # A legend omits labels that start with an underscore; the space prevents that.
        names = [" " + escape_mathtext(str(name)[:20]) for name in classes[:MAX_CLASSES_PLOTTED]]
        ax.legend(ax.collections, names, fontsize="x-small", handletextpad=0)
        ax.set(ylabel="index 2", title="Classes on the indices")
    elif len(classes) == 2:
        draw_scatter(ax, indices[:, 0], codes, color=MUTED_COLOR)
        draw_scatter(ax, indices[:, 0], plotted.fitted_values[:, 1], color=ACCENT_COLOR, s=5)
        ax.set(ylabel=f"probability of {escape_mathtext(classes[1])}", title="Along index 1")
    else:
        draw_response(ax, indices[:, 0], codes, classes)
        ax.set_title("Classes on the index")
    ax.set_xlabel("index 1")


def _draw_calibration(ax: Axes, held_out: HeldOutPredictions) -> None:
    """Draw the reliability diagram of all the classes' probabilities, pooled in bins."""
    n_classes = held_out.predictions.shape[1]
    probabilities = held_out.predictions.ravel()
    indicators = np.eye(n_classes)[held_out.response.codes].ravel()
    weights = np.repeat(held_out.weights, n_classes)
    n_bins = 5 if len(held_out.weights) < 500 else 10
    bins = np.unique((0.999 * probabilities * n_bins).astype(int), return_inverse=True)[1]
    totals = np.bincount(bins, weights)
    predicted = np.bincount(bins, weights * probabilities) / totals
    observed = np.bincount(bins, weights * indicators) / totals
    std_errors = np.sqrt((predicted * (1 - predicted)).clip(min=0) / totals)
    ax.plot([0, 1], [0, 1], color=MUTED_COLOR, linewidth=1)
    ax.errorbar(predicted, observed, std_errors, fmt="o", color=PRIMARY_COLOR, markersize=4)
    ax.set(xlabel="predicted probability", ylabel="observed proportion")
    ax.set(title="Held-out calibration", ylim=(-0.05, 1.05))


def _draw_confusion_matrix(ax: Axes, held_out: HeldOutPredictions) -> None:
    classes = held_out.response.classes
    assert classes is not None
    counts = np.zeros((len(classes), len(classes)))
    cells = (held_out.predictions.argmax(axis=1), held_out.response.codes)
    np.add.at(counts, cells, held_out.weights)
    ax.imshow(counts, cmap="Blues", vmin=0, aspect="auto")
    if len(classes) <= MAX_CLASSES_PLOTTED:
        names = [escape_mathtext(name)[:12] for name in classes]
        ax.set_xticks(range(len(classes)), names, rotation=45 if len("".join(names)) > 24 else 0)
        ax.set_yticks(range(len(classes)), names)
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if count > counts.max() / 2 else "black"
            ax.text(column, row, f"{count:.0f}", ha="center", va="center", color=color, size=8)
    ax.set(xlabel="observed", ylabel="predicted", title="Held-out predictions")
