"""What recovery, self-play and remote learning add to the training loop. Users' own code goes in a `Callback`."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from rollick.base.device import OutOfGPUMemory, explaining_gpu_memory
from rollick.base.errors import Diverged, LearnerLost, RunError, brief
from rollick.base.seeds import derive_seed
from rollick.remote_learner.errors import ServerFailure
from rollick.runs.metrics_log import Metrics
from rollick.training.interrupts import Interrupts, Terminated, exception_for
from rollick.training.learners.pooling import pooled_episodes
from rollick.training.parts import Parts
from rollick.training.selfplay.league import GateGames, League
from rollick.training.state import TrainerState


class Recovery:
    """Keeps track of what a failure has harmed, and so of what `Trainer.rescue` can still save.

    Every run has one. An exception that passes through one of its contexts leaves that one's flags set.
    """

    is_closed = False
    is_broken = False
    """Whether an iteration is under way or has failed. Only `rescue` and `close` then work."""
    can_rescue = False
    """Whether it was the envs or a learner server that failed, which leaves the learner whole."""
    has_failed_to_write = False
    """So that `rescue` repeats no write that failed, or that Ctrl-C gave up."""

    def __init__(self, interrupts: Interrupts) -> None:
        self.interrupts = interrupts

    def check_open(self) -> None:
        if self.is_closed:
            raise RunError("This trainer is closed. Trainer.restore(path) continues its run.")

    def check_usable(self) -> None:
        self.check_open()
        if self.is_broken:
            raise RunError(
                "This trainer is in the middle of a step, or its last one failed. Use Trainer.restore(path)."
            )

    @contextmanager
    def around_iteration(self) -> Iterator[None]:
        self.is_broken = True
        self.has_failed_to_write = False
        try:
            with explaining_gpu_memory():
                yield
        except OutOfGPUMemory:
            self.can_rescue = True
            raise
        except LearnerLost as error:
            self.can_rescue |= error.are_weights_whole
            raise
        self.is_broken = False

    @contextmanager
    def around_envs(self) -> Iterator[None]:
        """For work that runs the envs and leaves the learner alone. The watchdog ends it if it hangs after a signal."""
        before = self.is_broken, self.can_rescue
        self.is_broken = self.can_rescue = True
        try:
            with self.interrupts.watchdog.watching(True), explaining_gpu_memory():
                yield
        except Terminated:
            raise
        except (Exception, SystemExit) as error:
            self.blame_the_signal(error)
            raise
        self.is_broken, self.can_rescue = before

    def blame_the_signal(self, error: BaseException) -> None:
        """A signal that goes to the whole job also ends the processes that the envs or the learner talk to."""
        if self.interrupts.requested():
            logging.getLogger("rollick").info("After the signal: %s", brief(error, 200))
            raise exception_for(self.interrupts.signal_number) from error


@dataclass
class Hook(ABC):
    """It keeps no reference to the trainer, since a cycle would keep a replay buffer in memory."""

    parts: Parts
    state: TrainerState
    recovery: Recovery

    @abstractmethod
    def around_learning(self) -> AbstractContextManager[None]:
        """Surrounds an iteration's updates. If it swallows their exception, the iteration counts as whole."""

    @abstractmethod
    def after_iteration(self) -> Metrics:
        """Returns metrics to add to the iteration's."""

    def catch_up(self) -> bool:
        """Does work that is due between iterations. False if a signal cut it short, and it is still due."""
        return True

    def finish(self) -> None:  # noqa: B027 (most hooks have nothing to do)
        """Called when the run stops, before its last checkpoint."""


def hooks_for(parts: Parts, state: TrainerState, recovery: Recovery) -> list[Hook]:
    needed: dict[type[Hook], object] = {
        SelfPlay: parts.config.selfplay,
        RemoteLearning: parts.config.learner.url,
        LateEpisodes: True,
    }
    return [kind(parts, state, recovery) for kind, is_needed in needed.items() if is_needed]


class SelfPlay(Hook):
    """Runs the gate between iterations, and turns learning that has diverged into a rollback."""

    @property
    def league(self) -> League:
        assert self.parts.learners.league is not None
        return self.parts.learners.league

    @contextmanager
    def around_learning(self) -> Iterator[None]:
        try:
            yield
        except Diverged:
            for trainer in self.parts.learners.trainers.values():
                trainer.drop_batches()
            self.league.count_iteration(diverged=True)
        else:
            self.league.count_iteration(diverged=False)

    def after_iteration(self) -> Metrics:
        return {"time/gate": 0.0} | self.league.metrics()

    def catch_up(self) -> bool:
        if not self.league.is_due:
            return True
        iteration = self.state.metrics["iteration"]
        started = self.state.seconds()
        games = self._play_gate()
        if games is None:
            return False
        with self.recovery.around_iteration():  # a rollback changes the weights, as an iteration does
            metrics = self.league.act_on(games, iteration, self.state.steps)
            self.state.add_metrics(metrics | self.league.metrics(), "time/gate", started)
        if games.rolls_back:
            with self.recovery.around_envs():  # new episodes, without the steps that the discarded weights played
                self.parts.placement.start(derive_seed(self.parts.config.seed, "rollback", iteration))
        return True

    def finish(self) -> None:
        """Runs a last gate on what was learned since the one before, unless a signal has come."""
        if self.league.is_unjudged and (games := self._play_gate()):
            self.league.note_last_gate(games, self.state.metrics["iteration"], self.state.steps)
            self.state.metrics = dict(self.state.metrics)  # so that a checkpoint at this step does not count as current

    def _play_gate(self) -> GateGames | None:
        with self.recovery.around_envs():
            return self.league.play_gate(self.recovery.interrupts.requested)


class LateEpisodes(Hook):
    """Counts the episodes of a rollout on a device, of which the host learns only after the updates."""

    @contextmanager
    def around_learning(self) -> Iterator[None]:
        if not self.parts.policy_trainer.setup.on_device:  # with workers.count=auto, that is known only now
            yield
            return
        try:
            yield
        finally:  # a fault in the rollout is the cause of any failure to learn from it
            with self.recovery.around_envs():
                episodes = self.parts.placement.late_episodes()
        learners = self.parts.learners
        for finished in pooled_episodes(self.parts.group, episodes):
            self.state.scores.add(finished, learners.is_trained, learners.specs)

    def after_iteration(self) -> Metrics:
        return {}


class RemoteLearning(Hook):
    """Undoes an iteration in which the learner server failed, and logs what the requests cost."""

    @contextmanager
    def around_learning(self) -> Iterator[None]:
        trainers = self.parts.learners.remote_trainers
        for trainer in trainers:
            trainer.interrupted = self.recovery.interrupts.requested
            trainer.can_undo = False
        try:
            yield
        except ServerFailure as error:
            for trainer in trainers:
                if trainer.can_undo:
                    trainer.undo()
            self.state.steps = self.state.steps_before_collection
            self.recovery.can_rescue = True
            self.recovery.blame_the_signal(error)
            raise

    def after_iteration(self) -> Metrics:
        """The times and sizes of the requests, summed over the policies."""
        by_policy = [trainer.remote.take_metrics() for trainer in self.parts.learners.remote_trainers]
        return {name: sum(metrics[name] for metrics in by_policy) for name in by_policy[0]}
