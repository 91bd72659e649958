"""Python expressions in a config, which the Zoo would evaluate. Here they are only parsed."""

import ast
import warnings
from contextlib import suppress
from typing import Any

from rollick.base import yaml_text
from rollick.workflows.convert.reader import Unresolved

_LONGEST = 4000


def parsed(value: Any) -> Any:
    """`dict(...)` and literals as values, and a dotted name as text. Any other expression is `Unresolved`."""
    if not isinstance(value, str):
        return value
    if len(value) <= _LONGEST:
        # The parser warns of invalid escapes in strings.
        with suppress(SyntaxError, ValueError, RecursionError, MemoryError), warnings.catch_warnings(action="ignore"):
            return _value(ast.parse(value.strip(), mode="eval").body, 0)
    return Unresolved(value)


def _value(node: ast.expr, depth: int) -> Any:
    if depth > yaml_text.MAX_DEPTH:
        raise ValueError
    match node:
        case ast.Constant(value=None | bool() | int() | float() | str() as constant):
            return constant
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as size)):
            return -size
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, depth + 1) for item in items]
        case ast.Call(func=ast.Name(id="dict"), args=[], keywords=pairs) if all(pair.arg for pair in pairs):
            return {pair.arg: _value(pair.value, depth + 1) for pair in pairs}
        case ast.Dict(keys=keys, values=items) if all(isinstance(key, ast.Constant) for key in keys):
            names = [str(_value(key, depth + 1)) for key in keys if key]
            return {name: _value(item, depth + 1) for name, item in zip(names, items, strict=True)}
    text = ast.unparse(node)
    return text if all(word.isidentifier() for word in text.split(".")) else Unresolved(text)
