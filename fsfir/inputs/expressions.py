"""Expressions of a formula as trees of data, so that a saved model holds no code."""

import operator
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

ROWWISE_TOLERANCE = 1e-9  # Numerical: relative to the largest value of a term.

UFUNCS = (
    *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power", "negative"),
    *("log", "log2", "log10", "log1p", "exp", "exp2", "expm1", "sqrt", "cbrt", "square"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh"),
    *("absolute", "sign", "floor", "ceil", "rint", "minimum", "maximum", "reciprocal"),
    *("logical_and", "logical_or", "logical_not", "logical_xor"),
)
ARRAY_FUNCTIONS = ("where", "clip", "round", "isin")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# All but I learn a state, such as knots, from the training data.
FORMULAIC_TRANSFORMS = ("I", "center", "scale", "standardize", "poly", "bs", "cr", "cc")
STORABLE_FUNCTIONS = UFUNCS + ARRAY_FUNCTIONS + COMPARISONS + FORMULAIC_TRANSFORMS


@cache
def get_storable_functions() -> dict[str, Callable[..., Any]]:
    """Return the only functions that a saved model can call, by their stored names."""
    from formulaic.transforms import TRANSFORMS  # a fit without a formula does not import it

    functions: dict[str, Any] = {name: getattr(np, name) for name in UFUNCS + ARRAY_FUNCTIONS}
    functions |= {name: getattr(operator, name) for name in COMPARISONS}
    return functions | {name: TRANSFORMS[name] for name in FORMULAIC_TRANSFORMS}


@dataclass(frozen=True)
class Column:
    """A reference to a column of the data."""

    name: Hashable


@dataclass(eq=False)
class Call:
    """A function call. `function` is a key of `get_storable_functions`, or else any callable."""

    function: str | Callable[..., Any]
    arguments: list["Expression"]
    keywords: dict[str, "Expression"] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)  # filled by the first evaluation


Expression: TypeAlias = Column | Call | Any  # any other value is a constant


def iterate_nodes(expression: Expression) -> Iterator[Expression]:
    yield expression
    if isinstance(expression, Call):
        for operand in (*expression.arguments, *expression.keywords.values()):
            yield from iterate_nodes(operand)


def list_columns(*expressions: Expression) -> list[Hashable]:
    """List the distinct columns that `expressions` refer to, in order of appearance."""
    nodes = (node for expression in expressions for node in iterate_nodes(expression))
    return list(dict.fromkeys(node.name for node in nodes if isinstance(node, Column)))


def is_storable(expression: Expression) -> bool:
    calls = (node for node in iterate_nodes(expression) if isinstance(node, Call))
    return all(call.function in STORABLE_FUNCTIONS for call in calls)


def evaluate_expression(expression: Expression, frame: pd.DataFrame, name: Hashable) -> Any:
    """Evaluate `expression` on `frame`, to a Series or an array. Errors name the term `name`."""
    if isinstance(expression, Column):
        return frame[expression.name]
    try:
        with np.errstate(all="ignore"):  # callers report the rows that are not finite
            values = _evaluate_node(expression, frame)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"The term {name!r} cannot be evaluated: {error}") from error
    if isinstance(values, dict):  # formulaic returns a spline basis as a dict of columns
        values = np.column_stack(list(values.values()))
    if np.ndim(values) not in (1, 2) or len(values) != len(frame):
        raise ValueError(f"The term {name!r} must have one value for each row.")
    return values if isinstance(values, pd.Series | pd.Categorical) else np.asarray(values)


def require_rowwise(expression: Expression, frame: pd.DataFrame, name: Hashable) -> None:
    """Reject an expression such as ``x - x.mean()``, which new data would evaluate differently.

    Each half of `frame` must give the same values alone as it does in the whole.
    """
    if not isinstance(expression, Call) or len(frame) < 2:
        return
    expected = np.asarray(evaluate_expression(expression, frame, name))
    midpoint = len(frame) // 2
    for rows in (slice(midpoint), slice(midpoint, None)):
        actual = np.asarray(evaluate_expression(expression, frame.iloc[rows], name))
        if actual.shape != expected[rows].shape:
            is_equal = False
        elif actual.dtype.kind == expected.dtype.kind == "f":
            tolerance = ROWWISE_TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
            is_equal = np.allclose(actual, expected[rows], 0, tolerance, equal_nan=True)
        else:
            is_equal = pd.DataFrame(actual, dtype=object).equals(
                pd.DataFrame(expected[rows], dtype=object)
            )
        if not is_equal:
            raise ValueError(
                f"The term {name!r} depends on the other rows, so it would differ for new data. "
                "Use center() or scale(), write its constants as numbers, or make it a column."
            )


def _evaluate_node(node: Expression, frame: pd.DataFrame) -> Any:
    if isinstance(node, Column):
        return frame[node.name]
    if not isinstance(node, Call):
        return node
    arguments = [_evaluate_node(argument, frame) for argument in node.arguments]
    keywords = {key: _evaluate_node(value, frame) for key, value in node.keywords.items()}
    function: Any = node.function
    if isinstance(function, str):
        function = get_storable_functions()[function]
    if node.function in UFUNCS:
        if keywords or len(arguments) != function.nin:  # a further one would be overwritten
            raise TypeError(f"{node.function} takes {function.nin} positional argument(s).")
        arguments = [_as_floats(argument) for argument in arguments]
    if not getattr(function, "__is_stateful_transform__", False):
        return function(*arguments, **keywords)
    if node.function in FORMULAIC_TRANSFORMS:
        arguments[0] = _as_floats(arguments[0])
    result = function(*arguments, **keywords, _state=node.state)
    return getattr(result, "__wrapped__", result)  # formulaic wraps its results in a proxy


def _as_floats(operand: Any) -> Any:
    """Convert numbers to float64, which cannot wrap around as small integers do."""
    if isinstance(operand, pd.Series):
        if operand.dtype.kind in "mM":
            return operand
        return operand.to_numpy(dtype=float, na_value=np.nan)
    return (
        operand if isinstance(operand, pd.Timestamp | pd.Timedelta) else np.asarray(operand, float)
    )
