"""The sample martingale difference divergence matrix of an array."""

import numpy as np
from numpy.typing import ArrayLike

from fsfir.operators.dispatch import build_distances
from fsfir.utils.arrays import Array, Seed
from fsfir.utils.blocks import sum_columns
from fsfir.utils.parallel import limit_threads
from fsfir.utils.validation import (
    as_real_matrix,
    as_weights,
    require_finite,
    require_length,
    require_memory,
)


def mddm(
    Z: ArrayLike,
    y: ArrayLike,
    *,
    algorithm: str = "auto",
    sample_weight: ArrayLike | None = None,
    n_jobs: int | None = None,
    random_state: Seed = 0,
) -> Array:
    r"""The martingale difference divergence matrix of `Z` value `y`.

    .. math:: M = -\frac{1}{n^2} \sum_{j,k} (z_j - \bar z)(z_k - \bar z)' \, |y_j - y_k|

    Its population value is zero exactly when the mean of `Z` does not depend on `y`.

    Parameters
    ----------
    Z : array of shape (n, m)
        The predictors.
    y : array of shape (n,) or (n, q)
        Numbers, used as value.
    algorithm : {"auto", "sorted", "pairwise", "projected"}
        ``"sorted"`` (one column, n log n) and ``"pairwise"`` (n squared) are exact.
        ``"projected"`` averages ``"sorted"`` over projections of `y`; ``"auto"`` takes it only
        for a vector response with more than 100,000 rows.
    sample_weight : array of shape (n,), optional
        Frequency weights.
    n_jobs : int, optional
        Threads; by default every core. The result does not depend on it.
    random_state : int, default 0
        Seeds the projections.

    Returns
    -------
    ndarray of shape (m, m)

    References
    ----------
    Lee, C. E. and Shao, X. (2018). Martingale difference divergence matrix and its application to
    dimension reduction for stationary multivariate time series. Journal of the American
    Statistical Association 113, 216-229.

    Examples
    --------
    >>> from fsfir import mddm
    >>> mddm([[-1.0], [1.0]], [0.0, 3.0])
    array([[1.5]])
    """
    scores = as_real_matrix(Z, "Z")
    response = as_real_matrix(y, "y")
    require_length(len(response), len(scores), "y")
    _require_same_labels(Z, y, sample_weight)
    require_memory(8 * scores.shape[1] ** 2 * 8, "The matrix", "Use fewer columns of Z.")
    weights = as_weights(sample_weight, len(scores))
    require_finite(response, "y")
    with limit_threads(n_jobs):
        if not np.isfinite(sum_columns(scores)).all():
            require_finite(scores, "Z")
        return build_distances(response, algorithm, random_state).compute_matrix(scores, weights)


def _require_same_labels(*inputs: object) -> None:
    indexes = [value.index for value in inputs if hasattr(value, "iloc")]  # type: ignore[attr-defined]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ValueError("The row labels of Z and y differ. Align them, as in y.loc[Z.index].")
