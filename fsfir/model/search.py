"""The search for the directions and their number, and the test that there is any."""

from dataclasses import dataclass, replace

import numpy as np

from fsfir.core.correlations import DEPENDENCE_LEVEL
from fsfir.model.correlation import RowWhitener, estimate_design_effect
from fsfir.model.covariates import compress_covariates
from fsfir.model.data import ModelData
from fsfir.model.direction_basis import DirectionBasis
from fsfir.model.families.base import Family
from fsfir.model.gauss_newton import (
    SearchPriors,
    Step,
    advance_state,
    compute_gradient_products,
    decouple_directions,
    iterate_steps,
    marginalize_directions,
    solve_step,
    take_step,
)
from fsfir.model.posterior import DirectionLikelihood
from fsfir.model.regression import estimate_part_variances
from fsfir.model.score_test import compute_score_pvalue
from fsfir.model.solver import (
    State,
    compute_moments,
    fit_link,
    fit_null_model,
    linearize,
    sum_moments,
)
from fsfir.model.starts import find_starts, score_starts, select_parts
from fsfir.utils.arrays import Array

MAX_AUTOMATIC_DIMENSION = 6  # A link of more indices needs more rows than the search uses.
MIN_ROWS_PER_DIRECTION = 12  # Limits d in small samples.
MIN_DIRECTION_GAIN = 4.0  # in log evidence
# The dependence test spends this proportion of its level on the score test, and the rest on the
# Bayes factor, whose reciprocal is a p-value by Markov's inequality.
SCORE_TEST_PROPORTION = 0.8
# A link can isolate fewer rows than this from a constant response, so the test omits its evidence.
MIN_VARYING_ROWS = 3
REFINED_START_COUNT = 3
MIN_SINGLE_START_ROWS = 4000  # On as many rows, the score statistics rank the starts reliably.
TRIAL_STEPS = 2  # after which the trials' order seldom changes
# A further direction is sought only if a start has this score statistic. Under the right d, nine
# samples in ten have none.
MIN_START_STATISTIC = 22.0
# On more rows, what the search's features omit of the known directions adds to the statistic.
MIN_REPEATED_START_STATISTIC = 35.0
MAX_TRIAL_DEFICIT = 15.0  # in log evidence; the later steps seldom gain as much
MAX_DOUBTFUL_GAIN = 150.0  # Up to this, the smaller model is refitted from the larger.
MIN_TRIAL_SEPARATION = 0.05  # squared sine of the angle between two trials' indices
SEARCH_STEPS = 8  # at most; most searches converge in fewer
FINAL_STEPS = 4
SEARCH_ROWS = 1000  # enough to locate a clear direction
ROW_GROWTH_FACTOR = 8  # One Newton step bridges the errors of the two sizes.
ROWS_PER_COVARIATE = 20  # so that a subsample has most levels of a factor
MAX_UNTESTED_SEARCH_ROWS = 8000  # More rows are searched only if the score test rejects on them.
CONCLUSIVE_GAIN = 50.0  # With less, a subsample has not located the directions.
DESIGN_EFFECT_COMPONENTS = 10
MIN_RESIDUAL_DOF = 3.0  # keeps the posterior's variance finite


@dataclass(frozen=True, eq=False)
class SearchResult:
    directions: Array  # (m, d): where the likelihood was approximated; the most important first
    likelihood: DirectionLikelihood
    posterior_mean: Array  # (m, d), under the search's priors, in the basis of `likelihood`
    log_evidences: Array  # for d = 1, 2, ..., relative to no dependence, on the rows searched
    log_evidence: float  # of the final model on all rows, in the response's own units
    pvalue: float  # of the hypothesis of no dependence
    direction_edf: float
    design_effect: float


def search_directions(
    data: ModelData,
    family: Family,
    basis: DirectionBasis,
    dimension: int | None = None,
    max_dimension: int = MAX_AUTOMATIC_DIMENSION,
    hint: Array | None = None,
) -> SearchResult:
    """Find the directions, and their number unless `dimension` gives it.

    A large sample is searched on a subsample, which grows until it has located the directions.
    `hint` has directions to try beside the MDDO's. See "The algorithm" in docs/methods.md.
    """
    search = _Search(basis, dimension, max_dimension, hint)
    complete_data = data
    if family.has_noise_variance:  # Other families have no such exact compression.
        data = compress_covariates(data)
    row_count = SEARCH_ROWS
    null = fit_null_model(subsample_rows(data, family, row_count), family)
    step = search.add_directions(null, None)
    while len(step.state.data) < len(data):
        is_conclusive = search.total_gain > CONCLUSIVE_GAIN
        if is_conclusive and row_count > SEARCH_ROWS:
            break
        row_count *= ROW_GROWTH_FACTOR
        rows = subsample_rows(data, family, row_count)
        step = replace(step, state=State.evaluate(step.state.link, rows))
        if is_conclusive:
            step = search.continue_on_more_rows(step)
            continue
        null = fit_null_model(rows, null.link.family, 2)
        if row_count <= MAX_UNTESTED_SEARCH_ROWS or compute_score_pvalue(null) < DEPENDENCE_LEVEL:
            step = search.add_directions(null, None)
    pvalue = _combine_pvalues(search.total_gain, null)
    if data is not complete_data:
        rows = subsample_rows(
            complete_data,
            family,
            max(row_count, ROWS_PER_COVARIATE * complete_data.covariates.shape[1]),
        )
        state = fit_null_model(rows, family, 1)
        step = replace(step, state=fit_link(state, step.state.link.directions, step.edf, 2))
    return search.take_final_steps(step, complete_data, pvalue)


class _Search:
    """The priors in use, and the gain in log evidence from each direction that has been tried."""

    def __init__(
        self, basis: DirectionBasis, dimension: int | None, max_dimension: int, hint: Array | None
    ) -> None:
        self.basis = basis
        self.dimension = dimension
        self.max_dimension = min(max_dimension, MAX_AUTOMATIC_DIMENSION, len(basis.functions))
        self.hint = hint
        part_variances = np.ones(len(basis.lattices))
        self.priors, self.complete_priors = SearchPriors.build_pair(basis, part_variances)
        self.gains: list[float] = []

    @property
    def total_gain(self) -> float:
        """The log Bayes factor of the best d, each further direction paying its threshold."""
        return max(np.cumsum(self.gains) - MIN_DIRECTION_GAIN * np.arange(len(self.gains)))

    def add_directions(self, parent: State, step: Step | None) -> Step:
        """Extend the null model `parent`, or else `step`, while the evidence rises."""
        data = parent.data
        max_dimension = self.dimension or min(
            self.max_dimension,
            max(int(data.weights.sum() / MIN_ROWS_PER_DIRECTION), 1),
        )
        del self.gains[parent.indices.shape[1] :]
        log_evidence = _compute_link_evidence(parent) if step is None else step.log_evidence
        while len(self.gains) < max_dimension:
            is_required = step is None or self.dimension is not None
            target = -np.inf if is_required else log_evidence + MIN_DIRECTION_GAIN
            priors = self.priors, self.complete_priors
            larger = self._add_direction(parent, 0.0 if step is None else step.edf, target)
            if larger is None:
                break
            if step is not None and 0 < larger.log_evidence - target < MAX_DOUBTFUL_GAIN:
                step = max(step, self._drop_direction(larger), key=lambda fit: fit.log_evidence)
                self.gains[-1] += step.log_evidence - log_evidence
                parent = step.state
                log_evidence = step.log_evidence
            added_edf = larger.edf - (0.0 if step is None else step.edf)
            gain = _discount_gain(
                larger.log_evidence - log_evidence, added_edf, larger.state, parent
            )
            self.gains.append(gain)
            is_accepted = self.dimension is not None or gain >= MIN_DIRECTION_GAIN
            if is_accepted or step is None:
                step = larger
            else:
                self.priors, self.complete_priors = priors
            if not is_accepted:
                break
            parent = larger.state
            log_evidence = larger.log_evidence
        assert step is not None
        return step

    def continue_on_more_rows(self, step: Step) -> Step:
        """Take a step on the rows of `step`, and search on if they show a further direction."""
        step = take_step(step.state, self.priors, step)
        state = advance_state(step)
        is_complete = self.dimension or state.indices.shape[1] >= self.max_dimension
        if is_complete or self._screen_starts(state)[1].max() < MIN_REPEATED_START_STATISTIC:
            return replace(step, state=state)
        step = iterate_steps(take_step(state, self.priors, step), self.priors, SEARCH_STEPS)
        return self.add_directions(step.state, step)

    def _screen_starts(self, parent: State) -> tuple[Array, Array]:
        """Return (m, starts) candidates for a further direction, and their score statistics."""
        axes = [np.eye(len(self.basis.functions))]
        if len(self.basis.lattices) > 1:
            part_axes = [decomposition[0] for decomposition in self.basis.part_decompositions]
            axes += [part_axes[part] for part in select_parts(parent, part_axes)]
        starts = np.hstack([find_starts(parent, columns) for columns in axes])
        return starts, score_starts(parent, starts)

    def _add_direction(self, parent: State, edf: float, target: float) -> Step | None:
        """Take a few steps from the best starts, and continue from the best of those.

        `target` is the log evidence needed for acceptance, or minus infinity. Work that has no
        prospect of reaching it is skipped, and then the result may be None.
        """
        starts, statistics = self._screen_starts(parent)
        has_parts = len(self.basis.lattices) > 1
        d = parent.indices.shape[1]
        if statistics.max() < MIN_START_STATISTIC and np.isfinite(target):
            return None
        known = parent.link.directions if d else np.empty((len(starts), 0))
        selected = np.argsort(-statistics)[
            : REFINED_START_COUNT if len(parent.data) < MIN_SINGLE_START_ROWS else 1
        ]
        candidates = [np.column_stack([known, starts[:, k]]) for k in selected]
        if self.hint is not None and self.hint.shape[1] == d + 1:
            candidates.append(np.linalg.qr(self.hint)[0])
        states = [fit_link(parent, start, edf + 2) for start in candidates]
        if has_parts:
            self._weigh_parts(states[0])
        trials = [take_step(state, self.priors) for state in states]
        for _ in range(TRIAL_STEPS):
            trials = [iterate_steps(trial, self.priors, 1) for trial in _prune_trials(trials)]
        step = max(trials, key=lambda trial: trial.log_evidence)
        if has_parts:
            self._weigh_parts(step.state)
            step = take_step(step.state, self.priors)
        if step.log_evidence < target - MAX_TRIAL_DEFICIT:
            return step
        return iterate_steps(step, self.priors, SEARCH_STEPS)

    def _drop_direction(self, step: Step) -> Step:
        """Restart from all but the least important direction. A further direction often only
        leads the others out of a local optimum."""
        state = fit_link(step.state, _order_directions(step)[:, :-1], step.edf, 2)
        return iterate_steps(take_step(state, self.priors), self.priors, SEARCH_STEPS)

    def _weigh_parts(self, state: State) -> None:
        """Give each of a subject's curves the prior variance that the data call for."""
        step = take_step(state, self.complete_priors)
        regressions = marginalize_directions(step, self.complete_priors, 1.0)
        variances = np.max([estimate_part_variances(self.basis, r) for r in regressions], axis=0)
        self.priors, self.complete_priors = SearchPriors.build_pair(self.basis, variances)

    def take_final_steps(self, step: Step, data: ModelData, pvalue: float) -> SearchResult:
        """Take the last steps on every component and every row."""
        priors = self.complete_priors
        family = step.state.link.family.allow_for_point_mass(step.state.data, step.state.predictors)
        link = replace(step.state.link, family=family.remove_noise_floor())
        step = replace(step, state=replace(step.state, link=link))
        if len(step.state.data) == len(data):
            step = iterate_steps(step, priors, FINAL_STEPS, is_new=True)
        else:
            state = State.evaluate(link.drop_unused_process(), step.state.data)
            step = solve_step(state, linearize(state, sum_moments(state, data, True)), priors, None)
        state = step.state
        design_effect = _estimate_design_effect(state, None)
        size = float(data.weights.sum())
        link_edf = sum(block.edf.sum() for block in state.link.blocks)
        edf = (step.edf + link_edf) / link.family.mean_block_count
        decoupled = decouple_directions(step, priors)
        likelihood = DirectionLikelihood(
            marginalize_directions(decoupled, priors, design_effect),
            size,
            max(size - edf, MIN_RESIDUAL_DOF) if link.family.has_noise_variance else np.inf,
        )
        directions = _order_directions(step)
        return SearchResult(
            directions,
            likelihood,
            decoupled.directions,
            np.cumsum(self.gains),
            _standardize_evidence(step, data),
            pvalue,
            step.edf,
            design_effect * data.assumed_design_effect,
        )


def _standardize_evidence(step: Step, data: ModelData) -> float:
    """Make the evidence comparable between fits: in the response's units, and with a standard
    normal prior on each linear coefficient in place of the diffuse one."""
    link = step.state.link
    output_count = sum(b.coefficients.shape[1] for b in link.blocks[: link.family.mean_block_count])
    linear_count = output_count * data.covariates.shape[1]
    return float(
        step.log_evidence
        + linear_count * np.log(link.family.coefficient_variance) / 2
        + data.weights.sum() * link.family.log_jacobian
    )


def _order_directions(step: Step) -> Array:
    """Return the principal axes of the link's gradient, weighted by the information."""
    axes = np.linalg.eigh(compute_gradient_products(step))[1]
    return step.state.link.directions @ axes[:, ::-1]


def _prune_trials(trials: list[Step]) -> list[Step]:
    """Drop the trials that are converging on the span of a better one."""
    kept: list[Step] = []
    spans: list[Array] = []
    for trial in sorted(trials, key=lambda trial: -trial.log_evidence):
        span = np.linalg.qr(trial.directions)[0]
        if all(
            span.shape[1] - np.sum((span.T @ other) ** 2) > MIN_TRIAL_SEPARATION for other in spans
        ):
            kept.append(trial)
            spans.append(span)
    return kept


def subsample_rows(data: ModelData, family: Family, row_count: int) -> ModelData:
    if len(data) <= row_count:
        return data
    return data.subsample_rows(row_count, family.find_rare_rows(data, row_count // 10))


def _combine_pvalues(log_bayes_factor: float, null: State) -> float:
    """Bonferroni's combination of the score test with the reciprocal of the Bayes factor."""
    response = null.data.response
    if np.count_nonzero((response != np.median(response, axis=0)).any(axis=1)) < MIN_VARYING_ROWS:
        log_bayes_factor = 0.0
    pvalue = min(np.exp(-max(log_bayes_factor, 0)) / (1 - SCORE_TEST_PROPORTION), 1.0)
    if log_bayes_factor < CONCLUSIVE_GAIN:
        pvalue = min(pvalue, compute_score_pvalue(null) / SCORE_TEST_PROPORTION)
    return float(pvalue)


def _compute_link_evidence(state: State) -> float:
    return linearize(state, compute_moments(state, None, [])).constant


def _discount_gain(gain: float, added_edf: float, state: State, parent: State) -> float:
    """Return the gain in log evidence if the log likelihood is divided by the design effect D.

    The Occam penalty does not shrink with it, except by ``edf * log(D) / 2``. So a direction that
    only interpolates correlated rows, such as the subjects within a site, gains nothing.
    """
    design_effect = _estimate_design_effect(state, parent)
    if design_effect == 1:
        return gain
    larger, smaller = (
        fit.link.family.compute_likelihood(fit.data, fit.predictors)[0] for fit in (state, parent)
    )
    tempered = gain - (larger - smaller) * (1 - 1 / design_effect)
    return float(min(gain / design_effect, tempered + added_edf * np.log(design_effect) / 2))


def _estimate_design_effect(state: State, parent: State | None) -> float:
    """Guard against correlation that the likelihood does not describe.

    It is the largest design effect of the residuals: along the leading components, and along what
    `state` adds to `parent`. A direction could absorb correlated errors, so the residuals of
    `parent` count too. What the weights already allow for is left out.
    """
    data = state.data
    family = state.link.family
    if data.cluster_ids is None:
        return 1.0
    count = min(DESIGN_EFFECT_COMPONENTS, len(data.score_deviations))
    scores = data.project_scores(np.eye(count))
    effects = []
    for fitted in [state] if parent is None else [state, parent]:
        whitened = RowWhitener.build(data, fitted.link.family.correlation).whiten_rows(scores)
        weighted = (whitened - whitened.mean(axis=0)) * data.weights[:, None]
        residuals = fitted.compute_score_residuals()[:, None, :DESIGN_EFFECT_COMPONENTS]
        terms = (weighted[:, :, None] * residuals).reshape(len(data), -1)
        effects.append(estimate_design_effect(data, terms))
    if parent is not None:
        workings = family.compute_likelihood(data, state.predictors)[1]
        terms = np.zeros((len(data), 1))
        for working, before in zip(workings, parent.predictors, strict=True):
            change = working.predictor - before
            terms += np.sum((change - change.mean(axis=0)) * working.score, axis=1, keepdims=True)
        effects.append(estimate_design_effect(data, terms))
    return max(1.0, max(effects) / data.assumed_design_effect)
