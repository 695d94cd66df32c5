"""Schemas of the estimators, of pipelines and of a file's root record."""

import re
from collections.abc import Mapping
from copy import deepcopy
from numbers import Integral
from typing import Any

from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from fsfir.curves.spectral import SpectralPreparation
from fsfir.estimators.fourier import FourierSDR
from fsfir.estimators.fsave import FSAVE
from fsfir.estimators.sliced import RegularizedFSIR, TruncatedFSIR
from fsfir.estimators.slicing_free import FSFIR
from fsfir.prediction.classifier import SDRClassifier
from fsfir.prediction.regressor import SDRRegressor
from fsfir.serialization.contents import ModelFileContents, is_fitted
from fsfir.serialization.input_specification import InputSpecification
from fsfir.serialization.schema import FieldType, RecordSchema
from fsfir.serialization.schemas.curves import SPACE
from fsfir.utils.arrays import make_generator
from fsfir.utils.validation import is_positive_integer

_ANY_MODEL: FieldType = ("reducer", "predictor", "preparation", "pipeline")

# By schema family, the arguments of `_set_fitted_attributes`, in order. They are null if unfitted.
_FITTED_FIELDS: dict[str, dict[str, FieldType]] = {
    "reducer": {"reduction:reduction_": ("reduction", None)},
    "predictor": {
        "prediction:model_": ("prediction", None),
        "training:training_": ("training rows", None),
        "reducer:reducer_": ("reducer", None),
    },
    "preparation": {
        "given_space:input_space_": (SPACE, None),
        "measured:_measured": (["reals[_]"], None),
        "space:_space": (SPACE, None),
    },
}
# Attributes that are set outside `_set_fitted_attributes`. They are null if absent.
_OPTIONAL_FIELDS: dict[str, FieldType] = {
    "n_features:n_features_in_": ("count", None),
    "feature_names:feature_names_in_": "any",
    "output:_sklearn_output_config": ({"text": "text"}, None),
    "formula:formula_": ("model formula", None),
}


def _get_storable_parameters(estimator: BaseEstimator) -> dict[str, object]:
    parameters = estimator.get_params(deep=False)
    random_state = parameters.get("random_state")
    if not isinstance(random_state, Integral | None):
        parameters["random_state"] = make_generator(deepcopy(random_state)).integers(2**31)
    # Only a later fit would use a splitter or a list of splits.
    if "cv" in parameters and not is_positive_integer(parameters["cv"]):
        parameters["cv"] = None
    # A reducer that was passed as a parameter may have been fitted to other data.
    if isinstance(parameters.get("reducer"), BaseEstimator):
        parameters["reducer"] = clone(parameters["reducer"])
    return parameters


def _get_metadata_requests(estimator: BaseEstimator) -> dict[str, dict[str, object]] | None:
    """Return the arguments of each ``set_{method}_request``, or None if none was ever called."""
    if "_metadata_request" not in vars(estimator):
        return None
    routing = estimator.get_metadata_routing()
    setters = (re.fullmatch(r"set_(\w+)_request", name) for name in dir(type(estimator)))
    return {match[1]: dict(getattr(routing, match[1]).requests) for match in setters if match}


def _set_metadata_requests(
    estimator: BaseEstimator, requests: Mapping[str, Mapping[str, object]]
) -> None:
    with config_context(enable_metadata_routing=True):
        for method, aliases in requests.items():
            getattr(estimator, f"set_{method}_request")(**aliases)


def _list_attributes(fields: Mapping[str, FieldType]) -> list[str]:
    return [key.partition(":")[2] for key in fields]


def _make_estimator_schema(name: str, estimator_type: type[Any], family: str) -> RecordSchema:
    fitted_attributes = _list_attributes(_FITTED_FIELDS[family])
    optional_attributes = _list_attributes(_OPTIONAL_FIELDS)

    def derive_state(estimator: BaseEstimator) -> dict[str, object]:
        attributes = fitted_attributes + optional_attributes
        state = {attribute: vars(estimator).get(attribute) for attribute in attributes}
        state["parameters"] = _get_storable_parameters(estimator)
        state["metadata_requests"] = _get_metadata_requests(estimator)
        return state

    def build_estimator(parameters: dict[str, object], **state: Any) -> BaseEstimator:
        estimator = estimator_type(**parameters)
        fitted_values = [state[attribute] for attribute in fitted_attributes]
        if fitted_values[0] is not None:
            estimator._set_fitted_attributes(*fitted_values)
        for attribute in optional_attributes:
            if state[attribute] is not None:
                setattr(estimator, attribute, state[attribute])
        _set_metadata_requests(estimator, state["metadata_requests"] or {})
        return estimator

    fields: dict[str, FieldType] = {
        "parameters": {"text": "any"},
        **_FITTED_FIELDS[family],
        **_OPTIONAL_FIELDS,
        "metadata_requests": ({"text": {"text": ("flag", "text", None)}}, None),
    }
    return RecordSchema(
        name,
        estimator_type,
        fields,
        family,
        build=build_estimator,
        derive=derive_state,
        added={3: {"formula": None, "metadata_requests": None}},
    )


SCHEMAS = [
    _make_estimator_schema("slicing-free inverse regression", FSFIR, "reducer"),
    _make_estimator_schema("truncated sliced inverse regression", TruncatedFSIR, "reducer"),
    _make_estimator_schema("regularised sliced inverse regression", RegularizedFSIR, "reducer"),
    _make_estimator_schema("sliced average variance estimation", FSAVE, "reducer"),
    _make_estimator_schema("Fourier scheme", FourierSDR, "reducer"),
    _make_estimator_schema("regressor", SDRRegressor, "predictor"),
    _make_estimator_schema("classifier", SDRClassifier, "predictor"),
    _make_estimator_schema("spectral preparation", SpectralPreparation, "preparation"),
    RecordSchema(
        "pipeline",
        Pipeline,
        {"names": ["text"], "steps": [(_ANY_MODEL, {"passthrough"}, None)]},
        build=lambda names, steps: Pipeline(list(zip(names, steps, strict=True))),
        derive=lambda pipeline: {
            "names": [name for name, _ in pipeline.steps],
            "steps": [step for _, step in pipeline.steps],
        },
    ),
    RecordSchema(
        "table reading",
        InputSpecification,
        {
            **{name: ["text"] for name in ("files", "response", "covariates", "value")},
            **{name: ["text"] for name in ("prefix", "variable", "exclude")},
            **dict.fromkeys(("identifier", "argument", "decimal", "dates"), ("text", None)),
            "layout": "text",
            "header": ("flag", None),
            "encoding": "text",
            "responses_identifier": ("text", None),
            "columns_apart:has_separate_column_numbers": "flag",
            "offset": ("text", None),
            "time_origin": ("text", None),
            "text_columns": ["text"],
        },
        added={3: {"offset": None, "time_origin": None, "text_columns": []}},
    ),
    RecordSchema(
        "contents",
        ModelFileContents,
        {
            "model": _ANY_MODEL,
            "reduction": ("reducer", "pipeline", None),
            "reading:input_specification": ("table reading", None),
        },
        is_consistent=lambda contents: is_fitted(contents.model),
    ),
]
