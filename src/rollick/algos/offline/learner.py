"""The losses of behaviour cloning and IQL in PyTorch: the reference, which `compiled.py` is tested against."""

from rollick.algos.learner import Setup
from rollick.algos.offline.update import BCLearner, IQLLearner, PolicyLosses
from rollick.algos.shared.torch_densities import Density, cloning_loss
from rollick.base.arrays import Floats
from rollick.data.transitions import Transitions
from rollick.networks.torch.network import TorchNetwork
from rollick.networks.torch.setup import torch
from rollick.networks.torch.towers import TorchTowers
from rollick.networks.torch.weights import Adam


class TorchBC(BCLearner):
    def __init__(self, setup: Setup, network: TorchNetwork) -> None:
        super().__init__(setup, network)
        self._network, self._density = network, Density(setup.spaces.actions, network.placed)
        self.optimisers["policy"] = self._adam = Adam(network.weights, self.config.adam_epsilon)

    def compute_gradients(self, batch: Transitions) -> tuple[float, float]:
        values, pixels, *taken = self._network.placed.tensors(*batch.inputs, batch.action, batch.weight)
        with torch.enable_grad():
            outputs, _ = self._network.forward(values, pixels, None, critic=False)
            loss = cloning_loss(self._density, outputs, self._network.log_std_tensor, *taken)
            return loss.item(), self._adam.differentiate(loss).item()


class TorchIQL(IQLLearner):
    def __init__(self, setup: Setup, network: TorchNetwork, critics: TorchTowers, target: TorchTowers) -> None:
        super().__init__(setup, network, critics, target)
        self._network, self._twins, self._target_twins = network, critics, target
        self._density, self._placed = Density(setup.spaces.actions, network.placed), network.placed
        self.optimisers["policy"] = self._policy_adam = Adam(network.weights, self.config.adam_epsilon)
        self.optimisers["critics"] = self._critic_adam = Adam(critics.weights, self.config.adam_epsilon)

    def compute_policy_gradients(self, batch: Transitions, action: Floats) -> PolicyLosses:
        config, (values, pixels, mask, taken) = self.config, self._placed.tensors(*batch.inputs, batch.action)
        with torch.no_grad():
            worth = self._target_twins.forward(values, pixels, self._placed.tensor(action)).amin(1)
        with torch.enable_grad():
            outputs, value = self._network.forward(values, pixels, None)
            advantage = worth - value[:, 0]
            value_loss = ((config.expectile - (advantage < 0).float()).abs() * advantage.square()).mean()
            weight = (config.beta * advantage.detach()).exp().clamp(max=config.max_weight)
            actor_loss = cloning_loss(self._density, outputs, self._network.log_std_tensor, mask, taken, weight)
            norm = self._policy_adam.differentiate(actor_loss + value_loss)
        return PolicyLosses(actor_loss.item(), value_loss.item(), weight.mean().item(), norm.item())

    def compute_critic_gradients(self, batch: Transitions, action: Floats, target: Floats) -> tuple[float, float]:
        with torch.enable_grad():
            values = self._twins.forward(*self._placed.tensors(*batch.inputs[:2], action))
            loss = 0.5 * (values - self._placed.tensor(target)[:, None]).square().sum(1).mean()
            return loss.item(), self._critic_adam.differentiate(loss).item()
