"""Conversion of new curves to the coordinates of the fitted ones."""

import numpy as np
from scipy.interpolate import CubicSpline

from fsfir.curves.containers import (
    AnyCurves,
    Curves,
    IrregularCurves,
    MultivariateCurves,
    Part,
    get_parts,
)
from fsfir.curves.domains import find_nearest_indices
from fsfir.curves.factor_model import interpolate_missing_values
from fsfir.curves.multivariate import concatenate_parts, match_parts
from fsfir.curves.spaces import BasisSpace, CurveSpace, GridSpace, JointSpace, Space
from fsfir.curves.surfaces import SurfaceSpace
from fsfir.utils.arrays import Array
from fsfir.utils.blocks import is_dask, map_blocks
from fsfir.utils.validation import require_finite

# New visits may exceed the fitted domain by this proportion of it, because its ends are only the
# extremes of a random sample.
VISIT_DOMAIN_MARGIN = 0.1
# In multiples of a new grid's median step: fitted points are missing inside a step of this length,
# and at this distance beyond the new grid's ends.
MAX_INTERPOLATED_STEP = 2.5
MAX_EXTRAPOLATED_DISTANCE = 0.75


def shares_coordinates(curves: Part, space: CurveSpace) -> bool:
    """Whether the rows of `curves` are coordinates in `space`. Columns without a grid must be."""
    source = curves.space
    if isinstance(curves, IrregularCurves):
        return False
    if isinstance(source, BasisSpace):
        return isinstance(space, BasisSpace) and source.basis == space.basis
    if not source.has_default_grid:
        return isinstance(space, GridSpace) and space.has_same_points(source)
    if not isinstance(space, GridSpace) or source.width != space.width:
        raise ValueError(
            f"X has {source.width} features (columns) and no grid, but the fit was on "
            f"{space.describe()}. Pass FData, or a frame with the grid in its column labels."
        )
    return True


def align_to_fitted_grid(curves: Curves[CurveSpace], space: CurveSpace) -> Curves[CurveSpace]:
    """Assign `space` to curves that share its coordinates; return other curves unchanged.

    Columns without a grid are in the order of those given to `fit`, and are sorted as those were.
    If both had numbered names (x1, x2, ...), they are matched by number instead.
    """
    if not shares_coordinates(curves, space):
        return curves
    source = curves.space
    order = np.arange(space.width)
    are_numbered = space.has_default_grid and not (
        source.column_order is None or space.column_order is None
    )
    if source.has_default_grid and not are_numbered:
        if source.column_order is not None:
            order = np.argsort(source.column_order)  # back to the order of the input
        if space.column_order is not None:
            order = order[space.column_order]
    values = curves.values if (np.diff(order) == 1).all() else curves.values[:, order]
    return Curves(values, space, curves.labels)


def require_same_domain(curves: Part, space: CurveSpace) -> None:
    """Visits must lie in or near the domain of `space`; a grid must also cover it."""
    points = curves.times if isinstance(curves, IrregularCurves) else curves.space.points
    low = points.min()
    high = points.max()
    start, stop = space.domain
    margins = _get_end_steps(space.points) * (1 + 1e-9)
    if isinstance(curves, IrregularCurves):
        margins = np.maximum(margins, VISIT_DOMAIN_MARGIN * (stop - start))
    extent = f"The new curves run from {low:g} to {high:g}"
    domain = f"the fitted domain [{start:g}, {stop:g}]"
    if low < start - margins[0] or high > stop + margins[1]:
        raise ValueError(f"{extent}, outside {domain}. Restrict them to it, or check their units.")
    if isinstance(curves, Curves):
        margins = np.maximum(margins, _get_end_steps(points))
        if low - margins[0] > space.points[0] or high + margins[1] < space.points[-1]:
            raise ValueError(
                f"{extent}, and do not cover {domain}. Refit on the common range, or give the "
                "missing part as NaN to have it imputed."
            )


def _get_end_steps(points: Array) -> Array:
    return np.diff(points)[[0, -1]] if len(points) > 1 else np.zeros(2)


def project_onto_space(curves: Curves[CurveSpace], space: CurveSpace) -> Curves[CurveSpace]:
    """Convert complete curves to `space`: cubic interpolation, then least squares for a basis."""
    if shares_coordinates(curves, space):
        return Curves(curves.values, space, curves.labels)
    source = curves.space
    if isinstance(source, SurfaceSpace) and isinstance(space, SurfaceSpace):
        return Curves(_interpolate_surfaces(curves.values, source, space), space, curves.labels)
    require_same_domain(curves, space)
    to_basis = None
    if isinstance(space, BasisSpace):
        to_basis = np.linalg.pinv(space.evaluate(np.eye(space.width)))

    def convert_block(block: Array) -> Array:
        values = CubicSpline(source.points, source.evaluate(block), axis=1)(space.points)
        return values if to_basis is None else values @ to_basis

    return Curves(map_blocks(convert_block, curves.values, width=space.width), space, curves.labels)


def _interpolate_surfaces(values: Array, source: SurfaceSpace, target: SurfaceSpace) -> Array:
    """Interpolate along each axis in turn, which gives the bicubic spline."""
    matrices = []
    for source_factor, target_factor in zip(source.factors, target.factors, strict=True):
        identity = Curves(np.eye(source_factor.width), source_factor)
        matrices.append(complete_curves(identity, target_factor).values)

    def convert_block(block: Array) -> Array:
        images = block.reshape(-1, *source.geometry.shape)
        return (matrices[0].T @ images @ matrices[1]).reshape(len(block), -1)

    return map_blocks(convert_block, values, width=target.width)


def insert_missing_columns(curves: AnyCurves, space: Space) -> AnyCurves:
    """Put curves whose grid skips subintervals of `space` on its grid, with NaN there.

    A spline across such a subinterval would be treated as observed values.
    """
    parts = list(map(_insert_part_columns, match_parts(curves, space), space.parts))
    if isinstance(space, JointSpace):
        return MultivariateCurves(parts, space, curves.labels)
    return parts[0]


def _insert_part_columns(curves: Part, space: CurveSpace) -> Part:
    source = curves.space
    if (
        isinstance(curves, IrregularCurves)
        or not (isinstance(source, GridSpace) and isinstance(space, GridSpace))
        or isinstance(space, SurfaceSpace)
        or source.has_default_grid
        or source.pooled
        or min(source.width, space.width) < 2
        or is_dask(curves.values)
        or shares_coordinates(curves, space)
    ):
        return curves
    is_skipped = _find_skipped_points(source.points, space.points)
    if not is_skipped.any():
        return curves
    require_same_domain(curves, space)
    source_values = np.asarray(curves.values, dtype=float)
    complete_values = interpolate_missing_values(source.points, source_values)
    values = CubicSpline(source.points, complete_values, axis=1)(space.points)
    nearest = find_nearest_indices(space.points, source.points)
    values[is_skipped | np.isnan(source_values)[:, nearest]] = np.nan
    return Curves(values, space, curves.labels)


def _find_skipped_points(new_points: Array, fitted_points: Array) -> Array:
    """Return a mask of the `fitted_points` that are too far from `new_points` to interpolate."""
    indices = np.arange(len(fitted_points))
    new_indices = np.interp(new_points, fitted_points, indices)  # fractional
    nearest = new_indices.round().astype(int)
    is_fitted_point = np.abs(new_indices - nearest) < 1e-6
    steps = np.diff(new_indices)
    median_step = max(1, np.median(steps))
    # On a subset of the fitted grid, every omitted point is missing.
    max_step = 1.5 if is_fitted_point.all() else MAX_INTERPOLATED_STEP * median_step
    is_skipped = np.append(steps > max_step, False)[np.searchsorted(new_indices, indices) - 1]
    distances_beyond_ends = np.abs(indices - indices.clip(new_indices[0], new_indices[-1]))
    is_skipped |= distances_beyond_ends > MAX_EXTRAPOLATED_DISTANCE * median_step
    is_skipped[nearest[is_fitted_point]] = False
    return is_skipped


def complete_curves(curves: AnyCurves, space: Space | None = None) -> Curves[Space]:
    """Return curves without missing values as rows of coordinates, in `space` if it is given."""
    parts = []
    for k, part in enumerate(get_parts(curves) if space is None else match_parts(curves, space)):
        if isinstance(part, IrregularCurves):
            raise TypeError("The curves must be on a grid or in a basis; a reducer imputes others.")
        require_finite(part.values, "X", part.labels)
        parts.append(part if space is None else project_onto_space(part, space.parts[k]))
    return concatenate_parts(parts, curves if space is None else Curves(None, space, curves.labels))
