"""A hash of all that a kernel's machine code depends on, so that an edit elsewhere recompiles nothing.

Numba's own key covers the kernel's file alone. It would miss a change to a callee or to an imported constant.
"""

import dis
import functools
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types

PACKAGE = Path(__file__).parent.parent
_COMPILER_FILES = ("compiler.py", "link_only.py", "machine_code.py", "simd.py", "functions.py")
_PLAIN = (bool, int, float, complex, str, bytes, np.generic, np.dtype, type(None))


def cache_key(function: Callable[..., Any], signature: Any) -> str:
    """Covers the files of the functions that `function` reaches, their constants, and its arguments' fields."""
    facts = {_file_hash(PACKAGE / "kernels" / name) for name in _COMPILER_FILES}
    facts.update(_dependencies(function, {}))
    facts.update(_field_names(signature))
    return hashlib.sha256("\n".join(sorted(facts)).encode()).hexdigest()[:16]


@functools.cache
def _file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def _folder_hash(folder: Path) -> str:
    return " ".join(_file_hash(path) for path in sorted(folder.glob("*.py")) if path.is_file())


def _dependencies(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    """Lines that change when the code or the data behind `value` does."""
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    elif isinstance(value, dict):
        yield from _dependencies(tuple(value.items()), seen)
    elif isinstance(value, tuple | list):
        yield f"{getattr(value, '_fields', '')}"
        for index, item in enumerate(value):
            yield from (f"{index}: {line}" for line in _dependencies(item, seen))
    else:
        yield getattr(value, "__qualname__", type(value).__qualname__)
        if id(value) not in seen:
            seen[id(value)] = value
            yield from _code_dependencies(value, seen)


def _code_dependencies(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, type):
        yield f"{getattr(value, '_fields', '')}"
        if value.__module__.startswith("rollick."):
            yield from _dependencies([item for item in vars(value).values() if isinstance(item, FunctionType)], seen)
    elif isinstance(value, FunctionType):
        if Path(value.__code__.co_filename).is_relative_to(PACKAGE):
            yield from _function_dependencies(value, seen)
    elif isinstance(source := getattr(value, "__wrapped__", None), FunctionType):  # a kernel or an intrinsic
        yield from _function_dependencies(source, seen)


def _function_dependencies(function: FunctionType, seen: dict[int, Any]) -> Iterator[str]:
    source = Path(function.__code__.co_filename)
    if source.is_relative_to(PACKAGE):
        yield _file_hash(source)
    elif source.is_file():  # a user's kernel may call plain functions beside it, through Numba's own extensions
        yield _folder_hash(source.parent)
    for name, value in _values_used(function).items():
        yield from (f"{function.__qualname__} {name}: {line}" for line in _dependencies(value, seen))


def _values_used(function: FunctionType) -> dict[str, Any]:
    """The globals, attributes of modules, enclosed values and defaults that a function reads."""
    global_names, all_names = _names_in(function.__code__)
    values = {name: function.__globals__[name] for name in global_names if name in function.__globals__}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    values |= {name: cell.cell_contents for name, cell in cells}
    for module_name, module in list(values.items()):
        if isinstance(module, ModuleType) and not module.__name__.startswith(("numpy", "numba", "llvmlite")):
            members = vars(module)
            values |= {f"{module_name}.{name}": members[name] for name in all_names if name in members}
    return values | {"defaults": function.__defaults__}


@functools.cache
def _names_in(code: CodeType) -> tuple[list[str], list[str]]:
    """The names of globals, and those of attributes too, in a function and in those that it defines."""
    global_names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    all_names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner_globals, inner_names = _names_in(constant)
            global_names.update(inner_globals)
            all_names.update(inner_names)
    return sorted(global_names), sorted(all_names)


def _field_names(kind: Any) -> Iterator[str]:
    """Numba spells a named tuple's type without its fields, whose order the machine code relies on."""
    if isinstance(kind, types.BaseNamedTuple):
        yield f"{kind.instance_class.__module__}.{kind.instance_class.__name__} {kind.fields}"
    if isinstance(kind, types.BaseTuple | tuple):
        for item in kind:
            yield from _field_names(item)
