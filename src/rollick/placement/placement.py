"""The seam between the trainer and wherever its collectors run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from rollick.base.arrays import State
from rollick.collect.collector import Collected
from rollick.envs.env import Resumed
from rollick.policies.policy import Policy


class Placement(ABC):
    @abstractmethod
    def start(self, seed: int) -> None:
        """Begins the first episodes."""

    @abstractmethod
    def submit(self, policies: Mapping[str, Policy], chances: Sequence[float] = ()) -> None:
        """Asks the collectors for their next segments, played with these policies' current weights.

        In self-play, `chances` are each opponent's from now on.
        """

    @abstractmethod
    def wait(self, interrupted: Callable[[], bool]) -> list[Collected]:
        """What the collectors gathered, in a fixed order. Nothing if interrupted: they then keep their rows."""

    @abstractmethod
    def state_dict(self) -> State: ...

    @abstractmethod
    def load_state_dict(self, state: State, fresh_seed: int) -> Resumed:
        """Continues the saved episodes, or begins new ones from `fresh_seed`."""

    @abstractmethod
    def close(self) -> None: ...
