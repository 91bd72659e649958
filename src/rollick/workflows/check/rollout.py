"""Steps envs with random legal actions, through the collector that training uses."""

import time
import zlib
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Array, Flags, Floats
from rollick.collect.collector import Collector
from rollick.data.spaces import Inputs
from rollick.envs.adapters.gym_envs import GymnasiumEnvs
from rollick.envs.env import Env
from rollick.envs.env_wrapper import innermost
from rollick.kernels.random import Streams, make_streams
from rollick.policies.policy import Decision
from rollick.policies.simple import RandomPolicy


class _SeededRandomPolicy(RandomPolicy):
    """Has random streams apart from the collector's, so that its actions can change while the envs' seeds stay."""

    streams: Streams

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        return super().act(inputs, first, state, active, self.streams)


class Trace(NamedTuple):
    """What the first env returned, and the actions that it got."""

    steps: list[tuple[int, float, bool]]  # the observation's checksum, the reward, and whether the episode ended
    actions: list[bytes]

    def matches(self, other: "Trace") -> bool:
        return all(one == another for one, another in zip(self.steps, other.steps, strict=False))


class Episode(NamedTuple):
    length: int
    terminal: bool


class RolloutStatistics:
    """How the episodes of all envs ended, and ranges. Each range has two rows: the least and the most so far."""

    def __init__(self, env: Env) -> None:
        self.steps = self.longest = 0
        self.value_range = np.tile([[np.inf], [-np.inf]], env.spaces.observation_size)
        self.pixel_range = np.tile(np.array([[255], [0]], np.uint8), env.spaces.pixel_size)
        self.reward_range = np.array([np.inf, -np.inf])
        self.duration_range = np.array([np.inf, -np.inf])
        self.episodes: list[Episode] = []
        self.unseeded_starts: list[int] = []
        """Checksums of the first observations of the episodes that began without a seed."""
        self.has_masks = False
        self._lengths = np.zeros(env.slots, np.int64)

    def add(self, env: Env, *, seeded: bool) -> None:
        now = env.timestep
        if seeded:
            self._lengths[:] = 0
        stepped = now.due & ~now.first
        _widen(self.value_range, now.observation[now.due])
        _widen(self.pixel_range, now.pixels[now.due])
        _widen(self.reward_range, now.reward[stepped])
        _widen(self.duration_range, now.duration[stepped])
        self.has_masks = self.has_masks or not now.mask[now.due & ~now.last].all()
        self._lengths += stepped
        self.steps += int(stepped.sum())
        self.longest = max(self.longest, int(self._lengths.max()))
        for slot in np.flatnonzero(now.due & now.last).tolist():
            self.episodes.append(Episode(int(self._lengths[slot]), bool(now.terminal[slot])))
            self._lengths[slot] = 0
        if not seeded:
            self.unseeded_starts += [_checksum(env, slot) for slot in np.flatnonzero(now.due & now.first).tolist()]

    @property
    def steps_per_tick(self) -> float:
        """Of one env. It is below 1, since a reset takes a tick too."""
        return max(self.steps, 1) / (max(self.steps, 1) + len(self.episodes))


def _widen(extremes: Array, rows: Array) -> None:
    if len(rows):
        extremes[0] = np.minimum(extremes[0], rows.min(axis=0))
        extremes[1] = np.maximum(extremes[1], rows.max(axis=0))


def _checksum(env: Env, slot: int) -> int:
    return zlib.crc32(b"".join(array[slot].tobytes() for array in env.timestep.inputs().arrays()))


def plain_envs(env: Env) -> GymnasiumEnvs | None:
    """The separate Gymnasium envs beneath any frame stack; None for a vector env or any other kind."""
    env = innermost(env)
    return env if isinstance(env, GymnasiumEnvs) else None


class RandomRollout:
    def __init__(self, env: Env) -> None:
        self.env = env
        self.stats = RolloutStatistics(env)
        self._policy = _SeededRandomPolicy(env.spaces)
        self.collector = Collector(env, {"random": self._policy}, {})

    def _seeds(self, first: int, others: int) -> list[int]:
        return [first, *(1000 * others + index for index in range(1, self.env.count))]

    def run(self, ticks: int, seconds: float, *, seed: int = 1, actions: int = 1, others: int = 1) -> Trace:
        """Resets and steps. `seed` seeds the first env, `actions` its actions, and `others` both for the other envs."""
        self.collector.reset(self._seeds(seed, others))
        self.stats.add(self.env, seeded=True)
        return self.continue_episodes(ticks, seconds, actions=actions, others=others)

    def continue_episodes(self, ticks: int, seconds: float, *, actions: int, others: int) -> Trace:
        self._policy.streams = make_streams(self._seeds(actions, others), "check")
        trace = Trace([self._latest_step()], [])
        deadline = time.perf_counter() + seconds
        with self.collector.seeded():
            for _ in range(ticks):
                self.collector.tick()
                self.stats.add(self.env, seeded=False)
                trace.steps.append(self._latest_step())
                trace.actions.append(self.collector.action[0].tobytes())
                if time.perf_counter() > deadline:
                    break
        return trace

    def _latest_step(self) -> tuple[int, float, bool]:
        now = self.env.timestep
        return _checksum(self.env, 0), float(now.reward[0]), bool(now.last[0])
