"""A fitted model's results as tables, with one row per curve or per grid point."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
import pandas as pd

from fsfir.cli.dataset import Dataset
from fsfir.estimators.base import Reducer
from fsfir.inputs.responses import Response
from fsfir.prediction.base import Predictor
from fsfir.prediction.classifier import SDRClassifier
from fsfir.prediction.regressor import SDRRegressor
from fsfir.reporting.bands import Bands
from fsfir.utils.arrays import Array

PREDICTION_LEVEL = 0.9  # nominal coverage, as in `predict_interval` by default
LOG_HAZARD_HEADER = "log relative hazard"


def get_response(model: Reducer | Predictor) -> Response:
    """Return the response that `model` was fitted to."""
    if isinstance(model, Predictor):
        return model.training_.response
    return model.reduction_.observations.response


def tabulate_directions(bands: Bands, pointwise_bands: Bands) -> pd.DataFrame:
    """Tabulate the directions, then the limits of their bands and the signs of their regions."""
    values_by_suffix = {
        "": bands.directions,
        " lower": bands.lower_values,
        " upper": bands.upper_values,
        " region": bands.get_region_signs(),
        " pointwise lower": pointwise_bands.lower_values,
        " pointwise upper": pointwise_bands.upper_values,
    }
    part_names = bands.space.part_names
    columns = {}
    for suffix, values in values_by_suffix.items():
        for number, direction in enumerate(values, 1):
            parts = bands.space.split_parts(direction)
            for name, (space, part_values) in zip(part_names, parts, strict=True):
                qualifier = f" ({name})" if len(part_names) > 1 else ""
                header = f"direction {number}{qualifier}{suffix}"
                columns[header] = pd.Series(part_values, space.points)
    return pd.DataFrame(columns).rename_axis(bands.space.parts[0].argument_name)


def tabulate_indices(reducer: Reducer, dataset: Dataset) -> pd.DataFrame:
    indices = np.asarray(reducer.transform(dataset.curves, dataset.covariates))
    headers = [f"index {number}" for number in range(1, indices.shape[1] + 1)]
    return pd.DataFrame(indices, dataset.identifiers, headers)


def tabulate_link(reducer: Reducer) -> pd.DataFrame:
    """Tabulate the link on its default grid, with the indices named as in `tabulate_indices`."""
    table = reducer.evaluate_link().rename(columns=lambda header: header.replace("_", " "))
    named_levels = [name for name in table.index.names if name is not None]
    table = table.reset_index(named_levels) if named_levels else table
    return table.set_index(table.columns[0])


def tabulate_effects(reducer: Reducer) -> pd.DataFrame:
    """Tabulate the effects of the indices, then those of the covariates."""
    tables = [reducer.index_effects_.rename(index="index {}".format, level="direction")]
    if reducer.reduction_.coding is not None:
        tables.append(reducer.covariate_effects_)
    effects = pd.concat(tables)
    return effects.rename_axis(
        [name if name == "response" else "term" for name in tables[0].index.names]
    )


def tabulate_fitted_values(reducer: Reducer, dataset: Dataset) -> pd.DataFrame:
    """Tabulate the fitted values and the residuals of the rows that the fit used."""
    response = get_response(reducer)
    columns: dict[str, Array] = {}
    for prefix, values in (("fitted", reducer.fitted_values_), ("residual", reducer.residuals_)):
        matrix = np.asarray(values).reshape(len(values), -1)
        if response.classes is not None and (prefix == "fitted" or matrix.shape[1] > 1):
            names = [f"P({label})" for label in response.classes[-matrix.shape[1] :]]
        elif response.kind == "survival":
            names = [LOG_HAZARD_HEADER if prefix == "fitted" else "(martingale)"]
        else:
            names = response.names
        columns |= {
            f"{prefix} {name}": column for name, column in zip(names, matrix.T, strict=True)
        }
    kept_rows = reducer.reduction_.alignment.kept_rows
    identifiers = dataset.identifiers if kept_rows is None else dataset.identifiers[kept_rows]
    return pd.DataFrame(columns, identifiers)


def tabulate_predictions(
    model: Reducer | Predictor, dataset: Dataset, times: Sequence[float] | None
) -> pd.DataFrame:
    """Tabulate predictions. Only a `Predictor` gives intervals and the column "unusual"."""
    kind = get_response(model).kind
    if kind == "survival":
        table = _tabulate_survival(cast(Reducer, model), dataset, times)
    elif kind == "classes":
        table = _tabulate_classes(cast("Reducer | SDRClassifier", model), dataset)
    else:
        table = _tabulate_values(cast("Reducer | SDRRegressor", model), dataset)
    if isinstance(model, Predictor):
        novelty = model.novelty(dataset.curves, covariates=dataset.covariates)
        table["unusual"] = novelty["unusual"].array
    return table


def list_prediction_headers(response_name: str) -> list[str]:
    """List the headers of the prediction and of its limits for one numeric response."""
    prefixes = ("predicted", f"lower {PREDICTION_LEVEL:.0%}", f"upper {PREDICTION_LEVEL:.0%}")
    return [f"{prefix} {response_name}" for prefix in prefixes]


def _tabulate_values(model: Reducer | SDRRegressor, dataset: Dataset) -> pd.DataFrame:
    names = get_response(model).names
    predicted = model.predict(dataset.curves, **dataset.model_arguments)
    values = np.asarray(predicted).reshape(-1, len(names), 1)
    if isinstance(model, SDRRegressor):
        limits = model.predict_interval(
            dataset.curves, level=PREDICTION_LEVEL, covariates=dataset.covariates
        )
        values = np.dstack([values, limits.reshape(-1, len(names), 2)])
    width = values.shape[2]
    headers = [header for name in names for header in list_prediction_headers(name)[:width]]
    return pd.DataFrame(values.reshape(len(values), -1), dataset.identifiers, headers)


def _tabulate_classes(model: Reducer | SDRClassifier, dataset: Dataset) -> pd.DataFrame:
    probabilities = model.predict_proba(dataset.curves, **dataset.model_arguments)
    headers = [f"P({label})" for label in model.classes_]
    table = pd.DataFrame(probabilities, dataset.identifiers, headers)
    response_name = get_response(model).names[0]
    table.insert(0, f"predicted {response_name}", model.classes_[probabilities.argmax(axis=1)])
    return table


def _tabulate_survival(
    reducer: Reducer, dataset: Dataset, times: Sequence[float] | None
) -> pd.DataFrame:
    if times is None:
        training_times, events = get_response(reducer).values.T
        quartiles = np.quantile(training_times[events > 0], [0.25, 0.5, 0.75])
        times = [float(f"{time:.3g}") for time in quartiles]  # so that the headers are exact
    times = list(dict.fromkeys(times))
    survival = reducer.predict_survival(dataset.curves, times, **dataset.model_arguments)
    table = pd.DataFrame(survival, dataset.identifiers, [f"survival at {time:g}" for time in times])
    table.insert(0, LOG_HAZARD_HEADER, reducer.predict(dataset.curves, **dataset.model_arguments))
    return table
