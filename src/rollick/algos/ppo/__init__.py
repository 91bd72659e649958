"""Proximal policy optimisation (Schulman et al., 2017).

`update.py` has the loop and all that both backends share. The loss and its gradient are in `learner.py` for
PyTorch, and in `compiled.py` for Rollick's kernels.
"""

from rollick.algos.learner import Algorithm, Learner, Setup
from rollick.algos.ppo.config import PPOConfig
from rollick.algos.shared.shards import shard_count
from rollick.base.arrays import round_up
from rollick.base.errors import require_extra
from rollick.data.segment import SegmentShape
from rollick.policies.network import Architecture


class PPO(Algorithm):
    Config = PPOConfig
    fixed_keys = ("normalize_observations", "normalize_values")

    def make_learner(self, setup: Setup) -> Learner:
        if setup.net.backend == "torch":
            require_extra("torch", "torch", "net.backend=torch")
            from rollick.algos.ppo.learner import TorchLearner

            return TorchLearner(setup)
        from rollick.algos.ppo.compiled import CompiledLearner

        return CompiledLearner(setup)

    def memory_bytes(self, setup: Setup) -> dict[str, int]:
        algo, spaces, net = setup.algo, setup.spaces, Architecture.of(setup.net, setup.spaces)
        segment = SegmentShape(algo.rollout).size_bytes(setup.columns, spaces.observation_size, spaces.action_size)
        rows = algo.rollout * setup.columns
        minibatch = min(algo.minibatch, rows)
        widths = net.inputs + sum(net.hidden) + net.outputs
        parameters = sum((layer.inputs + 1) * round_up(layer.outputs, 16) for layer in net.layers())
        if setup.net.backend == "torch":  # the critic sees the whole batch at once, and autograd keeps layers
            copies, activations = 8, 2 * rows * max(net.hidden, default=1) + 6 * minibatch * widths
        else:
            copies, activations = 7 + shard_count(minibatch, parameters), 128 * setup.threads * widths
        return {
            "the rows of env.count x algo.rollout": 3 * segment + 32 * rows,
            "the network of net.hidden, with its gradients and optimiser": 4 * copies * parameters,
            "the activations of net.hidden": 4 * activations,
        }
