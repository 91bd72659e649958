"""A dataset as a Buffer. It is read and checked once, before anything is learned.

What does not fit in memory goes to a nameless file. Memory then holds blocks from random places in that file, and
one is replaced whenever as many transitions as it holds have been sampled. Every transition is equally likely.
"""

import logging
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np

from rollick.base.arrays import Array, State
from rollick.base.errors import InputError, warn
from rollick.base.machine import cache_root, memory_bytes
from rollick.base.seeds import derive_seed
from rollick.data.buffer import Buffer
from rollick.data.datasets.rows import as_samples
from rollick.data.datasets.source import Chunk, Source
from rollick.data.returns import RewardShaping
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs
from rollick.data.transitions import Transitions

_BLOCKS = 256
_PASS_BYTES = 8 * 2**20


class DatasetBuffer(Buffer):
    """With no `gamma` it keeps observations and actions only. It is ready `updates` times in each iteration."""

    has_changed = False
    """Whether the state that was loaded is of other data."""

    def __init__(
        self,
        source: Source,
        minibatch: int,
        seed: int,
        *,
        updates: int = 0,
        gamma: float | None = None,
        reward: RewardShaping | None = None,
    ) -> None:
        self._actions = source.spaces.actions
        self._minibatch = minibatch
        self._seed = seed
        self._updates = updates
        self._gamma = gamma
        self._shaping = reward or RewardShaping()
        fields = self._fields(Transitions.zeros(1, source.spaces))
        self._record = np.dtype([(name, array.dtype, array.shape[1:]) for name, array in fields.items()], align=True)
        room = max(min(source.memory_bytes, memory_bytes() // 2) // self._record.itemsize, 1)
        self._block_rows = max(room // _BLOCKS, 1)
        self._in_memory = np.empty(room // self._block_rows * self._block_rows, self._record)
        self._file: IO[bytes] | None = None
        self._blocks = np.full(len(self._in_memory) // self._block_rows, -1)
        self.rows = self._draws = self._pending_updates = self._checksum = 0
        try:
            for chunk in source.chunks():
                self._keep(chunk)
        except BaseException:
            self.close()
            raise

    def _fields(self, batch: Transitions) -> dict[str, Array]:
        fields = {**batch.inputs._asdict(), "action": batch.action}
        if self._gamma is None:
            return fields
        following = {f"following_{name}": array for name, array in batch.following._asdict().items()}
        return {**fields, **following, "reward": batch.reward, "discount": batch.discount}

    def _keep(self, chunk: Chunk) -> None:
        discount = np.where(chunk.terminated, 0, np.float32(self._gamma or 0) ** chunk.duration)
        action = as_samples(chunk.action, self._actions)
        reward = self._shaping.apply(chunk.reward)
        batch = Transitions(chunk.inputs, action, reward, discount, chunk.following, discount, np.zeros(0, np.int64))
        records = np.empty(len(action), self._record)
        for name, values in self._fields(batch).items():
            records[name] = values
        outcomes = () if self._gamma is None else (*chunk.following, chunk.reward, chunk.duration, chunk.terminated)
        for field in (*chunk.inputs, chunk.action, *outcomes):
            self._checksum = zlib.crc32(np.ascontiguousarray(field).data, self._checksum)
        if self._file is None and self.rows + len(records) <= len(self._in_memory):
            self._in_memory[self.rows : self.rows + len(records)] = records
        else:
            self._spill(records)
        self.rows += len(records)

    def _spill(self, records: Array) -> None:
        folder = cache_root()  # the system's folder for temporary files is often memory itself
        try:
            if self._file is None:
                logging.getLogger("rollick").info("The data exceeds data.memory_mb, so it is copied to %s.", folder)
                folder.mkdir(parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (`close` does)
                self._file.write(self._in_memory[: self.rows].view(np.uint8).data)
            self._file.write(records.view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot copy the data to {folder}: {error.strerror}. Set ROLLICK_CACHE_DIR to a folder with more "
                "room, or raise data.memory_mb."
            ) from None

    def _read(self, start: int, target: Array) -> None:
        """Rows from the file, wrapping round at its end."""
        file: Any = self._file
        ahead = min(len(target), self.rows - start)
        for first, part in ((start, target[:ahead]), (0, target[ahead:])):
            file.seek(first * self._record.itemsize)
            file.readinto(part.view(np.uint8).data)

    def _renew_blocks(self) -> None:
        """Which blocks are held follows from the number of minibatches sampled, so a resume finds the same."""
        size = self._block_rows
        count = len(self._blocks)
        first = self._draws * self._minibatch // size
        wanted = first + (np.arange(count) - first) % count
        for slot in np.flatnonzero(wanted != self._blocks).tolist():
            start = derive_seed(self._seed, "block", int(wanted[slot])) % self.rows
            self._read(start, self._in_memory[slot * size : (slot + 1) * size])
        self._blocks = wanted

    def _unpack(self, records: Array, keys: Array) -> Transitions:
        def inputs(prefix: str) -> Inputs:
            return Inputs._make(records[prefix + name].copy() for name in Inputs._fields)

        current = inputs("")
        action = records["action"].copy()
        ones = np.ones(len(records), np.float32)
        if self._gamma is None:
            return Transitions(current, action, 0 * ones, 0 * ones, current, ones, keys)
        reward, discount = records["reward"].copy(), records["discount"].copy()
        return Transitions(current, action, reward, discount, inputs("following_"), ones, keys)

    def iter_batches(self) -> Iterator[Transitions]:
        """Each row once, in order."""
        step = max(_PASS_BYTES // self._record.itemsize, 1)
        for start in range(0, self.rows, step):
            keys = np.arange(start, min(start + step, self.rows))
            records = np.empty(len(keys), self._record) if self._file else self._in_memory[start : start + len(keys)]
            if self._file:
                self._read(start, records)
            yield self._unpack(records, keys)

    def begin_iteration(self, steps: int) -> None:
        self._pending_updates = self._updates

    def add(self, segment: Segment) -> None:
        raise TypeError("a dataset takes no new rows")

    def ready(self) -> bool:
        return self._pending_updates > 0

    def sample(self) -> Transitions:
        if self._file:
            self._renew_blocks()
        generator = np.random.Generator(np.random.PCG64(derive_seed(self._seed, "rows", self._draws)))
        picks = generator.integers(min(self.rows, len(self._in_memory)), size=self._minibatch)
        self._draws += 1
        self._pending_updates -= 1
        return self._unpack(self._in_memory.take(picks), picks)

    def describe(self) -> dict[str, str]:
        where = f"{len(self._in_memory):,} at a time in memory" if self._file else "all in memory"
        return {"data": f"{self.rows:,} transitions, {where}"}

    def state_dict(self) -> State:
        return {"draws": self._draws, "rows": self.rows, "checksum": self._checksum}

    def load_state_dict(self, state: State) -> None:
        self._draws = int(state["draws"])
        self.has_changed = (state["rows"], state["checksum"]) != (self.rows, self._checksum)
        if self.has_changed:
            counts = f": it had {state['rows']:,} transitions, and has {self.rows:,}"
            warn(f"The data differs from what this run has learned from{counts if state['rows'] != self.rows else ''}.")

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # a full disk has been reported already
                self._file.close()
