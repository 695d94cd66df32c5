"""Conversion of the Python expressions in a formula to `Expression` trees."""

import ast
import builtins
import operator
from collections.abc import Callable, Collection, Hashable, Mapping
from difflib import get_close_matches
from types import ModuleType
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from fsfir.inputs.expressions import Call, Column, Expression, get_storable_functions

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "I",
    ast.BitAnd: "logical_and",
    ast.BitOr: "logical_or",
    ast.Invert: "logical_not",
    ast.Not: "logical_not",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
# Names that give a term its role. `fsfir.inputs.formulas` interprets and removes them.
SPECIAL_FUNCTIONS = ("C", "Surv", "offset")
# Names that R users expect, in addition to formulaic's.
_R_NAMES = {"abs": np.absolute, "sqrt": np.sqrt, "sin": np.sin, "cos": np.cos, "pi": np.pi}

# hashed returns codes that only formulaic's own encoder understands, and lag is not rowwise.
_TRANSFORMS = {name: value for name, value in TRANSFORMS.items() if name not in ("hashed", "lag")}
_REPLACEMENTS = {
    "factor": "C(column)",
    "strata": "C(column), which gives proportional hazards among its levels",
    "cbind": "y1 + y2 ~ ... for several responses",
    "s": "the plain column, whose effect is smooth where the data call for it, or cr(column, df=4)",
    "ns": "cr(column, df=4)",
}


class ExpressionParser:
    """Resolves a name to a column of the data, or else to an object of the caller's namespace.

    Calls and attributes that refer to no column, such as ``np.pi``, become constants at once.
    """

    def __init__(self, columns: Collection[Hashable], namespace: Mapping[str, Any]) -> None:
        self.columns = columns
        self.namespace = {**vars(builtins), **_R_NAMES, **_TRANSFORMS, **namespace}
        self._quoted_names: dict[str, str] = {}
        self._text = ""

    def parse_text(self, text: str) -> Expression:
        self._text = text
        self._quoted_names = {}
        source = sanitize_variable_names(text, {}, self._quoted_names, template="_quoted_{}")
        return self._convert_node(ast.parse(source, mode="eval").body)

    def get_column(self, name: Hashable) -> Column:
        if name in self.columns:
            return Column(name)
        names = [str(column) for column in self.columns]
        message = f"formula names the column {name!r}, which is not in data."
        if matches := get_close_matches(str(name), names, n=1):
            raise ValueError(f"{message} The closest is {matches[0]!r}.")
        raise ValueError(f"{message} Its columns include {names[:10]}.")

    def _convert_node(self, node: ast.expr, is_parameter: bool = False) -> Expression:
        """Convert `node`. `is_parameter` allows an array from the namespace, such as knots."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._resolve_name(self._quoted_names.get(name, name), is_parameter)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return Call(_OPERATORS[type(op)], [self._convert_node(operand)])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in _OPERATORS
            ):
                operands = [self._convert_node(left), self._convert_node(right)]
                return Call(_OPERATORS[type(op)], operands)
            case ast.List(items) | ast.Tuple(items):
                values = [self._convert_node(item, is_parameter) for item in items]
                return _apply_function(_make_list, values, {})
            case ast.Attribute() if ast.unparse(node) in self.columns:  # a name such as Sepal.Width
                return Column(ast.unparse(node))
            case ast.Attribute(owner, attribute):
                return _apply_function(getattr, [self._convert_owner(owner), attribute], {})
            case ast.Call(ast.Name("Q"), [ast.Constant(name)]):
                return self.get_column(name)
            case ast.Call(callee, arguments, keywords) if all(item.arg for item in keywords):
                return self._convert_call(callee, arguments, keywords)
            case ast.BinOp(_, ast.BitXor(), _):
                raise ValueError(f"The term {self._text!r} uses ^. Write a power with **.")
        raise ValueError(
            f"The term {self._text!r} has syntax that formulas do not support: "
            f"{ast.unparse(node)!r}. Compute it as a column of data."
        )

    def _convert_call(
        self, callee: ast.expr, argument_nodes: list[ast.expr], keyword_nodes: list[ast.keyword]
    ) -> Expression:
        arguments = [self._convert_node(node) for node in argument_nodes]
        keywords = {str(node.arg): self._convert_node(node.value, True) for node in keyword_nodes}
        if not isinstance(callee, ast.Name):
            function = self._convert_node(callee)
        elif callee.id in SPECIAL_FUNCTIONS:
            return Call(callee.id, arguments, keywords)
        else:  # a variable such as `scale = 2` must not hide the transform
            candidates = (names.get(callee.id) for names in (self.namespace, _TRANSFORMS, _R_NAMES))
            function = next(filter(callable, candidates), None)
        if isinstance(function, Call):  # a method of a column
            return Call(operator.call, [function, *arguments], keywords)
        if not callable(function):
            name = ast.unparse(callee)
            hint = f" Use {_REPLACEMENTS[name]}." if name in _REPLACEMENTS else ""
            raise ValueError(
                f"The term {self._text!r} calls {name}, which is not a function.{hint}"
            )
        return _apply_function(function, arguments, keywords)

    def _convert_owner(self, node: ast.expr) -> Expression:
        """Convert the owner of an attribute, which may be a module such as ``np``."""
        if isinstance(node, ast.Name) and node.id not in self.columns:
            owner = self.namespace.get(node.id)
            if isinstance(owner, ModuleType | type):
                return owner
        return self._convert_node(node)

    def _resolve_name(self, name: str, is_parameter: bool) -> Expression:
        if name not in self.columns and name in self.namespace:
            value = self.namespace[name]
            is_contrast = getattr(value, "__module__", "") == "formulaic.transforms.contrasts"
            is_cast = name in ("bool", "float", "int", "str")  # as in astype(float)
            # Any other object would stay fixed at its training values when the data change.
            if is_parameter or is_contrast or np.isscalar(value) or is_cast:
                return value
        return self.get_column(name)


def _make_list(*items: Any) -> list[Any]:
    return list(items)


def _apply_function(
    function: Callable[..., Any], arguments: list[Expression], keywords: dict[str, Expression]
) -> Expression:
    """Build the call, by the function's stored name if it has one, or evaluate a constant."""
    operands = (*arguments, *keywords.values())
    if not any(isinstance(operand, Column | Call) for operand in operands):
        return function(*arguments, **keywords)
    names = (name for name, storable in get_storable_functions().items() if storable is function)
    return Call(next(names, function), arguments, keywords)
