"""Detection of serial dependence in row order, and the blocks that allow for it.

The rules in this module are specific to fsfir; see "Series" in docs/sampling.md.
"""

from dataclasses import replace

import numpy as np

from fsfir.core.scores import Scores
from fsfir.inputs.responses import Response
from fsfir.inputs.sampling_design import SamplingDesign
from fsfir.preprocessing.row_correlation import (
    MAX_CORRELATION_ROWS,
    N_LEADING_COMPONENTS,
    compute_response_residuals,
    compute_score_residuals,
    estimate_cluster_correlations,
    whiten_autoregressive_rows,
)
from fsfir.utils.arrays import Array

MIN_BLOCKS = 8  # Sign flips of fewer blocks cannot give a p-value below 0.01.
MIN_SERIES_LENGTH = 2 * MIN_BLOCKS
# Thresholds for lag-1 autocorrelations, in standard errors of 1 / sqrt(n). The first keeps the
# rate of false series near 0.2%. The second applies only after the first is passed.
MIN_SCORE_Z = 3.3
MIN_RESIDUAL_Z = 2.0
MIN_SCORE_AUTOCORRELATION = 0.15  # Below this, the design effect is under 1.35 in any case.
# Added to a residual variance, as a proportion of the total, before it is tested. A nearly exact
# fit leaves only its own approximation error, which is smooth in an ordered experiment.
APPROXIMATION_VARIANCE = 0.02
MAX_SORTED_RUNS_PER_CLASS = 3  # training, validation and test sets, each sorted by class
ROWS_PER_RESPONSE_FUNCTION = 30  # More functions would absorb a short series' autocorrelation.
# Adjacent curves are from different subjects if their correlation on 12 whitened components is
# below one standard error of that of independent curves.
N_VISIT_COMPONENTS = 12
MIN_VISIT_SIMILARITY = N_VISIT_COMPONENTS**-0.5
MAX_BOUNDARY_CORRELATION_RATIO = 0.4  # of the residuals: across boundaries / within runs
MAX_VISIT_STEP_RATIO = 3.7  # step / median step within runs: 2.5 Gaussian standard deviations
# Blocks are long, so that little of a sum's variance lies between blocks.
MIN_BLOCK_LENGTH_PER_DESIGN_EFFECT = 3
TARGET_BLOCK_COUNT = 25
MAX_TARGET_BLOCK_LENGTH = 100
MAX_BETWEEN_BLOCK_PROPORTION = 0.5


def detect_series(scores: Scores, design: SamplingDesign) -> SamplingDesign:
    """Return a serial design if one is declared or detected, and otherwise `design`.

    A series is detected if the curves given the response, and the response given the curves, are
    both autocorrelated. An ordered experiment has at most one of the two.
    """
    is_declared = design.sampling == "serial"
    if design.n_clusters < MIN_SERIES_LENGTH:
        if is_declared:
            raise ValueError(
                f"sampling='serial' needs at least {MIN_SERIES_LENGTH} curves, or groups."
            )
        return design
    series = _select_series_rows(scores, design)
    if not is_declared and (_is_sorted(series.response) or not _has_autocorrelated_curves(series)):
        return design
    residuals = compute_response_residuals(series, whiten_autoregressive_rows)
    threshold = MIN_RESIDUAL_Z / np.sqrt(len(series))
    if not is_declared and _compute_test_autocorrelation(residuals) < threshold:
        return design
    if not is_declared and len(series) == design.n_clusters:
        run_ids = _find_adjacent_visits(series, residuals)
        if run_ids is not None:
            sources = (*design.cluster_sources, "visits")
            design = replace(
                design, cluster_ids=run_ids[design.cluster_codes], cluster_sources=sources
            )
            return estimate_cluster_correlations(scores, design)
    autocorrelation = _estimate_autocorrelation(residuals)
    score_autocorrelation = _estimate_autocorrelation(series.whiten_scores(N_LEADING_COMPONENTS))
    term_autocorrelation = autocorrelation * score_autocorrelation
    design_effect = max(
        (1 + term_autocorrelation) / (1 - term_autocorrelation),
        _estimate_long_run_design_effect(compute_score_residuals(series, 1), residuals),
    )
    return replace(_divide_into_blocks(design, design_effect), autocorrelation=autocorrelation)


def _find_adjacent_visits(series: Scores, residuals: Array) -> Array | None:
    """Split the rows into runs of similar curves, if the residuals correlate only within runs.

    The tested boundaries depend on the curves alone. So in a true series the residuals are as
    correlated across a boundary as elsewhere, and between two subjects they are uncorrelated.
    """
    points = series.whiten_scores(N_VISIT_COMPONENTS)
    squared_norms = np.sum(points**2, axis=1)
    inner_products = np.sum(points[1:] * points[:-1], axis=1)
    mean_squared_norms = (squared_norms[1:] + squared_norms[:-1]) / 2
    is_boundary = inner_products < MIN_VISIT_SIMILARITY * mean_squared_norms
    n_boundaries = np.count_nonzero(is_boundary)
    if not MIN_SERIES_LENGTH <= n_boundaries <= len(series) / 2:
        return None
    column = residuals[:, _compute_lag_one_autocorrelations(residuals).argmax()]
    bounded = _bound_columns(column)
    pairs = np.vstack([bounded[1:], bounded[:-1]])
    within = np.corrcoef(pairs[:, ~is_boundary])[0, 1]
    across = np.corrcoef(pairs[:, is_boundary])[0, 1]
    is_lower = within - across > MIN_RESIDUAL_Z / np.sqrt(n_boundaries)
    if not (is_lower and across < MAX_BOUNDARY_CORRELATION_RATIO * within):
        return None
    # Two merged subjects would give a random intercept a spurious within-subject contrast.
    steps = np.abs(np.diff(column))
    is_boundary |= steps > MAX_VISIT_STEP_RATIO * np.median(steps[~is_boundary])
    return np.append(0, np.cumsum(is_boundary))


def _select_series_rows(scores: Scores, design: SamplingDesign) -> Scores:
    """Return the unweighted first row of each of the leading clusters."""
    rows = np.flatnonzero(design.cluster_codes < MAX_CORRELATION_ROWS)
    if design.cluster_ids is not None:
        rows = rows[np.unique(design.cluster_ids[rows], return_index=True)[1]]
    if len(rows) < len(scores):
        scores = scores.select_rows(rows)
    elif scores.weights is None and scores.sampling_design.cluster_ids is None:
        return scores  # with its cached response basis
    return replace(scores, weights=None, sampling_design=SamplingDesign(len(scores)))


def _is_sorted(response: Response) -> bool:
    steps = np.diff(response.values[:, 0])
    if response.classes is not None:
        return bool(np.count_nonzero(steps) < MAX_SORTED_RUNS_PER_CLASS * len(response.classes))
    return response.is_scalar and bool(steps.min() >= 0 or steps.max() <= 0)


def _has_autocorrelated_curves(series: Scores) -> bool:
    n_functions = None
    if series.response.values.shape[1] > 1:
        n_functions = max(len(series) // ROWS_PER_RESPONSE_FUNCTION, 2)
    autocorrelation = _compute_test_autocorrelation(compute_score_residuals(series, n_functions))
    threshold = max(MIN_SCORE_Z / np.sqrt(len(series)), MIN_SCORE_AUTOCORRELATION)
    return bool(autocorrelation >= threshold)


def _compute_test_autocorrelation(residuals: Array) -> float:
    """Return the largest lag-1 autocorrelation of the residuals of standardized variables."""
    variances = residuals.var(axis=0)
    attenuations = variances / (variances + APPROXIMATION_VARIANCE)
    return float(np.max(attenuations * _compute_lag_one_autocorrelations(residuals)))


def _estimate_autocorrelation(columns: Array) -> float:
    """Return the largest lag-1 autocorrelation, corrected for its bias of -(1 + 4 rho) / n."""
    estimate = _compute_lag_one_autocorrelations(columns).max()
    return float(np.clip(estimate + (1 + 4 * estimate) / len(columns), 0, 0.99))


def _compute_lag_one_autocorrelations(columns: Array) -> Array:
    columns = _bound_columns(columns)
    columns -= columns.mean(axis=0)
    return np.sum(columns[1:] * columns[:-1], axis=0) / np.sum(columns**2, axis=0).clip(min=1e-300)


def _bound_columns(columns: Array) -> Array:
    """Bound the extreme values, since two in adjacent rows would dominate an autocorrelation."""
    return np.tanh((columns - columns.mean(axis=0)) / (2 * columns.std(axis=0).clip(min=1e-300)))


def _estimate_long_run_design_effect(score_residuals: Array, residuals: Array) -> float:
    """Estimate 1 + 2 sum_h rho_h for the products of a score and a residual.

    This is the larger of two estimates. Products of the factors' autocorrelations, under a
    Bartlett window, detect seasons. The products' own autocorrelations, summed until the first
    that is not positive, detect adjacent visits.
    """
    score_residuals = _bound_columns(score_residuals)
    residuals = _bound_columns(residuals)
    terms = (score_residuals[:, :, None] * residuals[:, None]).reshape(len(residuals), -1)
    lags = slice(1, len(residuals) // 4)
    score_correlogram = _compute_correlogram(score_residuals)[lags]
    residual_correlogram = _compute_correlogram(residuals)[lags]
    window = 1 - np.arange(1, len(score_correlogram) + 1) / (len(score_correlogram) + 1)
    windowed_sum = np.einsum("h,hj,hk->jk", window, score_correlogram, residual_correlogram).max()
    term_correlogram = _compute_correlogram(terms)[lags].mean(axis=1)
    initial_positive_sum = term_correlogram @ np.cumprod(term_correlogram > 0)
    return float(1 + 2 * max(windowed_sum, initial_positive_sum, 0))


def _compute_correlogram(columns: Array) -> Array:
    transform = np.fft.rfft(columns - columns.mean(axis=0), 2 * len(columns), axis=0)
    autocovariances = np.fft.irfft(np.abs(transform) ** 2, axis=0)
    return autocovariances / autocovariances[0].clip(min=1e-300)


def _divide_into_blocks(design: SamplingDesign, design_effect: float) -> SamplingDesign:
    r"""Merge consecutive clusters into blocks that together have the given design effect.

    For an AR(1) process with the same design effect, the proportion of a sum's variance that lies
    between blocks of length L is :math:`2 \rho (1 - \rho^L) / ((1 - \rho^2) L)`.
    """
    target_length = max(
        MIN_BLOCK_LENGTH_PER_DESIGN_EFFECT * design_effect,
        min(design.n_clusters / TARGET_BLOCK_COUNT, MAX_TARGET_BLOCK_LENGTH),
    )
    n_blocks = max(MIN_BLOCKS, round(design.n_clusters / target_length))
    length = design.n_clusters / n_blocks
    rho = (design_effect - 1) / (design_effect + 1)
    between_proportion = 2 * rho * (1 - rho**length) / ((1 - rho**2) * length)
    total_effect = design_effect * design.n_rows / design.compute_effective_sample_size(None)
    block_correlation = (total_effect - 1) / max(design.n_rows / n_blocks - 1, 1e-9)
    return replace(
        design,
        cluster_ids=design.cluster_codes * n_blocks // design.n_clusters,
        serial_subject_ids=design.cluster_ids,
        intraclass_correlation=float(np.clip(block_correlation, 0, 1)),
        is_serial=True,
        variance_inflation_factor=1 / (1 - min(between_proportion, MAX_BETWEEN_BLOCK_PROPORTION)),
    )
