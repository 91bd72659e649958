"""What counts as a run's score, and which scores compare. Sweeps and reports both use it."""

import math
import re
from collections.abc import Mapping, Sequence

from rollick.runs.metrics_log import EVAL_PREFIX, Metrics

SELF_PLAYS_REWARD = re.compile(r"(eval/)?(policy/.+/)?reward_(mean|min|max|std)")
"""In self-play these metrics are earned against the run itself, so they cannot rank runs."""
_TASK_KEY = re.compile(r"(env\.(id|kwargs|max_episode_steps|atari|wrappers)|policies\..+\.frozen)(\.|$)")
_PREPROCESSING_KEYS = ("env.atari.size", "env.atari.grayscale", "env.atari.episodic_life")
_ENV_SPECIFIC_KEYS = ("env.kwargs.", "env.max_episode_steps")


def is_evaluation(line: Metrics) -> bool:
    return f"{EVAL_PREFIX}reward_mean" in line


def value_if_absent(metric: str) -> float | None:
    """The value in an evaluation that lacks it. An env may add an `info` key only on an event, such as a crash."""
    return 0.0 if re.fullmatch(r"eval/info/.+/(sum|last)", metric) else None


def score_in(history: Sequence[Metrics], metric: str) -> float | None:
    """The metric's last value, or None if that is not finite. An earlier value would hide a divergence."""
    is_from_infos = metric.startswith(f"{EVAL_PREFIX}info/")
    for line in reversed(history):
        if metric in line:
            value = line[metric]
            return float(value) if isinstance(value, int | float) and math.isfinite(value) else None
        if is_from_infos and is_evaluation(line):
            return value_if_absent(metric)
    return None


def task_of(settings: Mapping[str, str], metric: str) -> dict[str, str]:
    """The settings of a flat config that define the task on which `metric` was measured."""
    task = dict(settings)
    if metric.startswith(EVAL_PREFIX):
        changes = {key.removeprefix("eval."): value for key, value in task.items() if key.startswith("eval.env.")}
        replaced = tuple(f"{key}." for key in changes)
        if changes.get("env.id") not in (None, task.get("env.id")):
            replaced += _ENV_SPECIFIC_KEYS
        task = {key: value for key, value in task.items() if not key.startswith(replaced)} | changes
    return {
        key: value
        for key, value in task.items()
        if _TASK_KEY.match(key) and key not in _PREPROCESSING_KEYS and value not in ("null", "[]")
    }
