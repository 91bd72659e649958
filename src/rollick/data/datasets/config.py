"""The `data` section of the config. docs/reference/datasets.md explains it."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rollick.base.config import Count, Label, Number, Section, Whole

MINARI_PREFIX = "minari:"
"""A path that starts with this is the id of a dataset in the local Minari folder."""
_MOST_CHOICES = 1_000_000


def _paths(value: Any) -> Any:
    paths = [os.fspath(path) if isinstance(path, os.PathLike) else path for path in _listed(value)]
    if not paths or not all(isinstance(path, str) and path for path in paths):
        raise ValueError("should be the path of a file or folder, or a list of paths")
    return paths if isinstance(value, list | tuple) else paths[0]


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _by_choices(value: object) -> object:
    return value if value is None or isinstance(value, dict | Section) else {"choices": value}


def _ends(value: object) -> object:
    if value in (None, "terminated", "truncated") or (type(value) is int and 0 < value < 2**63):
        return value
    raise ValueError("should be terminated, truncated or a time limit in steps")


# pandas names columns 0, 1 and 2 unless it is told otherwise, and YAML reads those as numbers.
Names = Annotated[list[Label], BeforeValidator(_listed)]
Bounds = Annotated[list[Number], Field(min_length=1), BeforeValidator(_listed)]
Choices = Annotated[list[Annotated[Count, Field(le=_MOST_CHOICES)]], Field(min_length=1), BeforeValidator(_listed)]


class ColumnsConfig(Section):
    """A table's column names. None stands for the key's name, and an empty list says that there is no such column."""

    observation: Names | None = None
    action: Names | None = None
    reward: Names | None = None
    next_observation: Names | None = None
    terminated: Names | None = None
    truncated: Names | None = None
    done: Names | None = None
    episode: Names | None = None
    step: Names | None = None
    action_mask: Names | None = None
    next_action_mask: Names | None = None
    duration: Names | None = None


class ActionsConfig(Section):
    """The action space, for a table that is read without an env."""

    choices: Choices | None = None
    start: Annotated[Whole, Field(gt=-(2**31), lt=2**31)] = 0
    low: Bounds | None = None
    high: Bounds | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.choices and not self.low and not self.high:
            return self
        if self.choices or self.start or not self.low or not self.high:
            raise ValueError("give either choices, as in {choices: 4}, or both bounds, as in {low: -1, high: 1}")
        if len({len(self.low), len(self.high)} - {1}) > 1:
            raise ValueError("low and high should be equally long")
        size = max(len(self.low), len(self.high))
        if any(low > high for low, high in zip(self.low * size, self.high * size, strict=False)):
            raise ValueError("low should not be above high")
        return self


class DataConfig(Section):
    path: Annotated[str | list[str], BeforeValidator(_paths)]
    memory_mb: Count = 1024
    """The most that is held in memory. More data than this is learned from a part at a time."""
    columns: ColumnsConfig = Field(default_factory=ColumnsConfig)
    actions: Annotated[ActionsConfig | None, BeforeValidator(_by_choices)] = None
    ends: Annotated[Literal["terminated", "truncated"] | int | None, BeforeValidator(_ends)] = None
    """How episodes end, where a table's columns leave that open. A number is a time limit in steps."""
    join_files: bool = True
    """Whether an episode whose end `ends` must tell may go on in the next file."""
    round_observations: bool = False
    """Accepts observations whose changes float32 loses."""
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
