"""What counts as a run's score, and which scores compare. Sweeps and reports both go by it."""

import math
import re
from collections.abc import Mapping, Sequence

from rollick.runs.metrics_log import EVAL_PREFIX, Metrics

SELF_PLAYS_REWARD = re.compile(r"(eval/)?(policy/.+/)?reward_(mean|min|max|std)")
"""In self-play these metrics are won against the run itself, and rank nothing."""
_OF_THE_TASK = re.compile(r"(env\.(id|kwargs|max_episode_steps|atari|wrappers)|policies\..+\.frozen)(\.|$)")
_OF_THE_LEARNER = ("env.atari.size", "env.atari.grayscale", "env.atari.episodic_life")
_OF_ONE_ENV = ("env.kwargs.", "env.max_episode_steps")


def is_evaluation(line: Metrics) -> bool:
    return f"{EVAL_PREFIX}reward_mean" in line


def value_if_absent(metric: str) -> float | None:
    """In an evaluation that lacks it. An env may put a key in `info` only when something happens, such as a crash."""
    return 0.0 if re.fullmatch(r"eval/info/.+/(sum|last)", metric) else None


def score_in(history: Sequence[Metrics], metric: str) -> float | None:
    """Its last value. An earlier one does not stand in for one that is not finite, which would hide a divergence."""
    is_from_infos = metric.startswith(f"{EVAL_PREFIX}info/")
    for line in reversed(history):
        if metric in line:
            value = line[metric]
            return float(value) if isinstance(value, int | float) and math.isfinite(value) else None
        if is_from_infos and is_evaluation(line):
            return value_if_absent(metric)
    return None


def task_of(settings: Mapping[str, str], metric: str) -> dict[str, str]:
    """Of a config as text by dotted key, the settings that say what `metric` was earned on."""
    task = dict(settings)
    if metric.startswith(EVAL_PREFIX):
        changes = {key.removeprefix("eval."): value for key, value in task.items() if key.startswith("eval.env.")}
        replaced = tuple(f"{key}." for key in changes)
        if changes.get("env.id") not in (None, task.get("env.id")):
            replaced += _OF_ONE_ENV
        task = {key: value for key, value in task.items() if not key.startswith(replaced)} | changes
    return {
        key: value
        for key, value in task.items()
        if _OF_THE_TASK.match(key) and key not in _OF_THE_LEARNER and value not in ("null", "[]")
    }
