"""Soft actor-critic, with twin critics and a tuned temperature (Haarnoja et al., 2018).

`update.py` has what both backends share. The losses are in `learner.py` for PyTorch, and in `compiled.py` for
Rollick's kernels.
"""

from typing import Any

from rollick.algos.learner import Learner, Setup
from rollick.algos.sac.config import SACConfig
from rollick.algos.shared.off_policy import OffPolicy
from rollick.algos.shared.transition_learner import network_bytes
from rollick.networks.architecture import Architecture
from rollick.networks.towers import Layout, make_towers
from rollick.policies.policy import Policy
from rollick.policies.squashed import SquashedGaussian, squashed_layouts


class SAC(OffPolicy):
    Config = SACConfig
    fixed_keys = ("normalize_observations",)

    def make_learner(self, setup: Setup) -> Learner:
        actor, critics = _layouts(setup)
        networks: Any = make_towers([actor, critics, critics], setup.hardware(setup.algo.minibatch), setup.seed)
        if networks[0].backend == "torch":
            from rollick.algos.sac.learner import TorchLearner

            return TorchLearner(setup, *networks)
        from rollick.algos.sac.compiled import CompiledLearner

        return CompiledLearner(setup, *networks)

    def make_policy(self, setup: Setup) -> Policy:
        return SquashedGaussian(*make_towers(_layouts(setup), setup.hardware(setup.columns), None))

    def memory_bytes(self, setup: Setup) -> dict[str, int]:
        return super().memory_bytes(setup) | network_bytes(_layouts(setup), setup.algo.minibatch)


def _layouts(setup: Setup) -> list[Layout]:
    return squashed_layouts(Architecture(setup.net, setup.spaces))
