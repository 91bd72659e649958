"""The replay buffer: when it is ready, and what a checkpoint holds of it."""

import functools
from collections.abc import Callable, Iterable
from typing import Protocol

import numpy as np

from rollick.base.arrays import Floats, Integers, NamedArrays, State
from rollick.base.errors import InputError, count_of
from rollick.base.group import ALONE, Group
from rollick.base.schedules import value_at
from rollick.data.buffer import Buffer
from rollick.data.replay import inserting, sampling
from rollick.data.replay.config import ReplayConfig
from rollick.data.replay.ring import NONE, OLDEST, TOTAL, empty_ring, load_pieces, read_piece, row_bytes
from rollick.data.returns import RewardShaping
from rollick.data.segment import PRIORITY, Rows, Segment
from rollick.data.spaces import Spaces
from rollick.data.transitions import Transitions
from rollick.kernels.compiler import bind
from rollick.kernels.random import make_streams

_MOST_PIECE_ROWS = 8192
_MOST_PIECE_BYTES = 32 * 2**20
_NO_ERRORS = np.zeros((0, 0), np.float32)


class _Setup(Protocol):
    """What the buffer reads of an algorithm's `Setup`."""

    @property
    def spaces(self) -> Spaces: ...
    @property
    def columns(self) -> int: ...
    @property
    def frames(self) -> int: ...
    @property
    def seed(self) -> int: ...


def replay_bytes(config: ReplayConfig, spaces: Spaces, frames: int) -> int:
    priorities = 4 * config.size + (16 << (config.size - 1).bit_length())
    return config.size * (row_bytes(spaces, frames) + 8) + priorities * config.prioritized


class ReplayBuffer(Buffer):
    """Gives `Transitions` with n-step returns, once `warmup` steps have passed, at `updates_per_step` for each step.

    `sample` writes over the batch that it last returned.
    """

    group: Group = ALONE
    """The learners whose buffers must be ready together. Each update has a minibatch from every one of them."""
    _relabels = False
    _state_size = 0
    """The floats of recurrent state that follow the observation in each stored row."""

    def __init__(
        self,
        setup: _Setup,
        replay: ReplayConfig | None = None,
        *,
        minibatch: int = 256,
        gamma: float = 0.99,
        n_step: int = 1,
        warmup: int = 1000,
        updates_per_step: float = 1.0,
        reward: RewardShaping | None = None,
    ) -> None:
        self._config = config = replay or ReplayConfig()
        if config.hindsight and not self._relabels:
            raise InputError("This algorithm builds its own replay buffer, which lacks hindsight. Leave that key out.")
        if config.size < (least := setup.columns * (setup.frames + 1)):
            raise InputError(
                f"algo.replay.size is {config.size:,}, which cannot hold a transition of each of "
                f"{count_of(setup.columns, 'env')}. Raise it to {least:,} or more."
            )
        if min(minibatch, n_step) < 1:
            raise InputError(f"A replay buffer's minibatch ({minibatch}) and n_step ({n_step}) must be at least 1.")
        spaces = setup.spaces
        self._warmup = warmup
        self._updates_per_step = updates_per_step
        stored = Spaces(spaces.observation, spaces.action, spaces.state_size + self._state_size)
        self._ring = ring = empty_ring(config.size, stored, setup.frames, config.alpha if config.prioritized else None)
        self._piece_rows = min(max(_MOST_PIECE_BYTES // row_bytes(stored, setup.frames), 1), _MOST_PIECE_ROWS)
        self._streams = make_streams([setup.seed], "replay")
        self._batch = Transitions.zeros(minibatch, spaces)
        self._latest: Integers = np.zeros(0, np.int64)  # for each column, the number of its newest row
        self._steps = self._prefilled = 0
        self._pending_updates = 0.0
        self._can_draw = False
        self._began_at: int | None = None
        """The run's steps when the first ones came, from which the warm-up counts. A later task or turn has its own."""
        self._shaping = shaping = reward or RewardShaping()
        self._window = window = sampling.NStepConfig(
            n_step, float(gamma), shaping.shift, shaping.factor, *shaping.limits(), shaping.log
        )
        self._draw = bind(sampling.sample_batch, ring, window, self._streams, self._batch, like=(1.0,))
        self._example = Rows.zeros(2, 2, stored)
        like = self._example, self._latest, self._latest, _NO_ERRORS
        self._insert = bind(inserting.insert, ring, spaces.actions.edges, like=like)
        self._holds_a_transition = bind(inserting.holds_a_transition, ring)
        if config.prioritized:
            self._reprioritize = bind(sampling.reprioritize, ring, like=(self._latest, self._batch.reward))

    def __len__(self) -> int:
        return int(self._ring.counts[TOTAL] - self._ring.counts[OLDEST])

    def begin_iteration(self, steps: int) -> None:
        self._steps = steps  # other policies' steps count too, as in every schedule

    def add(self, segment: Segment) -> None:
        start, stop = segment.first_column, segment.first_column + len(segment.length)
        if stop > len(self._latest):
            self._latest = np.pad(self._latest, (0, stop - len(self._latest)), constant_values=NONE)
        self._store(segment, self._latest[start:stop])
        self._earn_updates(segment.steps())

    def _earn_updates(self, steps: int) -> None:
        steps = sum(self.group.counts(steps))
        if self._began_at is None and steps:  # a policy whose agents have not joined yet gets empty segments
            self._began_at = self._steps
        self._steps += steps
        if all(self.group.counts(self._can_draw)) and self._began_at is not None:
            since_warmup = max(self._steps - self._began_at - self._warmup, 0)
            self._pending_updates += self._updates_per_step * min(since_warmup, steps) / self.group.size

    def prefill(self, segment: Segment) -> None:
        """Adds steps that this run did not collect, and that earn no updates."""
        self._store(segment, np.full(len(segment.length), NONE, np.int64))
        self._prefilled += segment.steps()

    def describe(self) -> dict[str, str]:
        return {"data": f"{self._prefilled:,} transitions, put in the replay buffer"} if self._prefilled else {}

    def _store(self, segment: Segment, latest: Integers) -> None:
        shape = len(segment.rows.last), len(latest)
        expected = [(shape + array.shape[2:], array.dtype) for array in self._example]
        if [(array.shape, array.dtype) for array in segment.rows] != expected or segment.shape.overlap != 1:
            raise ValueError("a segment does not fit the buffer's spaces, or overlaps by more than a row")
        rows = Rows._make(map(np.ascontiguousarray, segment.rows))
        errors = segment.extras.get(PRIORITY, _NO_ERRORS) if self._config.prioritized else _NO_ERRORS
        if errors is not _NO_ERRORS and (errors.shape != shape or not np.isfinite(errors).all()):
            raise ValueError(f"the extra called {PRIORITY} must be a finite number for each row")
        length = np.ascontiguousarray(segment.length, np.int64)
        self._insert(rows, length, latest, np.ascontiguousarray(errors, np.float32))
        self._can_draw = self._holds_a_transition()

    def ready(self) -> bool:
        return self._can_draw and self._pending_updates >= 1 - 1e-9  # ten tenths are a little less than one

    def sample(self) -> Transitions:
        if not self._can_draw:
            raise ValueError("the replay buffer holds no transition")
        self._pending_updates -= 1
        self._draw(value_at(self._config.beta, self._steps) if self._config.prioritized else 0.0)
        return self._batch

    def drop_pending(self) -> None:
        self._pending_updates = 0.0

    def reprioritize(self, batch: Transitions, priorities: Floats) -> None:
        if self._config.prioritized:
            if priorities.shape != batch.key.shape or not np.isfinite(priorities).all():
                raise ValueError("there must be a finite priority for each row of the batch")
            self._reprioritize(np.ascontiguousarray(batch.key, np.int64), np.ascontiguousarray(priorities, np.float32))

    def state_dict(self) -> State:
        ring = self._ring
        return {
            "oldest": int(ring.counts[OLDEST]),
            "total": int(ring.counts[TOTAL]),
            "latest": self._latest,
            "priorities": np.roll(ring.priority, -int(ring.counts[OLDEST]))[: len(self)],
            "highest_priority": float(ring.highest[0]),
            "began_at": self._began_at,
            "owed": self._pending_updates,
            "streams": self._streams,
        }

    def pieces(self) -> dict[str, Callable[[], NamedArrays]]:
        """A piece keeps its name while the ring overwrites its rows, since a reader passes over those."""
        oldest, total = self._ring.counts.tolist()
        size = self._piece_rows
        spans = [(start, min(start + size, total)) for start in range(oldest // size * size, total, size)]
        read = self._read_piece
        return {f"replay-{start}-{stop}": functools.partial(read, max(start, oldest), stop) for start, stop in spans}

    def _read_piece(self, start: int, stop: int) -> NamedArrays:
        return read_piece(self._ring, start, stop)

    def load_state_dict(self, state: State) -> None:
        """Of more rows than there is room for, the newest are kept. `load_pieces` must follow."""
        oldest, total = int(state["oldest"]), int(state["total"])
        self._latest = np.array(state["latest"], np.int64).reshape(-1)
        if not 0 <= oldest <= total or (self._latest >= total).any():
            raise ValueError("the replay's counts contradict each other")
        self._ring.counts[:] = max(oldest, total - self._config.size), total
        self._ring.highest[0] = state["highest_priority"]
        self._saved_priorities = state["priorities"]
        self._began_at = None if state["began_at"] is None else int(state["began_at"])
        self._pending_updates = float(state["owed"])
        self._streams[:] = state["streams"]

    def load_pieces(self, pieces: Iterable[NamedArrays]) -> None:
        load_pieces(self._ring, pieces)
        if self._config.prioritized:
            sampling.restore_priorities(self._ring, np.ascontiguousarray(self._saved_priorities, np.float32))
        self._can_draw = self._holds_a_transition()
