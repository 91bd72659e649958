"""Finds what a script has changed in an env's module, which a compiled twin or a worker process would not have.

A fingerprint describes each name in a module and in its classes. Two are compared: that of the script's process, and
that of a fresh import.
"""

import ast
import dataclasses
import functools
import importlib.util
import inspect
import itertools
import sys
import types
import warnings
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rollick.envs.config import refuse_unless_legacy

Fingerprint = dict[str, str]
"""By NAME or CLASS.NAME."""

_CODE = "code "
_DEEPEST, _MOST_ITEMS, _MOST_VALUES = 4, 200, 10**6
_WRITTEN_BY_GYMNASIUM = ("metadata", "spec")
_MUTATING_METHODS = {"add", "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"}
_in_the_driver: dict[str, Fingerprint] = {}
"""By module. Empty unless this process is a worker."""


class Patch(NamedTuple):
    name: str
    is_certain: bool
    """If not, the module may have made the difference itself, as with a counter or a port for each worker."""


def _describe(value: Any, depth: int = _DEEPEST) -> str:
    """A text that is the same in every process, and on every version of Python, that has the same value."""
    kind = type(value)
    if kind in (staticmethod, classmethod):
        return _describe(value.__func__)
    if kind is property:
        return _describe(value.fget)
    if kind is types.FunctionType:
        return f"{_CODE}{Path(value.__code__.co_filename).name} {value.__code__.co_qualname}"
    if issubclass(kind, type):
        return f"{_CODE}{value.__qualname__}"
    if value is None or issubclass(kind, int | float | str | bytes | np.number):
        return str(value) if issubclass(kind, np.number) else repr(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return f"array {value.shape} {zlib.crc32(value.flat[:_MOST_VALUES].tobytes())}"
    if issubclass(kind, gymnasium.Space):
        return _describe([getattr(value, name, None) for name in ("shape", "n", "nvec", "low", "high")], depth)
    if depth and (dataclasses.is_dataclass(kind) or kind is types.SimpleNamespace):
        return _describe(getattr(value, "__dict__", None), depth)
    if depth and issubclass(kind, dict | list | tuple):
        items = itertools.islice(value.items() if issubclass(kind, dict) else value, _MOST_ITEMS)
        return f"{len(value)} items {zlib.crc32(ascii([_describe(item, depth - 1) for item in items]).encode())}"
    return f"{_CODE}{kind.__name__}" if callable(value) else kind.__name__


def _fingerprint(module: types.ModuleType) -> Fingerprint:
    named = dict(vars(module))
    for name, value in list(named.items()):
        if issubclass(type(value), type) and value.__module__ == module.__name__:
            named |= {f"{name}.{member}": own for member, own in vars(value).items()}

    def is_of_interest(name: str, value: Any) -> bool:
        if name.endswith("__"):
            return type(value) is types.FunctionType
        return name.rpartition(".")[2] not in _WRITTEN_BY_GYMNASIUM and type(value) is not types.ModuleType

    return {name: _describe(value) for name, value in named.items() if is_of_interest(name, value)}


@functools.cache
def _as_imported(name: str) -> Fingerprint:
    spec = importlib.util.find_spec(name)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    with warnings.catch_warnings(action="ignore"):
        spec.loader.exec_module(module)
    return _fingerprint(module)


def first_patch_in(modules: Iterable[str]) -> str | None:
    """The first changed name in these library modules, which must be harmless to run a second time."""
    for module in modules:
        present = _fingerprint(sys.modules[module]) if module in sys.modules else {}
        for name, text in [*present.items(), *_in_the_driver.get(module, {}).items()]:
            if _as_imported(module).get(name) != text:
                return f"{module}.{name}"
    return None


def _with_subclasses(roots: Iterable[type]) -> list[type]:
    found: dict[int, type] = {}  # by id, since a metaclass can make a class unhashable
    waiting = list(roots)
    while waiting:
        kind = waiting.pop()
        if id(kind) not in found:
            found[id(kind)] = kind
            waiting += type.__subclasses__(kind)
    return list(found.values())


def fingerprints_of_envs(factory_modules: Iterable[str]) -> dict[str, Fingerprint]:
    """Of every imported module that defines an env, and of the modules beside it that it uses."""
    steppers = [kind for kind in _with_subclasses([object]) if {"step", "reset"} <= vars(kind).keys()]
    names = {*factory_modules, *(kind.__module__ for kind in _with_subclasses(steppers))}
    modules = [sys.modules[name] for name in names if name in sys.modules and _is_imported_by_workers(name)]
    for module in list(modules):
        used = [value for value in list(vars(module).values()) if type(value) is types.ModuleType]
        modules += [other for other in used if _folder_of(other) == _folder_of(module)]
    return {module.__name__: _fingerprint(module) for module in modules if _folder_of(module)}


def _is_imported_by_workers(name: str) -> bool:
    """The script's own classes are sent whole. Rollick's adapters are no envs of the user's."""
    return name != "__main__" and (not name.startswith("rollick.") or name.startswith("rollick.tasks."))


def _folder_of(module: types.ModuleType) -> Path | None:
    file = vars(module).get("__file__")
    return Path(file).parent if isinstance(file, str) else None


def expect(fingerprints: dict[str, Fingerprint]) -> None:
    """Tells a worker what the driver's modules hold."""
    _in_the_driver.update(fingerprints)


def missing_here(fingerprints: dict[str, Fingerprint]) -> Iterator[Patch]:
    """What another process has in the modules that this one has imported. It has built its env by now."""
    for module_name, theirs in fingerprints.items():
        if (module := sys.modules.get(module_name)) is None:
            continue
        ours = _fingerprint(module)
        if not (differing := [name for name, text in theirs.items() if ours.get(name) != text]):
            continue
        source = _parse(module)
        literals, state = _literals_in(source), _changed_at_run_time(source)
        for name in differing:
            if literals.get(name) != theirs[name]:  # else it is this process that has changed it
                is_constant = name in literals or theirs[name].startswith(_CODE)
                yield Patch(f"{module_name}.{name}", is_constant and name.rpartition(".")[2] not in state)


def refuse_missing_patches(*, legacy: bool) -> None:
    """In a worker whose env would not be the one that the script has set up."""
    patch = next((patch for patch in missing_here(_in_the_driver) if patch.is_certain), None)
    if patch:
        refuse_unless_legacy(
            f"{patch.name} is not the same in a worker, which imports the module afresh, as in the process that "
            "started it. If your script changes it, make the change in the env's factory, or use no workers.",
            legacy=legacy,
        )


def _parse(module: types.ModuleType) -> ast.Module:
    try:
        return ast.parse(inspect.getsource(module))
    except (OSError, TypeError, SyntaxError):  # an extension module, or a file that is being edited
        return ast.Module([], [])


def _literals_in(scope: ast.Module | ast.ClassDef, prefix: str = "") -> Fingerprint:
    """The names to which the source gives a plain value."""
    found: Fingerprint = {}
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            found |= _literals_in(node, f"{node.name}.")
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            try:
                value = ast.literal_eval(node.value)
            except (ValueError, TypeError):
                continue
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                pairs = zip(target.elts, value, strict=False) if isinstance(target, ast.Tuple) else [(target, value)]
                found |= {prefix + ast.unparse(name): _describe(own) for name, own in pairs}
    return found


def _changed_at_run_time(source: ast.Module) -> set[str]:
    """The names whose values the module's own code replaces or fills, outside an instance."""
    names, changed = set(), []
    for node in ast.walk(source):
        if isinstance(node, ast.Global):
            names.update(node.names)
        elif isinstance(node, ast.Attribute) and node.attr in _MUTATING_METHODS:
            changed.append(node.value)
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            is_on_instance = isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self"
            changed += [] if is_on_instance else [node]
    return names | {ast.unparse(node).partition("[")[0].rpartition(".")[2] for node in changed}
