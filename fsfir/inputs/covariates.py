"""Scalar covariates as a numeric design matrix."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, pairwise, product
from math import prod
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fsfir.inputs.alignment import RowAlignment
from fsfir.inputs.expressions import Column, list_columns
from fsfir.inputs.variables import Term, Variable, fit_variable
from fsfir.utils.arrays import Array
from fsfir.utils.caching import cached_attribute
from fsfir.utils.validation import require_memory

CovariatesLike: TypeAlias = pd.DataFrame | dict[Hashable, ArrayLike] | ArrayLike | None


@dataclass(eq=False)
class CovariateCoding:
    """The map from a frame of covariates to a design matrix without an intercept.

    An encoded column that involves a numeric variable is standardized, after any product is taken.
    A column of indicators or contrasts alone is not.
    """

    variables: list[Variable]
    terms: list[Term]
    centers: Array  # of each encoded column
    scales: Array

    @classmethod
    def fit(cls, frame: pd.DataFrame, weights: Array | None) -> "CovariateCoding":
        """Fit the coding that has a main effect for each column of `frame`."""
        if not frame.shape[1] or not frame.columns.is_unique:
            raise ValueError("covariates needs at least one column, and no name twice.")
        variables = [fit_variable(name, Column(name), frame, weights) for name in frame.columns]
        return cls.fit_terms(variables, list_main_effects(variables), frame)

    @classmethod
    def fit_terms(
        cls, variables: list[Variable], terms: list[Term], frame: pd.DataFrame
    ) -> "CovariateCoding":
        """Fit the standardization of the given `terms`."""
        coding = cls(variables, terms, np.empty(0), np.empty(0))
        centers = []
        scales = []
        for block, is_numeric in coding._iterate_blocks(frame):
            for column in block.T:
                centers.append(column.mean() if is_numeric else 0.0)
                scales.append((column.std() or 1.0) if is_numeric else 1.0)
        return cls(variables, terms, np.array(centers), np.array(scales))

    @cached_attribute
    def columns(self) -> list[Hashable]:
        """The columns that `encode` needs."""
        return list_columns(*(variable.expression for variable in self.variables))

    @property
    def levels(self) -> dict[Hashable, pd.Index]:
        """The levels of each column that is used, untransformed, as a factor."""
        return {
            variable.expression.name: variable.levels
            for variable in self.variables
            if variable.levels is not None and isinstance(variable.expression, Column)
        }

    @cached_attribute
    def term_columns(self) -> dict[str, slice]:
        """The encoded columns of each term, such as all the indicators of a factor."""
        return {term.name: span for term, span in zip(self.terms, self._term_spans, strict=True)}

    def list_terms(self) -> tuple[list[str], Array]:
        """Return the name of each encoded column, and its standardization factor.

        A coefficient of the encoded column, divided by that factor, is in the covariate's units.
        """
        return [name for term in self.terms for name in self._list_names(term)], self.scales.copy()

    def encode(self, frame: pd.DataFrame) -> Array:
        absent_columns = [name for name in self.columns if name not in frame.columns]
        if absent_columns:
            raise ValueError(f"covariates lacks the columns {absent_columns}, which the fit had.")
        if not frame.columns.is_unique:
            repeated_columns = frame.columns[frame.columns.duplicated()]
            if repeated_columns.isin(self.columns).any():
                raise ValueError(f"covariates has the columns {repeated_columns.tolist()} twice.")
        blocks = [block for block, _ in self._iterate_blocks(frame)]
        design = np.concatenate(blocks, axis=1, dtype=float)
        design -= self.centers
        design /= self.scales
        return np.ascontiguousarray(design)

    def _iterate_blocks(self, frame: pd.DataFrame) -> Iterator[tuple[Array, bool]]:
        """Yield the unstandardized columns of each product, and whether any factor is numeric."""
        require_memory(
            8 * len(frame) * self._term_spans[-1].stop,
            "The design matrix of the covariates",
            "Use factors with fewer levels, or fewer interactions.",
        )
        values = [variable.evaluate(frame) for variable in self.variables]
        for term in self.terms:
            for factors in term.products:
                matrices = [
                    self.variables[index].encode(values[index], is_reduced)
                    for index, is_reduced in factors
                ]
                is_numeric = any(self.variables[index].levels is None for index, _ in factors)
                yield reduce(_multiply_rowwise, matrices), is_numeric

    def _list_names(self, term: Term) -> list[str]:
        return [
            ":".join(names)
            for factors in term.products
            for names in product(
                *(self.variables[index].list_column_names(reduced) for index, reduced in factors)
            )
        ]

    @cached_attribute
    def _term_spans(self) -> list[slice]:
        widths = (count_columns(term, self.variables) for term in self.terms)
        return [slice(start, stop) for start, stop in pairwise(accumulate(widths, initial=0))]


@dataclass(eq=False)
class CodedCovariates:
    """Covariates that a formula has already aligned with the curves and encoded."""

    coding: CovariateCoding
    design: Array


def code_covariates(
    covariates: Any, alignment: RowAlignment, weights: Array | None
) -> CodedCovariates:
    if isinstance(covariates, CodedCovariates):
        return covariates
    frame = align_covariates(covariates, alignment)
    coding = CovariateCoding.fit(frame, weights)
    return CodedCovariates(coding, coding.encode(frame))


def list_main_effects(variables: list[Variable]) -> list[Term]:
    return [Term(str(variable.name), [[(index, True)]]) for index, variable in enumerate(variables)]


def count_columns(term: Term, variables: list[Variable]) -> int:
    return sum(
        prod(variables[index].count_columns(is_reduced) for index, is_reduced in factors)
        for factors in term.products
    )


def _multiply_rowwise(left: Array, right: Array) -> Array:
    """Compute the Kronecker product of each row of `left` with the same row of `right`."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), -1)


def align_covariates(
    covariates: Any, alignment: RowAlignment, default_names: list[Hashable] | None = None
) -> pd.DataFrame:
    """Convert `covariates` to a frame in the row order of the curves.

    Columns without names take `default_names`, if the two counts agree.
    """
    if isinstance(covariates, dict):
        columns = {
            name: _drop_index(alignment.align_vector(values, str(name)))
            for name, values in covariates.items()
        }
        return pd.DataFrame(columns, replace(alignment, kept_rows=None).get_row_names())
    aligned = alignment.align_rows(covariates, "covariates")
    if isinstance(aligned, pd.DataFrame):
        return aligned
    if isinstance(aligned, pd.Series):
        frame = aligned.to_frame()
    else:
        frame = pd.DataFrame(aligned).add_prefix("covariate ").infer_objects()
    if default_names is not None and frame.shape[1] == len(default_names):
        return frame.set_axis(default_names, axis=1)
    return frame


def _drop_index(values: Any) -> Any:
    """Return the values of a column without its labels, keeping the order of any categories."""
    if isinstance(getattr(values, "dtype", None), pd.CategoricalDtype):
        return pd.Categorical(values)
    return values.array if isinstance(values, pd.Series) else np.asarray(values)
