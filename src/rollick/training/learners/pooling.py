"""Brings the learners' episodes and logs together. Every learner calls these at the same points of an iteration."""

from statistics import fmean

from rollick.base.group import Group
from rollick.collect.episodes import FINISHED_ARRAYS, Finished, concatenated
from rollick.runs.metrics_log import Metrics


def pooled_episodes(group: Group, own: list[Finished]) -> list[Finished]:
    """In the order in which they ended, so that the latest are from all learners."""
    if group.size == 1:
        return own
    arrays = [{name: getattr(part, name) for name in (*FINISHED_ARRAYS, "numbers")} for part in own]
    by_learner = [[Finished(**part) for part in state["parts"]] for state in group.gather({"parts": arrays})]
    return [concatenated(parts, "tick") for parts in zip(*by_learner, strict=True)]


def pooled_logs(group: Group, own: Metrics) -> Metrics:
    """What the envs log becomes a mean over the learners that logged it."""
    if group.size == 1:
        return own
    logs = group.gather({name: float(value) for name, value in own.items() if name.startswith("env/")})
    names = dict.fromkeys(name for log in logs for name in log)
    return own | {name: fmean(log[name] for log in logs if name in log) for name in names}
