"""The training loop: collect segments, learn from them, evaluate, and log.

Its base classes build its parts in `opening.py`, save them in `saving.py`, and reach the envs in `env_access.py`.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack

from rollick.base.errors import warn
from rollick.base.seeds import derive_seed
from rollick.collect.collector import Collected
from rollick.config.run import StopConfig
from rollick.data.segment import Segment
from rollick.runs.metrics_log import Metrics
from rollick.training.callbacks import notify
from rollick.training.env_access import RunWithEnvAccess
from rollick.training.learners.pooling import pooled_episodes, pooled_logs
from rollick.training.stopping import limits_reached


class Trainer(RunWithEnvAccess):
    """A run, for those who write their own loop: call `step()` and `save()` as you like, and `close()` at the end.

    Within `with`, Ctrl-C, SIGTERM and SIGHUP raise their exception between steps, and leaving it saves.

    It takes what `rollick.train` takes, and makes the run's folder at once. Another tool's file must be converted
    first: pass `rollick.convert(file).settings`.
    """

    _has_warned_of_cuts = False
    _pause: StopConfig | None = None
    """Where a sweep's scheduler pauses the run. Unlike `stop`, it is not stored."""

    def step(self, *, _is_out_of_time: Callable[[], bool] = bool) -> Metrics:
        """One iteration: collects a segment and learns from it. Returns the metrics, which are also logged."""
        with self._interrupts.deferred():
            if not self.catch_up():
                return dict(self.metrics)
            with self._recovery.around_iteration():
                segments = self._collect(lambda: self._interrupts.requested() or _is_out_of_time())
                if not segments:  # it was interrupted, and a checkpoint from here continues exactly
                    return self._state.interrupt_iteration()
                metrics = self._learn(segments)
                for hook in self._hooks:
                    metrics |= hook.after_iteration()
                self._state.finish_iteration(metrics | pooled_logs(self.parts.group, self.parts.placement.metrics()))
            self.catch_up()  # evaluates and logs this iteration
        return dict(self.metrics)

    def _collect(self, interrupted: Callable[[], bool]) -> dict[str, list[Segment]]:
        """The segments to learn from, by policy. A policy's first ones may go to its normalisers instead."""
        state, learners = self._state, self.parts.learners
        to_learn: dict[str, list[Segment]] = {}
        while not to_learn and (results := self._run_collectors(interrupted)):
            state.steps_before_collection = state.steps
            for trainer in learners.trainers_in_turn(self.metrics["iteration"]):
                segments = [result.segments[trainer.name] for result in results if trainer.name in result.segments]
                state.steps += sum(self.parts.group.counts(sum(segment.steps() for segment in segments)))
                if not trainer.fit_normalisers(segments):
                    to_learn[trainer.name] = segments
        return to_learn

    def _run_collectors(self, interrupted: Callable[[], bool]) -> list[Collected]:
        """A result from each collector, whether in this process or in workers. It is empty if interrupted."""
        state, learners, placement = self._state, self.parts.learners, self.parts.placement
        if self._followers and interrupted():
            return []
        learners.prepare(state.steps)
        with self._recovery.around_envs():
            with state.timing("time/sync"):
                if self._followers:
                    self._followers.iterate(state.steps)
                placement.submit(learners.policy_map.policies, learners.opponent_chances)
            with state.timing("time/collect"):
                # Several learners finish their rollouts, since no checkpoint could hold those that were whole.
                results = placement.wait(bool if self._followers else interrupted)
                episodes = [result.finished for result in results]
                if not self.parts.policy_trainer.setup.on_device:
                    episodes = pooled_episodes(self.parts.group, episodes)
            # This comes before anything is counted, since a callback may fail too.
            self._callbacks.announce_episodes(results, self.scores.recent.total, self.parts.env.agents)
        for finished in episodes:
            self.scores.add(finished, learners.is_trained, learners.specs)
        return results

    def _learn(self, segments: Mapping[str, list[Segment]]) -> Metrics:
        state, trainers = self._state, self.parts.learners.trainers
        metrics: Metrics = {}
        gradient_steps = 0
        with state.timing("time/learn"), ExitStack() as hooks:
            if self._followers:
                hooks.enter_context(self._followers.explaining_divergence())
            for hook in self._hooks:
                hooks.enter_context(hook.around_learning())
            for name in segments:
                means, count = trainers[name].learn(segments[name], state.steps_before_collection)
                gradient_steps += count
                prefix = f"policy/{name}/learn" if len(trainers) > 1 else "learn"
                metrics |= {f"{prefix}/{key}": value for key, value in means.items()}
        state.updates += gradient_steps
        if self.parts.is_offline:
            state.steps += gradient_steps
        return metrics

    def catch_up(self) -> bool:
        """Runs a self-play gate or an evaluation that is due, and logs the iteration. False if it was interrupted.

        `step` calls it before it collects too, for the evaluation at step 0 or for what a signal cut short.
        """
        self._recovery.check_usable()
        with self._interrupts.deferred():
            return all(hook.catch_up() for hook in self._hooks) and self._evaluate_and_log()

    def _evaluate_and_log(self) -> bool:
        """False if a signal cut the evaluation short. The metrics then wait for the next call, or for a resume."""
        state, learners = self._state, self.parts.learners
        started = state.seconds()  # the first call also starts the run's clock
        if not state.is_unreported:
            return True
        if self.parts.eval_plan and state.evaluations.is_due(state.steps, is_last=self.stopped_by is not None):
            learners.prepare(state.steps)  # so that a resumed run explores as an unbroken one does
            with self._recovery.around_envs():
                finished = self.parts.placement.evaluate(learners.policy_map.policies, self._interrupts.requested)
                if self.parts.lends_env:  # the episodes that were running have ended as at a time limit
                    self.parts.placement.start(derive_seed(self.config.seed, "evaluated", state.steps))
            if finished is None:
                return False
            metrics = state.evaluations.add(finished, state.steps, learners.is_trained, learners.specs)
            state.add_metrics(metrics, "time/eval", started)
            if self.parts.lends_env:
                self._warn_if_episodes_are_cut(float(finished.length.max()))
        state.is_unreported = False
        self._log()
        return True

    def _warn_if_episodes_are_cut(self, length: float) -> None:
        needed = int(length) * self.parts.env.count * self.config.learners.count
        if (self.config.eval.every_steps or 0) < needed and not self._has_warned_of_cuts:
            self._has_warned_of_cuts = True
            warn(
                f"Each evaluation borrows the simulator and restarts its episodes, so training never sees the end of "
                f"one of {length:,.0f} steps. Raise eval.every_steps well above {needed:,}."
            )

    def _log(self) -> None:
        state, callbacks = self._state, self._callbacks
        try:
            if callbacks.on_iteration and state.metrics["iteration"] > state.notified_iteration:
                state.notified_iteration = state.metrics["iteration"]
                with self._interrupts.watchdog.watching(True):
                    notify(callbacks.on_iteration, state.metrics | callbacks.logged_means())
        finally:  # the iteration is whole, whatever became of the callbacks
            if callbacks.logged:  # a new dict, so that a checkpoint that a callback has just saved is not current
                state.metrics = state.metrics | callbacks.logged_means()
            callbacks.logged.clear()
            if self.folder.is_open:
                state.is_unreported = True  # if the line cannot be written, a resume writes it
                self.folder.log(state.metrics)
                state.is_unreported = False
        self.trackers.report()

    @property
    def stopped_by(self) -> str | None:
        """Why your loop should end, or None to go on. `step()` itself takes no notice.

        It is the key of `stop` whose limit is reached (such as "steps"), "callback", or in self-play "gate".
        """
        if self._callbacks.stop_requested:
            return "callback"
        metrics = self.metrics
        if not metrics["iteration"]:  # or a run that was interrupted after its warm-up steps might never learn
            metrics = metrics | {"steps": 0, "episodes": 0}
        if reached := limits_reached(self.config.stop, metrics, self.scores.has_enough_episodes):
            return reached[0]
        league = self.parts.learners.league
        if league and league.ended_because:
            return "gate"
        return "scheduler" if self._pause and limits_reached(self._pause, metrics, has_enough_episodes=False) else None

    @property
    def is_best(self) -> bool:
        """Whether the present weights were evaluated, and none did better. In self-play the gate decides that."""
        return not self.config.selfplay and self._state.evaluations.is_best_at(self._state.steps)
