"""Works out the `${...}` references of files that were written for Hydra, as Isaac Gym's are."""

import re
from typing import Any

from rollick.base.config import Key
from rollick.workflows.convert.part import Unresolved

_OUTSIDE = {"experiment": "", "max_iterations": "", "checkpoint": "", "multi_gpu": False, "seed": 42}
"""The defaults in IsaacGymEnvs' main config, of which such a file is the section `train`."""
_LONGEST, _DEEPEST = 1000, 16
_WORDS = {"True": True, "true": True, "False": False, "false": False, "null": None}


class _Unknown(Exception):
    pass


def _pieces(text: str, separator: str = "") -> list[str]:
    """Splits around each outermost reference, or else at each separator that lies outside them all."""
    pieces, depth, start = list[str](), 0, 0
    for found in re.finditer(r"\$\{|}|,", text):
        if found[0] == "${":
            if depth == 0 and not separator:
                pieces, start = [*pieces, text[start : found.start()]], found.start()
            depth += 1
        elif found[0] == "}" and depth:
            if (depth := depth - 1) == 0 and not separator:
                pieces, start = [*pieces, text[start : found.end()]], found.end()
        elif found[0] == separator and depth == 0:
            pieces, start = [*pieces, text[start : found.start()]], found.end()
    if depth:
        raise _Unknown
    return [piece for piece in (*pieces, text[start:]) if piece or separator]


class References:
    def __init__(self, root: dict[Any, Any]) -> None:
        self._root = root
        self._done: dict[Key, Any] = {}
        self.found: dict[Key, Any] = {}
        """What each reference that could be worked out stands for."""

    def resolved(self, value: Any, key: Key = (), depth: int = 0) -> Any:
        if isinstance(value, dict):
            return {name: self.resolved(item, (*key, str(name)), depth) for name, item in value.items()}
        if isinstance(value, list):
            return [self.resolved(item, (*key, str(index)), depth) for index, item in enumerate(value)]
        if not (isinstance(value, str) and "${" in value):
            return value
        if key not in self._done:
            self._done[key] = Unresolved(value)  # which is what a cycle finds
            try:
                self._done[key] = self.found[key] = self._expand(value, key, depth)
            except _Unknown:
                return self._done[key]
        return self._done[key]

    def _expand(self, text: str, key: Key, depth: int) -> Any:
        if depth > _DEEPEST or len(text) > _LONGEST:
            raise _Unknown
        parts = [self._reference(own[2:-1], key, depth + 1) if own[:2] == "${" else own for own in _pieces(text)]
        if len(parts) == 1:
            return parts[0]
        if len(joined := "".join(map(str, parts))) > _LONGEST:
            raise _Unknown
        return joined

    def _reference(self, text: str, key: Key, depth: int) -> Any:
        name, is_call, rest = text.partition(":")
        if not is_call:
            return self._look_up(text.strip(), key, depth)
        arguments = [self._argument(own.strip(), key, depth) for own in _pieces(rest, ",")]
        match name.strip(), arguments:
            case "resolve_default", [default, value]:
                return default if value == "" else value
            case "if", [condition, then, otherwise]:
                return then if condition else otherwise
            case "eq", [left, right]:
                return str(left).lower() == str(right).lower()
        raise _Unknown

    def _argument(self, text: str, key: Key, depth: int) -> Any:
        if "${" in text:
            return self._expand(text, key, depth)
        return int(text) if re.fullmatch(r"-?[0-9]{1,18}", text) else _WORDS.get(text, text.strip("'\""))

    def _look_up(self, text: str, key: Key, depth: int) -> Any:
        path = text.lstrip(".")
        dots = len(text) - len(path)
        if dots in (0, len(key) + 1) and path in _OUTSIDE and path not in self._root:
            return _OUTSIDE[path]
        if dots > len(key):
            raise _Unknown
        target = (*key[:-dots], *path.split(".")) if dots else tuple(path.removeprefix("train.").split("."))
        value: Any = self._root
        for name in target:
            if not isinstance(value, dict) or name not in value:
                raise _Unknown
            value = value[name]
        # Sections are not followed, so that references cannot multiply the file's size.
        if isinstance(value, dict) or (isinstance(value, list) and not all(type(own) is int for own in value)):
            raise _Unknown
        if isinstance(value := self.resolved(value, target, depth), Unresolved):
            raise _Unknown
        return value
