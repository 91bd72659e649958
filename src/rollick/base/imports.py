"""Imports code that a config names, as `package.module:name` or `path/file.py:name`.

Whether a stored run may name code at all is decided before this, in `base/trust.py`.
"""

import hashlib
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from rollick.base.errors import InputError, did_you_mean

_copies: list[Path] = []


def use_copies_in(root: Path) -> None:
    """On another node: the driver's files lie under `root`, each at its absolute path."""
    _copies[:] = [root]


def located(path: Path) -> Path:
    """Where this process finds what the driver has at this absolute path."""
    return next((copy for root in _copies if (copy := root / path.relative_to(path.anchor)).exists()), path)


def names_code(name: object) -> bool:
    return isinstance(name, str) and ":" in name


def with_absolute_path(name: str, folder: Path | None) -> str:
    """Makes a `file.py:name` independent of the working folder. A relative file is sought in `folder` first."""
    place, _, attribute = name.rpartition(":")
    if not place.endswith(".py"):
        return name
    path = Path(place).expanduser()
    if folder is not None and (folder / path).is_file():
        path = folder / path
    return f"{path.resolve()}:{attribute}"


def import_module(place: str, key: str) -> ModuleType:
    """Imports a module by dotted name or by file. `key` is the config key that named it."""
    if place.endswith(".py"):
        return _import_file(Path(place) if _copies and Path(place).is_absolute() else Path(place).resolve(), key)
    if not re.fullmatch(r"\w+(\.\w+)*", place):
        raise InputError(f"{key}: {place!r} is neither a module's name nor a .py file.")
    _make_importable(Path.cwd())
    try:
        return importlib.import_module(place)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{place}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"{key}: there is no module {place}. Install it, or name its file, as in path/file.py:name."
        ) from None


def _make_importable(folder: Path) -> None:
    """Lets a user's file import its neighbours. The folder goes last, so it hides no installed package."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _import_file(path: Path, key: str) -> ModuleType:
    name = f"_rollick_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    path = located(path)
    if not path.is_file():
        raise InputError(f"{key}: there is no file {path}.")
    if name not in sys.modules:
        _make_importable(path.parent)
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def import_object(name: str, key: str) -> Any:
    place, _, attribute = name.rpartition(":")
    if not place:
        raise InputError(f"{key} is {name!r}; write it as package.module:Name or path/file.py:Name.")
    target: Any = import_module(place, key)
    for part in attribute.split("."):
        if not hasattr(target, part):
            raise InputError(f"{key}: {place} has no {attribute}.{did_you_mean(part, dir(target))}")
        target = getattr(target, part)
    return target


def name_of(function: Callable[..., Any]) -> str | None:
    """The name under which another process could import `function`, if there is one.

    A script's own functions have none: importing the script would run it again.
    """
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", "")
    if module in (None, "__main__", "__mp_main__") or getattr(sys.modules.get(module), name, None) is not function:
        return None
    if module.startswith("_rollick_file_"):
        return f"{sys.modules[module].__file__}:{name}"
    return f"{module}:{name}"


def check_arguments(function: Any, name: str, key: str, *args: Any, kwargs: Mapping[str, Any]) -> None:
    """Refuses, as bad input, a call that would fail for its arguments alone."""
    if not callable(function):
        raise InputError(f"{name} is neither a function nor a class.")
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in callables do not tell
        return
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"{key} does not fit {name}: {error}.") from None
