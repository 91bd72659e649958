"""Proximal policy optimisation (Schulman et al., 2017).

`update.py` has the loop and all that both backends share. The loss and its gradient are in `learner.py` for
PyTorch, and in `compiled.py` for Rollick's kernels.
"""

from typing import Any

from rollick.algos.learner import Algorithm, Learner, Setup
from rollick.algos.ppo.config import PPOConfig
from rollick.algos.shared.shards import shard_count
from rollick.data.segment import SegmentShape
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.architecture import Architecture
from rollick.policies.network import make_network, torch_reason
from rollick.policies.policy import Policy


class PPO(Algorithm):
    Config = PPOConfig
    fixed_keys = ("normalize_observations", "normalize_values", "rnd.outputs", "rnd.target", "rnd.predictor")
    reads = "actions"

    def make_learner(self, setup: Setup) -> Learner:
        network: Any = make_network(_architecture(setup), setup.hardware(_minibatch(setup)), setup.seed)
        if network.backend == "torch":
            from rollick.algos.ppo.learner import TorchLearner

            return TorchLearner(setup, network)
        from rollick.algos.ppo.compiled import CompiledLearner

        return CompiledLearner(setup, network)

    def make_policy(self, setup: Setup) -> Policy:
        return ActorCritic(make_network(_architecture(setup), setup.hardware(setup.columns), seed=None))

    def memory_bytes(self, setup: Setup) -> dict[str, int]:
        architecture, rollout, minibatch = _architecture(setup), setup.algo.rollout, _minibatch(setup)
        cost, segment = architecture.cost(), SegmentShape(rollout).size_bytes(setup.columns, setup.spaces)
        if torch_reason(architecture, setup.device):  # autograd keeps every layer's results
            copies, activations = 8, 4 * max(minibatch, setup.columns) * cost.activations
        else:
            copies, activations = 8 + shard_count(minibatch, cost.parameters), 128 * setup.threads * cost.activations
        keys = "net.hidden" if all(plan.is_plain for plan in architecture.encoders) else "net.hidden and its encoders"
        return {
            "the rows of env.count x algo.rollout": 3 * segment + 32 * rollout * setup.columns,
            f"the network of {keys}, with its gradients and optimiser": 4 * copies * cost.parameters,
            f"the activations of {keys}, for algo.minibatch rows": 4 * activations,
        }


def _architecture(setup: Setup) -> Architecture:
    return Architecture(setup.net, setup.spaces, value_heads=2 if setup.algo.rnd else 1)


def _minibatch(setup: Setup) -> int:
    return int(min(setup.algo.minibatch, setup.algo.rollout * setup.columns))
