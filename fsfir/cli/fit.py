"""``fsfir fit``: from a data file to a summary, tables, a report and a saved model."""

from __future__ import annotations

from argparse import Namespace

from fsfir.cli import output_directory
from fsfir.cli.input_files import build_input_specification
from fsfir.cli.new_data import read_new_data
from fsfir.cli.report import encode_result_files, format_first_table, print_sections
from fsfir.cli.training_data import get_training_labels, read_training_data

_MODEL_SAVED_MESSAGE = (
    f"{output_directory.MODEL_FILE} contains the training data: identifiers, responses, covariates "
    "and approximations of the curves. Protect it as you protect the input."
)
_MODEL_NOT_SAVED_MESSAGE = (
    "No model was saved. For `fsfir predict`, add --save; a model contains the training data."
)


def run_command(options: Namespace) -> None:
    """Read every input before fitting, and compute every result before writing."""
    if options.save and not options.output:
        raise ValueError("--save needs --output DIRECTORY, where the model is written.")
    if options.output:
        inputs = filter(None, [*options.files, *options.new_files, options.responses_file])
        output_directory.check_output_directory(options.output, _list_outputs(options), inputs)
    specification = build_input_specification(options)
    training_data = read_training_data(options, specification)
    new_data = None
    if options.new_files:
        labels = get_training_labels(training_data, specification)
        new_data = read_new_data(
            options, specification, training_data.grids, labels, options.domain
        )

    from fsfir.cli.analysis import Analysis  # slow to import, so input errors are raised first

    analysis = Analysis(options, training_data)
    sections = print_sections(analysis.compute_sections(new_data))
    if options.output:
        sources = " and ".join(path.name for path in options.files)
        title = f"{', '.join(options.response)} from the curves in {sources}"
        files = encode_result_files(title, options.command_line, sections)
        if options.save:
            files[output_directory.MODEL_FILE] = analysis.encode_model(specification)
        output_directory.write_results(options.output, files)
        print(_MODEL_SAVED_MESSAGE if options.save else _MODEL_NOT_SAVED_MESSAGE)
    elif new_data:
        print(format_first_table(sections))


def _list_outputs(options: Namespace) -> list[str]:
    file_names = list(output_directory.FIT_FILES)
    if options.save:
        file_names.append(output_directory.MODEL_FILE)
    if options.new_files:
        file_names += [output_directory.PREDICTIONS_FILE, output_directory.VALIDATION_FILE]
    return file_names
