"""The individual values that make a distant curve distant."""

from dataclasses import dataclass

import numpy as np

from fsfir.curves.containers import AnyCurves, Curves, Part, get_parts
from fsfir.utils.arrays import Array


@dataclass(eq=False)
class OutlyingValues:
    """Parallel arrays, with one entry for each value."""

    row_indices: Array  # among the rows that were searched
    variable_indices: Array
    locations: Array  # times, or column indices; see `has_column_locations`
    values: Array
    is_reference_constant: bool  # The reference curves are all equal.


def find_outlying_values(curves: AnyCurves, rows: Array, reference_rows: Array) -> OutlyingValues:
    """Return the observed values in `rows` that lie far outside the envelope of `reference_rows`.

    The margin is the envelope's largest width. For irregular curves the envelope is constant.
    """
    parts = get_parts(curves.select_rows(rows))
    reference_parts = get_parts(curves.select_rows(reference_rows))
    columns = []
    is_reference_constant = True
    for variable_index, (part, reference) in enumerate(zip(parts, reference_parts, strict=True)):
        values = _get_values(part)
        reference_values = _get_values(reference)
        lower = np.fmin.reduce(reference_values, axis=0, initial=np.nan)
        upper = np.fmax.reduce(reference_values, axis=0, initial=np.nan)
        margin = np.fmax.reduce(upper - lower, axis=None)
        is_reference_constant &= bool(margin == 0)
        indices = np.nonzero((values < lower - margin) | (values > upper + margin))
        if isinstance(part, Curves):
            row_indices, locations = indices
            if not has_column_locations(part):
                locations = part.space.points[locations]
        else:
            row_indices = part.curve_indices[indices]
            locations = part.times[indices]
        variable_indices = np.full(len(locations), variable_index)
        columns.append((row_indices, variable_indices, locations, values[indices]))
    row_indices, variable_indices, locations, values = map(np.hstack, zip(*columns, strict=True))
    return OutlyingValues(row_indices, variable_indices, locations, values, is_reference_constant)


def has_column_locations(part: Part) -> bool:
    """Return whether values are located by column: for a bare array, or for a surface."""
    return isinstance(part, Curves) and (part.space.has_default_grid or part.space.points.ndim > 1)


def _get_values(part: Part) -> Array:
    values = np.asarray(part.values, dtype=float)
    return part.space.evaluate(values) if isinstance(part, Curves) else values
