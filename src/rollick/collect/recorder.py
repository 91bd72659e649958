"""Writes one policy's steps into a segment: a table with a column for each slot, and a row for each of its steps."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import Array, Flags, Floats, Integers, NamedArrays, State
from rollick.data.segment import Rows, Segment, SegmentShape
from rollick.data.spaces import Spaces
from rollick.envs.env import Env, Timestep
from rollick.kernels.program import Program
from rollick.kernels.routines import Routine, address_in, copy_bytes, routine


class _States(NamedTuple):
    present: Floats
    newest: Floats
    stored: Floats
    sequence_length: int


class Recorder:
    """Column i records `slots[i]` while the policy is assigned there. The other arrays are over all slots."""

    def __init__(
        self,
        env: Env,
        spaces: Spaces,
        slots: Integers,
        assigned: Flags,
        active: Flags,
        state: Floats,
        sample: Floats,
        log_prob: Floats,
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
        self.version: Integers = np.zeros(1, np.int64)
        """Of the policy's weights."""
        self._is_full = np.zeros(1, bool)
        states = _States(state, self._newest_state, self._stored_states, shape.sequence_length) if state.size else None
        decided = sample, log_prob, self.version
        fixed = env.timestep, slots, assigned, active, self._rows, self._length, *decided, self._is_full, states
        self._write = Routine(_write, *fixed)

    @property
    def full(self) -> bool:
        return bool(self._is_full[0])

    def room(self) -> int:
        """So many ticks cannot overfill it."""
        return len(self._rows.last) - int(self._length.max())

    def add_to(self, program: Program, slots: range) -> None:
        """Has it complete the rows of these slots that were acted on, and add those that the env shows after that."""
        program.add(self._write, *np.searchsorted(self._slots, [slots.start, slots.stop]).tolist())

    def begin(self) -> None:
        """Drops every row."""
        self._length[:] = 0
        self._is_full[0] = False

    def drop_columns(self, columns: slice) -> None:
        self._length[columns] = 0

    def write_env_extras(self) -> None:
        """Before the rows are added."""
        self._write_extras(self._env.extras, self._env.timestep.due & self._assigned, self._length)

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
        self._is_full[0] = False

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
        self._is_full[0] = not self.room()
        for name, saved in state["extras"].items():
            self._extras[name] = np.zeros(self._rows.last.shape + saved.shape[2:], saved.dtype)
        for targets, saved in ((self._rows._asdict(), state["rows"]), (self._extras, state["extras"])):
            for name, array in targets.items():
                array[: len(saved[name])] = saved[name]
        sequences = min(len(self._stored_states), len(state["stored_states"]))
        self._stored_states[:sequences] = state["stored_states"][:sequences]
        self._newest_state[...] = state["newest_state"]


@routine
def _write(
    first: int,
    stop: int,
    now: Timestep,
    slots: Integers,
    assigned: Flags,
    acted: Flags,
    rows: Rows,
    length: Integers,
    sample: Floats,
    log_prob: Floats,
    version: Integers,
    is_full: Flags,
    states: _States | None,
) -> None:
    for column in range(first, stop):
        slot, row = np.uint64(slots[column]), np.uint64(length[column])  # unsigned indices are not wrapped round
        if acted[slot] and row > 0:
            previous = row - np.uint64(1)
            for index in range(sample.shape[1]):
                rows.action[previous, column, index] = sample[slot, index]
            rows.log_prob[previous, column], rows.version[previous, column] = log_prob[slot], version[0]
        if now.due[slot] and assigned[slot]:
            if length[column] >= len(rows.last):
                raise RuntimeError("a full segment was not flushed")
            for index in range(rows.observation.shape[2]):
                rows.observation[row, column, index] = now.observation[slot, index]
            copy_bytes(address_in(rows.pixels[row, column], 0), address_in(now.pixels[slot], 0), rows.pixels.shape[2])
            for index in range(rows.mask.shape[2]):
                rows.mask[row, column, index] = now.mask[slot, index]
            rows.reward[row, column], rows.duration[row, column] = now.reward[slot], now.duration[slot]
            rows.first[row, column], rows.last[row, column] = now.first[slot], now.last[slot]
            rows.terminal[row, column] = now.terminal[slot]
            if states is not None:
                sequence, offset = divmod(length[column], states.sequence_length)
                for index in range(states.present.shape[1]):
                    states.newest[column, index] = states.present[slot, index]
                    if offset == 0:
                        states.stored[sequence, column, index] = states.present[slot, index]
            length[column] += 1
            if length[column] == len(rows.last):
                is_full[0] = True
