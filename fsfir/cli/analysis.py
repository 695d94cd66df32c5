"""The steps of ``fsfir fit``. Each produces one section of the results."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pandas as pd
from sklearn.pipeline import make_pipeline

import fsfir
from fsfir.cli.arguments import ESTIMATOR_NAMES
from fsfir.cli.dataset import Dataset
from fsfir.cli.model_sections import (
    build_check_section,
    build_reduction_section,
    build_residual_section,
)
from fsfir.cli.prediction_sections import (
    build_index_section,
    build_prediction_sections,
    preprocess_new_data,
)
from fsfir.cli.report import Section, capture_warnings
from fsfir.cli.training_data import get_family
from fsfir.curves.spectral import SpectralPreparation
from fsfir.estimators.base import Reducer
from fsfir.prediction.base import Predictor
from fsfir.reporting.curves import plot_curves
from fsfir.serialization.contents import ModelFileContents, SerializableModel
from fsfir.serialization.files import encode_model_file
from fsfir.serialization.input_specification import InputSpecification


class Analysis:
    """The estimators that the options specify. `compute_sections` fits them."""

    def __init__(self, options: Namespace, training_data: Dataset) -> None:
        self.options = options
        self.training_data = training_data
        self.preparation = _build_preparation(options)
        self.reducer = _build_reducer(options)
        # The stacked predictors have no offset, and only the Gaussian and nominal families.
        is_supported = not options.offset and get_family(options) not in (
            "ordinal",
            "poisson",
            "cox",
        )
        needs_predictor = is_supported and (options.new_files or options.save)
        self.predictor = _build_predictor(options, training_data) if needs_predictor else None

    def compute_sections(self, new_data: Dataset | None) -> Iterator[Section]:
        """Fit the estimators, and yield each section as soon as it is computed."""
        dataset = self.training_data
        if self.preparation:
            dataset = replace(dataset, curves=self.preparation.fit_transform(dataset.curves))
            dataset.notes.append(f"Preprocessed by {self.preparation}.")
        plotted_response = pd.DataFrame(dataset.response).iloc[:, 0]
        yield Section(
            "Data",
            dataset.notes,
            draw_figure=partial(plot_curves, dataset.curves, plotted_response),
            caption="The training curves, colored by the response.",
        )
        notes = _fit_model(self.reducer, dataset)
        yield build_reduction_section(self.reducer, dataset, notes)
        if self.options.output:
            yield build_residual_section(self.reducer, dataset)
        if self.options.check:
            yield build_check_section(self.reducer)
        if new_data:
            new_data = preprocess_new_data(self._list_steps(self.reducer), new_data)
            build_index_section(self.reducer, new_data)  # fail before the predictor's slow fit
        if self.predictor:
            yield _fit_predictor(self.predictor, dataset)
        if new_data:
            model = self.predictor or self.reducer
            yield from build_prediction_sections(model, new_data, self.options.times)

    def encode_model(self, specification: InputSpecification) -> bytes:
        """Return the content of the model file."""
        reducer = self._build_pipeline(self.reducer)
        if self.predictor is None:
            return encode_model_file(ModelFileContents(reducer, None, specification))
        predictor = self._build_pipeline(self.predictor)
        return encode_model_file(ModelFileContents(predictor, reducer, specification))

    def _build_pipeline(self, model: SerializableModel) -> SerializableModel:
        return make_pipeline(*self._list_steps(model)) if self.preparation else model

    def _list_steps(self, model: SerializableModel) -> list[SerializableModel]:
        return [self.preparation, model] if self.preparation else [model]


def _build_preparation(options: Namespace) -> SpectralPreparation | None:
    names = ("domain", "derivative", "window", "snv")
    parameters = {name: getattr(options, name) for name in names}
    is_requested = any(parameters.values()) or options.window is not None
    return SpectralPreparation(**parameters) if is_requested else None


def _build_reducer(options: Namespace) -> Reducer:
    if options.method == "rfsir" and options.truncation:
        raise ValueError("The method rfsir keeps every component, so it takes no -m.")
    if options.no_shrinkage and options.method not in (None, "fsfir"):
        raise ValueError(f"--no-shrinkage is for the method fsfir, not {options.method}.")
    parameters = {
        "n_directions": options.directions,
        "truncation": options.truncation,
        "family": get_family(options),
        "outliers": options.outliers,
        "period": options.period,
        "sampling": options.sampling,
        "smoother": "auto" if options.smooth else None,
    }
    estimator_type = getattr(fsfir, ESTIMATOR_NAMES[options.method or "fsfir"])
    reducer = estimator_type(
        **{name: value for name, value in parameters.items() if value is not None}
    )
    return reducer.set_params(shrinkage=None) if options.no_shrinkage else reducer


def _build_predictor(options: Namespace, dataset: Dataset) -> Predictor:
    is_numeric = pd.DataFrame(dataset.response).dtypes.iloc[0].kind == "f"
    estimator_type = fsfir.SDRRegressor if is_numeric else fsfir.SDRClassifier
    is_constrained = options.method or options.truncation or options.directions
    return estimator_type(
        reducer=_build_reducer(options) if is_constrained else "auto",
        outliers=options.outliers,
        period=options.period,
        sampling=options.sampling,
        smoother="auto" if options.smooth else None,
    )


def _fit_model(model: Reducer | Predictor, dataset: Dataset) -> list[str]:
    """Fit `model`, and return its warnings as notes."""
    with capture_warnings() as notes:
        model.fit(
            dataset.curves, dataset.response, groups=dataset.groups, **dataset.model_arguments
        )
    return notes


def _fit_predictor(predictor: Predictor, dataset: Dataset) -> Section:
    notes = _fit_model(predictor, dataset)
    caption = (
        "The prediction model, which selects its own base learners and indices. Held-out "
        "predictions are out-of-fold."
    )
    if predictor.model_.is_interpretable:
        caption += " Importance is the prediction's sensitivity to each subinterval of the curve."
    return Section("Prediction model", notes, str(predictor.summary()), predictor.plot, caption)
