"""A fitted reduction: plain arrays and numbers. A reducer wraps one, and the reports read it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import TypeVar

import numpy as np

from fsfir.core.correlations import DEPENDENCE_LEVEL
from fsfir.core.method import Choice, Solution
from fsfir.core.scores import Scores
from fsfir.curves.containers import AnyCurves
from fsfir.curves.fpca_pipeline import FPCAPipeline
from fsfir.curves.spaces import Space
from fsfir.inference.model_inputs import (
    ModelInputs,
    Observations,
    collect_spans,
    compute_function_products,
)
from fsfir.inputs.alignment import RowAlignment
from fsfir.inputs.covariates import CovariateCoding
from fsfir.model.data import ModelData
from fsfir.model.posterior import Posterior
from fsfir.model.response_model import ResponseModel
from fsfir.model.search import SearchResult
from fsfir.preprocessing.outlier_report import OutlierReport
from fsfir.preprocessing.pipeline import PreprocessedSample
from fsfir.preprocessing.row_correlation import estimate_cluster_correlations
from fsfir.utils.arrays import Array, compute_peak_signs
from fsfir.utils.caching import cached_attribute

# Up to this many rows, the link is fitted to the indices that `transform` gives. Past it, they come
# from the scores, which saves a pass over the curves and omits only the later components.
MAX_ROWS_FOR_EXACT_INDICES = 10_000

Report = TypeVar("Report")


@dataclass(eq=False)
class Reduction:
    """The directions, and the data and models behind their reports.

    `search` and `response_model` are computed on first use, unless a fit or a file supplies them.
    """

    fpca_pipeline: FPCAPipeline
    coding: CovariateCoding | None
    alignment: RowAlignment
    scores: Scores  # adjusted for any covariates, as is their response
    diagnostic_subsample: tuple[Array, Scores] | None
    choice: Choice
    solution: Solution  # Its coefficients give the indices of the unit directions.
    directions: Array  # (d, coordinates)
    outlier_report: OutlierReport
    observations: Observations
    is_model_estimate: bool = False  # whether the index model gave the directions
    exact_indices: Array | None = None  # of the training rows, if the scores do not give them
    # Files of formats 1 and 2 store rendered text in place of `outlier_report`, and their
    # `transform` subtracts the covariates' part of each curve.
    legacy_lines: dict[str, str] = field(default_factory=dict)
    adjusts_indices: bool = False

    @classmethod
    def from_solution(
        cls, data: PreprocessedSample, choice: Choice, solution: Solution, is_robust: bool = True
    ) -> "Reduction":
        reduction = cls(
            data.fpca_pipeline,
            data.sample.coding,
            data.sample.alignment,
            data.scores,
            data.diagnostic_subsample,
            choice,
            solution,
            data.fpca_pipeline.components.compute_weight_functions(solution.coefficients),
            data.outlier_report,
            collect_observations(data, is_robust),
        )
        reduction._normalize_directions()
        return reduction

    def adopt_model_estimate(
        self, inputs: ModelInputs, search: SearchResult, curves: AnyCurves
    ) -> None:
        """Replace the directions by the posterior mean of the index model.

        Their indices are uncorrelated, and ordered by the mean squared slope of the link.
        """
        self.model_inputs = inputs
        self.search = search
        posterior = self.posterior
        axes, singular_values, rotation = np.linalg.svd(posterior.coefficients, full_matrices=False)
        left, _, right = np.linalg.svd(axes.T @ search.directions)
        mixing = (
            (rotation.T / np.maximum(singular_values, 1e-12 * singular_values[0])) @ left @ right
        )
        self.directions = mixing.T @ posterior.basis.compute_coordinates(posterior.estimate)
        components = self.fpca_pipeline.components.truncate_components(len(self.scores.variances))
        coefficients = compute_function_products(components, self.directions)
        self.solution = replace(self.solution, coefficients=coefficients)
        self.is_model_estimate = True
        self._normalize_directions()
        if len(curves) <= MAX_ROWS_FOR_EXACT_INDICES and not self.scores.is_distributed:
            self.exact_indices = self.compute_indices(curves, self.observations.covariates)

    def _normalize_directions(self) -> None:
        factors = compute_direction_signs(self.coefficients, self.scores)
        factors = factors / self.space.compute_norms(self.directions)
        self.solution = replace(self.solution, coefficients=self.coefficients * factors)
        self.directions = self.directions * factors[:, None]

    def __getstate__(self) -> dict[str, object]:
        """Omit the caches, which are large and hold closures."""
        names = {entry.name for entry in fields(self)} | {"search", "response_model"}
        return {name: value for name, value in vars(self).items() if name in names}

    @property
    def space(self) -> Space:
        return self.fpca_pipeline.components.space

    @property
    def coefficients(self) -> Array:
        return self.solution.coefficients

    @property
    def diagnostic_scores(self) -> Scores:
        """The rows that the reports see, on later components too."""
        return self.diagnostic_subsample[1] if self.diagnostic_subsample else self.scores

    @property
    def diagnostic_rows(self) -> Array:
        """The indices of those rows."""
        subsample = self.diagnostic_subsample
        return subsample[0] if subsample else np.arange(len(self.scores))

    def to_euclidean(self, functions: Array) -> Array:
        """Return coordinates in which the L2 norm is Euclidean, and in which the units of a
        subject's several curves do not matter."""
        rows = functions.reshape(-1, functions.shape[-1]) * self.fpca_pipeline.components.scales
        return self.space.apply_gram_sqrt(rows).reshape(functions.shape)

    def compute_indices(self, curves: AnyCurves, covariates: Array | None) -> Array:
        """Return the inner products of centered curves with the directions. `covariates` only help
        to impute missing values."""
        pipeline = self.fpca_pipeline
        if pipeline.adjustment is None:
            return pipeline.compute_inner_products(curves, covariates, self.directions)
        if covariates is None:  # The imputer then needs the covariance of the unadjusted curves.
            pipeline = replace(pipeline, adjustment=None, components=self.model_inputs.components)
        values = pipeline.impute_and_smooth(curves, covariates).values
        return pipeline.components.replace_projector(self.directions).project_curves(values)

    def replace_groups(self, groups: object) -> "Reduction":
        """Return the same directions, with `groups` in place of the fit's sampling design."""
        if groups is None:
            return self
        design = self.alignment.build_sampling_design(groups)
        design = estimate_cluster_correlations(self.scores, design)
        subsample = self.diagnostic_subsample
        if subsample:
            rows, scores = subsample
            subsample = rows, replace(scores, sampling_design=design.select_rows(rows))
        scores = replace(self.scores, sampling_design=design)
        return replace(self, scores=scores, diagnostic_subsample=subsample)

    def get_report(self, kind: type[Report], compute_report: Callable[[], Report]) -> Report:
        """Return the fit's one report of this `kind`, computing it on first use."""
        reports = vars(self).setdefault("_reports", {})
        return reports[kind] if kind in reports else reports.setdefault(kind, compute_report())

    @cached_attribute
    def model_inputs(self) -> ModelInputs:
        observations = self.observations
        if self.diagnostic_subsample:
            observations = observations.select_rows(self.diagnostic_rows)
        return ModelInputs.build(self.fpca_pipeline, self.diagnostic_scores, observations)

    @cached_attribute
    def search(self) -> SearchResult:
        inputs = self.model_inputs
        dimension = min(len(self.directions), len(inputs.components))
        return inputs.search_directions(dimension, hint=inputs.convert_functions(self.directions))

    @cached_attribute
    def posterior(self) -> Posterior:
        return Posterior(self.model_inputs.direction_basis, self.search.likelihood)

    @cached_attribute
    def training_indices(self) -> Array:
        if self.exact_indices is not None:
            return self.exact_indices
        indices = self.scores.compute_indices(self.coefficients)
        adjustment = self.fpca_pipeline.adjustment
        covariates = self.observations.covariates
        if adjustment is None or covariates is None:
            return indices
        roots = [self.space.apply_gram_sqrt(rows) for rows in (adjustment.slopes, self.directions)]
        return indices + adjustment.build_design(covariates) @ (roots[0] @ roots[1].T)

    @cached_attribute
    def index_inputs(self) -> ModelInputs:
        """The inputs of the model on all rows, with the indices in place of the scores."""
        inputs = self.model_inputs
        if self.diagnostic_subsample:
            leading = self.scores.truncate_components(1)
            inputs = ModelInputs.build(self.fpca_pipeline, leading, self.observations)
        indices = self.training_indices
        rows: ModelData = replace(
            inputs.rows, scores=indices, score_deviations=np.ones(indices.shape[1])
        )
        return replace(inputs, rows=rows)

    @cached_attribute
    def response_model(self) -> ResponseModel:
        inputs = self.index_inputs
        data = inputs.merge_replicates()
        edf = self.search.direction_edf if self.is_model_estimate else self.coefficients.size
        edf = min(edf, data.weights.sum() / 2)
        return ResponseModel.fit(data, inputs.family, inputs.covariate_terms, edf)

    @property
    def pvalue(self) -> float:
        """Of the hypothesis that the response does not depend on the curves."""
        return self.search.pvalue

    @property
    def dependence_found(self) -> bool:
        return self.pvalue < DEPENDENCE_LEVEL


def collect_observations(data: PreprocessedSample, is_robust: bool) -> Observations:
    sample = data.sample
    spans = collect_spans(data.fpca_pipeline)
    return Observations(sample.response, sample.covariates, sample.offset, spans, is_robust)


def compute_direction_signs(coefficients: Array, scores: Scores) -> Array:
    """Return the signs that make each index covary positively with the response."""
    covariances = scores.response_cross_products[: len(coefficients)] @ coefficients
    return np.where(covariances == 0, compute_peak_signs(coefficients), np.sign(covariances))


def orient_coefficients(coefficients: Array, scores: Scores) -> Array:
    return coefficients * compute_direction_signs(coefficients, scores)
