"""A predictor's base learners."""

from fsfir.fourier.network import Network, RidgeFunction
from fsfir.fourier.problem import NetworkLink
from fsfir.fourier.targets import ResponseScaler
from fsfir.prediction.features import FeatureKind, FeatureSpecification, FeatureTransformer
from fsfir.prediction.index_learners import IndexLearner, StandardizedLink
from fsfir.prediction.index_model_learner import IndexModelLink, OutputScaler
from fsfir.prediction.kernel_learners import KernelLearner, OutputTransform
from fsfir.prediction.kernel_ridge import Kernel, KernelExpansion
from fsfir.prediction.links import SplineLink
from fsfir.prediction.random_feature_learners import (
    MAX_SIGNAL_POINTS,
    FeatureScaler,
    RandomFeatureLearner,
    RandomFeatureMap,
    SignalScaler,
)
from fsfir.prediction.random_features import (
    CompetitionBank,
    ConvolutionInput,
    PoolingBank,
    QuantileBank,
    ShapeletBank,
)
from fsfir.serialization.schema import RecordSchema

_FEATURE_KINDS: dict[str, FeatureKind] = {  # by stored name
    "values": "values",
    "accumulated": "cumulative",
    "sorted": "sorted",
    "compressed": "asinh",
    "standardised": "standardized",
    "axes": "components",
    "shapes": "shapes",
}
_STORED_FEATURE_KINDS = {kind: stored_name for stored_name, kind in _FEATURE_KINDS.items()}

SCHEMAS = [
    RecordSchema(
        "scaling",
        ResponseScaler,
        {"centre:center": "floats[q]", "scale": "floats[q]", "robust": "flag"},
    ),
    RecordSchema(
        "kernel",
        Kernel,
        {"shape": {"linear", "gaussian", "matern"}, "length:length_scale": "number"},
    ),
    RecordSchema(
        "kernel machine",
        KernelExpansion,
        {
            "intercept": "floats[q]",
            "slopes": "floats[_,q]",
            "kernel": "kernel",
            "landmarks": "floats[l,_]",
            "heights:dual_coefficients": "floats[l,q]",
        },
        "link",
    ),
    RecordSchema(
        "splines",
        SplineLink,
        {"low:lower": "floats[d]", "high:upper": "floats[d]", "plane:linear": "kernel machine"},
        "link",
    ),
    RecordSchema(
        "network",
        Network,
        {
            "hidden": "floats[_,h]",
            "biases": "floats[h]",
            "outputs": "floats[h,q]",
            "intercept": "floats[q]",
        },
    ),
    RecordSchema(
        "ridge function",
        RidgeFunction,
        {"basis": "floats[_,d]", "network:link": "network", "slopes": "floats[d,_]"},
    ),
    RecordSchema(
        "network link",
        NetworkLink,
        {"function": "ridge function", "expansion": "floats[_,q]", "centre:center": "floats[q]"},
    ),
    RecordSchema(
        "standardised link",
        StandardizedLink,
        {"link": "network link", "scaling:scaler": "scaling"},
        "link",
    ),
    RecordSchema(
        "output scaler", OutputScaler, {"scaler": "scaling", "limits": ("floats[2,_]", None)}
    ),
    RecordSchema(
        "index model link",
        IndexModelLink,
        {
            "response_model": "response model",
            "covariate_means": "floats[c]",
            "covariate_scales": "floats[c]",
            "output_scaler": "output scaler",
        },
        "link",
    ),
    RecordSchema(
        "index member",
        IndexLearner,
        {"projection": "floats[_,_]", "centre:center": "floats[_]", "link": "link"},
        "member",
    ),
    RecordSchema(
        "view",
        FeatureSpecification,
        {
            "name": "text",
            "form": set(_FEATURE_KINDS),
            "derivative": "count",
            "window": "number",
            "snv": "flag",
            "bin_size": "count",
        },
        added={3: {"bin_size": 1}},
        build=lambda form, **fields: FeatureSpecification(kind=_FEATURE_KINDS[form], **fields),
        derive=lambda specification: {"form": _STORED_FEATURE_KINDS[specification.kind]},
        is_consistent=lambda specification: (
            specification.derivative < 10 and 0 <= specification.window <= 1
        ),
    ),
    RecordSchema(
        "lens",
        FeatureTransformer,
        {
            "view:specification": "view",
            "start": "count",
            "stop": "count",
            "origin": "floats[v]",
            "spread": "floats[_]",
            "axes": ("floats[v,_]", None),
            "centre:center": "floats[_]",
            "scale": "number",
        },
    ),
    RecordSchema(
        "readout", OutputTransform, {"axes": "floats[_,_]", "knee:logit_scale": ("number", None)}
    ),
    RecordSchema(
        "view member",
        KernelLearner,
        {
            "lenses:transformers": ["lens"],
            "low:lower": "floats[f]",
            "high:upper": "floats[f]",
            "metric:feature_weights": "floats[f]",
            "machine:expansion": "kernel machine",
            "readout:output_transform": "readout",
        },
        "member",
    ),
    RecordSchema(
        "convolution input",
        ConvolutionInput,
        {"channels": ["count"], "derivative": "count", "dilation": "count"},
        is_consistent=lambda source: (
            source.derivative < 2 and 0 < source.dilation < MAX_SIGNAL_POINTS
        ),
    ),
    RecordSchema(
        "pooling bank",
        PoolingBank,
        {"source": "convolution input", "kernels": "floats[k,9]", "biases": "floats[k,_]"},
        "feature bank",
    ),
    RecordSchema(
        "competition bank",
        CompetitionBank,
        {"source": "convolution input", "kernels": "floats[_,9]"},
        "feature bank",
    ),
    RecordSchema(
        "shapelet bank",
        ShapeletBank,
        {"source": "convolution input", "shapelets": "floats[_,9]", "is_normalized": "flag"},
        "feature bank",
    ),
    RecordSchema(
        "quantile bank",
        QuantileBank,
        {
            "channel": "count",
            "indices": "wholes[f]",
            "thresholds": "floats[f]",
            "slopes": "floats[f]",
        },
        "feature bank",
    ),
    RecordSchema(
        "signal scaler",
        SignalScaler,
        {"n_points": "count", "means": "floats[c]", "scales": "floats[c]"},
        is_consistent=lambda scaler: 0 < scaler.n_points <= MAX_SIGNAL_POINTS,
    ),
    RecordSchema(
        "random feature map",
        RandomFeatureMap,
        {"signal_scaler": "signal scaler", "banks": ["feature bank"]},
    ),
    RecordSchema("feature scaler", FeatureScaler, {"means": "floats[f]", "scales": "floats[f]"}),
    RecordSchema(
        "random feature learner",
        RandomFeatureLearner,
        {
            "feature_map": "random feature map",
            "feature_scaler": "feature scaler",
            "expansion": "kernel machine",
            "output_transform": "readout",
        },
        "member",
    ),
]
