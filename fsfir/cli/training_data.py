"""The training data of ``fsfir fit``."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fsfir.cli.dataset import (
    Dataset,
    find_absent_columns,
    select_columns,
    select_complete_cases,
    select_offset,
)
from fsfir.cli.input_files import join_responses_file, read_subjects
from fsfir.cli.labels import decode_events
from fsfir.cli.subjects import SubjectData
from fsfir.files.record import Columns
from fsfir.files.text import find_matches, format_list, normalize_name
from fsfir.inputs.sampling_design import make_blank_labels_unique
from fsfir.serialization.input_specification import InputSpecification
from fsfir.utils.arrays import Array

# Two exports of one quantity agree to this, if each keeps six significant digits.
_LEAKAGE_RELATIVE_TOLERANCE = 1e-5
_MIN_ROWS_FOR_LEAKAGE = 5  # fewer integer values can be equal by chance


def read_training_data(options: Namespace, specification: InputSpecification) -> Dataset:
    """Read the curves that have a response, all covariates and any group label."""
    _require_distinct_roles(specification)
    _check_family_options(options)
    subjects = read_subjects(options.files, options.sheet, options, specification)
    columns = subjects.columns
    has_group_column = options.groups and not _is_identifier_column(columns, options.groups)
    group_names = [options.groups] if has_group_column else []
    if options.responses_file:
        absent_names = find_absent_columns(
            columns, [*specification.explanatory_columns, *group_names]
        )
        names = [*specification.response, *absent_names]
        columns, join_notes = join_responses_file(columns, options, specification, names)
        subjects.notes.extend(join_notes)

    response = _select_response(columns, specification.response, get_family(options))
    offset = select_offset(columns, specification.offset)
    covariates = select_columns(columns, specification.covariates)
    groups = select_columns(columns, group_names)
    required = pd.concat([response, covariates, offset, groups], axis=1)
    measurements = {
        name: values.drop_points(values.empty_points)
        for name, values in subjects.measurements.items()
    }
    subjects = replace(subjects, measurements=measurements)
    _reject_response_leakage(subjects, response, options.domain)
    dataset = select_complete_cases(
        subjects, response, covariates, offset, required, options.domain, groups
    )
    levels = pd.DataFrame(dataset.response)
    if options.family == "ordinal" and (levels % 1 == 0).all(axis=None):
        dataset = replace(dataset, response=levels.astype(int))  # to be named 2, not 2.0
    return dataset if has_group_column else _group_by_identifier(dataset, options)


def get_family(options: Namespace) -> str:
    return "cox" if options.event else options.family


def _check_family_options(options: Namespace) -> None:
    if options.event and options.family not in ("auto", "cox"):
        raise ValueError(f"--event is for --family cox, not {options.family}.")
    family = get_family(options)
    if family == "cox" and not (options.event and len(options.response) == 1):
        raise ValueError("Survival needs --response TIME --event STATUS, with one column each.")
    if options.event and find_matches(options.event, options.response):
        raise ValueError(f"{options.event!r} is given twice: as --response and as --event.")
    if options.classes and family not in ("auto", "binomial", "multinomial"):
        raise ValueError(
            f"--classes reads unordered labels, so it cannot have the family {family}."
        )
    if options.times and not (family == "cox" and options.new_files):
        raise ValueError("--times needs --event and --predict.")


def _select_response(columns: Columns, names: Sequence[str], family: str) -> pd.DataFrame:
    response = select_columns(columns, names)
    if family == "cox":
        response = pd.concat([response.iloc[:, 0], decode_events(response.iloc[:, -1])], axis=1)
    text_headers = [header for header, dtype in response.dtypes.items() if dtype.kind != "f"]
    if text_headers and family not in ("auto", "binomial", "multinomial"):
        values = format_list(response[text_headers[0]].dropna().unique(), 5)
        expected = {"ordinal": "numeric codes, in order", "cox": "times, and events as 0 or 1"}
        raise ValueError(
            f"The family {family} needs {expected.get(family, 'numbers')}, but "
            f"{text_headers[0]!r} has {values}."
        )
    if text_headers and response.shape[1] > 1:
        raise ValueError("A response of classes must be a single column.")
    return response


def _require_distinct_roles(specification: InputSpecification) -> None:
    response_names = set(map(normalize_name, specification.response))
    if overlap := response_names.intersection(
        map(normalize_name, specification.explanatory_columns)
    ):
        raise ValueError(
            f"{format_list(overlap)} cannot be both a response and a covariate or offset."
        )


def _reject_response_leakage(
    subjects: SubjectData, response: pd.DataFrame, domain: Sequence[float] | None
) -> None:
    """Raise if a grid point within `domain` has the value of a response in every curve."""
    lower, upper = sorted(domain or (-np.inf, np.inf))
    for response_name, column in response.items():
        response_values = pd.to_numeric(column, errors="coerce").to_numpy(float)
        for curve_name, measurements in subjects.measurements.items():
            if measurements.starts is not None:
                continue
            expected = np.full(len(measurements.values), np.nan)
            expected[subjects.row_indices[curve_name]] = response_values
            points = measurements.points[_find_equal_points(measurements.values, expected)]
            if len(points := points[(lower <= points) & (points <= upper)]):
                raise ValueError(
                    f"{subjects.columns.source}: the curves' value at {points[0]:g} equals the "
                    f"response {response_name!r}, so the fit would predict it from itself. Remove "
                    "that column with --exclude, or restrict the curves with --domain."
                )


def _find_equal_points(values: Array, expected: Array) -> list[int]:
    """Find the grid indices at which `values` equals a non-constant `expected`, ignoring NaN."""

    def compare_values(actual: Array, reference: Array) -> Array:
        return np.isclose(actual, reference, _LEAKAGE_RELATIVE_TOLERANCE, 0) | np.isnan(actual)

    rows = np.flatnonzero(~np.isnan(expected))
    screened_rows = rows[:_MIN_ROWS_FOR_LEAKAGE]  # these rule out almost every point
    is_candidate = compare_values(values[screened_rows], expected[screened_rows, None, None])
    indices = []
    for index, part in np.argwhere(is_candidate.all(axis=0)):
        actual = values[rows, index, part]
        observed = actual[~np.isnan(actual)]
        is_variable = len(observed) >= _MIN_ROWS_FOR_LEAKAGE and np.ptp(observed) > 0
        if is_variable and compare_values(actual, expected[rows]).all():
            indices.append(index)
    return indices


def _is_identifier_column(columns: Columns, name: str) -> bool:
    """Test whether the reader made the column `name`, such as "patient", the table's index."""
    index = columns.table.index
    return index.dtype.kind != "i" and bool(
        find_matches(name, [index.name]) and find_absent_columns(columns, [name])
    )


def _group_by_identifier(dataset: Dataset, options: Namespace) -> Dataset:
    """Use the identifiers as groups if ``--groups`` names them, or if they repeat."""
    identifiers = make_blank_labels_unique(dataset.identifiers)
    if not options.groups:
        repeated = list(identifiers[identifiers.duplicated()].unique())
        if not repeated or options.sampling == "independent":
            return dataset
        dataset.notes.append(
            f"Several curves share an identifier: {format_list(repeated)}. The identifiers are "
            "used as groups; see the summary's Sampling line."
        )
    return replace(dataset, groups=identifiers.to_numpy())


def get_training_labels(
    dataset: Dataset, specification: InputSpecification
) -> dict[str, Iterable[object]]:
    """Return the distinct values of each categorical response or covariate, by its given name."""
    table = pd.concat([dataset.response, dataset.covariates], axis=1)
    labels = {}
    for name in (*specification.response, *specification.covariates):
        column = table.iloc[:, find_matches(name, list(table))[0]]
        if column.dtype.kind != "f":
            labels[name] = column.unique()
    return labels
