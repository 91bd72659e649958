"""Works out the `${...}` references of files that were written for Hydra, as Isaac Gym's are."""

import itertools
import re
from contextlib import suppress
from typing import Any

from rollick.base.config import Key
from rollick.workflows.convert.parse import Unresolved

_OUTSIDE = {"experiment": "", "max_iterations": "", "checkpoint": "", "multi_gpu": False, "seed": 42}
"""The defaults in IsaacGymEnvs' main config, of which such a file is the section `train`."""
_LONGEST = 1000
_DEEPEST = 16
_WORDS = {"True": True, "true": True, "False": False, "false": False, "null": None}


class _Unknown(Exception):
    """A reference cannot be worked out."""


def _pieces(text: str, separator: str = "") -> list[str]:
    """Splits around each outermost reference, or else at each separator that lies outside them all."""
    cuts = [0]
    depth = 0
    for mark in re.finditer(r"\$\{|}|,", text):
        if mark[0] == "${":
            depth += 1
            if depth == 1 and not separator:
                cuts.append(mark.start())
        elif mark[0] == "}" and depth:
            depth -= 1
            if depth == 0 and not separator:
                cuts.append(mark.end())
        elif mark[0] == separator and depth == 0:
            cuts.append(mark.end())
    if depth:
        raise _Unknown
    pieces = (text[start:end] for start, end in itertools.pairwise([*cuts, len(text)]))
    return [piece.removesuffix(separator) for piece in pieces if piece or separator]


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
            self._done[key] = Unresolved(value)  # A cycle of references ends here.
            with suppress(_Unknown):
                self._done[key] = self.found[key] = self._expand(value, key, depth)
        return self._done[key]

    def _expand(self, text: str, key: Key, depth: int) -> Any:
        if depth > _DEEPEST or len(text) > _LONGEST:
            raise _Unknown
        parts = [self._reference(item[2:-1], key, depth + 1) if item[:2] == "${" else item for item in _pieces(text)]
        if len(parts) == 1:
            return parts[0]
        if len(joined := "".join(map(str, parts))) > _LONGEST:
            raise _Unknown
        return joined

    def _reference(self, text: str, key: Key, depth: int) -> Any:
        name, is_call, rest = text.partition(":")
        if not is_call:
            return self._look_up(text.strip(), key, depth)
        arguments = [self._argument(item.strip(), key, depth) for item in _pieces(rest, ",")]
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
        if isinstance(value, dict) or (isinstance(value, list) and not all(type(item) is int for item in value)):
            raise _Unknown
        if isinstance(value := self.resolved(value, target, depth), Unresolved):
            raise _Unknown
        return value
