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
from rollick.envs.env_wrapper import EnvWrapper
from rollick.training.parts import Parts

_MAX_ITERATIONS = 12
_LARGE_SHARE = 0.3
_WORTH_ADVICE_SECONDS = 30.0


@dataclass(frozen=True)
class Speed:
    env_steps_per_second: float
    """Of the envs alone, in one process, resets included."""
    reset_seconds: float
    """Of one env's first reset."""
    seconds_per_step: dict[str, float]
    """For `env`, `policy` (with the collector's own work) and `learner`, in one process."""
    limited_by: str
    steps_per_second: float
    """Expected in training. With workers, it assumes that collecting scales with their number."""
    budget_steps: int | None
    budget_seconds: float | None
    advice: list[str]


class _TimedEnv(EnvWrapper):
    """Times an env's steps. After `seconds` of them it skips the env, so that a long rollout still ends soon."""

    def __init__(self, env: Env, seconds: float) -> None:
        super().__init__(env, env.spaces)
        self._allowed = seconds
        self.reset_seconds = self.stepping_seconds = self.seconds = 0.0
        self.ticks = self.real_ticks = 0
        self._ticks_without_resets: list[float] = []  # the seconds of each

    def share_of_resets(self) -> float:
        """The first reset is no guide to this, since it also seeds generators and may build the env's world."""
        usual = self._ticks_without_resets
        return 1 - statistics.fmean(usual) * self.real_ticks / self.stepping_seconds if usual else 0.0

    def reset(self, seeds: Sequence[int]) -> None:
        started = time.perf_counter()
        self.inner.reset(seeds)
        self.reset_seconds = time.perf_counter() - started

    def step(self, action: Floats) -> None:
        started = time.perf_counter()
        now = self.timestep
        self.ticks += 1
        if self.stepping_seconds <= self._allowed:
            self.inner.step(action)
            elapsed = time.perf_counter() - started
            self.real_ticks += 1
            self.stepping_seconds += elapsed
            if not (now.first.any() or now.last.any()):  # a vector env may reset within the last step
                self._ticks_without_resets.append(elapsed)
        else:
            now.mask[now.last] = now.due[:] = True
            now.first[:] = now.last
            now.last[:] = now.terminal[:] = now.ended[:] = False
        self.seconds += time.perf_counter() - started


def measure(parts: Parts, config: Config, seconds: float, steps_per_tick: float) -> Speed:
    """Runs iterations for about `seconds`, and at least one. `parts` must be inline."""
    assert isinstance(parts.env, Env)
    env = _TimedEnv(parts.env, seconds / 2)
    collector = parts.learners.policy_map.collector(env, parts.learners.shapes)
    collector.reset(env_seeds(config.seed, env.count, "training"))
    with collector.seeded():
        collector.tick()  # a policy's first call may compile, and there may be time for one segment only
    deadline = time.perf_counter() + seconds
    acting: list[float] = []
    learning: list[float] = []
    steps = 0
    while not learning or (len(learning) < _MAX_ITERATIONS and time.perf_counter() < deadline):
        env.seconds = env.ticks = 0
        started = time.perf_counter()
        collected = collector.collect()
        assert collected is not None
        segment = collected.segments[parts.policy_trainer.name]
        acting.append((time.perf_counter() - started - env.seconds) / (max(env.ticks, 1) * env.slots * steps_per_tick))
        if parts.learner.needs_warm_up:
            parts.policy_trainer.fit_normalisers([segment])
            continue
        started = time.perf_counter()
        parts.policy_trainer.learn([segment], steps)
        learning.append((time.perf_counter() - started) / max(segment.steps(), 1))
        steps += segment.steps()

    # The first iteration also loads kernels and allocates.
    costs = {
        "env": env.stepping_seconds / (env.real_ticks * env.slots * steps_per_tick),
        "policy": statistics.median(acting[1:] or acting),
        "learner": statistics.fmean(learning[1:] or learning),
    }
    workers = config.workers.count
    if workers == "auto":
        workers = env.count if env.backend == "gymnasium" else 1
    workers = max(1, min(usable_cores(), env.count, workers))
    shares = {name: cost if name == "learner" else cost / workers for name, cost in costs.items()}
    total = sum(shares.values())
    budget = config.stop.steps
    is_quick = budget is not None and budget * total < _WORTH_ADVICE_SECONDS
    large = [name for name in sorted(shares, key=lambda name: -shares[name]) if shares[name] > _LARGE_SHARE * total]
    resetting = env.share_of_resets()
    return Speed(
        env_steps_per_second=1 / costs["env"],
        reset_seconds=env.reset_seconds / env.count,
        seconds_per_step=costs,
        limited_by=large[0],
        steps_per_second=1 / total,
        budget_steps=budget,
        budget_seconds=None if budget is None else budget * total,
        advice=[] if is_quick else [line for name in large for line in _advice(name, parts, config, resetting)],
    )


def _advice(part: str, parts: Parts, config: Config, resetting: float) -> list[str]:
    is_python = parts.env.backend == "gymnasium"
    cores = usable_cores()
    has_idle_cores = cores > 1 and config.workers.count == 0
    on_torch_cpu = parts.learner.backend == "torch" and parts.chosen.get("device") == "cpu"
    tips = {
        "env": {
            f"workers.count=auto steps the envs on all {cores} cores.": has_idle_cores,
            "This process has one core. With more, workers.count=auto steps the envs on all.": cores == 1,
            f"Resets take {resetting:.0%} of the env's time. Move one-time work to __init__.": resetting > _LARGE_SHARE,
            "Profile step(). If it is plain arithmetic, rollick.extend.NumbaEnv can compile it with Numba.": True,
        },
        "policy": {
            "A larger env.count runs the policy on larger batches, which costs less per step.": True,
            "A smaller network (net.hidden, net.encoder) makes the policy faster.": True,
        },
        "learner": {
            "With a GPU, device=cuda speeds up a large network.": on_torch_cpu,
            "A smaller network (net.hidden, net.encoder) or fewer gradient steps are faster, but may learn less.": True,
        },
    }
    return [tip for tip, applies in tips[part].items() if applies and (is_python or part != "env")]
