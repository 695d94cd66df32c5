"""Priors under which a weight function is a few bumps or steps, and a small rough remainder.

The marginal likelihood of a set of such atoms has a closed form, and that of every set with one
atom more takes a single matrix product. A beam search visits the sets that matter.

See "The priors" in docs/methods.md.
"""

from collections.abc import Callable
from functools import lru_cache, reduce
from math import comb, log

import numpy as np
from scipy.linalg import block_diag

from fsfir.model.direction_basis import KnotLattice
from fsfir.model.regression import (
    GaussianPosterior,
    Regression,
    sample_inverse_cdf,
    sum_exponentials,
)
from fsfir.utils.arrays import Array

BUMP_WIDTHS = 0.0125 * 2 ** np.arange(0, 4.1, 0.5)  # standard deviations, as proportions of an axis
MAX_ATOMS = 4  # The smooth priors describe a function with more features.
BEAM_WIDTH = 16  # sets of each size that are extended
KEPT_SET_COUNT = 128  # sets of each size that the posterior is drawn from
REMAINDER_PROPORTION = 0.01  # of the function's prior variance
# In log evidence: about what the Gaussian priors pay for not knowing their scale.
KNOWN_SCALE_CHARGE = 2.3


@lru_cache(16)
def build_bumps(knot_count: int, is_periodic: bool, axis_count: int) -> Array:
    """Return Gaussian bumps of unit mean square. On a surface there are fewer, and a constant."""
    widths = BUMP_WIDTHS[BUMP_WIDTHS * knot_count > 0.4] if knot_count > 2 else BUMP_WIDTHS[-1:]
    knots = np.linspace(0, 1, knot_count, endpoint=not is_periodic)
    shapes = [np.ones((axis_count - 1, knot_count))]
    for width in widths[::-axis_count]:
        count = min(knot_count, round(1.25 / width) + 1)
        distances = np.abs(knots - np.linspace(0, 1, count, endpoint=not is_periodic)[:, None])
        if is_periodic:
            distances = np.minimum(distances, 1 - distances)
        shapes.append(np.exp(-(np.minimum(distances / width, 8) ** 2) / 2))
    bumps = np.vstack(shapes)
    return bumps / np.sqrt(np.mean(bumps**2, axis=1, keepdims=True))


@lru_cache(16)
def build_steps(knot_count: int, is_periodic: bool, axis_count: int) -> Array:
    rising = np.triu(np.ones((knot_count, knot_count)))[::axis_count]
    return 1.5 * np.vstack([rising, 1 - rising[1:]])


class SparsePosterior:
    """The posterior under one dictionary of atoms, on the knots of the given `lattices`.

    `scale` is the prior variance of an atom's height, and `remainder` has the remainder's prior.
    """

    def __init__(
        self,
        build_atoms: Callable[[int, bool, int], Array],
        lattices: list[KnotLattice],
        loadings: Array,
        regression: Regression,
        remainder: GaussianPosterior,
        scale: float,
    ) -> None:
        blocks = [
            reduce(np.kron, (build_atoms(*axis, len(lattice.axes)) for axis in lattice.axes))
            for lattice in lattices
        ]
        self.atoms = blocks[0] if len(blocks) == 1 else block_diag(*blocks)
        self.knots = np.r_[tuple(lattice.knots for lattice in lattices)]
        self.remainder = remainder
        self.scale = scale
        self.design = (
            self.atoms @ (remainder.axes.T @ regression.design @ loadings[:, self.knots]).T
        )
        inflations = 1 + REMAINDER_PROPORTION * scale * remainder.eigenvalues
        self.whitened_design = self.design * np.sqrt(scale / inflations)
        whitened_response = remainder.rotated_response / np.sqrt(inflations)
        self.projections = self.whitened_design @ whitened_response
        self.precisions = 1 + np.einsum("ak,ak->a", self.whitened_design, self.whitened_design)
        baseline = -(np.log(inflations).sum() + whitened_response @ whitened_response) / 2
        self.sets, self.log_weights = self._search_sets(baseline - KNOWN_SCALE_CHARGE)
        self.log_evidence = sum_exponentials(np.concatenate(self.log_weights))

    def _search_sets(self, baseline: float) -> tuple[list[Array], list[Array]]:
        """Add atoms until the evidence falls. A set of k has the prior 2**-k / (atoms choose k)."""
        rng = np.random.default_rng(0)
        sets_by_size = []
        weights_by_size = []
        evidences = []
        parents = np.empty((1, 0), dtype=int)
        for size in range(1, min(MAX_ATOMS, len(self.atoms)) + 1):
            sets, log_weights = self._extend_sets(parents, rng)
            if size > 1:  # The atoms that were chosen first may be wrong beside the new one.
                best = sets[: BEAM_WIDTH // 2]
                reduced = [np.delete(best, position, axis=1) for position in range(size - 1)]
                parents = np.vstack([parents[: BEAM_WIDTH // 2], *reduced])
                sets, log_weights = self._extend_sets(parents[_find_distinct_sets(parents)], rng)
            parents = sets[:BEAM_WIDTH]
            sets_by_size.append(sets)
            weights_by_size.append(
                log_weights + baseline - log(comb(len(self.atoms), size) * 2**size)
            )
            evidences.append(sum_exponentials(weights_by_size[-1]))
            if evidences[-1] < max(evidences) - 2:
                break
        return sets_by_size, weights_by_size

    def _factorize_sets(self, sets: Array) -> tuple[Array, Array, Array]:
        """Return each set's inverse Cholesky factor, and that times its design and projections."""
        rows = self.whitened_design[sets]
        inverse = np.linalg.inv(np.linalg.cholesky(rows @ rows.mT + np.eye(sets.shape[1])))
        return inverse, inverse @ rows, (inverse @ self.projections[sets][..., None])[..., 0]

    def _extend_sets(self, parents: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Take a priority sample of the sets with one atom more, whose weights keep the total."""
        atom_count = len(self.precisions)
        inverse, rows, projections = self._factorize_sets(parents)
        overlaps = rows.reshape(-1, rows.shape[2]) @ self.whitened_design.T
        overlaps = overlaps.reshape(*parents.shape, atom_count)
        precisions = np.maximum(self.precisions - np.einsum("bsa,bsa->ba", overlaps, overlaps), 1)
        gains = (self.projections - np.einsum("bs,bsa->ba", projections, overlaps)) ** 2
        log_weights = (gains / precisions - np.log(precisions)) / 2
        log_weights += np.sum(projections**2 / 2 + np.log(np.einsum("bss->bs", inverse)), 1)[
            :, None
        ]
        np.put_along_axis(log_weights, parents, -np.inf, axis=1)
        priorities = (log_weights + rng.standard_exponential(log_weights.shape)).ravel()
        count = min(KEPT_SET_COUNT, len(parents) * (atom_count - parents.shape[1]))
        top = np.argpartition(-priorities, count - 1)[:count]
        top = top[np.argsort(-priorities[top])]
        threshold = priorities[top[-1]] if count == KEPT_SET_COUNT else -np.inf
        sets = np.column_stack([parents[top // atom_count], top % atom_count])
        distinct = _find_distinct_sets(sets)
        return sets[distinct], np.maximum(log_weights.ravel()[top[distinct]], threshold)

    def draw_pairs(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return conditional means and deviations from them, as rows of the DirectionBasis."""
        selected = sample_inverse_cdf(np.concatenate(self.log_weights), count)
        heights = np.zeros((2, count, len(self.atoms)))
        for candidates in self.sets:
            rows = np.flatnonzero((selected >= 0) & (selected < len(candidates)))
            if len(rows):
                sets = candidates[selected[rows]]
                inverse, _, projections = self._factorize_sets(sets)
                both = np.stack([projections, rng.standard_normal(projections.shape)])
                both = np.einsum("bts,xbt->xbs", inverse, both)
                heights[:, rows[:, None], sets] = self.scale**0.5 * both
            selected -= len(candidates)
        remainder = self.remainder
        scales = np.full((count, 1), REMAINDER_PROPORTION * self.scale)
        explained = heights @ self.design
        means, deviations = remainder.draw_conditional(
            remainder.rotated_response - explained[0], scales, rng
        )
        deviations -= remainder.compute_conditional_means(explained[1], scales)
        both = remainder.prior.expand_to_basis(np.vstack([means, deviations]))
        both[:, self.knots] += heights.reshape(2 * count, -1) @ self.atoms
        return both[:count], both[count:]


def _find_distinct_sets(sets: Array) -> Array:
    """Return the first row of each set, in order."""
    codes = np.sort(sets, axis=1) @ (2**15) ** np.arange(sets.shape[1])
    return np.sort(np.unique(codes, return_index=True)[1])
