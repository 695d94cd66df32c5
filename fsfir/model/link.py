"""The basis of the link: Hermite polynomials of low degree, and a low-rank Gaussian process.

See "The priors" in docs/methods.md.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations_with_replacement, product
from math import comb

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from fsfir._index_model import evaluate_link_features
from fsfir.utils.arrays import Array

# In standard deviations of the indices. The polynomials stand for longer length scales.
LINK_LENGTH_SCALE = 2.5
CENTERS_PER_AXIS = {1: 14, 2: 6, 3: 4, 4: 3}  # By d. Past these, the link is a quadratic.
MIN_ROWS_PER_CENTER = 2  # so that the process cannot interpolate
# The process is isotropic, so it fits noise along an index whose effect is linear. Cubic terms
# describe much of an S-shaped link in the other indices with far fewer coefficients.
MAX_CUBIC_DIMENSION = 3
LINK_GROUP_COUNT = 4  # variance components: linear, quadratic, cubic, Gaussian process
_RATE = 5**0.5 / LINK_LENGTH_SCALE


@dataclass(frozen=True, eq=False)
class LinkBasis:
    r"""Functions of d standardized indices whose coefficients are independent under the prior.

    The process is the Nystrom approximation :math:`k(u, C) L^{-T} \gamma` to a Matern 5/2 process,
    with centers C and :math:`L L' = k(C, C)`. Outside `limits` each function continues linearly.
    """

    centers: Array  # (centers, d)
    kernel_whitener: Array  # L^-T
    degree: int  # of the polynomials
    limits: Array  # (2, d): the range of the training indices

    @classmethod
    def fit(cls, indices: Array, max_width: int) -> "LinkBasis":
        """Place the centers on a lattice, halfway between the quantiles and an even spacing."""
        row_count, d = indices.shape
        if not d:
            return cls(np.empty((0, 0)), np.empty((0, 0)), 1, np.empty((2, 0)))
        ordered = np.sort(indices, axis=0)
        limits = ordered[[0, -1]]
        max_centers = min(max_width - d * (d + 3) // 2, row_count // MIN_ROWS_PER_CENTER)
        per_axis = min(CENTERS_PER_AXIS.get(d, 0), int(max(max_centers, 0) ** (1 / d) + 1e-9))
        if per_axis < 3:
            return cls(np.empty((0, d)), np.empty((0, 0)), 2 if max_centers >= 0 else 1, limits)
        levels, lattice = _make_lattice(per_axis, d)
        # Ranks are mirrored exactly, so that the sign of an index does not matter.
        ranks = (levels * (row_count - 1) + 1e-9).astype(int)
        quantiles = (ordered[ranks] + ordered[row_count - 1 - ranks[::-1]]) / 2
        evenly_spaced = limits[0] + levels[:, None] * (limits[1] - limits[0])
        centers = ((quantiles + evenly_spaced) / 2)[lattice, np.arange(d)]
        covariance = evaluate_link_features(centers, centers, limits, _RATE, 1)[0][:, d:]
        covariance.flat[:: len(centers) + 1] += 1e-9
        degree = 3 if d <= MAX_CUBIC_DIMENSION else 2
        return cls(centers, dtrtri(dpotrf(covariance)[0])[0], degree, limits)

    @property
    def groups(self) -> Array:
        """The variance component of each function."""
        d = self.limits.shape[1]
        counts = [comb(d + k - 1, k) if k <= self.degree else 0 for k in (1, 2, 3)]
        return np.repeat(np.arange(LINK_GROUP_COUNT), [*counts, len(self.centers)])

    def evaluate(self, indices: Array) -> tuple[Array, Array]:
        """Return the functions (n, k), and the kernel's slopes for `compute_gradient`."""
        features, slopes = evaluate_link_features(
            indices, self.centers, self.limits, _RATE, self.degree
        )
        start = features.shape[1] - len(self.centers)
        features[:, start:] = features[:, start:] @ self.kernel_whitener
        return features, slopes

    def compute_gradient(self, indices: Array, slopes: Array, coefficients: Array) -> Array:
        """Return the (n, outputs, d) gradient of the links with (k, outputs) `coefficients`."""
        d = indices.shape[1]
        start = len(coefficients) - len(self.centers)
        nearest = np.minimum(np.maximum(indices, self.limits[0]), self.limits[1])
        heights = self.kernel_whitener @ coefficients[start:]
        moments = (heights[:, :, None] * self.centers[:, None]).reshape(
            len(heights), d * heights.shape[1]
        )
        derivatives = _make_derivative_coefficients(d, self.degree)
        lower_terms = evaluate_link_features(
            nearest, np.empty((0, d)), self.limits, _RATE, max(self.degree - 1, 1)
        )[0]
        polynomial = (coefficients[:start].T @ derivatives).reshape(len(derivatives), -1)
        gradient = lower_terms @ polynomial[1:] + polynomial[0] - slopes @ moments
        gradient = gradient.reshape(len(indices), coefficients.shape[1], d)
        return gradient + (slopes @ heights)[:, :, None] * nearest[:, None]


@cache
def _make_derivative_coefficients(d: int, degree: int) -> Array:
    """Return the (lower terms, terms, d) coefficients of the polynomials' partial derivatives on
    the constant and the polynomials of lower degree: He_k' = sqrt(k) He_(k-1), if orthonormal."""
    terms = [
        axes
        for k in range(max(degree, 2) + 1)
        for axes in sorted(combinations_with_replacement(range(d - 1, -1, -1), k))
    ]
    lower_count = comb(d + max(degree - 1, 1), d)
    coefficients = np.zeros((lower_count, comb(d + degree, d) - 1, d))
    for column, axes in enumerate(terms[1 : comb(d + degree, d)]):
        for position, axis in enumerate(axes):
            lower = terms.index(axes[:position] + axes[position + 1 :])
            coefficients[lower, column, axis] = axes.count(axis) ** 0.5
    return coefficients


@cache
def _make_lattice(per_axis: int, d: int) -> tuple[Array, Array]:
    levels = (np.arange(per_axis) + 0.25) / (per_axis - 0.5)
    return levels, np.array(list(product(range(per_axis), repeat=d)))
