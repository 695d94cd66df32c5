"""A preprocessed sample, as the index model sees it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from fsfir.core.scores import Scores
from fsfir.curves.components import Components
from fsfir.curves.fpca_pipeline import FPCAPipeline
from fsfir.inputs.responses import Response
from fsfir.inputs.sampling_design import SamplingDesign
from fsfir.model.covariates import CovariateTerms, restore_covariate_effects
from fsfir.model.data import ModelData, normalize_weights
from fsfir.model.direction_basis import DirectionBasis
from fsfir.model.families.base import Family
from fsfir.model.families.selection import encode_response
from fsfir.model.search import MAX_AUTOMATIC_DIMENSION, SearchResult, search_directions
from fsfir.model.solver import compute_moments, fit_null_model
from fsfir.selection.truncation import CanonicalCoefficients
from fsfir.utils.arrays import Array
from fsfir.utils.caching import cached_attribute

MAX_MODEL_COMPONENTS = 400  # The posterior's cost is cubic in their number.
MIN_SPAN_DEVIATION = 0.02  # of the domain; scattered missing values move the ends by less
MAX_SPAN_CORRELATION = 0.95  # Curves that were measured at the same visits share one term.
MAX_SPAN_KNOTS = 6
ROWS_PER_SPAN_KNOT = 20


@dataclass(frozen=True, eq=False)
class Observations:
    """What was observed beside the curves, before any adjustment."""

    response: Response
    covariates: Array | None = None  # encoded
    offset: Array | None = None
    spans: Array | None = None  # the first and last observed positions of incomplete curves
    is_robust: bool = True  # whether outlying responses may be downweighted

    def select_rows(self, rows: Array) -> "Observations":
        return replace(
            self,
            response=self.response.select_rows(rows),
            covariates=None if self.covariates is None else self.covariates[rows],
            offset=None if self.offset is None else self.offset[rows],
            spans=None if self.spans is None else self.spans[rows],
        )


@dataclass(frozen=True, eq=False)
class ModelInputs:
    rows: ModelData  # a row for each curve
    sampling_design: SamplingDesign
    family: Family
    components: Components  # of the curves as measured, with the covariates' part
    covariate_terms: CovariateTerms | None
    spans: Array | None

    @classmethod
    def build(cls, pipeline: FPCAPipeline, scores: Scores, observed: Observations) -> "ModelInputs":
        row_count = len(scores)
        design = scores.sampling_design
        values = scores.values[:, :MAX_MODEL_COMPONENTS]
        components = pipeline.components.truncate_components(values.shape[1])
        terms = None
        columns = np.empty((row_count, 0))
        groups = np.empty(0, np.intp)
        if pipeline.adjustment is not None and observed.covariates is not None:
            adjustment = pipeline.adjustment
            covariates = observed.covariates
            components, values = restore_covariate_effects(
                components, values, adjustment, covariates
            )
            terms = CovariateTerms.fit(covariates, adjustment.knots, scores.weights)
            columns = terms.build_columns(covariates)
            groups = terms.groups
        weights = normalize_weights(scores.row_weights)
        offset = np.zeros(row_count) if observed.offset is None else observed.offset
        family, response = encode_response(
            observed.response, weights, offset, observed.is_robust, design.subject_ids
        )
        deviations = np.sqrt(components.variances)
        rows = ModelData(
            values,
            deviations,
            response,
            columns,
            groups,
            weights,
            offset,
            design.cluster_ids,
            design.is_serial,
        )
        return cls(rows, design, family, components, terms, observed.spans)

    @property
    def subject_ids(self) -> Array | None:
        return self.sampling_design.subject_ids

    def merge_replicates(self, rows: ModelData | None = None) -> ModelData:
        """Return the data to fit: `rows`, by default all, with technical replicates averaged."""
        rows = self.rows if rows is None else rows
        return rows if self.subject_ids is None else rows.merge_replicates(self.subject_ids)

    def _append_span_terms(self) -> ModelData:
        """An imputed tail carries the position at which its curve ended, which may depend on the
        response. With a spline in that position, dependence rests on the observed values."""
        rows = self.rows
        if self.spans is None:
            return rows
        spans = (self.spans - self.spans.mean(axis=0)) / self.spans.std(axis=0)
        levels = np.linspace(
            0, 1, int(np.clip(len(rows) / ROWS_PER_SPAN_KNOT / spans.shape[1], 2, MAX_SPAN_KNOTS))
        )
        knots = {k: np.unique(np.quantile(column, levels)) for k, column in enumerate(spans.T)}
        terms = CovariateTerms.fit(
            spans, {k: v for k, v in knots.items() if len(v) > 2}, rows.weights
        )
        columns = terms.build_columns(spans)
        return replace(
            rows,
            covariates=np.hstack([rows.covariates, columns]),
            covariate_groups=np.r_[rows.covariate_groups, np.zeros(columns.shape[1], np.intp)],
        )

    def search_directions(
        self,
        dimension: int | None,
        hint: Array | None = None,
        max_dimension: int = MAX_AUTOMATIC_DIMENSION,
    ) -> SearchResult:
        data = self.merge_replicates(self._append_span_terms())
        design = self.sampling_design
        if not self.family.has_noise_variance and data.cluster_ids is not None:
            effect = max(
                data.weights.sum() / design.compute_effective_sample_size(self.rows.weights), 1
            )
            data = replace(
                data,
                weights=data.weights / effect,
                assumed_design_effect=effect,
                variance_inflation_factor=design.variance_inflation_factor,
            )
        return search_directions(
            data, self.family, self.direction_basis, dimension, max_dimension, hint
        )

    def test_spans(self) -> float | None:
        """Return the p-value of the likelihood ratio test that the response does not depend on
        where the curves start and end; None if that hardly varies."""
        if self.spans is None:
            return None
        samples = [self.merge_replicates(rows) for rows in (self.rows, self._append_span_terms())]
        states = (fit_null_model(data, self.family) for data in samples)
        without, with_spans = (compute_moments(state, None, []).log_likelihood for state in states)
        dof = samples[1].covariates.shape[1] - samples[0].covariates.shape[1]
        return float(chdtrc(dof, max(2 * (with_spans - without), 0)))

    @cached_attribute
    def direction_basis(self) -> DirectionBasis:
        return DirectionBasis.from_components(self.components, len(self.components))

    def estimate_coefficients(self, search: SearchResult, count: int) -> CanonicalCoefficients:
        """Undo the shrinkage of each of the first `count` coefficients, by a Newton step in it."""
        deviations = self.rows.score_deviations[:, None]
        precisions = []
        estimates = []
        for regression, direction in zip(
            search.likelihood.regressions, search.posterior_mean.T, strict=True
        ):
            precisions.append(np.sum(regression.design**2, axis=0))
            residuals = regression.response - regression.design @ direction
            estimates.append(direction + residuals @ regression.design / precisions[-1])
        errors = np.transpose(precisions) ** -0.5 / deviations
        return CanonicalCoefficients(
            (np.transpose(estimates) / deviations)[:count], errors[:count], count
        )

    def convert_functions(self, functions: Array) -> Array:
        """Return the (m, d) coefficients, on the whitened scores, of (d, coordinates) functions."""
        products = compute_function_products(self.components, functions)
        return products * self.rows.score_deviations[:, None]


def compute_function_products(components: Components, functions: Array) -> Array:
    """Return the (components, d) coefficients on the scores that give the functions' indices."""
    space = components.space
    return space.apply_gram_sqrt(components.functions) @ space.apply_gram_sqrt(functions).T


def collect_spans(pipeline: FPCAPipeline) -> Array | None:
    """Return the first and last observed positions of each imputed part, where they vary."""
    columns: list[Array] = []
    for pattern in filter(None, pipeline.observation_patterns):
        for column in pattern.spans.T[pattern.spans.std(axis=0) > MIN_SPAN_DEVIATION]:
            if all(np.corrcoef(column, other)[0, 1] < MAX_SPAN_CORRELATION for other in columns):
                columns.append(column)
    return np.column_stack(columns) if columns else None
