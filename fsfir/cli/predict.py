"""``fsfir predict``: a saved model, applied to new curves."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace

from fsfir.cli.dataset import Grid
from fsfir.cli.input_files import get_curve_names, get_input_options
from fsfir.cli.new_data import read_new_data
from fsfir.cli.output_directory import (
    MODEL_FILE,
    REPORT_FILE,
    check_output_directory,
    write_results,
)
from fsfir.cli.prediction_sections import (
    build_index_section,
    build_prediction_sections,
    get_reduction,
    preprocess_new_data,
)
from fsfir.cli.report import (
    MAX_DISPLAYED_ROWS,
    Section,
    encode_result_files,
    format_first_table,
    print_sections,
)
from fsfir.cli.tables import get_response
from fsfir.curves.spectral import SpectralPreparation
from fsfir.prediction.base import Predictor
from fsfir.serialization.contents import SerializableModel, flatten_pipeline
from fsfir.serialization.files import read_model_file
from fsfir.serialization.input_specification import InputSpecification


def run_command(options: Namespace) -> None:
    """Read the new curves with the fit's options, overridden by any given now, and predict."""
    model_path = options.model / MODEL_FILE if options.model.is_dir() else options.model
    if options.model.is_dir() and not model_path.exists():
        raise ValueError(f"{options.model} contains no {MODEL_FILE}. Rerun the fit with --save.")
    if options.output and options.output.suffix.lower() == ".csv":
        raise ValueError(f"--output takes a directory, such as {options.output.with_suffix('')}.")
    if options.output:
        inputs = filter(None, [model_path, *options.new_files, options.responses_file])
        check_output_directory(options.output, [REPORT_FILE], inputs)
    contents = read_model_file(model_path)
    steps = flatten_pipeline(contents.model)
    model = steps[-1]
    inferred = _infer_input_specification(model, model_path.name)
    specification = replace(contents.input_specification or inferred, **get_input_options(options))
    if len(specification.response) != len(inferred.response):
        raise ValueError(f"--response needs a column for each of {', '.join(inferred.response)}.")
    if options.times and get_response(model).kind != "survival":
        raise ValueError(f"--times needs a survival model, and {model_path.name} is not one.")

    grids = _get_input_grids(steps[0], specification)
    labels = _get_fitted_labels(model, specification)
    domain = steps[0].domain if isinstance(steps[0], SpectralPreparation) else None
    dataset = read_new_data(options, specification, grids, labels, domain)
    dataset = preprocess_new_data(steps, dataset)
    if get_response(model).kind == "curve":  # a reducer, which still has indices
        sections = [Section("Data", dataset.notes)]
    else:
        sections = build_prediction_sections(model, dataset, options.times)
    reducer = flatten_pipeline(contents.reduction or contents.model)[-1]
    if not isinstance(reducer, Predictor):
        sections.append(build_index_section(reducer, dataset))
    print_sections(sections)
    if options.output:
        title = f"{model_path.name} applied to the curves in {dataset.source}"
        write_results(options.output, encode_result_files(title, options.command_line, sections))
    else:
        print(format_first_table(sections, MAX_DISPLAYED_ROWS))


def _infer_input_specification(model: SerializableModel, file_name: str) -> InputSpecification:
    """Take the column names from the model itself, as needed for one that was fitted in Python."""
    if isinstance(model, SpectralPreparation):
        raise ValueError(f"{file_name} only preprocesses curves. Save a Pipeline with a model.")
    reduction = get_reduction(model)
    if any(part.points.ndim > 1 for part in reduction.space.parts):
        raise ValueError(f"{file_name} was fitted to surfaces. Use fsfir.load in Python.")
    response = get_response(model)
    if isinstance(model, Predictor) and response.kind == "curve":
        raise ValueError(f"{file_name} has a functional response. Use fsfir.load in Python.")
    covariates = list(map(str, reduction.coding.columns)) if reduction.coding else []
    return InputSpecification(reduction.fpca_pipeline.space.part_names, response.names, covariates)


def _get_input_grids(
    first_step: SerializableModel, specification: InputSpecification
) -> dict[str, Grid]:
    if isinstance(first_step, SpectralPreparation):
        space = first_step.input_space_
    else:
        space = get_reduction(first_step).fpca_pipeline.space
    grids = [Grid(part.points, part.names.argument) for part in space.parts]
    return dict(zip(get_curve_names(specification), grids, strict=False))


def _get_fitted_labels(
    model: SerializableModel, specification: InputSpecification
) -> dict[str, Iterable[object]]:
    """Return the classes and the covariates' levels, by the column names in `specification`."""
    labels: dict[str, Iterable[object]] = {}
    if (classes := get_response(model).classes) is not None:
        labels[specification.response[0]] = classes
    if (coding := get_reduction(model).coding) is not None:
        for column, levels in coding.levels.items():
            labels[specification.covariates[coding.columns.index(column)]] = levels
    return labels
