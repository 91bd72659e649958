"""SAC's policy with categorical critics, which each give a probability for every bin of a range of returns."""

from collections.abc import Sequence

import numpy as np

from rollick.base.arrays import Floats
from rollick.data.spaces import Spaces
from rollick.networks.config import NetConfig
from rollick.networks.network import Network
from rollick.networks.spec import NetworkSpec
from rollick.policies.squashed import SquashedGaussian, actor_and_critics

BINS = 64
FIRST_BINS = np.linspace(-5, 5, BINS, dtype=np.float32)


class WithCategoricalCritics(SquashedGaussian):
    """The critics' outputs are logits, [row, critic * bin]."""

    kind = "squashed_gaussian_categorical"

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__(networks)
        self.bins: Floats = FIRST_BINS.copy()
        """The evenly spaced returns that the logits stand for, in multiples of the rewards' unit."""
        self._statistics["bins"] = self.bins

    def values_from(self, critic_outputs: Floats) -> Floats:
        logits = critic_outputs.reshape(-1, 2, BINS)
        odds = np.exp(logits - logits.max(2, keepdims=True))
        values: Floats = odds @ self.bins / odds.sum(2)
        return values

    @staticmethod
    def specs(net: NetConfig, spaces: Spaces) -> list[NetworkSpec]:
        return actor_and_critics("simba", net, spaces, 2 * spaces.action_size, critics=2, critic_outputs=BINS)
