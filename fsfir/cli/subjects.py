"""The inner join of several curves per subject, from one file or several."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsfir.cli.shared_keys import match_by_position, match_by_shared_key
from fsfir.files.record import Columns, CurveFile, Measurements
from fsfir.files.text import format_count, format_list, normalize_name

if TYPE_CHECKING:
    from skfda.representation import FData


@dataclass(frozen=True)
class SubjectData:
    """The joined files. `columns` has one row per subject, and the dicts are by curve name."""

    measurements: dict[str, Measurements]  # of all the file's curves, matched or not
    file_identifiers: dict[str, pd.Index]  # of those curves
    row_indices: dict[str, NDArray[np.intp]]  # of each subject among those curves
    columns: Columns
    notes: list[str]

    def to_fdata(self, is_selected: NDArray[np.bool_]) -> FData | dict[str, FData]:
        """Return the selected subjects' curves: FData, or a dict of FData if there are several."""
        curves = {}
        for name, measurements in self.measurements.items():
            fdata = measurements.to_fdata(self.file_identifiers[name])
            row_indices = self.row_indices[name][is_selected]
            is_identity = np.array_equal(row_indices, np.arange(len(fdata)))
            curves[name] = fdata if is_identity else fdata[row_indices]
            curves[name].sample_names = self.columns.table.index[is_selected].tolist()
        return curves if len(curves) > 1 else curves.popitem()[1]


def match_subjects(files: dict[str, CurveFile]) -> SubjectData:
    """Keep the subjects that all `files` contain, in the order of the first."""
    notes = list(dict.fromkeys(note for file in files.values() for note in file.notes))
    first_file = next(iter(files.values()))
    row_indices = {name: _find_rows(file, first_file, notes) for name, file in files.items()}
    is_matched = np.all([indices >= 0 for indices in row_indices.values()], axis=0)
    if not is_matched.any():
        raise ValueError(
            f"No identifier occurs in all of {format_list(files)}; check the identifier columns."
        )
    identifiers = first_file.table.index[is_matched]
    row_indices = {name: indices[is_matched] for name, indices in row_indices.items()}
    tables = []
    parse_errors: dict[str, str] = {}
    for name, file in files.items():
        if len(unmatched := file.table.index.delete(row_indices[name])):
            notes.append(
                f"Excluded {format_count(len(unmatched), 'curve')} of {name!r} with no match in "
                f"the other files: {identifiers.name} {format_list(unmatched)}."
            )
        tables.append(file.table.iloc[row_indices[name]].set_axis(identifiers))
        parse_errors = file.columns.parse_errors | parse_errors
    table = pd.concat(tables, axis=1)
    source = " and ".join(dict.fromkeys(file.columns.source for file in files.values()))
    is_first_occurrence = ~table.columns.map(normalize_name).duplicated()
    return SubjectData(
        measurements={name: file.measurements for name, file in files.items()},
        file_identifiers={name: file.table.index for name, file in files.items()},
        row_indices=row_indices,
        columns=Columns(source, table.loc[:, is_first_occurrence], parse_errors),
        notes=notes,
    )


def _find_rows(file: CurveFile, first_file: CurveFile, notes: list[str]) -> NDArray[np.intp]:
    """Return the row index in `file` of each subject of `first_file`, or -1."""
    identifiers = file.table.index
    expected = first_file.table.index
    is_same_source = file.columns.source == first_file.columns.source
    are_row_numbers = [index.dtype.kind == "i" for index in (identifiers, expected)]
    if any(are_row_numbers) and not is_same_source:
        row_indices = match_by_shared_key(first_file.columns, file.columns, [], notes)
        if row_indices is not None:
            return row_indices
        if not all(are_row_numbers):
            raise ValueError(
                f"To match {file.columns.source} to {first_file.columns.source}, set identifier."
            )
        return match_by_position(first_file.columns, file.columns, [], notes)
    if identifiers.equals(expected):
        return np.arange(len(identifiers))
    if identifiers.has_duplicates or expected.has_duplicates:
        raise ValueError(
            f"{file.columns.source}: replicates can be matched only if every file has the same "
            "identifiers in the same order."
        )
    return identifiers.get_indexer(expected)
