"""Transitions from a table: Rollick's own Parquet, or a user's CSV or Parquet."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import FLOAT32_MAX, Flags
from rollick.base.errors import InputError
from rollick.data import nesting
from rollick.data.datasets.cells import Batch
from rollick.data.datasets.columns import Columns
from rollick.data.datasets.config import ActionsConfig, DataConfig
from rollick.data.datasets.episodes import Episodes, Logged, stretches
from rollick.data.datasets.source import Chunk
from rollick.data.datasets.table_file import TableFile
from rollick.data.datasets.values import (
    Ranges,
    Values,
    encode_action,
    encode_inputs,
    overwrite,
    rows_per_chunk,
    size_of,
)
from rollick.data.descriptions import Space
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Inputs, Spaces

_ENDS = "set data.ends to terminated if no episode was cut off, to truncated if all were, or to the time limit in steps"


def declared_actions(actions: ActionsConfig, size: int) -> Space:
    """One bound stands for all `size` values."""
    if actions.choices:
        if len(actions.choices) == 1:
            return gym.Discrete(actions.choices[0], start=actions.start)
        return gym.MultiDiscrete(actions.choices, start=[actions.start] * len(actions.choices))
    bounds = [np.clip(side or [], -FLOAT32_MAX, FLOAT32_MAX).astype(np.float32) for side in (actions.low, actions.high)]
    longest = max(map(len, bounds))
    low, high = (np.resize(side, longest if longest > 1 else size) for side in bounds)
    return gym.Box(low, high)


def infer_spaces(file: TableFile, columns: Columns, actions: ActionsConfig | None) -> Spaces | None:
    """From the first row, if there is one."""
    observation, action = (columns.find(role, required=True) for role in ("observation", "action"))
    if actions is None:
        raise InputError(
            f"{file.path} does not say which actions there are. Name the env, or set data.actions to the number "
            "of choices, as in data.actions=4, or to bounds, as in data.actions.low=-1 data.actions.high=1."
        )
    for batch in file.batches(list(dict.fromkeys(observation + action)), 64):
        size, action_size = (batch.values(names).array.shape[1] for names in (observation, action))
        if not size or not action_size:
            raise InputError(f"{batch.place(0)}: {(action if size else observation)[0]} has no values.")
        return Spaces(gym.Box(-np.inf, np.inf, (size,), np.float32), declared_actions(actions, action_size))
    return None


class TabularDataset:
    """A file and the meaning of its columns, which are all found before any row is read."""

    def __init__(
        self, file: TableFile, columns: Columns, config: DataConfig, spaces: Spaces, outcomes: bool, ranges: Ranges
    ) -> None:
        self._file = file
        self._spaces = spaces
        self._ends = config.ends
        self._outcomes = outcomes
        self._ranges = ranges
        self._later: list[TabularDataset] = []
        self._leaves = {
            "observation": [(part.path, part.space) for part in spaces.observations.parts],
            "action": list(nesting.leaves(spaces.action, "action")),
        }
        paths = {root: [path for path, space in leaves if size_of(space)] for root, leaves in self._leaves.items()}
        self._observation = columns.groups("observation", paths["observation"], required=True)
        self._action = columns.groups("action", paths["action"], required=True)
        self._mask = self._mask_columns(columns, "", required=spaces.observations.has_mask)
        self._following: list[list[str]] = []
        self._next_mask: list[str] = []
        self._single: dict[str, str] = {}  # the column of each role that takes only one
        self.dropped = 0
        observed = {name for group in self._observation for name in group}
        for role in ("action", "next_observation"):
            if shared := [name for name in columns.mentioned(role) if name in observed]:
                raise InputError(
                    f"{file.path}: the column {shared[0]} is both in the observation and in the {role}. "
                    "Narrow data.columns.observation."
                )
        if outcomes:
            self._following = columns.groups("next_observation", paths["observation"])
            self._next_mask = self._mask_columns(columns, "next_", required=False) if self._following else []
            for role in ("reward", "terminated", "truncated", "done", "episode", "step", "duration"):
                if name := columns.one(role, required=role == "reward"):
                    self._single[role] = name
            if "duration" in self._single and config.columns.duration is None and not file.spaces:
                name = self._single["duration"]
                raise InputError(
                    f"{file.path} has a column {name}. If a step is to be discounted by gamma ** {name}, set "
                    f"data.columns.duration={name}; if the column means something else, data.columns.duration=[]."
                )
            self._check_ends(columns)

    def _mask_columns(self, columns: Columns, prefix: str, *, required: bool) -> list[str]:
        role = prefix + MASK_KEY
        names = columns.find(role)
        if not names and self._spaces.observations.has_mask:
            names = columns.field(f"{prefix}observation", MASK_KEY) or columns.find(role, required=required)
        if names and not self._spaces.choices:
            raise InputError(
                f"{columns.file}: {names[0]} does not apply to Box actions. To ignore it, set data.columns.{role}=[]."
            )
        return names

    def _check_ends(self, columns: Columns) -> None:
        roles = self._single.keys()
        ends = self._ends
        if not roles & {"terminated", "done"}:
            if ends is None:
                raise columns.missing("terminated", "terminated", f", or {_ENDS}")
            if ends == "terminated" and "episode" not in roles:
                raise columns.missing("episode", "episode", ", or the one that marks ends in data.columns.done")
        if ends is not None or "truncated" in roles:
            return
        if "terminated" not in roles:
            raise InputError(
                f"{columns.file}: {self._single['done']} does not tell a termination from a time limit. Name a column "
                f"that marks time limits in data.columns.truncated, or {_ENDS}."
            )
        if not self._following and not roles & {"done", "episode"}:
            raise InputError(
                f"{columns.file} does not show where an episode was cut off, so the next one would be joined to it. "
                f"Name a column in data.columns.truncated, episode or next_observation, or {_ENDS}."
            )

    def join(self, later: "TabularDataset") -> bool:
        """Takes over the next file, if an episode that goes on there would otherwise get the wrong kind of end."""
        roles = self._single.keys()
        ends_by_id = self._ends == "terminated" and not roles & {"terminated", "done"}
        ends_by_length = isinstance(self._ends, int) and "truncated" not in roles
        joins = "episode" in roles and (ends_by_id or ends_by_length) and self._roles() == later._roles()
        if joins:
            self._later.append(later)
        return joins

    def _roles(self) -> tuple[object, ...]:
        return set(self._single), bool(self._following), bool(self._mask), bool(self._next_mask)

    def chunks(self) -> Iterator[Chunk]:
        if not self._outcomes:
            for batch in self._batches():
                yield Chunk.without_outcomes(*self._decision(batch))
            return
        self.dropped = 0
        files = (map(table._logged, table._batches()) for table in (self, *self._later))
        for batches in stretches(files):
            episodes = Episodes(self._spaces, self._ends, has_next_mask=bool(self._next_mask) or not self._mask)
            yield from episodes.chunks(batches)
            self.dropped += episodes.dropped

    def _batches(self) -> Iterator[Batch]:
        groups = [*self._observation, *self._action, self._mask, *self._following, self._next_mask]
        names = list(dict.fromkeys([*(name for group in groups for name in group), *self._single.values()]))
        return self._file.batches(names, rows_per_chunk(self._spaces), [self._single.get("episode", "")])

    def _inputs(self, batch: Batch, parts: list[Values], mask: list[str]) -> Inputs:
        return encode_inputs(self._spaces, parts, batch.values(mask, (self._spaces.choices,)) if mask else None)

    def _following_inputs(self, batch: Batch) -> Inputs:
        return self._inputs(batch, self._parts(batch, self._following, "observation"), self._next_mask)

    def _decision(self, batch: Batch) -> tuple[Inputs, Any]:
        parts = self._parts(batch, self._observation, "observation")
        inputs = self._inputs(batch, parts, self._mask)
        self._ranges.add(parts)
        return inputs, encode_action(self._spaces, self._parts(batch, self._action, "action"), inputs.mask)

    def _logged(self, batch: Batch) -> Logged:
        inputs, action = self._decision(batch)
        single = {
            role: batch.values([name], ()).sized(1, "it must have")
            for role, name in self._single.items()
            if role != "episode"
        }
        terminated, truncated, done = (
            single[role].flags()[:, 0] if role in single else None for role in ("terminated", "truncated", "done")
        )
        duration = np.ones(len(action), np.float32)
        if "duration" in single:
            duration = single["duration"].floats()[:, 0]
            single["duration"].require(duration[:, None] >= 0, "0 or more")
        step = None
        if "step" in single:
            step = single["step"].array[:, 0].astype(np.float64)
            single["step"].require(np.isfinite(step)[:, None], "a finite number")
        episode = batch.labels(self._single["episode"]) if "episode" in self._single else None
        following = self._next_inputs(batch, inputs, done if terminated is None else terminated)
        reward = single["reward"].floats()[:, 0]
        return Logged(
            batch.place, inputs, action, reward, duration, following, terminated, truncated, done, episode, step
        )

    def _next_inputs(self, batch: Batch, inputs: Inputs, final: Flags | None) -> Inputs | None:
        """Logs often leave the next observation empty where there is no next step."""
        if not self._following:
            return None
        absent = None if final is None else final & batch.blank(self._following[0][0])
        if absent is None or not absent.any():
            return self._following_inputs(batch)
        following = Inputs._make(array.copy() for array in inputs)
        if len(rows := np.flatnonzero(~absent)):
            overwrite(following, rows, self._following_inputs(batch.take(rows)))
        return following

    def _parts(self, batch: Batch, groups: list[list[str]], root: str) -> list[Values]:
        """The values of each array of the observation or the action, from one group of columns or from one each."""
        sizes = [size_of(space) for _, space in self._leaves[root]]
        filled = [(path, space) for path, space in self._leaves[root] if size_of(space)]
        if len(groups) < len(filled):
            return batch.values(groups[0], (sum(sizes),)).sized(sum(sizes), f"the {root} has").split(sizes)
        parts = [
            batch.values(names, space.shape).sized(size_of(space), f"the {nesting.label(root, path)} has")
            for names, (path, space) in zip(groups, filled, strict=True)
        ]
        remaining = iter(parts)
        return [next(remaining) if size else parts[0].split([0])[0] for size in sizes]
