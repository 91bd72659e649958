"""What may change when a sweep resumes. Its trials must still compare."""

from typing import Any

from rollick.base import imports, yaml_text
from rollick.base.errors import InputError, brief, count_of
from rollick.base.secret_values import with_secrets_of
from rollick.config import reading, search_spaces
from rollick.config.changes import differences, same_code
from rollick.config.sources import ConfigSource
from rollick.envs.make import is_unnamed
from rollick.runs import checkpoint, metrics_log
from rollick.runs.record import read_record, resumes_in
from rollick.runs.sweep_folder import SweepFolder
from rollick.runs.sweep_record import SETTINGS, SweepRecord
from rollick.workflows.scoring import score_in
from rollick.workflows.tune.plan import Plan
from rollick.workflows.tune.space import Choice

_MAY_CHANGE = (
    *(f"tune.{key}" for key in ("trials", "parallel", "resources", "fresh_seeds", "fresh_episodes", "compare_envs")),
    *(f"workers.{key}" for key in ("backend", "address", "wait_seconds", "files")),
    "storage",
    "data.encoding",
)
_SCORE_KEYS = ("tune.metric", "tune.mode")
_NEUTRAL_SECTIONS = ("name", "seed", "storage", "workers", "threads", "device", "checkpoint", "track")
"""Sections of a trial's config that the sweep sets, or that leave its score alone."""


def _is_the_same(before: Any, after: Any) -> bool:
    """Equality, except that code may have moved to another path."""
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return all(map(_is_the_same, before, after))
    if isinstance(before, dict) and isinstance(after, dict):
        return all(_is_the_same(change.before, change.after) for change in differences(before, after))
    is_code = all(imports.names_code(name) or is_unnamed(str(name)) for name in (before, after))
    return same_code(before, after) if is_code else bool(before == after)


def _uses_scores(stored: ConfigSource) -> bool:
    return stored.get("tune", "scheduler") in ("asha", "pbt") or stored.get("tune", "search") == "optuna"


def with_format_1_meaning(stored: ConfigSource) -> ConfigSource:
    """Such a sweep ranked all its points together, unless it only ran a list of different envs."""
    task_keys = Plan(stored, None, None).task_keys
    is_a_list = "env.id" in task_keys and stored.get("tune", "fresh_seeds") == 0 and not _uses_scores(stored)
    return stored.under(ConfigSource({"tune": {"compare_envs": True}})) if task_keys and not is_a_list else stored


def refuse_changes(stored: ConfigSource, given: ConfigSource, record: SweepRecord) -> None:
    has_used_scores = _uses_scores(stored) and (record.has_logged_metric or any(point.stage for point in record.points))
    allowed = [*_MAY_CHANGE, *(() if has_used_scores else _SCORE_KEYS)]
    if stored.get("tune", "scheduler") == "pbt":
        allowed.remove("tune.trials")
    stored = ConfigSource(with_secrets_of(stored.values, given.values))
    for key, value in search_spaces.leaves(given.values):
        name = ".".join(key)
        is_allowed = value == {} or any(f"{name}.".startswith(f"{prefix}.") for prefix in allowed)
        if not is_allowed and not _is_the_same(stored.get(*key), value):
            raise InputError(
                f"{name} cannot change when this sweep resumes, since its trials would no longer compare. These can: "
                f"{', '.join(allowed)}. To train one trial on, resume its own folder."
            )


def _with_absolute_paths(values: dict[str, Any]) -> dict[str, Any]:
    """Paths from a command line or from Python are recorded as typed, and are absolute once sweep.yaml is read."""
    read = {name: reading.from_mapping({name: value}).get(*name.split(".")) for name, value in values.items()}
    return values | {name: value for name, value in read.items() if value is not None}


def check_points(folder: SweepFolder, plan: Plan) -> None:
    """Refuses a record whose points are not in the search space, as after an edit of either."""
    for point in folder.record.points:
        values = plan.space.values_of(Choice(point.branch, point.values))
        if values is None:
            values = plan.space.values_of(Choice(point.branch, _with_absolute_paths(point.values)))
        if values is None:
            raise InputError(f"{folder.path / SETTINGS} no longer holds this sweep's points. Undo the change to it.")
        point.values = values
    if plan.search.count < (count := sum(point.parent is None for point in folder.record.points)):
        raise InputError(f"This sweep has chosen {count_of(count, 'point')}, so tune.trials cannot be fewer.")


def check_trials(folder: SweepFolder, plan: Plan) -> None:
    """One finished trial is enough to show an edit of the settings, or a default that a new release has changed."""
    settings = folder.path / SETTINGS
    stages = len(plan.scheduler.stages)
    for point in folder.record.points:
        is_past_the_end = any(len(trial.scores) >= stages and trial.status == "paused" for trial in point.trials)
        if len(point.trials) != plan.config.seeds or point.stage >= stages or is_past_the_end:
            raise InputError(f"{settings} no longer has this sweep's seeds and scheduler. Undo the change to it.")
    scored = [point for point in folder.record.points if point.parent is None and point.trials[0].scores]
    for point in scored:
        run = folder.path.joinpath(*point.folder_of(point.trials[0]))
        if not (run / checkpoint.CONFIG).is_file() or _was_changed(read_record(run)):
            continue
        if not isinstance(used := yaml_text.read_file(run / checkpoint.CONFIG).value, dict):
            continue
        text = yaml_text.dump(plan.config_at(Choice(point.branch, point.values)))
        planned = yaml_text.parse(text, str(settings)).value
        for change in differences(with_secrets_of(used, planned), planned):
            is_newer = change.key[-1] not in ConfigSource(used).get(*change.key[:-1]) and "kwargs" not in change.key
            is_ignored = change.key[0] in _NEUTRAL_SECTIONS or (is_newer and not plan.config.function)
            if not is_ignored and change.name not in _MAY_CHANGE and not _is_the_same(change.before, change.after):
                raise InputError(
                    f"{change.name} was {brief(change.before)} in trial {run.name} and would now be "
                    f"{brief(change.after)}, so the trials would not compare. Set it back in {settings}, or start a "
                    "new sweep from that file with `rollick tune`."
                )
        return


def _was_changed(record: dict[str, Any]) -> bool:
    """Whether the user has resumed this trial by itself, with other settings."""
    names = (name for resume in resumes_in(record) if isinstance(resume, dict) for name in resume.get("changed") or ())
    return any(name.partition(".")[0] not in _NEUTRAL_SECTIONS for name in names)


def score_again(folder: SweepFolder, plan: Plan) -> None:
    record = folder.record
    record.metric, record.mode = plan.config.metric, plan.config.mode
    record.has_logged_metric = False
    for point, trial in record.all_trials():
        point.evaluation = None  # another of its seeds may now be the best
        if trial.scores:
            history = metrics_log.read_history(folder.path.joinpath(*point.folder_of(trial)))
            trial.scores[-1] = score_in(history, record.metric)
            record.has_logged_metric |= any(record.metric in line for line in history)
