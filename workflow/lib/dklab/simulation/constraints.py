"""Inequalities between inputs. An expression is interpreted from its syntax tree, never run."""

import ast
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import reduce
from typing import Any

lazy import numpy as np

from dklab.io.column_names import find_column
from dklab.utils.errors import InputError

__all__ = ["MISSING_LEVEL", "evaluate_constraint", "format_constraints"]

MISSING_LEVEL = ""  # no other category is empty
MAX_EXPRESSION_LENGTH = 500
# Each operator's or function's NumPy ufunc.
ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
}
COMPARISONS = {
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
FUNCTIONS = ("abs", "exp", "log", "sqrt")
REDUCTIONS = {"min": "minimum", "max": "maximum"}


def evaluate_constraint(
    expression: str, values: Mapping[str, np.ndarray], levels: Mapping[str, Sequence[Any]]
) -> np.ndarray:
    """Return whether each row satisfies `expression`. An undefined value, such as log(-1), is NaN.

    Parameters
    ----------
    values : (rows,) for each input; for a categorical one, indices into its `levels`
    """
    try:
        if len(expression) > MAX_EXPRESSION_LENGTH:
            raise InputError(f"It is longer than {MAX_EXPRESSION_LENGTH} characters.")
        with np.errstate(all="ignore"):
            is_satisfied = _Interpreter(values, levels).evaluate_expression(expression)
    except (InputError, SyntaxError, OverflowError, RecursionError) as error:
        cause = f"{error.msg}." if isinstance(error, SyntaxError) else error
        raise InputError(f"The constraint {expression[:80]!r} is invalid: {cause}") from None
    return np.broadcast_to(is_satisfied, next(iter(values.values())).shape)


def format_constraints(expressions: Sequence[str]) -> str:
    """List constraints that no sampled point satisfies."""
    has_equality = any(re.search(r"==\s*[^\s'\"]", expression) for expression in expressions)
    advice = " (for continuous inputs, write a + b == 1 as abs(a + b - 1) < 0.01)"
    return f"{list(expressions)}{advice * has_equality}"


class _Interpreter:
    def __init__(
        self, values: Mapping[str, np.ndarray], levels: Mapping[str, Sequence[Any]]
    ) -> None:
        self._values, self._levels = values, levels
        self._quoted_names: dict[str, str] = {}

    def evaluate_expression(self, expression: str) -> np.ndarray:
        def replace_quoted_name(match: re.Match[str]) -> str:
            self._quoted_names[identifier := f"_quoted_{match.start()}"] = match[1]
            return identifier

        source = re.sub(r"`([^`]*)`", replace_quoted_name, expression).strip()
        return self._evaluate_condition(ast.parse(source, mode="eval").body)

    def _evaluate_condition(self, node: ast.expr) -> np.ndarray:
        match node:
            case ast.BoolOp(operator, operands):
                combine = np.logical_and if isinstance(operator, ast.And) else np.logical_or
                return reduce(combine, map(self._evaluate_condition, operands))
            case ast.UnaryOp(ast.Not(), operand):
                return ~self._evaluate_condition(operand)
            case ast.Compare(left, operators, others) if {*map(type, operators)} <= {*COMPARISONS}:
                parts = map(
                    self._compare_operands, [left, *others], operators, others, strict=False
                )
                return reduce(np.logical_and, parts)
        raise InputError(f"{ast.unparse(node)!r} is not a comparison such as a + b < 1.")

    def _compare_operands(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> np.ndarray:
        compare = getattr(np, COMPARISONS[type(operator)])
        for first, second in ((left, right), (right, left)):
            if (
                isinstance(first, ast.Name)
                and (name := self._resolve_name(first)) in self._levels
                and isinstance(second, ast.Constant)
                and isinstance(second.value, str)
                and isinstance(operator, ast.Eq | ast.NotEq)
            ):
                index = find_column(second.value, self._levels[name], f"value of {name}:")
                return compare(self._values[name], index)
        return compare(self._evaluate_number(left), self._evaluate_number(right))

    def _evaluate_number(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.Constant(str() as text) if re.match(r"\d{4}-\d\d-\d\d", text):
                return _parse_date(text)
            case ast.Name():
                return self._get_numbers(self._resolve_name(node))
            case ast.BinOp(left, operator, right) if type(operator) in ARITHMETIC:
                operands = self._evaluate_number(left), self._evaluate_number(right)
                return getattr(np, ARITHMETIC[type(operator)])(*operands)
            case ast.UnaryOp(operator, operand) if type(operator) in ARITHMETIC:
                return getattr(np, ARITHMETIC[type(operator)])(self._evaluate_number(operand))
            case ast.Call(ast.Name(name), [argument], []) if name in FUNCTIONS:
                return getattr(np, name)(self._evaluate_number(argument))
            case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in REDUCTIONS:
                return reduce(getattr(np, REDUCTIONS[name]), map(self._evaluate_number, arguments))
        raise InputError(
            f"{ast.unparse(node)!r} is not supported. Use numbers, inputs, + - * / // % ** and "
            f"the functions {', '.join([*FUNCTIONS, *REDUCTIONS])}."
        )

    def _resolve_name(self, node: ast.Name) -> str:
        names = list(self._values)
        return names[find_column(self._quoted_names.get(node.id, node.id), names, "input")]

    def _get_numbers(self, name: str) -> np.ndarray:
        if name not in self._levels:
            return self._values[name]
        try:
            levels = [np.nan if each == MISSING_LEVEL else each for each in self._levels[name]]
            numbers = np.array([*levels, np.nan], float)
        except ValueError:
            example = f"{name} == {str(self._levels[name][0])!r}"
            raise InputError(f"{name} is a category; compare it as in {example}.") from None
        return numbers[np.nan_to_num(self._values[name], nan=-1).astype(int)]


def _parse_date(text: str) -> float:
    """Return the days since 1970, which are the values of a date column."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is not a date such as '2024-01-31'.") from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400
