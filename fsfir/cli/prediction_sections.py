"""The report sections on new curves, shared by ``fit --predict`` and ``predict``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd

from fsfir.cli.dataset import Dataset, format_identifiers
from fsfir.cli.labels import format_labels
from fsfir.cli.output_directory import INDICES_FILE, PREDICTIONS_FILE
from fsfir.cli.report import Section, capture_warnings
from fsfir.cli.tables import (
    get_response,
    list_prediction_headers,
    tabulate_indices,
    tabulate_predictions,
)
from fsfir.cli.validation import validate_predictions
from fsfir.estimators.base import Reducer
from fsfir.files.text import format_count
from fsfir.inference.reduction import Reduction
from fsfir.prediction.base import Predictor
from fsfir.serialization.contents import SerializableModel

_INDEX_SIGNIFICANT_DIGITS = 4
_SPREAD_SIGNIFICANT_DIGITS = 3


def get_reduction(model: Reducer | Predictor) -> Reduction:
    return (model.reducer_ if isinstance(model, Predictor) else model).reduction_


def preprocess_new_data(steps: Sequence[SerializableModel], dataset: Dataset) -> Dataset:
    """Apply all `steps` but the last, and give the covariates the fitted names."""
    curves = dataset.curves
    covariates = dataset.covariates
    coding = get_reduction(steps[-1]).coding
    with _capture_messages(dataset.source) as notes:
        for step in steps[:-1]:
            curves = step.transform(curves)
        if coding is not None and covariates is not None:
            covariates = covariates.set_axis(coding.columns, axis=1)
    return replace(dataset, curves=curves, covariates=covariates, notes=dataset.notes + notes)


def build_index_section(reducer: Reducer, dataset: Dataset) -> Section:
    with _capture_messages(dataset.source) as notes:
        table = tabulate_indices(reducer, dataset)
    return Section(
        "Indices",
        notes,
        csv_files={INDICES_FILE: table},
        table=table,
        decimals={
            header: _count_decimals(column.abs().max(), _INDEX_SIGNIFICANT_DIGITS)
            for header, column in table.items()
        },
    )


def build_prediction_sections(
    model: Reducer | Predictor, dataset: Dataset, times: Sequence[float] | None
) -> list[Section]:
    """Build the section of predictions, and one of validation if there are reference values."""
    with _capture_messages(dataset.source) as notes:
        table = tabulate_predictions(model, dataset, times)
    displayed = table.copy()
    if isinstance(model, Predictor):
        displayed["unusual"] = np.where(table["unusual"], "yes", "no")
        if len(unusual_ids := dataset.identifiers[table["unusual"]]):
            notes.append(
                f"The estimated error may not apply to {format_count(len(unusual_ids), 'curve')} "
                f"outside the training distribution: {format_identifiers(unusual_ids)}."
            )
    if get_response(model).classes is not None:
        displayed.isetitem(0, format_labels(table.iloc[:, 0]).array)
    reference, validation_sections = validate_predictions(model, table, dataset)
    section = Section(
        "Predictions",
        dataset.notes + notes,
        csv_files={PREDICTIONS_FILE: table},
        table=pd.concat([displayed, reference.add_prefix("reference ")], axis=1),
        decimals=_choose_prediction_decimals(model, table),
    )
    return [section, *validation_sections]


@contextmanager
def _capture_messages(source: str) -> Iterator[list[str]]:
    """Collect warnings as notes, and prefix a `ValueError` with the file name `source`."""
    try:
        with capture_warnings() as notes:
            yield notes
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None


def _choose_prediction_decimals(model: Reducer | Predictor, table: pd.DataFrame) -> dict[str, int]:
    """Choose enough decimals for the narrowest interval, or else for the response's spread."""
    response = get_response(model)
    decimals: dict[str, int] = {}
    if response.kind != "numeric":
        return decimals
    for name in response.names:
        headers = list_prediction_headers(name)
        if headers[1] in table:
            spread = (table[headers[2]] - table[headers[1]]).min()
        else:
            spread = response.values[:, response.names.index(name)].std()
        decimal_count = _count_decimals(spread, _SPREAD_SIGNIFICANT_DIGITS)
        decimals |= dict.fromkeys([*headers, f"reference {name}"], decimal_count)
    return decimals


def _count_decimals(magnitude: float, significant_digits: int) -> int:
    """Count the decimals that display `magnitude` with `significant_digits`."""
    if not 0 < magnitude < np.inf:
        return significant_digits
    return max(0, significant_digits - 1 - int(np.floor(np.log10(magnitude))))
