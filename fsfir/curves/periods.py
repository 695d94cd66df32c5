"""Periodic domains: applying the `period` parameter, and wrapping the arguments of new curves."""

import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from fsfir.curves.containers import AnyCurves, Curves, IrregularCurves, MultivariateCurves, Part
from fsfir.curves.domains import POSITION_TOLERANCE
from fsfir.curves.spaces import CurveSpace, GridSpace
from fsfir.curves.surfaces import SurfaceSpace


def apply_period(curves: AnyCurves, period: Any) -> AnyCurves:
    """Return `curves` on a periodic domain.

    `period` is a number, or a pair for a surface. For several curves a subject it applies to all
    of them, unless it is a dict by name, or a list for curves that were given as a list.
    """
    if period is None:
        return curves
    if not isinstance(curves, MultivariateCurves):
        return _apply_part_period(curves, period)
    space = curves.space
    if isinstance(period, Mapping):
        if unknown_keys := [key for key in period if key not in space.keys]:
            raise ValueError(f"period names {unknown_keys}, but X has {space.part_names}.")
        periods = [period.get(key) for key in space.keys]
    elif isinstance(period, list) and space.container == "list":
        if len(period) != len(space.parts):
            raise ValueError(f"period has {len(period)} entries, but X has {len(space.parts)}.")
        periods = period
    else:
        periods = [period for _ in space.parts]
    parts = list(map(_apply_part_period, curves.parts, periods))
    return replace(curves, parts=parts, space=replace(space, members=[p.space for p in parts]))


def _apply_part_period(curves: Part, period: Any) -> Part:
    space = curves.space
    if period is None:
        return curves
    if isinstance(space, SurfaceSpace):
        if not isinstance(period, tuple | list) or len(period) != len(space.factors):
            raise ValueError(
                f"For a surface, period must be a pair such as (24, None), not {period!r}."
            )
        factors = list(map(_make_periodic_grid, space.factors, period))
        return replace(curves, space=SurfaceSpace(factors, space.names))
    if isinstance(space, GridSpace):
        return replace(curves, space=_make_periodic_grid(space, period))
    if not (space.period and isinstance(period, Real) and math.isclose(space.period, period)):
        raise ValueError(
            f"period={period!r} does not match the basis of X. Leave period=None: a FourierBasis "
            "over one period implies it. For another basis, pass X.to_grid()."
        )
    return curves


def _make_periodic_grid(space: GridSpace, period: Any) -> GridSpace:
    if period is None:
        return space
    if isinstance(period, bool) or not isinstance(period, Real) or not 0 < float(period) < np.inf:
        raise ValueError(f"period must be a positive number or None, not {period!r}.")
    period = float(period)
    if space.has_default_grid:
        points = GridSpace.from_midpoints(space.width).points * period
        return replace(space, points=points, domain=(0.0, period), period=period)
    if np.ptp(space.points) > period * (1 + POSITION_TOLERANCE):
        raise ValueError(
            f"The curves run from {space.points[0]:g} to {space.points[-1]:g}, which is more than "
            f"period={period:g}. Give the period in the units of the grid, and one cycle a curve."
        )
    return replace(space, period=period)


def wrap_arguments(curves: Part, fitted: CurveSpace) -> Part:
    """Shift by whole periods the arguments of new `curves` that are outside the `fitted` domain."""
    space = curves.space
    period = fitted.period
    if period is None or not isinstance(fitted, GridSpace) or not isinstance(space, GridSpace):
        return curves
    if space.has_default_grid or isinstance(space, SurfaceSpace) or fitted.has_same_points(space):
        return curves
    arguments = curves.times if isinstance(curves, IrregularCurves) else space.points
    start, stop = fitted.domain
    tolerance = POSITION_TOLERANCE * period
    is_outside = (arguments < start - tolerance) | (arguments > stop + tolerance)
    # More than one cycle suggests other units, which the check of the domain reports.
    if not is_outside.any() or np.ptp(arguments) > period + tolerance:
        return curves
    cycles = np.floor((arguments - start + tolerance) / period)
    arguments = arguments - period * np.where(is_outside, cycles, 0)
    if isinstance(curves, IrregularCurves):
        return replace(curves, times=arguments, space=fitted.as_grid())
    order = np.argsort(arguments)
    order = order[np.diff(arguments[order], prepend=-np.inf) > tolerance]  # both ends of a cycle
    points = arguments[order]
    space = GridSpace(points, (points[0], points[-1]), space.names, pooled=space.pooled)
    return Curves(curves.values[:, order], space, curves.labels)
