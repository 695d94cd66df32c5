"""The training sample as its scores, and the reduction that was fitted to it."""

from typing import Any, get_args

from fsfir.core.method import Choice, SelectionRule, Setting, Solution
from fsfir.core.scores import Scores
from fsfir.inference.model_inputs import Observations, collect_spans
from fsfir.inference.reduction import Reduction
from fsfir.inputs.responses import Response
from fsfir.model.response_model import ResponseModel
from fsfir.model.search import SearchResult
from fsfir.preprocessing.outlier_report import OutlierReport, OutlyingValue
from fsfir.serialization.schema import FieldType, RecordSchema
from fsfir.serialization.schemas.curves import are_valid_indices
from fsfir.serialization.schemas.model import LegacyShrinkage
from fsfir.utils.arrays import Array

_LINES: FieldType = {"text": "text"}
_RULES: FieldType = set(get_args(SelectionRule))


def _is_choice_consistent(choice: Choice) -> bool:
    if choice.truncation_rule == "variance_proportion" and choice.variance_proportion is None:
        return False
    truncation_only_rules = {"variance_proportion", "cross_validation"}
    return truncation_only_rules.isdisjoint({choice.dimension_rule, choice.ridge_rule}) and (
        choice.search_window is None or len(choice.search_window) == 3
    )


def _derive_reduction_fields(fit: Reduction) -> dict[str, object]:
    rows, scores = fit.diagnostic_subsample or (None, None)
    observations = fit.observations
    return {
        "subsample_rows": rows,
        "subsample_scores": scores,
        "covariates": observations.covariates,
        "response": observations.response,
        "offset": observations.offset,
        "is_robust": observations.is_robust,
        "legacy_shrinkage": None,
    }


def _build_reduction(
    subsample_rows: Array | None,
    subsample_scores: Scores,
    covariates: Array | None,
    response: Response | None,
    offset: Array | None,
    is_robust: bool,
    legacy_shrinkage: LegacyShrinkage | None,
    is_model_estimate: bool,
    outlier_report: OutlierReport | None,
    search: SearchResult | None,
    response_model: ResponseModel | None,
    **attributes: Any,
) -> Reduction:
    """Formats 1 and 2 store the unadjusted response only beside covariates, and no index model."""
    spans = collect_spans(attributes["fpca_pipeline"])
    fit = Reduction(
        diagnostic_subsample=None if subsample_rows is None else (subsample_rows, subsample_scores),
        observations=Observations(
            response or attributes["scores"].response, covariates, offset, spans, is_robust
        ),
        is_model_estimate=is_model_estimate or legacy_shrinkage is not None,
        outlier_report=outlier_report or OutlierReport(),
        **attributes,
    )
    models = {"search": search, "response_model": response_model}
    vars(fit).update({name: model for name, model in models.items() if model is not None})
    return fit


def _is_reduction_consistent(fit: Reduction) -> bool:
    n = len(fit.scores)
    (m, d) = fit.coefficients.shape
    setting = fit.choice.setting
    rows, scores = fit.diagnostic_subsample or (None, None)
    observed = fit.observations
    by_row = (observed.response.values, observed.covariates, observed.offset, observed.spans)
    model = vars(fit).get("response_model")
    return (
        fit.directions.shape == (d, fit.space.width)
        and d == setting.n_directions > 0
        and 0 < setting.truncation <= len(fit.fpca_pipeline.components)
        and m <= len(fit.scores.variances) <= len(fit.fpca_pipeline.components)
        and len(fit.alignment.get_row_names()) == n
        and (rows is None or (are_valid_indices(rows, n) and len(rows) == len(scores or ())))
        and (fit.coding is None)
        == (observed.covariates is None)
        == (fit.fpca_pipeline.adjustment is None)
        and all(values is None or len(values) == n for values in by_row)
        and (fit.exact_indices is None or fit.exact_indices.shape == (n, d))
        and (model is None or len(model.link.directions) == d)
    )


SCHEMAS = [
    RecordSchema(
        "scores",
        Scores,
        {
            "values": "floats[n,k]",
            "variances": "floats[k]",
            "total_variance": "number",
            "response": "response",
            "weights": ("floats[n]", None),
            "plan:sampling_design": "sampling plan",
            "n_covariates": "count",
            "distributed:is_distributed": "flag",
        },
        is_consistent=lambda scores: (
            len(scores) == len(scores.response.values) == scores.sampling_design.n_rows
        ),
    ),
    RecordSchema(
        "setting", Setting, {"truncation": "count", "n_directions": "count", "ridge": "number"}
    ),
    RecordSchema(
        "choice",
        Choice,
        {
            "setting": "setting",
            "dependence_found": "flag",
            "lines:legacy_lines": _LINES,
            "notes:legacy_notes": ["text"],
            "path": ("table", None),
            "pvalue": ("number", None),
            "truncation_rule": _RULES,
            "dimension_rule": _RULES,
            "ridge_rule": (_RULES, None),
            "variance_proportion": ("number", None),
            "search_window": (["count"], None),
            "is_truncation_at_limit": "flag",
        },
        is_consistent=_is_choice_consistent,
        added={
            3: {
                "truncation_rule": "given",
                "dimension_rule": "given",
                "ridge_rule": None,
                "variance_proportion": None,
                "search_window": None,
                "is_truncation_at_limit": False,
            }
        },
    ),
    # A method's own link is of use only to a predictor, whose members hold it.
    RecordSchema(
        "solution",
        Solution,
        {
            "coefficients": "floats[_,_]",
            "eigenvalues": "floats[_]",
            "lines:legacy_lines": _LINES,
            "converged": "flag",
            "sees_symmetric_links:symmetric": "flag",
            "method_name": ("text", None),
            "method_options": {"text": ("flag", "number", "text", None)},
        },
        added={3: {"method_name": None, "method_options": {"keys": [], "values": []}}},
    ),
    RecordSchema(
        "outlying value",
        OutlyingValue,
        {
            "row_index": "count",
            "value": "number",
            "location": "number",
            "is_column_index": "flag",
            "variable_name": ("text", None),
        },
    ),
    RecordSchema(
        "outlier report",
        OutlierReport,
        {
            "excluded_rows": ("labels", None),
            "outlying_values": ["outlying value"],
            "n_downweighted": "count",
            "lowest_weight_rows": ("labels", None),
        },
    ),
    RecordSchema(
        "reduction",
        Reduction,
        {
            "encoding:fpca_pipeline": "encoding",
            "covariate_coding:coding": ("covariate coding", None),
            "rows:alignment": "rows",
            "scores": "scores",
            "thinned_rows:subsample_rows": ("wholes[_]", None),
            "thinned_scores:subsample_scores": ("scores", None),
            "choice": "choice",
            "solution": "solution",
            "directions": "floats[_,_]",
            "lines:legacy_lines": _LINES,
            "outlier_report": ("outlier report", None),
            "covariates": ("floats[_,_]", None),
            "unadjusted_response:response": ("response", None),
            "shrinkage:legacy_shrinkage": ("shrinkage regression", None),
            "offset": ("floats[_]", None),
            **dict.fromkeys(("is_robust", "is_model_estimate", "adjusts_indices"), "flag"),
            "exact_indices": ("floats[_,_]", None),
            "search": ("direction search", None),
            "response_model": ("response model", None),
        },
        build=_build_reduction,
        derive=_derive_reduction_fields,
        is_consistent=_is_reduction_consistent,
        added={
            3: {
                **dict.fromkeys(
                    ("outlier_report", "offset", "exact_indices", "search", "response_model")
                ),
                "is_robust": True,
                "is_model_estimate": False,
                "adjusts_indices": True,
            }
        },
    ),
]
