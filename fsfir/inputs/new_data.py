"""The validated inputs of ``transform`` and ``predict``."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from fsfir.curves.containers import AnyCurves, CurvesLike
from fsfir.curves.conversion import as_aligned_curves
from fsfir.curves.spaces import Space
from fsfir.inputs.alignment import RowAlignment
from fsfir.inputs.covariates import CovariateCoding, CovariatesLike, align_covariates
from fsfir.inputs.features import check_features
from fsfir.inputs.formula_data import ModelFormula, as_columns, contains_curves, select_columns
from fsfir.inputs.sample import align_offset
from fsfir.utils.arrays import Array
from fsfir.utils.frames import to_pandas


class NewData(NamedTuple):
    curves: AnyCurves
    covariates: Array | None  # encoded
    offset: Array | None


def as_new_data(
    estimator: BaseEstimator,
    X: CurvesLike,
    covariates: CovariatesLike,
    coding: CovariateCoding | None,
    grid: ArrayLike | None = None,
    *,
    fitted_space: Space | None = None,
    offset: ArrayLike | None = None,
    requires_covariates: bool = True,
) -> NewData:
    """Validate and align new rows for a fitted `estimator`.

    `fitted_space` is the space of its training curves. If it was fitted by a formula, `X` may be a
    table like the formula's data, which then supplies the covariates and the offset. Without
    `requires_covariates`, both are None if they are absent.
    """
    formula: ModelFormula | None = getattr(estimator, "formula_", None)
    columns = None
    if formula is not None and hasattr(X, "columns"):
        X = to_pandas(X)
    if formula is not None and _is_formula_table(X, formula):
        columns = as_columns(X)
        X = formula.select_curves(columns)
    row_inputs = {"covariates": covariates, "offset": offset}
    curves, row_inputs = as_aligned_curves(X, row_inputs, grid, fitted_space=fitted_space)
    covariates = row_inputs["covariates"]
    offset = row_inputs["offset"]
    check_features(estimator, X, curves, reset=False, fitted_space=fitted_space)
    alignment = RowAlignment(len(curves), curves.labels)

    if formula is not None and columns is not None:
        if covariates is None and coding is not None:
            covariates = _select_available(columns, coding.columns, requires_covariates)
        if offset is None and formula.offsets:
            sources = _select_available(columns, formula.offset_columns, requires_covariates)
            if sources is not None:
                offset = formula.compute_offset(align_covariates(sources, alignment))
    design = None
    if covariates is not None or requires_covariates:
        design = encode_new_covariates(covariates, coding, alignment)
    return NewData(curves, design, align_offset(offset, alignment))


def encode_new_covariates(
    covariates: CovariatesLike, coding: CovariateCoding | None, alignment: RowAlignment
) -> Array | None:
    if coding is None:
        if covariates is not None:
            raise ValueError("The fit had no covariates, so none can be given now.")
        return None
    if covariates is None:
        raise ValueError(f"The fit had the covariates {coding.columns}. Pass covariates= here too.")
    return coding.encode(align_covariates(covariates, alignment, coding.columns))


def _is_formula_table(X: Any, formula: ModelFormula) -> bool:
    """Distinguish a table of curves and covariates from a frame that holds one set of curves."""
    if isinstance(X, Mapping):
        return True
    if not isinstance(X, pd.DataFrame):
        return False
    other_columns = (column for _, column in X.select_dtypes(exclude="number").items())
    return X.columns.isin(formula.curve_columns).any() or any(map(contains_curves, other_columns))


def _select_available(
    columns: dict[Any, Any], names: list[Any], is_required: bool
) -> dict[Any, Any] | None:
    if is_required or all(name in columns for name in names):
        return select_columns(columns, names)
    return None
