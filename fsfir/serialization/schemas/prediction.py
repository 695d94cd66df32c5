"""A fitted predictor: its ensemble, and what its intervals and reports need."""

from fsfir.core.method import Setting
from fsfir.prediction.cross_validation import CandidateLabel
from fsfir.prediction.drift import DriftDetector, Sensitivity
from fsfir.prediction.ensemble import Ensemble, InputPreprocessor, LearnerInputs
from fsfir.prediction.held_out import HeldOutPredictions
from fsfir.prediction.intervals import ConformalCalibration, ResponseBounds
from fsfir.prediction.model import SearchResults, StackedModel, TrainingRows
from fsfir.prediction.novelty import NoveltyDetector, ReferenceCurves
from fsfir.prediction.stacking import StackingWeights
from fsfir.serialization.schema import RecordSchema
from fsfir.serialization.schemas.curves import SPACE, are_valid_indices

# Formats 1 and 2 stored a kernel learner's kernel and feature weights as one display string.
_FORMAT_1_LINKS = {
    "curved": ("matern", False),
    "curved, focused": ("matern", True),
    "linear, focused": ("linear", True),
}


def _build_label(
    reducer: str, link: str, setting: Setting | None, features: str, has_feature_weights: bool
) -> CandidateLabel:
    link, has_feature_weights = _FORMAT_1_LINKS.get(link, (link, has_feature_weights))
    return CandidateLabel(reducer, link, setting, features, has_feature_weights)


def _is_model_consistent(model: StackedModel) -> bool:
    """The learners predict one curve, which checks the shape of every array that they use."""
    inputs = model.reference_curves.inputs.select_rows(slice(1))
    held_out = model.held_out
    calibration = model.calibration
    return (
        inputs.space.width == model.reduction.space.width
        and inputs.covariates.shape[1] == len(model.preprocessor.covariate_means)
        and model.predict(inputs).shape[1] == held_out.predictions.shape[1]
        and (model.drift_detector is None or len(model.drift_detector.estimate_noise(inputs)) == 1)
        and len(model.search.labels) == len(model.ensemble.stacking.weights)
        and (calibration is None) == (held_out.response.kind == "classes")
        and (
            calibration is None
            or calibration.scores.shape == held_out.to_columns(held_out.predictions).shape
        )
    )


SCHEMAS = [
    RecordSchema(
        "intake",
        InputPreprocessor,
        {
            "encoding:fpca_pipeline": "encoding",
            "centre:covariate_means": "floats[c]",
            "scale:covariate_scales": "floats[c]",
            "covariate_limits": ("floats[2,c]", None),
        },
        added={3: {"covariate_limits": None}},
    ),
    RecordSchema(
        "blend",
        StackingWeights,
        {"shares:weights": "floats[c]", "sharpness:inverse_temperatures": ("floats[c]", None)},
    ),
    RecordSchema(
        "ensemble",
        Ensemble,
        {"scaling:scaler": "scaling", "blend:stacking": "blend", "members:learners": ["member"]},
    ),
    RecordSchema(
        "candidate",
        CandidateLabel,
        {
            "reducer": "text",
            "link": "text",
            "setting": ("setting", None),
            "view:features": "text",
            "has_feature_weights": "flag",
        },
        build=_build_label,
        added={3: {"has_feature_weights": False}},
    ),
    RecordSchema(
        "search",
        SearchResults,
        {
            "candidates:labels": ["candidate"],
            "losses": "floats[_]",
            "curved:is_nonlinear": ("flag", None),
            "sufficiency:rmse_ratio": ["number"],
        },
        is_consistent=lambda search: len(search.rmse_ratio) == 2,
    ),
    RecordSchema(
        "held-out rows",
        HeldOutPredictions,
        {
            "rows": "wholes[n]",
            "response": "response",
            "predicted:predictions": "floats[n,_]",
            "weights": "floats[n]",
            "plan:sampling_design": "sampling plan",
            "n_splits": "count",
            "is_estimable": "flag",
        },
        added={3: {"is_estimable": True}},
        is_consistent=lambda held_out: (
            held_out.sampling_design.n_rows <= len(held_out.rows) == len(held_out.response.values)
        ),
    ),
    RecordSchema(
        "margins",
        ConformalCalibration,
        {
            "landmarks:statistics": "floats[q,3]",
            "coefficients": "floats[q,_]",
            "floors:min_scales": "floats[q]",
            "remote_share:novelty_proportion": "number",
            "scores": "floats[n,q]",
            "weights": "floats[n]",
            "n_independent:effective_sample_size": "number",
        },
    ),
    RecordSchema("novelty", NoveltyDetector, {"truncation": "count", "reference": "floats[_,2]"}),
    RecordSchema(
        "inputs",
        LearnerInputs,
        {"curves:coordinates": "floats[n,_]", "covariates": "floats[n,_]", "space": SPACE},
        is_consistent=lambda inputs: inputs.coordinates.shape[1] == inputs.space.width,
    ),
    RecordSchema(
        "probes",
        ReferenceCurves,
        {
            "inputs": "inputs",
            "models:imputation_models": ["Gaussian curves"],
            "usual_gaps:usual_missing": "floats[_]",
        },
        is_consistent=lambda curves: (
            len(curves.imputation_models)
            == len(curves.usual_missing)
            == len(curves.inputs.space.parts)
        ),
    ),
    RecordSchema(
        "drift detector",
        DriftDetector,
        {
            "shift_limit": "number",
            "quiet_points": "wholes[k]",
            "quiet_means": "floats[k]",
            "noise_limit": "number",
        },
    ),
    RecordSchema(
        "sensitivity",
        Sensitivity,
        {"shift": "floats[q]", "gain": "floats[q]", "noise": "floats[q]"},
    ),
    RecordSchema(
        "response bounds", ResponseBounds, {"limits": "floats[2,q]", "tolerances": "floats[2,q]"}
    ),
    RecordSchema(
        "prediction",
        StackedModel,
        {
            "reduction": "reduction",
            "intake:preprocessor": "intake",
            "ensemble": "ensemble",
            "search": "search",
            "held_out": "held-out rows",
            "margins:calibration": ("margins", None),
            "novelty": "novelty",
            "probes:reference_curves": "probes",
            "drift_detector": ("drift detector", None),
            "sensitivity": ("sensitivity", None),
            "bounds": ("response bounds", None),
            "is_clipped": "flag",
        },
        added={
            3: {"drift_detector": None, "sensitivity": None, "bounds": None, "is_clipped": False}
        },
        is_consistent=_is_model_consistent,
    ),
    RecordSchema(
        "training rows",
        TrainingRows,
        {
            "labels:names": "labels",
            "labelled:has_labels": "flag",
            "response": "response",
            "fitted:fitted_values": "floats[_,_]",
            "kept:fitted_rows": "wholes[_]",
            "wild_responses:excluded_responses": "wholes[_]",
            "winsorized_responses": ["count"],
        },
        added={3: {"winsorized_responses": []}},
        is_consistent=lambda rows: (
            len(rows.names) == len(rows.fitted_values) == len(rows.response.values)
            and are_valid_indices(rows.fitted_rows, len(rows.names))
        ),
    ),
]
