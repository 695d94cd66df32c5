"""How well a fit predicts new rows, by cross-validation of its directions and its link.

See "Effects and out-of-sample scores" in docs/methods.md.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fsfir.core.method import Method
from fsfir.inference.reduction import Reduction
from fsfir.model.data import ModelData
from fsfir.model.gauss_newton import SearchPriors, iterate_steps, take_step
from fsfir.model.response_model import fit_at_directions
from fsfir.model.solver import LinkFit, State, fit_link, fit_null_model
from fsfir.preprocessing.isolated_responses import find_sentinel_rows
from fsfir.utils.arrays import Array
from fsfir.utils.parallel import map_in_threads

FOLD_COUNT = 10  # Training on nine tenths loses little of the fit's accuracy.
MAX_TEST_ROWS = 2000  # No further fold is fitted once this many rows have been predicted.
MAX_VALIDATED_ROWS = 6000  # These give R2 to about 0.01.
MAX_FOLD_OPERATIONS = 3e9  # rows times squared columns, over all folds
FOLD_STEPS = 3  # Gauss-Newton steps, which remove the held-out rows' part of the warm start
MAX_CONCORDANCE_EVENTS = 2000

# From the training rows, as indices and as data, to the fitted model.
FoldFitter = Callable[[Array, ModelData], State]


@dataclass(frozen=True, eq=False)
class OutOfSampleScores:
    """`r2` is 1 - SSE / SST; for classes, of their indicators; for survival, Cox and Snell's
    ``1 - exp(-2 gain / events)`` for the gain in partial log likelihood."""

    r2: float
    covariates_r2: float  # of the model without the curves
    accuracy: float | None = None  # for classes
    concordance: float | None = None  # Harrell's, for survival
    sentinel_count: int = 0  # of the responses that were not scored


def get_out_of_sample_scores(fit: Reduction, method: Method) -> OutOfSampleScores:
    return fit.get_report(OutOfSampleScores, lambda: cross_validate(fit, method))


def cross_validate(fit: Reduction, method: Method) -> OutOfSampleScores:
    """Refit on the folds of the sampling design, with m and d fixed."""
    inputs = fit.model_inputs
    scores = fit.diagnostic_scores
    rows = np.arange(len(scores))
    if len(rows) > MAX_VALIDATED_ROWS:
        rows = scores.subsample_rows(MAX_VALIDATED_ROWS)
    if not scores.sampling_design.is_serial:  # so that the folds do not depend on the row order
        rows = rows[np.argsort(inputs.rows.scores[rows, 0] ** 2, kind="stable")]
    response = fit.observations.response.select_rows(fit.diagnostic_rows)
    strata = None if response.classes is None else response.canonical_codes[rows]
    folds = scores.sampling_design.select_rows(rows).make_folds(
        FOLD_COUNT, np.random.default_rng(0), strata
    )
    operations = len(rows) * (50 + inputs.rows.covariates.shape[1]) ** 2
    count = min(len(folds) * MAX_TEST_ROWS / len(rows), MAX_FOLD_OPERATIONS / operations)
    folds = folds[: int(np.ceil(count))]
    fit_fold = (
        _make_model_fitter(fit) if fit.is_model_estimate else _make_method_fitter(fit, method)
    )

    def predict_fold(fold: tuple[Array, Array]) -> list[Array]:
        train, test = (np.sort(rows[part]) for part in fold)
        training = inputs.rows.select_rows(train)
        merged = (
            training
            if inputs.subject_ids is None
            else training.merge_replicates(inputs.subject_ids[train])
        )
        testing = inputs.rows.select_rows(test)
        states = fit_fold(train, merged), fit_null_model(merged, inputs.family)
        return [test, *(_predict_rows(state, testing) for state in states)]

    tested, *predictions = map(
        np.concatenate, zip(*map_in_threads(predict_fold, folds), strict=True)
    )
    data = inputs.rows.select_rows(tested)
    if response.family == "cox":
        r2, covariates_r2 = (_compute_survival_r2(fit, data, values) for values in predictions)
        return OutOfSampleScores(
            r2,
            covariates_r2,
            concordance=compute_concordance(data.response, predictions[0][:, 0], data.weights),
        )
    observed = response.values[tested]
    if response.classes is not None:
        observed = np.eye(len(response.classes))[response.codes[tested]]
    weights = data.weights
    is_sentinel = np.zeros(len(tested), dtype=bool)
    if response.kind == "numeric":  # One -9999 would decide both sums of squares.
        is_sentinel = find_sentinel_rows(observed, weights)
    weights = np.where(is_sentinel, 0, weights) / weights[~is_sentinel].sum()
    variances = weights @ (observed - weights @ observed) ** 2
    errors = np.array([weights @ (observed - values) ** 2 for values in predictions])
    if response.kind == "numeric":  # Columns in different units count alike.
        errors = errors[:, variances > 0] / variances[variances > 0]
        variances = np.sign(variances)
    r2, covariates_r2 = 1 - errors.sum(axis=1) / max(variances.sum(), 1e-300)
    if response.classes is None:
        return OutOfSampleScores(
            float(r2), float(covariates_r2), sentinel_count=int(is_sentinel.sum())
        )
    accuracy = weights @ (predictions[0].argmax(axis=1) == response.codes[tested])
    return OutOfSampleScores(float(r2), float(covariates_r2), accuracy=float(accuracy))


def _predict_rows(state: State, data: ModelData) -> Array:
    family = state.link.family.prepare_predictions(state.data, state.predictors)
    means = family.compute_mean(State.evaluate(state.link, data).predictors, data.offset)
    if family.is_separable:
        return means
    # A partial likelihood has no intercept, so the folds' predictions are centered alike.
    return means - np.average(state.predictors[0][:, 0], weights=state.data.weights)


def _make_model_fitter(fit: Reduction) -> FoldFitter:
    refit_directions = make_direction_refitter(fit)
    return lambda _, data: refit_directions(data)


def make_direction_refitter(fit: Reduction) -> Callable[[ModelData], State]:
    """Return a function that takes Gauss-Newton steps on some rows from the fit to all."""
    inputs = fit.model_inputs
    search = fit.search
    variances = np.max([marginal.part_variances for marginal in fit.posterior.marginals], axis=0)
    priors = SearchPriors.build_pair(inputs.direction_basis, variances)[1]
    data = inputs.merge_replicates().subsample_rows(MAX_TEST_ROWS)
    link: LinkFit = fit_at_directions(
        data, inputs.family, search.directions, search.direction_edf
    ).link

    def refit_directions(rows: ModelData) -> State:
        state = fit_link(State.evaluate(link, rows), link.directions, search.direction_edf)
        step = take_step(state, priors)
        return iterate_steps(step, priors, FOLD_STEPS).state

    return refit_directions


def _make_method_fitter(fit: Reduction, method: Method) -> FoldFitter:
    inputs = fit.model_inputs

    def fit_fold(rows: Array, data: ModelData) -> State:
        coefficients = refit_method(fit, method, rows)
        if coefficients is None:
            return fit_null_model(data, inputs.family)
        functions = fit.fpca_pipeline.components.compute_weight_functions(coefficients)
        directions = np.linalg.qr(inputs.convert_functions(functions))[0]
        return fit_at_directions(
            data, inputs.family, directions, min(coefficients.size, len(data) / 2)
        )

    return fit_fold


def refit_method(
    fit: Reduction, method: Method, rows: Array, weights: Array | None = None
) -> Array | None:
    """Return the method's coefficients on the fit's scores, from some of the diagnostic rows; or
    None if their response is constant."""
    scores, _, axes = fit.diagnostic_scores.refit_on_rows(rows, weights)
    if len(rows) < 3 or not scores.response.is_variable:
        return None
    setting = fit.choice.setting
    m = setting.truncation
    start = axes[: len(fit.coefficients), :m].T @ fit.coefficients
    return (
        axes[:, :m] @ method.solve(scores.truncate_components(m), [setting], start)[0].coefficients
    )


def _compute_survival_r2(fit: Reduction, data: ModelData, log_hazards: Array) -> float:
    family = fit.model_inputs.family
    data = replace(data, offset=np.zeros(len(data)))
    fitted, null = (
        family.compute_likelihood(data, [values])[0] for values in (log_hazards, 0 * log_hazards)
    )
    event_count = max(float(data.weights @ data.response[:, 1]), 1e-300)
    return float(1 - np.exp(min(-2 * (fitted - null) / event_count, 50)))


def compute_concordance(response: Array, log_hazards: Array, weights: Array) -> float:
    """Return the weighted proportion of comparable pairs in which the earlier event has the higher
    hazard. Equal hazards count one half."""
    times = response[:, 0]
    is_event = response[:, 1] > 0
    events = np.flatnonzero(is_event)[:MAX_CONCORDANCE_EVENTS, None]
    is_later = (times > times[events]) | ((times == times[events]) & ~is_event)
    pair_weights = is_later * weights * weights[events]
    agreements = (1 + np.sign(log_hazards[events] - log_hazards)) / 2
    return (
        float(np.vdot(pair_weights, agreements) / pair_weights.sum()) if is_later.any() else np.nan
    )
