"""Measures how fast an env steps, with random actions and no network."""

import time
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Flags, Floats
from rollick.base.seeds import env_seeds
from rollick.collect.collector import Collector
from rollick.data.spaces import Inputs, Spaces
from rollick.envs.env import Env
from rollick.kernels.random import Streams
from rollick.policies.distributions import Sampler
from rollick.policies.policy import Decision, Policy

_LEAST_TICKS = 2


class EnvSpeed(NamedTuple):
    steps_per_second: float
    """Over all the copies, with the resets and Rollick's checks included."""
    cores: float
    """This process's processor time for each second: above 1 if the env has threads, below 1 if it waits."""


class _Random(Policy):
    def __init__(self, spaces: Spaces) -> None:
        super().__init__(spaces)
        self._sampler, self._log_std = Sampler(spaces.actions), np.zeros(spaces.actions.box_size, np.float32)

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        outputs = np.zeros((len(active), self.spaces.actions.outputs), np.float32)
        return Decision(*self._sampler.draw(outputs, self._log_std, inputs.mask, active, streams))


def measure_speed(env: Env, seconds: float = 0.2) -> EnvSpeed:
    """Resets `env` and steps it for about this long, with actions that its masks allow. The caller closes it."""
    collector = Collector(env, {"random": _Random(env.spaces)}, {})
    collector.reset(env_seeds(0, env.count, "measuring"))
    collector.tick()  # the first step often loads or checks something
    ticks, started, processor_before = 0, time.perf_counter(), time.process_time()
    while (elapsed := time.perf_counter() - started) < seconds or ticks < _LEAST_TICKS:
        collector.tick()
        ticks += 1
    return EnvSpeed(ticks * env.count / elapsed, (time.process_time() - processor_before) / elapsed)
