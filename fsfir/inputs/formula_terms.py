"""The covariate coding of a formula's terms."""

from dataclasses import replace
from typing import Any, TypeGuard

import pandas as pd
from formulaic import ModelSpec
from formulaic.parser.types import Factor
from formulaic.parser.types import Term as ParsedTerm
from formulaic.transforms.contrasts import Contrasts, TreatmentContrasts
from formulaic.utils.sentinels import UNSET

from fsfir.inputs.covariates import CovariateCoding
from fsfir.inputs.expressions import Call, Expression
from fsfir.inputs.variables import Term, Variable, fit_variable
from fsfir.utils.arrays import Array


def fit_formula_coding(
    terms: list[list[str]],
    expressions: dict[str, Expression],
    frame: pd.DataFrame,
    weights: Array | None,
) -> CovariateCoding:
    """Fit the coding of `terms`, each a list of the keys of `expressions` that interact in it."""
    names = list(dict.fromkeys(name for term in terms for name in term))
    variables = [_fit_formula_variable(name, expressions[name], frame, weights) for name in names]
    index_lists = [[names.index(name) for name in term] for term in terms]
    products = _find_full_rank_products(index_lists, variables)
    coded_terms = [
        Term(":".join(term), term_products)
        for term, term_products in zip(terms, products, strict=True)
        if term_products
    ]
    return CovariateCoding.fit_terms(variables, coded_terms, frame)


def is_call_of(expression: Expression, function: str) -> TypeGuard[Call]:
    return isinstance(expression, Call) and expression.function == function


def _find_full_rank_products(
    terms: list[list[int]], variables: list[Variable]
) -> list[list[list[tuple[int, bool]]]]:
    """Let formulaic decide which factors of each term are reduced to contrasts.

    That depends only on which variables are factors, so two rows of placeholders suffice.
    """
    placeholders = pd.DataFrame(
        {
            f"x{index}": [0.0, 1.0] if variable.levels is None else pd.Categorical([0, 1])
            for index, variable in enumerate(variables)
        }
    )
    intercept = ParsedTerm([Factor("1", eval_method="literal")])
    parsed_terms = [
        ParsedTerm([Factor(f"x{index}", eval_method="lookup") for index in term]) for term in terms
    ]
    matrix: Any = ModelSpec.from_spec([intercept, *parsed_terms]).get_model_matrix(placeholders)
    return [
        [
            [(int(factor.factor.expr[1:]), bool(factor.reduced)) for factor in scoped_term.factors]
            for scoped_term in structure.scoped_terms
        ]
        for structure in matrix.model_spec.structure[1:]
    ]


def _fit_formula_variable(
    name: str, expression: Expression, frame: pd.DataFrame, weights: Array | None
) -> Variable:
    if not is_call_of(expression, "C"):
        return fit_variable(name, expression, frame, weights)
    try:
        data, contrasts, levels = _bind_factor_arguments(
            *expression.arguments, **expression.keywords
        )
    except TypeError:
        raise ValueError(
            f"The term {name!r} must have the form C(column, contrasts=None, levels=None)."
        ) from None
    variable = fit_variable(name, data, frame, weights, is_factor=True)
    if levels is not None:
        variable = replace(variable, levels=pd.Index(list(dict.fromkeys(levels))))
    return variable if contrasts is None else _apply_contrasts(variable, contrasts)


def _bind_factor_arguments(
    data: Expression, contrasts: Any = None, *, levels: Any = None
) -> tuple[Expression, Any, list[Any] | None]:
    return data, contrasts, None if levels is None else list(levels)


def _apply_contrasts(variable: Variable, contrasts: Any) -> Variable:
    if isinstance(contrasts, type):
        contrasts = contrasts()
    if not isinstance(contrasts, Contrasts) or variable.levels is None:
        raise ValueError(
            f"The contrasts of the term {variable.name!r} must be formulaic's, such as "
            f"Treatment('level') or Sum, not {contrasts!r}."
        )
    levels = variable.levels.tolist()
    if type(contrasts) is not TreatmentContrasts:
        matrix = contrasts.get_coding_matrix(levels, reduced_rank=True)
        return replace(variable, contrasts=pd.DataFrame(matrix, dtype=float))
    if contrasts.base is UNSET:
        return variable
    if contrasts.base not in levels:
        raise ValueError(
            f"The reference level {contrasts.base!r} of the term {variable.name!r} is not among "
            f"its levels {levels[:10]}."
        )
    levels.insert(0, levels.pop(levels.index(contrasts.base)))
    return replace(variable, levels=pd.Index(levels))
