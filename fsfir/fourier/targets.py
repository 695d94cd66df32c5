"""A response of any kind as standardized target columns for least squares."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fsfir.fourier.network import WeightedData
from fsfir.inputs.responses import Response, compute_outer_fences
from fsfir.utils.arrays import Array, compute_column_means, compute_mean_product, compute_quantiles

MAX_NETWORK_TARGETS = 8  # each target adds its output weights to the normal equations
MAX_ROWS_FOR_TARGET_AXES = 20_000


@dataclass(frozen=True)
class ResponseScaler:
    """Standardizes a response by its winsorized mean and deviation. Classes become indicators."""

    center: Array
    scale: Array
    robust: bool  # whether a large residual can be treated as an outlier

    @classmethod
    def fit(cls, response: Response, weights: Array) -> Self:
        if response.classes is not None:
            return cls(np.zeros(len(response.classes)), np.ones(len(response.classes)), False)
        values = response.values
        robust = False
        if response.kind == "numeric":
            levels = (0.05, 0.25, 0.5, 0.75, 0.95)
            quantiles = np.array([compute_quantiles(y, levels, weights) for y in values.T]).T
            # Where many values are tied, as in counts, the extreme ones are the signal.
            is_untied = (np.diff(quantiles, axis=0) > 0).all(axis=0)
            winsorized = values.clip(*compute_outer_fences(quantiles[0], quantiles[-1]))
            values = np.where(is_untied, winsorized, values)
            robust = bool(is_untied.all())
        center = compute_column_means(values, weights)
        variances = compute_column_means((values - center) ** 2, weights)
        variances[np.ptp(values, axis=0) == 0] = 0
        if response.kind == "curve":
            variances[:] = variances.mean()
        return cls(center, np.sqrt(np.where(variances > 0, variances, 1)), robust)

    def transform(self, response: Response) -> Array:
        if response.classes is not None:
            return np.eye(len(response.classes))[response.codes]
        return (response.values - self.center) / self.scale

    def inverse_transform(self, targets: Array) -> Array:
        return targets * self.scale + self.center


def compute_target_projection(data: WeightedData, is_categorical: bool) -> tuple[Array, Array]:
    """Compute an offset and axes such that the network fits ``(targets - offset) @ axes``.

    Class indicators are centered and whitened. Of more than MAX_NETWORK_TARGETS columns, the axes
    are the leading singular vectors of their covariance with the inputs and their squares.
    This rule is specific to fsfir; see "The two schemes" in docs/fourier.md.
    """
    offset = np.zeros(data.targets.shape[1])
    axes = np.eye(len(offset))[:, np.ptp(data.targets, axis=0) > 0]
    if is_categorical and axes.size:
        offset = compute_column_means(data.targets, data.weights)
        present = np.flatnonzero(offset)
        covariance = (np.diag(offset) - np.outer(offset, offset))[np.ix_(present, present)]
        axes = axes[:, :-1] @ np.linalg.inv(np.linalg.cholesky(covariance[:-1, :-1])).T
    if axes.shape[1] > MAX_NETWORK_TARGETS:
        sample = data.subsample_rows(MAX_ROWS_FOR_TARGET_AXES)
        features = np.hstack([sample.inputs, (sample.inputs**2 - 1) / 2**0.5])
        moments = compute_mean_product((sample.targets - offset) @ axes, features, sample.weights)
        axes = axes @ np.linalg.svd(moments, full_matrices=False)[0][:, :MAX_NETWORK_TARGETS]
        if not is_categorical:
            variances = compute_column_means((sample.targets @ axes) ** 2, sample.weights)
            axes /= np.sqrt(variances.max())
    return offset, axes if axes.size else np.eye(len(offset), 1)
