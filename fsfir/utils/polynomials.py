"""Polynomial regression on a small number of indices."""

from itertools import combinations_with_replacement

import numpy as np

from fsfir.utils.arrays import Array, compute_mean_product

MAX_POLYNOMIAL_TERMS = 40  # bounds the cost of the least-squares fit
MIN_ROWS_PER_TERM = 6  # limits overfitting in small samples
GRAM_RANK_TOLERANCE = 1e-12  # Numerical: relative to the largest eigenvalue.


def build_polynomial_design(indices: Array, degree: int, effective_sample_size: float) -> Array:
    """Build a design of an intercept, the standardized `indices` u, and monomials of tanh(u / 2).

    Monomials are added a degree at a time, up to `degree`, while the number of terms allows.
    The tanh bounds the leverage of extreme rows. This design is specific to fsfir.
    """
    bounded_indices = np.tanh(indices.T / 2)
    n_indices = indices.shape[1]
    max_terms = min(effective_sample_size / MIN_ROWS_PER_TERM, MAX_POLYNOMIAL_TERMS)
    monomials: dict[tuple[int, ...], Array] = {(k,): bounded_indices[k] for k in range(n_indices)}
    for power in range(2, degree + 1):
        terms = list(combinations_with_replacement(range(n_indices), power))
        if 1 + len(monomials) + len(terms) > max_terms:
            break
        monomials |= {term: monomials[term[1:]] * bounded_indices[term[0]] for term in terms}
    return np.array([np.ones(len(indices)), *indices.T, *list(monomials.values())[n_indices:]]).T


def solve_least_squares(design: Array, columns: Array, weights: Array | None) -> Array:
    """Solve the weighted normal equations for `columns`; the solution has minimum norm."""
    gram = compute_mean_product(design, design, weights)
    cross_products = compute_mean_product(design, columns, weights)
    return np.linalg.lstsq(gram, cross_products, GRAM_RANK_TOLERANCE)[0]


def compute_fitted_values(columns: Array, design: Array, weights: Array | None) -> Array:
    return design @ solve_least_squares(design, columns, weights)
