"""Writes a trainer's checkpoints, also after a failure."""

from pathlib import Path

import numpy as np

from rollick.base.version import __version__
from rollick.config.stored_config import config_text
from rollick.runs import checkpoint, locate
from rollick.training.callbacks import notify
from rollick.training.opening import OpenRun


class Saver:
    def __init__(self, run: OpenRun) -> None:
        self._run = run
        self.saved_metrics = run.state.metrics

    @property
    def has_unsaved_work(self) -> bool:
        """Whatever changes the run also replaces its metrics by a new dict."""
        return self.saved_metrics is not self._run.state.metrics

    def save(self) -> Path:
        run = self._run
        run.recovery.check_usable()
        with run.interrupts.deferred():
            with run.recovery.around_envs():
                run.parts.placement.settle()  # here, or an env's fault would pass for a state that cannot be saved
                contents = run.parts.pack()
            return self._write(contents, run.plan.config.checkpoint.limit)

    def rescue(self) -> Path | None:
        """If the envs failed, the checkpoint lacks them, and resumes as "fresh". It then replaces no other."""
        run, recovery = self._run, self._run.recovery
        if recovery.is_closed or recovery.has_failed_to_write or not run.folder.is_open:
            return None
        if not run.state.metrics["iteration"] or self._has_diverged():
            return None
        if not recovery.is_broken:
            try:
                return self.save() if self.has_unsaved_work else run.checkpoint
            except BaseException:
                if not recovery.can_rescue:
                    raise
        if not recovery.can_rescue:
            return None
        # Not `parts.pack`, which would ask broken envs, or workers that may never answer, for their state.
        existing = locate.list_checkpoints(run.folder.path).get(run.state.steps)
        return existing or self._write(run.parts.learners.pack(), keep=None)

    def _has_diverged(self) -> bool:
        trainers = self._run.parts.learners.trainers.values()
        return not all(np.isfinite(array).all() for trainer in trainers for array in trainer.policy.weights().values())

    def _write(self, contents: dict[str, bytes], keep: int | None) -> Path:
        run, state, learners = self._run, self._run.state, self._run.parts.learners
        manifest = {
            "rollick": __version__,
            "run_id": run.run_id,
            "steps": state.steps,
            "iteration": state.metrics["iteration"],
            **state.scores.facts(learners.league.latest_champion if learners.league else None),
            **({} if learners.league else state.evaluations.facts(state.steps)),
            **learners.facts(),
        }
        contents = {checkpoint.CONFIG: config_text(run.plan.config).encode(), **state.pack(), **contents}
        run.recovery.has_failed_to_write = True
        with run.interrupts.watchdog.watching(False):
            run.checkpoint = run.folder.add_checkpoint(manifest, contents, keep, learners.pieces())
        run.recovery.has_failed_to_write = False
        self.saved_metrics = state.metrics
        with run.interrupts.watchdog.watching(True):
            notify(run.callbacks.on_checkpoint, run.checkpoint)
        return run.checkpoint
