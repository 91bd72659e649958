"""`train`: runs a trainer until it should stop."""

import math
import os
from collections.abc import Callable, Sequence

from rollick.base.errors import RollickError
from rollick.config.given import Overrides, Source
from rollick.runs.lock import FolderLost
from rollick.runs.metrics_log import Metrics
from rollick.training.callbacks import Callback
from rollick.training.interrupts import Interrupts, Terminated, exception_for, exits_as_failures
from rollick.training.saving import NOT_SAVED
from rollick.training.stopping import AwaitedMetrics, checkpoint_is_due, warn_if_untrained
from rollick.training.trainer import Trainer
from rollick.workflows import console
from rollick.workflows.convert.api import convert_if_foreign
from rollick.workflows.progress import Progress, resume_hint
from rollick.workflows.run import Run

_STATUSES = {"interrupt": "interrupted", "scheduler": "paused"}
_GRACE_SECONDS = 0.5
"""How long after `stop.seconds` a rollout may still finish, and be learned from."""


def train(
    config: Source,
    /,
    overrides: Overrides = None,
    *,
    out: str | os.PathLike[str] | None = None,
    callbacks: Sequence[Callback] = (),
    trust_code: bool = False,
    quiet: bool = False,
    verbose: bool = False,
    lenient: bool = False,
) -> Run:
    """Trains a policy in a new run folder: `out`, or one under runs/.

    `config` is an env id, a config file, a Config, a dict of settings, or a function that makes an env.
    The file may be another tool's, as for `convert`, which explains `lenient`.
    Ctrl-C, SIGTERM and SIGHUP save a checkpoint, and then raise KeyboardInterrupt or SystemExit with the Run as `run`.
    """

    def start(interrupts: Interrupts) -> Trainer:
        source, later = convert_if_foreign(config, overrides, lenient=lenient, quiet=quiet, one_run=True)
        return Trainer(source, later, out=out, callbacks=callbacks, trust_code=trust_code, _interrupts=interrupts)

    return run_trainer(start, Interrupts(), quiet, verbose)


def run_trainer(start: Callable[[Interrupts], Trainer], interrupts: Interrupts, quiet: bool, verbose: bool) -> Run:
    with console.notices(quiet), exits_as_failures(), interrupts, start(interrupts) as trainer:
        trainer.folder.in_use = True
        try:
            with exits_as_failures(), Progress(trainer, quiet=quiet, verbose=verbose) as progress:
                try:
                    stopped_by = _loop(trainer, interrupts, progress)
                except (KeyboardInterrupt, Terminated) as interrupt:  # an env or a callback was cut short
                    interrupts.note(interrupt)
                    if not trainer.rescue():
                        raise
                    stopped_by = "interrupt"
        except Exception as failure:
            _rescue(trainer, failure)
            raise
        with trainer.trackers.kept_open():
            trainer.close(status=_STATUSES.get(stopped_by, "finished"), stopped_by=stopped_by)
            run = _result_of(trainer, stopped_by)
            progress.conclude(run)
    if interrupts.requested():
        error = exception_for(interrupts.signal_number)
        error.run = run  # type: ignore[attr-defined]
        raise error
    return run


def _result_of(trainer: Trainer, stopped_by: str) -> Run:
    assert trainer.checkpoint is not None
    is_uploaded = bool(trainer.folder.mirror and trainer.folder.mirror.is_current)
    outcome = trainer.parts.learner.backend, stopped_by, trainer.resume, trainer.uri, is_uploaded
    return Run(trainer.path, trainer.config, trainer.metrics, trainer.checkpoint, *outcome, trainer._callbacks.objects)


def _rescue(trainer: Trainer, failure: Exception) -> None:
    """Saves what was learned before a failure, and says so in its message."""
    try:
        if not trainer.rescue():
            return
        note = f"All that was learned is saved, in the checkpoint at step {trainer.metrics['steps']:,}. "
        note += f"Once the fault is fixed: {resume_hint(trainer)}"
    except FolderLost:  # if the folder was moved, the checkpoint is in its new place
        return
    except Exception as later:  # the first failure is the one to raise
        note = f"{NOT_SAVED}: {later}"
    if isinstance(failure, RollickError):
        failure.args = (f"{failure}\n{note}",)
    else:
        failure.add_note(note)


def _step_in_time(trainer: Trainer, progress: Progress) -> Metrics:
    """With a slow env, it shows progress within the rollout, and leaves that unfinished at `stop.seconds`."""
    state = trainer._state
    deadline = (trainer.config.stop.seconds or math.inf) + _GRACE_SECONDS

    def is_out_of_time() -> bool:
        seconds = state.seconds()
        if seconds >= progress.next_seconds:
            progress.update_within_rollout(state.steps + trainer.parts.placement.steps_under_way(), seconds)
        return seconds > deadline

    trainer.step(_is_out_of_time=is_out_of_time)
    if state.seconds() > deadline and not trainer.stopped_by:
        state.run_out_of_time()
        trainer.catch_up()
    return dict(trainer.metrics)


def _loop(trainer: Trainer, interrupts: Interrupts, progress: Progress) -> str:
    """Steps until a limit or a signal, saving on the way and at the end. Returns what stopped it."""
    config = trainer.config
    awaited = AwaitedMetrics(config, trainer.metrics, trainer.changes, has_callbacks=trainer._callbacks.can_log)
    trainer.catch_up()
    progress.note_evaluation(trainer.metrics)
    while True:
        awaited.see(trainer.metrics)
        is_due = trainer.is_best or checkpoint_is_due(config.checkpoint, trainer._state.saved_metrics, trainer.metrics)
        if is_due and trainer._state.has_unsaved_work and not interrupts.requested():
            trainer.save()
        if interrupts.requested() or trainer.stopped_by:
            break
        progress.update(_step_in_time(trainer, progress))
    stopped_by = trainer.stopped_by
    trainer._finish()
    if trainer.checkpoint is None:
        trainer.save()
    if stopped_by in ("seconds", "iterations"):
        warn_if_untrained(config, trainer.metrics, stopped_by)
    return "interrupt" if interrupts.requested() or not stopped_by else stopped_by
