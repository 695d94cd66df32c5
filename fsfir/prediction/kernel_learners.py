"""Kernel ridge regressions on feature representations, with learned feature weights."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from fsfir.fourier.network import WeightedData
from fsfir.prediction.cross_validation import CandidateLabel, Fold, TrainingSet
from fsfir.prediction.ensemble import LearnerInputs
from fsfir.prediction.features import FeatureTransformer
from fsfir.prediction.kernel_ridge import Kernel, KernelExpansion, KernelRidgeSystem
from fsfir.utils.arrays import Array, compute_column_means

LINEAR_KERNEL = Kernel("linear")
# The length scale is eight times the rows' typical norm. With the ridge free, the kernel then acts
# as a spline, which has no scale of its own. Shorter ones added nothing on real curves.
MATERN_KERNEL = Kernel("matern", 8.0)

# Where classes differ only in faint components, the likelihood of a small sample sees no signal,
# though a nearly interpolating fit classifies well. The Matern learners keep the REML ridge.
_MAX_LINEAR_CLASSIFIER_RIDGE = 0.01

_FEATURE_WEIGHT_ROW_RANGE = (500, 2000)  # Within it, a quarter of the rows fit the weights.
_GRADIENT_ROWS = 100
_FEATURE_WEIGHT_BANDWIDTH = 0.005  # as a proportion of the features
_MAX_TARGET_COMPONENTS = 24  # Each costs a solve, and the later ones are mostly noise.


@dataclass(frozen=True, eq=False)
class OutputTransform:
    """Maps a regression's outputs to the response's columns.

    For classes the outputs estimate probabilities, but may be negative. The logit is
    ``asinh(output / logit_scale)``: a logarithm well above the scale, and defined below it.
    """

    axes: Array
    logit_scale: float | None = None

    @classmethod
    def fit(cls, data: WeightedData, is_classification: bool) -> "OutputTransform":
        """Many columns, such as a curve's, are fitted by their leading principal components."""
        n_targets = data.targets.shape[1]
        if is_classification:
            min_proportion = compute_column_means(data.targets, data.weights).min()
            return cls(np.eye(n_targets), max(min_proportion, 0.01) / 2)
        if n_targets <= _MAX_TARGET_COMPONENTS // 3:
            return cls(np.eye(n_targets))
        data = data.subsample_rows(2000)
        centered = data.targets - compute_column_means(data.targets, data.weights)
        _, singular_values, axes = np.linalg.svd(
            centered * np.sqrt(data.weights)[:, None], full_matrices=False
        )
        rank = np.count_nonzero(singular_values > 1e-6 * singular_values[0])
        return cls(axes[: min(_MAX_TARGET_COMPONENTS, rank)])

    @property
    def is_classification(self) -> bool:
        return self.logit_scale is not None

    def __call__(self, outputs: Array) -> Array:
        if self.logit_scale is None:
            return outputs @ self.axes
        return np.arcsinh(outputs / self.logit_scale)


@dataclass(frozen=True, eq=False)
class KernelLearner:
    """Each feature is clipped to `lower` and `upper`, then multiplied by its weight."""

    transformers: tuple[FeatureTransformer, ...]
    lower: Array
    upper: Array
    feature_weights: Array
    expansion: KernelExpansion
    output_transform: OutputTransform

    def predict(self, inputs: LearnerInputs) -> Array:
        features = [transformer.transform(inputs.values) for transformer in self.transformers]
        return self.predict_features(np.hstack(features))

    def predict_features(self, features: Array) -> Array:
        weighted = features.clip(self.lower, self.upper) * self.feature_weights
        return self.output_transform(self.expansion(weighted))


@dataclass(frozen=True, eq=False)
class FeatureData:
    """Rows in one or more feature representations, side by side."""

    transformers: tuple[FeatureTransformer, ...]
    data: WeightedData
    replicate_ids: Array | None  # Rows with one id are technical replicates.
    output_transform: OutputTransform

    def select_rows(self, rows: Array) -> "FeatureData":
        replicate_ids = None if self.replicate_ids is None else self.replicate_ids[rows]
        return replace(self, data=self.data.select_rows(rows), replicate_ids=replicate_ids)

    def join(self, other: "FeatureData") -> "FeatureData":
        data = replace(self.data, inputs=np.hstack([self.data.inputs, other.data.inputs]))
        return replace(self, transformers=self.transformers + other.transformers, data=data)

    def select_ridges(self, kernel: Kernel) -> tuple[KernelRidgeSystem, Array, float]:
        """Return the system, its REML ridges and their deviance.

        Replicates are averaged for the likelihood: they agree with each other whatever the noise
        variance is, which would be estimated as zero.
        """
        system = KernelRidgeSystem(self.data, kernel)
        tuning_system = system
        if self.replicate_ids is not None:
            tuning_system = KernelRidgeSystem(self._average_replicates(), kernel)
        is_classification = self.output_transform.is_classification
        ridges, deviance = tuning_system.select_ridges(is_shared=is_classification)
        if is_classification and kernel == LINEAR_KERNEL:
            ridges = ridges.clip(max=_MAX_LINEAR_CLASSIFIER_RIDGE)
        return system, ridges, deviance

    def _average_replicates(self) -> WeightedData:
        assert self.replicate_ids is not None
        data = self.data.select_rows(np.argsort(self.replicate_ids, kind="stable"))
        starts = np.unique(np.sort(self.replicate_ids), return_index=True)[1]
        weights = np.add.reduceat(data.weights, starts)
        inputs, targets = (
            np.add.reduceat(values * data.weights[:, None], starts) / weights[:, None]
            for values in (data.inputs, data.targets)
        )
        return WeightedData(inputs, targets, weights)

    def fit_learner(self, kernel: Kernel, n_iterations: int) -> KernelLearner:
        features = self.data.inputs
        feature_weights = np.full(features.shape[1], len(self.transformers) ** -0.5)
        if n_iterations:
            data = self.data if self.replicate_ids is None else self._average_replicates()
            data = data.subsample_rows(np.clip(len(data) // 4, *_FEATURE_WEIGHT_ROW_RANGE))
            subset = replace(self, data=data, replicate_ids=None)
            for _ in range(n_iterations):
                feature_weights = subset._update_feature_weights(kernel, feature_weights)
        # One outlying value of a new curve cannot dominate its prediction: a feature is
        # extrapolated by at most its training range.
        minima = features.min(axis=0)
        maxima = features.max(axis=0)
        return KernelLearner(
            self.transformers,
            2 * minima - maxima,
            2 * maxima - minima,
            feature_weights,
            self._fit_expansion(kernel, feature_weights),
            self.output_transform,
        )

    def _fit_expansion(self, kernel: Kernel, feature_weights: Array) -> KernelExpansion:
        data = replace(self.data, inputs=self.data.inputs * feature_weights)
        system, ridges, _ = replace(self, data=data).select_ridges(kernel)
        return system.solve(ridges)

    def _update_feature_weights(self, kernel: Kernel, feature_weights: Array) -> Array:
        """Weight each feature by the root mean square of the fitted gradient along it.

        Iterated, this removes the subintervals that hold only noise. It is the recursive feature
        machine of Radhakrishnan and others with a diagonal metric, smoothed along the curve; see
        "Base learners" in docs/prediction.md.
        """
        expansion = self._fit_expansion(kernel, feature_weights)
        subset = self.data.select_rows(slice(None, None, -(-len(self.data) // _GRADIENT_ROWS)))
        squares = feature_weights**2 * expansion.compute_mean_squared_gradient(
            subset.inputs * feature_weights, subset.weights
        )
        stops = np.cumsum([len(transformer.center) for transformer in self.transformers])
        blocks = np.split(squares, stops[:-1])
        for transformer, block in zip(self.transformers, blocks, strict=True):
            if transformer.specification.has_ordered_columns:
                block[:] = gaussian_filter1d(
                    block, max(0.5, _FEATURE_WEIGHT_BANDWIDTH * len(block))
                )
        squared_norm = squares @ compute_column_means(self.data.inputs**2, self.data.weights)
        return np.sqrt(squares / squared_norm) if squared_norm > 0 else feature_weights


@dataclass(frozen=True, eq=False)
class KernelCandidate:
    label: CandidateLabel
    features: FeatureData
    rows: Array  # the sorted indices, in the whole sample, of the rows of `features`
    kernel: Kernel
    n_iterations: int  # of the feature weights

    def fit(self, training: TrainingSet) -> KernelLearner:
        return self._fit_rows(training.rows)

    def _fit_rows(self, rows: Array) -> KernelLearner:
        features = self.features
        positions = np.flatnonzero(np.isin(self.rows, rows))
        if len(positions) < len(self.rows):
            features = features.select_rows(positions)
        return features.fit_learner(self.kernel, self.n_iterations)

    def predict_fold(self, fold: Fold) -> Array:
        features = self.features.data.inputs[np.searchsorted(self.rows, fold.test_rows)]
        return self._fit_rows(fold.train_rows).predict_features(features)
