"""Ridge regressions on the random features, solved in the span of the training rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from fsfir._convolution import LANE_COUNT
from fsfir.prediction.cross_validation import CandidateLabel, Fold, TrainingSet
from fsfir.prediction.ensemble import LearnerInputs
from fsfir.prediction.features import average_bins
from fsfir.prediction.kernel_learners import LINEAR_KERNEL, FeatureData, OutputTransform
from fsfir.prediction.kernel_ridge import MAX_DUAL_ROWS, KernelExpansion
from fsfir.prediction.random_features import (
    CLASSIFICATION_FAMILIES,
    REGRESSION_FAMILIES,
    FeatureBank,
)
from fsfir.utils.arrays import Array, compute_column_means, subsample_systematically
from fsfir.utils.parallel import map_in_threads, split_range

RANDOM_FEATURES = "random features"  # in place of a reducer, in a candidate's label
_MIN_SIGNAL_POINTS = 16  # A shorter curve has no room for a shape to shift in.
MAX_SIGNAL_POINTS = 512  # A finer grid is averaged in bins. With 200, accuracy fell by a point.
_MAX_EXAMPLE_ROWS = 128  # that biases, shapelets and thresholds are drawn from
_FULL_BUDGET_ROWS = 250  # A larger sample gets fewer features, so that the time levels off.
_FULL_BUDGET_POINTS = 64  # A shorter curve has few distinct shapes, and gets fewer features.
_MIN_BUDGET = 0.25  # the least proportion of the features, and that of a regression
_SCALE_FLOOR = 0.05  # of the mean standard deviation, added to that of each feature
_MAX_STANDARDIZED_FEATURE = 10.0  # bounds the effect of an outlying value in a new curve


@dataclass(frozen=True, eq=False)
class SignalScaler:
    """Puts each part of a curve on `n_points`, with one mean and one scale for the whole part."""

    n_points: int
    means: Array
    scales: Array

    @classmethod
    def fit(cls, inputs: LearnerInputs) -> Self:
        width = max(part.width for part in inputs.space.as_grid().parts)
        n_points = width // -(-width // MAX_SIGNAL_POINTS)
        signals = cls(n_points, np.zeros(1), np.ones(1)).transform(inputs)
        scales = signals.std(axis=(0, 2))
        return cls(n_points, signals.mean(axis=(0, 2)), np.where(scales > 0, scales, 1))

    def transform(self, inputs: LearnerInputs) -> Array:
        channels = []
        for columns in inputs.space.as_grid().slices:
            values = inputs.values[:, columns]
            values = average_bins(values, max(values.shape[1] // self.n_points, 1))
            positions = np.linspace(0, values.shape[1] - 1, self.n_points)
            channels.append(values[:, positions.round().astype(int)])
        return (np.stack(channels, axis=1) - self.means[:, None]) / self.scales[:, None]


@dataclass(frozen=True, eq=False)
class RandomFeatureMap:
    signal_scaler: SignalScaler
    banks: tuple[FeatureBank, ...]

    def transform(self, inputs: LearnerInputs) -> Array:
        """Return the (feature, row) features, in double precision."""

        def transform_batch(rows: slice) -> Array:
            signals = self.signal_scaler.transform(inputs.select_rows(rows))
            return np.vstack([bank.transform(signals) for bank in self.banks])

        batches = map_in_threads(transform_batch, split_range(len(inputs), LANE_COUNT))
        return np.hstack(batches, dtype=float)


@dataclass(frozen=True, eq=False)
class FeatureScaler:
    means: Array
    scales: Array

    @classmethod
    def fit(cls, features: Array, weights: Array) -> Self:
        means = compute_column_means(features.T, weights)
        mean_squares = np.einsum("ij,ij,j->i", features, features, weights / weights.sum())
        scales = np.sqrt((mean_squares - means**2).clip(min=0))
        return cls(means, scales + _SCALE_FLOOR * np.median(scales) + 1e-6)

    def transform(self, features: Array, covariates: Array) -> Array:
        """Return the (row, feature) design, overwriting `features`.

        The covariates come last. Together they have the variance of all the features.
        """
        features -= self.means[:, None]
        features /= self.scales[:, None]
        features.clip(-_MAX_STANDARDIZED_FEATURE, _MAX_STANDARDIZED_FEATURE, out=features)
        if not covariates.size:
            return features.T
        factor = np.sqrt(len(features) / covariates.shape[1])
        return np.vstack([features, factor * covariates.T]).T


@dataclass(frozen=True, eq=False)
class RandomFeatureLearner:
    feature_map: RandomFeatureMap
    feature_scaler: FeatureScaler
    expansion: KernelExpansion
    output_transform: OutputTransform

    def predict(self, inputs: LearnerInputs) -> Array:
        def predict_batch(rows: slice) -> Array:
            batch = inputs.select_rows(rows)
            features = self.feature_map.transform(batch)
            return self.expansion(self.feature_scaler.transform(features, batch.covariates))

        outputs = map_in_threads(predict_batch, split_range(len(inputs), LANE_COUNT))
        return self.output_transform(np.vstack(outputs))


class RandomFeatureCandidate:
    """With Z the landmarks' design and Z Z' = L L', a row z has the coordinates L^-1 Z z.

    A ridge regression on these coordinates equals that on the features if every row is a
    landmark, and is its Nystroem approximation otherwise.
    """

    def __init__(
        self,
        name: str,
        feature_map: RandomFeatureMap,
        inputs: LearnerInputs,
        raw: FeatureData,
        rows: Array,
    ) -> None:
        self.label = CandidateLabel(RANDOM_FEATURES, "linear", features=name)
        self.feature_map = feature_map
        self.rows = rows
        indices = subsample_systematically(len(inputs), MAX_DUAL_ROWS)
        landmarks = inputs if len(indices) == len(inputs) else inputs.select_rows(indices)
        features = feature_map.transform(landmarks)
        self.feature_scaler = FeatureScaler.fit(features, raw.data.weights[indices])
        self.design = self.feature_scaler.transform(features, landmarks.covariates)
        gram = self.design @ self.design.T
        # Dividing by this makes the mean squared norm of a row about one, as `RIDGE_GRID` assumes.
        self.norm = np.sqrt(self.design.shape[1])
        self.cholesky = np.linalg.cholesky(gram + 1e-10 * self.norm**2 * np.eye(len(gram)))
        if len(landmarks) < len(inputs):
            blocks = map(inputs.select_rows, split_range(len(inputs), 8 * LANE_COUNT))
            gram = np.hstack(map_in_threads(self._multiply_by_landmarks, blocks))
        coordinates = solve_triangular(self.cholesky, gram, lower=True).T / self.norm
        self.features = replace(raw, data=replace(raw.data, inputs=coordinates))

    def _multiply_by_landmarks(self, inputs: LearnerInputs) -> Array:
        features = self.feature_map.transform(inputs)
        return self.design @ self.feature_scaler.transform(features, inputs.covariates).T

    def _fit_coordinates(self, rows: Array) -> KernelExpansion:
        features = self.features.select_rows(np.flatnonzero(np.isin(self.rows, rows)))
        system, ridges, _ = features.select_ridges(LINEAR_KERNEL)
        return system.solve(ridges)

    def fit(self, training: TrainingSet) -> RandomFeatureLearner:
        fitted = self._fit_coordinates(training.rows)
        duals = solve_triangular(self.cholesky, fitted.slopes, lower=True, trans="T")
        expansion = KernelExpansion.from_linear(fitted.intercept, self.design.T @ duals / self.norm)
        return RandomFeatureLearner(
            self.feature_map, self.feature_scaler, expansion, self.features.output_transform
        )

    def predict_fold(self, fold: Fold) -> Array:
        coordinates = self.features.data.inputs[np.searchsorted(self.rows, fold.test_rows)]
        return self.features.output_transform(self._fit_coordinates(fold.train_rows)(coordinates))


def build_random_feature_candidates(
    inputs: LearnerInputs, raw: FeatureData, rows: Array, rng: np.random.Generator
) -> list[RandomFeatureCandidate]:
    """Return a candidate for each family. `inputs` and `raw` hold the sample's `rows`."""
    if max(part.width for part in inputs.space.as_grid().parts) < _MIN_SIGNAL_POINTS:
        return []
    examples = inputs.select_distinct_rows(_MAX_EXAMPLE_ROWS)
    signal_scaler = SignalScaler.fit(examples)
    signals = signal_scaler.transform(examples)
    budget = min(1, _FULL_BUDGET_ROWS / len(inputs), signals[0].size / _FULL_BUDGET_POINTS)
    budget = max(budget, _MIN_BUDGET)
    families = CLASSIFICATION_FAMILIES
    if not raw.output_transform.is_classification:
        budget = _MIN_BUDGET
        families = REGRESSION_FAMILIES
    candidates = []
    for name, draw_banks in families.items():
        feature_map = RandomFeatureMap(signal_scaler, tuple(draw_banks(signals, budget, rng)))
        candidates.append(RandomFeatureCandidate(name, feature_map, inputs, raw, rows))
    return candidates
