"""When a run stops, and when it saves."""

import re
from collections.abc import Iterable

from rollick.algos.registry import find_algorithm
from rollick.base.errors import InputError, nearest, warn
from rollick.base.foreign_names import metric_hint
from rollick.config.changes import Change
from rollick.config.policy_configs import trained_recipes
from rollick.config.run import CheckpointConfig, Config, StopConfig
from rollick.config.schedule_lengths import refuse_running_out, schedules_in
from rollick.runs.metrics_log import EVAL_PREFIX, Metrics

_ITERATIONS_TO_LOG = 10
_OCCASIONAL_PREFIXES = ("policy/", "eval/info/", "info/", "success_rate")
"""Metrics that may be logged for the first time at any point of a run."""
_OVER_RECENT_EPISODES = re.compile(r"(policy/.+/)?reward_mean|length_mean|success_rate|info/.+")
_LIKENESS_OF_A_TYPO = 0.8


def limits_reached(stop: StopConfig, metrics: Metrics, has_enough_episodes: bool) -> list[str]:
    """The keys of `stop` that these metrics meet. A mean over too few episodes meets no limit."""

    def reaches(name: str, limit: float | None) -> bool:
        value = metrics.get(name)
        is_settled = has_enough_episodes or not _OVER_RECENT_EPISODES.fullmatch(name)
        return limit is not None and value is not None and value >= limit and is_settled

    met = {
        "reward": reaches("reward_mean", stop.reward),
        "metric": any(reaches(name, limit) for name, limit in (stop.metric or {}).items()),
        "steps": reaches("steps", stop.steps),
        "iterations": reaches("iteration", stop.iterations),
        "seconds": reaches("seconds", stop.seconds),
    }
    return [key for key, reached in met.items() if reached]


def warm_ups(config: Config) -> dict[str, int]:
    """Each `algo.warmup` that delays learning, by the key of its section."""
    by_policy = {f"policies.{name}.algo": recipe.algo for name, recipe in trained_recipes(config.model_dump()).items()}
    return {
        key: algo.warmup
        for key, algo in (by_policy or {"algo": config.algo}).items()
        if hasattr(algo, "warmup") and isinstance(algo.warmup, int) and getattr(algo, "lr", None) != 0
    }


def refuse_idle_training(config: Config, agents: int | None = None) -> None:
    """Refuses a new run whose limits leave it, or a part of it, with nothing to learn. `agents` counts all envs'."""
    for entry in schedules_in(config):
        refuse_running_out(entry, config, {"steps": 0, "iteration": 0})
    most_steps = {"stop.steps": config.stop.steps}
    has_fixed_iterations = not config.policies and not find_algorithm(config.algo.name).is_asynchronous
    if config.stop.iterations and agents and has_fixed_iterations:
        most_steps["stop.iterations"] = config.stop.iterations * agents * getattr(config.algo, "rollout", 0)
    for key, warmup in warm_ups(config).items():
        for limit, steps in most_steps.items():
            if steps and steps <= warmup:
                raise InputError(
                    f"{limit} ends the run by step {steps:,}, within the {warmup:,} steps of {key}.warmup, so nothing "
                    f"would be learned. Raise {limit}, or lower {key}.warmup. To collect steps only, set {key}.lr=0."
                )


def warn_if_untrained(config: Config, metrics: Metrics, limit: str) -> None:
    """For seconds, or iterations of no fixed size. No check at the start could know how many steps they allow."""
    if not getattr(config.stop, limit):  # an untrained policy is what was asked for
        return
    if not metrics["iteration"] or (not metrics["updates"] and warm_ups(config)):
        when = "algo.warmup" if metrics["iteration"] else "its first iteration"
        warn(f"stop.{limit} ended the run within {when}, so the policy is untrained. Resume it with more {limit}.")


class AwaitedMetrics:
    """Refuses a name in `stop.metric` that the run does not log, as soon as that is clear."""

    def __init__(self, config: Config, at_start: Metrics, changes: Iterable[Change], *, has_callbacks: bool) -> None:
        self._config = config
        self._has_callbacks = has_callbacks
        self._is_new = not at_start["iteration"] or any(change.key[:2] == ("stop", "metric") for change in changes)
        self._awaited = set(config.stop.metric or ())
        self._seen: set[str] = set()
        self._updates = at_start["updates"]
        self._iterations_with_updates = 0

    def see(self, metrics: Metrics) -> None:
        if not self._awaited:
            return
        self._seen.update(metrics)
        self._awaited -= self._seen
        self._iterations_with_updates += metrics["updates"] > self._updates
        self._updates = metrics["updates"]
        for name in sorted(filter(self._is_overdue, self._awaited)):
            self._awaited.remove(name)
            self._report(name)

    def _is_occasional(self, name: str) -> bool:
        return self._has_callbacks or name.startswith(_OCCASIONAL_PREFIXES)

    def _is_overdue(self, name: str) -> bool:
        if name.startswith((EVAL_PREFIX, "time/eval")) and self._config.eval.every_steps:
            if "time/eval" not in self._seen:
                return False
        elif name.startswith("gate/") and self._config.selfplay and "gate/wins" not in self._seen:
            return False
        may_skip_iterations = self._is_occasional(name) or name.startswith("learn/")
        return self._iterations_with_updates >= (_ITERATIONS_TO_LOG if may_skip_iterations else 1)

    def _report(self, name: str) -> None:
        """A run that has another end goes on if the name may yet come, or if it has come so far with that name."""
        stop = self._config.stop
        is_endless = stop.steps is None and stop.iterations is None and stop.seconds is None
        hint = metric_hint(name, self._seen) or f" It logs {', '.join(sorted(self._seen))}."
        if not self._is_occasional(name) and (self._is_new or is_endless):
            raise InputError(f"stop.metric names {name}, which this run does not log.{hint}")
        if is_endless and nearest(name, self._seen, _LIKENESS_OF_A_TYPO):
            raise InputError(
                f"stop.metric names {name}, which has not been logged, and the run has no other end.{hint} "
                "If it is logged only later, set stop.steps too."
            )
        warn(f"stop.metric waits for {name}, which has not been logged yet.{hint}")


def checkpoint_is_due(every: CheckpointConfig, saved: Metrics, now: Metrics) -> bool:
    """Whether a period has passed since the metrics of the last checkpoint."""
    counts = (("steps", every.every_steps), ("iteration", every.every_iterations))
    if any(period and now[name] // period > saved[name] // period for name, period in counts):
        return True
    return every.every_seconds is not None and now["seconds"] - saved["seconds"] >= every.every_seconds
