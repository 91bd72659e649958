"""Sorts runs by env, groups the seeds of each config, and compares the groups."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from rollick.base.errors import count_of
from rollick.runs.metrics_log import EVAL_PREFIX, as_evaluated
from rollick.workflows.reporting import settings
from rollick.workflows.reporting.settings import Settings
from rollick.workflows.reporting.statistics import Estimate, interquartile_mean, probability_of_improvement
from rollick.workflows.reporting.stored_run import StoredRun

MOST_COMPARED = 8
_ENOUGH_RUNS = 10

Score = tuple[str, bool]
"""A metric, and whether less of it is better."""


@dataclass
class Group:
    """Runs whose configs differ only in the seed, and in what has no bearing on learning."""

    label: str
    settings: Settings
    runs: list[StoredRun]
    scored: list[StoredRun] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    iqm: Estimate | None = None


@dataclass
class Comparison:
    group: Group
    other: Group
    probability: Estimate


@dataclass
class Section:
    """The runs on one env. Scores are never pooled or compared across sections."""

    env: str
    groups: list[Group]
    """The best first."""
    metric: str | None = None
    less_is_better: bool = False
    comparisons: list[Comparison] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)


def sections_of(runs: Sequence[StoredRun], wanted: Score | None = None) -> list[Section]:
    """The `wanted` score is used on each env where runs have logged it."""
    by_env: dict[tuple[str, str], list[StoredRun]] = {}
    for run in runs:
        by_env.setdefault(_env_of(run), []).append(run)
    titles = [title for title, _ in by_env]
    return [
        _section(title if titles.count(title) == 1 else whole, own, wanted) for (title, whole), own in by_env.items()
    ]


def _env_of(run: StoredRun) -> tuple[str, str]:
    """A short title, and one that is certain to be distinct."""
    if not run.settings:
        return (f"unknown env ({run.name})",) * 2
    source = run.settings.get("env.id") or run.settings.get("eval.env.id") or run.settings.get("data.path", "no env")
    suffix = " (self-play)" if run.is_self_play else " (no env)" if source == run.settings.get("data.path") else ""
    return (PurePath(source).name if source.startswith("/") else source) + suffix, source + suffix


def _section(env: str, runs: list[StoredRun], wanted: Score | None) -> Section:
    alike: dict[frozenset[tuple[str, str]], list[StoredRun]] = {}
    for run in runs:
        alike.setdefault(frozenset(settings.essential(run.settings).items()), []).append(run)
    configs = [settings.essential(own[0].settings) for own in alike.values()]
    groups = list(map(Group, settings.labels(configs), configs, alike.values()))
    section = Section(env, groups)
    if runs[0].is_self_play:
        section.cautions.append("Self-play runs get no score: their rewards and ratings are won against themselves.")
        return section
    is_logged = wanted and any(wanted[0] in run.history.last for run in runs)
    section.metric, section.less_is_better = wanted if wanted and is_logged else _score_metric(runs)
    if section.metric is None:
        section.cautions.append("These runs have no score, since they have logged no finished episode.")
        return section
    _score(section, section.metric)
    section.cautions = _cautions(section, section.metric)
    return section


def _score_metric(runs: list[StoredRun]) -> tuple[str | None, bool]:
    """The evaluations', unless more runs have the training reward: a score must mean the same for all."""
    chosen = {(run.settings.get("eval.metric", "reward_mean"), run.settings.get("eval.mode")) for run in runs}
    candidates = [(as_evaluated(name), mode == "min") for name, mode in chosen if len(chosen) == 1]
    candidates += [("eval/reward_mean", False), ("reward_mean", False)]
    counts = [sum(name in run.history.last for run in runs) for name, _ in candidates]
    return candidates[counts.index(max(counts))] if max(counts) else (None, False)


def _score(section: Section, metric: str) -> None:
    sign = -1 if section.less_is_better else 1
    for group in section.groups:
        known = [run for run in group.runs if metric in run.history.last]
        # A failed run counts, since leaving it out would flatter a config that diverges.
        group.scored = [run for run in known if run.status != "running"] or known
        group.scores = [run.history.last[metric] for run in group.scored]
        group.iqm = interquartile_mean(group.scores) if group.scores else None
    section.groups.sort(key=lambda group: (group.iqm is None, -sign * group.iqm.value if group.iqm else 0))
    best = [group for group in section.groups[:MOST_COMPARED] if group.scores]
    for group, other in itertools.combinations(best, 2):
        if _task(group, metric) == _task(other, metric):
            ours, theirs = ([sign * score for score in own.scores] for own in (group, other))
            section.comparisons.append(Comparison(group, other, probability_of_improvement(ours, theirs)))


def _task(group: Group, metric: str) -> Settings:
    return settings.task_of(group.settings, evaluated=metric.startswith(EVAL_PREFIX))


def _cautions(section: Section, metric: str) -> list[str]:
    groups = [group for group in section.groups if group.scores]
    runs = [run for group in section.groups for run in group.runs]
    scored = [run for group in groups for run in group.scored]
    lacking = sum(metric not in run.history.last for run in runs)
    running = len(runs) - len(scored) - lacking
    unfinished = sum(run.status not in ("finished", "closed") for run in scored)
    steps = [run.history.last["steps"] for run in scored if not run.is_offline]
    counts = [len(group.scores) for group in groups]
    found = []
    if keys := settings.differing([_task(group, metric) for group in groups]):
        found.append(f"The task itself differs, in {', '.join(keys)}. Scores on different tasks are not compared.")
    if 1 in counts:
        found.append("One run gives no interval, and says little about the next seed.")
    if any(1 < count < _ENOUGH_RUNS for count in counts):
        found.append(f"With fewer than {_ENOUGH_RUNS} runs in a group, bootstrap intervals tend to be too narrow.")
    if any(len({run.settings.get("seed") for run in group.scored}) < len(group.scored) for group in groups):
        found.append("Some runs of a group share a seed. They are not independent, so its interval is too narrow.")
    if steps and min(steps) < 0.9 * max(steps):
        found.append(f"The scores are from runs of unequal length: {min(steps):,.0f} to {max(steps):,.0f} steps.")
    if unfinished:
        found.append(f"The scores include the last value of {count_of(unfinished, 'unfinished or failed run')}.")
    if running:
        found.append(f"The scores leave out {count_of(running, 'run')} still running, or killed.")
    if lacking:
        found.append(f"The scores leave out {count_of(lacking, 'run')} without {metric}.")
    if metric == "reward_mean" and any("eval/reward_mean" in run.history.last for run in runs):
        found.append("Only some runs were evaluated, so the score is the reward in training.")
    return found
