"""The account of one foreign config: the Rollick settings that it gives, and what became of each of its keys."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from rollick.base.config import Key
from rollick.base.errors import did_you_mean
from rollick.config.sources import ConfigSource

Verdict = Literal["refused", "dropped", "needs", "approximated", "adapted", "no effect", "mapped"]
_AFFIX = r"(?:[\W_\d]|x|no|not|off|old|disabled?|unused|bak|backup)*"


class Note(NamedTuple):
    verdict: Verdict
    key: str
    line: int | None
    text: str
    """Of a mapped key: the Rollick keys that it went into."""

    def __str__(self) -> str:
        subject = f"{self.key} (line {self.line})" if self.line else self.key
        if self.verdict == "mapped":
            return f"mapped: {subject} -> {self.text}"
        return f"{self.verdict}: {subject}{': ' if subject else ''}{self.text}"


class Unconvertible(Exception):
    """Nothing is left to go on with. The ledger's last note says why."""


@dataclass
class Point:
    """One config in its tool's own terms. `values` lies at `key` in the file, and is never written to."""

    values: dict[Any, Any]
    key: Key
    lines: Mapping[Key, int]
    notes: list[Note] = field(default_factory=list)


class Ledger:
    def __init__(self, point: Point, file_name: str, given: ConfigSource) -> None:
        self.point, self.file_name, self._given = point, file_name, given
        self.settings: dict[str, Any] = {"preset": "none"}
        """By dotted key."""
        self.sources: dict[str, Key] = {}
        self.notes = list(point.notes)
        self.samples = 1
        """How many seeds the tool would train."""
        self._settled: set[Key] = set()
        self._opened: set[Key] = set()
        self._known: dict[Key, set[str]] = defaultdict(set)
        self._mapped: dict[Key, list[str]] = defaultdict(list)

    def given(self, target: str) -> Any:
        """The user's override of a Rollick key, or None."""
        return self._given.get(*target.split("."))

    def is_given(self, targets: str) -> bool:
        """Whether the user overrides any of these Rollick keys, or a value that holds it."""

        def reaches(found: Any, parts: list[str]) -> bool:
            return (
                not parts or not isinstance(found, dict) or (parts[0] in found and reaches(found[parts[0]], parts[1:]))
            )

        return any(reaches(self._given.values, target.split(".")) for target in targets.split())

    def line_of(self, key: Key) -> int | None:
        lines = self.point.lines
        return next((lines[key[:size]] for size in range(len(key), 0, -1) if key[:size] in lines), None)

    def know(self, section: Key, names: list[str]) -> None:
        self._known[section].update(names)

    def open(self, section: Key) -> None:
        """Its keys are accounted for one by one."""
        self._opened.add(section)

    def map(self, key: Key, targets: str) -> None:
        self._mapped[key] += targets.split()
        self.sources |= dict.fromkeys(targets.split(), key)

    def settle(self, key: Key, verdict: Verdict, text: str, *, is_written: bool = True) -> None:
        """A verdict on a key that the file leaves out is one on the tool's default."""
        if is_written:
            self._settled.add(key)
        self.notes.append(Note(verdict, ".".join(key)[:200], self.line_of(key) if is_written else None, text))

    def remark(self, verdict: Verdict, text: str) -> None:
        self.notes.append(Note(verdict, "", None, text))

    def excuse(self, reason: Callable[[Key, Any], str | None]) -> None:
        """Of the keys that nothing has accounted for, those that get a reason have no effect."""
        for key, value in self._left(self.point.values, self.point.key):
            if why := reason(key, value):
                self.settle(key, "no effect", why)

    def close(self, tool: str, *, ignores_unknown_blocks: bool = False) -> None:
        """Refuses every key that nothing has accounted for."""
        for key, value in self._left(self.point.values, self.point.key):
            name, known = key[-1], sorted(self._known[key[:-1]])
            is_block = ignores_unknown_blocks and isinstance(value, dict) and len(name) < 100
            renamed = (own for own in known if is_block and re.fullmatch(_AFFIX + re.escape(own) + _AFFIX, name))
            if original := next(renamed, None):
                self.settle(key, "no effect", f"{tool} reads this block only under the name {original}")
            else:
                problem = f"Rollick has no counterpart for this key of {tool}.{did_you_mean(name, set(known) - {name})}"
                self.settle(key, "refused", problem.removesuffix("."))
        for key, targets in self._mapped.items():
            if key not in self._settled:
                self.settle(key, "mapped", ", ".join(dict.fromkeys(targets)))

    def _left(self, values: dict[Any, Any], within: Key) -> Iterator[tuple[Key, Any]]:
        for name, value in values.items():
            if (key := (*within, str(name))) in self._settled or key in self._mapped:
                continue
            if key not in self._opened:
                yield key, value
            elif isinstance(value, dict | list):
                yield from self._left(value if isinstance(value, dict) else dict(enumerate(value)), key)
