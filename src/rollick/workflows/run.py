"""A run, as `train` and `resume` return it."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollick.config.run import Config
from rollick.runs import locate, metrics_log
from rollick.runs.metrics_log import Metrics
from rollick.training.callbacks import Callback


@dataclass(frozen=True)
class Run:
    path: Path
    config: Config = field(repr=False)
    metrics: Metrics = field(repr=False)
    """The last iteration's."""
    checkpoint: Path
    """The last one."""
    backend: str
    stopped_by: str
    """Why it ended: the key of `stop` whose limit it reached (steps, reward, seconds, iterations or metric),
    callback, interrupt for a signal, or in self-play gate."""
    resume: str | None = None
    """After a resume: exact, replayed or fresh."""
    uri: str | None = None
    """Where `storage` mirrors it."""
    uploaded: bool = False
    """Whether everything had arrived there when the run ended."""
    _callbacks: tuple[Callback, ...] = field(default=(), repr=False, compare=False)
    """The objects that it was given, with which `resume` goes on."""

    def __getstate__(self) -> dict[str, Any]:
        """Callbacks may hold anything, so a copy for another process lacks them."""
        return vars(self) | {"_callbacks": ()}

    def __fspath__(self) -> str:
        return str(self.path)

    @functools.cached_property
    def history(self) -> list[Metrics]:
        """Every iteration's metrics."""
        return metrics_log.read_history(self.path)

    @property
    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        return list(locate.list_checkpoints(self.path).values())

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        counts = {key: self.metrics[key] for key in ("steps", "updates", "episodes", "reward_mean", "seconds")}
        facts = {"iteration": self.metrics["iteration"], "backend": self.backend, "stopped_by": self.stopped_by}
        resume = {"resume": self.resume} if self.resume else {}
        storage = {"uri": self.uri, "uploaded": self.uploaded} if self.uri else {}
        return {"run": str(self.path), "checkpoint": str(self.checkpoint), **counts, **facts, **resume, **storage}
