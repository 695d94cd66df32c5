"""The summary of a reducer."""

import numpy as np
import pandas as pd

from fsfir.core.correlations import DEPENDENCE_LEVEL
from fsfir.inference.effects import get_effects
from fsfir.inference.fit_statistics import (
    compute_part_proportions,
    find_nonlinear_covariates,
    is_link_nonlinear,
    rank_parts,
)
from fsfir.inference.out_of_sample import OutOfSampleScores
from fsfir.inference.posterior_summary import get_posterior_summary
from fsfir.inference.reduction import Reduction
from fsfir.model.search import MIN_DIRECTION_GAIN, SEARCH_ROWS
from fsfir.reporting.descriptions import (
    describe_choice,
    describe_outliers,
    describe_response,
    describe_sampling_design,
    describe_solution,
    list_truncation_notes,
)
from fsfir.reporting.effect_tables import tabulate_covariate_effects, tabulate_index_effects
from fsfir.reporting.functions import format_argument
from fsfir.reporting.model_descriptions import (
    describe_correlation,
    describe_expected_error,
    describe_family,
    describe_link,
    describe_out_of_sample_scores,
    describe_outcomes,
    describe_spans,
)
from fsfir.reporting.style import format_pvalue
from fsfir.reporting.tables import FitSummary, Table

MODEL_ESTIMATE_DESCRIPTION = (
    "FSFIR's matrix and its second-order counterpart gave the start; the index model gave the "
    "estimate, as its posterior mean"
)
METHOD_ESTIMATE_DESCRIPTION = (
    "the method gave the estimate; the index model gives the test, link, effects and bands"
)
NO_DEPENDENCE_NOTE = (
    "No dependence of the response on the curves was found. A direction is kept so that pipelines "
    "run, but it may be noise."
)
DETECTED_SERIES_NOTE = (
    "Serial dependence was detected, which lowers the effective sample size. If the row order has "
    "no meaning, set sampling='independent'."
)
WRAPPED_REGION_NOTE = "A region whose start exceeds its stop wraps around the periodic domain."
NONLINEAR_LINK_NOTE = (
    "The link is nonlinear, so an index can matter although its two quartiles give the same "
    "response. See plot() and evaluate_link()."
)
EXTRA_EIGENVALUE_COUNT = 3  # listed after the first d
MAX_LISTED_VARIABLES = 12  # of curves or of covariates
MAX_TESTED_PARTS = 6  # Speed: each test decomposes a matrix for each direction.


def describe_data(fit: Reduction) -> dict[str, str]:
    """Return the lines on the data and their preprocessing, without fitting the index model."""
    pipeline = fit.fpca_pipeline
    scores = fit.scores
    space = pipeline.space
    names = space.part_names
    curve_names = [name for name in names if name != "curve"]
    arguments = [part.argument_name for part in space.parts if part.argument_name != "t"]
    lines = {
        "Curves": _join_names([f"{len(scores):,}", *curve_names]),
        "Domain": ", ".join([*dict.fromkeys(arguments), space.describe()]),
        "Response": describe_response(fit.observations.response),
    }
    if fit.coding is not None:
        lines["Covariates"] = _join_names(list(fit.coding.term_columns))
    for heading, steps in (("Imputed", pipeline.imputers), ("Smoothed", pipeline.smoothings)):
        descriptions = [
            f"{name}: {step.description}" if len(names) > 1 else step.description
            for name, step in zip(names, steps, strict=True)
            if step
        ]
        if descriptions:
            lines[heading] = _join_names(descriptions, "; ")
    lines |= fit.legacy_lines | describe_outliers(fit.outlier_report)
    lines["Sampling"] = describe_sampling_design(
        scores.sampling_design, scores.weights, fit.alignment.get_row_names()
    )
    return lines


def _join_names(names: list[str], separator: str = ", ") -> str:
    listed = separator.join(names[:MAX_LISTED_VARIABLES])
    remainder = len(names) - MAX_LISTED_VARIABLES
    return f"{listed} and {remainder:,} more" if remainder > 0 else listed


def describe_missing_dependence(fit: Reduction) -> str:
    """Return the warning for a method whose own test found no dependence."""
    if not fit.dependence_found:
        return NO_DEPENDENCE_NOTE
    return (
        "This method detects no dependence of the response on the curves, so its direction may be "
        f"noise. The index model does detect one ({format_pvalue(fit.pvalue)}): use FSFIR() with "
        "its default settings."
    )


def summarize_fit(
    title: str, fit: Reduction, scores: OutOfSampleScores, regions: pd.DataFrame | None
) -> FitSummary:
    """Assemble the summary. `regions` is None if no dependence was found."""
    design = fit.scores.sampling_design
    lines = describe_spans(fit)
    for heading, text in describe_data(fit).items():
        lines[heading] = text
        if heading == "Response":
            lines |= describe_outcomes(fit.observations.response)
    if not design.legacy_reason:
        lines["Sampling"] = describe_correlation(fit)
    lines |= _describe_method(fit)
    lines["Family"] = describe_family(fit)
    lines["Dependence"] = _describe_test(fit)
    if fit.dependence_found:
        lines["Link"] = describe_link(fit)
    lines |= _describe_nonlinear_covariates(fit) | describe_out_of_sample_scores(fit, scores)

    tables = [_tabulate_evidence(fit)]
    notes = []
    if regions is None:
        notes.append(NO_DEPENDENCE_NOTE)
        if design.is_serial and design.sampling != "serial":
            notes.append(DETECTED_SERIES_NOTE)
    else:
        lines["Expected error"] = describe_expected_error(get_posterior_summary(fit).expected_error)
        index_effects = get_effects(fit).estimate_index_effects()
        tables.append(tabulate_index_effects(fit, index_effects))
        if regions.empty:
            lines["Regions"] = "none at posterior probability 0.95"
        else:
            tables.append(_tabulate_regions(regions))
            if np.any(np.hstack(list(regions["start"])) > np.hstack(list(regions["stop"]))):
                notes.append(WRAPPED_REGION_NOTE)
        if is_link_nonlinear(fit) and index_effects["pvalue"].max() >= DEPENDENCE_LEVEL:
            notes.append(NONLINEAR_LINK_NOTE)
        if len(fit.space.parts) > 1:
            tables.append(_tabulate_part_tests(fit))
        if not fit.choice.dependence_found:
            notes.append(describe_missing_dependence(fit))
    if fit.coding is not None:
        tables.append(tabulate_covariate_effects(fit))
    if not fit.is_model_estimate:
        notes += list_truncation_notes(fit.choice, fit.solution, len(fit.scores.variances))
    return FitSummary(title, lines, tables, notes)


def _describe_method(fit: Reduction) -> dict[str, str]:
    """Return the lines on what gave the estimate, on m and d, and on the eigenvalues."""
    setting = fit.choice.setting
    is_legacy = bool(fit.solution.legacy_lines)  # Such a file predates the index model.
    if fit.is_model_estimate and not is_legacy:
        lines = {"Method": MODEL_ESTIMATE_DESCRIPTION} | describe_choice(fit.choice)
        component_count = get_posterior_summary(fit).effective_components
        lines["Truncation m"] += (
            "; the model shrinks all components instead, to "
            f"{component_count:.1f} effective components a direction"
        )
    else:
        lines = describe_solution(fit.solution) | describe_choice(fit.choice)
        if fit.is_model_estimate:
            lines["Shrinkage"] = "in place of the truncation"
        else:
            variance = fit.scores.variances[: setting.truncation].sum()
            lines["Variance kept"] = f"{variance / fit.scores.total_variance:.2%}"
        lines["Inference"] = METHOD_ESTIMATE_DESCRIPTION
    eigenvalues = fit.solution.eigenvalues[: setting.n_directions + EXTRA_EIGENVALUE_COUNT]
    eigenvalues = eigenvalues[eigenvalues >= 1e-12 * eigenvalues[0]]
    listed_values = ", ".join(f"{value:.4g}" for value in eigenvalues)
    lines["Eigenvalues"] = f"{listed_values} (at m = {setting.truncation})"
    return lines


def _describe_test(fit: Reduction) -> str:
    result = f"{'found' if fit.dependence_found else 'not found'} ({format_pvalue(fit.pvalue)})"
    condition = "" if fit.coding is None else ", given the covariates"
    return f"{result}{condition}, by a score test and the Bayes factor"


def _describe_nonlinear_covariates(fit: Reduction) -> dict[str, str]:
    edfs = find_nonlinear_covariates(fit)
    if fit.coding is None or not edfs:
        return {}
    names = fit.coding.list_terms()[0]
    terms = _join_names([f"{names[column]} ({edf:.1f} edf)" for column, edf in edfs.items()])
    return {"Nonlinear terms": f"{terms}; see plot(), as the table has only the linear trend"}


def _tabulate_evidence(fit: Reduction) -> Table:
    log_evidences = fit.search.log_evidences
    selected_dimension = len(fit.directions) if fit.dependence_found else 0
    rows = [["d", "log evidence", "gain", "selected"], ["0", "0.0", "", ""]]
    gains = np.diff(log_evidences, prepend=0)
    for d, (log_evidence, gain) in enumerate(zip(log_evidences, gains, strict=True), 1):
        rows.append([str(d), f"{log_evidence:.1f}", f"{gain:.1f}", ""])
    rows[min(1 + selected_dimension, len(rows) - 1)][-1] = "yes"
    title = "Evidence for d"
    if len(fit.scores) > SEARCH_ROWS:
        title += ", on the rows searched"
    if fit.choice.dimension_rule == "marginal_likelihood":
        title += f" (a further direction must gain {MIN_DIRECTION_GAIN:g})"
    return title, rows


def _tabulate_regions(regions: pd.DataFrame) -> Table:
    cells = regions.assign(
        start=regions["start"].map(format_argument),
        stop=regions["stop"].map(format_argument),
        sign=regions["sign"].map({1: "positive", -1: "negative"}),
        probability=regions["probability"].map(lambda p: "> 0.999" if p > 0.999 else f"{p:.3f}"),
    )
    cells = cells[sorted(cells.columns, key=lambda name: name not in ("direction", "curve"))]
    title = "Regions: sign of the mean weight, joint posterior probability 0.95"
    return title, [list(cells.columns), *cells.astype(str).to_numpy().tolist()]


def _tabulate_part_tests(fit: Reduction) -> Table:
    """Test each of a subject's curves. Of many, test the most relevant, and multiply their
    p-values by the number of curves (Bonferroni), since the data selected them."""
    names = fit.space.part_names
    posterior = get_posterior_summary(fit)
    title = "What each curve adds to the others"
    parts = list(range(len(names)))
    factor = 1
    if len(names) > MAX_TESTED_PARTS:
        title = f"{title}: the top {MAX_TESTED_PARTS} of {len(names)}, Bonferroni-adjusted"
        parts = rank_parts(fit)[:MAX_TESTED_PARTS].tolist()
        factor = len(names)
    proportions = compute_part_proportions(fit)
    rows = [["curve", "proportion of squared weight", "test"]]
    for k in parts:
        pvalue = min(factor * posterior.test_part(k)[1], 1)
        rows.append([names[k], f"{proportions[k]:.1%}", format_pvalue(pvalue)])
    return title, rows
