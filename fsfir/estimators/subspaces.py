"""The distance between two subspaces."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import orth
from skfda.representation import FData

from fsfir.curves.containers import get_parts
from fsfir.curves.conversion import as_curves
from fsfir.curves.multivariate import match_parts
from fsfir.curves.regridding import complete_curves, shares_coordinates
from fsfir.curves.spaces import GridSpace, replace_parts
from fsfir.utils.arrays import Array
from fsfir.utils.linalg import compute_span_distance
from fsfir.utils.validation import as_real_matrix, require_finite


def subspace_distance(A: FData | ArrayLike, B: FData | ArrayLike) -> float:
    r"""The operator norm :math:`\|P_A - P_B\|` of the difference of two projections.

    It is the sine of the largest angle between the spans: 0 when they are the same, and 1 when one
    contains a direction orthogonal to the other, as it must when their dimensions differ.

    Parameters
    ----------
    A, B : FData, or arrays of shape (p, d)
        Two sets of functions on one domain, compared in L2, or two sets of column vectors.

    Returns
    -------
    float

    Examples
    --------
    >>> from fsfir import subspace_distance
    >>> round(subspace_distance([1.0, 0.0], [1.0, 1.0]), 4)
    0.7071
    """
    if _are_functions(A) != _are_functions(B):
        raise TypeError("Give two FData or two arrays of column vectors, not one of each.")
    columns = (
        _convert_to_columns(A, B)
        if _are_functions(A)
        else (as_real_matrix(A, "A"), as_real_matrix(B, "B"))
    )
    if len(columns[0]) != len(columns[1]):
        raise ValueError(
            f"The columns of A have {len(columns[0])} entries and those of B {len(columns[1])}. "
            "Give each vector as a column."
        )
    return compute_span_distance(_orthonormalize(columns[0], "A"), _orthonormalize(columns[1], "B"))


def _are_functions(value: object) -> bool:
    return isinstance(value[0] if isinstance(value, list) and value else value, FData | dict)


def _orthonormalize(columns: Array, name: str) -> Array:
    require_finite(columns, name)
    peaks = np.abs(columns).max(axis=0)
    if not peaks.any():
        raise ValueError(f"{name} is all zero, so it spans nothing.")
    return orth(columns[:, peaks > 0] / peaks[peaks > 0])


def _convert_to_columns(A: FData, B: FData) -> tuple[Array, Array]:
    """Return coordinates of A and B in which the L2 inner product is the Euclidean one."""
    first = as_curves(A)
    second = as_curves(B)
    spaces = []
    for part, other_part in zip(get_parts(first), match_parts(second, first.space), strict=True):
        # The finer grid, or a basis's own if there is none.
        finest = max(
            part.space, other_part.space, key=lambda s: (isinstance(s, GridSpace), len(s.points))
        )
        spaces.append(
            part.space if shares_coordinates(other_part, part.space) else finest.as_grid()
        )
    space = replace_parts(first.space, spaces)
    a, b = (
        space.apply_gram_sqrt(complete_curves(curves, space).values).T for curves in (first, second)
    )
    return a, b
