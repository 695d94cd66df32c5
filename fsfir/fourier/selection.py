"""m and d for the Fourier scheme, by the cross-validated error of its link.

The penalized spectrum cannot identify d, and FSFIR's criterion has no power against symmetric
links. d and m are selected by coordinate search rather than on a grid. Losses are compared by
paired z-scores, and the smaller model is retained unless it is significantly worse.

This rule is specific to fsfir; see "Choosing m and d" in docs/fourier.md.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

import numpy as np
import pandas as pd
from scipy.special import ndtr

from fsfir.core.correlations import DEPENDENCE_LEVEL
from fsfir.core.scores import Scores
from fsfir.fourier.network import RidgeFunction
from fsfir.fourier.problem import NetworkProblem, compute_start_matrix, extract_start_basis
from fsfir.fourier.search import limit_threads_by_size
from fsfir.selection.cross_validation import CrossValidation
from fsfir.selection.hyperparameters import estimate_dimension
from fsfir.selection.truncation import select_truncation
from fsfir.utils.arrays import Array, compute_column_means, subsample_systematically

# Each candidate costs a network per fold, so these limits bound the running time.
CANDIDATE_TRUNCATIONS = (1, 2, 3, 4, 6, 8, 11, 16, 23, 32)  # in ratios of about sqrt(2)
MAX_NETWORK_DIRECTIONS = 6
PILOT_TRUNCATION = 11
NETWORK_FOLD_COUNT = 4  # few, since each fold trains networks
MAX_ROWS_FOR_SELECTION = 20_000
SUFFICIENT_VALIDATION_ROWS = 4000  # folds beyond those that hold out this many are skipped
# The z-scores by which the alternative must have the smaller loss.
MIN_Z_FOR_LARGER_TRUNCATION = 1.0  # the one-standard-error rule
MIN_Z_FOR_ADDED_DIRECTION = 2.0
MIN_Z_AGAINST_FSFIR_TRUNCATION = 2.0
MIN_Z_FOR_DEPENDENCE = 2.5  # above the 5% point, since the best of many candidates is tested
FOLD_TOLERANCE = 1.0  # a smaller decrease of chi-square is undetectable on held-out rows
MIN_RELATIVE_STANDARD_ERROR = 1e-5  # else negligible differences in noise-free data are significant


@dataclass(frozen=True, eq=False)
class NetworkSelection:
    truncation: int
    n_directions: int
    pvalue: float  # for the null hypothesis of no dependence
    path: pd.DataFrame  # the held-out error at each m, relative to that of a constant


def select_by_held_out_error(
    scores: Scores, problem: NetworkProblem, truncations: Sequence[int], dimensions: Sequence[int]
) -> NetworkSelection:
    """Select m from ascending `truncations`, and d from ascending `dimensions`.

    Held-out error is nearly flat in m where the subspace error is not. So if FSFIR detects all d
    directions, its m is retained unless it predicts significantly worse.
    """
    with limit_threads_by_size(problem.data):
        validation = _NetworkCrossValidation(problem)
        best, d = _search_coordinatewise(validation, truncations, dimensions)
        best_losses = validation.compute_losses(best, d)

        def compute_deficit(m: int) -> float:
            return validation.compute_z_score(best_losses, validation.compute_losses(m, d))

        candidates = [m for m in truncations if m >= d]
        truncation = next(
            m for m in candidates if compute_deficit(m) <= MIN_Z_FOR_LARGER_TRUNCATION
        )
        if len(truncations) > 1 and estimate_dimension(scores, truncations[-1]) >= d:
            correlations = scores.compute_response_correlations(truncations[-1])
            fsfir_truncation = select_truncation(correlations, d)
            if compute_deficit(fsfir_truncation) <= MIN_Z_AGAINST_FSFIR_TRUNCATION:
                truncation = fsfir_truncation
                candidates = sorted({*candidates, truncation})
        path = validation.tabulate_errors(candidates, d)
    z_score = validation.compute_z_score(best_losses, validation.null_losses)
    # Scaled so that MIN_Z_FOR_DEPENDENCE corresponds to DEPENDENCE_LEVEL.
    pvalue = min(1.0, float(DEPENDENCE_LEVEL * ndtr(-z_score) / ndtr(-MIN_Z_FOR_DEPENDENCE)))
    n_directions = d if z_score > MIN_Z_FOR_DEPENDENCE else dimensions[0]
    return NetworkSelection(truncation, n_directions, pvalue, path)


def _search_coordinatewise(
    validation: "_NetworkCrossValidation", truncations: Sequence[int], dimensions: Sequence[int]
) -> tuple[int, int]:
    """Select d at the pilot m, then the m of least error at that d; repeat once if d changes."""
    truncations = [m for m in truncations if m >= dimensions[0]]
    best = min(truncations, key=lambda m: abs(m - PILOT_TRUNCATION))
    d = 0
    for _ in range(2):
        previous_d = d
        d = validation.select_dimension(best, [k for k in dimensions if k <= best])
        if d == previous_d:
            break
        candidates = _sort_by_ratio([m for m in truncations if m >= d], best)
        best = min(candidates, key=partial(validation.compute_error, d=d))
    return best, d


def _sort_by_ratio(truncations: Iterable[int], reference: int) -> list[int]:
    return sorted(truncations, key=lambda m: max(m / reference, reference / m))


class _NetworkCrossValidation:
    """The held-out loss of each row, computed on demand for each (m, d)."""

    def __init__(self, problem: NetworkProblem) -> None:
        rows = subsample_systematically(len(problem.data), MAX_ROWS_FOR_SELECTION)
        self.data = data = problem.data.select_rows(rows)
        self.solver = replace(problem.solver, tolerance=FOLD_TOLERANCE)
        design = problem.sampling_design.select_rows(rows)
        splits = design.make_folds(NETWORK_FOLD_COUNT, np.random.default_rng(self.solver.seed))
        splits = splits[: ceil(NETWORK_FOLD_COUNT * SUFFICIENT_VALIDATION_ROWS / len(data))]
        test_rows = np.concatenate([test for _, test in splits])
        self.test_weights = data.weights[test_rows]
        self.test_design = design.select_rows(test_rows)
        clipped = self.solver.clip_targets(data).targets
        null_residuals = np.vstack(
            [
                data.targets[test] - compute_column_means(clipped[train], data.weights[train])
                for train, test in splits
            ]
        )
        self.loss_scale = 3 * np.quantile(np.abs(null_residuals), 0.75)
        self.null_losses = self._compute_row_losses(null_residuals)
        # At a d that has beaten the null model, other m are warm-started from the nearest one.
        self.predictive_dimensions: set[int] = set()
        self.cross_validation = CrossValidation(splits, self._prepare_fold)

    def _prepare_fold(
        self, train: Array, test: Array
    ) -> Callable[[list[tuple[int, int]]], list[Array]]:
        start_matrix = compute_start_matrix(self.data.select_rows(train))
        functions: dict[int, dict[int, RidgeFunction]] = {}  # by d, then m

        def compute_residuals(m: int, d: int) -> Array:
            truncated = self.data.truncate_inputs(m)
            train_data = truncated.select_rows(train)
            if d in self.predictive_dimensions:
                nearest = _sort_by_ratio(functions[d], m)[0]
                fit = self.solver.fit_from_function(functions[d][nearest], train_data)
            else:
                initial_basis = extract_start_basis(start_matrix, m, d)
                fit = self.solver.fit_multistart(train_data, initial_basis)
            function = self.solver.refine_on_all_rows(fit, train_data).function
            functions.setdefault(d, {})[m] = function
            return truncated.targets[test] - function(truncated.inputs[test])

        return lambda candidates: [compute_residuals(m, d) for m, d in candidates]

    def compute_losses(self, m: int, d: int) -> Array:
        (fold_residuals,) = self.cross_validation.evaluate_candidates([(m, d)])
        losses = self._compute_row_losses(np.vstack(fold_residuals))
        if self._outperforms_null_model(losses):
            self.predictive_dimensions.add(d)
        return losses

    def compute_error(self, m: int, d: int) -> float:
        return float(np.average(self.compute_losses(m, d), weights=self.test_weights))

    def compute_z_score(self, losses: Array, reference_losses: Array) -> float:
        """Compute the mean of ``reference_losses - losses`` over its cluster-robust error."""
        weights = self.test_weights
        total_weight = weights.sum()
        differences = reference_losses - losses
        mean = weights @ differences / total_weight
        cluster_sums = self.test_design.sum_by_cluster((weights * (differences - mean))[:, None])
        standard_error = np.linalg.norm(cluster_sums) / total_weight
        standard_error += MIN_RELATIVE_STANDARD_ERROR * (weights @ self.null_losses) / total_weight
        return float(mean / standard_error)

    def select_dimension(self, m: int, dimensions: Sequence[int]) -> int:
        """Increase d while the held-out loss decreases significantly."""
        selected = dimensions[0]
        for d in dimensions[1:]:
            losses = self.compute_losses(m, d)
            selected_losses = self.compute_losses(m, selected)
            if self.compute_z_score(losses, selected_losses) > MIN_Z_FOR_ADDED_DIRECTION:
                selected = d
            # Without dependence at d <= 2, d = 3 is still tried: an interaction may need it.
            elif d > 2 or self._outperforms_null_model(selected_losses):
                break
        return selected

    def tabulate_errors(self, truncations: Sequence[int], d: int) -> pd.DataFrame:
        null_error = np.average(self.null_losses, weights=self.test_weights)
        errors = [self.compute_error(m, d) / null_error for m in truncations]
        return pd.DataFrame({"held-out error": errors}, pd.Index(truncations, name="m"))

    def _outperforms_null_model(self, losses: Array) -> bool:
        return self.compute_z_score(losses, self.null_losses) > MIN_Z_FOR_DEPENDENCE

    def _compute_row_losses(self, residuals: Array) -> Array:
        """Compute the squared error, or for a robust fit the Cauchy loss ``log(1 + (r/s)**2)``."""
        losses = residuals**2
        if self.solver.robust:
            losses = np.log1p(losses / self.loss_scale**2)
        return losses.mean(axis=1)
