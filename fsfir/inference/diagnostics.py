"""The measurements behind ``check()``. None of them depends on the order of the rows.

See "Tests and checks" in docs/methods.md.
"""

from dataclasses import dataclass, replace

import numpy as np

from fsfir.core.correlations import DEPENDENCE_LEVEL
from fsfir.core.method import Method
from fsfir.inference.out_of_sample import make_direction_refitter, refit_method
from fsfir.inference.posterior_summary import get_posterior_summary
from fsfir.inference.reduction import Reduction
from fsfir.model.data import normalize_weights
from fsfir.model.response_model import fit_at_directions
from fsfir.model.score_test import compute_score_pvalue
from fsfir.model.search import subsample_rows
from fsfir.model.solver import State, fit_null_model
from fsfir.utils.arrays import Array, compute_mean_product, compute_orthonormalizer
from fsfir.utils.linalg import compute_span_distance
from fsfir.utils.parallel import map_in_threads

INFLUENTIAL_CLUSTER_COUNT = 10
MAX_DIAGNOSED_ROWS = 12_000  # Cost limit: larger samples are subsampled.
MAX_REFITTED_ROWS = 1500  # A weighted subsample of this size stands in for more rows.
MAX_WHOLE_CLUSTER_ROWS = 20  # Smaller candidate clusters enter that subsample whole.
CURVATURE_COMPONENTS = 10


@dataclass(eq=False)
class Findings:
    truncation: int  # 0 for the index model, which truncates nothing
    later_scores: Array  # each later component's z-score against the residuals
    later_signal: bool
    distances: Array  # from draws of the true span to the fitted one
    expected_error: float
    index_correlation: float
    influential_clusters: list[Array]  # the rows of each, the most influential first
    shifts: Array  # how far leaving each out moves the span
    hidden_pvalue: float | None  # of the test for a further, symmetric dependence
    hidden_index: Array  # the combination of scores whose square best explains `residual`
    residual: Array


def diagnose_fit(fit: Reduction, method: Method) -> Findings:
    inputs = fit.model_inputs
    summary = get_posterior_summary(fit)
    data = subsample_rows(inputs.merge_replicates(), inputs.family, MAX_DIAGNOSED_ROWS)
    if fit.dependence_found:
        directions = np.linalg.qr(inputs.convert_functions(fit.directions))[0]
        edf = min(summary.effective_components * len(fit.directions), len(data) / 2)
        state = fit_at_directions(data, inputs.family, directions, edf)
    else:  # Noise must not take a direction from the tests.
        state = fit_null_model(data, inputs.family)
    residuals = state.compute_score_residuals()
    residuals = residuals / np.maximum(np.sqrt(np.mean(residuals**2, axis=0)), 1e-12)
    truncation = 0 if fit.is_model_estimate else len(fit.coefficients)
    stop = truncation + fit.diagnostic_scores.max_truncation
    later = (data.scores / data.score_deviations)[:, truncation:stop]
    z_scores = compute_mean_product(later, residuals, data.weights) * np.sqrt(data.weights.sum())
    has_signal = bool(later.size) and compute_score_pvalue(state, truncation) < DEPENDENCE_LEVEL
    clusters, shifts = _compute_deletion_influence(fit, method, state, summary.effective_components)
    return Findings(
        truncation,
        z_scores[:, np.sum(z_scores**2, axis=0).argmax()],
        has_signal,
        summary.distances,
        summary.expected_error,
        summary.index_correlation,
        clusters,
        shifts,
        *_find_curvature(state, residuals),
    )


def _compute_deletion_influence(
    fit: Reduction, method: Method, state: State, component_count: float
) -> tuple[list[Array], Array]:
    """Return the clusters with the largest approximate Cook's distances, and the distance between
    refits with and without each."""
    scores = fit.diagnostic_scores
    inputs = fit.model_inputs
    design = scores.sampling_design
    cluster_ids = design.cluster_codes
    leverages = np.sum(scores.whiten_scores(max(round(component_count), 1)) ** 2, axis=1)
    squares = np.sum(State.evaluate(state.link, inputs.rows).compute_score_residuals() ** 2, axis=1)
    squares /= max(squares.mean(), 1e-300)
    distances = (
        scores.row_weights * leverages * (squares + leverages / scores.effective_sample_size)
    )
    candidates = np.argsort(-np.bincount(cluster_ids, distances))[:INFLUENTIAL_CLUSTER_COUNT]
    counts = np.zeros(len(scores))
    subsample = scores.subsample_rows(MAX_REFITTED_ROWS)
    counts[subsample] = len(scores) / len(subsample)
    is_small = np.bincount(cluster_ids)[candidates] < MAX_WHOLE_CLUSTER_ROWS
    counts[np.isin(cluster_ids, candidates[is_small])] = 1
    refit_directions = make_direction_refitter(fit) if fit.is_model_estimate else None

    def refit(counts: Array) -> Array | None:
        rows = np.flatnonzero(counts)
        weights = (counts * scores.row_weights)[rows]
        if refit_directions is None:
            return refit_method(fit, method, rows, weights)
        if not scores.response.select_rows(rows).is_variable:
            return None
        data = replace(inputs.rows.select_rows(rows), weights=normalize_weights(weights))
        if inputs.subject_ids is not None:
            data = data.merge_replicates(inputs.subject_ids[rows])
        return refit_directions(data).link.directions / data.score_deviations[:, None]

    complete, *reduced = map_in_threads(
        refit, [counts * (cluster_ids != k) for k in (-1, *candidates)]
    )
    shifts = np.array(
        [
            1.0 if span is None or complete is None else compute_span_distance(complete, span)
            for span in reduced
        ]
    )
    order = np.argsort(-shifts)
    return [np.flatnonzero(cluster_ids == candidates[k]) for k in order], shifts[order]


def _find_curvature(state: State, residuals: Array) -> tuple[float | None, Array, Array]:
    """Test the residuals against squares and products of the scores, and return the unused index
    along which they curve the most, with those residuals."""
    data = state.data
    count = min(len(data.score_deviations), CURVATURE_COMPONENTS)
    complement = np.eye(len(data.score_deviations), count)
    if state.indices.size:
        complement = complement - state.link.directions @ state.link.directions[:count].T
    complement = complement[:, np.linalg.norm(complement, axis=0) > 1e-6]
    if not complement.size:
        return None, np.empty(0), np.empty(0)
    unused = data.project_scores(complement @ compute_orthonormalizer(complement.T @ complement))
    curvatures = [
        compute_mean_product(unused * r[:, None], unused, data.weights) for r in residuals.T
    ]
    eigenvalues, axes = np.linalg.eigh(curvatures)
    column, largest = np.unravel_index(np.abs(eigenvalues).argmax(), eigenvalues.shape)
    pvalue = compute_score_pvalue(state, with_quadratics=True)
    return pvalue, unused @ axes[column, :, largest], residuals[:, column]
