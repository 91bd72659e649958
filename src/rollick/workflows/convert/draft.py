"""One config while it is being converted: the Rollick settings so far, and what became of each of the file's keys."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from rollick.base.config import Key
from rollick.base.errors import did_you_mean
from rollick.config.sources import ConfigSource

Verdict = Literal["refused", "dropped", "needs", "approximated", "adapted", "no effect", "mapped"]
# What people add to a block's name to switch it off, as in rnn1 or _rnd_config.
_AFFIX = r"(?:[\W_\d]|x|no|not|off|old|disabled?|unused|bak|backup)*"


class Note(NamedTuple):
    verdict: Verdict
    key: str
    line: int | None
    text: str
    """For a mapped key, the Rollick keys that it went into."""

    def __str__(self) -> str:
        subject = f"{self.key} (line {self.line})" if self.line else self.key
        if self.verdict == "mapped":
            return f"mapped: {subject} -> {self.text}"
        return f"{self.verdict}: {subject}{': ' if subject else ''}{self.text}"


class Unconvertible(Exception):
    """The conversion cannot go on, even with --lenient. The draft's last note says why."""


@dataclass
class Draft:
    """A file, or one of its configs. `values` lies at `key` in the file, and is never changed.

    The converters fill in `settings`. Every key of the file must end up mapped or noted, or it is refused.
    """

    file_name: str
    overrides: ConfigSource
    lines: Mapping[Key, int]
    values: dict[Any, Any]
    key: Key
    notes: list[Note]

    def __post_init__(self) -> None:
        self.settings: dict[str, Any] = {"preset": "none"}  # Rollick's, by dotted key
        self.sources: dict[str, Key] = {}  # the file's key behind each of those
        self.samples = 1  # how many seeds the tool would train
        self.opened: set[Key] = set()  # the sections whose keys are read one by one
        self.known: dict[Key, set[str]] = defaultdict(set)  # the names that were looked for in each section
        self._noted: set[Key] = set()
        self._mapped: dict[Key, list[str]] = defaultdict(list)

    def part(self, values: dict[Any, Any], key: Key = ()) -> "Draft":
        """A new draft for one of the file's configs. It starts with the notes made so far."""
        return Draft(self.file_name, self.overrides, self.lines, values, key, list(self.notes))

    def given(self, target: str) -> Any:
        """The user's override of a Rollick key, or None."""
        return self.overrides.get(*target.split("."))

    def is_given(self, targets: str) -> bool:
        """Whether the user overrides any of these Rollick keys, or a value that holds it."""
        return any(_sets(self.overrides.values, target.split(".")) for target in targets.split())

    def line_of(self, key: Key) -> int | None:
        return next((self.lines[key[:size]] for size in range(len(key), 0, -1) if key[:size] in self.lines), None)

    def map(self, key: Key, targets: str) -> None:
        self._mapped[key] += targets.split()
        self.sources |= dict.fromkeys(targets.split(), key)

    def note(self, key: Key, verdict: Verdict, text: str, *, is_written: bool = True) -> None:
        """A note on a key that is not written in the file is about the tool's default."""
        if is_written:
            self._noted.add(key)
        self.notes.append(Note(verdict, ".".join(key)[:200], self.line_of(key) if is_written else None, text))

    def remark(self, verdict: Verdict, text: str) -> None:
        self.notes.append(Note(verdict, "", None, text))

    def unread(self, values: dict[Any, Any], within: Key) -> Iterator[tuple[Key, Any]]:
        """The keys of a section that are neither mapped nor noted, with their values."""
        for name, value in values.items():
            key = (*within, str(name))
            if key in self._noted or key in self._mapped:
                continue
            if key not in self.opened:
                yield key, value
            elif isinstance(value, dict | list):
                yield from self.unread(value if isinstance(value, dict) else dict(enumerate(value)), key)

    def finish(self, tool: str, *, ignores_renamed_blocks: bool = False) -> None:
        """Refuses every unread key, and adds a note for each mapped one."""
        for key, value in self.unread(self.values, self.key):
            name = key[-1]
            known = sorted(self.known[key[:-1]])
            is_block = ignores_renamed_blocks and isinstance(value, dict) and len(name) < 100
            originals = (real for real in known if is_block and re.fullmatch(_AFFIX + re.escape(real) + _AFFIX, name))
            if original := next(originals, None):
                self.note(key, "no effect", f"{tool} reads this block only under the name {original}")
            else:
                problem = f"Rollick has no counterpart for this key of {tool}.{did_you_mean(name, set(known) - {name})}"
                self.note(key, "refused", problem.removesuffix("."))
        for key, targets in self._mapped.items():
            if key not in self._noted:
                self.note(key, "mapped", ", ".join(dict.fromkeys(targets)))


def _sets(values: Any, path: list[str]) -> bool:
    if not path or not isinstance(values, dict):
        return True
    return path[0] in values and _sets(values[path[0]], path[1:])
