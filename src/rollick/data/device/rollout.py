"""The record of a tensor env's steps, which stays on its device. It needs no torch to import."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rollick.base.arrays import Flags, Floats
from rollick.data.spaces import Inputs

Tensor = Any


class Readout(NamedTuple):
    """The little that the host gets of a rollout, for its normalisers."""

    observation: Floats  # a random sample of those that were acted on
    first: Flags  # of that sample
    reward: Floats  # [step, env], as are the next two
    last: Flags
    terminal: Flags


class Rollout(NamedTuple):
    """Tensors [step, env, ...]. Unlike in a Segment, every row is a whole transition, so no shape ever changes."""

    inputs: Inputs
    first: Tensor
    action: Tensor  # as sampled, before clipping or scaling
    log_prob: Tensor
    reward: Tensor  # this and the next three are what the action led to
    following: Inputs  # at an episode's end, its final observation
    last: Tensor
    terminal: Tensor
    is_finite: Tensor
    """One flag for it all. The host knows it only after `read`, so until then nothing may be learned without it."""
    read: Callable[[], Readout]
    """It raises for a value that is not finite. Once the host has waited for later work, it costs no second wait."""

    def steps(self) -> int:
        return int(self.last.numel())

    def of_envs(self, count: int) -> "Rollout":
        """Views of its first envs."""

        def cut(value: Any) -> Any:
            return Inputs._make(map(cut, value)) if isinstance(value, Inputs) else value[:, :count]

        return Rollout(*map(cut, self[:-2]), self.is_finite, self.read)  # type: ignore[call-arg]


def flattened(inputs: Inputs) -> Inputs:
    """Step t of env e becomes row `t * envs + e`."""
    tensors: Any = inputs
    return Inputs._make(tensor.flatten(0, 1) for tensor in tensors)
