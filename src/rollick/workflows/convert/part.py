"""Reads one section of a foreign config, and enters each key that it reads in the ledger."""

from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

from rollick.base.config import Key
from rollick.base.errors import brief
from rollick.workflows.convert import kinds
from rollick.workflows.convert.kinds import Kind
from rollick.workflows.convert.ledger import Ledger, Unconvertible, Verdict

Value = TypeVar("Value")
Default = TypeVar("Default")


class Unresolved(str):
    """A reference to a value that the file does not hold."""


class Part:
    """`names` are the spellings of one key, with spaces between. `to` and `unless` are Rollick keys, likewise."""

    def __init__(self, ledger: Ledger, values: dict[Any, Any] | None = None, key: Key | None = None) -> None:
        self.ledger = ledger
        self.values = ledger.point.values if values is None else values
        self.key = ledger.point.key if key is None else key

    def __bool__(self) -> bool:
        return bool(self.values)

    def find(self, names: str) -> str | None:
        self.ledger.know(self.key, spellings := names.split())
        return next((name for name in spellings if name in self.values), None)

    def peek(self, names: str, default: Any = None) -> Any:
        """The value as it is written. Its key is still to be accounted for."""
        return default if (name := self.find(names)) is None else self.values[name]

    def part(self, names: str) -> "Part":
        name = self.find(names) or names.split()[0]
        value = self.values.get(name)
        self.ledger.open(key := (*self.key, name))
        if not (isinstance(value, dict) or kinds.is_null(value)):
            self.refuse(name, f"it is {brief(value)}, but should be a section with keys of its own")
        return Part(self.ledger, value if isinstance(value, dict) else {}, key)

    def parts(self, name: str) -> list["Part"]:
        """The sections in a list."""
        if not (isinstance(items := self.peek(name), list) and items):
            self.refuse(name, "it should be a list of sections")
            return []
        self.ledger.open(key := (*self.key, name))
        listed = Part(self.ledger, {str(index): item for index, item in enumerate(items)}, key)
        return [listed.part(index) for index in listed.values]

    def read(
        self, names: str, to: str, kind: Kind[Value], default: Default, *, required: bool = False
    ) -> Value | Default:
        """The value, or else the default. If the tool has none, it is `required`, and the default serves --lenient."""
        if (name := self.find(names)) is None:
            if required:
                self.refuse(names, "it is missing, and has no default", unless=to)
            return default
        value = self.values[name]
        for other in names.split():
            if other != name and other in self.values:
                self.no_effect(other, f"{name} takes its place")
        self.ledger.map((*self.key, name), to)
        if isinstance(value, Unresolved):
            self.refuse(name, f"{value[:80]} cannot be worked out from this file", unless=to)
        elif default is not None or not kinds.is_null(value):
            try:
                return kind(value)
            except ValueError as error:
                self.refuse(name, f"it is {'null' if value is None else brief(value)}, but {error}", unless=to)
        return default

    def copy(
        self, names: str, to: str, kind: Kind[Value], default: Default, *, required: bool = False
    ) -> Value | Default:
        """Reads a key that means what one of Rollick's does. None leaves that unset."""
        if (value := self.read(names, to, kind, default, required=required)) is not None:
            self.ledger.settings[to] = value
        return value

    def put(self, settings: Mapping[str, Any]) -> None:
        self.ledger.settings.update(settings)

    def note(self, names: str, verdict: Verdict, text: str) -> None:
        name = self.find(names)
        self.ledger.settle((*self.key, name or names.split()[0]), verdict, text, is_written=name is not None)

    def no_effect(self, keys: str, why: str) -> None:
        """For each of these keys that the file has."""
        for name in filter(self.find, keys.split()):
            self.note(name, "no effect", why)

    def approximated(self, names: str, how: str) -> None:
        self.note(names, "approximated", how)

    def details(self, keys: str, feature: str, *, is_on: bool) -> None:
        """For the keys of a feature that is approximated. They have no effect only while it is off."""
        for name in filter(self.find, keys.split()):
            if is_on:
                self.approximated(name, f"it belongs to {feature}, and has no counterpart in what stands in for that")
            else:
                self.no_effect(name, f"it belongs to {feature}, which is off")

    def refuse(self, names: str, why: str, *, unless: str = "") -> None:
        if self.ledger.is_given(unless):
            self.note(names, "adapted", "an override takes its place")
        else:
            self.note(names, "refused", f"{why}. Set {unless.split()[0]}=... in its place" if unless else why)

    def give_up(self, names: str, why: str) -> NoReturn:
        self.note(names, "refused", why)
        raise Unconvertible

    def only(self, name: str, neutral: tuple[Any, ...], what: str, *, unless: str = "") -> None:
        """For a feature that Rollick lacks. It is off if the value is null, or one of `neutral`."""
        if kinds.is_null(value := self.peek(name)) or value in neutral:
            self.no_effect(name, "it is switched off, or at its default")
        else:
            self.refuse(name, f"Rollick has no {what}", unless=unless)

    def left_out(self, name: str, neutral: tuple[Any, ...], how: str) -> None:
        """As `only`, for a detail without which the run is still the same experiment."""
        if kinds.is_null(value := self.peek(name)) or value in neutral:
            self.no_effect(name, "it is switched off, or at its default")
        else:
            self.approximated(name, how)
