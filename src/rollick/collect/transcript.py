"""Keeps what happens in an evaluation, and hands it to a writer one episode after another."""

import json
import math
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rollick.base.arrays import Array, Floats, Integers
from rollick.data.datasets.source import Chunk
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Inputs
from rollick.envs.adapters.adapter import check_transitions
from rollick.envs.env import Env

if TYPE_CHECKING:
    from rollick.data.datasets.writer import Writer

HELD_BYTES = 32 * 2**20
"""How much of the running episodes is kept in memory. More goes to a temporary file."""
GROUP_BYTES = 8 * 2**20
"""How much goes to the writer at a time."""
_MAX_INFO_ITEMS = 1024
_MAX_INFO_DEPTH = 8
_COPIED = ("observation", "pixels", "mask", "reward", "duration", "last", "terminal")


class PolicyExtras(NamedTuple):
    """By slot, for the latest tick. NaN where a policy has none."""

    value: Floats
    log_prob: Floats
    probabilities: Floats  # [slot, choice]


def _plain(value: Any, depth: int) -> Any:
    """What JSON cannot hold becomes null, as does a large array, such as a picture."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist() if value.size <= _MAX_INFO_ITEMS else None
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict) and depth:
        return {str(key): _plain(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth and len(value) <= _MAX_INFO_ITEMS:
        return [_plain(item, depth - 1) for item in value]
    return value if isinstance(value, int | str) else None


class InfoLog:
    """Keeps each step's `info` as JSON in a temporary file, until its row is written."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._end = 0

    def add(self, info: dict[str, Any]) -> tuple[int, int]:
        """Returns where the text starts, and its length."""
        plain = _plain({key: info[key] for key in info if key != MASK_KEY}, _MAX_INFO_DEPTH)
        text = json.dumps(plain, separators=(",", ":"))
        length = self._file.write(text.encode())
        self._end += length
        return self._end - length, length

    def read(self, places: Integers) -> list[str]:
        """For [row, 2] as `add` gave them. A length of 0 is an empty info."""
        texts = ["{}"] * len(places)
        for row in np.flatnonzero(places[:, 1]).tolist():
            self._file.seek(places[row, 0])
            texts[row] = self._file.read(places[row, 1]).decode()
        self._file.seek(self._end)
        return texts


class Transcript:
    """A record is one slot's timestep with the action that answered it, so a transition is two records in a row.

    The episodes of a round begin together, and are written in the order of their numbers when all have ended.
    """

    def __init__(self, env: Env, writer: "Writer", kept: Callable[[int], Sequence[int]] | None = None) -> None:
        """`kept` gives the agents to write, for an episode's number."""
        self._env, self._writer, self._kept = env, writer, kept
        self._is_kept = np.ones((env.count, len(env.agents)), bool)
        shown = {name: getattr(env.timestep, name) for name in _COPIED}
        fields = [(name, array.dtype, array.shape[1:]) for name, array in shown.items()]
        fields += [("action", np.float32, (env.action_size,)), ("track", np.int64, ()), ("step", np.int64, ())]
        fields += zip(PolicyExtras._fields, [np.float32] * 3, [(), (), env.timestep.mask.shape[1:]], strict=True)
        fields += [("info", np.int64, (2,))]
        self._dtype = np.dtype(fields, align=True)
        ticks = max(1, HELD_BYTES // (self._dtype.itemsize * env.slots))
        held = np.zeros((ticks, env.slots), self._dtype)
        self._due = np.zeros((ticks, env.slots), bool)
        self._copies = [(held[name], array) for name, array in shown.items()]
        self._actions, self._infos = held["action"], held["info"]
        self._tracks, self._steps = held["track"], held["step"]
        self._extras = [held[name] for name in PolicyExtras._fields]
        # NumPy copies plain bytes much faster than it does fields.
        self._held: Array = held.view(np.dtype((np.void, self._dtype.itemsize)))
        self._group = np.zeros(max(2, GROUP_BYTES // self._dtype.itemsize), self._held.dtype)
        self._ticks = self._grouped = self._first_track = 0
        self._step = np.zeros(env.slots, np.int64)
        self._files = ExitStack()
        self._info_file = self._temporary_file()
        self._info_log = InfoLog(self._info_file)
        self._spill: IO[bytes] | None = None
        self._spilled: list[tuple[int, Array]] = []  # where each block starts, and how many records each slot has in it

    def _temporary_file(self) -> IO[bytes]:
        """Beside the result, since the folder for temporary files may be in memory."""
        with self._writer.writing():
            return tempfile.TemporaryFile(dir=self._writer.path.parent)

    def begin_round(self, first_episode: int) -> None:
        """After a reset. A track is one agent's part in one episode."""
        self._first_track = first_episode * len(self._env.agents)
        self._step[:] = 0
        if self._kept:
            for index, flags in enumerate(self._is_kept):
                flags[:] = np.isin(np.arange(len(flags)), self._kept(first_episode + index))
        self._record()

    def after_tick(self, action: Floats, extras: PolicyExtras) -> None:
        """Before the envs that have just ended are paused."""
        check_transitions(self._env)
        self._actions[self._ticks - 1] = action
        for held, given in zip(self._extras, extras, strict=True):
            held[self._ticks - 1] = given
        if self._ticks == len(self._held):
            self._spill_held()
        self._record()

    def _record(self) -> None:
        env, tick = self._env, self._ticks
        for held, shown in self._copies:
            held[tick] = shown
        self._due[tick] = due = env.timestep.due & (self._is_kept & ~env.paused[:, None]).ravel()
        self._steps[tick] = self._step
        self._step += due & ~env.timestep.last
        self._infos[tick] = 0
        if any(env.infos):
            self._record_infos(tick, np.flatnonzero(due & ~env.timestep.first).tolist())
        self._ticks += 1

    def _record_infos(self, tick: int, slots: list[int]) -> None:
        agents = self._env.agents
        with self._writer.writing():
            for slot in slots:
                info = self._env.infos[slot // len(agents)]
                agent_info = info.get(agents[slot % len(agents)], info) if len(agents) > 1 else info
                if agent_info and isinstance(agent_info, dict):
                    self._infos[tick, slot] = self._info_log.add(agent_info)

    def _take_held(self) -> tuple[Array, Array]:
        """The records slot by slot, and how many each slot has."""
        ticks, self._ticks = self._ticks, 0
        self._tracks[:ticks] = self._first_track + np.arange(self._env.slots)
        due = self._due[:ticks].T
        return self._held[:ticks].T[due], due.sum(axis=1)

    def _spill_held(self) -> None:
        records, counts = self._take_held()
        with self._writer.writing():
            self._spill = self._spill or self._files.enter_context(self._temporary_file())
            self._spilled.append((self._spill.tell(), np.cumsum([0, *counts]) * records.itemsize))
            self._spill.write(records.view(np.uint8).data)

    def end_round(self, episodes: int) -> None:
        """Only so many of its episodes, the first, are kept."""
        slots = episodes * len(self._env.agents)
        if self._spill is None:
            records, counts = self._take_held()
            self._add(records[: counts[:slots].sum()])
            return
        self._spill_held()
        with self._writer.writing(), self._files:
            for slot in range(slots):
                for start, edges in self._spilled:
                    self._spill.seek(start + int(edges[slot]))
                    self._add(np.frombuffer(self._spill.read(int(edges[slot + 1] - edges[slot])), self._held.dtype))
        self._spill = None
        self._spilled = []

    def _add(self, records: Array) -> None:
        while len(records):
            count = min(len(records), len(self._group) - self._grouped)
            self._group[self._grouped : self._grouped + count] = records[:count]
            records = records[count:]
            self._grouped += count
            if self._grouped == len(self._group):
                self._write_group()

    def _write_group(self) -> None:
        records = self._group[: self._grouped].view(self._dtype)
        rows = np.flatnonzero(~records["last"][:-1] & (records["track"][:-1] == records["track"][1:]))
        if len(rows):
            spaces = self._writer.spaces
            widths = dict(zip(Inputs._fields, spaces.widths, strict=True))
            before = Inputs._make(records[name][rows, :width] for name, width in widths.items())
            after = Inputs._make(records[name][rows + 1, :width] for name, width in widths.items())
            reward, duration, last, terminal = (records[name][rows + 1] for name in _COPIED[3:])
            action = records["action"][rows, : spaces.action_size]
            chunk = Chunk(before, action, reward, duration, after, terminal, last & ~terminal)
            agents = np.array(self._env.agents)
            episode, agent = np.divmod(records["track"][rows], len(agents))
            labels = {"episode": episode, **({"agent": agents[agent]} if len(agents) > 1 else {})}
            more = {name: records[name][rows] for name in PolicyExtras._fields}
            more["probabilities"] = more["probabilities"][:, : spaces.choices]
            with self._writer.writing():
                infos = self._info_log.read(records["info"][rows + 1])
            self._writer.write(chunk, labels | {"step": records["step"][rows]}, more, infos)
        self._group[0] = self._group[self._grouped - 1]
        self._grouped = 1

    def finish(self) -> None:
        self._write_group()
        self._writer.finish()

    def close(self) -> None:
        with suppress(OSError), self._files:  # the disk may be full
            self._info_file.close()
