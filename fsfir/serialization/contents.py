"""The root object of a model file."""

from dataclasses import dataclass
from typing import TypeAlias

from sklearn.pipeline import Pipeline

from fsfir.curves.spectral import SpectralPreparation
from fsfir.estimators.base import Reducer
from fsfir.prediction.base import Predictor
from fsfir.serialization.input_specification import InputSpecification

SerializableModel: TypeAlias = Reducer | Predictor | SpectralPreparation | Pipeline

# A fitted reducer, predictor and SpectralPreparation have one of these, respectively.
_FITTED_ATTRIBUTES = {"reduction_", "model_", "grid_"}


@dataclass(frozen=True)
class ModelFileContents:
    """The saved model. Only ``fsfir fit`` sets the other fields."""

    model: SerializableModel
    reduction: SerializableModel | None = None  # the report's reducer, if `model` is a predictor
    input_specification: InputSpecification | None = None


def flatten_pipeline(model: SerializableModel) -> list[SerializableModel]:
    """List the estimators in `model` in order of application, expanding nested pipelines."""
    if not isinstance(model, Pipeline):
        return [model]
    steps = [step for _, step in model.steps if step not in (None, "passthrough")]
    return [estimator for step in steps for estimator in flatten_pipeline(step)]


def is_fitted(model: SerializableModel) -> bool:
    steps = flatten_pipeline(model)
    return bool(steps) and all(_FITTED_ATTRIBUTES & vars(step).keys() for step in steps)
