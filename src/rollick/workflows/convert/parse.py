"""Parsers for the values in another tool's config. Each returns the value, or raises a ValueError that says why not."""

import ast
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from rollick.base import yaml_text

Value = TypeVar("Value")
Parser = Callable[[Any], Value]

# Well inside a float's range, so that no product or quotient of a few values overflows.
_LARGEST = 1e18
_SMALLEST = 1e-30
_LONGEST_EXPRESSION = 4000


class Unresolved(str):
    """A reference or an expression whose value cannot be worked out from the file."""


def is_null(value: Any) -> bool:
    return value is None or value == "None"


def number(value: Any) -> float:
    """These tools read 5e-4 as a string and then convert it, so they also accept numbers in quotes."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    if type(value) not in (int, float):
        raise ValueError("should be a number")
    if not (value == 0 or _SMALLEST <= abs(value) <= _LARGEST):
        raise ValueError(f"should be 0, or from {_SMALLEST:g} to {_LARGEST:g} in size")
    return value  # type: ignore[no-any-return]


def _within(holds: Callable[[float], bool], rule: str) -> Parser[float]:
    def parser(value: Any) -> float:
        if not holds(found := number(value)):
            raise ValueError(f"should be {rule}")
        return found

    return parser


positive = _within(lambda value: value > 0, "above 0")
nonnegative = _within(lambda value: value >= 0, "0 or more")
fraction = _within(lambda value: 0 <= value <= 1, "from 0 to 1")
positive_fraction = _within(lambda value: 0 < value <= 1, "above 0 and at most 1")


def whole(value: Any) -> int:
    if (found := nonnegative(value)) != int(found):
        raise ValueError("should be a whole number")
    return int(found)


def count(value: Any) -> int:
    return whole(positive(value))


def period(value: Any) -> int | None:
    """A period of 0 means never."""
    return whole(value) or None


def optional(parser: Parser[Value], *unset: Any) -> Parser[Value | None]:
    """Gives None for null, and for the tool's other ways to leave the key unset."""
    return lambda value: None if is_null(value) or value in unset else parser(value)


positive_or_null = optional(positive)
count_or_unset = optional(count, -1, "-1", "auto")
seed = optional(whole, -1, "-1")
target_entropy = optional(number, "auto")


def flag(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("should be true or false")
    return bool(value)


def text(value: Any) -> str:
    if type(value) not in (str, int, float) or value == "":
        raise ValueError("should be text")
    return str(value)


def widths(value: Any) -> list[int]:
    if isinstance(value, list):
        with suppress(ValueError):
            return [count(width) for width in value]
    raise ValueError("should be a list of widths, as in [64, 64]")


def section(value: Any) -> dict[str, Any]:
    if is_null(value):
        return {}
    if not (isinstance(value, dict) and all(isinstance(name, str) for name in value)):
        raise ValueError("should be a section of keys")
    return dict(value)


def one_of(meanings: Mapping[Any, Value]) -> Parser[Value]:
    def parser(value: Any) -> Value:
        word = "None" if value is None else value
        if isinstance(word, dict | list) or word not in meanings:
            raise ValueError(f"converts only if it is {' or '.join(map(str, meanings))}")
        return meanings[word]

    return parser


def words(*allowed: str) -> Parser[str]:
    return one_of({word: word for word in allowed})


def expression(value: Any) -> Any:
    """Parses Python without evaluating it. `dict(...)` and literals become values, and a dotted name becomes text."""
    if not isinstance(value, str):
        return value
    if len(value) <= _LONGEST_EXPRESSION:
        # The parser warns of invalid escapes in strings.
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
            return _literal(ast.parse(value.strip(), mode="eval").body, 0)
    return Unresolved(value)


def _literal(node: ast.expr, depth: int) -> Any:
    if depth > yaml_text.MAX_DEPTH:
        raise ValueError
    match node:
        case ast.Constant(value=None | bool() | int() | float() | str() as constant):
            return constant
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as size)):
            return -size
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_literal(item, depth + 1) for item in items]
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=pairs) if all(pair.arg for pair in pairs):
            return {pair.arg: _literal(pair.value, depth + 1) for pair in pairs}
        case ast.Dict(keys=keys, values=items) if all(isinstance(key, ast.Constant) for key in keys):
            names = [str(_literal(key, depth + 1)) for key in keys if key]
            return {name: _literal(item, depth + 1) for name, item in zip(names, items, strict=True)}
    code = ast.unparse(node)
    return code if all(word.isidentifier() for word in code.split(".")) else Unresolved(code)
