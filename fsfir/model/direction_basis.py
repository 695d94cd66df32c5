"""The coordinates of a weight function: heights at knots, then coefficients of components.

A function is the piecewise linear interpolant of its heights, plus a combination of the principal
components. So the cost of a posterior draw depends on neither n nor the number of grid points.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.sparse import block_diag, csr_array, kron

from fsfir.curves.components import Components
from fsfir.curves.domains import Axis
from fsfir.curves.spaces import BasisSpace, CurveSpace
from fsfir.utils.arrays import Array
from fsfir.utils.caching import cached_attribute

# By the number of axes. A curve has a few knots within the narrowest bump of the sparse prior.
MAX_KNOTS_PER_AXIS = {1: 128, 2: 28}
MAX_TOTAL_KNOTS = 2048  # shared among the curves of a subject
MIN_KNOTS_PER_AXIS = 24


@dataclass(frozen=True)
class KnotLattice:
    """The knots of one part of the space: evenly spaced in each axis's `positions`."""

    start: int
    axes: tuple[tuple[int, bool], ...]  # each axis's knot count, and whether it is periodic
    origins: tuple[float, ...]  # the position of each axis's first knot

    @property
    def knots(self) -> slice:
        return slice(self.start, self.start + int(np.prod([count for count, _ in self.axes])))


@dataclass(frozen=True, eq=False)
class DirectionBasis:
    lattices: list[KnotLattice]
    hats: csr_array  # (knots, coordinates): the function of each knot
    functions: Array  # (m, coordinates): the weight function that gives each whitened score
    score_deviations: Array
    loadings: Array  # (m, knots): each hat's coefficients on the whitened scores
    # Simpson's alternating weights add noise to the index of rough curves that no real effect has.
    # These are the loadings by the trapezoid rule, where that is not the space's own.
    trapezoid_loadings: Array | None
    # Inner products, with each curve of a subject scaled to a total variance of 1.
    hat_gram: csr_array
    component_gram: Array  # (m, knots + m)

    @classmethod
    def from_components(cls, components: Components, count: int) -> "DirectionBasis":
        space = components.space
        scales = components.scales
        max_knots = max(MAX_TOTAL_KNOTS // len(space.parts), MIN_KNOTS_PER_AXIS)
        lattices: list[KnotLattice] = []
        part_hats = []
        part_grams = []
        deviations = np.sqrt(components.variances[:count])
        scaled_functions = components.functions[:count] * deviations[:, None]
        for part, columns in zip(space.parts, space.slices, strict=True):
            axes = part.geometry.axes
            limit = min(max_knots, MAX_KNOTS_PER_AXIS[len(axes)])
            shape = tuple((_count_knots(axis, limit), axis.period is not None) for axis in axes)
            start = lattices[-1].knots.stop if lattices else 0
            origins = _select_origins(part, scaled_functions[:, columns])
            lattices.append(KnotLattice(start, shape, origins))
            hats, gram = _build_hats(part, lattices[-1])
            part_hats.append(hats)
            part_grams.append(gram)
        hats = _join_blocks(part_hats)
        hats.data /= scales[hats.indices]
        functions = components.compute_weight_functions(np.diag(1 / deviations))

        def apply_gram(rows: Array) -> Array:
            return space.apply_gram_sqrt(space.apply_gram_sqrt(rows), transpose=True)

        weighted = apply_gram(functions * scales**2)
        component_gram = np.hstack([(hats @ weighted.T).T, weighted @ functions.T])
        weighted = apply_gram(scaled_functions)
        ratios = np.hstack([_compute_trapezoid_ratios(part) for part in space.parts])
        return cls(
            lattices,
            hats,
            functions,
            deviations,
            (hats @ weighted.T).T,
            (hats @ (weighted * ratios).T).T if np.abs(ratios - 1).max() > 1e-9 else None,
            _join_blocks(part_grams),
            component_gram,
        )

    @property
    def knot_count(self) -> int:
        return self.hats.shape[0]

    @property
    def width(self) -> int:
        return self.component_gram.shape[1]

    @cached_attribute
    def part_decompositions(self) -> list[tuple[Array, Array, Array]]:
        """The SVD of each part's loadings, which gives that curve's own principal components."""
        return [
            np.linalg.svd(self.loadings[:, lattice.knots], full_matrices=False)
            for lattice in self.lattices
        ]

    def compute_coordinates(self, rows: Array) -> Array:
        """Convert rows of this basis to rows of the curves' space."""
        flat = rows.reshape(-1, self.width)
        heights = flat[:, : self.knot_count]
        coefficients = flat[:, self.knot_count :]
        return (heights @ self.hats + coefficients @ self.functions).reshape(*rows.shape[:-1], -1)

    def apply_gram(self, rows: Array) -> Array:
        """Return what gives the inner products of `rows` with other rows of this basis."""
        flat = rows.reshape(-1, self.width)
        heights = flat[:, : self.knot_count]
        coefficients = flat[:, self.knot_count :]
        on_hats = heights @ self.hat_gram + coefficients @ self.component_gram[:, : self.knot_count]
        return np.hstack([on_hats, flat @ self.component_gram.T]).reshape(rows.shape)

    def compute_norms(self, rows: Array) -> Array:
        return np.sqrt(np.einsum("...k,...k->...", self.apply_gram(rows), rows))


def _select_origins(part: CurveSpace, scaled_functions: Array) -> tuple[float, ...]:
    """Start a periodic axis where the curves vary most, so that no result depends on its origin."""
    axes = part.geometry.axes
    if all(axis.period is None for axis in axes):
        return (0.0,) * len(axes)
    variances = np.sum(part.evaluate(scaled_functions) ** 2, axis=0)
    peak = np.unravel_index(variances.argmax(), [len(axis.positions) for axis in axes])
    return tuple(
        0.0 if axis.period is None else float(axis.positions[index])
        for axis, index in zip(axes, peak, strict=True)
    )


def _compute_trapezoid_ratios(part: CurveSpace) -> Array:
    if isinstance(part, BasisSpace):
        return np.ones(part.width)
    return part.trapezoid_weights / part.as_grid().weights


def _join_blocks(blocks: list[csr_array]) -> csr_array:
    return blocks[0] if len(blocks) == 1 else block_diag(blocks, "csr")


def build_grid_hats(part: CurveSpace, lattice: KnotLattice) -> csr_array:
    """Return the (knots, grid points) values of the hats of one part."""
    factors = (
        _build_axis_hats(axis, count, origin)
        for axis, (count, _), origin in zip(
            part.geometry.axes, lattice.axes, lattice.origins, strict=True
        )
    )
    return reduce(lambda left, right: kron(left, right, "csr"), factors)


def _count_knots(axis: Axis, max_knots: int) -> int:
    spacings = np.diff(np.unique(axis.positions.round(12)))
    return min(max_knots, round(1 / spacings.min()) + (axis.period is None)) if len(spacings) else 1


def _build_hats(part: CurveSpace, lattice: KnotLattice) -> tuple[csr_array, csr_array]:
    """Return the hats' coordinates, scaled as if the domain had measure 1, and their Gram."""
    hats = build_grid_hats(part, lattice)
    weights = part.as_grid().weights
    hats.data /= np.sqrt(weights.sum())
    weighted = csr_array((hats.data * weights[hats.indices], hats.indices, hats.indptr), hats.shape)
    if not isinstance(part, BasisSpace):
        return hats, weighted @ hats.T
    nearest = part.compute_representers(weighted @ part.evaluate(np.eye(part.width)).T)
    roots = part.apply_gram_sqrt(nearest)
    return csr_array(nearest), csr_array(roots @ roots.T)


def _build_axis_hats(axis: Axis, count: int, origin: float) -> csr_array:
    positions = (axis.positions - origin) % 1 if origin else axis.positions
    if count == 1:
        return csr_array(np.ones((1, len(positions))))
    is_periodic = axis.period is not None
    scaled = positions * (count - (not is_periodic))
    left = np.minimum(scaled.astype(int), count - 2 + is_periodic)
    entries = np.column_stack([1 - (scaled - left), scaled - left]).ravel()
    knots = np.column_stack([left, (left + 1) % count]).ravel()
    starts = np.arange(0, len(entries) + 1, 2)
    return csr_array((entries, knots, starts), (len(positions), count)).T.tocsr()
