"""Comparison of predictions with reference values: error metrics, or a confusion matrix."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from fsfir.cli.dataset import Dataset, format_identifiers
from fsfir.cli.labels import decode_events, format_labels
from fsfir.cli.output_directory import VALIDATION_FILE
from fsfir.cli.report import Section
from fsfir.cli.tables import (
    LOG_HAZARD_HEADER,
    PREDICTION_LEVEL,
    get_response,
    list_prediction_headers,
)
from fsfir.estimators.base import Reducer
from fsfir.files.text import NumberFormat, format_count, format_list
from fsfir.inference.out_of_sample import compute_concordance
from fsfir.prediction.base import Predictor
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

_TITLE = "Validation"
_COVERAGE_HEADER = f"coverage of {PREDICTION_LEVEL:.0%} intervals"
_MAX_PANELS = 6
_PANELS_PER_ROW = 3
_MAX_TICK_LABEL_LENGTH = 20
_MAX_HORIZONTAL_TICK_LABELS = 4


def validate_predictions(
    model: Reducer | Predictor, predictions: pd.DataFrame, dataset: Dataset
) -> tuple[pd.DataFrame, list[Section]]:
    """Return the valid reference values, and a validation section if the input has any."""
    if dataset.response is None:
        return predictions[[]], []
    response = get_response(model)
    notes: list[str] = []
    unparsed = pd.DataFrame(dataset.response).set_axis(response.names, axis=1)
    if response.kind == "survival":
        unparsed.isetitem(1, decode_events(unparsed.iloc[:, 1]).array)
    if response.classes is None:
        columns = [_parse_numbers(column, notes) for _, column in unparsed.items()]
    else:
        columns = [format_labels(unparsed.iloc[:, 0])]
    reference = pd.concat(columns, axis=1).dropna(axis=1, how="all")
    if reference.empty:
        return reference, [Section(_TITLE, notes)] if notes else []
    if isinstance(model, Predictor):
        training_ids = model.training_.names
        held_out_rmse = model.held_out_error_.get("RMSE")
    else:
        training_ids = model.reduction_.alignment.get_row_names()
        held_out_rmse = None
    notes += _describe_compared_rows(reference, training_ids)
    if response.kind == "survival":
        complete = reference.reindex(columns=response.names)
        section = _build_survival_section(complete, predictions[LOG_HAZARD_HEADER], notes)
    elif response.classes is not None:
        section = _build_confusion_section(reference.iloc[:, 0], predictions.iloc[:, 0], notes)
    else:
        section = _build_metrics_section(reference, predictions, held_out_rmse, notes)
    return reference, [section]


def _describe_compared_rows(reference: pd.DataFrame, training_ids: pd.Index) -> list[str]:
    """Return notes on missing reference values, and on identifiers of the training data."""
    notes = []
    for name, column in reference.items():
        if len(missing_ids := reference.index[column.isna()]):
            notes.append(
                f"Not compared, because {name!r} is missing: "
                f"{format_count(len(missing_ids), 'curve')}, {format_identifiers(missing_ids)}."
            )
    compared_ids = reference.index[reference.notna().any(axis=1)]
    overlap = compared_ids[compared_ids.isin(training_ids)].unique()
    if compared_ids.dtype.kind != "i" and len(overlap):
        notes.append(
            f"The training data had {format_count(len(overlap), 'identifier')} of these too: "
            f"{format_list(overlap)}. If they are the same samples, the metrics are optimistic; "
            "if not, check which samples the reference values belong to."
        )
    return notes


def _parse_numbers(column: pd.Series, notes: list[str]) -> pd.Series:
    """Parse reference values. Text such as "<0.1" becomes NaN and a note, not an error."""
    cells = [cell for cell in column if isinstance(cell, str)]
    try:
        number_format = NumberFormat.from_cells(cells, None, ".", repr(column.name))
        values, is_invalid = number_format.parse(column)
    except ValueError as error:
        notes.append(str(error))
        return pd.Series(np.nan, column.index, name=column.name)
    if is_invalid.any():
        invalid_cells = format_list(column[is_invalid].unique())
        notes.append(f"In {column.name!r}, these are not numbers: {invalid_cells}.")
    return pd.Series(np.where(is_invalid, np.nan, values), column.index, name=column.name)


def _build_metrics_section(
    reference: pd.DataFrame,
    predictions: pd.DataFrame,
    held_out_rmse: pd.Series | None,
    notes: list[str],
) -> Section:
    comparisons = {}  # by response: rows of reference, prediction, lower limit and upper limit
    for name, column in reference.items():
        predicted = predictions.reindex(columns=list_prediction_headers(name))  # NaN if no limits
        values = np.column_stack([column, predicted])
        comparisons[name] = values[column.notna()].T
    rows = [_compute_metrics(*values) for values in comparisons.values()]
    metrics = pd.DataFrame(rows, pd.Index(list(comparisons)))
    caption = "Predictions against the reference values, with the identity line."
    if held_out_rmse is None:  # a reducer, which has no intervals either
        metrics = metrics.drop(columns=_COVERAGE_HEADER)
    else:
        metrics["RMSE held out in the fit"] = held_out_rmse
        caption += f" An orange {PREDICTION_LEVEL:.0%} interval does not cover its reference value."
    formatted = metrics.map("{:.4g}".format).replace("nan", "-").assign(curves=metrics["curves"])
    return Section(
        _TITLE,
        notes,
        text=f"Against the reference values\n{formatted.T.to_string()}\n"
        "Bias is the mean of prediction minus reference; slope is of prediction on reference.",
        draw_figure=partial(_plot_predictions, comparisons),
        caption=caption,
        csv_files={VALIDATION_FILE: metrics.rename_axis("response")},
    )


def _compute_metrics(
    observed: Array, predicted: Array, lower: Array, upper: Array
) -> dict[str, float]:
    """Compute the metrics that "Validation" in docs/command-line.md defines.

    With errors e = predicted - observed, and S the centered sum of squares of `observed`:
    RMSE = sqrt(mean(e^2)), bias = mean(e) and R2 = 1 - sum(e^2) / S. The slope is that of the
    least-squares line of `predicted` on `observed`.
    """
    errors = predicted - observed
    centered = observed - observed.mean()
    total_sum_of_squares = centered @ centered if np.ptp(observed) else np.nan
    is_covered = (lower <= observed) & (observed <= upper)
    return {
        "curves": len(observed),
        "RMSE": np.sqrt(np.mean(errors**2)),
        "bias": errors.mean(),
        "slope": centered @ (predicted - predicted.mean()) / total_sum_of_squares,
        "R2": 1 - errors @ errors / total_sum_of_squares,
        _COVERAGE_HEADER: is_covered.mean(),
    }


def _plot_predictions(comparisons: dict[str, Array]) -> Figure:
    names = list(comparisons)[:_MAX_PANELS]
    row_count = math.ceil(len(names) / _PANELS_PER_ROW)
    figure, axes = create_panels(row_count, min(len(names), _PANELS_PER_ROW))
    if len(names) == 1:
        figure.set_size_inches(5.5, 4.5)
    for ax, name in zip(axes.flat, names, strict=False):
        values = comparisons[name]
        observed, predicted, lower, upper = values[:, select_plotted_rows(values.shape[1])]
        colors = np.where((observed < lower) | (upper < observed), ACCENT_COLOR, PRIMARY_COLOR)
        ax.axline((observed.mean(), observed.mean()), slope=1, color=MUTED_COLOR, linewidth=1)
        ax.vlines(observed, lower, upper, colors=colors, alpha=0.45, linewidth=1)
        draw_scatter(ax, observed, predicted, color=colors)
        ax.set_xlabel(wrap_axis_label(f"reference {name}"))
        ax.set_ylabel(wrap_axis_label(f"predicted {name}"))
    for ax in axes.flat[len(names) :]:
        ax.remove()
    return figure


def _build_survival_section(
    reference: pd.DataFrame, log_hazards: pd.Series, notes: list[str]
) -> Section:
    """Report Harrell's concordance index. `reference` has the columns (time, event)."""
    is_complete = reference.notna().all(axis=1).to_numpy()
    values = reference.to_numpy(float)[is_complete]
    if not len(values) or not np.isin(values[:, 1], (0, 1)).all():
        notes.append(f"Not validated: that needs times, and {reference.columns[1]!r} as 0 or 1.")
        return Section(_TITLE, notes)
    concordance = compute_concordance(
        values, log_hazards.to_numpy()[is_complete], np.ones(len(values))
    )
    event_count = int(values[:, 1].sum())
    metrics = {"curves": len(values), "events": event_count, "concordance": concordance}
    return Section(
        _TITLE,
        notes,
        text=f"Against the reference times: concordance index {concordance:.3f}, from "
        f"{format_count(len(values), 'curve')} with {format_count(event_count, 'event')}",
        csv_files={
            VALIDATION_FILE: pd.DataFrame(metrics, reference.columns[:1].rename("response"))
        },
    )


def _build_confusion_section(
    reference: pd.Series, predictions: pd.Series, notes: list[str]
) -> Section:
    has_reference = reference.notna().to_numpy()
    observed = reference.to_numpy()[has_reference]
    predicted = format_labels(predictions).to_numpy()[has_reference]
    classes = sorted({*observed, *predicted})
    counts = pd.crosstab(observed, predicted, rownames=["reference"], colnames=["predicted"])
    counts = counts.reindex(index=classes, columns=classes, fill_value=0)
    correct_count = int((observed == predicted).sum())
    return Section(
        _TITLE,
        notes,
        text=f"Against the reference classes: {correct_count:,} of {len(observed):,} correct "
        f"({correct_count / len(observed):.1%})\n{counts.to_string()}",
        draw_figure=partial(_plot_confusion_matrix, counts),
        caption="The confusion matrix: the number of curves by reference and predicted class.",
        csv_files={VALIDATION_FILE: counts.add_prefix("predicted ")},
    )


def _plot_confusion_matrix(counts: pd.DataFrame) -> Figure:
    figure, ((ax,),) = create_panels(1, 1)
    height = min(3.2 + 0.3 * len(counts), 12)
    figure.set_size_inches(height + 0.5, height)
    values = counts.to_numpy()
    ax.imshow(values, cmap="Blues", vmin=0)
    for row, column in np.argwhere(values):
        color = "white" if values[row, column] > values.max() / 2 else "black"
        ax.text(column, row, values[row, column], ha="center", va="center", color=color)
    labels = [escape_mathtext(label[:_MAX_TICK_LABEL_LENGTH]) for label in counts.index]
    rotation = 90 if len(labels) > _MAX_HORIZONTAL_TICK_LABELS else 0
    ax.set_xticks(range(len(labels)), labels, rotation=rotation)
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel="predicted", ylabel="reference")
    return figure
