"""Covariates as terms of the index model.

See "Covariates" in docs/methods.md.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from fsfir.curves.components import Components
from fsfir.curves.covariate_adjustment import CovariateAdjustment, Knots, append_spline_bases
from fsfir.model.data import ModelData
from fsfir.utils.arrays import (
    Array,
    compute_column_means,
    compute_mean_product,
    compute_orthonormalizer,
)

MAX_COVARIATE_COMPONENTS = 25  # that the covariates' effects on the curves add to the FPCA's
# With more columns, their Gram matrix would dominate each step of the search.
MAX_SEARCHED_COVARIATES = 60
MAX_COMPRESSED_RESPONSES = 8


@dataclass(frozen=True, eq=False)
class CovariateTerms:
    """The encoded covariates, centered, and a spline for each one that has knots.

    A spline's columns are orthonormal and orthogonal to its own covariate, so that the
    covariate's coefficient is the least-squares slope of its whole effect.
    """

    knots: Knots
    center: Array
    spline_transform: Array  # (covariates and spline bases, spline columns)
    groups: Array  # as `ModelData.covariate_groups`

    @classmethod
    def fit(cls, covariates: Array, knots: Knots, weights: Array | None) -> "CovariateTerms":
        design = append_spline_bases(covariates, knots)
        center = compute_column_means(design, weights)
        design -= center
        linear_count = covariates.shape[1]
        transforms = [np.empty((len(center), 0))]
        groups = [np.zeros(linear_count, np.intp)]
        start = linear_count
        for group, (column, column_knots) in enumerate(knots.items(), 1):
            columns = np.r_[column, start : start + len(column_knots) - 2]
            start += len(column_knots) - 2
            covariance = compute_mean_product(design[:, columns], design[:, columns], weights)
            covariance += 1e-10 * np.trace(covariance) * np.eye(len(columns))
            transform = np.zeros((len(center), len(columns) - 1))
            transform[columns] = np.linalg.inv(np.linalg.cholesky(covariance)).T[:, 1:]
            transforms.append(transform)
            groups.append(np.full(len(columns) - 1, group, np.intp))
        return cls(knots, center, np.hstack(transforms), np.concatenate(groups))

    def build_columns(self, covariates: Array) -> Array:
        design = append_spline_bases(covariates, self.knots) - self.center
        return np.hstack([design[:, : covariates.shape[1]], design @ self.spline_transform])


def restore_covariate_effects(
    components: Components, scores: Array, adjustment: CovariateAdjustment, covariates: Array
) -> tuple[Components, Array]:
    """Return the components and the scores of the curves as they were measured.

    `components` and `scores` are those of the residuals from `adjustment`. A nonlinear link acts on
    the whole curve, so the covariates' part is added back, and the FPCA of the sum is taken.
    """
    space = components.space
    scales = components.scales
    count = scores.shape[1]
    design = adjustment.build_design(covariates)
    variances, axes = np.linalg.eigh(compute_mean_product(design, design))
    functions = np.vstack([components.functions[:count], adjustment.slopes])
    euclidean = space.apply_gram_sqrt(functions / scales)
    root = block_diag(
        np.diag(np.sqrt(components.variances[:count])), (axes * np.sqrt(variances.clip(0))).T
    )
    _, deviations, directions = np.linalg.svd(root @ euclidean, full_matrices=False)
    rank = np.count_nonzero(deviations > 1e-7 * deviations[0])
    directions = directions[: min(rank, count + MAX_COVARIATE_COMPONENTS)]
    loadings = euclidean @ directions.T
    restored = Components(
        space,
        components.mean,
        np.ascontiguousarray((space.apply_gram_sqrt(directions, transpose=True) / scales).T),
        space.apply_gram_sqrt(directions, -1) * scales,
        deviations[: len(directions)] ** 2,
        components.total_variance + np.sum(deviations**2) - components.variances[:count].sum(),
        scales,
    )
    return restored, scores @ loadings[:count] + design @ loadings[count:]


def compress_covariates(data: ModelData) -> ModelData:
    """For the search, replace many covariates by their fits to the response and leading scores.

    For a linear link on those scores this changes no residual, by the Frisch-Waugh-Lovell theorem.
    The weights pay for the degrees of freedom of the terms that are dropped.
    """
    linear = data.covariates
    if linear.shape[1] <= MAX_SEARCHED_COVARIATES:
        return data
    count = min(MAX_COVARIATE_COMPONENTS, len(data.score_deviations))
    responses = data.response[:, :MAX_COMPRESSED_RESPONSES]
    targets = np.hstack([responses, np.arcsinh(responses), data.project_scores(np.eye(count))])
    gram = compute_mean_product(linear, linear, data.weights) + 1e-9 * np.eye(linear.shape[1])
    fitted = linear @ np.linalg.solve(gram, compute_mean_product(linear, targets, data.weights))
    fitted = fitted @ compute_orthonormalizer(compute_mean_product(fitted, fitted, data.weights))
    dropped_proportion = (linear.shape[1] - fitted.shape[1]) / len(data)
    return replace(
        data,
        covariates=fitted,
        covariate_groups=np.zeros(fitted.shape[1], np.intp),
        weights=data.weights * max(1 - dropped_proportion, 0.05),
    )
