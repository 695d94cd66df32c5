"""From a sample to a fitted model: evaluate candidates out of fold, stack them, and refit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from fsfir.core.method import Choice
from fsfir.estimators.base import Reducer
from fsfir.fourier.targets import ResponseScaler
from fsfir.inference.reduction import Reduction
from fsfir.inputs.responses import Response
from fsfir.inputs.sample import Sample
from fsfir.prediction.cross_validation import (
    DEFAULT_FOLD_COUNT,
    MAX_SPLIT_ROWS,
    Candidate,
    CrossValidator,
    Fold,
    FoldPreprocessor,
    OutOfFoldPredictions,
    TrainingSet,
    compute_unseen_proportion,
    locate_rows,
    make_splits,
)
from fsfir.prediction.drift import (
    SHIFT_COMPONENTS,
    DriftDetector,
    Sensitivity,
    estimate_shifts,
    perturb_curves,
)
from fsfir.prediction.ensemble import Ensemble, InputPreprocessor, Learner
from fsfir.prediction.held_out import HeldOutPredictions
from fsfir.prediction.index_learners import (
    BASELINE,
    IndexCandidate,
    search_settings,
)
from fsfir.prediction.index_model_learner import IndexModelCandidate
from fsfir.prediction.intervals import ConformalCalibration, ResponseBounds
from fsfir.prediction.kernel_search import KernelSearch
from fsfir.prediction.links import LinkLike
from fsfir.prediction.model import SearchResults, StackedModel
from fsfir.prediction.novelty import (
    NoveltyDetector,
    ReferenceCurves,
    compute_distances,
    count_reference_curves,
)
from fsfir.prediction.random_feature_learners import (
    RandomFeatureCandidate,
    build_random_feature_candidates,
)
from fsfir.prediction.stacking import StackingProblem, StackingWeights
from fsfir.preprocessing.pipeline import PreprocessedSample
from fsfir.utils.arrays import Array, compute_column_means, subsample_systematically
from fsfir.utils.validation import is_positive_integer

# Each learner costs a fit, and a pass at every prediction. A large sample needs few.
_MAX_LEARNERS = 12
_LARGE_SAMPLE_SIZE = 5000
_LARGE_SAMPLE_MAX_LEARNERS = 3
_LARGE_SAMPLE_LOSS_TOLERANCE = 0.01
# A few sites with two classes each are not a few specimens, unless their rows are nearly equal.
_MIN_SPECIMEN_COUNT = 20
_REPLICATE_CORRELATION = 0.9
_MAX_NOISE_REFERENCE_VALUES = 2**22  # bounds the memory on a wide grid


@dataclass(frozen=True)
class TrainedModel:
    model: StackedModel
    reducer: Reducer  # that of the model's reduction
    data: PreprocessedSample
    fitted_values: Array  # of the rows of `data`

    def locate_rows(self, sample: Sample) -> Array:
        """Return the indices in `sample` of the fitted rows, which must be a subset of it."""
        return locate_rows(self.data.sample, sample)

    def predict_all_rows(self, sample: Sample) -> Array:
        if len(self.fitted_values) == len(sample):
            return self.fitted_values.copy()
        inputs = self.model.preprocessor.transform(sample.curves, sample.covariates)
        return self.model.predict(inputs)


class StackTrainer:
    """The steps of one fit. The folds preprocess their curves as `reducer` does."""

    def __init__(
        self,
        data: PreprocessedSample,
        winsorized: Response,
        cv: CrossValidator,
        reducer: Reducer,
        rng: np.random.Generator,
    ) -> None:
        """The learners are fitted to `winsorized`, and the error is stated for the response."""
        sample = data.sample
        self.data = data
        self.sample = sample
        self.reducer = reducer
        self.rng = rng
        splits = make_splits(sample, cv, rng)
        weights, self.replicate_ids = _compute_likelihood_weights(sample)
        self.preprocessor = InputPreprocessor.fit(
            data.fpca_pipeline, sample.covariates, sample.weights
        )
        inputs = self.preprocessor.transform(sample.curves, sample.covariates)
        scaler = ResponseScaler.fit(winsorized, weights)
        targets = scaler.transform(winsorized)
        self.training = TrainingSet(np.arange(len(sample)), data, inputs, targets, weights, scaler)
        self.fold_preprocessor = FoldPreprocessor(
            self.training, self.preprocessor, reducer, len(data.scores.variances)
        )
        self.results = OutOfFoldPredictions(splits, self.fold_preprocessor, self.training)
        self.is_estimable = (
            not self.results.is_classification
            or compute_unseen_proportion(splits, sample.response.codes) < 0.5
        )
        self.pruning = (_MAX_LEARNERS, 0.0)
        if len(sample) >= _LARGE_SAMPLE_SIZE:
            self.pruning = (_LARGE_SAMPLE_MAX_LEARNERS, _LARGE_SAMPLE_LOSS_TOLERANCE)
        self.learners: dict[Candidate, Learner] = {}

    def fit_default_model(self) -> TrainedModel:
        """Stack the index model, the kernel learners and the random features."""
        results = self.results
        reduction = self.reducer._fit_reduction(self.data)
        # Only the detectors read the folds' components.
        self.fold_preprocessor.n_components = max(
            SHIFT_COMPONENTS, reduction.choice.setting.truncation
        )
        index_model = IndexModelCandidate(reduction, self.preprocessor, self.training)
        results.evaluate([BASELINE, index_model])
        search = KernelSearch(self.training, self.replicate_ids, results)
        results.evaluate(
            build_random_feature_candidates(search.inputs, search.raw, search.rows, self.rng)
        )
        is_nonlinear = search.run()
        candidates = list(results.losses)
        if (
            not reduction.dependence_found
        ):  # Its folds start from a fit to noise in their test rows.
            candidates.remove(index_model)
        model, selected = self._build_model(candidates, index_model, reduction, is_nonlinear)
        return self._finish_training(replace(model, is_clipped=True), selected, self.reducer)

    def fit_reduction_model(self, reducers: list[Reducer], link: LinkLike) -> TrainedModel:
        """Stack the settings of `reducers`, each followed by `link`."""
        results = self.results
        for reducer in reducers:
            search_settings(reducer, link, self.data, results)
        candidates = cast(list[IndexCandidate], list(results.losses))
        # In single precision, so that the first of the candidates that tie is the best.
        best = min(candidates, key=lambda candidate: np.float32(results.losses[candidate]))
        assert best.reducer is not None
        reduction = self._build_reduction(best)
        model, selected = self._build_model(candidates, best, reduction, None)
        is_clipped = link not in ("linear", "logistic")
        return self._finish_training(replace(model, is_clipped=is_clipped), selected, best.reducer)

    def _build_model(
        self,
        candidates: Sequence[Candidate],
        reduction_candidate: Candidate,
        reduction: Reduction,
        is_nonlinear: bool | None,
    ) -> tuple[StackedModel, list[Candidate]]:
        results = self.results
        problem, stacking = self._stack_candidates(candidates)
        selected = [candidates[index] for index in stacking.selected]
        ensemble = Ensemble(
            self.training.scaler, stacking, tuple(map(self._refit_candidate, selected))
        )
        predictions = problem.predict_cross_fitted(results.partition_rows(), *self.pruning)
        held_out = self._collect_held_out(predictions)
        (reduced,) = results.build_stacking_problem([reduction_candidate]).calibrate()[0]
        search = SearchResults(
            tuple(candidate.label for candidate in candidates),
            problem.compute_losses(),
            is_nonlinear,
            held_out.compute_rmse_ratio(reduced, predictions.T, results.targets),
        )
        settings = [candidate.label.setting for candidate in (reduction_candidate, *selected)]
        novelty, drift_detector = self._fit_detectors(max(s.truncation for s in settings if s))
        model = StackedModel(
            reduction,
            self.preprocessor,
            ensemble,
            search,
            held_out,
            None,
            novelty,
            self._select_reference_curves(),
            drift_detector,
        )
        return model, selected

    def _finish_training(
        self, model: StackedModel, selected: list[Candidate], reducer: Reducer
    ) -> TrainedModel:
        if not self.results.is_classification:
            model = self._calibrate_intervals(model)
        return TrainedModel(model, reducer, self.data, self._predict_training_rows(model, selected))

    def _refit_candidate(self, candidate: Candidate) -> Learner:
        if candidate not in self.learners:
            self.learners[candidate] = candidate.fit(self.training)
        return self.learners[candidate]

    def _stack_candidates(
        self, candidates: Sequence[Candidate]
    ) -> tuple[StackingProblem, StackingWeights]:
        problem = self.results.build_stacking_problem(candidates)
        if self.results.is_classification:
            prior = np.array([isinstance(c, RandomFeatureCandidate) for c in candidates], float)
            if not self.is_estimable:  # The out-of-fold losses mean nothing.
                if not prior.any():
                    prior[[c is not BASELINE for c in candidates].index(True) :][:_MAX_LEARNERS] = 1
                return problem, StackingWeights(prior / prior.sum(), np.ones(len(prior)))
            if prior.any():
                problem = problem.shrink_toward(prior / prior.sum())
            return problem, problem.fit_weights(*self.pruning)
        stacking = problem.fit_weights(*self.pruning)
        inputs = self.training.inputs.select_distinct_rows(
            count_reference_curves(self.training.inputs)
        )
        perturbations = perturb_curves(inputs)
        changes = np.zeros((len(candidates), 2 * len(inputs), len(problem.targets)))
        for index in stacking.selected:
            learner = self._refit_candidate(candidates[index])
            outputs = learner.predict(inputs)
            changes[index] = np.vstack([learner.predict(p) - outputs for p in perturbations])
        # A candidate that was not refitted is taken to be as sensitive as the average.
        changes[stacking.weights == 0] = np.tensordot(stacking.weights, changes, 1)
        problem = problem.penalize_sensitivity(changes, stacking.weights)
        return problem, problem.fit_weights(*self.pruning)

    def _predict_training_rows(self, model: StackedModel, selected: list[Candidate]) -> Array:
        training = self.training
        if len(training.rows) > MAX_SPLIT_ROWS:
            return model.predict(training.inputs)
        inputs = training.inputs.select_rows(slice(None))
        whole = Fold(training.rows, training.rows, self.fold_preprocessor)
        stacking = model.ensemble.stacking
        average = np.zeros_like(training.targets)
        for index, candidate in zip(stacking.selected, selected, strict=True):
            if isinstance(candidate, RandomFeatureCandidate):  # It has the features already.
                outputs = candidate.predict_fold(whole)
            else:
                outputs = self._refit_candidate(candidate).predict(inputs)
            average += stacking.weights[index] * stacking.calibrate(index, outputs)
        return model.clip_predictions(training.scaler.inverse_transform(average))

    def _calibrate_intervals(self, model: StackedModel) -> StackedModel:
        held_out = model.held_out
        to_columns = held_out.to_columns
        errors = to_columns(held_out.response.values - held_out.predictions)
        bounds = ResponseBounds.fit(
            to_columns(self.sample.response.values),
            self.training.weights,
            np.sqrt(compute_column_means(errors**2, held_out.weights)),
            is_curve=held_out.response.space is not None,
        )
        model = replace(model, bounds=bounds)
        held_out = replace(held_out, predictions=model.clip_predictions(held_out.predictions))
        novelty_scores = model.novelty.compute_scores(model.novelty.reference)
        sensitivity = Sensitivity.measure(
            lambda inputs: to_columns(model.ensemble.predict(inputs)),
            model.reference_curves.inputs,
            self.rng,
        )
        calibration = ConformalCalibration.from_held_out(held_out, novelty_scores)
        return replace(model, held_out=held_out, calibration=calibration, sensitivity=sensitivity)

    def _build_reduction(self, candidate: IndexCandidate) -> Reduction:
        assert candidate.reducer is not None
        is_dimension_given = is_positive_integer(candidate.reducer.n_directions)
        choice = Choice(
            candidate.setting,
            True,  # The reduction tests for dependence itself, on first use.
            "given" if self.data.truncation else "prediction_error",
            "given" if is_dimension_given else "prediction_error",
        )
        solution = candidate.solve(self.training)
        return Reduction.from_solution(self.data, choice, solution, self.reducer.outliers != "keep")

    def _fit_detectors(self, truncation: int) -> tuple[NoveltyDetector, DriftDetector]:
        def measure_test_rows(fold: Fold) -> Array:
            test = self.sample.select_rows(fold.test_rows)
            pipeline = fold.preprocessed[0].data.fpca_pipeline
            coordinates = pipeline.preprocess_curves(test.curves, test.covariates).values
            components = pipeline.components
            distances = compute_distances(components.truncate_components(truncation), coordinates)
            return np.column_stack([distances, estimate_shifts(components, coordinates)])

        measures = np.vstack(self.results.map_folds(measure_test_rows))
        max_rows = np.clip(
            _MAX_NOISE_REFERENCE_VALUES // self.training.inputs.space.width, 20, 1000
        )
        rows = subsample_systematically(len(self.sample), max_rows)
        drift_detector = DriftDetector.fit(self.training.inputs.select_rows(rows), measures[:, 2])
        return NoveltyDetector(truncation, measures[:, :2].copy()), drift_detector

    def _select_reference_curves(self) -> ReferenceCurves:
        split = self.sample.sampling_design.make_folds(DEFAULT_FOLD_COUNT, self.rng)[0]
        n_components = len(self.data.scores.variances)
        return ReferenceCurves.fit(self.sample.curves, self.training.inputs, split, n_components)

    def _collect_held_out(self, standardized_predictions: Array) -> HeldOutPredictions:
        rows = self.results.rows
        return HeldOutPredictions(
            rows,
            self.sample.response.select_rows(rows),
            self.training.scaler.inverse_transform(standardized_predictions),
            self.results.weights,
            self.sample.sampling_design.select_rows(np.unique(rows)),
            len(self.results.splits),
            self.is_estimable,
        )


def _compute_likelihood_weights(sample: Sample) -> tuple[Array, Array | None]:
    """Return weights that sum to the number of specimens, and replicates' specimen ids, if any.

    The rows of one cluster with one response are replicates of a specimen. The design's effective
    sample size would be too small: it holds for a mean, while adjacent rows of a series still show
    how the response follows small changes of the curve.
    """
    design = sample.sampling_design
    specimen_ids = np.arange(len(sample))
    if design.cluster_ids is not None:
        keys = np.column_stack([design.cluster_ids, sample.response.values[:, :3]])
        codes = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        is_correlated = design.intraclass_correlation > _REPLICATE_CORRELATION
        if codes.max() + 1 >= _MIN_SPECIMEN_COUNT or is_correlated:
            specimen_ids = codes
    n_specimens = specimen_ids.max() + 1
    weights = np.ones(len(sample)) if sample.weights is None else sample.weights
    weights = weights * (n_specimens / weights.sum())
    return weights, specimen_ids if n_specimens < len(sample) else None
