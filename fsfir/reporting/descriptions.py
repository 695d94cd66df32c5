"""Summary lines, notes and warnings on the method, its hyperparameters and the preprocessing."""

import warnings

import numpy as np
import pandas as pd

from fsfir.core.method import Choice, SelectionRule, Solution
from fsfir.exceptions import WildCurveWarning
from fsfir.inputs.responses import Response
from fsfir.inputs.sampling_design import ClusterSource, SamplingDesign
from fsfir.preprocessing.outlier_report import (
    MAX_REPORTED_EXCLUDED_ROWS,
    OutlierReport,
    OutlyingValue,
)
from fsfir.utils.arrays import Array

RULE_DESCRIPTIONS: dict[SelectionRule, str] = {
    "given": "given",
    "all_components": "every component",
    "expected_error": "auto: minimum expected error",
    "held_out_error": "auto: held-out error",
    "prediction_error": "by held-out error, for prediction",
    "penalized_likelihood": "auto: penalized likelihood",
    "penalized_eigenvalues": "auto: penalized eigenvalues",
    "marginal_likelihood": "auto: marginal likelihood",
    "nearest_truncated_fit": "auto: nearest to the best truncated fit",
    "no_dependence": "no dependence found; one is kept",
    "no_dependence_up_to_truncation": "no dependence found up to m; one is kept",
}
CLUSTER_SOURCE_DESCRIPTIONS: dict[ClusterSource, str] = {
    "groups": "the given groups",
    "labels": "repeated labels",
    "duplicates": "duplicates",
    "replicates": "technical replicates",
    "visits": "runs of similar curves",
}
MAX_LISTED_CLUSTERS = 3
MAX_LISTED_NAMES = 4
CENTRAL_MEAN_SUBSPACE_NOTE = (
    "These directions estimate the central mean subspace. A direction that affects only the "
    "response's variance is not among them; FSFIR can find those."
)
TRUNCATION_LIMIT_NOTE = (
    "m equals {m}, the largest value that was searched. Later components may be informative: set "
    "a larger truncation to include them."
)
EQUAL_DIMENSIONS_NOTE = (
    "With m equal to d, the directions span the leading principal components regardless of the "
    "response. Set a larger truncation to let the response determine them."
)


def describe_choice(choice: Choice) -> dict[str, str]:
    """Return the summary lines on the hyperparameters, and on how each was selected."""
    if choice.legacy_lines:
        return dict(choice.legacy_lines)
    setting = choice.setting
    lines = {}
    if choice.ridge_rule is not None:
        lines["Ridge"] = f"{setting.ridge:.3g} ({RULE_DESCRIPTIONS[choice.ridge_rule]})"
    lines["Truncation m"] = f"{setting.truncation} ({_describe_truncation_rule(choice)})"
    lines["Directions d"] = f"{setting.n_directions} ({RULE_DESCRIPTIONS[choice.dimension_rule]})"
    return lines


def _describe_truncation_rule(choice: Choice) -> str:
    if choice.truncation_rule == "variance_proportion":
        return f"to keep {choice.variance_proportion:.4g} of the variance"
    if choice.truncation_rule == "cross_validation":
        if choice.search_window is None:
            return "cross-validated"
        lowest, highest, initial_highest = choice.search_window
        extension = f", extended from {initial_highest}" if highest > initial_highest else ""
        return f"cross-validated over {lowest} to {highest}{extension}"
    return RULE_DESCRIPTIONS[choice.truncation_rule]


def list_truncation_notes(choice: Choice, solution: Solution, rank: int) -> list[str]:
    """Return the notes on a fit that is truncated at m, for curves of the given `rank`."""
    if choice.legacy_lines:
        return list(choice.legacy_notes)
    m = choice.setting.truncation
    notes = []
    if solution.method_name == "FourierSDR":
        notes.append(CENTRAL_MEAN_SUBSPACE_NOTE)
    if choice.is_truncation_at_limit:
        notes.append(TRUNCATION_LIMIT_NOTE.format(m=m))
    if choice.dependence_found and m == choice.setting.n_directions < rank:
        notes.append(EQUAL_DIMENSIONS_NOTE)
    return notes


def describe_solution(solution: Solution) -> dict[str, str]:
    """Return the summary lines on the method and its options."""
    if solution.method_name is None:
        return dict(solution.legacy_lines)
    options = solution.method_options
    method_terms = [solution.method_name]
    departures = []
    if options.get("whiten"):
        departures.append("whitened scores")
    if options.get("response_transform"):
        departures.append(f"{options['response_transform']} response transform")
    lines = {}
    if solution.method_name != "FSFIR":
        method_terms += departures
    elif departures:
        lines["Unlike Algorithm 1"] = ", ".join(departures)
    else:
        method_terms.append("Algorithm 1")
    if "scheme" in options:
        method_terms.append(f"{options['scheme']} scheme")
    if "n_units" in options:
        method_terms.append(f"{options['n_units']} hidden units")
    if "n_slices" in options:
        lines["Operator"] = f"covariances of {options['n_slices']} slices"
    if "operator" in options:
        lines["Operator"] = str(options["operator"])
    return {"Method": ", ".join(method_terms), **lines}


def describe_outliers(report: OutlierReport) -> dict[str, str]:
    """Return the summary lines on the excluded and the downweighted curves."""
    lines = {}
    if report.excluded_rows is not None:
        lines["Excluded"] = _describe_exclusions(report.excluded_rows, report.outlying_values)
    if report.lowest_weight_rows is not None:
        labels = ", ".join(map(repr, report.lowest_weight_rows.tolist()))
        lines["Downweighted"] = (
            f"{report.n_downweighted:,} of the curves, as outlying; lowest weights: {labels}"
        )
    return lines


def warn_about_outliers(report: OutlierReport) -> None:
    """Issue a `WildCurveWarning` if any curve was excluded, attributed to the caller's caller."""
    if report.excluded_rows is None:
        return
    warnings.warn(
        f"The fit excluded {_describe_exclusions(report.excluded_rows, report.outlying_values)}. "
        "Check for a sentinel such as -9999, which should be NaN, or for a unit error. "
        "outliers='keep' retains every curve.",
        WildCurveWarning,
        stacklevel=3,
    )


def _describe_exclusions(labels: pd.Index, outlying_values: list[OutlyingValue]) -> str:
    entries = []
    for index, label in enumerate(labels[:MAX_REPORTED_EXCLUDED_ROWS].tolist()):
        values = [_describe_value(entry) for entry in outlying_values if entry.row_index == index]
        entries.append(f"{label!r} ({', '.join(values)})" if values else repr(label))
    noun = "row" if len(labels) == 1 else "rows"
    remainder = f" and {len(labels) - len(entries):,} more" if len(labels) > len(entries) else ""
    return f"{noun} {', '.join(entries)}{remainder} as outlying"


def _describe_value(entry: OutlyingValue) -> str:
    if entry.is_column_index:
        text = f"{entry.value:g} in column {entry.location:.0f}"
    else:
        text = f"{entry.value:g} at {entry.location:.5g}"
    return text if entry.variable_name is None else f"{text} of {entry.variable_name}"


def describe_response(response: Response) -> str:
    """Return the response's names and its kind."""
    if response.classes is not None:
        return f"{response.names[0]} ({len(response.classes)} classes)"
    if response.kind == "survival":
        return f"{response.names[0]} (right-censored survival)"
    if response.space is not None:
        return f"{response.names[0]} (a curve, {response.space.describe()})"
    return _join_names(list(response.names))


def describe_sampling_design(
    design: SamplingDesign, weights: Array | None, row_names: pd.Index
) -> str:
    """Return the design's structure, its residual correlations and its effective sample size."""
    clauses = []
    if design.legacy_reason:
        structure = "independent curves"
        if design.is_serial:
            structure = "serial dependence in row order"
        elif design.cluster_ids is not None:
            structure = f"{design.n_clusters:,} clusters"
        clauses.append(f"{structure} ({design.legacy_reason})")
    else:
        if design.subject_ids is not None:
            clauses.append(
                f"{describe_clusters(design, row_names)}, "
                f"residual intraclass correlation {design.residual_intraclass_correlation:.2f}"
            )
        if design.is_serial or design.autocorrelation != 0:
            origin = "declared" if design.sampling == "serial" else "detected"
            clauses.append(
                f"serial dependence in row order ({origin}), "
                f"residual lag-1 autocorrelation {design.autocorrelation:.2f}"
            )
    if not clauses:
        is_declared = design.sampling == "independent"
        origin = "declared" if is_declared else "no replicates or serial dependence detected"
        clauses.append(f"independent curves ({origin})")
    effective_sample_size = design.compute_effective_sample_size(weights)
    if effective_sample_size != design.n_rows or design.cluster_ids is not None:
        clauses.append(f"effective sample size: {effective_sample_size:,.0f}")
    return "; ".join(clauses)


def describe_clusters(design: SamplingDesign, row_names: pd.Index) -> str:
    """Return the number of clusters and their source; detected ones are named by their rows."""
    subject_ids = design.subject_ids
    assert subject_ids is not None
    sizes = np.bincount(subject_ids)
    origin = " and ".join(CLUSTER_SOURCE_DESCRIPTIONS[source] for source in design.cluster_sources)
    repeated_ids = np.flatnonzero(sizes > 1)
    if {"duplicates", "replicates", "visits"} & set(design.cluster_sources) and len(repeated_ids):
        row_lists = [
            _join_names(list(map(repr, row_names[subject_ids == cluster_id].tolist())))
            for cluster_id in repeated_ids[:MAX_LISTED_CLUSTERS]
        ]
        origin += ": rows " + "; ".join(row_lists)
        if len(repeated_ids) > MAX_LISTED_CLUSTERS:
            origin += f"; and {len(repeated_ids) - MAX_LISTED_CLUSTERS:,} more sets"
    return f"{len(sizes):,} clusters ({origin})"


def _join_names(names: list[str]) -> str:
    remainder = len(names) - MAX_LISTED_NAMES
    listed = ", ".join(names[:MAX_LISTED_NAMES])
    return f"{listed} and {remainder:,} more" if remainder > 0 else listed
