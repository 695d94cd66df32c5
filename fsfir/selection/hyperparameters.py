"""Selection of m and d for a method that is based on the conditional mean E[X | y].

See "Choosing d and m" in docs/methods.md.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from fsfir.core.correlations import DEPENDENCE_LEVEL
from fsfir.core.method import Choice, Method, Setting
from fsfir.core.scores import Scores
from fsfir.selection.association import compute_dependence_pvalue
from fsfir.selection.dimension import select_dimension
from fsfir.selection.truncation import CanonicalCoefficients, compute_expected_errors
from fsfir.selection.window import cross_validate_truncation
from fsfir.utils.arrays import Array


def estimate_dimension(scores: Scores, count: int, pvalue: float | None = None) -> int:
    """Estimate d from the first `count` components; 0 if no dependence is detected.

    `pvalue` is that of `compute_dependence_pvalue`, if the caller already has it.
    """
    if pvalue is None:
        pvalue = compute_dependence_pvalue(scores, count)
    if pvalue >= DEPENDENCE_LEVEL:
        return 0
    correlations = scores.compute_response_correlations(count)
    return select_dimension(correlations, scores.values, scores.response_basis, scores.weights)


def select_hyperparameters(
    method: Method,
    scores: Scores,
    truncation: int | None,
    n_directions: int | None,
    max_directions: int,
    rng: np.random.Generator | None,
) -> Choice:
    """Select d, then m, wherever the argument is None. With `rng`, m is cross-validated."""
    provisional_truncation = truncation or scores.max_truncation
    if n_directions is None:
        choice = _select_directions(scores, provisional_truncation, max_directions)
    else:
        choice = Choice(Setting(provisional_truncation, n_directions), dependence_found=True)
    return _select_truncation(method, scores, choice, rng) if truncation is None else choice


def _select_directions(scores: Scores, truncation: int, max_directions: int) -> Choice:
    count = min(scores.max_truncation, truncation)
    pvalue = compute_dependence_pvalue(scores, count)
    dimension = estimate_dimension(scores, count, pvalue)
    setting = Setting(truncation, min(max(dimension, 1), max_directions))
    choice = Choice(setting, dimension > 0, dimension_rule="penalized_likelihood")
    is_complete_test = count == scores.max_truncation
    if is_complete_test:  # Otherwise the reports test the later components too.
        choice.pvalue = pvalue
    if dimension == 0:
        choice.dimension_rule = (
            "no_dependence" if is_complete_test else "no_dependence_up_to_truncation"
        )
    return choice


def _select_truncation(
    method: Method, scores: Scores, choice: Choice, rng: np.random.Generator | None
) -> Choice:
    d = choice.setting.n_directions
    correlations = scores.compute_response_correlations(max(scores.max_truncation, d))
    if rng is None:
        return select_truncation_by_error(
            scores, choice, CanonicalCoefficients.estimate(correlations, d)
        )
    errors, m, window = cross_validate_truncation(method, scores, correlations, d, rng)
    choice = replace(choice, truncation_rule="cross_validation", search_window=window)
    return _record_truncation(scores, choice, m, "held-out error", errors)


def select_truncation_by_error(
    scores: Scores, choice: Choice, coefficients: CanonicalCoefficients
) -> Choice:
    """Select the m of least expected error, from the coefficients of `choice`'s d directions."""
    errors = compute_expected_errors(coefficients, choice.setting.n_directions)
    choice = replace(choice, truncation_rule="expected_error")
    return _record_truncation(scores, choice, 1 + int(np.nanargmin(errors)), "criterion", errors)


def _record_truncation(scores: Scores, choice: Choice, m: int, name: str, errors: Array) -> Choice:
    d = choice.setting.n_directions
    variance_kept = np.cumsum(scores.variances[: len(errors)]) / scores.total_variance
    index = pd.RangeIndex(1, len(errors) + 1, name="m")
    return replace(
        choice,
        setting=Setting(m, d),
        path=pd.DataFrame({name: errors, "variance kept": variance_kept}, index).iloc[d - 1 :],
        is_truncation_at_limit=m == scores.max_truncation < len(scores.variances),
    )
