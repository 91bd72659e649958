"""The spec of a network that learns from replayed sequences."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium.spaces import Box

from rollick.data.spaces import Spaces
from rollick.networks.layers import RNN
from rollick.networks.spec import OBSERVATION, Block, NetworkSpec


@dataclass(frozen=True, kw_only=True)
class RecurrentSpec(NetworkSpec):
    """It takes `RecurrentInputs`. All that it sees of the observation passes through one recurrent layer.

    An action enters after that layer, so a critic can judge another action than the one that was taken.
    """

    memory: RNN
    """It is a block of its own, with the same name."""
    state_start: int = 0
    """Where its state begins in the policy's, which holds those of all its networks."""

    @property
    def state_columns(self) -> slice:
        return slice(self.state_start, self.state_start + self.memory.state_size)

    def head(self) -> NetworkSpec:
        """The blocks after the recurrent layer, as a network whose observation is that layer's result."""
        earlier = self.blocks_for([self.memory.name])
        blocks = [Block(self.memory.name, [OBSERVATION]), *(block for block in self.blocks if block not in earlier)]
        spaces = Spaces(Box(-np.inf, np.inf, (self.memory.size,)), self.spaces.action)
        return NetworkSpec(spaces, blocks, self.outputs, self.net)


def replayed_state_size(specs: Sequence[NetworkSpec]) -> int:
    """The floats of state that a replay buffer must keep with each step."""
    return sum(spec.memory.state_size for spec in specs if isinstance(spec, RecurrentSpec))
