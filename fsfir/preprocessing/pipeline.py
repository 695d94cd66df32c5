"""The sequence of steps from a sample's curves to their scores."""

from dataclasses import dataclass, field, replace

import numpy as np
from skfda.preprocessing.dim_reduction import FPCA

from fsfir.core.correlations import MAX_AUTOMATIC_TRUNCATION
from fsfir.core.scores import Scores
from fsfir.curves.components import ConstantCurvesError
from fsfir.curves.fpca_pipeline import FPCAPipeline
from fsfir.curves.smoothing import Smoother
from fsfir.inputs.sample import Sample
from fsfir.preprocessing.clusters import infer_sampling_design
from fsfir.preprocessing.covariate_splines import find_knots
from fsfir.preprocessing.distances import RobustDistances
from fsfir.preprocessing.outlier_report import OutlierReport
from fsfir.preprocessing.outliers import OutlierPolicy, compute_leverage_weights, find_data_errors
from fsfir.preprocessing.projection import Projection, ProjectionSettings
from fsfir.utils.arrays import Array
from fsfir.utils.validation import is_positive_integer

__all__ = ["OutlierPolicy", "PreprocessedSample", "preprocess_fold", "preprocess_sample"]

MAX_EXCLUSION_PASSES = 5  # A value of 1e20 masks one of 1e4, which masks a unit error.
N_REWEIGHTING_PASSES = 2  # The weights change the components, and those change the distances.


@dataclass(eq=False)
class PreprocessedSample:
    sample: Sample  # without the excluded rows, and with its final sampling design
    fpca_pipeline: FPCAPipeline
    scores: Scores
    truncation: int | None  # m, or None if a selection rule is to determine it
    # With m given, a large sample keeps the later components for these rows only.
    diagnostic_subsample: tuple[Array, Scores] | None = None
    outlier_report: OutlierReport = field(default_factory=OutlierReport)


def preprocess_sample(
    sample: Sample,
    truncation: object = None,
    n_directions: object = "auto",
    smoother: Smoother = None,
    fpca: FPCA | None = None,
    n_components: int = MAX_AUTOMATIC_TRUNCATION,
    *,
    allow_subsampling: bool = True,
    outlier_policy: OutlierPolicy = "remove_and_downweight",
) -> PreprocessedSample:
    """Compute the scores of a whole sample, and infer its outliers, knots and sampling design.

    Parameters
    ----------
    sample : Sample
    truncation, n_directions, smoother, fpca
        The reducer's parameters. A `truncation` of None keeps every component.
    n_components : int
        The number of components, for each variable, among which a rule selects m.
    allow_subsampling : bool
        Whether, with m given, a large sample may keep later components for a subsample only.
    outlier_policy : {"none", "remove", "remove_and_bound_leverage", "remove_and_downweight"}
        "remove" excludes data errors. "remove_and_bound_leverage" also downweights uncorroborated
        leverage points, and "remove_and_downweight" all of a heavy tail.
    """
    settings = ProjectionSettings(
        truncation,
        n_directions if is_positive_integer(n_directions) else 1,
        smoother,
        fpca,
        n_components,
        allow_subsampling,
    )
    report = OutlierReport()
    projection = Projection.fit(sample, settings)
    if outlier_policy != "none":
        projection, report = _exclude_outliers(projection, settings)
        sample = projection.sample
    projection, weight_factors = _downweight_curves(projection, settings, outlier_policy)
    report = report.add_downweighting(sample, weight_factors)
    projection = _fit_covariate_splines(projection, settings)
    _require_rank(settings, projection)
    scores = projection.build_scores()
    design = infer_sampling_design(scores, sample)
    scores.sampling_design = design  # in place, to keep the cached response basis
    return PreprocessedSample(
        replace(sample, sampling_design=design, sampling=None, knots=projection.sample.knots),
        projection.fpca_pipeline,
        scores,
        settings.resolve_truncation(projection.fpca_pipeline.components),
        projection.build_diagnostic_subsample(scores),
        report,
    )


def preprocess_fold(
    sample: Sample,
    smoother: Smoother,
    fpca: FPCA | None,
    n_components: int,
    outlier_policy: OutlierPolicy,
) -> PreprocessedSample:
    """Compute the scores of the training rows of a fold.

    `sample` is a subset of the sample that `preprocess_sample` returned, whose exclusions, knots
    and sampling design it keeps. The other parameters are those of `preprocess_sample`.
    """
    settings = ProjectionSettings("auto", 1, smoother, fpca, n_components)
    projection = Projection.fit(sample, settings)
    projection, _ = _downweight_curves(projection, settings, outlier_policy)
    return PreprocessedSample(sample, projection.fpca_pipeline, projection.build_scores(), None)


def _exclude_outliers(
    projection: Projection, settings: ProjectionSettings
) -> tuple[Projection, OutlierReport]:
    """Return the projection of the sample without its data errors, and their record."""
    sample = projection.sample
    all_rows = np.arange(len(sample))
    retained_rows = all_rows
    for _ in range(MAX_EXCLUSION_PASSES):
        error_rows = find_data_errors(projection)
        if len(error_rows) == 0:
            break
        remaining_rows = np.delete(retained_rows, error_rows)
        if not sample.response.select_rows(remaining_rows).is_variable:
            break
        try:
            projection = Projection.fit(sample.restrict_to_rows(remaining_rows), settings)
        except ConstantCurvesError:  # The distant curves are the only variation.
            break
        retained_rows = remaining_rows
    excluded_rows = np.delete(all_rows, retained_rows)
    reference_rows = retained_rows[projection.distances.subsample_rows]
    return projection, OutlierReport().add_exclusions(sample, excluded_rows, reference_rows)


def _downweight_curves(
    projection: Projection, settings: ProjectionSettings, policy: OutlierPolicy
) -> tuple[Projection, Array | None]:
    """Return the reweighted projection, and the factor applied to each row's weight, if any."""
    if policy in ("none", "remove") or settings.fpca is not None:  # A given FPCA has no weights.
        return projection, None
    if policy == "remove_and_downweight":
        return _downweight_heavy_tails(projection, settings)
    factors = compute_leverage_weights(projection)
    if factors is None:
        return projection, None
    return _refit_with_weights(projection, projection.sample, factors, settings), factors


def _refit_with_weights(
    projection: Projection, sample: Sample, factors: Array, settings: ProjectionSettings
) -> Projection:
    weights = factors if sample.weights is None else factors * sample.weights
    imputers = projection.fpca_pipeline.imputers
    return Projection.fit(replace(sample, weights=weights), settings, imputers)


def _downweight_heavy_tails(
    projection: Projection, settings: ProjectionSettings
) -> tuple[Projection, Array | None]:
    sample = projection.sample
    is_automatic = isinstance(settings.truncation, str)
    classes = None if sample.response.classes is None else sample.response.codes
    applied_factors = None
    for _ in range(N_REWEIGHTING_PASSES):
        if applied_factors is None:
            distances = projection.distances
        else:  # The quantiles use the original weights.
            components = projection.fpca_pipeline.components
            distances = RobustDistances.compute(projection.score_values, components, sample.weights)
        factors = distances.compute_tail_weights(sample.weights, classes, is_automatic)
        if factors is None:
            break
        applied_factors = factors
        projection = _refit_with_weights(projection, sample, factors, settings)
    return projection, applied_factors


def _fit_covariate_splines(projection: Projection, settings: ProjectionSettings) -> Projection:
    """Refit with a spline for each covariate whose effect is nonlinear."""
    sample = projection.sample
    if sample.covariates is None:
        return projection
    knots = find_knots(projection.build_scores(), sample.covariates)
    return Projection.fit(replace(sample, knots=knots), settings) if knots else projection


def _require_rank(settings: ProjectionSettings, projection: Projection) -> None:
    components = projection.fpca_pipeline.components
    rank = len(components)
    if is_positive_integer(settings.truncation):
        parameter = "truncation"
        required_rank = settings.truncation
    else:
        parameter = "n_directions"
        required_rank = settings.min_components
    if required_rank > rank:
        raise ValueError(
            f"{parameter}={required_rank} is above the rank of the curves: the FPCA gives only "
            f"{rank} components (n_features={len(components.mean)}, "
            f"{len(projection.sample):,} curves). Use {parameter}={rank} or less, or 'auto'."
        )
