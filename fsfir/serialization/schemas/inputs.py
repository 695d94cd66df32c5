"""The schemas of the response, the covariate coding, the formula and the row alignment."""

from collections.abc import Hashable, Mapping
from itertools import islice

import numpy as np
import pandas as pd

from fsfir.inputs.alignment import RowAlignment
from fsfir.inputs.covariates import CovariateCoding, count_columns, list_main_effects
from fsfir.inputs.expressions import (
    STORABLE_FUNCTIONS,
    Call,
    Column,
    Expression,
    is_storable,
    iterate_nodes,
)
from fsfir.inputs.formula_data import ModelFormula
from fsfir.inputs.responses import FAMILIES, FAMILIES_BY_KIND, Response
from fsfir.inputs.variables import Term, Variable
from fsfir.serialization.schema import RecordSchema
from fsfir.serialization.schemas.curves import SPACE, are_valid_indices
from fsfir.utils.validation import get_memory_limit

# Records can share operands, so without a bound a small file could describe an exponential tree.
MAX_EXPRESSION_NODES = 250


def _is_response_consistent(response: Response) -> bool:
    width = response.values.shape[1]
    if response.family not in FAMILIES_BY_KIND[response.kind]:
        return False
    if response.kind == "classes":
        return response.classes is not None and are_valid_indices(
            response.values, len(response.classes)
        )
    if response.kind == "curve":
        return response.space is not None and response.space.width == width
    if response.kind == "survival" and width != 2:
        return False
    return len(response.names) == width and response.classes is None and response.space is None


def _require_storable(expressions: Mapping[Hashable, Expression]) -> dict[str, object]:
    """Raise an error that names the first term that is not storable; derive no attribute."""
    for name, expression in expressions.items():
        if not is_storable(expression):
            raise TypeError(
                f"The term {name!r} cannot be saved: a model file holds no code, so a formula may "
                "use only the functions that the manual lists under 'Saving a formula'. Compute "
                "the term as a column of data, and fit again."
            )
    return {}


def _is_call_bounded(call: Call) -> bool:
    nodes = islice(iterate_nodes(call), MAX_EXPRESSION_NODES + 1)
    return len(list(nodes)) <= MAX_EXPRESSION_NODES


def _is_variable_consistent(variable: Variable) -> bool:
    if variable.levels is None:
        return variable.contrasts is None and variable.width > 0
    if variable.contrasts is not None and len(variable.contrasts) != len(variable.levels):
        return False
    return len(variable.levels) > 0 and variable.levels.is_unique


def _is_term_consistent(term: Term) -> bool:
    return bool(term.products) and all(
        factors and all(list(map(type, factor)) == [int, bool] for factor in factors)
        for factors in term.products
    )


def _is_coding_consistent(coding: CovariateCoding) -> bool:
    indices = {index for term in coding.terms for factors in term.products for index, _ in factors}
    return (
        bool(indices)
        and max(indices) < len(coding.variables)
        and sum(count_columns(term, coding.variables) for term in coding.terms)
        == len(coding.centers)
    )


def _build_main_effects_coding(
    columns: list[Hashable],
    levels: dict[Hashable, pd.Index],
    scalings: dict[Hashable, tuple[float, float]],
) -> CovariateCoding:
    if set(columns) != {*levels, *scalings}:
        raise ValueError("the columns of a covariate coding disagree with its levels and units")
    variables = [Variable(name, Column(name), levels.get(name)) for name in columns]
    centers, scales = np.transpose(
        [
            scalings.get(variable.name, (0.0, 1.0))
            for variable in variables
            for _ in range(variable.count_columns(is_reduced=True))
        ]
    )
    return CovariateCoding(variables, list_main_effects(variables), centers, scales)


SCHEMAS = [
    RecordSchema(
        "response",
        Response,
        {
            "type:kind": set(FAMILIES_BY_KIND),
            "values": "floats[_,_]",
            "names": ["text"],
            "classes": "any",
            "space": (SPACE, None),
            "family": {"auto", *FAMILIES},
        },
        is_consistent=_is_response_consistent,
        added={3: {"family": "auto"}},
    ),
    # Formats 1 and 2 hold main effects only. No class is written as this record now.
    RecordSchema(
        "covariate coding",
        (),
        {"columns": ["any"], "levels": {"any": "labels"}, "units:scalings": {"any": ["number"]}},
        build=_build_main_effects_coding,
        is_consistent=_is_coding_consistent,
    ),
    RecordSchema("column reference", Column, {"name": "any"}, family="expression"),
    RecordSchema(
        "function call",
        Call,
        {
            "function": set(STORABLE_FUNCTIONS),
            "arguments": ["any"],
            "keywords": {"text": "any"},
            "state": {"text": "any"},
        },
        family="expression",
        is_consistent=_is_call_bounded,
    ),
    RecordSchema(
        "covariate variable",
        Variable,
        {
            "name": "any",
            "expression": "expression",
            "levels": ("labels", None),
            "contrasts": ("table", None),
            "width": "count",
        },
        derive=lambda variable: _require_storable({variable.name: variable.expression}),
        is_consistent=_is_variable_consistent,
    ),
    RecordSchema(
        "covariate term",
        Term,
        {"name": "text", "products": [[[("count", "flag")]]]},
        is_consistent=_is_term_consistent,
    ),
    RecordSchema(
        "covariate design",
        CovariateCoding,
        {
            "variables": ["covariate variable"],
            "terms": ["covariate term"],
            "centers": "floats[k]",
            "scales": "floats[k]",
        },
        family="covariate coding",
        is_consistent=_is_coding_consistent,
    ),
    RecordSchema(
        "model formula",
        ModelFormula,
        {"text": "text", "curve_columns": ["any"], "offsets": {"text": "expression"}},
        derive=lambda formula: _require_storable(formula.offsets),
        is_consistent=lambda formula: formula.curve_columns,
    ),
    RecordSchema(
        "rows",
        RowAlignment,
        {
            "count:n_rows": "count",
            "labels": ("labels", None),
            "kept:kept_rows": ("wholes[_]", None),
        },
        is_consistent=lambda rows: (
            are_valid_indices(rows.kept_rows, rows.n_rows)
            and 8 * rows.n_rows < get_memory_limit()
            and (rows.labels is None or len(rows.labels) == rows.n_rows)
        ),
    ),
]
