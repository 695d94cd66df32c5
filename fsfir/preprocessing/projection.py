"""One fit of the FPCA pipeline to a sample, and the projection of the sample's curves on it."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike
from skfda.preprocessing.dim_reduction import FPCA

from fsfir.core.correlations import MAX_AUTOMATIC_TRUNCATION
from fsfir.core.scores import Scores
from fsfir.curves.components import Components
from fsfir.curves.containers import Curves
from fsfir.curves.fpca_pipeline import FPCAPipeline
from fsfir.curves.imputation import CurveImputer
from fsfir.curves.smoothing import Smoother
from fsfir.curves.spaces import Space
from fsfir.inputs.sample import Sample
from fsfir.preprocessing.distances import RobustDistances
from fsfir.utils.arrays import Array
from fsfir.utils.blocks import is_dask
from fsfir.utils.caching import cached_attribute
from fsfir.utils.validation import is_positive_integer, is_proportion

MAX_FPCA_COMPONENTS = 2048  # Bounds memory where the truncation asks for all components.
# Each curve of a subject, up to this many, multiplies the number of components.
MAX_COMPONENT_MULTIPLE = 8
SURFACE_COMPONENT_MULTIPLE = 3  # A surface counts as this many curves.
N_DIAGNOSTIC_COMPONENTS = 10  # Computed beyond a given m, to test for remaining signal.
MIN_SCREENING_COMPONENTS = 12  # For the detection of replicates and outliers.
MAX_DIAGNOSTIC_ROWS = 20_000  # With m given, only this many rows keep the later components.
MAX_FLOAT64_SCORES = 2**25  # 256 MiB; larger score matrices are stored as float32.


@dataclass(frozen=True)
class ProjectionSettings:
    """The estimator's parameters that determine the FPCA; see `preprocess_sample`."""

    truncation: object
    min_components: int
    smoother: Smoother
    fpca: FPCA | None
    n_components: int
    allow_subsampling: bool = False

    def count_components(self, space: Space) -> int:
        """Return how many components to compute for curves in `space`."""
        multiple = sum(
            SURFACE_COMPONENT_MULTIPLE ** (len(part.geometry.axes) - 1) for part in space.parts
        )
        count = self.n_components * min(multiple, MAX_COMPONENT_MULTIPLE)
        if is_positive_integer(self.truncation):
            count = max(count, self.truncation + N_DIAGNOSTIC_COMPONENTS)
        elif self.truncation is None or is_proportion(self.truncation):
            count = MAX_FPCA_COMPONENTS
        return max(count, self.min_components)

    def resolve_truncation(self, components: Components) -> int | None:
        """Return m, or None if a selection rule is to determine it."""
        if self.truncation is None:
            return len(components)
        if is_proportion(self.truncation):
            cumulative_proportions = np.cumsum(components.variances) / components.total_variance
            count = 1 + int(np.searchsorted(cumulative_proportions, self.truncation))
            return min(len(components), max(self.min_components, count))
        return int(self.truncation) if is_positive_integer(self.truncation) else None


@dataclass(eq=False)
class Projection:
    sample: Sample
    fpca_pipeline: FPCAPipeline
    curves: Curves[Space]  # imputed, smoothed and adjusted: the input of the FPCA
    score_values: Array

    @classmethod
    def fit(
        cls,
        sample: Sample,
        settings: ProjectionSettings,
        imputers: list[CurveImputer | None] | None = None,
    ) -> "Projection":
        """Fit the FPCA pipeline, reusing any fitted `imputers`, and project the curves."""
        pipeline, curves = FPCAPipeline.fit(
            sample.curves,
            settings.count_components(sample.curves.space),
            sample.weights,
            sample.covariates,
            settings.smoother,
            settings.fpca,
            sample.knots,
            imputers,
        )
        components = pipeline.components
        if (m := settings.resolve_truncation(components)) is not None:
            count = max(MAX_AUTOMATIC_TRUNCATION, m + N_DIAGNOSTIC_COMPONENTS)
            components = components.truncate_components(count)
            pipeline.components = components
            if settings.allow_subsampling and len(sample) > MAX_DIAGNOSTIC_ROWS:
                components = components.truncate_components(max(m, MIN_SCREENING_COMPONENTS))
        dtype: DTypeLike = float
        if settings.truncation is not None:
            dtype = _select_score_dtype(len(sample), components.variances)
        return cls(sample, pipeline, curves, components.project_curves(curves.values, dtype=dtype))

    @cached_attribute
    def distances(self) -> RobustDistances:
        components = self.fpca_pipeline.components
        return RobustDistances.compute(self.score_values, components, self.sample.weights)

    def build_scores(self) -> Scores:
        components = self.fpca_pipeline.components
        adjustment = self.fpca_pipeline.adjustment
        return Scores(
            self.score_values,
            components.variances[: self.score_values.shape[1]],
            components.total_variance,
            self.sample.compute_adjusted_response(),
            self.sample.weights,
            self.sample.sampling_design,
            0 if adjustment is None else adjustment.rank,
            is_dask(self.curves.values),
        )

    def build_diagnostic_subsample(self, scores: Scores) -> tuple[Array, Scores] | None:
        """Return random rows and their scores on all components, unless `scores` has them all."""
        components = self.fpca_pipeline.components
        if len(scores.variances) == len(components):
            return None
        rows = np.sort(np.random.default_rng(0).permutation(len(scores))[:MAX_DIAGNOSTIC_ROWS])
        # Indexing copies the curves, so batches bound the memory. Dask batches by itself.
        batches = np.array_split(rows, 1 if scores.is_distributed else 8)
        values = np.vstack(
            [components.project_curves(self.curves.values[batch]) for batch in batches]
        )
        subsample = scores.select_rows(rows)
        values -= np.average(values, axis=0, weights=subsample.weights)
        return rows, replace(subsample, values=values, variances=components.variances)


def _select_score_dtype(n_rows: int, variances: Array) -> DTypeLike:
    """Rounding to float32 is relative, so it is as accurate for components of small variance."""
    is_representable = variances[-1] > 1e-50 and variances[0] < 1e50
    is_large = n_rows * len(variances) > MAX_FLOAT64_SCORES
    return np.float32 if is_large and is_representable else float
