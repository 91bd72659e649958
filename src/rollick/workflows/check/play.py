"""Plays envs with random legal actions, through the collector that training uses."""

import itertools
import math
import time
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Array, Flags, Floats
from rollick.collect.collector import Collector
from rollick.data.spaces import Inputs, Spaces
from rollick.envs.adapters.gym_envs import GymnasiumEnvs
from rollick.envs.env import Env
from rollick.envs.env_wrapper import innermost
from rollick.kernels.random import Streams
from rollick.policies.policy import Decision, Policy


class RandomPlayer(Policy):
    """Draws the same amount for every row at every tick, so one row's actions depend on no other's."""

    def __init__(self, spaces: Spaces, slots: int) -> None:
        super().__init__(spaces)
        self._range, self._slots = spaces.actions.range(), slots
        self.seed(0, 0)

    def seed(self, first_slot: int, others: int) -> None:
        self._first, self._others = np.random.default_rng([0, first_slot]), np.random.default_rng([1, others])

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        actions, (centre, radius, low, high, _) = self.spaces.actions, self._range
        draws = np.vstack(
            [self._first.random(actions.outputs), self._others.random((self._slots - 1, actions.outputs))]
        )
        merit = draws[:, : actions.choices] + inputs.mask
        action = np.empty((self._slots, actions.size), np.float32)
        for element, (start, stop) in enumerate(itertools.pairwise(actions.edges)):
            action[:, element] = merit[:, start:stop].argmax(axis=1)
        if actions.box_size:
            action[:, actions.elements :] = np.clip(centre + radius * (2 * draws[:, actions.choices :] - 1), low, high)
        return Decision(action, action, np.zeros(self._slots, np.float32))


class Moment(NamedTuple):
    """What the first slot showed."""

    observation: int  # a checksum
    reward: float
    last: bool


class Trace(NamedTuple):
    moments: list[Moment]
    actions: list[bytes]

    def matches(self, other: "Trace") -> bool:
        return all(one == another for one, another in zip(self.moments, other.moments, strict=False))


class Ended(NamedTuple):
    length: int
    terminal: bool


class Seen:
    """Statistics of all that the slots have shown."""

    def __init__(self, env: Env) -> None:
        self.rows = self.steps = self.longest = 0
        self.low, self.high = (np.full(env.spaces.observation_size, sign * np.inf) for sign in (1, -1))
        self.darkest, self.brightest = (np.full(env.spaces.pixel_size, value, np.uint8) for value in (255, 0))
        self.rewards, self.durations = (math.inf, -math.inf), (math.inf, -math.inf)
        """The least and the most."""
        self.episodes: list[Ended] = []
        self.later_starts: list[int] = []
        """Checksums of the observations that began episodes without a seed."""
        self.has_masks = False
        self._lengths = np.zeros(env.slots, np.int64)

    def add(self, env: Env, *, seeded: bool) -> None:
        now = env.timestep
        if seeded:
            self._lengths[:] = 0
        if not now.due.any():
            return
        values, stepped = now.observation[now.due], now.due & ~now.first
        self.low, self.high = np.minimum(self.low, values.min(axis=0)), np.maximum(self.high, values.max(axis=0))
        for pixels in now.pixels[now.due] if env.spaces.pixel_size else ():
            np.minimum(self.darkest, pixels, out=self.darkest)
            np.maximum(self.brightest, pixels, out=self.brightest)
        self.has_masks = self.has_masks or not now.mask[now.due & ~now.last].all()
        self._lengths += stepped
        self.rows += len(values)
        if rewards := now.reward[stepped].tolist():
            self.steps, self.longest = self.steps + len(rewards), max(self.longest, int(self._lengths.max()))
            self.rewards = _widened(self.rewards, rewards)
            self.durations = _widened(self.durations, now.duration[stepped].tolist())
        for slot in np.flatnonzero(now.due & now.last).tolist():
            self.episodes.append(Ended(int(self._lengths[slot]), bool(now.terminal[slot])))
            self._lengths[slot] = 0
        if not seeded:
            self.later_starts += [_checksum(env, slot) for slot in np.flatnonzero(now.due & now.first).tolist()]

    @property
    def steps_per_row(self) -> float:
        """An episode's last row takes no action."""
        return max(self.steps, 1) / (max(self.steps, 1) + len(self.episodes))


def _widened(extremes: tuple[float, float], values: list[float]) -> tuple[float, float]:
    return min(extremes[0], *values), max(extremes[1], *values)


def _checksum(env: Env, slot: int) -> int:
    rows: Sequence[Array] = env.timestep.inputs()
    return zlib.crc32(b"".join(array[slot].tobytes() for array in rows))


def plain_envs(env: Env) -> GymnasiumEnvs | None:
    """The separate Gymnasium envs beneath any frame stack; None for a vector env or any other kind."""
    env = innermost(env)
    return env if isinstance(env, GymnasiumEnvs) else None


class RandomRollout:
    """Some envs and their random player."""

    def __init__(self, env: Env) -> None:
        self.env, self.seen = env, Seen(env)
        self.player = RandomPlayer(env.spaces, env.slots)
        self.collector = Collector(env, {"random": self.player}, {})

    def play(self, ticks: int, seconds: float, *, seed: int = 1, actions: int = 1, others: int = 1) -> Trace:
        """Starts anew. `seed` and `actions` decide the first env's course, and `others` that of the rest."""
        self.player.seed(actions, others)
        self.collector.reset([seed, *(1000 * others + index for index in range(1, self.env.count))])
        self.seen.add(self.env, seeded=True)
        return self.play_on(ticks, seconds)

    def play_on(self, ticks: int, seconds: float) -> Trace:
        trace, deadline = Trace([self._moment()], []), time.perf_counter() + seconds
        with self.collector.seeded():
            for _ in range(ticks):
                self.collector.tick()
                self.seen.add(self.env, seeded=False)
                trace.moments.append(self._moment())
                trace.actions.append(self.collector.action[0].tobytes())
                if time.perf_counter() > deadline:
                    break
        return trace

    def _moment(self) -> Moment:
        now = self.env.timestep
        return Moment(_checksum(self.env, 0), float(now.reward[0]), bool(now.last[0]))
