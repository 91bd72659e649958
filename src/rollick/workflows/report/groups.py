"""Sorts runs by env, groups the seeds of each config, and compares the groups."""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

from rollick.base.errors import count_of
from rollick.runs.metrics_log import as_evaluated
from rollick.workflows import settings
from rollick.workflows.report.statistics import interquartile_mean, probability_of_improvement
from rollick.workflows.report.stored_run import StoredRun
from rollick.workflows.scoring import SELF_PLAYS_REWARD, task_of
from rollick.workflows.settings import Settings

MAX_COMPARED = 8
_CUT_SHORT = ("failed", "paused")


class Scoring(NamedTuple):
    metric: str | None
    less_is_better: bool = False
    sweep: str = ""
    """The name of the sweep that asks for it."""


@dataclass
class Group:
    """Runs whose configs differ only in the seed, and in settings that do not affect learning."""

    label: str
    settings: Settings
    runs: list[StoredRun]
    task: str = ""
    """How its env differs from those of the section's other groups. Groups are ranked only within a task."""
    scored: list[StoredRun] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    """One for each seed."""
    iqm: float | None = None
    iqm_ci95: list[float] | None = None

    def summary(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("task", "label", "scores", "iqm", "iqm_ci95")}


class Comparison(NamedTuple):
    group: str
    other: str
    probability: float
    probability_ci95: list[float] | None


@dataclass
class Section:
    """The runs on one env that are scored by one metric. Scores are never pooled or compared across sections."""

    env: str
    groups: list[Group]
    """By task, and then the best first."""
    metric: str | None = None
    less_is_better: bool = False
    comparisons: list[Comparison] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)


def sections_of(runs: Sequence[StoredRun], trial_scorings: Mapping[StoredRun, Scoring]) -> list[Section]:
    """`trial_scorings` says how each sweep scores its trials."""
    by_env: dict[tuple[str, str], list[StoredRun]] = {}
    for run in runs:
        by_env.setdefault(_env_of(run, trial_scorings.get(run)), []).append(run)
    titles = [title for title, _ in by_env]
    sections = []
    for (title, full_title), env_runs in by_env.items():
        default = _default_scoring([run for run in env_runs if run not in trial_scorings])
        by_scoring: dict[Scoring, list[StoredRun]] = {}
        for run in env_runs:
            by_scoring.setdefault(trial_scorings.get(run, default)._replace(sweep=""), []).append(run)
        for scoring, section_runs in by_scoring.items():
            env = title if titles.count(title) == 1 else full_title
            if len(by_scoring) > 1 and scoring != default:
                env += f" by {'lowest ' if scoring.less_is_better else ''}{scoring.metric}"
            sections.append(_section(env, section_runs, scoring))
    return sections


def _env_of(run: StoredRun, trial_scoring: Scoring | None) -> tuple[str, str]:
    """A short title, and one that is certain to be distinct."""
    if not run.settings:
        return (f"unknown env ({run.name})",) * 2
    source = run.settings.get("env.id") or run.settings.get("eval.env.id") or run.settings.get("data.path")
    if trial_scoring and source is None:  # A user's function scored it.
        return (trial_scoring.sweep,) * 2
    source = source or "no env"
    suffix = " (no env)" if source == run.settings.get("data.path") else ""
    if run.is_self_play:
        suffix = " (self-play)"
    return (PurePath(source).name if source.startswith("/") else source) + suffix, source + suffix


def _section(env: str, runs: list[StoredRun], scoring: Scoring) -> Section:
    alike: dict[frozenset[tuple[str, str]], list[StoredRun]] = {}
    for run in runs:
        alike.setdefault(frozenset(settings.essential(run.settings).items()), []).append(run)
    configs = [settings.essential(seeds[0].settings) for seeds in alike.values()]
    groups = list(map(Group, settings.labels(configs), configs, alike.values()))
    section = Section(env, groups)
    metric = scoring.metric
    if runs[0].is_self_play and (metric is None or SELF_PLAYS_REWARD.fullmatch(metric)):
        section.cautions.append("Self-play runs get no score: their rewards and ratings are earned against themselves.")
    elif metric is None:
        section.cautions.append("These runs have no score, since they have logged no finished episode.")
    elif not any(run.has_logged(metric) for run in runs):
        section.cautions.append(f"These runs have no score, since they have logged no {metric}.")
    else:
        section.metric = metric
        section.less_is_better = scoring.less_is_better
        tasks = [task_of(config, metric) for config in configs]
        keys = settings.differing(tasks)
        for group, task in zip(groups, tasks, strict=True):
            group.task = " ".join(f"{key}={task.get(key, 'null')}" for key in keys)
            _score(group, metric)
        _rank(section)
        section.cautions = _cautions(section, metric)
    return section


def _default_scoring(runs: list[StoredRun]) -> Scoring:
    """Picks the one metric that most runs have, and prefers an evaluation metric to the training reward."""
    chosen = {(run.settings.get("eval.metric", "reward_mean"), run.settings.get("eval.mode")) for run in runs}
    candidates = [Scoring(as_evaluated(name), mode == "min") for name, mode in chosen if len(chosen) == 1]
    candidates += [Scoring("eval/reward_mean"), Scoring("reward_mean")]
    counts = [sum(_is_scored_by(run, str(candidate.metric)) for run in runs) for candidate in candidates]
    if not max(counts) or runs[0].is_self_play:
        return Scoring(None)
    return candidates[counts.index(max(counts))]


def _is_scored_by(run: StoredRun, metric: str) -> bool:
    """A metric that turned NaN counts, or another would take its place and hide that."""
    return run.score(metric) is not None or (metric in run.history.ends_without_number and run.has_logged(metric))


def _score(group: Group, metric: str) -> None:
    """Scores a group. Failed runs count, since leaving them out would flatter a config that diverges."""
    known = [run for run in group.runs if run.score(metric) is not None]
    group.scored = [run for run in known if run.status != "running"] or known
    by_seed: dict[str, list[float]] = {}
    for run in group.scored:  # Runs with the same seed are not independent, so they count as one.
        by_seed.setdefault(run.settings.get("seed", str(run.place)), []).append(run.score(metric) or 0.0)
    group.scores = [statistics.mean(scores) for scores in by_seed.values()]
    if group.scores and not any(_has_diverged(run, metric) for run in group.runs):
        group.iqm, group.iqm_ci95 = interquartile_mean(group.scores)


def _has_diverged(run: StoredRun, metric: str) -> bool:
    return metric in run.history.ends_without_number and run.status != "running"


def _rank(section: Section) -> None:
    sign = -1 if section.less_is_better else 1
    tasks = [group.task for group in section.groups]

    def rank(group: Group) -> tuple[int, bool, bool, float]:
        """As in a sweep, an early score does not beat one that was earned at the end."""
        is_cut_short = any(run.status in _CUT_SHORT for run in group.runs)
        return tasks.index(group.task), group.iqm is None, is_cut_short, -sign * (group.iqm or 0.0)

    section.groups.sort(key=rank)
    for _, groups in itertools.groupby(section.groups, lambda group: group.task):
        compared = [group for group in itertools.islice(groups, MAX_COMPARED) if group.iqm is not None]
        for first, second in itertools.combinations(compared, 2):
            scores = ([sign * score for score in group.scores] for group in (first, second))
            section.comparisons.append(Comparison(first.label, second.label, *probability_of_improvement(*scores)))


def _cautions(section: Section, metric: str) -> list[str]:
    groups = [group for group in section.groups if group.iqm is not None]
    runs = [run for group in section.groups for run in group.runs]
    scored = [run for group in section.groups for run in group.scored]
    diverged = sum(_has_diverged(run, metric) for run in runs)
    lacking = sum(run.score(metric) is None for run in runs) - diverged
    running = len(runs) - len(scored) - lacking - diverged
    unfinished = sum(run.status not in ("finished", "closed") for run in scored)
    steps = [run.history.last["steps"] for run in scored if not run.is_offline]
    cautions = []
    if any(group.task for group in section.groups):
        cautions.append("The env's settings differ between groups, so each task is ranked by itself.")
    if any(len(group.scores) == 1 for group in groups):
        cautions.append("One run gives no interval, and says little about the next seed.")
    if any(len(group.scores) > 1 and not group.iqm_ci95 for group in groups):
        cautions.append("Equal scores give no interval: they do not show how much the next seed may differ.")
    if any(len(group.scores) < len(group.scored) for group in groups):
        cautions.append("Some runs of a group share a seed. They count as one, with their mean.")
    if steps and min(steps) < 0.9 * max(steps):
        cautions.append(f"The scores are from runs of unequal length: {min(steps):,.0f} to {max(steps):,.0f} steps.")
    if unfinished:
        cautions.append(f"The scores include the last value of {count_of(unfinished, 'unfinished or failed run')}.")
    if len(groups) > 1 and any(run.status in _CUT_SHORT for group in groups for run in group.runs):
        cautions.append("Groups with a run that failed, or that a scheduler stopped, are ranked last.")
    if diverged:
        cautions.append(f"The last {metric} of {count_of(diverged, 'run')} is not a number, so its group has no IQM.")
    if running:
        cautions.append(f"The scores leave out {count_of(running, 'run')} still running, or killed.")
    if lacking:
        cautions.append(f"The scores leave out {count_of(lacking, 'run')} without {metric}.")
    if metric == "reward_mean" and 0 < sum(run.score("eval/reward_mean") is not None for run in runs) < len(runs):
        cautions.append("Only some runs were evaluated, so the score is the reward in training.")
    return cautions
