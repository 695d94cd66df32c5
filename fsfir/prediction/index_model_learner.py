"""The index model, which is the default fit of `FSFIR`, as a base learner."""

from dataclasses import dataclass

import numpy as np

from fsfir.fourier.targets import ResponseScaler
from fsfir.inference.out_of_sample import make_direction_refitter
from fsfir.inference.reduction import Reduction
from fsfir.model.response_model import ResponseModel
from fsfir.model.solver import State
from fsfir.prediction.cross_validation import CandidateLabel, Fold, TrainingSet
from fsfir.prediction.ensemble import InputPreprocessor
from fsfir.prediction.index_learners import IndexLearner
from fsfir.prediction.links import ABSENT_CLASS_LOGIT
from fsfir.utils.arrays import Array

INDEX_MODEL_LINK = "index model"


@dataclass(frozen=True, eq=False)
class OutputScaler:
    """Maps the index model's mean response to standardized values, or to logits."""

    scaler: ResponseScaler
    limits: Array | None  # for numbers: the targets' range, extended by itself on each side

    def __call__(self, means: Array) -> Array:
        if self.limits is None:
            return np.log(means.clip(min=np.exp(ABSENT_CLASS_LOGIT)))
        return ((means - self.scaler.center) / self.scaler.scale).clip(*self.limits)


@dataclass(frozen=True, eq=False)
class IndexModelLink:
    response_model: ResponseModel
    covariate_means: Array
    covariate_scales: Array
    output_scaler: OutputScaler

    def __call__(self, inputs: Array) -> Array:
        model = self.response_model
        indices, standardized = np.split(inputs, [len(model.link.directions)], axis=1)
        covariates = standardized * self.covariate_scales + self.covariate_means
        columns = model.build_covariate_columns(covariates, len(inputs))
        return self.output_scaler(model.compute_mean(indices, columns, np.zeros(len(inputs))))


class IndexModelCandidate:
    """A fold keeps d and the FPCA of the whole sample, and starts from the fit to it."""

    def __init__(
        self, reduction: Reduction, preprocessor: InputPreprocessor, training: TrainingSet
    ) -> None:
        self.label = CandidateLabel("FSFIR", INDEX_MODEL_LINK, reduction.choice.setting)
        self.reduction = reduction
        self.preprocessor = preprocessor
        self.refit_directions = make_direction_refitter(reduction)
        limits = None
        if training.data.sample.response.classes is None:
            extremes = np.array([training.targets.min(axis=0), training.targets.max(axis=0)])
            limits = 2 * extremes - extremes[::-1]
        self.output_scaler = OutputScaler(training.scaler, limits)

    def fit(self, training: TrainingSet) -> IndexLearner:
        reduction = self.reduction
        space = reduction.space
        roots = space.apply_gram_sqrt(reduction.directions)
        projection = space.apply_gram_sqrt(roots, transpose=True).T
        means = self.preprocessor.covariate_means
        center = np.append(reduction.fpca_pipeline.components.mean @ projection, 0 * means)
        link = IndexModelLink(
            reduction.response_model, means, self.preprocessor.covariate_scales, self.output_scaler
        )
        return IndexLearner(projection, center, link)

    def predict_fold(self, fold: Fold) -> Array:
        inputs = self.reduction.model_inputs
        data = inputs.rows.select_rows(fold.train_rows)
        if inputs.subject_ids is not None:
            data = data.merge_replicates(inputs.subject_ids[fold.train_rows])
        state = self.refit_directions(data)
        family = state.link.family.prepare_predictions(state.data, state.predictors)
        test = inputs.rows.select_rows(fold.test_rows)
        means = family.compute_mean(State.evaluate(state.link, test).predictors, test.offset)
        return self.output_scaler(means)
