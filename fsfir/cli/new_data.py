"""The curves to predict, read with the fit's options, and any reference values."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fsfir.cli.dataset import (
    Dataset,
    Grid,
    find_absent_columns,
    format_identifiers,
    select_columns,
    select_complete_cases,
    select_offset,
)
from fsfir.cli.input_files import join_responses_file, read_subjects
from fsfir.cli.labels import match_fitted_labels
from fsfir.cli.subjects import SubjectData
from fsfir.files.record import Columns, Measurements
from fsfir.files.text import find_matches, format_list
from fsfir.files.times import compute_day_offset
from fsfir.serialization.input_specification import InputSpecification
from fsfir.utils.arrays import Array


def read_new_data(
    options: Namespace,
    specification: InputSpecification,
    fitted_grids: Mapping[str, Grid],
    fitted_labels: Mapping[str, Iterable[object]],
    domain: Sequence[float] | None = None,
) -> Dataset:
    """Read the curves to predict. The result's `response` has any reference values.

    `fitted_labels` has the classes or levels of each categorical column, by its name in
    `specification`. `domain` is that of the fit's preprocessing.
    """
    specification = replace(specification, text_columns=list(fitted_labels))
    paths = _order_paths(options.new_files, list(specification.files))
    subjects, specification = _read_new_subjects(paths, options, specification)
    columns = subjects.columns
    reference = _read_reference_values(columns, options, specification, subjects.notes)
    absent_names = find_absent_columns(columns, specification.explanatory_columns)
    if absent_names and options.responses_file:
        if not _can_join(columns, options):
            raise ValueError(
                f"{columns.source} needs the column {absent_names[0]!r}, or identifiers."
            )
        columns, _ = join_responses_file(columns, options, specification, absent_names)
    has_positional_grid = (
        specification.header is False
        and specification.layout in ("auto", "rows")
        and not specification.argument
    )
    aligned = {}
    for name, measurements in subjects.measurements.items():
        grid = fitted_grids[name]
        aligned[name] = _align_to_grid(measurements, grid, subjects.notes)
        if has_positional_grid:
            _require_same_column_count(aligned[name].points, grid.points, columns.source)
    subjects = replace(subjects, measurements=aligned)
    for name, measurements in subjects.measurements.items():
        identifiers = subjects.file_identifiers[name]
        subjects.notes.extend(
            _describe_extrapolation(measurements, fitted_grids[name], identifiers)
        )
    covariates = select_columns(columns, specification.covariates).copy()
    for name, labels in fitted_labels.items():
        table = reference if name in specification.response else covariates
        header = table.columns[find_matches(name, list(table))[0]]
        table[header] = match_fitted_labels(table[header], labels, subjects.notes)
    offset = select_offset(columns, specification.offset)
    required = pd.concat([covariates, offset], axis=1)
    return select_complete_cases(subjects, reference, covariates, offset, required, domain)


def _order_paths(paths: list[Path], fitted_names: list[str]) -> list[Path]:
    """Sort `paths` like the fit's files if they have the same names."""
    if len(paths) != len(fitted_names):
        if len(fitted_names) == 1:
            raise ValueError(f"predict needs one file, not {len(paths)}.")
        raise ValueError(
            f"predict needs a file for each fitted curve: {format_list(fitted_names)}."
        )
    if sorted(path.stem for path in paths) == sorted(fitted_names):
        return sorted(paths, key=lambda path: fitted_names.index(path.stem))
    return paths


def _read_new_subjects(
    paths: list[Path], options: Namespace, specification: InputSpecification
) -> tuple[SubjectData, InputSpecification]:
    """Read `paths`, and return the specification that succeeded.

    Another program may have written these files, so the default encoding and decimal mark are
    tried before the fit's. Options given to the current command always apply.
    """
    first_encoding = options.encoding or InputSpecification.encoding
    for encoding in dict.fromkeys([first_encoding, specification.encoding]):
        results = []
        errors = []
        for decimal in dict.fromkeys([options.decimal, specification.decimal]):
            candidate = replace(specification, decimal=decimal, encoding=encoding)
            try:
                subjects = read_subjects(paths, options.new_sheet, options, candidate)
            except ValueError as error:
                errors.append(error)
            else:
                results.append((subjects, candidate))
        if len(results) > 1 and not _have_equal_values(results[0][0], results[1][0]):
            raise ValueError(
                f"{paths[0].name} may not have the fit's decimal mark {specification.decimal!r}; "
                "set decimal to '.' or ','."
            )
        if results:
            return results[0]
    raise errors[0]


def _have_equal_values(first: SubjectData, second: SubjectData) -> bool:
    return all(
        np.array_equal(measurements.values, second.measurements[name].values, equal_nan=True)
        for name, measurements in first.measurements.items()
    )


def _require_same_column_count(points: Array, fitted_points: Array, source: str) -> None:
    """If the grid is the column positions, an extra or absent column would shift the curve."""
    is_positional = np.array_equal(points, np.arange(1, len(points) + 1))
    if is_positional and fitted_points[0] in points and points[-1] != fitted_points[-1]:
        raise ValueError(
            f"{source} has curves of {len(points)} points, and the fit had {fitted_points[-1]:g}. "
            "With no header, the columns must be those of the fit: keep the response column, with "
            "NA for unknown values."
        )


def _can_join(columns: Columns, options: Namespace) -> bool:
    """In ``fit``, the responses file's rows belong to the training curves, so a key is required."""
    return options.command == "predict" or columns.table.index.dtype.kind != "i"


def _read_reference_values(
    columns: Columns, options: Namespace, specification: InputSpecification, notes: list[str]
) -> pd.DataFrame:
    """Return each response's values from the new file, completed from the responses file."""
    if options.command == "predict" and not options.responses_file:
        for name in options.response:
            columns.format_label(name)  # raises if an explicitly named column is absent
    references = {}
    errors = []
    for name in specification.response:
        column = _get_optional_column(columns, name)
        if options.responses_file and column.isna().any() and _can_join(columns, options):
            try:
                joined, _ = join_responses_file(columns, options, specification, [name])
                column = column.where(column.notna(), _get_optional_column(joined, name).to_numpy())
            except ValueError as error:
                errors.append(str(error))
        references[name] = column
    if options.command == "predict":  # the fit's responses file need not list the new curves
        notes += [f"No reference values were joined. {error}" for error in dict.fromkeys(errors)]
    return pd.concat(references, axis=1)


def _get_optional_column(columns: Columns, name: str) -> pd.Series:
    if find_absent_columns(columns, [name]):
        return pd.Series(np.nan, columns.table.index, object)
    return columns.table[columns.format_label(name)].astype(object)


def _align_to_grid(measurements: Measurements, grid: Grid, notes: list[str]) -> Measurements:
    """Use the fit's date origin, and drop the empty points that are not in `grid`."""
    fitted_range = grid.points[0], grid.points[-1]
    if offset := compute_day_offset(measurements.argument_name, grid.argument_name, fitted_range):
        points = measurements.points + offset
        measurements = replace(measurements, points=points, argument_name=grid.argument_name)
        notes.append(f"As in the fit, the dates are converted to {grid.argument_name}.")
    if measurements.starts is not None:
        return measurements
    is_empty = np.isnan(measurements.values).all(axis=(0, 2))
    return measurements.drop_points(is_empty & ~np.isin(measurements.points, grid.points))


def _describe_extrapolation(
    measurements: Measurements, grid: Grid, identifiers: pd.Index
) -> list[str]:
    """Return a note if any curve has measurements outside the range of `grid`."""
    lower, upper = grid.points[[0, -1]]
    is_outside = (measurements.points < lower) | (measurements.points > upper)
    if not is_outside.any():
        return []
    if measurements.starts is None:
        is_affected = ~np.isnan(measurements.values[:, is_outside]).all(axis=(1, 2))
    else:
        is_affected = np.logical_or.reduceat(is_outside, measurements.starts)
    return [
        f"Measured outside the fitted range, {lower:g} to {upper:g}: "
        f"{format_identifiers(identifiers[is_affected])}."
    ]
