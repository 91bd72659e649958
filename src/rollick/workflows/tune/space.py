"""All the configs that a sweep's settings stand for."""

import itertools
import math
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

from rollick.base.config import Key, locate
from rollick.base.errors import InputError
from rollick.base.passwords import secrets_in, without_secrets
from rollick.base.secret_values import missing_secrets
from rollick.config import reading, search_spaces
from rollick.config.search_spaces import RANGES, Dimension
from rollick.config.sources import ConfigSource

_OF_THE_WHOLE_SWEEP = (("tune",), ("storage",), ("workers", "backend"), ("workers", "address"))


class Choice(NamedTuple):
    """One point of the space."""

    branch: int
    values: dict[str, Any]
    """By dotted key, and without secrets, since they are stored and shown. `Space.settings_at` puts those back."""


def _shown_option(dimension: Dimension, place: int) -> Any:
    """Options that differ only in a secret are told apart by their number."""
    shown = without_secrets(dimension.values[place], dimension.key)
    if missing_secrets(shown, dimension.key) and without_secrets(dimension.values, dimension.key).count(shown) > 1:
        return f"option {place + 1}"
    return shown


class Axis(NamedTuple):
    """What varies as one: a single space, or all the zipped lists."""

    dimensions: tuple[Dimension, ...]

    @property
    def kind(self) -> str:
        return self.dimensions[0].kind

    @property
    def values(self) -> list[Any]:
        """A range's ends. Of zipped lists, the first."""
        return list(self.dimensions[0].values)

    @property
    def has_secrets(self) -> bool:
        return any(any(secrets_in(own.values, own.key)) for own in self.dimensions)

    def at(self, position: Any) -> dict[str, Any]:
        """A position is a number in a range, or a place in a list."""
        if self.kind in RANGES:
            return {self.dimensions[0].name: round(position) if self.kind == "integer" else float(position)}
        return {own.name: _shown_option(own, position) for own in self.dimensions}

    def with_secrets_at(self, position: Any) -> dict[str, Any]:
        return self.at(position) if self.kind in RANGES else {own.name: own.values[position] for own in self.dimensions}

    def position_of(self, values: dict[str, Any]) -> Any:
        if self.kind in RANGES:
            return values[self.dimensions[0].name]
        forms = (self.at, self.with_secrets_at)  # a record of format 1 has the second
        places = range(len(self.values))
        return next(place for form in forms for place in places if form(place).items() <= values.items())

    def draw(self, chance: random.Random) -> Any:
        if self.kind not in RANGES:
            return chance.randrange(len(self.values))
        low, high = self.values
        if self.kind == "loguniform":
            return min(max(math.exp(chance.uniform(math.log(low), math.log(high))), low), high)
        return chance.randint(int(low), int(high)) if self.kind == "integer" else chance.uniform(low, high)

    def telling_positions(self) -> list[Any]:
        """If these give valid configs, so does the rest."""
        if self.kind not in RANGES:
            return list(range(len(self.values)))
        low, high = self.values
        return [low + (high - low) / math.pi, low, high]


class Branch:
    """The settings with one entry of `tune.points`."""

    def __init__(self, settings: ConfigSource, entry: ConfigSource) -> None:
        self.settings = settings.under(entry)
        found = list(search_spaces.dimensions(self.settings.values))
        for dimension in found:
            dimension.check(self.settings.origins)
        for key in [own.key for own in found] + [key for key, _ in search_spaces.leaves(entry.values)]:
            _refuse_if_of_the_whole_sweep(key, self.settings)
        zipped = tuple(own for own in found if own.kind == "zip")
        if len({len(own.values) for own in zipped}) > 1:
            lengths = ", ".join(f"{own.name} has {len(own.values)}" for own in zipped)
            raise InputError(f"{locate(zipped[-1].key, settings.origins)}Zipped lists need one length, but {lengths}.")
        self.axes = [Axis(zipped if own.kind == "zip" else (own,)) for own in found if own not in zipped[1:]]
        self.axes_with_secrets = [axis for axis in self.axes if axis.has_secrets]
        self.own_values = {".".join(key): value for key, value in search_spaces.leaves(entry.values)}

    def values_at(self, positions: list[Any]) -> dict[str, Any]:
        chosen = [axis.at(position) for axis, position in zip(self.axes, positions, strict=True)]
        fixed = {name: value for name, value in self.own_values.items() if not any(search_spaces.dimensions([value]))}
        return {**without_secrets(fixed), **{name: value for own in chosen for name, value in own.items()}}


def _refuse_if_of_the_whole_sweep(key: Key, settings: ConfigSource) -> None:
    for shared in _OF_THE_WHOLE_SWEEP:
        if key[: len(shared)] == shared[: len(key)]:
            raise InputError(f"{locate(key, settings.origins)}{'.'.join(shared)} is the same for a whole sweep.")


class Space:
    def __init__(self, settings: ConfigSource, points: list[dict[str, Any]], *, enumerates_choices: bool) -> None:
        """`settings` have no `tune` section."""
        self.branches = [Branch(settings, reading.from_mapping(entry)) for entry in points or [{}]]
        self._enumerated = ("grid", "zip", "choice") if enumerates_choices else ("grid", "zip")
        self.axes = [axis for branch in self.branches for axis in branch.axes]
        self.drawn = [axis for axis in self.axes if axis.kind not in self._enumerated]
        self.cell_count = sum(math.prod(map(len, self._places_in(branch))) for branch in self.branches)

    def _places_in(self, branch: Branch) -> list[Any]:
        return [range(len(axis.values)) if axis.kind in self._enumerated else [None] for axis in branch.axes]

    def cells(self) -> list[tuple[int, tuple[int | None, ...]]]:
        """Each combination of the grids, with its branch. None stands for a value that is to be drawn."""
        search_spaces.check_count(self.cell_count)
        places = map(self._places_in, self.branches)
        return [(number, cell) for number, own in enumerate(places) for cell in itertools.product(*own)]

    def draw(self, chance: random.Random, cell: tuple[int, tuple[int | None, ...]] | None = None) -> Choice:
        number = cell[0] if cell else chance.randrange(len(self.branches))
        branch = self.branches[number]
        places = zip(branch.axes, cell[1] if cell else itertools.repeat(None), strict=False)
        return Choice(number, branch.values_at([axis.draw(chance) if at is None else at for axis, at in places]))

    def probes(self) -> Iterator[Choice]:
        """Each option and each end of a range, once."""
        for number, branch in enumerate(self.branches):
            first = [axis.telling_positions()[0] for axis in branch.axes]
            yield Choice(number, branch.values_at(first))
            for place, axis in enumerate(branch.axes):
                for position in axis.telling_positions()[1:]:
                    yield Choice(number, branch.values_at([*first[:place], position, *first[place + 1 :]]))

    def settings_at(self, choice: Choice) -> ConfigSource:
        branch, values = self.branches[choice.branch], dict(choice.values)
        for axis in branch.axes_with_secrets:
            values |= axis.with_secrets_at(axis.position_of(choice.values))
        return reading.with_values(branch.settings, values)

    def values_of(self, choice: Choice) -> dict[str, Any] | None:
        """Of a point that was stored, without any secrets. None if sweep.yaml has been edited, and lacks the point."""
        if choice.branch >= len(self.branches):
            return None
        branch = self.branches[choice.branch]
        try:
            values = branch.values_at([axis.position_of(choice.values) for axis in branch.axes])
        except (StopIteration, KeyError, TypeError, ValueError):
            return None
        varied = {own.name for axis in branch.axes if axis.kind not in RANGES for own in axis.dimensions}
        stored = {name: values[name] if name in varied else value for name, value in choice.values.items()}
        return values if without_secrets(stored) == without_secrets(values) else None
