"""Schemas of scikit-fda's bases, and of the parameters of its smoothers and FPCA."""

from collections.abc import Callable
from types import FunctionType

from skfda import FDataBasis, FDataGrid
from skfda.misc import hat_matrix, kernels
from skfda.misc.metrics import LpDistance
from skfda.misc.operators import Identity, LinearDifferentialOperator
from skfda.misc.regularization import L2Regularization
from skfda.preprocessing.dim_reduction import FPCA
from skfda.preprocessing.smoothing import BasisSmoother, KernelSmoother, validation
from skfda.representation import basis

from fsfir.serialization.records import UnstorableError
from fsfir.serialization.schema import FieldType, RecordSchema

_MAX_BASIS_SIZE = 5000  # Bounds the Gram matrix that one number in a file can request.

_NAMED_FUNCTIONS: dict[str, Callable[..., object]] = {
    "normal": kernels.normal,
    "cosine": kernels.cosine,
    "Epanechnikov": kernels.epanechnikov,
    "triweight": kernels.tri_weight,
    "quartic": kernels.quartic,
    "uniform": kernels.uniform,
    "Akaike": validation.akaike_information_criterion,
    "finite prediction error": validation.finite_prediction_error,
    "Shibata": validation.shibata,
    "Rice": validation.rice,
}
_DOMAIN: dict[str, FieldType] = {"domain:domain_range": [["number"]]}
_SIZE: dict[str, FieldType] = {"size:n_basis": "count"}
_NAMES: dict[str, FieldType] = {
    "title:dataset_name": "any",
    "arguments:argument_names": ["any"],
    "coordinates:coordinate_names": ["any"],
}


def _derive_function_name(function: object) -> dict[str, object]:
    for name, named_function in _NAMED_FUNCTIONS.items():
        if function is named_function:
            return {"name": name}
    raise UnstorableError(function)


def _build_basis_schema(name: str, python_type: type, fields: dict[str, FieldType]) -> RecordSchema:
    return RecordSchema(
        name, python_type, fields, "basis", is_consistent=lambda b: b.n_basis <= _MAX_BASIS_SIZE
    )


def _build_parameter_schema(
    name: str, python_type: type, fields: str, family: str = ""
) -> RecordSchema:
    return RecordSchema(name, python_type, dict.fromkeys(fields.split(), "any"), family)


SCHEMAS = [
    _build_basis_schema(
        "B-spline basis", basis.BSplineBasis, _DOMAIN | {"order": "count", "knots": ["number"]}
    ),
    _build_basis_schema(
        "Fourier basis", basis.FourierBasis, _DOMAIN | _SIZE | {"period": "number"}
    ),
    _build_basis_schema("monomial basis", basis.MonomialBasis, _DOMAIN | _SIZE),
    _build_basis_schema("constant basis", basis.ConstantBasis, _DOMAIN),
    _build_basis_schema("given basis", basis.CustomBasis, {"functions:fdata": "functions"}),
    _build_basis_schema("tensor basis", basis.TensorBasis, {"factors:basis_list": ["basis"]}),
    _build_basis_schema(
        "finite element basis",
        basis.FiniteElementBasis,
        _DOMAIN | {"vertices": "reals[_,_]", "cells": "wholes[_,_]"},
    ),
    RecordSchema(
        "functions on a grid",
        FDataGrid,
        {
            "values:data_matrix": "reals[_,p,1]",
            "points:grid_points": ["reals[p]"],
            **_DOMAIN,
            **_NAMES,
        },
        "functions",
    ),
    RecordSchema(
        "functions in a basis",
        FDataBasis,
        {"basis": "basis", "coefficients": "reals[_,_]"} | _NAMES,
        "functions",
    ),
    RecordSchema(
        "formula",
        FunctionType,
        {"name": set(_NAMED_FUNCTIONS)},
        build=lambda name: _NAMED_FUNCTIONS[name],
        derive=_derive_function_name,
    ),
    _build_parameter_schema(
        "basis smoother",
        BasisSmoother,
        "basis penalty:smoothing_parameter weights regularization output_points method "
        "return_basis",
        "smoother",
    ),
    _build_parameter_schema(
        "kernel smoother",
        KernelSmoother,
        "estimator:kernel_estimator weights output_points metric",
        "smoother",
    ),
    _build_parameter_schema(
        "smoother search",
        validation.SmoothingParameterSearch,
        "smoother:estimator values:param_values parameter:param_name scoring",
    ),
    _build_parameter_schema(
        "Nadaraya-Watson", hat_matrix.NadarayaWatsonHatMatrix, "bandwidth kernel"
    ),
    _build_parameter_schema(
        "local linear", hat_matrix.LocalLinearRegressionHatMatrix, "bandwidth kernel"
    ),
    _build_parameter_schema(
        "nearest neighbours", hat_matrix.KNeighborsHatMatrix, "count:n_neighbors kernel"
    ),
    _build_parameter_schema("leave-one-out score", validation.LinearSmootherLeaveOneOutScorer, ""),
    _build_parameter_schema(
        "GCV score", validation.LinearSmootherGeneralizedCVScorer, "penalty:penalization_function"
    ),
    _build_parameter_schema("Lp distance", LpDistance, "p vector_norm"),
    _build_parameter_schema(
        "L2 penalty", L2Regularization, "operator:linear_operator weight:regularization_parameter"
    ),
    _build_parameter_schema("differential operator", LinearDifferentialOperator, "weights"),
    _build_parameter_schema("identity operator", Identity, ""),
    _build_parameter_schema(
        "FPCA settings",
        FPCA,
        "count:n_components centering regularization basis:components_basis weights:_weights",
    ),
]
