"""Reads one section of another tool's config, and records in the draft what becomes of each key."""

from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

from rollick.base.config import Key
from rollick.base.errors import brief
from rollick.workflows.convert import parse
from rollick.workflows.convert.draft import Draft, Unconvertible, Verdict
from rollick.workflows.convert.parse import Parser, Value

Default = TypeVar("Default")


class Unresolved(str):
    """A reference to a value that the file does not hold."""


class Reader:
    """In its methods, `names` lists the spellings of one key, separated by spaces, and `keys` lists different keys.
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
