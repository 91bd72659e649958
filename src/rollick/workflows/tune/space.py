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

_SWEEP_WIDE_KEYS = (("tune",), ("storage",), ("workers", "backend"), ("workers", "address"))


class Choice(NamedTuple):
    """One point of the space."""

    branch: int
    values: dict[str, Any]
    """By dotted key, and without secrets, since they are stored and shown. `Space.settings_at` puts those back."""


def _shown_option(dimension: Dimension, index: int) -> Any:
    """Options that differ only in a secret are told apart by their number."""
    shown = without_secrets(dimension.values[index], dimension.key)
    if missing_secrets(shown, dimension.key) and without_secrets(dimension.values, dimension.key).count(shown) > 1:
        return f"option {index + 1}"
    return shown


class Axis(NamedTuple):
    """An independent direction of the search: a single search space, or all the zipped lists."""

    dimensions: tuple[Dimension, ...]

    @property
    def kind(self) -> str:
        return self.dimensions[0].kind

    @property
    def values(self) -> list[Any]:
        """A range's ends. Of zipped lists, the first."""
        return list(self.dimensions[0].values)

    def at(self, position: Any) -> dict[str, Any]:
        """A position is a number in a range, or an index in a list."""
        if self.kind in RANGES:
            return {self.dimensions[0].name: round(position) if self.kind == "integer" else float(position)}
        return {space.name: _shown_option(space, position) for space in self.dimensions}

    def with_secrets_at(self, position: Any) -> dict[str, Any]:
        if self.kind in RANGES:
            return self.at(position)
        return {space.name: space.values[position] for space in self.dimensions}

    def position_of(self, values: dict[str, Any]) -> Any:
        if self.kind in RANGES:
            return values[self.dimensions[0].name]
        forms = (self.at, self.with_secrets_at)  # a record of format 1 has the second
        indices = range(len(self.values))
        return next(index for form in forms for index in indices if form(index).items() <= values.items())

    def draw(self, rng: random.Random) -> Any:
        if self.kind not in RANGES:
            return rng.randrange(len(self.values))
        low, high = self.values
        if self.kind == "loguniform":
            return min(max(math.exp(rng.uniform(math.log(low), math.log(high))), low), high)
        return rng.randint(int(low), int(high)) if self.kind == "integer" else rng.uniform(low, high)

    def probe_positions(self) -> list[Any]:
        """If these give valid configs, so does the rest."""
        if self.kind not in RANGES:
            return list(range(len(self.values)))
        low, high = self.values
        return [low + (high - low) / math.pi, low, high]


class Branch:
    """The settings with one entry of `tune.points`."""

    def __init__(self, settings: ConfigSource, entry: ConfigSource) -> None:
        self.settings = settings.under(entry)
        spaces = list(search_spaces.dimensions(self.settings.values))
        for dimension in spaces:
            dimension.check(self.settings.origins)
        for key in [space.key for space in spaces] + [key for key, _ in search_spaces.leaves(entry.values)]:
            if shared := next((".".join(shared) for shared in _SWEEP_WIDE_KEYS if overlap(key, shared)), None):
                raise InputError(f"{locate(key, self.settings.origins)}{shared} is the same for a whole sweep.")
        zipped = tuple(space for space in spaces if space.kind == "zip")
        if len({len(space.values) for space in zipped}) > 1:
            lengths = ", ".join(f"{space.name} has {len(space.values)}" for space in zipped)
            raise InputError(f"{locate(zipped[-1].key, settings.origins)}Zipped lists need one length, but {lengths}.")
        self.axes = [Axis(zipped if space.kind == "zip" else (space,)) for space in spaces if space not in zipped[1:]]
        secret = [space for space in spaces if any(secrets_in(space.values, space.key))]
        self.axes_with_secrets = [axis for axis in self.axes if any(space in secret for space in axis.dimensions)]
        self.entry_values = {".".join(key): value for key, value in search_spaces.leaves(entry.values)}

    def values_at(self, positions: list[Any]) -> dict[str, Any]:
        chosen = [axis.at(position) for axis, position in zip(self.axes, positions, strict=True)]
        fixed = {name: value for name, value in self.entry_values.items() if not any(search_spaces.dimensions([value]))}
        return {**without_secrets(fixed), **{name: value for part in chosen for name, value in part.items()}}


def overlap(first: Key, second: Key) -> bool:
    """Whether the keys are the same, or one lies inside the other."""
    return first[: len(second)] == second[: len(first)]


class Space:
    def __init__(self, settings: ConfigSource, points: list[dict[str, Any]], *, enumerates_choices: bool) -> None:
        """`settings` have no `tune` section."""
        self.branches = [Branch(settings, reading.from_mapping(entry)) for entry in points or [{}]]
        self._enumerated = ("grid", "zip", "choice") if enumerates_choices else ("grid", "zip")
        self.axes = [axis for branch in self.branches for axis in branch.axes]
        self.drawn = [axis for axis in self.axes if axis.kind not in self._enumerated]
        self.grid_size = sum(math.prod(map(len, self._options_in(branch))) for branch in self.branches)

    def _options_in(self, branch: Branch) -> list[Any]:
        return [range(len(axis.values)) if axis.kind in self._enumerated else [None] for axis in branch.axes]

    def grid(self) -> list[tuple[int, tuple[int | None, ...]]]:
        """Each combination of the grids, with its branch. None stands for a value that is to be drawn."""
        search_spaces.check_count(self.grid_size)
        grids = (itertools.product(*self._options_in(branch)) for branch in self.branches)
        return [(number, cell) for number, cells in enumerate(grids) for cell in cells]

    def draw(self, rng: random.Random, cell: tuple[int, tuple[int | None, ...]] | None = None) -> Choice:
        number = cell[0] if cell else rng.randrange(len(self.branches))
        branch = self.branches[number]
        fixed = zip(branch.axes, cell[1] if cell else itertools.repeat(None), strict=False)
        return Choice(number, branch.values_at([axis.draw(rng) if index is None else index for axis, index in fixed]))

    def probes(self) -> Iterator[Choice]:
        """Points that show whether the whole space is valid: each option and each end of a range, once."""
        for number, branch in enumerate(self.branches):
            first = [axis.probe_positions()[0] for axis in branch.axes]
            yield Choice(number, branch.values_at(first))
            for index, axis in enumerate(branch.axes):
                for position in axis.probe_positions()[1:]:
                    yield Choice(number, branch.values_at([*first[:index], position, *first[index + 1 :]]))

    def settings_at(self, choice: Choice) -> ConfigSource:
        branch = self.branches[choice.branch]
        values = dict(choice.values)
        for axis in branch.axes_with_secrets:
            values |= axis.with_secrets_at(axis.position_of(choice.values))
        return reading.with_values(branch.settings, values)

    def values_of(self, choice: Choice) -> dict[str, Any] | None:
        """The values of a stored point, without secrets. None if sweep.yaml has been edited, and lacks the point."""
        if choice.branch >= len(self.branches):
            return None
        branch = self.branches[choice.branch]
        try:
            values = branch.values_at([axis.position_of(choice.values) for axis in branch.axes])
        except (StopIteration, KeyError, TypeError, ValueError):
            return None
        varied = {space.name for axis in branch.axes if axis.kind not in RANGES for space in axis.dimensions}
        stored = {name: values[name] if name in varied else value for name, value in choice.values.items()}
        return values if without_secrets(stored) == without_secrets(values) else None
