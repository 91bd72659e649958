"""How far a run has come, and how a checkpoint stores that."""

import time
from typing import NamedTuple

from rollick.base.arrays import State
from rollick.base.errors import warn
from rollick.config.resolve import Plan
from rollick.envs.files import checksums
from rollick.runs import trees
from rollick.runs.checkpoint import Checkpoint
from rollick.runs.metrics_log import Metrics
from rollick.training.evaluating import Evaluations
from rollick.training.parts import Parts
from rollick.training.scores import Scores

_FILE = "trainer.safetensors"
_COUNTS = ("steps", "iteration", "seconds", "updates")


class SavedState(NamedTuple):
    checkpoint: Checkpoint
    state: State


def read_state(saved: Checkpoint) -> SavedState:
    with saved.interpreting():
        return SavedState(saved, trees.unpack(saved.contents[_FILE]))


class TrainerState:
    """The counts, the clock and the scores. Scores hold for one task, so it knows the env's files too."""

    def __init__(self, plan: Plan, parts: Parts) -> None:
        self.steps = self.updates = 0
        self.scores = Scores(lambda: parts.env.count)
        self.evaluations = Evaluations(plan.config.eval, parts.exam)
        self.is_unreported = self.evaluations.is_due(0, is_last=False)
        """Whether the latest metrics have yet to be logged, since they wait for an evaluation."""
        self._env_files = checksums(plan.config.env.model_dump(), plan.factory) if plan.config.env else {}
        self._clock_zero: float | None = None

    def first_metrics(self) -> Metrics:
        return {"steps": 0, "iteration": 0, "seconds": 0.0, "updates": 0} | self.scores.recent.metrics()

    def seconds(self, before: float) -> float:
        """The clock starts at the first call, from `before`."""
        if self._clock_zero is None:
            self._clock_zero = time.perf_counter() - before
        return time.perf_counter() - self._clock_zero

    def pack(self, metrics: Metrics) -> dict[str, bytes]:
        state = {"metrics": metrics, "unreported": self.is_unreported, **self.scores.state_dict()}
        state |= {"evaluations": self.evaluations.state_dict(), "env_files": self._env_files}
        return {_FILE: trees.pack(state)}

    def has_same_files(self, saved: SavedState) -> bool:
        """It warns if not."""
        with saved.checkpoint.interpreting():
            before = dict(saved.state["env_files"])
        for key, checksum in self._env_files.items():
            if before.get(key, checksum) != checksum:
                warn(
                    f"The file of env.kwargs.{key} has changed since the checkpoint, so this is another task. "
                    "New episodes start, and the recent scores and any replay are cleared."
                )
                return False
        return True

    def restore(self, saved: SavedState, *, same_task: bool) -> Metrics:
        """Returns the metrics that the run goes on from."""
        checkpoint, state = saved
        with checkpoint.interpreting():
            self.scores.restore(checkpoint.manifest, state)
            metrics: Metrics = state["metrics"]
            self.is_unreported = bool(state["unreported"])
            self.evaluations.load_state_dict(state["evaluations"] if same_task else None)
            if not same_task:  # what was measured on the old env must meet no limit on the new one
                self.scores.change_env()
                metrics = {name: metrics[name] for name in _COUNTS} | self.scores.recent.metrics()
            self.steps, self.updates = metrics["steps"], metrics["updates"]
        return metrics
