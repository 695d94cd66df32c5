"""Learners that apply a link to a few indices, and the search over a given reducer or link."""

from dataclasses import dataclass, field

import numpy as np

from fsfir.core.method import Setting, Solution
from fsfir.estimators.base import Reducer
from fsfir.fourier.network import WeightedData
from fsfir.fourier.targets import ResponseScaler
from fsfir.inference.reduction import orient_coefficients
from fsfir.prediction.cross_validation import (
    CandidateLabel,
    Fold,
    OutOfFoldPredictions,
    TrainingSet,
)
from fsfir.prediction.ensemble import LearnerInputs
from fsfir.prediction.links import Link, LinkLike, fit_link
from fsfir.preprocessing.pipeline import PreprocessedSample
from fsfir.utils.arrays import Array, compute_column_means, compute_mean_product
from fsfir.utils.blocks import map_blocks

REDUCER_LINK = "network"  # the link that a reducer fits along with its directions
MAX_DIRECTIONS = 6


@dataclass(frozen=True, eq=False)
class IndexLearner:
    """The link's inputs are the curves times `projection`, and the covariates, less `center`."""

    projection: Array
    center: Array
    link: Link

    def predict(self, inputs: LearnerInputs) -> Array:
        return self.link(_project_inputs(inputs, self.projection) - self.center)


@dataclass(frozen=True, eq=False)
class StandardizedLink:
    """A link in the response's units, with its outputs standardized."""

    link: Link
    scaler: ResponseScaler

    def __call__(self, scores: Array) -> Array:
        return (self.link(scores) - self.scaler.center) / self.scaler.scale


def _project_inputs(inputs: LearnerInputs, projection: Array) -> Array:
    width = projection.shape[1]
    indices = map_blocks(lambda block: block @ projection, inputs.coordinates, width=width)
    return np.hstack([indices, inputs.covariates]) if inputs.covariates.size else indices


@dataclass(frozen=True)
class IndexCandidate:
    """Without a reducer there are no directions, and the curves are unused."""

    reducer: Reducer | None
    setting: Setting
    link: LinkLike
    # The settings to solve in the same call, since they share most of the work.
    batch: tuple[Setting, ...] = field(default=(), compare=False)

    @property
    def label(self) -> CandidateLabel:
        link = self.link if isinstance(self.link, str) else type(self.link).__name__
        reducer = "none" if self.reducer is None else type(self.reducer).__name__
        return CandidateLabel(reducer, link, self.setting)

    def solve(self, training: TrainingSet) -> Solution:
        assert self.reducer is not None
        solutions = training.solutions
        if (self.reducer, self.setting) not in solutions:
            scores = training.data.scores
            rank = len(scores.variances)  # A fold's may be less than the sample's.
            settings = [
                setting
                for setting in self.batch or (self.setting,)
                if (self.reducer, setting) not in solutions
            ]
            feasible = [
                Setting(min(s.truncation, rank), min(s.n_directions, rank), s.ridge)
                for s in settings
            ]
            keys = [(self.reducer, setting) for setting in settings]
            solutions.update(zip(keys, self.reducer.solve(scores, feasible), strict=True))
        return solutions[self.reducer, self.setting]

    def fit(self, training: TrainingSet) -> IndexLearner:
        components = training.data.fpca_pipeline.components
        if self.reducer is None:
            return fit_index_learner(training, components.projector[:, :0], self.link)
        solution = self.solve(training)
        projection = components.projector[:, : len(solution.coefficients)]
        if self.link == REDUCER_LINK and solution.link is not None:
            link = StandardizedLink(solution.link, training.scaler)
            return IndexLearner(projection.copy(), components.mean @ projection, link)
        projection = projection @ orient_coefficients(solution.coefficients, training.data.scores)
        return fit_index_learner(training, projection, self.link)

    def predict_fold(self, fold: Fold) -> Array:
        training, test_inputs = fold.preprocessed
        return self.fit(training).predict(test_inputs)


def fit_index_learner(training: TrainingSet, projection: Array, link: LinkLike) -> IndexLearner:
    """Whiten the indices that `projection` gives, and fit `link` to them and the covariates."""
    columns = _project_inputs(training.inputs, projection)
    center = compute_column_means(columns, training.weights)
    columns -= center
    n_indices = projection.shape[1]
    indices = columns[:, :n_indices]
    covariance = compute_mean_product(indices, indices, training.weights)
    covariance += np.diag(1e-10 * covariance.diagonal() + 1e-300)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    columns[:, :n_indices] = indices @ whitening
    center[:n_indices] = center[:n_indices] @ whitening
    data = WeightedData(columns, training.targets, training.weights)
    is_classification = training.data.sample.response.classes is not None
    fitted_link = fit_link(link, data, n_indices, is_classification)
    return IndexLearner(projection @ whitening, center, fitted_link)


BASELINE = IndexCandidate(None, Setting(0, 0), "linear")


def _evaluate_settings(
    reducer: Reducer, settings: list[Setting], link: LinkLike, results: OutOfFoldPredictions
) -> Array:
    batch = tuple(dict.fromkeys(settings))
    return results.evaluate([IndexCandidate(reducer, setting, link, batch) for setting in settings])


def _select_nonlinear_link(reducer: Reducer, data: PreprocessedSample) -> str:
    is_plain_regression = data.sample.covariates is None and data.scores.response.classes is None
    return REDUCER_LINK if reducer._has_own_link and is_plain_regression else "gp"


def search_settings(
    reducer: Reducer, link: LinkLike, data: PreprocessedSample, results: OutOfFoldPredictions
) -> None:
    """Evaluate a reducer's settings.

    d increases while the loss decreases, and past its first two values only at the best m.
    """
    links = [link]
    if link == "auto":
        links = [] if reducer._has_own_link else ["linear"]
        links.append(_select_nonlinear_link(reducer, data))
    max_directions = reducer.most_directions(data.scores)
    given = reducer._get_given_dimension(max_directions)
    dimensions = [given] if given else range(1, min(max_directions, MAX_DIRECTIONS) + 1)
    for candidate_link in links:
        best_loss = np.inf
        retained = None
        for step, n_directions in enumerate(dimensions):
            settings = reducer.settings(data.scores, data.truncation, n_directions)
            if retained is not None:
                settings = [s for s in settings if (s.truncation, s.ridge) in retained]
            if not settings:
                break
            losses = _evaluate_settings(reducer, settings, candidate_link, results)
            if losses.min() >= (1 - 1e-6) * best_loss:  # A redundant direction changes rounding.
                break
            best_loss = losses.min()
            if step:
                leading = np.argsort(losses)[: max(2, len(settings) // 3)]
                retained = {(settings[k].truncation, settings[k].ridge) for k in leading}
