"""Fits linear schedules to a run: where each begins, and how long it lasts."""

from collections.abc import Iterator
from typing import NamedTuple

from rollick.base.config import Key, Section
from rollick.base.errors import InputError
from rollick.base.schedules import Linear
from rollick.config.policy_configs import recipe_for
from rollick.config.run import Config
from rollick.config.sources import ConfigSource
from rollick.runs.metrics_log import Metrics

_STOP_LEARNING_AT_ZERO = ("lr", "critic_lr", "clip")
"""The keys that learners read with `rate_at`."""


class Found(NamedTuple):
    key: Key
    schedule: Linear
    """With what a policy takes from the run's `algo`."""

    @property
    def runs_out(self) -> bool:
        """Whether it falls to a value at which nothing is learned."""
        return self.key[-1] in _STOP_LEARNING_AT_ZERO and self.schedule.end == 0 and self.schedule.start > 0

    @property
    def last_step(self) -> int:
        assert self.schedule.steps is not None
        return self.schedule.from_step + self.schedule.steps


def linear_schedules(config: Config) -> list[Found]:
    """The run's, and those of which a policy sets any key."""
    values = ConfigSource(config.model_dump())
    found = list(_within(config.algo, ("algo",)))
    for name in config.policies:
        inherited_too = _within(recipe_for(values, name).algo, ("policies", name, "algo"))
        found += [own for own in inherited_too if values.get(*own.key) is not None]
    return found


def _within(section: Section, key: Key) -> Iterator[Found]:
    for name, value in section:
        if isinstance(value, Linear):
            yield Found((*key, name), value)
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
    return int(getattr(config.algo, "rollout", 1)) * (config.env.count if config.env else 1)


def with_lengths(config: Config, budget_steps: int) -> Config:
    """Gives a length to each schedule that has none."""
    values = ConfigSource(config.model_dump())
    last_step = last_step_of_run(config, {"steps": 0, "iteration": 0}) or 0
    for found in linear_schedules(config):
        if found.schedule.steps is None:
            end = config.stop.steps or (max(budget_steps, last_step) if found.runs_out else budget_steps)
            steps = _share_of(found.schedule, end - found.schedule.from_step)
            values.get(*found.key).update(from_step=found.schedule.from_step, steps=steps)
    return Config.model_validate(values.values)


def _share_of(schedule: Linear, steps: int) -> int:
    return max(round(steps * schedule.fraction), 1)


def refitted(
    config: Config, stored: ConfigSource, given: ConfigSource, so_far: Metrics, *, keeps_course: bool
) -> Config:
    """For a resume. A new schedule begins at this step, and a rate or clip that would run out reaches the new end.

    With `keeps_course`, only a schedule that has ended is stretched.
    """
    values = ConfigSource(config.model_dump())
    now = so_far["steps"]
    last_step = last_step_of_run(config, so_far) or 0
    has_new_stop = _changes(given, stored, ("stop",))
    for found in linear_schedules(config):
        section = values.get(*found.key)
        asked = given.get(*found.key) or {}
        has_ended = now >= found.last_step
        # A job that is queued again gives the same overrides, which must not start its schedules again.
        is_repeat = not _changes(given, stored, found.key) and not (has_ended and has_new_stop)
        if "start" in asked and "from_step" not in asked and (not is_repeat or now < found.schedule.from_step):
            section["from_step"] = now
            if asked.get("steps") is None and last_step > now:
                section["steps"] = _share_of(found.schedule, last_step - now)
        elif asked.get("steps") is not None or "fraction" in asked:
            continue
        elif found.runs_out and has_new_stop and (has_ended or not keeps_course):
            section["steps"] = max(found.last_step, last_step) - found.schedule.from_step
    config = Config.model_validate(values.values)
    for found in linear_schedules(config):
        if _changes(given, stored, found.key):
            refuse_running_out(found, config, so_far)
    return config


def _changes(given: ConfigSource, stored: ConfigSource, key: Key) -> bool:
    """Whether the overrides change the section at `key`."""
    asked = given.get(*key)
    before = stored.get(*key)
    if not asked or not isinstance(before, dict):
        return bool(asked)
    before = {"from_step": 0} | before  # format 1 lacks it
    return bool(before | asked != before)


def refuse_running_out(found: Found, config: Config, so_far: Metrics) -> None:
    """A rate that the user made shorter than the run may be meant to stay at 0, or to last longer."""
    if not found.runs_out or not config.stop.steps:
        return
    if found.last_step < (last_step_of_run(config, so_far) or 0):
        name = ".".join(found.key)
        raise InputError(
            f"{name} falls to 0 at step {found.last_step:,}, but stop.steps is {config.stop.steps:,}, and nothing "
            f"would be learned in between. Set {name}.end above 0, or lower stop.steps, or let it last for the whole "
            f"run with {name}.steps=null {name}.fraction=1."
        )
