"""The Segment, a rollout fragment: the one record that collectors write and learners read."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollick.base.arrays import Array, Bytes, Flags, Floats, Integers, NamedArrays
from rollick.data.spaces import Inputs, Spaces

PRIORITY = "priority"
"""The key of `Segment.extras` in which a collector gives each step's first priority in the replay buffer."""


class Rows(NamedTuple):
    """The arrays that every segment has, each shaped [rollout + overlap, column, ...].

    A row is one time step of one agent. An episode's final observation is a row of its own, marked
    `last`, with no action.
    """

    observation: Floats  # this and the next two are as in `Inputs`
    pixels: Bytes
    mask: Flags
    reward: Floats  # gathered since the agent's previous action
    duration: Floats  # the time since that action, which discounting counts
    first: Flags
    last: Flags
    terminal: Flags  # a last row that has no future, as opposed to a time limit
    action: Floats  # as sampled, before clipping or scaling
    log_prob: Floats
    version: NDArray[np.int32]  # of the weights that chose the action

    @classmethod
    def zeros(cls, rows: int, columns: int, spaces: Spaces) -> "Rows":
        shape = (rows, columns)
        return cls(
            *spaces.blank_inputs(*shape),
            reward=np.zeros(shape, np.float32),
            duration=np.zeros(shape, np.float32),
            first=np.zeros(shape, bool),
            last=np.zeros(shape, bool),
            terminal=np.zeros(shape, bool),
            action=np.zeros((*shape, spaces.action_size), np.float32),
            log_prob=np.zeros(shape, np.float32),
            version=np.zeros(shape, np.int32),
        )

    def arrays(self) -> tuple[Array, ...]:
        """As `Inputs.arrays`."""
        return self

    def inputs(self) -> Inputs:
        """Flattened, so that row t of column c is row `t * columns + c`."""
        arrays = self.observation, self.pixels, self.mask
        return Inputs._make(array.reshape(self.last.size, array.shape[2]) for array in arrays)


@dataclass(frozen=True)
class SegmentShape:
    """What a learner asks its collectors for."""

    rollout: int
    overlap: int = 1
    """Rows that consecutive segments share, so that each can be learned from alone."""
    sequence_length: int = 1
    """A recurrent policy's state is stored before every so many rows."""

    def size_bytes(self, columns: int, spaces: Spaces) -> int:
        row = 4 * (spaces.observation_size + spaces.action_size + 4) + spaces.pixel_size + spaces.choices + 3
        return (self.rollout + self.overlap) * columns * row


@dataclass
class Segment:
    """Consecutive rows of one policy. Each column is one agent's own decisions, in order."""

    rows: Rows
    length: Integers
    """The rows that each column holds. With uneven turns some are short; the rest of those is padding."""
    state: Floats
    """The recurrent state before every `sequence_length`-th row: [sequence, column, size]."""
    shape: SegmentShape
    extras: NamedArrays = field(default_factory=dict)
    """More arrays that the env or the policy declared, shaped like `rows`."""
    first_column: int = 0
    """Its place among all the policy's columns, where workers send their segments one by one."""

    def acted(self) -> Flags:
        """The rows to learn from: those with an action, other than the overlap that the next segment has too."""
        before_overlap = np.arange(len(self.rows.last))[:, None] < self.length - self.shape.overlap
        mask: Flags = before_overlap & ~self.rows.last
        return mask

    def steps(self) -> int:
        return int(np.count_nonzero(self.acted()))

    def lag_behind(self, version: int) -> float:
        """By how many versions the weights that chose its actions are older, on average."""
        versions = self.rows.version[self.acted()]
        return version - float(versions.mean()) if len(versions) else 0.0

    def with_terminal_ends(self) -> "Segment":
        """A view in which a time limit ends the return too."""
        return replace(self, rows=self.rows._replace(terminal=self.rows.last))

    def columns(self, span: slice) -> "Segment":
        """Views of some of its columns."""
        rows = Rows._make(array[:, span] for array in self.rows.arrays())
        extras = {name: array[:, span] for name, array in self.extras.items()}
        return Segment(rows, self.length[span], self.state[:, span], self.shape, extras, self.first_column + span.start)


def join_segments(parts: Sequence[Segment]) -> Segment:
    """A copy of their columns, side by side. An extra is made when first written, so one that lacks it gets zeros."""
    rows = Rows._make(np.hstack(arrays) for arrays in zip(*(part.rows.arrays() for part in parts), strict=True))
    length = np.concatenate([part.length for part in parts])
    state = np.hstack([part.state for part in parts])
    examples = {name: array for part in parts for name, array in part.extras.items()}
    extras = {name: np.hstack([_extra_or_zeros(part, name, like) for part in parts]) for name, like in examples.items()}
    return Segment(rows, length, state, parts[0].shape, extras, parts[0].first_column)


def _extra_or_zeros(segment: Segment, name: str, like: Array) -> Array:
    if name in segment.extras:
        return segment.extras[name]
    return np.zeros(segment.rows.last.shape + like.shape[2:], like.dtype)
