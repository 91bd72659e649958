"""Runs self-play's gate between iterations, and turns learning that has diverged into a rollback."""

from collections.abc import Iterator
from contextlib import contextmanager

from rollick.base.errors import Diverged
from rollick.base.seeds import derive_seed
from rollick.config.run import Config
from rollick.runs.metrics_log import Metrics
from rollick.training.hooks.hook import Hook
from rollick.training.opening import OpenRun
from rollick.training.selfplay.league import GateGames


class SelfPlay(Hook):
    def __init__(self, run: OpenRun) -> None:
        assert run.parts.learners.league is not None
        self._run = run
        self._league = run.parts.learners.league

    @staticmethod
    def is_needed(config: Config) -> bool:
        return config.selfplay is not None

    @contextmanager
    def around_learning(self) -> Iterator[None]:
        try:
            yield
        except Diverged:
            for trainer in self._run.parts.learners.trainers.values():
                trainer.drop_batches()
            self._league.count_iteration(diverged=True)
        else:
            self._league.count_iteration(diverged=False)

    def after_iteration(self) -> Metrics:
        return {"time/gate": 0.0} | self._league.metrics()

    def catch_up(self) -> bool:
        run, state, league = self._run, self._run.state, self._league
        if not league.is_due:
            return True
        iteration = state.metrics["iteration"]
        started = state.seconds()
        games = self._play_gate()
        if games is None:
            return False
        with run.recovery.around_iteration():  # a rollback changes the weights, as an iteration does
            metrics = league.act_on(games, iteration, state.steps)
            state.add_metrics(metrics | league.metrics(), "time/gate", started)
        if games.rolls_back:
            with run.recovery.around_envs():  # new episodes, without the steps that the discarded weights played
                run.parts.placement.start(derive_seed(run.plan.config.seed, "rollback", iteration))
        return True

    def finish(self) -> None:
        """Runs a last gate on what was learned since the one before, unless a signal has come."""
        state = self._run.state
        if self._league.is_unjudged and (games := self._play_gate()):
            self._league.note_last_gate(games, state.metrics["iteration"], state.steps)
            state.metrics = dict(state.metrics)  # so that a checkpoint at this step does not count as current

    def _play_gate(self) -> GateGames | None:
        with self._run.recovery.around_envs():
            return self._league.play_gate(self._run.interrupts.requested)
