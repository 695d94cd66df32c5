"""Several curves a subject: aligning their rows, and matching new parts to the fitted ones."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from fsfir.curves.containers import (
    AnyCurves,
    Curves,
    IrregularCurves,
    MultivariateCurves,
    Part,
    get_parts,
)
from fsfir.curves.periods import wrap_arguments
from fsfir.curves.spaces import Container, CurveSpace, GridSpace, JointSpace, Space, replace_parts
from fsfir.files.times import compute_day_offset
from fsfir.utils.blocks import is_dask
from fsfir.utils.validation import find_row_order


def combine_parts(
    parts: list[Part], container: Container, keys: list[Hashable]
) -> MultivariateCurves:
    """Combine `parts` in the row order of the first that has labels."""
    space = JointSpace([part.space for part in parts], container, keys)
    labels = next((part.labels for part in parts if part.labels is not None), None)
    aligned_parts = []
    for name, part in zip(space.part_names, parts, strict=True):
        if len(part) != len(parts[0]):
            raise ValueError(
                f"{space.part_names[0]!r} has {len(parts[0]):,} rows and {name!r} has "
                f"{len(part):,}. Give each subject all of its curves."
            )
        order = None if part.labels is None else find_row_order(part.labels, labels, name)
        aligned_parts.append(part if order is None else part.select_rows(order))
    return MultivariateCurves(aligned_parts, space, labels)


def combine_channels(parts: list[Part]) -> AnyCurves:
    """Combine `parts` as one vector-valued function. A single part stays a plain curve."""
    if len(parts) == 1:
        return parts[0]
    return combine_parts(parts, "vector", [part.space.names.curve for part in parts])


def match_parts(curves: AnyCurves, fitted: Space) -> list[Part]:
    """Return the parts of new `curves` in the order, and with the argument's origin, of `fitted`.

    Parts are matched by name if both sides have names, and otherwise by position.
    """
    parts = get_parts(curves)
    if _has_part_names(curves.space) and _has_part_names(fitted):
        names = curves.space.part_names
        if set(names) != set(fitted.part_names):
            raise ValueError(
                f"X has the curves {names}, but the fit had {fitted.part_names}. "
                "Give those, under the same names."
            )
        parts = [parts[names.index(name)] for name in fitted.part_names]
    if len(parts) != len(fitted.parts):
        raise ValueError(
            f"X has {len(parts)} curves a subject, but the fit had {len(fitted.parts)}."
        )
    return list(map(_align_arguments, parts, fitted.parts))


def _align_arguments(curves: Part, fitted: CurveSpace) -> Part:
    if curves.space.has_default_grid:
        return curves
    argument_count = len(curves.space.geometry.axes)
    if argument_count != len(fitted.geometry.axes):
        raise ValueError(
            f"X holds functions of {argument_count} argument(s), but the fit was on "
            f"{fitted.describe()}."
        )
    if argument_count > 1:
        return curves
    return wrap_arguments(_align_date_origin(curves, fitted), fitted)


def _align_date_origin(curves: Part, fitted: CurveSpace) -> Part:
    """Dates are read as days from the first one, which for new curves need not be the fit's."""
    space = curves.space
    offset = compute_day_offset(space.names.argument, fitted.names.argument, fitted.domain)
    if not offset or not isinstance(space, GridSpace):
        return curves
    space = replace(
        space,
        points=space.points + offset,
        domain=(space.domain[0] + offset, space.domain[1] + offset),
        names=replace(space.names, argument=fitted.names.argument),
    )
    if isinstance(curves, IrregularCurves):
        return replace(curves, times=curves.times + offset, space=space)
    return replace(curves, space=space)


def _has_part_names(space: Space) -> bool:
    return isinstance(space, JointSpace) and len(set(space.keys) - {None}) == len(space.keys)


def concatenate_parts(
    parts: list[Curves[CurveSpace]], template: AnyCurves | Curves[Space]
) -> Curves[Space]:
    """Concatenate the coordinates of `parts`, with the container and the labels of `template`."""
    space = replace_parts(template.space, [part.space for part in parts])
    values = [part.values for part in parts]
    if len(parts) == 1:
        return Curves(values[0], space, template.labels)
    if any(map(is_dask, values)):
        from dask.array import hstack

        return Curves(hstack(values), space, template.labels)
    return Curves(np.hstack(values), space, template.labels)
