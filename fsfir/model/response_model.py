"""The fitted model of the response, given its indices and covariates."""

from dataclasses import dataclass, replace

import numpy as np

from fsfir.model.covariates import CovariateTerms
from fsfir.model.data import ModelData
from fsfir.model.families.base import Family
from fsfir.model.families.cox import Cox, estimate_baseline_hazard
from fsfir.model.search import subsample_rows
from fsfir.model.solver import (
    LinkFit,
    State,
    fit_link,
    fit_null_model,
    linearize,
    sum_moments,
)
from fsfir.utils.arrays import Array, compute_mean_product
from fsfir.utils.parallel import map_in_threads, split_range

MAX_LINK_ROWS = 12_000  # Further rows enter through one Newton step.
LINK_ITERATIONS = 6
# Of the variance of the link's values. It admits about the curvature of a logistic link.
CURVATURE_PROPORTION = 0.3
ROWS_PER_PREDICTION_BLOCK = 8192


@dataclass(frozen=True, eq=False)
class ResponseModel:
    link: LinkFit  # Its `directions` standardize the indices.
    covariance_roots: list[Array]  # R'R is each block's posterior covariance, given the indices
    covariate_terms: CovariateTerms | None
    baseline_hazard: Array | None  # for survival: the event times, and the cumulative hazard

    @classmethod
    def fit(
        cls,
        data: ModelData,
        family: Family,
        covariate_terms: CovariateTerms | None,
        direction_edf: float,
    ) -> "ResponseModel":
        """The scores of `data` are the indices, with unit `score_deviations`."""
        variances, axes = np.linalg.eigh(
            compute_mean_product(data.scores, data.scores, data.weights)
        )
        whitener = (axes / np.sqrt(np.maximum(variances, 1e-14 * variances[-1]))) @ axes.T
        rows = subsample_rows(data, family, MAX_LINK_ROWS)
        state = fit_at_directions(rows, family, whitener, direction_edf)
        linearization = linearize(state, sum_moments(state, data, with_directions=False))
        link = linearization.link
        predictors = link.compute_predictors(state.design)
        link = replace(link, family=link.family.prepare_predictions(rows, predictors))
        model = cls(link, linearization.covariance_roots, covariate_terms, None)
        if not isinstance(family, Cox):
            return model
        log_hazards = model.compute_mean(data.scores, data.covariates, data.offset)[:, 0]
        return replace(model, baseline_hazard=estimate_baseline_hazard(data, log_hazards))

    def undersmooth_link(self, data: ModelData) -> "ResponseModel":
        """Refit with a floor on the variance of the link's Gaussian process.

        Curvature that is too slight to be selected biases a link by more than its standard error,
        so intervals come from this model.
        """
        state = State.evaluate(self.link, data.subsample_rows(MAX_LINK_ROWS))
        features = state.design[:, 1 + data.covariates.shape[1] :]
        blocks = list(self.link.blocks)
        for k, block in enumerate(blocks[: self.link.family.mean_block_count]):
            variances = block.variances.copy()
            link_values = features @ block.coefficients[-features.shape[1] :]
            variances[-1] = max(
                variances[-1], CURVATURE_PROPORTION * link_values.var(axis=0).mean()
            )
            blocks[k] = replace(block, variances=variances)
        state = replace(state, link=replace(self.link, blocks=blocks))
        linearization = linearize(state, sum_moments(state, data, with_directions=False))
        return replace(
            self, link=linearization.link, covariance_roots=linearization.covariance_roots
        )

    def build_covariate_columns(self, covariates: Array | None, row_count: int) -> Array:
        if self.covariate_terms is None or covariates is None:
            return np.empty((row_count, 0))
        return self.covariate_terms.build_columns(covariates)

    def compute_predictors(self, indices: Array, covariate_columns: Array) -> list[Array]:
        def compute_block(rows: slice) -> list[Array]:
            standardized = indices[rows] @ self.link.directions
            design = self.link.build_design(standardized, covariate_columns[rows])[0]
            return self.link.compute_predictors(design)

        blocks = map_in_threads(compute_block, split_range(len(indices), ROWS_PER_PREDICTION_BLOCK))
        return [np.vstack(parts) for parts in zip(*blocks, strict=True)]

    def compute_mean(self, indices: Array, covariate_columns: Array, offset: Array) -> Array:
        """Return the (n, q) mean response, class probabilities or log relative hazard."""
        return self.link.family.compute_mean(
            self.compute_predictors(indices, covariate_columns), offset
        )

    def compute_baseline_hazard(self, times: Array) -> Array:
        """Return the cumulative hazard of a row whose log relative hazard is zero."""
        assert self.baseline_hazard is not None
        event_times, cumulative_hazards = self.baseline_hazard
        return np.r_[0, cumulative_hazards][np.searchsorted(event_times, times, "right")]

    def compute_survival(self, log_hazards: Array, times: Array) -> Array:
        """Return the (n, times) probabilities ``exp(-H_0(t) exp(eta))``."""
        return np.exp(-np.outer(np.exp(log_hazards), self.compute_baseline_hazard(times)))


def fit_at_directions(data: ModelData, family: Family, directions: Array, edf: float) -> State:
    """Fit the link to convergence from the null model."""
    null = fit_null_model(data, family.remove_noise_floor(), 1)
    iteration_count = LINK_ITERATIONS if family.has_noise_variance else 2
    return fit_link(null, directions, edf, iteration_count, is_reported=True)
