"""Deep Q-learning (Mnih et al., 2015), with double Q-learning, dueling heads and quantile regression.

`update.py` has what both backends share. The loss is in `learner.py` for PyTorch, and in `compiled.py` for
Rollick's kernels.
"""

from typing import Any, ClassVar

from rollick.algos.dqn.config import DQNConfig
from rollick.algos.learner import Learner, Setup
from rollick.algos.shared.off_policy import OffPolicy
from rollick.algos.shared.transition_learner import network_bytes
from rollick.networks.architecture import Architecture
from rollick.networks.towers import Layout, Towers, make_towers
from rollick.policies.policy import Policy
from rollick.policies.q_policy import Head, QPolicy, q_layout


class DQN(OffPolicy):
    Config: ClassVar[type[DQNConfig]] = DQNConfig
    fixed_keys = ("normalize_observations", "dueling", "quantiles")

    def make_learner(self, setup: Setup) -> Learner:
        online: Any
        target: Any
        online, target = make_towers([_layout(setup)] * 2, setup.hardware(setup.algo.minibatch), setup.seed)
        policy = self._policy_on(online, setup)
        if online.backend == "torch":
            from rollick.algos.dqn.learner import TorchLearner

            return TorchLearner(setup, policy, online, target)
        from rollick.algos.dqn.compiled import CompiledLearner

        return CompiledLearner(setup, policy, online, target)

    def make_policy(self, setup: Setup) -> Policy:
        return self._policy_on(make_towers([_layout(setup)], setup.hardware(setup.columns), None)[0], setup)

    def _policy_on(self, network: Towers, setup: Setup) -> QPolicy:
        return QPolicy(network, head_of(setup))

    def memory_bytes(self, setup: Setup) -> dict[str, int]:
        pairs = {"the pairs of algo.quantiles": 32 * setup.algo.minibatch * setup.algo.quantiles**2}
        return super().memory_bytes(setup) | network_bytes([_layout(setup)], setup.algo.minibatch) | pairs


def head_of(setup: Setup) -> Head:
    return Head(setup.algo.quantiles, setup.algo.dueling)


def _layout(setup: Setup) -> Layout:
    return q_layout(Architecture(setup.net, setup.spaces), head_of(setup))
