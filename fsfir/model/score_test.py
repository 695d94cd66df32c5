"""Score tests of a fitted model against dependence on further functions of the curves.

See "The test of dependence" in docs/methods.md.
"""

import numpy as np

from fsfir.model.correlation import RowWhitener
from fsfir.model.solver import State
from fsfir.selection.association import compute_sign_flip_pvalue
from fsfir.utils.arrays import sum_by_group
from fsfir.utils.polynomials import compute_fitted_values

MAX_TESTED_COMPONENTS = 24  # Component j has weight 1 / j, so later ones add little.
MAX_QUADRATIC_COMPONENTS = 6  # Cost limit: k components give k (k + 1) / 2 products.
SCALE_TERM_WEIGHT = 0.4  # beside the location's 1: an effect on the spread alone is rarer
MAX_TESTED_TERMS = 200


def compute_score_pvalue(
    state: State, first_component: int = 0, with_quadratics: bool = False
) -> float:
    r"""Test whether the residuals r of `state` depend on the whitened scores z.

    The statistic is the score for a variance component, :math:`\sum_j (\sum_i r_i z_{ij})^2 / j`,
    with the model's own columns partialled out. For a numeric response, r includes the score of the
    log scale. The null distribution is that of random signs for the clusters.
    """
    data = state.data
    family = state.link.family
    residuals = state.compute_score_residuals()
    residual_weights = np.ones(residuals.shape[1])
    if len(state.predictors) > family.mean_block_count:
        residuals = np.tanh(residuals / 2.5)
        residuals = np.hstack([residuals, np.abs(residuals - np.median(residuals, axis=0))])
        residual_weights = np.r_[residual_weights, SCALE_TERM_WEIGHT * residual_weights]
    count = min(len(data.score_deviations) - first_component, MAX_TESTED_COMPONENTS)
    count = max(min(count, MAX_TESTED_TERMS // residuals.shape[1]), 1)
    columns = data.project_scores(np.eye(first_component + count, count, -first_component))
    column_weights = np.arange(1, count + 1) ** -0.5
    known = state.design
    if with_quadratics:
        first, second = np.triu_indices(min(count, MAX_QUADRATIC_COMPONENTS))
        # What an error in the fitted directions would leave is no sign of a further one.
        slopes = state.compute_gradient(0)[:, 0].T
        known = np.hstack(
            [known, *(slope[:, None] * columns[:, : len(data) // 10] for slope in slopes)]
        )
        columns = np.hstack([columns, columns[:, first] * columns[:, second]])
        column_weights = np.r_[column_weights, column_weights[first] * column_weights[second]]
    whitener = RowWhitener.build(data, family.correlation)
    known = whitener.whiten_rows(known)
    both = np.hstack([residuals, whitener.whiten_rows(columns)])
    sizes = np.linalg.norm(both, axis=0)
    both -= compute_fitted_values(both, known, data.weights)
    both *= np.linalg.norm(both, axis=0) > 1e-6 * sizes
    residuals, columns = np.hsplit(both, [residuals.shape[1]])
    terms = (residuals * data.weights[:, None])[:, :, None] * columns[:, None]
    terms = terms.reshape(len(data), -1)
    if data.cluster_ids is not None:
        terms = sum_by_group(data.cluster_ids, terms)
    term_weights = np.outer(residual_weights, column_weights).ravel()
    # Partialling out shrinks both factors of a term; centering does so for whole clusters.
    used_proportion = max(known.shape[1] / len(data), 1 / len(terms))
    residual_proportion = max(1 - used_proportion, 0) / data.variance_inflation_factor
    return compute_sign_flip_pvalue(terms, term_weights, residual_proportion)
