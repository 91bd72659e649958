"""The places at which a feature joins the training loop. Users' own code goes in a `Callback` instead."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

from rollick.config.run import Config
from rollick.runs.metrics_log import Metrics


class Hook(ABC):
    @staticmethod
    @abstractmethod
    def is_needed(config: Config) -> bool: ...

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
