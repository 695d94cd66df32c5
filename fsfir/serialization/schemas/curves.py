"""Schemas of function spaces, and of the steps from input curves to their scores."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from skfda import FDataGrid
from skfda.representation import FData
from sklearn.base import BaseEstimator, clone

from fsfir.curves.components import Components
from fsfir.curves.covariate_adjustment import CovariateAdjustment
from fsfir.curves.factor_model import GaussianFactorModel
from fsfir.curves.fpca import BlockFPCA, truncate_fpca
from fsfir.curves.fpca_pipeline import FPCAPipeline
from fsfir.curves.imputation import CurveImputer
from fsfir.curves.observation import ObservationPattern
from fsfir.curves.smoothing import Smoothing
from fsfir.curves.spaces import BasisSpace, GridSpace, JointSpace, Names
from fsfir.curves.surfaces import SurfaceSpace
from fsfir.serialization.schema import FieldType, RecordSchema
from fsfir.utils.arrays import Array
from fsfir.utils.validation import require_memory

SPACE: FieldType = ("curve space", "joint space")


def are_valid_indices(indices: Array | None, count: int) -> bool:
    return indices is None or bool(((indices >= 0) & (indices < count)).all())


@dataclass(frozen=True)
class _FPCAAttributes:
    """The attributes of ``fpca_`` that the components do not determine, as after regularization."""

    n_samples: float
    functions: FData | None
    variances: Array
    variance_ratios: Array
    singular_values: Array


def _derive_fpca_attributes(pipeline: FPCAPipeline) -> dict[str, object]:
    fpca = pipeline.fpca
    is_one_curve = not isinstance(pipeline.space, JointSpace | SurfaceSpace)
    attributes = _FPCAAttributes(
        fpca.n_samples_,
        fpca.components_ if is_one_curve else None,
        fpca.explained_variance_,
        fpca.explained_variance_ratio_,
        fpca.singular_values_,
    )
    return {"fpca": attributes}


def _build_pipeline(
    fpca: _FPCAAttributes,
    observation_patterns: list[ObservationPattern | None] | None,
    **steps: Any,
) -> FPCAPipeline:
    """A `BlockFPCA` reproduces the scores of whichever FPCA computed the components."""
    block_fpca = BlockFPCA()._set_fitted_attributes(steps["components"], fpca.n_samples)
    truncate_fpca(block_fpca, len(fpca.variances))
    block_fpca.explained_variance_ = fpca.variances
    block_fpca.explained_variance_ratio_ = fpca.variance_ratios
    block_fpca.singular_values_ = fpca.singular_values
    if fpca.functions is not None:
        block_fpca.components_ = fpca.functions
    patterns = observation_patterns or [None for _ in steps["imputers"]]
    return FPCAPipeline(fpca=block_fpca, observation_patterns=patterns, **steps)


def _is_consistent_pipeline(pipeline: FPCAPipeline) -> bool:
    output_space = pipeline.components.space
    for part, output_part, imputer, smoothing, pattern in zip(
        pipeline.space.parts,
        output_space.parts,
        pipeline.imputers,
        pipeline.smoothings,
        pipeline.observation_patterns,
        strict=True,
    ):
        if (
            (imputer and imputer.space.width != part.width)
            or (smoothing and len(smoothing.factors[0]) != part.width)
            or (smoothing.space if smoothing else part).width != output_part.width
            or (pattern and len(pattern.counts) != len(output_part.points))
        ):
            return False
    return pipeline.adjustment is None or pipeline.adjustment.slopes.shape[1] == output_space.width


def _is_consistent_grid(grid: GridSpace) -> bool:
    return (
        len(grid.domain) == 2
        and grid.width > 0
        and bool((np.diff(grid.points) > 0).all())
        and are_valid_indices(grid.column_order, grid.width)
        and (grid.period is None or grid.period > 0)
    )


def _is_consistent_imputer(imputer: CurveImputer) -> bool:
    widths = [len(model.points) for model in (imputer.model, imputer.marginal_model) if model]
    if imputer.adjustment is not None:
        widths.append(imputer.adjustment.slopes.shape[1])
    return set(widths) == {imputer.space.width}


def _build_surface_space(factors: list[GridSpace], names: Names) -> SurfaceSpace:
    if len(factors) != 2:
        raise ValueError("a surface does not have two axes")
    require_memory(16 * factors[0].width * factors[1].width, "A surface's grid", "Check the file.")
    return SurfaceSpace(factors, names)


def _derive_smoother(smoothing: Smoothing) -> dict[str, object]:
    smoother = getattr(smoothing.smoother, "best_estimator_", smoothing.smoother)
    return {"smoother": smoother, "points": getattr(smoother, "input_points_", [None])[0]}


def _build_smoothing(smoother: BaseEstimator, points: Array, **fields: Any) -> Smoothing:
    """The factors do the smoothing. The estimator in ``smoother_`` is refitted to its grid."""
    if len(points) != len(fields["factors"][0]):
        raise ValueError("a smoother's grid does not fit its matrix")
    fitted = clone(smoother).fit(FDataGrid(np.zeros((1, len(points))), points))
    return Smoothing(smoother=fitted, **fields)


SCHEMAS = [
    RecordSchema("names", Names, {"curve": "any", "argument": "any", "title:dataset": "any"}),
    RecordSchema(
        "grid",
        GridSpace,
        {
            "points": "reals[p]",
            "domain": ["number"],
            "names": "names",
            "assumed:has_default_grid": "flag",
            "pooled": "flag",
            "column_order": ("wholes[p]", None),
            "period": ("number", None),
        },
        "curve space",
        is_consistent=_is_consistent_grid,
        added={3: {"period": None}},
    ),
    RecordSchema(
        "basis space",
        BasisSpace,
        {"basis": "basis", "names": "names", "corrects_gram": "flag"},
        "curve space",
        added={3: {"corrects_gram": False}},
    ),
    RecordSchema(
        "surface space",
        SurfaceSpace,
        {"factors": ["grid"], "names": "names"},
        "curve space",
        build=_build_surface_space,
    ),
    RecordSchema(
        "joint space",
        JointSpace,
        {
            "parts:members": ["curve space"],
            "given_as:container": {"vector", "dict", "list"},
            "keys": ["any"],
        },
        is_consistent=lambda space: len(space.keys) == len(space.parts) > 0,
    ),
    RecordSchema(
        "Gaussian curves",
        GaussianFactorModel,
        {
            "points": "reals[p]",
            "mean": "floats[p]",
            "loadings": "floats[p,_]",
            "noise": "number",
            "carry:residual_interpolation_weight": "number",
        },
        added={2: {"carry": 1.0}},
    ),
    RecordSchema(
        "filling",
        CurveImputer,
        {
            "space": "grid",
            "model": "Gaussian curves",
            "sparse:is_sparse": "flag",
            "description": "text",
            "adjustment": ("adjustment", None),
            "marginal_model": ("Gaussian curves", None),
        },
        added={2: {"adjustment": None}, 3: {"marginal_model": None}},
        is_consistent=_is_consistent_imputer,
    ),
    RecordSchema(
        "observation pattern", ObservationPattern, {"counts": "wholes[_]", "spans": "floats[_,2]"}
    ),
    RecordSchema(
        "smoothing",
        Smoothing,
        {
            "factors": ["floats[_,_]"],
            "space": "curve space",
            "description": "text",
            "smoother": "smoother",
            "points": "reals[_]",
        },
        build=_build_smoothing,
        derive=_derive_smoother,
        is_consistent=lambda smoothing: (
            all(a.shape[1] == len(b) for a, b in pairwise(smoothing.factors))
            and smoothing.factors[-1].shape[1] == smoothing.space.width
        ),
    ),
    RecordSchema(
        "adjustment",
        CovariateAdjustment,
        {
            "knots": {"count": "floats[_]"},
            "centre:center": "floats[c]",
            "slopes": "floats[c,_]",
            "rank": "count",
        },
    ),
    RecordSchema(
        "components",
        Components,
        {
            "space": SPACE,
            "mean": "floats[p]",
            "projector": "floats[p,k]",
            "functions": "floats[k,p]",
            "variances": "floats[k]",
            "total_variance": "number",
            "scales": "floats[p]",
            "near_origin": "flag",
        },
        is_consistent=lambda components: (
            components.space.width == len(components.mean) and (components.variances > 0).all()
        ),
    ),
    RecordSchema(
        "FPCA report",
        _FPCAAttributes,
        {
            "n_curves:n_samples": "number",
            "functions": ("functions", None),
            "variances": "floats[m]",
            "shares:variance_ratios": "floats[m]",
            "singular_values": "floats[m]",
        },
    ),
    RecordSchema(
        "encoding",
        FPCAPipeline,
        {
            "space": SPACE,
            "fillings:imputers": [("filling", None)],
            "smoothings": [("smoothing", None)],
            "adjustment": ("adjustment", None),
            "components": "components",
            "fpca": "FPCA report",
            "observation_patterns": ([("observation pattern", None)], None),
        },
        build=_build_pipeline,
        derive=_derive_fpca_attributes,
        is_consistent=_is_consistent_pipeline,
        added={3: {"observation_patterns": None}},
    ),
]
