"""Which covariates need more than a straight line.

A nonlinear effect on both the curves and the response would pass for dependence between them. The
rule is specific to fsfir; see "Covariates" in docs/methods.md.
"""

import numpy as np
from scipy.special import fdtrc

from fsfir.core.scores import Scores
from fsfir.curves.covariate_adjustment import Knots, build_natural_spline_basis
from fsfir.preprocessing.row_correlation import compute_intraclass_correlations
from fsfir.utils.arrays import Array, compute_quantiles

KNOT_COUNTS = (3, 5, 9, 17, 33)  # Each doubles the intervals, so the spline spaces are nested.
# With more numeric covariates, only those that two small splines show to be nonlinear get the rest.
MAX_FULLY_SEARCHED_COVARIATES = 20
MIN_ROWS_PER_KNOT = 4
MAX_NONINTEGER_LEVELS = 60  # A covariate with no more values may get an effect for each.
MIN_ROWS_PER_INTEGER_CODE = 2  # So may integer codes that repeat this often: they may be a factor.
MAX_INTEGER_CODES = 600  # The test is cubic in their number.
# Shared among the tests of one covariate. Once an effect is known to be nonlinear, a spare knot
# costs little, and a missing one leaves a bias.
NONLINEARITY_LEVEL = 0.02
REFINEMENT_LEVEL = 0.3
SCREENED_COMPONENT_COUNT = 5
SCREENED_RESPONSE_COLUMNS = 3
MIN_CLUSTER_LEVEL_CORRELATION = (
    0.9  # A covariate with this intraclass correlation is the cluster's.
)
MIN_TEST_DOF = 5
MAX_SCREENED_ROWS = 20_000


def find_knots(scores: Scores, covariates: Array) -> Knots:
    """Select knots by forward F tests, on scores and a response that were adjusted linearly.

    With a knot at each of its values, a covariate is a factor.
    """
    rows = scores.subsample_rows(MAX_SCREENED_ROWS)
    scores = scores.select_rows(rows)
    covariates = covariates[rows]
    distinct_values = {k: np.unique(column) for k, column in enumerate(covariates.T)}
    distinct_values = {k: values for k, values in distinct_values.items() if len(values) > 2}
    if not distinct_values:
        return {}
    roots = np.sqrt(scores.row_weights)[:, None]
    known = _orthonormalize(roots * np.column_stack([np.ones(len(rows)), covariates]), None)
    targets, level_proportions = _collect_targets(scores)
    targets = roots * targets
    residuals = targets - known @ (known.T @ targets)
    knots: Knots = {}
    for k, values in distinct_values.items():
        column = covariates[:, k]
        size = _count_independent_values(column, scores)
        candidates = _list_candidate_knots(column, values, size, scores.weights)
        base = known
        for position, candidate in enumerate(candidates):
            is_skipped = len(distinct_values) > MAX_FULLY_SEARCHED_COVARIATES and k not in knots
            if is_skipped and position > 1 and len(candidate) < len(values):
                continue
            spline = roots * build_natural_spline_basis(column, candidate)
            pvalues = _test_columns(
                _orthonormalize(spline, known), residuals, size - known.shape[1]
            )
            level = REFINEMENT_LEVEL if k in knots else NONLINEARITY_LEVEL
            if (pvalues < level * level_proportions / len(candidates)).any():
                knots[k] = candidate
                known = np.hstack([base, _orthonormalize(spline, base)])
                residuals = targets - known @ (known.T @ targets)
    return knots


def _collect_targets(scores: Scores) -> tuple[Array, Array]:
    """Return columns of the response and leading scores; each kind has half of the level."""
    response = scores.response
    responses = response.values if response.kind == "numeric" else scores.response_basis
    blocks = (
        responses[:, :SCREENED_RESPONSE_COLUMNS],
        scores.whiten_scores(SCREENED_COMPONENT_COUNT),
    )
    widths = np.array([block.shape[1] for block in blocks])
    return np.hstack(blocks), np.repeat(0.5 / widths, widths)


def _count_independent_values(column: Array, scores: Scores) -> float:
    design = scores.sampling_design
    if design.cluster_ids is not None:
        correlation = compute_intraclass_correlations(column[:, None], scores)[0]
        if correlation > MIN_CLUSTER_LEVEL_CORRELATION:
            return min(scores.effective_sample_size, design.n_clusters)
    return scores.effective_sample_size


def _list_candidate_knots(
    column: Array, values: Array, size: float, weights: Array | None
) -> list[Array]:
    """List quantiles in increasing number, and last the distinct `values` themselves."""
    candidates = [
        np.unique(compute_quantiles(column, np.linspace(0, 1, count), weights))
        for count in KNOT_COUNTS
        if count < len(values)
    ]
    candidates = [knots for knots in candidates if 3 <= len(knots) <= size / MIN_ROWS_PER_KNOT]
    steps = np.diff(values) / np.diff(values).min()  # The covariate has been standardized.
    if np.allclose(steps, steps.round(), rtol=0, atol=1e-4):
        max_levels = size / MIN_ROWS_PER_INTEGER_CODE
    else:
        max_levels = min(MAX_NONINTEGER_LEVELS, size / MIN_ROWS_PER_KNOT)
    return (
        [*candidates, values] if len(values) <= min(max_levels, MAX_INTEGER_CODES) else candidates
    )


def _orthonormalize(columns: Array, known: Array | None) -> Array:
    """Return an orthonormal basis of what `columns` add to the orthonormal columns `known`."""
    columns = columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    if known is not None:
        columns = columns - known @ (known.T @ columns)
    eigenvalues, axes = np.linalg.eigh(columns.T @ columns)
    is_new = eigenvalues > 1e-8
    return columns @ (axes[:, is_new] / np.sqrt(eigenvalues[is_new]))


def _test_columns(added: Array, residuals: Array, residual_dof: float) -> Array:
    """Return, for each column of `residuals`, the p-value of the F test of orthonormal `added`."""
    dof = residual_dof - added.shape[1]
    if not added.size or dof < MIN_TEST_DOF:
        return np.ones(residuals.shape[1])
    explained = np.sum((added.T @ residuals) ** 2, axis=0)
    unexplained = np.maximum(np.sum(residuals**2, axis=0) - explained, 1e-300)
    return fdtrc(added.shape[1], dof, explained / added.shape[1] / (unexplained / dof))
