"""A config while it is being converted, and the reader that records what becomes of each of the file's keys."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NoReturn, TypeVar

from rollick.base.config import Key
from rollick.base.errors import brief, did_you_mean
from rollick.config.sources import ConfigSource
from rollick.workflows.convert import parse
from rollick.workflows.convert.parse import Parser, Unresolved, Value

Default = TypeVar("Default")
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
    lines: MutableMapping[Key, int]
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


class Reader:
    """Reads one section of the file.

    In its methods, `names` lists the spellings of one key, separated by spaces, and `keys` lists different keys.
    `to` lists the Rollick keys that the value goes into, and `unless` those whose override lifts a refusal.
    """

    def __init__(self, draft: Draft, values: dict[Any, Any] | None = None, key: Key | None = None) -> None:
        self.draft = draft
        self.settings = draft.settings
        self.values = draft.values if values is None else values
        self.key = draft.key if key is None else key

    def __bool__(self) -> bool:
        return bool(self.values)

    def find(self, names: str) -> str | None:
        """The spelling that this section uses, if it has the key."""
        self.draft.known[self.key].update(names.split())
        return next((name for name in names.split() if name in self.values), None)

    def without_outside(self, keys: str, instead: str) -> "Reader":
        """Leaves out those of these keys that refer to something outside the file. For what changes no learning."""
        outside = [name for name in keys.split() if isinstance(self.peek(name), Unresolved)]
        for name in outside:
            self.note(name, "adapted", f"it cannot be worked out from this file, so {instead}")
        return Reader(self.draft, {name: value for name, value in self.values.items() if name not in outside}, self.key)

    def peek(self, names: str, default: Any = None) -> Any:
        """The value as it is written. The key still counts as unread."""
        name = self.find(names)
        return default if name is None else self.values[name]

    def section(self, names: str) -> "Reader":
        name = self.find(names) or names.split()[0]
        value = self.values.get(name)
        self.draft.opened.add((*self.key, name))
        if not (isinstance(value, dict) or parse.is_null(value)):
            self.refuse(name, f"it is {brief(value)}, but should be a section of keys")
        return Reader(self.draft, value if isinstance(value, dict) else {}, (*self.key, name))

    def sections(self, name: str) -> list["Reader"]:
        """The sections in a list."""
        if not (isinstance(items := self.peek(name), list) and items):
            self.refuse(name, "it should be a list of sections")
            return []
        self.draft.opened.add((*self.key, name))
        listed = Reader(self.draft, {str(index): item for index, item in enumerate(items)}, (*self.key, name))
        return [listed.section(index) for index in listed.values]

    def read(
        self, names: str, to: str, parser: Parser[Value], default: Default, *, required: bool = False
    ) -> Value | Default:
        """The parsed value, or the tool's default. For a `required` key, the default is only used by --lenient."""
        if (name := self.find(names)) is None:
            if required:
                self.refuse(names, "it is missing, and has no default", unless=to)
            return default
        value = self.values[name]
        for other in names.split():
            if other != name and other in self.values:
                self.no_effect(other, f"{name} takes its place")
        self.draft.map((*self.key, name), to)
        if isinstance(value, Unresolved):
            self.refuse(name, f"{value[:80]} cannot be worked out from this file", unless=to)
        elif default is not None or not parse.is_null(value):
            try:
                return parser(value)
            except ValueError as error:
                self.refuse(name, f"it is {'null' if value is None else brief(value)}, but {error}", unless=to)
        return default

    def copy(
        self, names: str, to: str, parser: Parser[Value], default: Default, *, required: bool = False
    ) -> Value | Default:
        """Reads a key that means the same as the Rollick key `to`, and sets that unless the value is None."""
        if (value := self.read(names, to, parser, default, required=required)) is not None:
            self.settings[to] = value
        return value

    def put(self, settings: Mapping[str, Any]) -> None:
        self.settings.update(settings)

    def note(self, names: str, verdict: Verdict, text: str) -> None:
        name = self.find(names)
        self.draft.note((*self.key, name or names.split()[0]), verdict, text, is_written=name is not None)

    def no_effect(self, keys: str, why: str) -> None:
        """Notes why each of these different keys has no effect, if the file has it."""
        for name in filter(self.find, keys.split()):
            self.note(name, "no effect", why)

    def approximated(self, names: str, how: str) -> None:
        self.note(names, "approximated", how)

    def details(self, keys: str, feature: str, *, is_on: bool) -> None:
        """For the options of an approximated feature, which have no effect only while that is off."""
        for name in filter(self.find, keys.split()):
            if is_on:
                self.approximated(name, f"it belongs to {feature}, and the approximation of that has no such option")
            else:
                self.no_effect(name, f"it belongs to {feature}, which is off")

    def refuse(self, names: str, why: str, *, unless: str = "") -> None:
        if self.draft.is_given(unless):
            self.note(names, "adapted", "an override takes its place")
        else:
            self.note(names, "refused", f"{why}. Set {unless.split()[0]}=... in its place" if unless else why)

    def give_up(self, names: str, why: str) -> NoReturn:
        self.note(names, "refused", why)
        raise Unconvertible

    def is_on(self, name: str, neutral: tuple[Any, ...]) -> bool:
        """Whether the value is neither null nor one of `neutral`. If it is off, it is noted as having no effect."""
        value = self.peek(name)
        if parse.is_null(value) or value in neutral:
            self.no_effect(name, "it is switched off, or at its default")
            return False
        return True

    def unsupported(self, keys: str, neutral: tuple[Any, ...], what: str, *, unless: str = "") -> None:
        """Refuses each of these keys that turns on a feature that Rollick lacks."""
        for name in keys.split():
            if self.is_on(name, neutral):
                self.refuse(name, f"Rollick has no {what}", unless=unless)

    def left_out(self, keys: str, neutral: tuple[Any, ...], how: str) -> None:
        """Notes an approximation for each of these keys that turns on a minor feature that Rollick lacks."""
        for name in keys.split():
            if self.is_on(name, neutral):
                self.approximated(name, how)
