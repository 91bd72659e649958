"""Writes one policy's steps into a segment: a table with a column for each slot, and a row for each of its steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rollick.base.arrays import Array, Flags, Floats, Integers, NamedArrays, State
from rollick.data.segment import Rows, Segment, SegmentShape
from rollick.data.spaces import Spaces
from rollick.envs.env import Env, Timestep
from rollick.kernels.compiler import bind, kernel
from rollick.policies.policy import Decision


class Recorder:
    """Column i records `slots[i]` while the policy is assigned there. The flags and `state` are over all slots."""

    def __init__(
        self,
        env: Env,
        spaces: Spaces,
        slots: Integers,
        assigned: Flags,
        active: Flags,
        state: Floats,
        shape: SegmentShape,
    ) -> None:
        if state.shape[1] and shape.overlap != 1:
            raise ValueError("the segments of a recurrent policy overlap by one row")
        inputs = env.timestep.inputs().arrays()
        if any(width > array.shape[1] for width, array in zip(spaces.widths, inputs, strict=True)):
            raise ValueError("a policy that is recorded needs more than the env shows")
        self._env, self.shape = env, shape
        self._slots, self._assigned, self._active, self._state = slots, assigned, active, state
        height, columns = shape.rollout + shape.overlap, len(slots)
        self._rows = Rows.zeros(height, columns, spaces)
        self._length: Integers = np.zeros(columns, np.int64)
        sequences = -(-height // shape.sequence_length)
        self._stored_states = np.zeros((sequences, columns, state.shape[1]), np.float32)
        self._newest_state = np.zeros((columns, state.shape[1]), np.float32)
        self._extras: NamedArrays = {}
        self._no_action = np.zeros((env.slots, spaces.action_size), np.float32), np.zeros(env.slots, np.float32)
        fixed = env.timestep, slots, assigned, active, self._rows, self._length
        self._write = bind(_write, *fixed, like=(*self._no_action, 0))
        self.full = False

    def begin(self) -> None:
        """Drops every row, and writes those of an env that was just reset."""
        self._length[:] = 0
        self._active[:] = False
        self.write(None, 0)

    def write(self, decision: Decision | None, version: int) -> None:
        """Completes the rows that `decision` answered, and adds those that the env shows after acting on it."""
        sample, log_prob = (decision.sample, decision.log_prob) if decision else self._no_action
        if sample.shape != self._no_action[0].shape or log_prob.shape != self._no_action[1].shape:
            raise ValueError(f"a decision has samples {sample.shape} and log-probabilities {log_prob.shape}")
        if self._env.extras:
            self._write_extras(self._env.extras, self._env.timestep.due & self._assigned, self._length)
        if self._newest_state.size:
            self._write_states()
        sample = np.ascontiguousarray(sample, np.float32)
        self.full = self._write(sample, np.ascontiguousarray(log_prob, np.float32), version)

    def write_decision_extras(self, extras: Mapping[str, Array]) -> None:
        """Adds a policy's own arrays to the rows that it has just answered."""
        if shared := extras.keys() & self._env.extras.keys():
            raise ValueError(f"the env and the policy both have an extra called {min(shared)}")
        self._write_extras(extras, self._active, self._length - 1)

    def _write_extras(self, extras: Mapping[str, Array], wanted: Flags, cursors: Integers) -> None:
        columns = np.flatnonzero(wanted[self._slots])
        for name, values in extras.items():
            if name not in self._extras:
                self._extras[name] = np.zeros(self._rows.last.shape + values.shape[1:], values.dtype)
            self._extras[name][cursors[columns], columns] = values[self._slots[columns]]

    def _write_states(self) -> None:
        due = (self._env.timestep.due & self._assigned)[self._slots]
        self._newest_state[due] = self._state[self._slots[due]]
        sequence, offset = np.divmod(self._length, self.shape.sequence_length)
        columns = np.flatnonzero(due & (offset == 0))
        self._stored_states[sequence[columns], columns] = self._newest_state[columns]

    def view(self) -> Segment:
        """The rows so far, in the arrays that it goes on writing."""
        return Segment(self._rows, self._length, self._stored_states, self.shape, self._extras)

    def copy(self) -> Segment:
        rows = Rows._make(array.copy() for array in self._rows)
        extras = {name: array.copy() for name, array in self._extras.items()}
        return Segment(rows, self._length.copy(), self._stored_states.copy(), self.shape, extras)

    def move_on(self) -> None:
        """Drops the rows so far. Each column's newest stay, as the start of the next segment."""
        overlap = self.shape.overlap
        arrays: list[Any] = [*self._rows, *self._extras.values()]
        if self._length.min() == len(self._rows.last):
            for array in arrays:
                array[:overlap] = array[-overlap:]
        else:
            kept = np.maximum(self._length - overlap, 0) + np.arange(overlap)[:, None]
            for array in arrays:
                array[:overlap] = array[kept, np.arange(len(self._slots))]
        self._stored_states[0] = self._newest_state
        np.minimum(self._length, overlap, out=self._length)
        self.full = False

    def state_dict(self) -> State:
        used = int(self._length.max())
        return {
            "length": self._length,
            "rows": {name: array[:used] for name, array in self._rows._asdict().items()},
            "extras": {name: array[:used] for name, array in self._extras.items()},
            "stored_states": self._stored_states,
            "newest_state": self._newest_state,
        }

    def can_load(self, state: State) -> bool:
        """False if the saved rows do not fit, because the rollout was made shorter since."""
        length = state["length"]
        return bool(length.shape == self._length.shape and 0 <= length.min() <= length.max() <= len(self._rows.last))

    def load_state_dict(self, state: State) -> None:
        self._length[:] = state["length"]
        self.full = bool(self._length.max() == len(self._rows.last))
        for name, saved in state["extras"].items():
            self._extras[name] = np.zeros(self._rows.last.shape + saved.shape[2:], saved.dtype)
        for targets, saved in ((self._rows._asdict(), state["rows"]), (self._extras, state["extras"])):
            for name, array in targets.items():
                array[: len(saved[name])] = saved[name]
        sequences = min(len(self._stored_states), len(state["stored_states"]))
        self._stored_states[:sequences] = state["stored_states"][:sequences]
        self._newest_state[...] = state["newest_state"]


@kernel
def _write(
    now: Timestep,
    slots: Integers,
    assigned: Flags,
    acted: Flags,
    rows: Rows,
    length: Integers,
    sample: Floats,
    log_prob: Floats,
    version: int,
) -> bool:
    full = False
    for column in range(len(slots)):
        slot, row = np.uint64(slots[column]), np.uint64(length[column])  # unsigned indices are not wrapped round
        if acted[slot] and row > 0:
            previous = row - np.uint64(1)
            for index in range(sample.shape[1]):
                rows.action[previous, column, index] = sample[slot, index]
            rows.log_prob[previous, column], rows.version[previous, column] = log_prob[slot], version
        if now.due[slot] and assigned[slot]:
            if length[column] >= len(rows.last):
                raise RuntimeError("a full segment was not flushed")
            for index in range(rows.observation.shape[2]):
                rows.observation[row, column, index] = now.observation[slot, index]
            for index in range(rows.pixels.shape[2]):
                rows.pixels[row, column, index] = now.pixels[slot, index]
            for index in range(rows.mask.shape[2]):
                rows.mask[row, column, index] = now.mask[slot, index]
            rows.reward[row, column], rows.duration[row, column] = now.reward[slot], now.duration[slot]
            rows.first[row, column], rows.last[row, column] = now.first[slot], now.last[slot]
            rows.terminal[row, column] = now.terminal[slot]
            length[column] += 1
            full |= length[column] == len(rows.last)
    return full
