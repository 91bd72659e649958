"""What `TensorEnv` needs of a batched simulator, whatever its own interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from rollick.base.arrays import State
from rollick.data.descriptions import Space

Tensor = Any


class Outcome(NamedTuple):
    """A step's results, as the simulator gave them. It may write over them at its next step."""

    observation: Any
    """A tensor, or a mapping of them. Where an episode has ended, it is the next episode's first."""
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    final: Any = None
    """Like `observation`, but from before the resets. None if the simulator does not keep that."""
    log: Mapping[str, Any] = {}
    """Numbers for the run's metrics."""
    info: Mapping[str, Any] = {}
    """Its tensors with a value for each env become the envs' infos."""


class Simulator(ABC):
    """It resets an env within the step that ends its episode."""

    count: int
    action_space: Space
    """Of one env."""
    observation_space: Any = None
    """Of one env, if it declares that. It serves only to tell discrete values from others."""
    can_be_built_again = False
    """Whether a second one can stand beside it."""

    @abstractmethod
    def reset(self, seed: int) -> Any:
        """Starts new episodes in all envs, and returns their observations."""

    @abstractmethod
    def step(self, action: Tensor) -> Outcome: ...

    def state_dict(self) -> State | None:
        """None if its running episodes cannot be saved."""
        return None

    def load_state_dict(self, state: State) -> bool:
        """False if that state does not fit it."""
        return False

    def close(self) -> None:  # noqa: B027 (JAX's envs hold nothing)
        """Releases what it holds."""
