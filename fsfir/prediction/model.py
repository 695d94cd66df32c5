"""A fitted predictor as plain arrays, numbers and strings. The estimators wrap one."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm

from fsfir.core.correlations import DEPENDENCE_LEVEL
from fsfir.curves.containers import AnyCurves
from fsfir.inference.reduction import Reduction
from fsfir.inputs.responses import Response
from fsfir.prediction.cross_validation import CandidateLabel
from fsfir.prediction.drift import DriftDetector, Sensitivity, estimate_shifts
from fsfir.prediction.ensemble import Ensemble, InputPreprocessor, LearnerInputs
from fsfir.prediction.held_out import HeldOutPredictions
from fsfir.prediction.intervals import ConformalCalibration, ResponseBounds
from fsfir.prediction.novelty import NoveltyDetector, ReferenceCurves, compute_distances
from fsfir.utils.arrays import Array, format_row_names
from fsfir.utils.caching import cached_attribute

MAX_FITTED_ROWS = 200_000  # With some hundred coefficients, more would gain under 0.1%.


@dataclass(frozen=True, eq=False)
class SearchResults:
    """The candidates, in the order of the stacking weights."""

    labels: tuple[CandidateLabel, ...]
    losses: Array
    is_nonlinear: bool | None  # whether the Matern kernel beat the linear one, if they were tried
    # The held-out RMSE of the reduction over that of the ensemble, and its standard error.
    rmse_ratio: tuple[float, float]


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The rows as they were given."""

    names: pd.Index  # each row's label, or else its index in X
    has_labels: bool
    response: Response
    fitted_values: Array
    fitted_rows: Array  # the indices of the rows that the model was fitted to
    excluded_responses: Array  # the indices of the rows whose response is a sentinel or unit error
    winsorized_responses: list[int]  # the indices of the rows with a spike

    def format_names(self, rows: Array) -> str:
        return format_row_names(np.arange(len(rows)), self.names[rows].tolist())


@dataclass(frozen=True, eq=False)
class StackedModel:
    reduction: Reduction  # that of the best candidate which reduces the curves
    preprocessor: InputPreprocessor
    ensemble: Ensemble
    search: SearchResults
    held_out: HeldOutPredictions
    calibration: ConformalCalibration | None  # for a numeric response
    novelty: NoveltyDetector
    reference_curves: ReferenceCurves
    # Models of formats 1 and 2 have none of the following.
    drift_detector: DriftDetector | None = None
    sensitivity: Sensitivity | None = None  # for a numeric response
    bounds: ResponseBounds | None = None  # for a numeric response
    # Whether covariates and predictions are clipped to their ranges. With a linear link, not.
    is_clipped: bool = False

    def predict(self, inputs: LearnerInputs) -> Array:
        """Return values in the response's coordinates, or class probabilities."""
        return self.clip_predictions(self.ensemble.predict(self.clip_inputs(inputs)))

    def clip_inputs(self, inputs: LearnerInputs) -> LearnerInputs:
        return self.preprocessor.clip_covariates(inputs) if self.is_clipped else inputs

    def clip_predictions(self, predictions: Array) -> Array:
        if not self.is_clipped or self.bounds is None or self.held_out.response.space is not None:
            return predictions
        return self.bounds.clip(predictions, predictions)

    def compare_with_training(
        self, curves: AnyCurves, covariates: Array | None, inputs: LearnerInputs
    ) -> tuple[Array, Array]:
        """Return the results of `compute_distances` and of `DriftDetector.measure`."""
        pipeline = self.reduction.fpca_pipeline
        coordinates = pipeline.preprocess_curves(curves, covariates).values
        components = pipeline.components
        distances = compute_distances(
            components.truncate_components(self.novelty.truncation), coordinates
        )
        if self.drift_detector is None:
            return distances, np.zeros_like(distances)
        shifts = estimate_shifts(components, coordinates)
        return distances, self.drift_detector.measure(inputs, shifts)

    @cached_attribute
    def is_interpretable(self) -> bool:
        """Whether the model beats the baseline on the held-out rows, and not just by chance.

        A gain that is not significant itself counts if the reduction finds dependence.
        """
        if not self.held_out.is_estimable:
            return True
        statistics = self.held_out.compute_skill_statistics()
        if statistics.max() > norm.isf(DEPENDENCE_LEVEL / len(statistics)):
            return True
        return bool(statistics.max() > 0 and self.reduction.dependence_found)

    @cached_attribute
    def importance(self) -> Array:
        if not self.is_interpretable:
            return np.zeros(self.reduction.space.as_grid().width)
        return self.reference_curves.compute_importance(self.ensemble)

    def predict_imputations(self, curves: AnyCurves, inputs: LearnerInputs) -> dict[int, Array]:
        """Return, for rows with unusually many missing values, each imputation's prediction."""
        space = self.reduction.fpca_pipeline.space
        imputations = self.reference_curves.sample_imputations(curves, space, inputs)
        return {row: self.predict(imputed) for row, imputed in imputations}

    def find_outlying_rows(self) -> Array:
        """Return the indices, among the fitted rows, of those far from their prediction."""
        scores = None if self.calibration is None else self.calibration.scores
        return self.held_out.find_outlying_rows(scores)

    def tabulate_candidates(self) -> pd.DataFrame:
        """The loss is the log loss, or the squared error of the standardized response."""
        labels = self.search.labels
        weights = self.ensemble.stacking.weights
        settings = [label.setting for label in labels]
        table = pd.DataFrame(
            {
                "reducer": [label.reducer for label in labels],
                "truncation": [setting.truncation if setting else 0 for setting in settings],
                "n_directions": [setting.n_directions if setting else 0 for setting in settings],
                "ridge": [setting.ridge if setting else 0.0 for setting in settings],
                "features": [label.features for label in labels],
                "feature_weights": [label.has_feature_weights for label in labels],
                "link": [label.link for label in labels],
                "weight": weights,
                "loss": self.search.losses,
            }
        )
        optional = ("ridge", "features", "feature_weights")
        table = table.drop(columns=[name for name in optional if not table[name].any()])
        return table.iloc[np.lexsort((self.search.losses, -weights))].reset_index(drop=True)
