"""Selection of the ridge parameter of regularized sliced inverse regression."""

import numpy as np
import pandas as pd

from fsfir.utils.arrays import Array
from fsfir.utils.linalg import compute_span_distance, solve_eigenproblem

RIDGE_GRID_SIZE = 40  # log-spaced, from a tenth of the last variance to ten times the first


def compute_ridge_path(
    matrix: Array, variances: Array, whiten: bool, truncation: int, n_directions: int
) -> pd.DataFrame:
    """Compute the subspace distance from the fit at each ridge to the fit at `truncation`.

    The truncated fit is a proxy for the true subspace. The grid of ridges spans `variances`, so it
    is equivariant to the units of the curves.
    This rule is specific to fsfir; see "The sliced estimators" in docs/methods.md.
    """
    reference = solve_eigenproblem(matrix, variances[:truncation], whiten)[1][:, :n_directions]
    # `matrix` has low rank, so its factor reduces each ridge to a small eigenproblem.
    eigenvalues, eigenvectors = np.linalg.eigh(matrix / np.sqrt(np.outer(variances, variances)))
    rank = max(n_directions, int(np.sum(eigenvalues > 1e-12 * eigenvalues[-1])))
    scales = np.sqrt(np.outer(variances, eigenvalues[-rank:].clip(min=1e-30)))
    factor = eigenvectors[:, -rank:] * scales
    ridges = np.geomspace(variances[-1] / 10, 10 * variances[0], RIDGE_GRID_SIZE)
    distances = []
    for ridge in ridges:
        regularized = factor / (variances + ridge)[:, None]
        reduced_matrix = factor.T @ (regularized if whiten else factor)
        leading_vectors = np.linalg.eigh(reduced_matrix)[1][:, -n_directions:]
        distances.append(compute_span_distance(regularized @ leading_vectors, reference))
    return pd.DataFrame(
        {"distance to the truncated fit": distances}, pd.Index(ridges, name="ridge")
    )
