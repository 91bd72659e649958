"""`tune`: runs many trials, and finds the best config among them."""

import os
import secrets
import signal
import threading
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from rollick.base import trust
from rollick.base.errors import InputError, RollickError, RunError, count_of
from rollick.base.machine import usable_cores
from rollick.config import reading, search_spaces
from rollick.config.given import Overrides, Source, read_given, with_env
from rollick.config.run_trust import needing_trust, require_trust
from rollick.config.sources import ConfigSource
from rollick.envs.make import Factory, id_for
from rollick.placement.driver.process_transport import ProcessTransport
from rollick.placement.driver.ray_transport import RayTransport
from rollick.placement.ipc import relay, shipping
from rollick.placement.ipc.transport import Message
from rollick.placement.trials import tasks
from rollick.placement.trials.tasks import Task
from rollick.runs.folder import label_for
from rollick.runs.storage.remote_path import Place
from rollick.runs.sweep_folder import SweepFolder, sweep_at
from rollick.runs.sweep_record import SETTINGS, PointEntry, SweepRecord, TrialEntry, read_sweep_record
from rollick.training.interrupts import Interrupts, exception_for, exits_as_failures
from rollick.training.provenance import provenance
from rollick.workflows import console
from rollick.workflows.convert.api import in_own_terms
from rollick.workflows.tune import resuming
from rollick.workflows.tune.controller import SweepController
from rollick.workflows.tune.display import Display
from rollick.workflows.tune.plan import Function, Plan
from rollick.workflows.tune.result import Sweep, sweep_from


def tune(
    config: Source,
    /,
    overrides: Overrides = None,
    *,
    out: str | os.PathLike[str] | None = None,
    function: Function | None = None,
    lenient: bool = False,
    trust_code: bool = False,
    quiet: bool = False,
) -> Sweep:
    """Runs a sweep in a new folder: `out`, or one under runs/. docs/guides/sweeps.md has the search spaces and keys.

    `config` is whatever `train` takes. With `function`, each trial calls that with its config instead of training.
    Ctrl-C and SIGTERM save the running trials and then raise KeyboardInterrupt or SystemExit, whose `run` is the Sweep.
    """
    with console.notices(quiet), exits_as_failures(), Interrupts() as interrupts:
        source, left = in_own_terms(config, overrides, lenient=lenient, quiet=quiet)
        base, later, factory, is_own = read_given(source, left, trust_code)
        later = _with_function(later, function)
        plan = Plan(_without_overridden_points(base, later).under(later), factory, function)
        if stored := _sweep_that_stores(config):
            is_own = _require_trust(plan, later, read_sweep_record(stored).id, stored, trust_code)
        plan.check()
        plan.refuse_idle_points()
        if plan.config.parallel != 0:
            shipping.pack(plan.payload())  # what cannot be sent is refused before there is a folder
        name = plan.settings.get("name") or plan.settings.get("env", "id")
        label = f"{label_for(name) if isinstance(name, str) else ''}-sweep"
        record = SweepRecord(id=secrets.token_hex(16), metric=plan.config.metric, mode=plan.config.mode, **provenance())
        place = None if out is None else Path(os.path.expanduser(out))  # noqa: PTH111 (never raises)
        with closing(SweepFolder.create(place, label, plan.text(), record, plan.storage)) as folder:
            return _run(plan, folder, interrupts, is_own=is_own, quiet=quiet)


def resume_sweep(
    place: Place,
    overrides: Overrides,
    env: str | Factory | None,
    function: Function | None,
    trust_code: bool,
    quiet: bool,
) -> Sweep:
    given, factory = with_env(overrides, env)
    with (
        console.notices(quiet),
        exits_as_failures(),
        Interrupts() as interrupts,
        closing(SweepFolder.open(place)) as folder,
    ):
        stored, record = reading.from_file(folder.path / SETTINGS), folder.record
        given = _with_function(
            ConfigSource({"storage": folder.fetched_from} if folder.fetched_from else {}).under(given), function
        )
        if record.format == 1:
            stored = resuming.with_format_1_meaning(stored)
        resuming.refuse_changes(stored, given, record)
        plan = Plan(stored.under(given), factory, function, is_format_1=record.first_format == 1)
        is_own = _require_trust(plan, given, record.id, folder.path, trust_code)
        resuming.check_points(folder, plan)
        plan.check(keeps_its_metric=record.metric == plan.config.metric)
        resuming.check_trials(folder, plan)
        folder.mirror_to(plan.storage)
        if (record.metric, record.mode) != (plan.config.metric, plan.config.mode):
            resuming.score_again(folder, plan)
        folder.write_settings(plan.text())
        return _run(plan, folder, interrupts, is_own=is_own, quiet=quiet)


def _with_function(settings: ConfigSource, function: Function | None) -> ConfigSource:
    if function is not None and not callable(function):
        raise InputError("function= takes a function. To name one, write tune.function=path/file.py:name.")
    return settings.under(ConfigSource({"tune": {"function": id_for(function)}})) if function else settings


def _without_overridden_points(base: ConfigSource, later: ConfigSource) -> ConfigSource:
    """An entry of `tune.points` goes over the rest of its file, and an override goes over both."""

    def without(values: dict[str, Any], over: dict[str, Any], key: tuple[str, ...]) -> dict[str, Any]:
        def opens(value: Any, name: str) -> bool:
            return isinstance(value, dict) and not search_spaces.is_space(value, (*key, name))

        kept = {name: value for name, value in values.items() if name not in over}
        both = [name for name in values if name in over and opens(values[name], name) and opens(over[name], name)]
        return kept | {name: rest for name in both if (rest := without(values[name], over[name], (*key, name)))}

    points = base.get("tune", "points")
    if not isinstance(points, list) or not all(isinstance(entry, dict) for entry in points):
        return base
    left = [without(reading.from_mapping(entry).values, later.values, ()) for entry in points]
    return base.under(ConfigSource({"tune": {"points": [one for at, one in enumerate(left) if one not in left[:at]]}}))


def _sweep_that_stores(source: Source) -> Place | None:
    is_stored = isinstance(source, str | os.PathLike) and Path(source).name == SETTINGS
    return sweep_at(Path(source).expanduser().resolve().parent) if is_stored else None  # type: ignore[arg-type]


def _require_trust(plan: Plan, given: ConfigSource, sweep_id: str, place: Place, trust_code: bool) -> bool:
    """The rule on code named in a run, for all the points at once. Returns whether the sweep is the user's own."""
    own = {code[:2] for code in needing_trust(given)} | {("tune.function", given.get("tune", "function"))}
    own |= {("storage", plan.storage)} if given.get("storage") else set()
    return require_trust([code for code in plan.needing_trust() if code[:2] not in own], sweep_id, place, trust_code)


class _Docket:
    def __init__(self, course: SweepController, display: Display | None, interrupts: Interrupts) -> None:
        self._course, self._display = course, display
        self.next_task, self.on_result, self.is_interrupted = course.next_task, course.on_result, interrupts.requested

    def tick(self) -> None:
        self._course.folder.catch_up()
        if self._display:
            self._display.tick()


def _run(plan: Plan, folder: SweepFolder, interrupts: Interrupts, *, is_own: bool, quiet: bool) -> Sweep:
    if is_own:
        trust.remember(folder.record.id, plan.needing_trust())
    course, display, status = SweepController(plan, folder, is_own=is_own), None, "failed"
    with ExitStack() as resources:
        resources.callback(lambda: course.wind_up("interrupted" if interrupts.requested() else status))
        folder.record.status = "running"
        course.decide()
        course.cores = usable_cores()
        pool, place = _open_pool(course, resources)
        display = None if quiet else resources.enter_context(closing(Display(course, place)))
        docket: Any = _Docket(course, display, interrupts)
        interrupts.hold()
        if pool:
            pool.run(docket, plan.payload())
        else:
            _run_here(docket, plan.payload().content, interrupts)
        status = "finished" if folder.record.scored_points() else "failed"
    sweep = sweep_from(folder.path, folder.record, lambda point, trial: _config_of(course, point, trial))
    if display and (status == "finished" or interrupts.requested()):
        display.conclude(sweep)
    if interrupts.requested():
        error = exception_for(interrupts.signal_number)
        error.run = sweep  # type: ignore[attr-defined]
        raise error
    if status != "finished":
        raise _without_a_winner(sweep, course)
    return sweep


def _open_pool(course: SweepController, resources: ExitStack) -> tuple[tasks.TrialPool | None, str]:
    """Where the trials run, and the words for that. There is no pool for `tune.parallel=0`."""
    plan = course.plan
    if plan.config.parallel == 0:
        return None, "in this process, one at a time"
    if not plan.is_on_ray:
        pool = tasks.ProcessPool(resources.enter_context(closing(ProcessTransport())), plan.most_at_once)
        at_once = f"{plan.most_at_once} at once" if plan.most_at_once else f"on {count_of(usable_cores(), 'core')}"
        return pool, f"in processes, {at_once}"
    transport = resources.enter_context(closing(RayTransport(plan.workers)))
    from rollick.placement.trials.ray_pool import RayPool

    if not transport.is_local:
        course.cores = None
    place = "on this machine" if transport.is_local else f"at {transport.address}"
    return RayPool(transport, plan.most_at_once, course.folder.path, resources), f"in Ray actors, {place}"


def _run_here(docket: tasks.TrialQueue, runner: Any, interrupts: Interrupts) -> None:
    while not docket.is_interrupted() and (task := docket.next_task()):
        docket.tick()
        try:
            with interrupts.at_once(not task.can_pause):
                answer = _answer(runner, task, docket)
        except (KeyboardInterrupt, SystemExit) as error:  # a `train` in the user's function takes the signal itself
            number = signal.SIGINT if isinstance(error, KeyboardInterrupt) else signal.SIGTERM
            interrupts.signal_number = interrupts.signal_number or number
        else:
            docket.on_result(task, answer)


def _answer(runner: Any, task: Task, docket: tasks.TrialQueue) -> Message:
    own_thread = threading.current_thread()

    def is_paused() -> bool:
        if threading.current_thread() is own_thread:  # the trial's watchdog asks too
            docket.tick()
        return docket.is_interrupted()

    try:
        with exits_as_failures():
            return Message("reply", runner(task, is_paused))
    except Exception as error:
        return Message("error", relay.describe_error(error, 0))


def _config_of(course: SweepController, point: PointEntry, trial: TrialEntry) -> Mapping[str, Any] | None:
    with suppress(RollickError):
        return course.config_of(point, trial)
    return None


def _without_a_winner(sweep: Sweep, course: SweepController) -> RollickError:
    failed, place = [trial for trial in sweep.trials if trial.error], console.short_path(sweep.path)
    if not course.record.has_logged_metric and (course.metric_hint or not failed):
        return InputError(
            f"tune.metric is {sweep.metric}, which no trial has logged.{course.metric_hint}\n"
            f"To go on with another: rollick resume {place} tune.metric=NAME\n"
            f"If only some trials log it: rollick resume {place}"
        )
    if not failed:
        return RunError(f"No point has a {sweep.metric} on all its seeds, so none is best. The trials are in {place}.")
    return (InputError if course.is_bad_input else RunError)(
        f"{len(failed):,} of {count_of(len(sweep.trials), 'trial')} failed, and no point has a score. The first: "
        f"{failed[0].error}\nOnce the fault is mended: rollick resume {place}"
    )
