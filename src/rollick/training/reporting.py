"""What follows an iteration: an evaluation if one is due, then the callbacks, metrics.jsonl and the trackers."""

from rollick.config.run import StopConfig
from rollick.training.callbacks import notify
from rollick.training.opening import OpenRun


def evaluate_and_log(run: OpenRun, pause: StopConfig | None) -> bool:
    """False if a signal cut the evaluation short. The metrics then wait for the next call, or for a resume."""
    state, learners = run.state, run.parts.learners
    started = state.seconds()  # the first call also starts the run's clock
    if not state.is_unreported:
        return True
    if run.parts.eval_plan and state.evaluations.is_due(state.steps, is_last=run.stop_reason(pause) is not None):
        learners.prepare(state.steps)  # so that a resumed run explores as an unbroken one does
        with run.recovery.around_envs():
            finished = run.parts.placement.examine(learners.table.policies, run.interrupts.requested)
        if finished is None:
            return False
        metrics = state.evaluations.add(finished, state.steps, learners.is_trained, learners.specs)
        state.add_metrics(metrics, "time/eval", started)
    state.is_unreported = False
    _log(run)
    return True


def _log(run: OpenRun) -> None:
    state, callbacks = run.state, run.callbacks
    try:
        if callbacks.on_iteration and state.metrics["iteration"]:
            with run.interrupts.watchdog.watching(True):
                notify(callbacks.on_iteration, state.metrics | callbacks.logged_means())
    finally:  # the iteration is whole, whatever became of the callbacks
        if callbacks.logged:  # a new dict, so that a checkpoint that a callback has just saved is not current
            state.metrics = state.metrics | callbacks.logged_means()
        callbacks.logged.clear()
        if run.folder.is_open:
            state.is_unreported = True  # if the line cannot be written, a resume writes it
            run.folder.log(state.metrics)
            state.is_unreported = False
    run.trackers.report()
