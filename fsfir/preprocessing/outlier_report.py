"""The record of which rows were excluded or downweighted, for the summary and the warning."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fsfir.curves.containers import AnyCurves, get_parts
from fsfir.inputs.sample import Sample
from fsfir.preprocessing.outlying_values import find_outlying_values, has_column_locations
from fsfir.utils.arrays import Array

# These bound the length of a message.
MAX_REPORTED_EXCLUDED_ROWS = 10
MAX_REPORTED_DOWNWEIGHTED_ROWS = 3
MAX_REPORTED_VALUES_PER_ROW = 3


@dataclass(frozen=True)
class OutlyingValue:
    row_index: int  # in `OutlierReport.excluded_rows`
    value: float
    location: float  # a grid point, or a column index if `is_column_index`
    is_column_index: bool
    variable_name: str | None  # None unless the curves are multivariate


@dataclass(frozen=True, eq=False)
class OutlierReport:
    excluded_rows: pd.Index | None = None  # their labels
    outlying_values: list[OutlyingValue] = field(default_factory=list)
    n_downweighted: int = 0
    lowest_weight_rows: pd.Index | None = None  # their labels

    def add_exclusions(self, sample: Sample, rows: Array, reference_rows: Array) -> "OutlierReport":
        """Record the excluded `rows` of `sample`, and how they differ from `reference_rows`."""
        if len(rows) == 0:
            return self
        reported_rows = rows[:MAX_REPORTED_EXCLUDED_ROWS]
        return replace(
            self,
            excluded_rows=sample.alignment.get_row_names()[rows],
            outlying_values=_list_outlying_values(sample.curves, reported_rows, reference_rows),
        )

    def add_downweighting(self, sample: Sample, weight_factors: Array | None) -> "OutlierReport":
        if weight_factors is None:
            return self
        count = int(np.count_nonzero(weight_factors < 1))
        rows = np.argsort(weight_factors)[: min(MAX_REPORTED_DOWNWEIGHTED_ROWS, count)]
        labels = sample.alignment.get_row_names()[rows]
        return replace(self, n_downweighted=count, lowest_weight_rows=labels)


def _list_outlying_values(
    curves: AnyCurves, rows: Array, reference_rows: Array
) -> list[OutlyingValue]:
    """Return the outlying values of those `rows` that have few."""
    outlying = find_outlying_values(curves, rows, reference_rows)
    counts = np.bincount(outlying.row_indices)[outlying.row_indices]
    names = curves.space.part_names
    entries = []
    for index in np.flatnonzero(counts <= MAX_REPORTED_VALUES_PER_ROW):
        variable_index = outlying.variable_indices[index]
        entries.append(
            OutlyingValue(
                int(outlying.row_indices[index]),
                float(outlying.values[index]),
                float(outlying.locations[index]),
                has_column_locations(get_parts(curves)[variable_index]),
                names[variable_index] if len(names) > 1 else None,
            )
        )
    return entries
