"""Finds a script's monkey patches of an env's module, which a compiled env or a worker process would not have.

A fingerprint describes each name in a module and in its classes. Two are compared: that of the script's process, and
that of a fresh import.
"""

import ast
import dataclasses
import functools
import importlib.util
import inspect
import itertools
import math
import os
import sys
import types
import warnings
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rollick.envs.config import refuse_unless_legacy

Fingerprint = dict[str, str]
"""By NAME or CLASS.NAME."""

_CODE = "code "
_MAX_DEPTH, _MAX_ITEMS, _MAX_VALUES = 4, 200, 10**6
_WRITTEN_BY_GYMNASIUM = ("metadata", "spec")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_SCRIPT = "<script>"
"""Beside the modules' fingerprints: the names to which the script's source assigns in other objects."""
_MUTATING_METHODS = {
    *("add", "append", "clear", "extend", "fill", "insert", "pop", "remove"),
    *("reverse", "setdefault", "sort", "update"),
}
_PURE_NAMES = {
    **{kind.__name__: kind for kind in (bool, dict, float, int, list, range, str, tuple)},
    "math": math,
    "np": types.SimpleNamespace(pi=np.pi, inf=np.inf, array=np.array, float32=np.float32, float64=np.float64),
}
_driver_fingerprints: dict[str, Fingerprint] = {}
"""By module. Empty unless this process is a worker."""


class Patch(NamedTuple):
    name: str
    is_certain: bool
    """If not, the module may have made the difference itself, as with a counter or a port for each worker."""


def _describe(value: Any, depth: int = _MAX_DEPTH) -> str:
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
        return f"array {value.shape} {zlib.crc32(value.flat[:_MAX_VALUES].tobytes())}"
    if issubclass(kind, gymnasium.Space):
        return _describe([getattr(value, name, None) for name in ("shape", "n", "nvec", "low", "high")], depth)
    if depth and (dataclasses.is_dataclass(kind) or kind is types.SimpleNamespace):
        return _describe(getattr(value, "__dict__", None), depth)
    if depth and issubclass(kind, dict | list | tuple):
        items = itertools.islice(value.items() if issubclass(kind, dict) else value, _MAX_ITEMS)
        return f"{len(value)} items {zlib.crc32(ascii([_describe(item, depth - 1) for item in items]).encode())}"
    return f"{_CODE}{kind.__name__}" if callable(value) else kind.__name__


def _fingerprint(module: types.ModuleType) -> Fingerprint:
    named = dict(vars(module))
    for name, value in list(named.items()):
        if issubclass(type(value), type) and value.__module__ == module.__name__:
            named |= {f"{name}.{member}": item for member, item in vars(value).items()}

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
        for name, text in [*present.items(), *_driver_fingerprints.get(module, {}).items()]:
            if _as_imported(module).get(name) != text:
                return f"{module}.{name}"
    return None


def _with_subclasses(roots: Iterable[type]) -> list[type]:
    classes: dict[int, type] = {}  # by id, since a metaclass can make a class unhashable
    waiting = list(roots)
    while waiting:
        kind = waiting.pop()
        if id(kind) not in classes:
            classes[id(kind)] = kind
            waiting += type.__subclasses__(kind)
    return list(classes.values())


def fingerprints_of_envs(factory_modules: Iterable[str]) -> dict[str, Fingerprint]:
    """Of every imported module that defines an env, and of the modules beside those or beside the script."""
    env_classes = [kind for kind in _with_subclasses([object]) if {"step", "reset"} <= vars(kind).keys()]
    names = {*factory_modules, *(kind.__module__ for kind in _with_subclasses(env_classes))}
    folders = {name: _folder_of(module) for name, module in list(sys.modules.items()) if _may_be_patched(name)}
    script = sys.modules["__main__"]
    near = {_folder_of(script) or str(Path.cwd()), *map(folders.get, names)}
    user_folders = {folder for folder in near if folder and not _LIBRARY_FOLDERS.intersection(Path(folder).parts)}
    chosen = {name for name, folder in folders.items() if folder and (name in names or folder in user_folders)}
    for name in list(chosen):  # of a library's other modules, only those that its env uses
        used = [value for value in list(vars(sys.modules[name]).values()) if type(value) is types.ModuleType]
        beside = [other.__name__ for other in used if "__path__" not in vars(other)]
        chosen.update(other for other in beside if folders.get(other) == folders[name])
    assigned = _stored_from_outside(_parse(script))
    return {name: _fingerprint(sys.modules[name]) for name in sorted(chosen)} | {_SCRIPT: dict.fromkeys(assigned, "")}


def _may_be_patched(name: str) -> bool:
    """The script's own classes are sent whole. Rollick's adapters are no envs of the user's."""
    package = name.partition(".")[0]
    if package == "rollick":
        return name.startswith("rollick.tasks.")
    return package not in ("__main__", "__mp_main__") and package not in sys.stdlib_module_names


def _folder_of(module: types.ModuleType) -> str | None:
    file = vars(module).get("__file__") if issubclass(type(module), types.ModuleType) else None
    return os.path.dirname(file) if isinstance(file, str) else None  # noqa: PTH120 (there are thousands)


def expect(fingerprints: dict[str, Fingerprint]) -> None:
    """Tells a worker what the driver's modules hold."""
    _driver_fingerprints.update(fingerprints)


def missing_here(fingerprints: dict[str, Fingerprint]) -> Iterator[Patch]:
    """The patches that another process has and this one lacks, in the modules that this one's env has imported."""
    modules = {name: sys.modules[name] for name in fingerprints if name in sys.modules}
    for module_name, module in modules.items():
        local, remote = _fingerprint(module), fingerprints[module_name]
        differing = [name for name, text in remote.items() if local.get(name) != text]
        if not differing:
            continue
        constants = _constants_in(_parse(module))
        neighbours = [other for other in modules.values() if _folder_of(other) == _folder_of(module)]
        mutable = _changed_at_run_time(list(map(_parse, neighbours)))
        for name in differing:
            if constants.get(name) == remote[name]:  # it is this process that has changed it
                continue
            bare_name = name.rpartition(".")[2]
            is_as_written = name in constants and constants[name] == local.get(name)
            is_patch = is_as_written or remote[name].startswith(_CODE) or bare_name in fingerprints[_SCRIPT]
            yield Patch(f"{module_name}.{name}", is_patch and bare_name not in mutable)


def refuse_missing_patches(*, legacy: bool) -> None:
    """Raises in a worker whose env would not be the one that the script has set up."""
    patch = next((patch for patch in missing_here(_driver_fingerprints) if patch.is_certain), None)
    if patch:
        refuse_unless_legacy(
            f"{patch.name} is not the same in a worker, which imports the module afresh, as in the process that "
            "started it. If your script changes it, make the change in the env's factory, or use no workers.",
            legacy=legacy,
        )


def _parse(module: types.ModuleType) -> ast.Module:
    try:
        return ast.parse(inspect.getsource(module))
    except (OSError, TypeError, SyntaxError):  # an extension module, a notebook, or a file that is being edited
        return ast.Module([], [])


def _constants_in(scope: ast.Module | ast.ClassDef, prefix: str = "") -> Fingerprint:
    """The values that follow from the source alone. They are worked out with no access to anything else."""
    known: dict[str, Any] = {}
    in_classes: Fingerprint = {}
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            in_classes |= _constants_in(node, f"{node.name}.")
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            with suppress(Exception):  # it needs more than is known
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                assignment = " = ".join(map(ast.unparse, [*targets, node.value]))
                exec(assignment, {"__builtins__": _PURE_NAMES}, known)
    return in_classes | {prefix + name: _describe(value) for name, value in known.items()}


def _last_name(node: ast.AST) -> str:
    return ast.unparse(node).partition("[")[0].rpartition(".")[2]


def _stored_from_outside(source: ast.AST) -> set[str]:
    """The names in assignments such as `shop.FEE = 2` and `PRICES[0] = 2`, but not `self.fee = 2`."""
    stores = [node for node in ast.walk(source) if isinstance(node, ast.Attribute | ast.Subscript)]
    stores = [node for node in stores if not isinstance(node.ctx, ast.Load)]
    return {_last_name(node) for node in stores if isinstance(node, ast.Subscript) or ast.unparse(node.value) != "self"}


def _uses_in(trees: Iterable[ast.AST]) -> Counter[str]:
    """How often each name is read."""
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute))
    return Counter(_last_name(node) for node in nodes if isinstance(node.ctx, ast.Load))


def _changed_at_run_time(sources: list[ast.Module]) -> set[str]:
    """The names whose values these modules replace or fill by themselves, as they do a counter or a cache."""
    uses = _uses_in(sources)
    names: set[str] = set()
    for statement in (statement for source in sources for statement in source.body):
        names |= _stored_from_outside(statement)
        is_for_scripts = isinstance(statement, ast.FunctionDef) and not uses[statement.name]
        for node in ast.walk(statement):
            if isinstance(node, ast.Global):
                # A function that only a script calls, and whose value other code reads, is a setter such as `set_fee`.
                set_for_others = uses - _uses_in([statement]) if is_for_scripts else Counter()
                names |= set(node.names) - set_for_others.keys()
            elif isinstance(node, ast.Attribute) and node.attr in _MUTATING_METHODS:
                names.add(_last_name(node.value))
            elif isinstance(node, ast.Call) and _last_name(node.func) == "shuffle":
                names.update(map(_last_name, node.args))
    return names
