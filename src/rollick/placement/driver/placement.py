"""The interface between the trainer and wherever its collectors run."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from rollick.base.arrays import State
from rollick.base.errors import InputError
from rollick.collect.collector import Collected
from rollick.collect.episodes import Finished
from rollick.collect.evaluator import Evaluator
from rollick.envs.calls import EnvCall
from rollick.envs.env import Resumed
from rollick.policies.policy import Policy


class Placement(ABC):
    @abstractmethod
    def start(self, seed: int) -> None:
        """Begins the first episodes."""

    @abstractmethod
    def submit(self, policies: Mapping[str, Policy], chances: Sequence[float] = ()) -> None:
        """Asks the collectors for their next segments, played with these policies' current weights.

        In self-play, `chances` are the probabilities of meeting each opponent from now on.
        """

    @abstractmethod
    def wait(self, interrupted: Callable[[], bool]) -> list[Collected]:
        """What the collectors collected, in a fixed order unless the run is asynchronous.

        Nothing if interrupted: they then keep what they have collected.
        """

    @abstractmethod
    def evaluate(self, policies: Mapping[str, Policy], interrupted: Callable[[], bool]) -> Finished | None:
        """Plays the episodes of the run's `eval`. They come in the order of their seeds. None if interrupted."""

    @property
    def count(self) -> int:
        """The number of workers."""
        return 0

    def pause(self) -> None:  # noqa: B027 (only asynchronous workers go on by themselves)
        """Pauses any collector that is still running, and raises any error of its envs."""

    def wait_for_replacements(self) -> None:  # noqa: B027 (only workers are replaced)
        """Returns when no worker is building its envs."""

    def call_envs(self, call: EnvCall) -> list[bytes]:
        """Each collector's `packed_results`. They must be paused."""
        raise InputError(f"{call.kind} does not reach this run's envs, since it learns from data or on a device.")

    def repeat_calls(self, calls: Sequence[EnvCall]) -> None:  # noqa: B027 (without envs there were no calls)
        """Gives the envs those of the run that is being resumed, before `start` or `load_state_dict`."""

    def steps_under_way(self) -> int:
        """About how many the unfinished rollouts have."""
        return 0

    def late_episodes(self) -> list[Finished]:
        """Those of rollouts on a device, which the host learns of after the updates. It raises any fault in them."""
        return []

    def metrics(self) -> dict[str, float]:
        return {}

    @abstractmethod
    def state_dict(self) -> State: ...

    @abstractmethod
    def load_state_dict(self, state: State, fresh_seed: int) -> Resumed:
        """Continues the saved episodes, or begins new ones from `fresh_seed`."""


class LocalPlacement(Placement):
    """Evaluates in the trainer's own process, with the learner's own policy objects."""

    def __init__(self, evaluator: Evaluator | None) -> None:
        self._evaluator = evaluator

    def evaluate(self, policies: Mapping[str, Policy], interrupted: Callable[[], bool]) -> Finished | None:
        assert self._evaluator is not None
        self._evaluator.begin(range(self._evaluator.plan.episodes), interrupted)
        return self._evaluator.advance()
