"""The index model: the link that predicts, and the likelihood behind the reports."""

from dataclasses import dataclass

import numpy as np

from fsfir.model.covariates import CovariateTerms
from fsfir.model.families.cox import Cox
from fsfir.model.families.discrete import Multinomial, Ordinal, Poisson
from fsfir.model.families.gaussian import Gaussian
from fsfir.model.link import LinkBasis
from fsfir.model.posterior import DirectionLikelihood
from fsfir.model.regression import Regression
from fsfir.model.response_model import ResponseModel
from fsfir.model.search import SearchResult
from fsfir.model.solver import BlockFit, LinkFit
from fsfir.serialization.schema import RecordSchema
from fsfir.serialization.schemas.curves import are_valid_indices
from fsfir.utils.arrays import Array


@dataclass(frozen=True)
class LegacyShrinkage:
    """Marks shrunk directions in formats 1 and 2. The reports refit the index model instead."""

    rotated_response: Array
    singular_values: Array
    residual_sums_of_squares: Array
    dof: float
    axes: Array


def _is_model_consistent(model: ResponseModel) -> bool:
    link = model.link
    terms = model.covariate_terms
    width = 1 + len(link.basis.groups) + (0 if terms is None else len(terms.groups))
    block_count = link.family.mean_block_count * (2 if isinstance(link.family, Gaussian) else 1)
    return (
        len(link.directions) == link.basis.limits.shape[1]
        and len(link.blocks) == len(model.covariance_roots) == block_count
        and all(len(block.coefficients) == width for block in link.blocks)
        and (model.baseline_hazard is not None) == isinstance(link.family, Cox)
    )


SCHEMAS = [
    RecordSchema(
        "shrinkage regression",
        LegacyShrinkage,
        {
            "seen:rotated_response": "floats[k,d]",
            "reach:singular_values": "floats[k]",
            "rest:residual_sums_of_squares": "floats[d]",
            "size:dof": "number",
            "axes": "floats[_,k]",
        },
    ),
    RecordSchema(
        "gaussian family",
        Gaussian,
        {
            "center": "floats[r]",
            "loadings": "floats[q,r]",
            "column_whitener": "floats[q,q]",
            **dict.fromkeys(
                ("variances", "tail_dofs", "residual_means", "tie_floors"), "floats[q]"
            ),
            **dict.fromkeys(("noise_floor", "correlation", "dof_factor"), "number"),
            "is_robust": "flag",
        },
        "family",
    ),
    RecordSchema(
        "multinomial family",
        Multinomial,
        {"class_order": "wholes[_]", "label_count": "count"},
        "family",
        is_consistent=lambda family: are_valid_indices(family.class_order, family.label_count),
    ),
    RecordSchema("ordinal family", Ordinal, {"thresholds": "floats[_]"}, "family"),
    RecordSchema("poisson family", Poisson, {"dispersion": "number"}, "family"),
    RecordSchema("cox family", Cox, {}, "family"),
    RecordSchema(
        "link basis",
        LinkBasis,
        {
            "centers": "floats[k,d]",
            "kernel_whitener": "floats[k,k]",
            "degree": "count",
            "limits": "floats[2,d]",
        },
        build=lambda centers, **rest: LinkBasis(np.ascontiguousarray(centers, float), **rest),
    ),
    RecordSchema(
        "link block",
        BlockFit,
        {"coefficients": "floats[_,_]", "variances": "floats[g]", "edf": "floats[g]"},
    ),
    RecordSchema(
        "index link",
        LinkFit,
        {
            "directions": "floats[d,d]",
            "basis": "link basis",
            "family": "family",
            "blocks": ["link block"],
        },
    ),
    RecordSchema(
        "covariate terms",
        CovariateTerms,
        {
            "knots": {"count": "floats[_]"},
            "center": "floats[c]",
            "spline_transform": "floats[c,_]",
            "groups": "wholes[_]",
        },
    ),
    RecordSchema(
        "response model",
        ResponseModel,
        {
            "link": "index link",
            "covariance_roots": ["floats[_,_]"],
            "covariate_terms": ("covariate terms", None),
            "baseline_hazard": ("floats[2,_]", None),
        },
        is_consistent=_is_model_consistent,
    ),
    RecordSchema(
        "direction regression", Regression, {"design": "floats[m,m]", "response": "floats[m]"}
    ),
    RecordSchema(
        "direction likelihood",
        DirectionLikelihood,
        {
            "regressions": ["direction regression"],
            "sample_size": "number",
            "residual_dof": "number",
        },
    ),
    RecordSchema(
        "direction search",
        SearchResult,
        {
            "directions": "floats[m,d]",
            "likelihood": "direction likelihood",
            "posterior_mean": "floats[m,d]",
            "log_evidences": "floats[_]",
            **dict.fromkeys(("log_evidence", "pvalue", "direction_edf", "design_effect"), "number"),
        },
        is_consistent=lambda search: (
            [len(regression.response) for regression in search.likelihood.regressions]
            == [len(search.directions)] * search.directions.shape[1]
        ),
    ),
]
