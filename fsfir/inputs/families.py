"""Conversion of a user's ``y`` to a `Response`, and the choice of its family."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from skfda.representation import FData

from fsfir.curves.conversion import as_curves
from fsfir.curves.fpca_pipeline import FPCAPipeline
from fsfir.inputs import survival
from fsfir.inputs.responses import (
    FAMILIES,
    FAMILIES_BY_KIND,
    ROUNDING_TOLERANCE,
    Response,
    find_constant_columns,
)
from fsfir.utils.arrays import Array, format_row_names
from fsfir.utils.validation import as_real_matrix, require_each, require_finite

# More classes than this, and than half the rows, indicate numbers or identifiers stored as text.
MAX_CLASSES_IN_SMALL_SAMPLE = 20
SINGLE_PRECISION_TOLERANCE = 4 * float(np.finfo(np.float32).eps)  # see ROUNDING_TOLERANCE


def as_response(
    y: Any,
    labels: pd.Index | None = None,
    classes: bool = False,
    family: str = "auto",
    has_offset: bool = False,
) -> Response:
    """Validate `y` and resolve its family, by the rules in docs/formulas.md.

    Parameters
    ----------
    y : array, Series, DataFrame or FData
    labels : Index, optional
        The row labels, for error messages.
    classes : bool, default False
        Treat numbers as classes, as a classifier does.
    family : str, default "auto"
        ``"auto"`` or one of `FAMILIES`.
    has_offset : bool, default False
        Whether the fit has an offset, which makes counts Poisson by default.
    """
    if not isinstance(family, str) or family not in ("auto", *FAMILIES):
        raise ValueError(f"family must be 'auto' or one of {FAMILIES}, not {family!r}.")
    if isinstance(y, FData):
        _require_family(family, "gaussian", "curves")
        response = _convert_curves(y)
    elif survival.is_structured_array(y):
        response = survival.convert_structured_array(y, labels)
        _require_family(family, "cox", "a survival response")
    else:
        response = _convert_table(_as_table(y, labels), labels, classes, family, has_offset)
    if has_offset and response.family == "multinomial":
        raise ValueError(
            f"offset cannot be used with a nominal response of {len(np.unique(response.codes))} "
            "classes, which has a linear predictor for each class. Pass it as a covariate."
        )
    if has_offset and response.family == "gaussian" and not response.is_scalar:
        raise ValueError(
            f"offset needs a response of one column; y has {response.values.shape[1]}. "
            "Subtract the offset from y instead."
        )
    return response


def _require_family(family: str, expected_family: str, content: str) -> None:
    if family not in ("auto", expected_family):
        raise ValueError(
            f"y holds {content}, which needs family={expected_family!r}, not family={family!r}."
        )


def _as_table(y: Any, labels: pd.Index | None) -> Any:
    """Convert to a vector or a matrix of several columns, without missing values."""
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if isinstance(y, pd.CategoricalIndex):
        y = y.array
    if not isinstance(y, pd.Series | pd.DataFrame | pd.Categorical):
        y = np.where(y.mask, np.nan, y.data) if np.ma.isMaskedArray(y) else _as_array(y)
        y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.ndim not in (1, 2):
        raise ValueError(f"y must be a vector or a matrix; its shape is {y.shape}.")
    missing_rows = np.flatnonzero(np.asarray(pd.isna(y)).reshape(len(y), -1).any(axis=1))
    if len(missing_rows):
        raise ValueError(
            f"The response y is missing (NaN) in {format_row_names(missing_rows, labels)}. "
            "Exclude those rows from both X and y."
        )
    return y


def _as_array(y: Any) -> Array:
    values = np.asarray(y)
    # NumPy would turn a NaN among strings into the class "nan".
    return np.array(y, dtype=object) if values.dtype.kind == "U" and isinstance(y, list) else values


def _convert_table(
    y: Any, labels: pd.Index | None, classes: bool, family: str, has_offset: bool
) -> Response:
    if family == "cox":
        return survival.convert_survival_table(y, labels)
    if y.ndim != 1 and (classes or family not in ("auto", "gaussian")):
        expected = "counts" if family == "poisson" else "classes"
        context = "" if family == "auto" else f" for family={family!r}"
        raise ValueError(f"y should be a 1d array of {expected}{context}; its shape is {y.shape}.")
    is_categorical = y.ndim == 1 and _is_categorical(y)
    if classes or family in FAMILIES_BY_KIND["classes"] or (family == "auto" and is_categorical):
        return _convert_classes(y, family, labels)
    if is_categorical and _is_text(y):
        raise ValueError(
            f"family={family!r} needs numbers, but y holds classes such as {next(iter(y))!r}. "
            "Use family='auto', or convert numbers stored as text."
        )

    response = _convert_numbers(y, labels)
    if family == "auto" and survival.resembles_survival_table(response.values):
        raise ValueError(
            f"y is ambiguous: its columns {response.names} are a non-negative column and a 0/1 "
            "column. Pass family='cox' if they are survival times and event indicators, or "
            "family='gaussian' if they are two numeric responses."
        )
    if family == "poisson" or (family == "auto" and has_offset and response.is_scalar):
        values = response.values[:, 0]
        is_count = (values >= 0) & (values == np.rint(values))
        if family == "poisson":
            requirement = "family='poisson' needs y to be non-negative integer counts"
            remedy = "For a rate, pass the counts with offset=np.log(exposure)."
            require_each(is_count, values, requirement, labels, remedy)
        if is_count.all():
            return replace(response, family="poisson")
    return response


def _is_categorical(column: Any) -> bool:
    inferred_type = pd.api.types.infer_dtype(column)
    if inferred_type in ("mixed", "mixed-integer"):
        raise ValueError("The response mixes text and numbers. Make it all one or all the other.")
    if inferred_type in ("datetime64", "datetime", "date"):
        raise TypeError("The response holds dates. Turn them into numbers, such as days.")
    return inferred_type in ("string", "bytes", "boolean", "categorical")


def _is_text(column: Any) -> bool:
    return pd.api.types.infer_dtype(np.asarray(column)) in ("string", "bytes")


def _get_names(y: Any) -> list[str]:
    if isinstance(y, pd.DataFrame):
        return [str(name) for name in y.columns]
    if y.ndim == 2:
        return [f"y{column + 1}" for column in range(y.shape[1])]
    name = getattr(y, "name", None)
    return ["y" if name is None else str(name)]


def _convert_numbers(y: Any, labels: pd.Index | None) -> Response:
    columns = [column for _, column in y.items()] if isinstance(y, pd.DataFrame) else []
    if any(_is_categorical(column) and column.dtype.kind != "b" for column in columns):
        raise ValueError("Several response columns must all be numeric. Give classes alone.")
    values = as_real_matrix(y, "y").copy()
    require_finite(values, "The response y", labels)
    # Standardization would amplify a column of rounding error into noise, so make it constant.
    is_single_precision = np.asarray(y).dtype == np.float32
    tolerance = SINGLE_PRECISION_TOLERANCE if is_single_precision else ROUNDING_TOLERANCE
    is_constant = find_constant_columns(values, tolerance)
    values[:, is_constant] = values[0, is_constant]
    return Response("numeric", values, _get_names(y))


def _convert_classes(y: Any, family: str, labels: pd.Index | None) -> Response:
    is_ordered = isinstance(y.dtype, pd.CategoricalDtype) and bool(y.dtype.ordered)
    if family != "auto" and not _is_categorical(y):
        numbers = as_real_matrix(y, "y")[:, 0]
        is_integer = np.isfinite(numbers) & (numbers == np.rint(numbers))
        require_each(
            is_integer, numbers, f"family={family!r} needs y to be classes or integer codes", labels
        )
    if family == "ordinal" and not is_ordered:
        if _is_text(y):
            raise ValueError(
                f"family='ordinal' needs the order of the classes of y, such as {next(iter(y))!r}. "
                "Pass integer codes, or pd.Categorical(y, categories=[...], ordered=True)."
            )
        y = pd.Series(np.asarray(y), name=_get_names(y)[0])  # order the codes by their values

    codes, classes = pd.factorize(y, sort=True)
    if len(classes) > max(MAX_CLASSES_IN_SMALL_SAMPLE, len(codes) // 2):
        raise ValueError(
            f"The response has {len(classes)} classes in {len(codes)} rows. If it holds numbers "
            "stored as text, or a continuous target, pass it as numbers to a reducer or regressor."
        )
    classes = np.asarray(classes)
    if len(classes) <= 2:  # the three families coincide
        family = "binomial"
    elif family == "binomial":
        raise ValueError(
            f"family='binomial' needs two classes, but y has {len(classes)}, starting with "
            f"{classes[:5].tolist()}. Use family='multinomial' or 'ordinal'."
        )
    elif family == "auto":
        family = "ordinal" if is_ordered else "multinomial"
    return Response("classes", codes[:, None].astype(float), _get_names(y), classes, family=family)


def _convert_curves(y: FData) -> Response:
    if y.dim_domain > 1:
        raise ValueError(f"y holds functions of {y.dim_domain} arguments; a response can have 1.")
    curves = FPCAPipeline.fit(as_curves(y), 1)[1]
    space = curves.space
    values = space.apply_gram_sqrt(np.asarray(curves.values, dtype=float))
    if len(space.parts) > 1:  # components may have different units, so each gets total variance 1
        for columns in space.slices:
            values[:, columns] /= np.sqrt(values[:, columns].var(axis=0).sum())
    return Response("curve", values, [", ".join(space.part_names)], space=space)
