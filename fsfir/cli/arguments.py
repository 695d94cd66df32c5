"""The argument parser."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import NoReturn

ESTIMATOR_NAMES = {
    "fsfir": "FSFIR",
    "tfsir": "TruncatedFSIR",
    "rfsir": "RegularizedFSIR",
    "fsave": "FSAVE",
    "fourier": "FourierSDR",
}


class _SingleLineErrorParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fsfir: error: {message} (see {self.prog} --help).\n")


def build_parser() -> argparse.ArgumentParser:
    """Build the parser of ``fsfir`` and its subcommands."""
    parser = _SingleLineErrorParser(
        prog="fsfir",
        description="Functional sufficient dimension reduction: estimate the weight functions "
        "through which curves affect a response.",
    )
    subparsers = parser.add_subparsers(dest="command", required=True)

    def add_command(
        name: str, description: str, usage: str | None = None, example: str | None = None
    ) -> argparse.ArgumentParser:
        return subparsers.add_parser(
            name, help=description, description=description, usage=usage, epilog=example
        )

    demo_parser = add_command(
        "demo", "Fit the bike-sharing example, print the summary and save the figure."
    )
    demo_parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default="fsfir-demo.png",
        metavar="FILE",
        help="the figure, as .png, .pdf or .svg (default: %(default)s)",
    )
    fit_parser = add_command(
        "fit",
        "Fit the curves in a file or a directory, and print the summary.",
        "%(prog)s FILE... --response COLUMN [options]",
        "example: fsfir fit meat.csv --response fat --derivative 2 --snv --output results",
    )
    _add_fit_options(fit_parser)
    predict_parser = add_command(
        "predict",
        "Apply a saved model to new curves, and validate it against any reference values.",
        "%(prog)s MODEL FILE... [options]",
        "example: fsfir predict results/model.fsfir march.csv --output march",
    )
    _add_predict_options(predict_parser)
    return parser


def _add_fit_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        type=Path,
        nargs="+",
        metavar="FILE",
        help="the curves: text, a workbook, R, MATLAB, JCAMP-DX, or a directory or zip of files; "
        "further files contain further curves of the same subjects",
    )
    _add_response_options(parser.add_argument_group("response and covariates"))
    _add_layout_options(parser.add_argument_group("file layout"), "sheet")
    _add_preprocessing_options(parser.add_argument_group("preprocessing, in this order"))
    _add_method_options(parser.add_argument_group("method"))
    _add_output_options(parser.add_argument_group("output"))


def _add_predict_options(parser: argparse.ArgumentParser) -> None:
    add_option = parser.add_argument
    add_option("model", type=Path, metavar="MODEL", help="a model file, or a fit's directory")
    add_option("new_files", type=Path, nargs="+", metavar="FILE", help="one per file of the fit")
    add_option(
        "-o",
        "--output",
        type=Path,
        metavar="DIRECTORY",
        help="write report.html and the CSV tables here",
    )
    _add_times_option(parser)
    group = parser.add_argument_group("reference values and covariates, if not in FILE")
    _add_list_option(group, "--response", "the reference values, if the fit used another name")
    group.add_argument("--offset", metavar="COLUMN", help="the offset, likewise")
    _add_responses_file_options(group)
    layout_group = parser.add_argument_group("file layout, where it differs from the fit's")
    _add_layout_options(layout_group, "new_sheet")


def _add_list_option(
    group: argparse._ArgumentGroup,
    flag: str,
    description: str,
    metavar: str = "COLUMN",
    required: bool = False,
) -> None:
    group.add_argument(
        flag,
        action="extend",
        nargs="+",
        default=[],
        metavar=metavar,
        help=description,
        required=required,
    )


def _add_response_options(group: argparse._ArgumentGroup) -> None:
    add_option = group.add_argument
    _add_list_option(group, "--response", "numeric columns, or one of classes", required=True)
    add_option("--classes", action="store_true", help="the response's values are class labels")
    add_option(
        "--family",
        choices=("auto", "gaussian", "binomial", "multinomial", "ordinal", "poisson", "cox"),
        type=str.lower,
        default="auto",
        help="the response's distribution (default: gaussian for numbers, classes for text)",
    )
    add_option(
        "--event",
        metavar="COLUMN",
        help="for survival: 1 for an event and 0 for censoring, at the time in --response",
    )
    add_option("--offset", metavar="COLUMN", help="added to the linear predictor: log exposure")
    _add_list_option(group, "--covariates", "numeric or categorical columns to adjust for")
    _add_list_option(group, "--categorical", "covariates whose numbers are codes, such as sites")
    _add_responses_file_options(group)


def _add_responses_file_options(group: argparse._ArgumentGroup) -> None:
    add_option = group.add_argument
    add_option("--responses-file", type=Path, metavar="FILE", help="join this file by key or row")
    add_option("--responses-identifier", metavar="COLUMN", help="its key, if the name differs")
    add_option("--responses-sheet", metavar="NAME", help="its worksheet")


def _add_layout_options(group: argparse._ArgumentGroup, sheet_destination: str) -> None:
    add_option = group.add_argument
    add_option(
        "--layout",
        choices=("auto", "rows", "columns", "long"),
        help="one curve per row, one curve per column, or one measurement per row",
    )
    add_option("--identifier", metavar="COLUMN", help="the names of the curves")
    add_option("--argument", metavar="COLUMN", help="times or wavelengths, unless in the header")
    _add_list_option(group, "--value", "the measurements of a long table, or of each sample's file")
    _add_list_option(group, "--prefix", "the text before the number in the grid labels", "TEXT")
    _add_list_option(group, "--exclude", "not part of the curve, although labeled like it")
    add_option(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="without a header, the columns are named 1, 2, ...",
    )
    add_option("--sheet", dest=sheet_destination, metavar="NAME", help="the worksheet")
    _add_list_option(group, "--variable", "the curves' variable in an R or MATLAB file", "NAME")
    add_option("--decimal", choices=(".", ","), metavar="MARK", help="'.' or ',', if ambiguous")
    add_option("--dates", choices=("dmy", "mdy"), help="day or month first, if ambiguous")
    add_option(
        "--time-origin",
        choices=("curve", "calendar"),
        help="in a long table, measure time from each curve's start, or on one calendar",
    )
    add_option("--encoding", metavar="NAME", help="of text files (default: UTF-8)")


def _add_preprocessing_options(group: argparse._ArgumentGroup) -> None:
    add_option = group.add_argument
    add_option("--domain", nargs=2, type=float, metavar=("FROM", "TO"), help="keep this interval")
    add_option(
        "--derivative", type=int, default=0, metavar="ORDER", help="Savitzky-Golay derivative"
    )
    add_option("--window", type=int, metavar="POINTS", help="its window; alone, it only smooths")
    add_option("--snv", action="store_true", help="center and scale each curve")
    add_option("--smooth", action="store_true", help="penalized B-splines, for noisy curves")


def _add_method_options(group: argparse._ArgumentGroup) -> None:
    add_option = group.add_argument
    add_option(
        "--method",
        choices=ESTIMATOR_NAMES,
        type=str.lower,
        help="slicing-free (the default), truncated or regularized sliced, SAVE, or Fourier",
    )
    add_option(
        "-m",
        "--truncation",
        type=_parse_truncation,
        metavar="M",
        help="truncation level: an integer, a proportion of variance, auto (the default) or cv",
    )
    add_option(
        "-d",
        "--directions",
        type=_parse_direction_count,
        metavar="D",
        help="number of directions, or auto (the default)",
    )
    add_option("--no-shrinkage", action="store_true", help="truncate at the selected m instead")
    add_option("--period", type=float, metavar="LENGTH", help="of a periodic domain, such as 24")
    add_option(
        "--outliers",
        choices=("auto", "keep"),
        default="auto",
        help="keep: exclude and downweight nothing (default: exclude gross errors)",
    )
    add_option("--groups", metavar="COLUMN", help="cluster labels, such as the batch or patient")
    add_option(
        "--sampling",
        choices=("auto", "independent", "serial"),
        default="auto",
        help="whether the rows are independent or a time series (default: infer it)",
    )


def _add_output_options(group: argparse._ArgumentGroup) -> None:
    add_option = group.add_argument
    add_option("--check", action="store_true", help="add the resampling diagnostics")
    add_option(
        "--predict",
        type=Path,
        nargs="+",
        default=[],
        dest="new_files",
        metavar="FILE",
        help="predict these curves, in the same layout, and validate against any reference values",
    )
    add_option("--predict-sheet", dest="new_sheet", metavar="NAME", help="their worksheet")
    _add_times_option(group)
    add_option(
        "--save",
        action="store_true",
        help="also write model.fsfir, for `fsfir predict`. It contains the training data: "
        "identifiers, responses, covariates and approximations of the curves",
    )
    add_option(
        "-o",
        "--output",
        type=Path,
        metavar="DIRECTORY",
        help="write report.html and the CSV tables here",
    )


def _add_times_option(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--times",
        type=float,
        nargs="+",
        metavar="TIME",
        help="predict survival at these times (default: the quartiles of the fit's event times)",
    )


def _parse_direction_count(text: str) -> int | str:
    if text == "auto":
        return text
    if text.isdecimal() and int(text) > 0:
        return int(text)
    raise argparse.ArgumentTypeError(f"{text!r} is neither a positive integer nor auto")


def _parse_truncation(text: str) -> float | str:
    if text == "cv":
        return text
    try:
        is_proportion = "." in text and 0 < float(text) < 1
        return float(text) if is_proportion else _parse_direction_count(text)
    except (ValueError, argparse.ArgumentTypeError):
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a positive integer, a proportion such as 0.99, auto or cv"
        ) from None
