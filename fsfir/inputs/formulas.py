"""Parsing of a model formula into the arguments of an estimator's ``fit``."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor

from fsfir.curves.conversion import as_curves
from fsfir.inputs.alignment import RowAlignment
from fsfir.inputs.covariates import CodedCovariates, align_covariates
from fsfir.inputs.expression_parser import SPECIAL_FUNCTIONS, ExpressionParser
from fsfir.inputs.expressions import (
    Call,
    Column,
    Expression,
    evaluate_expression,
    iterate_nodes,
    list_columns,
    require_rowwise,
)
from fsfir.inputs.formula_data import ModelFormula, as_columns, contains_curves, select_columns
from fsfir.inputs.formula_terms import fit_formula_coding, is_call_of
from fsfir.inputs.survival import make_survival_response
from fsfir.utils.validation import as_weights


@dataclass
class ParsedFormula:
    responses: list[str]  # keys of `expressions`
    terms: list[list[str]]  # the right side; the keys of `expressions` that interact in each term
    expressions: dict[str, Expression]


def build_fit_arguments(
    text: str, data: Any, groups: Any, sample_weight: Any, namespace: Mapping[str, Any]
) -> tuple[ModelFormula, dict[str, Any]]:
    """Return what the fit keeps of the formula, and the keyword arguments of ``fit``."""
    columns = as_columns(data)
    row_options = {"groups": groups, "sample_weight": sample_weight}
    reserved_columns = [value for value in row_options.values() if isinstance(value, str)]
    parsed = parse_formula(text, list(columns), reserved_columns, namespace)
    curve_columns = {name for name, column in columns.items() if contains_curves(column)}
    formula, covariate_terms = _classify_terms(text, parsed, curve_columns)

    X = formula.select_curves(columns)
    curves = as_curves(X)
    alignment = RowAlignment(len(curves), curves.labels)
    used_columns = list_columns(*parsed.expressions.values())
    scalar_columns = [name for name in used_columns if name not in curve_columns]
    frame = align_covariates(select_columns(columns, scalar_columns), alignment)
    arguments = {"X": X, "y": _evaluate_response(parsed, frame, columns)}
    for option, value in row_options.items():
        if value is not None:
            values = _resolve_row_option(option, value, columns, data)
            arguments[option] = alignment.align_vector(values, option)
    if covariate_terms:
        weights = as_weights(arguments.get("sample_weight"), len(frame))
        coding = fit_formula_coding(covariate_terms, parsed.expressions, frame, weights)
        arguments["covariates"] = CodedCovariates(coding, coding.encode(frame))
    if formula.offsets:
        arguments["offset"] = formula.compute_offset(frame)
        for name, expression in formula.offsets.items():
            require_rowwise(expression, frame, name)
    return formula, arguments


def parse_formula(
    text: str, columns: list[Hashable], reserved_columns: list[Any], namespace: Mapping[str, Any]
) -> ParsedFormula:
    """Expand the formula's operators with formulaic. A dot excludes `reserved_columns`."""
    if not isinstance(text, str):
        raise TypeError(f"formula must be a string such as 'y ~ curve + age', not {text!r}.")
    dot_columns = [str(name) for name in columns if name not in reserved_columns]
    try:
        sides: Any = Formula(text, _context={"__formulaic_variables_available__": dot_columns})
    except (FormulaicError, SyntaxError) as error:
        cause = str(error).partition("\n")[0]
        hint = " Pass clusters as groups=." if "`|`" in cause else ""
        raise ValueError(f"formula {text!r} cannot be parsed: {cause}{hint}") from None
    if not hasattr(sides, "lhs") or not len(sides.lhs):
        raise ValueError(f"formula {text!r} has no response. Write it as 'y ~ curve + age'.")
    if isinstance(sides.lhs, tuple) or isinstance(sides.rhs, tuple):
        raise ValueError(
            f"formula {text!r} has parts separated by '|'. Pass clusters as groups= instead."
        )
    if any(len(term.factors) > 1 for term in sides.lhs):
        raise ValueError(f"formula {text!r} has an interaction as its response. Use I(a * b).")
    terms = [term for term in sides.rhs if term != "1"]
    if len(terms) == len(sides.rhs):
        raise ValueError(f"formula {text!r} removes the intercept, which every link includes.")

    parser = ExpressionParser(columns, namespace)
    factors = {factor.expr: factor for term in (*sides.lhs, *terms) for factor in term.factors}
    expressions = {name: _parse_factor(factor, parser) for name, factor in factors.items()}
    responses = [term.factors[0].expr for term in sides.lhs]
    response_columns = list_columns(*(expressions[name] for name in responses))
    if "." in text and not set(response_columns) <= set(reserved_columns):
        # Formulaic's dot would include a response column that is named like a transform.
        return parse_formula(text, columns, [*reserved_columns, *response_columns], namespace)
    term_factors = [[factor.expr for factor in term.factors] for term in terms]
    return ParsedFormula(responses, term_factors, expressions)


def _parse_factor(factor: Factor, parser: ExpressionParser) -> Expression:
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return parser.get_column(factor.expr)
    try:
        expression = parser.parse_text(factor.expr)
    except (AttributeError, SyntaxError, TypeError) as error:
        raise ValueError(f"The term {factor.expr!r} cannot be evaluated: {error}") from error
    if not list_columns(expression):
        raise ValueError(f"The term {factor.expr!r} refers to no column of data.")
    _, *inner_nodes = iterate_nodes(expression)
    for function in SPECIAL_FUNCTIONS:
        if any(is_call_of(node, function) for node in inner_nodes):
            raise ValueError(f"In the term {factor.expr!r}, {function}(...) must be outermost.")
    return expression


def _classify_terms(
    text: str, parsed: ParsedFormula, curve_columns: set[Hashable]
) -> tuple[ModelFormula, list[list[str]]]:
    """Split the right side into the curves and offsets, and the terms of the covariates."""
    for name, expression in parsed.expressions.items():
        if isinstance(expression, Call) and curve_columns & set(list_columns(expression)):
            raise ValueError(
                f"The term {name!r} transforms a curve, which a formula cannot do. "
                "Store the transformed curves as a column of data."
            )
    formula = ModelFormula(text, [], {})
    covariate_terms = []
    for term in parsed.terms:
        term_name = ":".join(term)
        expressions = [parsed.expressions[name] for name in term]
        is_curve = not curve_columns.isdisjoint(list_columns(*expressions))
        is_offset = any(is_call_of(expression, "offset") for expression in expressions)
        if term_name in parsed.responses or any(is_call_of(e, "Surv") for e in expressions):
            raise ValueError(f"formula {text!r} has the response {term_name!r} on its right side.")
        if (is_curve or is_offset) and len(term) > 1:
            role = "a curve" if is_curve else "an offset"
            raise ValueError(
                f"The term {term_name!r} is an interaction with {role}. Only covariates interact."
            )
        if is_curve:
            formula.curve_columns.extend(list_columns(*expressions))
        elif is_call_of(expressions[0], "offset"):
            (formula.offsets[term_name],) = _get_arguments(term_name, expressions[0], ["values"])
        else:
            covariate_terms.append(term)
    if not formula.curve_columns:
        hint = (
            f"The columns of data that hold curves are {sorted(map(str, curve_columns))}."
            if curve_columns
            else "No column of data holds curves. Add one, as in data['curve'] = fdatagrid."
        )
        raise ValueError(f"formula {text!r} names no curve on its right side. {hint}")
    return formula, covariate_terms


def _get_arguments(name: str, call: Call, parameters: list[str]) -> list[Expression]:
    """Bind the positional and keyword arguments of `call` to `parameters`."""
    arguments = dict(zip(parameters, call.arguments, strict=False)) | call.keywords
    argument_count = len(call.arguments) + len(call.keywords)
    if set(arguments) != set(parameters) or argument_count != len(parameters):
        raise ValueError(
            f"The term {name!r} must have the form {call.function}({', '.join(parameters)})."
        )
    return [arguments[parameter] for parameter in parameters]


def _evaluate_response(
    parsed: ParsedFormula, frame: pd.DataFrame, columns: dict[Hashable, Any]
) -> Any:
    responses = {}
    for name in parsed.responses:
        expression = parsed.expressions[name]
        if is_call_of(expression, "offset"):
            raise ValueError(f"The term {name!r} belongs on the right side of the formula.")
        if isinstance(expression, Column) and expression.name not in frame:
            responses[name] = columns[expression.name]  # curves, or a matrix
        elif is_call_of(expression, "Surv"):
            time, event = (
                _evaluate_column(argument, frame, name)
                for argument in _get_arguments(name, expression, ["time", "event"])
            )
            responses[name] = make_survival_response(time, event)
        elif is_call_of(expression, "C"):
            (argument,) = _get_arguments(name, expression, ["data"])
            responses[name] = _evaluate_column(argument, frame, name).astype("category")
        else:
            responses[name] = _evaluate_column(expression, frame, name)
    if len(responses) == 1:
        return responses[parsed.responses[0]]
    if not all(isinstance(response, pd.Series) for response in responses.values()):
        raise ValueError(f"The responses {parsed.responses} must all be numeric columns.")
    return pd.concat(responses, axis=1)


def _evaluate_column(expression: Expression, frame: pd.DataFrame, name: str) -> pd.Series:
    values = evaluate_expression(expression, frame, name)
    if values.ndim > 1:
        raise ValueError(f"The response {name!r} must have one value for each row.")
    return pd.Series(getattr(values, "array", values), frame.index, name=name)


def _resolve_row_option(option: str, value: Any, columns: dict[Hashable, Any], data: Any) -> Any:
    """Return the values of ``groups`` or ``sample_weight``, with the labels of `columns`."""
    if isinstance(value, str):
        if value not in columns:
            raise ValueError(f"{option}={value!r} is not a column of data.")
        return columns[value]
    if isinstance(data, pd.DataFrame):  # a Series is aligned to the index, not to `sample_names`
        aligned = RowAlignment(len(data), data.index).align_vector(value, option)
        return aligned.to_numpy() if isinstance(aligned, pd.Series) else aligned
    return value
