"""The base learners' inputs and protocol, and their weighted average."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from fsfir.curves.containers import AnyCurves
from fsfir.curves.fpca_pipeline import FPCAPipeline
from fsfir.curves.spaces import Space
from fsfir.fourier.targets import ResponseScaler
from fsfir.prediction.stacking import StackingWeights
from fsfir.utils.arrays import Array, compute_column_means, subsample_systematically
from fsfir.utils.blocks import map_blocks
from fsfir.utils.caching import cached_attribute

# Of a covariate's training range, on each side. A new row of the same population seldom exceeds it.
_COVARIATE_MARGIN = 0.25


@dataclass(frozen=True, eq=False)
class LearnerInputs:
    """Imputed and smoothed curves, and standardized covariates."""

    coordinates: Array
    covariates: Array
    space: Space

    def __len__(self) -> int:
        return len(self.covariates)

    def select_rows(self, rows: Array | slice) -> "LearnerInputs":
        coordinates = np.asarray(self.coordinates[rows], dtype=float)
        return LearnerInputs(coordinates, self.covariates[rows], self.space)

    def select_distinct_rows(self, max_rows: int) -> "LearnerInputs":
        """Select distinct curves by their content, so that row order and repeats are ignored."""
        direction = np.cos(np.arange(self.space.width))
        keys = map_blocks(
            lambda block: np.einsum("ij,j->i", block, direction)[:, None], self.coordinates, width=1
        )
        rows = np.unique(keys, return_index=True)[1]
        return self.select_rows(rows[subsample_systematically(len(rows), max_rows)])

    @cached_attribute
    def values(self) -> Array:
        """The curves at their grid points, then the covariates."""
        values = self.space.evaluate(self.coordinates)
        return np.hstack([values, self.covariates]) if self.covariates.size else values


@dataclass(frozen=True, eq=False)
class InputPreprocessor:
    """Turns curves and encoded covariates into `LearnerInputs`."""

    fpca_pipeline: FPCAPipeline
    covariate_means: Array
    covariate_scales: Array
    covariate_limits: Array | None = None  # (2, covariate), standardized: the range with a margin

    @classmethod
    def fit(
        cls, fpca_pipeline: FPCAPipeline, covariates: Array | None, weights: Array | None
    ) -> Self:
        if covariates is None:
            return cls(fpca_pipeline, np.zeros(0), np.ones(0))
        means = compute_column_means(covariates, weights)
        scales = np.sqrt(compute_column_means((covariates - means) ** 2, weights))
        scales = np.where(scales > 1e-9, scales, 1)
        margins = _COVARIATE_MARGIN * np.ptp(covariates, axis=0) + 1e-9 * scales
        limits = np.array([covariates.min(axis=0) - margins, covariates.max(axis=0) + margins])
        return cls(fpca_pipeline, means, scales, (limits - means) / scales)

    def transform(self, curves: AnyCurves, covariates: Array | None) -> LearnerInputs:
        prepared = self.fpca_pipeline.impute_and_smooth(curves, covariates)
        design = np.empty((len(curves), 0)) if covariates is None else covariates
        standardized = (design - self.covariate_means) / self.covariate_scales
        return LearnerInputs(prepared.values, standardized, prepared.space)

    def clip_covariates(self, inputs: LearnerInputs) -> LearnerInputs:
        if self.covariate_limits is None:
            return inputs
        return replace(inputs, covariates=inputs.covariates.clip(*self.covariate_limits))

    def find_extrapolated_rows(self, inputs: LearnerInputs) -> Array:
        """Return a mask of the rows with a covariate beyond its limits."""
        return (self.clip_covariates(inputs).covariates != inputs.covariates).any(axis=1)


class Learner(Protocol):
    """A fitted base learner."""

    def predict(self, inputs: LearnerInputs) -> Array:
        """Return standardized responses or, for classes, logits, with a row for each input."""


@dataclass(frozen=True, eq=False)
class Ensemble:
    scaler: ResponseScaler
    stacking: StackingWeights
    learners: tuple[Learner, ...]  # in the order of ``stacking.selected``

    def predict(self, inputs: LearnerInputs) -> Array:
        """Return values in the response's units, or class probabilities."""
        means = self._average_outputs(inputs, lambda outputs: outputs, len(self.scaler.center))
        return self.scaler.inverse_transform(means)

    def predict_with_disagreement(
        self, inputs: LearnerInputs, to_columns: Callable[[Array], Array]
    ) -> tuple[Array, Array]:
        """Return the predictions and the learners' standard deviation, in the response's columns.

        `to_columns` is the linear map from the response's coordinates to its columns.
        """
        weights = self.stacking.weights[self.stacking.selected]
        scale = self.scaler.scale

        def append_squared_deviations(outputs: Array) -> Array:
            deviations = (outputs - np.tensordot(weights, outputs, 1)) * scale
            squares = np.array([to_columns(deviation) ** 2 for deviation in deviations])
            return np.dstack([outputs, squares])

        n_outputs = len(scale)
        width = n_outputs + to_columns(scale[None]).shape[1]
        means = self._average_outputs(inputs, append_squared_deviations, width)
        predictions = to_columns(self.scaler.inverse_transform(means[:, :n_outputs]))
        return predictions, np.sqrt(means[:, n_outputs:])

    def _average_outputs(
        self, inputs: LearnerInputs, function: Callable[[Array], Array], width: int
    ) -> Array:
        """Return the weighted mean of a `function` of the (learner, row, column) outputs."""
        selected = self.stacking.selected

        def average_block(coordinates: Array, covariates: Array) -> Array:
            block = LearnerInputs(coordinates, covariates, inputs.space)
            outputs = [
                self.stacking.calibrate(index, learner.predict(block))
                for index, learner in zip(selected, self.learners, strict=True)
            ]
            return np.tensordot(self.stacking.weights[selected], function(np.array(outputs)), 1)

        return map_blocks(average_block, inputs.coordinates, inputs.covariates, width=width)

    def compute_linear_contrasts(self, inputs: LearnerInputs) -> Array:
        """Return each row's outputs less the last row's, for linear learners.

        For classes, the outputs are the learners' mean logits.
        """
        inverse_temperatures = self.stacking.inverse_temperatures
        factors = self.stacking.weights
        if inverse_temperatures is not None:
            factors = factors * inverse_temperatures
        pairs = zip(self.stacking.selected, self.learners, strict=True)
        outputs = np.sum([factors[index] * learner.predict(inputs) for index, learner in pairs], 0)
        return (outputs[:-1] - outputs[-1]) * self.scaler.scale
