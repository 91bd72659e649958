"""`check`: what is wrong with an env, and what will limit training on it."""

import dataclasses
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from typing import Any

from rollick.algos.off_policy import OffPolicyConfig
from rollick.base.config import Positive, Section, validate
from rollick.base.errors import warn
from rollick.config import resolve
from rollick.config.given import Overrides, Source
from rollick.config.resolve import Plan
from rollick.config.run import Config
from rollick.envs.adapters.adapter import check_transitions
from rollick.envs.env import Env, Resumed
from rollick.envs.env_wrapper import innermost
from rollick.envs.make import make_env
from rollick.placement.worker.measure import measure_speed
from rollick.training.callbacks import CallbackList
from rollick.training.parts import Parts
from rollick.workflows.check import experiments, problems
from rollick.workflows.check.findings import LEVELS, Finding, reported
from rollick.workflows.check.rollout import RandomRollout, RolloutStatistics
from rollick.workflows.check.speed import Speed, measure
from rollick.workflows.convert.api import convert_if_foreign

_COPIES = 2
_MAX_TICKS = 6_000
_TIME_SHARES = {"experiments": 0.2, "rollout": 0.3, "resume": 0.1, "speed": 0.4}


@dataclass
class Check:
    """What `check` found. After an error, what it had not reached is None."""

    findings: list[Finding] = field(default_factory=list)
    """Errors first, then warnings, then notes."""
    env: str | None = None
    backend: str | None = None
    spaces: str | None = None
    network: str | None = None
    steps: int | None = None
    """Taken with random actions, as are `episodes`."""
    episodes: int | None = None
    action_masks: bool | None = None
    """Whether a mask forbade anything."""
    resume: Resumed | None = None
    speed: Speed | None = None

    @property
    def ok(self) -> bool:
        """Whether nothing blocks training."""
        return all(finding.level != "error" for finding in self.findings)

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"ok": self.ok, **dataclasses.asdict(self)}


class _Options(Section):
    seconds: Positive


def check(
    config: Source,
    /,
    overrides: Overrides = None,
    *,
    seconds: float = 10.0,
    lenient: bool = False,
    trust_code: bool = False,
) -> Check:
    """Builds what `train` would, steps it with random actions, and times it. It stores no run.

    Problems are returned, not raised. It steps for at most about `seconds`. Building the envs and one update
    of the learner come on top.
    """
    total = validate(_Options, {"seconds": seconds}, {}).seconds
    result = Check()
    allowed = {name: share * total for name, share in _TIME_SHARES.items()}
    with reported(result.findings), ExitStack() as kept:
        source, later = convert_if_foreign(config, overrides, lenient=lenient, quiet=True, one_run=True)
        plan = resolve.plan_new_run(source, later, trust_code)
        for message in plan.idle_keys.values():
            warn(message)
        result.env = plan.config.env.id if plan.config.env else None
        CallbackList(plan.config.callbacks, (), None).refuse_unheard(named_too=True)
        stats = simulator = None
        if plan.config.env:
            env = kept.enter_context(closing(_build(plan)))
            if env.backend == "tensor":
                count = plan.config.env.count if innermost(env).can_be_built_again else env.count
                plan = resolve.plan_new_run(source, later, trust_code, tensor_envs=count)
            stats = _test_env(env, plan, allowed, result)
            if innermost(env).can_be_built_again:
                kept.close()
            else:
                simulator = env
            if stats:
                result.resume = experiments.try_resume(
                    lambda: _opened(plan, simulator), allowed["resume"], result.findings
                )
        _train_briefly(plan, stats, simulator, allowed["speed"], result)
    result.findings = sorted(dict.fromkeys(result.findings), key=lambda finding: LEVELS.index(finding.level))
    return result


def _build(plan: Plan) -> Env:
    assert plan.config.env is not None
    few = plan.config.env.model_copy(update={"count": min(plan.config.env.count, _COPIES)})
    return make_env(few, plan.factory, lambda *_: None)


def _opened(plan: Plan, simulator: Env | None) -> AbstractContextManager[Env]:
    """A new env, unless it is a simulator that cannot be built twice."""
    return nullcontext(simulator) if simulator else closing(_build(plan))


def _test_env(env: Env, plan: Plan, allowed: dict[str, float], result: Check) -> RolloutStatistics | None:
    findings = result.findings
    result.backend, result.spaces = env.backend, str(env.spaces)
    if len(env.agents) > 1:
        measure_speed(env, allowed["rollout"] / 4)
        check_transitions(env)
        message = "A multi-agent env is only tested for errors that would stop training, and is not timed."
        findings.append(Finding("note", "several_agents", message, ""))
        return None
    findings += problems.action_problems(env.spaces)
    rollout = RandomRollout(env)
    findings += experiments.repeat_episodes(rollout, allowed["experiments"])
    # The experiments repeat the same episodes, which must not count many times.
    stats = rollout.stats = RolloutStatistics(env)
    rollout.run(_MAX_TICKS, allowed["rollout"], seed=5, actions=5, others=5)
    check_transitions(env)
    result.steps, result.episodes = stats.steps, len(stats.episodes)
    result.action_masks = stats.has_masks
    findings += problems.rollout_problems(env, stats, plan.config)
    rollout.run(0, 0.0)
    findings += problems.wrong_dtypes(env)
    return stats


def _train_briefly(
    plan: Plan, stats: RolloutStatistics | None, simulator: Env | None, seconds: float, result: Check
) -> None:
    def parts_for(config: Config) -> closing[Parts]:
        # Infos keep a tensor env's steps on the host, where each part can be timed alone.
        parts = Parts(config, plan.factory, keep_infos=result.backend == "tensor", env=simulator)
        parts.leaves_env_open = simulator is not None
        return closing(parts)

    config = plan.config
    inline: dict[str, Any] = {"workers": config.workers.model_copy(update={"count": 0})}
    if isinstance(config.algo, OffPolicyConfig):  # the warm-up's speed is not the run's
        inline["algo"] = config.algo.model_copy(update={"warmup": 0})
    with parts_for(config.model_copy(update=inline)) as parts:
        if config.init_from or config.data:
            parts.start(config.init_from)
        result.network = parts.describe().get("network")
        if parts.is_offline or not stats:
            result.spaces = str(parts.env.spaces)
            return
        result.speed = measure(parts, config, seconds, stats.steps_per_tick)
    if config.workers.count not in (0, "auto"):  # an env that works here may still be refused in a worker
        with parts_for(config) as parts:
            parts.start(None)
