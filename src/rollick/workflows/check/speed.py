"""Times the env, the policy and the learner of a config, and says which of them limits training."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from rollick.base.arrays import Floats
from rollick.base.machine import usable_cores
from rollick.base.seeds import env_seeds
from rollick.config.run import Config
from rollick.envs.env import Env
from rollick.training.parts import Parts

_MOST_ITERATIONS = 12
_LARGE_SHARE = 0.3
_WORTH_ADVICE_SECONDS = 30.0


@dataclass(frozen=True)
class Speed:
    env_steps_per_second: float
    """Of the envs alone, in one process, resets included."""
    reset_seconds: float
    """Of one env."""
    seconds_per_step: dict[str, float]
    """For `env`, `policy` (with the collector's own work) and `learner`, in one process."""
    limited_by: str
    steps_per_second: float
    """Expected in training. With workers, it takes collecting to scale with their number."""
    budget_steps: int | None
    budget_seconds: float | None
    advice: list[str]


class _Timed(Env):
    """Times an env's steps. Once they have used their time it holds still, and a segment fills at no more cost."""

    def __init__(self, env: Env, seconds: float) -> None:
        super().__init__(env.spaces, env.count, env.agents)
        self.timestep, self.paused, self.extras = env.timestep, env.paused, env.extras
        self._env, self._allowed = env, seconds
        self.reset_seconds = self.stepping_seconds = self.seconds = 0.0
        self.ticks = self.real_ticks = 0

    def reset(self, seeds: Sequence[int]) -> None:
        started = time.perf_counter()
        self._env.reset(seeds)
        self.reset_seconds = time.perf_counter() - started

    def step(self, action: Floats) -> None:
        started, now = time.perf_counter(), self.timestep
        self.ticks += 1
        if self.stepping_seconds <= self._allowed:
            self._env.step(action)
            self.real_ticks += 1
            self.stepping_seconds += time.perf_counter() - started
        else:
            now.mask[now.last] = now.due[:] = True
            now.first[:] = now.last
            now.last[:] = now.terminal[:] = now.ended[:] = False
        self.seconds += time.perf_counter() - started


def measure(parts: Parts, config: Config, seconds: float, steps_per_row: float, episodes_per_step: float) -> Speed:
    """Runs iterations for about `seconds`, and at least one. `parts` must be inline."""
    assert isinstance(parts.env, Env)
    env, learner = _Timed(parts.env, seconds / 2), parts.learner
    collector = parts.learners.table.collector(env, parts.learners.shapes)
    collector.reset(env_seeds(config.seed, env.count, "training"))
    with collector.seeded():
        collector.tick()  # a policy's first call may compile, and there may be time for one segment only
    deadline = time.perf_counter() + seconds
    acting: list[float] = []
    learning: list[float] = []
    steps = 0
    while not learning or (len(learning) < _MOST_ITERATIONS and time.perf_counter() < deadline):
        started, env_seconds, ticks = time.perf_counter(), env.seconds, env.ticks
        collected = collector.collect()
        assert collected is not None
        segment, rows = collected.segments[parts.learning.name], max(env.ticks - ticks, 1) * env.slots
        acting.append((time.perf_counter() - started - (env.seconds - env_seconds)) / (rows * steps_per_row))
        if learner.needs_warm_up:
            parts.learning.warm_up([segment])
            continue
        started = time.perf_counter()
        parts.learning.learn([segment], steps)
        learning.append((time.perf_counter() - started) / max(segment.steps(), 1))
        steps += segment.steps()

    # The first iteration also loads kernels and allocates.
    costs = {
        "env": env.stepping_seconds / (env.real_ticks * env.slots * steps_per_row),
        "policy": statistics.median(acting[1:] or acting),
        "learner": statistics.fmean(learning[1:] or learning),
    }
    wanted = config.workers.count if config.workers.count != "auto" else env.count * (parts.env.backend == "gymnasium")
    workers = max(1, min(usable_cores(), env.count, wanted))
    shares = {name: cost if name == "learner" else cost / workers for name, cost in costs.items()}
    total, budget = sum(shares.values()), config.stop.steps
    reset_seconds = env.reset_seconds / env.count
    is_quick = budget is not None and budget * total < _WORTH_ADVICE_SECONDS
    large = [name for name in sorted(shares, key=lambda name: -shares[name]) if shares[name] > _LARGE_SHARE * total]
    resetting = reset_seconds * episodes_per_step / costs["env"]
    return Speed(
        env_steps_per_second=1 / costs["env"],
        reset_seconds=reset_seconds,
        seconds_per_step=costs,
        limited_by=large[0],
        steps_per_second=1 / total,
        budget_steps=budget,
        budget_seconds=None if budget is None else budget * total,
        advice=[] if is_quick else [line for name in large for line in _advice(name, parts, config, resetting)],
    )


def _advice(part: str, parts: Parts, config: Config, resetting: float) -> list[str]:
    is_python, cores = parts.env.backend == "gymnasium", usable_cores()
    on_torch_cpu = parts.learner.backend == "torch" and parts.chosen.get("device") == "cpu"
    applies = {
        "env": {
            f"workers.count=auto steps the envs on all {cores} cores.": (
                is_python and cores > 1 and config.workers.count == 0
            ),
            "This process has one core. With more, workers.count=auto steps the envs on all.": is_python and cores == 1,
            f"Resets take about {min(resetting, 1):.0%} of the env's time. Build what lasts in __init__.": (
                is_python and resetting > _LARGE_SHARE
            ),
            "Profile step(). If it is plain arithmetic, a compiled env (a NumbaEnv) is far faster.": is_python,
        },
        "policy": {
            "A larger env.count spreads the cost of each call of the policy over more steps.": True,
            "A smaller network (net.hidden, net.encoder) acts sooner.": True,
        },
        "learner": {
            "With a GPU, device=cuda speeds up a large network.": on_torch_cpu,
            "A smaller network (net.hidden, net.encoder) or fewer algo.epochs cost less, and may learn less.": True,
        },
    }
    return [line for line, holds in applies[part].items() if holds]
