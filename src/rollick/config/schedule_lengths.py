"""Fits schedules to a run: where each begins, and how long it lasts."""

from collections.abc import Iterator
from typing import NamedTuple

from rollick.algos.learner import AlgoConfig
from rollick.base.config import Key, Section
from rollick.base.errors import InputError
from rollick.base.schedules import Piecewise, Ramp
from rollick.config.policy_configs import recipe_for
from rollick.config.run import Config
from rollick.config.sources import ConfigSource
from rollick.runs.metrics_log import Metrics

_STOP_LEARNING_AT_ZERO = ("lr", "critic_lr", "clip")
"""The keys that learners read with `rate_at`."""


class ScheduleEntry(NamedTuple):
    key: Key
    schedule: Ramp | Piecewise
    """With what a policy takes from the run's `algo`."""
    section: Section
    """The one that holds it."""

    @property
    def runs_out(self) -> bool:
        """Whether it falls to a value at which nothing is learned."""
        return self.key[-1] in _STOP_LEARNING_AT_ZERO and self.schedule.falls_to_zero


def schedules_in(config: Config) -> list[ScheduleEntry]:
    """The run's, and those of which a policy sets any key."""
    values = ConfigSource(config.model_dump())
    entries = list(_within(config.algo, ("algo",)))
    for name in config.policies:
        inherited_too = _within(recipe_for(values, name).algo, ("policies", name, "algo"))
        entries += [entry for entry in inherited_too if values.get(*entry.key) is not None]
    return entries


def _within(section: Section, key: Key) -> Iterator[ScheduleEntry]:
    for name, value in section:
        if isinstance(value, Ramp | Piecewise):
            yield ScheduleEntry((*key, name), value, section)
        elif isinstance(value, Section):
            yield from _within(value, (*key, name))


def last_step_of_run(config: Config, so_far: Metrics) -> int | None:
    """By `stop.steps`, or an estimate by `stop.iterations`. None if the run has neither."""
    limits = [config.stop.steps] if config.stop.steps else []
    if config.stop.iterations:
        per_iteration = max(_steps_per_iteration(config), so_far["steps"] // max(so_far["iteration"], 1))
        # One more, since the first iteration may collect twice, to fit the normalisers.
        iterations = config.stop.iterations - so_far["iteration"] + 1
        limits.append(so_far["steps"] + iterations * per_iteration)
    return min(limits, default=None)


def _steps_per_iteration(config: Config) -> int:
    """With one agent in each env."""
    if hasattr(config.algo, "steps_per_iteration"):
        return int(config.algo.steps_per_iteration)
    return int(getattr(config.algo, "rollout", 1)) * (config.env.count if config.env else 1) * config.learners.count


def with_lengths(config: Config, budget_steps: int) -> Config:
    """Gives a length to each schedule that has none."""
    values = ConfigSource(config.model_dump())
    last_step = last_step_of_run(config, {"steps": 0, "iteration": 0}) or 0
    for entry in schedules_in(config):
        if isinstance(entry.schedule, Ramp) and entry.schedule.steps is None:
            end = config.stop.steps or (max(budget_steps, last_step) if entry.runs_out else budget_steps)
            steps = _share_of(entry.schedule, end - entry.schedule.from_step)
            if isinstance(entry.section, AlgoConfig) and not entry.runs_out:
                steps = min(steps, entry.section.most_steps_of(str(entry.key[-1])))
            values.get(*entry.key).update(from_step=entry.schedule.from_step, steps=steps)
    return Config.model_validate(values.values)


def _share_of(schedule: Ramp, steps: int) -> int:
    return max(round(steps * schedule.fraction), 1)


def refitted(
    config: Config, stored: ConfigSource, given: ConfigSource, so_far: Metrics, *, only_if_ended: bool
) -> Config:
    """For a resume. A new schedule begins at this step, and a rate or clip that would run out reaches the new end.

    With `only_if_ended`, a schedule is not stretched before it has ended, as format 1 had it.
    """
    values = ConfigSource(config.model_dump())
    now = so_far["steps"]
    last_step = last_step_of_run(config, so_far) or 0
    has_new_stop = _changes(given, stored, ("stop",))
    for entry in schedules_in(config):
        section = values.get(*entry.key)
        asked = given.get(*entry.key) or {}
        has_ended = now >= entry.schedule.last_step
        # A job that is queued again gives the same overrides, which must not start its schedules again.
        is_repeat = not _changes(given, stored, entry.key) and not (has_ended and has_new_stop)
        stretches = entry.runs_out and has_new_stop and (has_ended or not only_if_ended)
        new_end = max(entry.schedule.last_step, last_step)
        if isinstance(entry.schedule, Piecewise):
            if stretches and "points" not in asked:
                section["points"] = [*entry.schedule.moving_points()[:-1], (new_end, 0.0)]
        elif "start" in asked and "from_step" not in asked and (not is_repeat or now < entry.schedule.from_step):
            section["from_step"] = now
            if asked.get("steps") is None and last_step > now:
                section["steps"] = _share_of(entry.schedule, last_step - now)
        elif stretches and asked.get("steps") is None and "fraction" not in asked:
            section["steps"] = new_end - entry.schedule.from_step
    config = Config.model_validate(values.values)
    for entry in schedules_in(config):
        if _changes(given, stored, entry.key):
            refuse_running_out(entry, config, so_far)
    return config


def _changes(given: ConfigSource, stored: ConfigSource, key: Key) -> bool:
    """Whether the overrides change the section at `key`."""
    asked = given.get(*key)
    before = stored.get(*key)
    if not asked or not isinstance(before, dict):
        return bool(asked)
    before = {"from_step": 0} | before  # format 1 lacks it
    return bool(before | asked != before)


def refuse_running_out(entry: ScheduleEntry, config: Config, so_far: Metrics) -> None:
    """A rate that the user made shorter than the run may be meant to stay at 0, or to last longer."""
    if not entry.runs_out or not config.stop.steps:
        return
    if entry.schedule.last_step >= (last_step_of_run(config, so_far) or 0):
        return
    name = ".".join(entry.key)
    if isinstance(entry.schedule, Piecewise):
        remedy = f"End {name}.points above 0, or lower stop.steps, or let it reach 0 at step {config.stop.steps}."
    else:
        remedy = (
            f"Set {name}.end above 0, or lower stop.steps, or let it last for the whole run with "
            f"{name}.steps=null {name}.fraction=1."
        )
    raise InputError(
        f"{name} falls to 0 at step {entry.schedule.last_step:,}, but stop.steps is {config.stop.steps:,}, and nothing "
        f"would be learned in between. {remedy}"
    )
