"""A sample in the coordinates of its principal components: the input of every method."""

from dataclasses import dataclass, field, replace

import numpy as np

from fsfir.core.correlations import ResponseCorrelations, compute_max_truncation
from fsfir.core.response_basis import build_response_basis
from fsfir.inputs.responses import Response
from fsfir.inputs.sampling_design import SamplingDesign
from fsfir.utils.arrays import Array, compute_column_means, subsample_by_hash
from fsfir.utils.blocks import map_blocks, sum_columns
from fsfir.utils.caching import cached_attribute
from fsfir.utils.linalg import compute_principal_axes


@dataclass(eq=False)
class Scores:
    values: Array  # (rows, components): centered and uncorrelated; float32 for a large matrix
    variances: Array
    total_variance: float
    response: Response  # adjusted for any covariates
    weights: Array | None
    sampling_design: SamplingDesign
    n_covariates: int = 0
    is_distributed: bool = False
    _correlations: ResponseCorrelations | None = field(default=None, init=False)

    def __len__(self) -> int:
        return len(self.values)

    @cached_attribute
    def effective_sample_size(self) -> float:
        return self.sampling_design.compute_effective_sample_size(self.weights)

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def max_truncation(self) -> int:
        """The largest candidate for an automatic m."""
        return compute_max_truncation(
            len(self.variances), self.effective_sample_size - self.n_covariates
        )

    @cached_attribute
    def response_basis(self) -> Array:
        return build_response_basis(self.response, self.weights, self.values.dtype)

    @cached_attribute
    def robust_response(self) -> Response:
        return self.response.transform_robustly(self.weights)

    def whiten_scores(self, count: int | None = None) -> Array:
        return self.values[:, :count] / np.sqrt(self.variances[:count])

    def compute_indices(self, coefficients: Array) -> Array:
        leading = self.values[:, : len(coefficients)]
        return map_blocks(lambda block: block @ coefficients, leading, width=len(coefficients.T))

    @cached_attribute
    def response_cross_products(self) -> Array:
        """The weighted cross product of each score with the centered response: with its first
        column, with the class codes, or with the mean of each response curve."""
        values = self.response.values
        level = values.mean(axis=1) if self.response.kind == "curve" else values[:, 0]
        level = (level - level.mean()) * (1 if self.weights is None else self.weights)
        return sum_columns(self.values, level)

    def subsample_rows(self, max_rows: int) -> Array:
        """Return about `max_rows` row indices; the selected rows do not depend on their order."""
        return subsample_by_hash(self.whiten_scores(1)[:, 0], max_rows)

    def compute_response_correlations(self, count: int) -> ResponseCorrelations:
        """Return the correlations of the first `count` components with `response_basis`."""
        count = min(count, len(self.variances))
        if self._correlations is None or self._correlations.max_truncation < count:
            self._correlations = ResponseCorrelations.estimate(
                self.values[:, :count],
                self.variances[:count],
                self.response_basis,
                self.weights,
                self.effective_sample_size - self.n_covariates,
            )
        return self._correlations.truncate_components(count)

    def truncate_components(self, count: int) -> "Scores":
        return replace(self, values=self.values[:, :count], variances=self.variances[:count])

    def select_rows(self, rows: Array) -> "Scores":
        """Return `rows`, recentered on the same components, which suits a large random subset."""
        weights = None if self.weights is None else self.weights[rows]
        values = np.asarray(self.values[rows], float)
        values -= compute_column_means(values, weights)
        return replace(
            self,
            values=values,
            response=self.response.select_rows(rows),
            weights=weights,
            sampling_design=self.sampling_design.select_rows(rows),
        )

    def refit_on_rows(
        self, rows: Array, weights: Array | None = None
    ) -> tuple["Scores", Array, Array]:
        """Refit the FPCA to `rows`, optionally with new `weights`.

        Returns the new scores, and the mean and axes such that ``(values - mean) @ axes`` maps
        these scores to the new components.
        """
        if weights is None and self.weights is not None:
            weights = self.weights[rows]
        values = np.asarray(self.values[rows], float)
        mean, variances, axes = compute_principal_axes(values, weights)
        axes = np.ascontiguousarray(axes * np.where(np.diag(axes) < 0, -1, 1))
        refitted = replace(
            self,
            values=values @ axes - mean @ axes,
            variances=variances,
            response=self.response.select_rows(rows),
            weights=weights,
            sampling_design=self.sampling_design.select_rows(rows),
        )
        return refitted, mean, axes
