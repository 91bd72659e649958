"""Measures how fast an env steps, with random actions and no network."""

import time
from typing import NamedTuple

from rollick.base.seeds import env_seeds
from rollick.collect.collector import Collector
from rollick.envs.env import Env
from rollick.policies.simple import RandomPolicy

_MIN_TICKS = 2


class EnvSpeed(NamedTuple):
    steps_per_second: float
    """Over all the copies, with the resets and Rollick's checks included."""
    cores: float
    """This process's processor time for each second: above 1 if the env has threads, below 1 if it waits."""


def measure_speed(env: Env, seconds: float = 0.2) -> EnvSpeed:
    """Resets `env` and steps it for about this long, with actions that its masks allow. The caller closes it."""
    policies = {agent: RandomPolicy(spaces) for agent, spaces in zip(env.agents, env.agent_spaces, strict=True)}
    collector = Collector(env, policies, {}, policy_names=env.agents * env.count)
    collector.reset(env_seeds(0, env.count, "measuring"))
    with collector.seeded():
        collector.tick()  # the first step often loads or checks something
        ticks = 0
        started = time.perf_counter()
        processor_before = time.process_time()
        while (elapsed := time.perf_counter() - started) < seconds or ticks < _MIN_TICKS:
            collector.tick()
            ticks += 1
    return EnvSpeed(ticks * env.count / elapsed, (time.process_time() - processor_before) / elapsed)
