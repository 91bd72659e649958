"""Learning from recorded data alone: behaviour cloning, and implicit Q-learning (Kostrikov et al., 2022).

Both train the policy that PPO trains, so PPO can continue it. `update.py` has what both backends share. The losses
are in `learner.py` for PyTorch, and in `compiled.py` for Rollick's kernels.
"""

from typing import Any

from rollick.algos.learner import Algorithm, Learner, Setup
from rollick.algos.offline.config import BCConfig, IQLConfig
from rollick.algos.offline.update import OfflineLearner
from rollick.algos.shared.transition_learner import network_bytes
from rollick.data.datasets.store import Dataset
from rollick.networks.architecture import Architecture
from rollick.networks.network import make_network
from rollick.networks.towers import make_towers, refuse_memory, twin_critics


class _Offline(Algorithm):
    fixed_keys = ("normalize_observations",)
    is_offline = True

    def make_learner(self, setup: Setup) -> Learner:
        architecture, hardware = Architecture(setup.net, setup.spaces), setup.hardware(setup.algo.minibatch)
        refuse_memory(architecture, setup.algo.name)
        network: Any = make_network(architecture, hardware, setup.seed)
        critics: Any = self.reads == "outcomes" and make_towers(
            [twin_critics(architecture)] * 2, hardware, setup.seed, beside=network
        )
        if network.backend == "torch":
            from rollick.algos.offline.learner import TorchBC, TorchIQL

            return TorchIQL(setup, network, *critics) if critics else TorchBC(setup, network)
        from rollick.algos.offline.compiled import CompiledBC, CompiledIQL

        return CompiledIQL(setup, network, *critics) if critics else CompiledBC(setup, network)

    def make_buffer(self, setup: Setup) -> Dataset:
        assert setup.open_data is not None
        config = setup.algo
        outcomes = {"gamma": config.gamma, "reward": config.reward} if self.reads == "outcomes" else {}
        return Dataset(setup.open_data(), config.minibatch, setup.seed, updates=config.steps_per_iteration, **outcomes)

    def begin(self, setup: Setup, learner: OfflineLearner, buffer: Dataset) -> None:
        learner.fit(buffer)

    def resume(self, learner: OfflineLearner, buffer: Dataset) -> None:
        if buffer.has_changed:
            learner.fit(buffer)

    def memory_bytes(self, setup: Setup) -> dict[str, int]:
        critics = twin_critics(Architecture(setup.net, setup.spaces))
        return network_bytes([critics] * (2 if self.reads == "outcomes" else 1), setup.algo.minibatch)


class BC(_Offline):
    Config = BCConfig
    reads = "actions"


class IQL(_Offline):
    Config = IQLConfig
    reads = "outcomes"
