"""Gaussian priors on a weight function: smooth processes, and priors on its components.

See "The priors" in docs/methods.md.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import TypeAlias

import numpy as np
from scipy.linalg import toeplitz

from fsfir.model.direction_basis import DirectionBasis, KnotLattice
from fsfir.utils.arrays import Array

# (Matern smoothness, length scale as a proportion of the axis); infinite smoothness is the squared
# exponential.
Kernel: TypeAlias = tuple[float, float]
ROUGH_KERNEL = (0.5, 0.3)
WIGGLY_KERNEL = (1.5, 0.1)
SMOOTH_KERNEL = (2.5, 0.25)
FLAT_KERNEL = (2.5, 1.5)
KERNELS = (
    ROUGH_KERNEL,
    WIGGLY_KERNEL,
    (1.5, 1.0),
    (2.5, 0.03),
    SMOOTH_KERNEL,
    FLAT_KERNEL,
    (np.inf, 0.08),
    (np.inf, 0.16),
    (np.inf, 0.35),
)
# Every kernel has this proportion of an exponential one. Without it, bands at large n missed the
# small features of the directions of Tian, Yu and Chen's models in a quarter to a half of runs.
ROUGHNESS_PROPORTION = 0.002
COEFFICIENT_DECAYS = (0.0, 2.0, 4.0, 6.0)  # Component j has the prior variance j**-decay.
MAX_CONTIGUOUS_COMPONENT = 10  # Later eigenfunctions are too poorly estimated to be a direction.
MAX_CONTIGUOUS_LENGTH = 5
CONTIGUOUS_SUPPORT_WIDTH = 20  # components that a contiguous support can leak into


@dataclass(frozen=True, eq=False)
class GaussianPrior:
    """A direction as a linear function of a standard normal vector, up to an unknown scale."""

    loadings: Array  # (m, r): to its coefficients on the whitened scores
    expand_to_basis: Callable[[Array], Array]  # from (draws, r) to rows of the DirectionBasis


@lru_cache(128)
def compute_kernel_root(knot_count: int, is_periodic: bool, kernel: Kernel) -> Array:
    """Return the Cholesky factor of the kernel at the knots; on a circle, of chordal distances."""
    lags = np.linspace(0, 1, knot_count, endpoint=not is_periodic)
    if is_periodic:
        lags = np.sin(np.pi * lags) / np.pi
    smoothness, length_scale = kernel
    if np.isinf(smoothness):
        covariances = np.exp(-((lags / length_scale) ** 2) / 2)
    else:
        r = np.sqrt(2 * smoothness) * lags / length_scale
        covariances = np.exp(-r) * (1 + r * (smoothness > 1) + r**2 / 3 * (smoothness > 2))
    covariances += ROUGHNESS_PROPORTION * np.exp(-lags / 0.1)
    return np.linalg.cholesky(toeplitz(covariances) + 1e-9 * np.eye(knot_count))


def compute_lattice_root(lattice: KnotLattice, kernels: tuple[Kernel, ...]) -> Array:
    """Return the Kronecker product over the axes. The last of `kernels` serves any further axis."""
    roots = (
        compute_kernel_root(*axis, kernels[min(k, len(kernels) - 1)])
        for k, axis in enumerate(lattice.axes)
    )
    return reduce(np.kron, roots)


def list_kernels(basis: DirectionBasis) -> list[tuple[Kernel, ...]]:
    """List the kernels by axis. A surface may also be a ridge, which is flat along one axis."""
    kernels: list[tuple[Kernel, ...]] = [(kernel,) for kernel in KERNELS]
    if max(len(lattice.axes) for lattice in basis.lattices) > 1:
        for kernel in (WIGGLY_KERNEL, (np.inf, 0.08), (np.inf, 0.16)):
            kernels += [(kernel, FLAT_KERNEL), (FLAT_KERNEL, kernel)]
    return kernels


def build_process_prior(
    basis: DirectionBasis, loadings: Array, kernels: tuple[Kernel, ...], part_variances: Array
) -> GaussianPrior:
    """Give the heights of each part an independent process. `loadings` are those of the knots."""

    def multiply_roots(rows: Array, transpose: bool, width: int) -> Array:
        product = np.zeros((len(rows), width))
        for lattice, variance in zip(basis.lattices, part_variances, strict=True):
            root = compute_lattice_root(lattice, kernels)
            block = rows[:, lattice.knots] @ (root.T if transpose else root)
            np.multiply(block, variance**0.5, out=product[:, lattice.knots])
        return product

    return GaussianPrior(
        multiply_roots(loadings, False, basis.knot_count),
        lambda normals: multiply_roots(normals, True, basis.width),
    )


def build_component_prior(basis: DirectionBasis, variances: Array) -> GaussianPrior:
    """Give the leading components independent coefficients with these `variances`."""
    deviations = np.sqrt(variances) * basis.score_deviations[: len(variances)]

    def expand_to_basis(normals: Array) -> Array:
        rows = np.zeros((len(normals), basis.width))
        rows[:, basis.knot_count : basis.knot_count + len(variances)] = normals * deviations
        return rows

    return GaussianPrior(np.eye(len(basis.functions), len(variances)) * deviations, expand_to_basis)


def build_decaying_prior(basis: DirectionBasis, decay: float) -> GaussianPrior:
    return build_component_prior(basis, np.arange(1.0, len(basis.functions) + 1) ** -decay)


def list_contiguous_supports(eigenvalues: Array, sample_size: float) -> tuple[Array, Array]:
    r"""Return the variances (supports, components) and the probabilities of the priors under which
    a direction is a few consecutive components. Early, short supports are the likelier.

    The support is of the true components. To first order, sample component k has the squared
    coefficient :math:`\lambda_j \lambda_k / (n (\lambda_j - \lambda_k)^2)` on true component j.
    """
    eigenvalues = eigenvalues[:CONTIGUOUS_SUPPORT_WIDTH] / eigenvalues[0]
    first, last = np.triu_indices(min(len(eigenvalues), MAX_CONTIGUOUS_COMPONENT))
    # The first component alone would be the same whatever the response.
    is_listed = (last - first < MAX_CONTIGUOUS_LENGTH) & ((last > 0) | (len(eigenvalues) == 1))
    first = first[is_listed]
    last = last[is_listed]
    numbers = np.arange(len(eigenvalues))
    is_inside = (first[:, None] <= numbers) & (numbers <= last[:, None])
    products = np.outer(eigenvalues, eigenvalues)
    leakage = products / (
        sample_size * np.subtract.outer(eigenvalues, eigenvalues) ** 2 + 4 * products
    )
    probabilities = 1 / ((1 + first) * (1 + last) * (1 + last - first))
    return np.where(is_inside, 1, is_inside @ leakage), probabilities / probabilities.sum()
