"""Whether a region of the domain matters, given the rest.

Under the hypothesis the weight is zero inside, and a rough process outside. The statistic is the
score for a smooth process inside. Averaged over the outside's prior, it is a sum of chi-squares,
which Satterthwaite's approximation turns into an F statistic. The test is specific to fsfir; see
"Bands and regions" in docs/methods.md.
"""

import numpy as np
from scipy.special import fdtrc

from fsfir.curves.spaces import CurveSpace
from fsfir.model.direction_basis import build_grid_hats
from fsfir.model.posterior import Posterior
from fsfir.model.priors import build_process_prior, compute_lattice_root
from fsfir.model.regression import INDEX_VARIANCES
from fsfir.utils.arrays import Array

# Rough, so that an edge or a peak beside the region is not attributed to it.
OUTSIDE_KERNEL = (0.5, 0.1)
# On the outside's variance, since a true weight is not spread as evenly as the prior's is.
NUISANCE_VARIANCE_FACTOR = 4.0


def compute_region_score(
    posterior: Posterior, part_index: int, part: CurveSpace, is_selected: Array
) -> tuple[float, float]:
    """Return the statistic, whose mean is 1 under the hypothesis, and its p-value.

    `is_selected` marks the grid points of the region in `part`.
    """
    basis = posterior.basis
    lattice = basis.lattices[part_index]
    hats = build_grid_hats(part, lattice)
    coverage = (hats @ is_selected.astype(float)) / np.maximum(hats.sum(axis=1), 1e-300)
    is_inside = coverage >= min(0.5, coverage.max())
    is_outside = np.ones(basis.knot_count, dtype=bool)
    is_outside[lattice.knots] = coverage < 0.5
    length_scale = round(float(is_inside.mean() ** (1 / len(lattice.axes))) / 2, 3) + 1e-3
    inside_root = compute_lattice_root(lattice, ((1.5, length_scale),))
    total = 0.0
    variance = 0.0
    for marginal in posterior.marginals:
        regression = marginal.regression
        loadings = marginal.loadings
        variances = np.maximum(marginal.part_variances, marginal.part_variances[part_index] / 10)
        outside = build_process_prior(
            basis, loadings * is_outside, (OUTSIDE_KERNEL,), variances
        ).loadings
        inside = (
            (loadings[:, lattice.knots] * is_inside) @ inside_root * variances[part_index] ** 0.5
        )
        scales = INDEX_VARIANCES / (np.vdot(outside, outside) + np.vdot(inside, inside))
        outside = regression.design @ outside
        inside = regression.design @ inside
        outside_covariance = outside @ outside.T
        # The outside's scale is that of the fit in which the inside is free too.
        eigenvalues, axes = np.linalg.eigh(outside_covariance + inside @ inside.T)
        inflations = 1 + np.outer(scales, np.maximum(eigenvalues, 0))
        deviances = np.log(inflations) + (regression.response @ axes) ** 2 / inflations
        scale = NUISANCE_VARIANCE_FACTOR * scales[deviances.sum(axis=1).argmin()]
        eigenvalues, axes = np.linalg.eigh(outside_covariance)
        whitener = axes / np.sqrt(1 + scale * np.maximum(eigenvalues, 0))
        signal = whitener.T @ inside
        signal /= np.linalg.norm(signal) or 1.0
        total += np.sum((regression.response @ whitener @ signal) ** 2)
        variance += np.sum((signal @ signal.T) ** 2)
    d = len(posterior.marginals)
    if not variance:
        return 0.0, 1.0
    dof = min(posterior.likelihood.residual_dof, 1e6)
    return float(total / d), float(fdtrc(d**2 / variance, dof, total / d))
