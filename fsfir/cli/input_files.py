"""Reading of the files that the options name. ``fit`` and ``predict`` share it."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

from fsfir.cli.response_files import join_responses
from fsfir.cli.subjects import SubjectData, match_subjects
from fsfir.files.options import ReadOptions
from fsfir.files.reader import read_path
from fsfir.files.record import Columns
from fsfir.files.text import find_matches
from fsfir.serialization.input_specification import InputSpecification

_LAYOUT_FIELDS = (
    "layout",
    "identifier",
    "argument",
    "header",
    "decimal",
    "dates",
    "encoding",
    "time_origin",
)

Item = TypeVar("Item")


def get_input_options(options: Namespace) -> dict[str, Any]:
    """Return the fields of `InputSpecification` that were given on the command line."""
    names = [field.name for field in fields(InputSpecification) if field.name != "files"]
    values = {name: getattr(options, name, None) for name in names}
    return {name: value for name, value in values.items() if value not in (None, [])}


def build_input_specification(options: Namespace) -> InputSpecification:
    """Collect the options of ``fit``. File names are stored only if they identify the curves."""
    specification = InputSpecification(**get_input_options(options))
    covariates = list(options.covariates)
    covariates += [name for name in options.categorical if not find_matches(name, covariates)]
    text_columns = list(options.categorical)
    if options.classes or options.family in ("binomial", "multinomial"):
        text_columns += options.response
    if options.groups:
        text_columns.append(options.groups)
    response = [*options.response, options.event] if options.event else options.response
    specification = replace(
        specification, response=response, covariates=covariates, text_columns=text_columns
    )
    if options.header is False and options.responses_file:
        specification = replace(specification, has_separate_column_numbers=True)
    elif options.header is False and options.groups:
        specification = replace(specification, exclude=[*specification.exclude, options.groups])
    if len(options.files) == 1:
        return specification
    stems = [path.stem for path in options.files]
    are_unique = len(set(stems)) == len(stems)
    return replace(specification, files=stems if are_unique else list(map(str, options.files)))


def get_curve_names(specification: InputSpecification) -> Sequence[str]:
    """Return the name of each curve of a subject: its file, prefix or variable."""
    selectors = {
        "FILE": specification.files,
        "prefix": specification.prefix,
        "variable": specification.variable,
    }
    repeated = {option: values for option, values in selectors.items() if len(values) > 1}
    names = next(iter(repeated.values()), specification.files)
    lengths_differ = any(len(values) != len(names) for values in repeated.values())
    if lengths_differ or len(set(names)) < len(names):
        raise ValueError(f"Specify one distinct {' and one '.join(repeated)} for each curve.")
    return names


def read_subjects(
    paths: list[Path], sheet: str | None, options: Namespace, specification: InputSpecification
) -> SubjectData:
    """Read one curve for each file, prefix or variable, and match them by subject."""
    curve_names = get_curve_names(specification)

    def broadcast_option(values: Sequence[Item]) -> list[Item | None]:
        return list(values) if len(values) > 1 else [next(iter(values), None)] * len(curve_names)

    curve_files = {}
    for name, path, prefix, variable in zip(
        curve_names,
        broadcast_option(paths),
        broadcast_option(specification.prefix),
        broadcast_option(specification.variable),
        strict=True,
    ):
        assert path is not None
        read_options = ReadOptions(
            exclude=_list_excluded_names(path, options, specification),
            value=tuple(specification.value),
            text_columns=tuple(specification.text_columns),
            sheet=sheet,
            prefix=prefix,
            variable=variable,
            **{field: getattr(specification, field) for field in _LAYOUT_FIELDS},
        )
        curve_files[name] = read_path(path, read_options)
    return match_subjects(curve_files)


def _list_excluded_names(
    path: Path, options: Namespace, specification: InputSpecification
) -> tuple[str, ...]:
    """List the columns, or the files of a directory, that are not part of the curve."""
    names = list(specification.exclude)
    if options.responses_file and options.responses_file.resolve().parent == path.resolve():
        names.append(options.responses_file.name)
    if not specification.has_separate_column_numbers:
        names += [*specification.response, *specification.explanatory_columns]
    return tuple(names)


def join_responses_file(
    columns: Columns, options: Namespace, specification: InputSpecification, names: Sequence[str]
) -> tuple[Columns, list[str]]:
    """Join ``--responses-file``, which must have `names`, and return notes on unmatched rows."""
    are_numbered = all(name.removeprefix("column ").isdecimal() for name in names)
    read_options = ReadOptions(
        sheet=options.responses_sheet,
        text_columns=tuple(specification.text_columns),
        decimal=specification.decimal,
        encoding=specification.encoding,
        header=False if specification.header is False and are_numbered else None,
    )
    identifier = specification.responses_identifier
    return join_responses(columns, options.responses_file, names, identifier, read_options)
