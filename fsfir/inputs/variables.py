"""The variables and terms from which a design matrix is built."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fsfir.inputs.expressions import Expression, evaluate_expression, require_rowwise
from fsfir.utils.arrays import Array, format_row_names
from fsfir.utils.validation import require_finite


@dataclass(eq=False)
class Variable:
    """A covariate or a transformation of covariates: numeric, or a factor if it has `levels`."""

    name: Hashable
    expression: Expression
    levels: pd.Index | None = None  # the first is the reference level
    contrasts: pd.DataFrame | None = None  # levels x columns; None for treatment contrasts
    width: int = 1  # the number of columns of a numeric variable, such as a spline basis

    def count_columns(self, is_reduced: bool) -> int:
        if self.levels is None:
            return self.width
        if is_reduced and self.contrasts is not None:
            return self.contrasts.shape[1]
        return max(1, len(self.levels) - 1) if is_reduced else len(self.levels)

    def list_column_names(self, is_reduced: bool) -> list[str]:
        """List the names of the columns of `encode`."""
        if self.levels is None and self.width == 1:
            return [str(self.name)]
        suffixes: Any
        if self.levels is None:
            suffixes = range(1, self.width + 1)
        elif is_reduced and self.contrasts is not None:
            suffixes = self.contrasts.columns
        else:
            suffixes = self.levels[1:] if is_reduced and len(self.levels) > 1 else self.levels
        return [f"{self.name}[{suffix}]" for suffix in suffixes]

    def evaluate(self, frame: pd.DataFrame) -> Array:
        """Return the (n, `width`) values of a numeric variable, or the (n,) codes of a factor."""
        values = evaluate_expression(self.expression, frame, self.name)
        if self.levels is None:
            return _as_numeric_columns(values, self.name, frame.index)
        codes = self.levels.get_indexer(pd.Index(values, dtype=object, tupleize_cols=False))
        if (codes < 0).any():
            raise ValueError(
                f"The covariate {self.name!r} is missing, or has a level that the fit did not see, "
                f"in {format_row_names(np.flatnonzero(codes < 0), frame.index)}. "
                f"The levels are {self.levels[:10].tolist()}."
            )
        return codes

    def encode(self, values: Array, is_reduced: bool) -> Array:
        """Encode the result of `evaluate`: a factor by contrasts if `is_reduced`, else in full.

        A factor of one level is reduced to a column of zeros, so that it stays in the reports.
        """
        if self.levels is None:
            return values
        if not is_reduced:
            return values[:, None] == np.arange(len(self.levels))
        if self.contrasts is not None:
            return self.contrasts.to_numpy()[values]
        return values[:, None] == np.arange(1, max(2, len(self.levels)))


@dataclass(eq=False)
class Term:
    """A main effect or an interaction: the row-wise Kronecker products of encoded variables.

    Each product lists pairs of the index of a variable and whether it is reduced to contrasts.
    There are several products only where an interaction also spans absent main effects.
    """

    name: str
    products: list[list[tuple[int, bool]]]


def fit_variable(
    name: Hashable,
    expression: Expression,
    frame: pd.DataFrame,
    weights: Array | None,
    is_factor: bool = False,
) -> Variable:
    """Infer the type of a variable: numbers are numeric unless `is_factor`; others are factors."""
    values = evaluate_expression(expression, frame, name)
    require_rowwise(expression, frame, name)
    if values.ndim > 1:
        return Variable(name, expression, width=values.shape[1])
    column = values if isinstance(values, pd.Series) else pd.Series(values)
    if column.dtype.kind in "mM" and not is_factor:
        raise TypeError(f"The covariate {name!r} holds dates. Turn them into numbers.")
    dtype = column.infer_objects().dtype if column.dtype == object else column.dtype
    if dtype.kind in "fiu" and not is_factor:
        return Variable(name, expression)

    codes, distinct_values = pd.factorize(column, sort=True)
    if len(distinct_values) > max(2, len(frame) // 2):
        raise ValueError(
            f"The covariate {name!r} has {len(distinct_values)} levels in {len(frame)} rows. "
            "Exclude identifiers, and convert numbers stored as text."
        )
    levels = pd.Index(list(distinct_values))
    if weights is not None:  # the reference level must have positive weight
        has_zero_weight = ~np.isin(np.arange(len(levels)), codes[weights > 0])
        levels = levels[np.argsort(has_zero_weight, kind="stable")]
    return Variable(name, expression, levels)


def _as_numeric_columns(values: Any, name: Hashable, labels: pd.Index) -> Array:
    """Convert the value of a numeric variable to a finite matrix."""
    if values.dtype.kind in "mM":
        raise TypeError(f"The covariate {name!r} holds dates. Turn them into numbers.")
    try:
        if isinstance(values, pd.Series):
            values = values.to_numpy(dtype=float, na_value=np.nan)
        numbers = np.asarray(values, dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The covariate {name!r} must be numbers: {error}") from None
    require_finite(numbers, f"The covariate {name!r}", labels)
    return numbers[:, None] if numbers.ndim == 1 else numbers
