"""Tian, Yu and Chen's rule for m: a window from their Theorem 3, searched by cross-validation."""

from collections.abc import Callable

import numpy as np

from fsfir.core.correlations import ResponseCorrelations
from fsfir.core.method import Method, Setting
from fsfir.core.scores import Scores
from fsfir.selection import decay
from fsfir.selection.cross_validation import CrossValidation
from fsfir.selection.truncation import CanonicalCoefficients
from fsfir.utils.arrays import Array, compute_column_means, compute_mean_product

TRUNCATION_FOLD_COUNT = 5  # scikit-learn's default
# On few rows one partition gives a noisy error, so the partition is repeated.
MAX_ROWS_FOR_REPEATED_FOLDS = 1000
MAX_FOLD_REPEATS = 5
WINDOW_EXTENSION_THRESHOLD = 0.75  # a minimum past this proportion of the upper end extends it


def cross_validate_truncation(
    method: Method,
    scores: Scores,
    correlations: ResponseCorrelations,
    n_directions: int,
    rng: np.random.Generator,
) -> tuple[Array, int, tuple[int, int, int]]:
    """Select m by cross-validation; see "Choosing d and m" in docs/methods.md.

    Returns
    -------
    errors : ndarray
        The held-out error at each m from 1; NaN below `n_directions`.
    truncation : int
    window : tuple of int
        The lower and upper ends of the window searched, and its upper end before any extension.
    """
    errors = _compute_held_out_errors(method, scores, correlations, n_directions, rng)
    sample_size = scores.effective_sample_size
    alpha1 = decay.estimate_eigenvalue_decay(scores.variances, sample_size).exponent
    coefficients = CanonicalCoefficients.estimate(correlations, n_directions)
    alpha2 = decay.estimate_coefficient_decay(coefficients).exponent
    exponent = decay.DEFAULT_TRUNCATION_EXPONENT
    if alpha1 is not None and alpha2 is not None:
        exponent = decay.compute_truncation_exponent(alpha1, alpha2)
    window = decay.compute_truncation_window(exponent, sample_size)
    truncation, (lower, upper) = search_window(errors, window, n_directions)
    return errors, truncation, (lower, upper, window[1])


def _compute_held_out_errors(
    method: Method,
    scores: Scores,
    correlations: ResponseCorrelations,
    n_directions: int,
    rng: np.random.Generator,
) -> Array:
    """Compute 1 - R2 of the linear regression of the response basis on the indices, at each m."""
    basis = scores.response_basis[:, : correlations.correlations.shape[1]]
    leading_scores = scores.truncate_components(correlations.max_truncation)

    def prepare_fold(train: Array, test: Array) -> Callable[[list[Setting]], list[float]]:
        def compute_errors(settings: list[Setting]) -> list[float]:
            train_scores, mean, axes = leading_scores.refit_on_rows(train)
            test_values = (leading_scores.values[test] - mean) @ axes
            test_weights = scores.row_weights[test]
            targets = basis - compute_column_means(basis[train], train_scores.weights)
            train_products = compute_mean_product(
                train_scores.values, targets[train], train_scores.weights
            )
            test_products = compute_mean_product(test_values, targets[test], test_weights)
            test_gram = compute_mean_product(test_values, test_values, test_weights)
            errors = []
            for solution in method.solve(train_scores, settings):
                directions = solution.coefficients
                m = len(directions)
                index_gram = directions.T * train_scores.variances[:m] @ directions
                index_products = directions.T @ train_products[:m]
                slopes = directions @ np.linalg.pinv(index_gram) @ index_products
                change = np.sum(slopes * (test_gram[:m, :m] @ slopes - 2 * test_products[:m]))
                errors.append(1 + change / basis.shape[1])
            return errors

        return compute_errors

    n_repeats = min(MAX_FOLD_REPEATS, 1 + MAX_ROWS_FOR_REPEATED_FOLDS // len(scores))
    splits = [
        split
        for _ in range(n_repeats)
        for split in scores.sampling_design.make_folds(TRUNCATION_FOLD_COUNT, rng)
    ]
    truncations = range(n_directions, correlations.max_truncation + 1)
    settings = [Setting(m, n_directions) for m in truncations]
    fold_errors = CrossValidation(splits, prepare_fold).evaluate_candidates(settings)
    return np.append(np.full(n_directions - 1, np.nan), np.mean(fold_errors, axis=1))


def search_window(
    errors: Array, window: tuple[int, int], n_directions: int
) -> tuple[int, tuple[int, int]]:
    """Return the best m, and the window after extending it while the minimum lay at an end."""
    max_truncation = len(errors)
    lower, upper = (min(max(end, n_directions), max_truncation) for end in window)
    while True:
        best = lower + int(np.argmin(errors[lower - 1 : upper]))
        if best >= WINDOW_EXTENSION_THRESHOLD * upper and upper < max_truncation:
            upper = min(2 * upper, max_truncation)
        elif best == lower and lower > n_directions:
            lower = max(lower // 2, n_directions)
        else:
            return best, (lower, upper)
