"""Sizes, degrees of freedom and rankings that the reports of a fit share."""

import numpy as np

from fsfir.inference.reduction import Reduction
from fsfir.model.link import LINK_GROUP_COUNT
from fsfir.utils.arrays import Array

MIN_MATERIAL_EDF = 0.5  # A penalized term with fewer degrees of freedom is reported as absent.


def compute_effective_sample_size(fit: Reduction) -> float:
    r"""Compute the number of independent rows that would give a mean the same variance.

    With the errors' correlation matrix R this is :math:`1' R^{-1} 1`: for clusters
    :math:`\sum_c n_c / (1 + (n_c - 1) \rho)`, and for AR(1) errors
    :math:`(n (1 - \rho) + 2 \rho) / (1 + \rho)`. It is multiplied by Kish's factor for any
    weights, and divided by the design effect of the correlation that the likelihood omits.
    """
    data = fit.index_inputs.merge_replicates()
    correlation = fit.response_model.link.family.correlation
    size = float(len(data))
    if data.is_serial:
        size = (size * (1 - correlation) + 2 * correlation) / (1 + correlation)
    elif data.cluster_ids is not None:
        cluster_sizes = np.bincount(data.cluster_ids)
        size = np.sum(cluster_sizes / (1 + (cluster_sizes - 1) * correlation))
    return float(size * data.weights.mean() / fit.search.design_effect)


def compute_total_edf(fit: Reduction) -> float:
    """Sum the effective degrees of freedom of the directions, the links and the covariates."""
    blocks = fit.response_model.link.blocks
    return float(fit.search.direction_edf + sum(block.edf.sum() for block in blocks))


def compute_link_edfs(fit: Reduction) -> Array:
    """Return the degrees of freedom of the link's terms of each degree and of its process,
    summed over the outputs of the location."""
    link = fit.response_model.link
    blocks = link.blocks[: link.family.mean_block_count]
    return np.sum([block.edf[-LINK_GROUP_COUNT:] for block in blocks], axis=0)


def is_link_nonlinear(fit: Reduction) -> bool:
    return bool(compute_link_edfs(fit)[1:].sum() > MIN_MATERIAL_EDF)


def find_nonlinear_covariates(fit: Reduction) -> dict[int, float]:
    """Map each encoded covariate whose spline is material to its effective degrees of freedom.

    They include the slope. With several outputs they are those of the most nonlinear one.
    """
    model = fit.response_model
    if model.covariate_terms is None or not model.covariate_terms.knots:
        return {}
    blocks = model.link.blocks[: model.link.family.mean_block_count]
    edfs = np.max([block.edf / block.coefficients.shape[1] for block in blocks], axis=0)
    spline_edfs = zip(model.covariate_terms.knots, edfs[2:-LINK_GROUP_COUNT], strict=True)
    return {column: 1 + float(edf) for column, edf in spline_edfs if edf > MIN_MATERIAL_EDF}


def compute_part_proportions(fit: Reduction) -> Array:
    """Return the proportion of the directions' squared norm that lies on each curve of a subject.

    Each curve is scaled to a variance of 1, so that its units do not matter.
    """
    squares = fit.to_euclidean(fit.directions) ** 2
    proportions = np.mean(squares / squares.sum(axis=1, keepdims=True), axis=0)
    return np.array([proportions[columns].sum() for columns in fit.space.slices])


def rank_parts(fit: Reduction) -> Array:
    """Order a subject's curves by decreasing `compute_part_proportions`."""
    return np.argsort(-compute_part_proportions(fit), kind="stable")
