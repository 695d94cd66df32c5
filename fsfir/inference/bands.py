"""Bands and regions for the true directions, from draws of their posterior."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fsfir.curves.domains import Window
from fsfir.curves.spaces import Space
from fsfir.model.direction_basis import DirectionBasis
from fsfir.utils.arrays import Array
from fsfir.utils.parallel import split_range

# Of a function whose root mean square is 1. At 0, the tails of bumps would make regions.
MIN_REGION_WEIGHT = 0.1
MAX_VALUES_PER_BATCH = 2**21  # Draws are evaluated on a wide grid in batches.
MAX_EVALUATED_POINTS = 7000  # at which each draw is evaluated; several to a knot
MAX_POOLED_POINTS = 50  # that give the quantile of a pointwise band


def compute_band_limits(
    draws: Array, basis: DirectionBasis, space: Space, level: float
) -> tuple[Array, Array, Array]:
    r"""Return the center, and the half-widths of the simultaneous and the pointwise band.

    With :math:`t = |\beta - \mathrm{mean}| / \mathrm{sd}` for the (draws, basis) rows, the
    half-widths are sd times the `level` quantile of :math:`\max t` over the grid, and of t itself.
    """
    mean = draws.mean(axis=0, keepdims=True)
    centered = draws - mean
    center = space.evaluate(basis.compute_coordinates(mean))[0]
    stride = 1 + space.width // MAX_EVALUATED_POINTS
    if stride == 1:
        values = space.evaluate(basis.compute_coordinates(centered))
        squares = np.einsum("ij,ij->j", values, values)
    else:  # Only a grid is this wide, so coordinates are values.
        probed_basis = replace(
            basis, hats=basis.hats[:, ::stride], functions=basis.functions[:, ::stride]
        )
        values = probed_basis.compute_coordinates(centered)
        root = np.linalg.qr(centered, "r")
        batches = split_range(len(root), max(MAX_VALUES_PER_BATCH // space.width, 1))
        squares = np.zeros(space.width)
        for rows in batches:
            squares += np.sum(basis.compute_coordinates(root[rows]) ** 2, axis=0)
    deviations = np.maximum(np.sqrt(squares / len(draws)), 1e-300)
    ratios = np.abs(values, out=values)
    ratios /= deviations[::stride]
    simultaneous = np.quantile(ratios.max(axis=1), level, method="higher")
    pointwise = np.quantile(ratios[:, :: 1 + ratios.shape[1] // MAX_POOLED_POINTS], level)
    return center, simultaneous * deviations, pointwise * deviations


def select_regions(
    windows: list[tuple[int, Window]], means: Array, level: float
) -> list[tuple[int, Window, int, float]]:
    """Select windows whose mean weights all have their signs with the joint probability `level`.

    `windows` pairs each with its part, and `means` is (draws, windows). Those with the largest
    lower quantile are taken first. Returns the part, window, sign and probability of each region.
    This rule is specific to fsfir; see "Bands and regions" in docs/methods.md.
    """
    signs = np.where(np.median(means, axis=0) < 0, -1, 1)
    is_heavy = means * signs > MIN_REGION_WEIGHT
    candidates = np.flatnonzero(is_heavy.mean(axis=0) >= level)
    lower_quantiles = np.quantile((means * signs)[:, candidates], (1 - level) / 2, axis=0)
    selected: list[int] = []
    are_all_heavy = np.ones(len(means), dtype=bool)
    for j in candidates[np.argsort(-lower_quantiles.round(9), kind="stable")]:
        part, window = windows[j]
        if np.mean(jointly := are_all_heavy & is_heavy[:, j]) >= level and not any(
            windows[k][0] == part and windows[k][1].overlaps(window) for k in selected
        ):
            selected.append(j)
            are_all_heavy = jointly
    regions: list[tuple[int, Window, int, Array]] = []
    for j in selected:
        (part, window) = windows[j]
        holds = is_heavy[:, j]
        while neighbors := [
            (k, union)
            for k, (other_part, other, sign, _) in enumerate(regions)
            if (other_part, sign) == (part, signs[j]) and (union := window.merge(other))
        ]:
            position, window = neighbors[0]
            holds = holds & regions.pop(position)[3]
        regions.append((part, window, int(signs[j]), holds))
    regions.sort(key=lambda region: (region[0], region[1].start))
    return [(part, window, sign, float(holds.mean())) for part, window, sign, holds in regions]


def tabulate_regions(
    regions: list[list[tuple[int, Window, int, float]]], grid: Space
) -> pd.DataFrame:
    """`regions` has those of each direction. On a surface, start and stop are pairs."""
    rows = [
        (direction, window.start, window.stop, sign, probability, grid.part_names[part])
        for direction, direction_regions in enumerate(regions, 1)
        for part, window, sign, probability in direction_regions
    ]
    corner = float if all(len(part.geometry.axes) == 1 for part in grid.parts) else object
    types = {"direction": int, "start": corner, "stop": corner, "sign": int, "probability": float}
    table = pd.DataFrame(rows, columns=[*types, "curve"]).astype(types)
    return table if len(grid.parts) > 1 else table.drop(columns="curve")
