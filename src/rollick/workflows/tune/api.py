"""`tune`: runs many trials, and finds the best config among them."""

import os
import secrets
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from rollick.base import trust
from rollick.base.errors import InputError, RollickError, RunError, count_of
from rollick.base.machine import require_posix, usable_cores
from rollick.config import reading, search_spaces
from rollick.config.given import Overrides, Source, read_given, with_env
from rollick.config.run_trust import needing_trust, require_trust
from rollick.config.sources import ConfigSource
from rollick.envs.make import Factory, id_for
from rollick.placement.driver.process_transport import ProcessTransport
from rollick.placement.driver.ray_transport import RayTransport
from rollick.placement.ipc import forwarding, shipping
from rollick.placement.ipc.transport import Message
from rollick.placement.trials.tasks import ProcessPool, TrialPool
from rollick.runs.folder import label_for
from rollick.runs.storage.remote_path import Place
from rollick.runs.sweep_folder import SweepFolder, sweep_at
from rollick.runs.sweep_record import SETTINGS, SweepRecord, read_sweep_record
from rollick.training.interrupts import Interrupts, Terminated, exception_for, exits_as_failures
from rollick.training.provenance import provenance
from rollick.workflows import console
from rollick.workflows.convert.api import convert_if_foreign
from rollick.workflows.tune import resuming
from rollick.workflows.tune.controller import SweepController
from rollick.workflows.tune.display import Display
from rollick.workflows.tune.plan import Function, Plan
from rollick.workflows.tune.result import Sweep, sweep_from
from rollick.workflows.tune.trial_stage import Runner

_NEEDS_PROCESSES = "Running trials side by side", "Set tune.parallel=0."
_NEEDS_RAY = "Running trials on Ray", "Leave out workers.backend=ray."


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
        source, left = convert_if_foreign(config, overrides, lenient=lenient, quiet=quiet)
        base, later, factory, is_own = read_given(source, left, trust_code)
        later = _with_function(later, function)
        plan = Plan(_without_overridden_points(base, later).under(later), factory, function)
        if stored := _sweep_that_stores(config):
            is_own = _require_trust(plan, later, read_sweep_record(stored).id, stored, trust_code)
        plan.check()
        plan.refuse_idle_points()
        if plan.config.parallel != 0:
            require_posix(*(_NEEDS_RAY if plan.workers.backend == "ray" else _NEEDS_PROCESSES))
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
        record = folder.record
        stored = reading.from_file(folder.path / SETTINGS)
        storage = ConfigSource({"storage": folder.fetched_from} if folder.fetched_from else {})
        given = _with_function(storage.under(given), function)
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
    """An entry of `tune.points` takes precedence over the rest of its file, and an override over both."""

    def without(values: dict[str, Any], over: dict[str, Any], key: tuple[str, ...]) -> dict[str, Any]:
        def is_section(value: Any, name: str) -> bool:
            return isinstance(value, dict) and not search_spaces.is_space(value, (*key, name))

        kept = {name: value for name, value in values.items() if name not in over}
        both = [
            name for name in values if name in over and is_section(values[name], name) and is_section(over[name], name)
        ]
        return kept | {name: rest for name in both if (rest := without(values[name], over[name], (*key, name)))}

    points = base.get("tune", "points")
    if not isinstance(points, list) or not all(isinstance(entry, dict) for entry in points):
        return base
    left = [without(reading.from_mapping(entry).values, later.values, ()) for entry in points]
    distinct = [entry for index, entry in enumerate(left) if entry not in left[:index]]
    return base.under(ConfigSource({"tune": {"points": distinct}}))


def _sweep_that_stores(source: Source) -> Place | None:
    is_stored = isinstance(source, str | os.PathLike) and Path(source).name == SETTINGS
    return sweep_at(Path(source).expanduser().resolve().parent) if is_stored else None  # type: ignore[arg-type]


def _require_trust(plan: Plan, given: ConfigSource, sweep_id: str, place: Place, trust_code: bool) -> bool:
    """Checks trust in the code that any point names. Returns whether the sweep is the user's own."""
    typed = {code[:2] for code in needing_trust(given)} | {("tune.function", given.get("tune", "function"))}
    if given.get("storage"):
        typed.add(("storage", plan.storage))
    return require_trust([code for code in plan.needing_trust() if code[:2] not in typed], sweep_id, place, trust_code)


def _run(plan: Plan, folder: SweepFolder, interrupts: Interrupts, *, is_own: bool, quiet: bool) -> Sweep:
    if is_own:
        trust.remember(folder.record.id, plan.needing_trust())
    controller = SweepController(plan, folder, interrupts.requested, is_own=is_own)
    status = "failed"
    with ExitStack() as resources:
        resources.callback(lambda: controller.close("interrupted" if interrupts.requested() else status))
        folder.record.status = "running"
        controller.decide()
        pool, where = _open_pool(controller, resources)
        display = None if quiet else resources.enter_context(closing(Display(controller, where)))
        interrupts.hold()
        if pool:
            pool.run(controller, plan.payload())
        else:
            _run_inline(controller, plan.payload().content, interrupts)
        status = "finished" if folder.record.scored_points() else "failed"
    sweep = sweep_from(folder.path, folder.record, controller.config_of)
    if display and (status == "finished" or interrupts.requested()):
        display.conclude(sweep)
    if interrupts.requested():
        error = exception_for(interrupts.signal_number)
        error.run = sweep  # type: ignore[attr-defined]
        raise error
    if status != "finished":
        raise _without_a_winner(sweep, controller)
    return sweep


def _open_pool(controller: SweepController, resources: ExitStack) -> tuple[TrialPool | None, str]:
    """Where the trials run, and the words for that. There is no pool for `tune.parallel=0`."""
    plan = controller.plan
    if plan.config.parallel == 0:
        return None, "in this process, one at a time"
    require_posix(*_NEEDS_PROCESSES)
    if not plan.is_on_ray:
        pool = ProcessPool(resources.enter_context(closing(ProcessTransport())), plan.max_running)
        at_once = f"{plan.max_running} at once" if plan.max_running else f"on {count_of(usable_cores(), 'core')}"
        return pool, f"in processes, {at_once}"
    transport = resources.enter_context(closing(RayTransport(plan.workers)))
    from rollick.placement.trials.ray_pool import RayPool

    if not transport.is_local:
        controller.cores = None
    where = "on this machine" if transport.is_local else f"at {transport.address}"
    return RayPool(transport, plan.max_running, controller.folder.path, resources), f"in Ray actors, {where}"


def _run_inline(controller: SweepController, runner: Runner, interrupts: Interrupts) -> None:
    thread = threading.current_thread()

    def is_paused() -> bool:
        if threading.current_thread() is thread:  # the trial's watchdog asks too
            controller.tick()
        return interrupts.requested()

    while not interrupts.requested() and (task := controller.next_task()):
        controller.tick()
        try:
            with interrupts.at_once(not task.can_pause), exits_as_failures():
                result = Message("reply", runner(task, is_paused))
        except (KeyboardInterrupt, Terminated) as error:  # a `train` in the user's function takes the signal itself
            interrupts.note(error)
            return
        except Exception as error:
            result = Message("error", forwarding.describe_error(error, 0))
        controller.on_result(task, result)


def _without_a_winner(sweep: Sweep, controller: SweepController) -> RollickError:
    failed = [trial for trial in sweep.trials if trial.error]
    place = console.short_path(sweep.path)
    if not controller.record.has_logged_metric and (controller.metric_hint or not failed):
        return InputError(
            f"tune.metric is {sweep.metric}, which no trial has logged.{controller.metric_hint}\n"
            f"To go on with another: rollick resume {place} tune.metric=NAME\n"
            f"If only some trials log it: rollick resume {place}"
        )
    if not failed:
        return RunError(f"No point has a {sweep.metric} on all its seeds, so none is best. The trials are in {place}.")
    return (InputError if controller.is_bad_input else RunError)(
        f"{len(failed):,} of {count_of(len(sweep.trials), 'trial')} failed, and no point has a score. The first: "
        f"{failed[0].error}\nOnce the fault is fixed: rollick resume {place}"
    )
