"""The surrogate loss in PyTorch: the readable reference, which `compiled.py` is tested against."""

from rollick.algos.shared.surrogate.terms import MAX_LOG_RATIO, Batch, Coefficients, Losses, Surrogate
from rollick.algos.shared.torch_densities import Density, cloning_loss
from rollick.base.arrays import Integers, NamedArrays, State
from rollick.data.sequences import Packed
from rollick.data.transitions import Transitions
from rollick.networks.torch.network import Recall, TorchNetwork
from rollick.networks.torch.setup import Tensor, torch
from rollick.networks.torch.weights import Adam


class TorchSurrogate(Surrogate):
    def __init__(self, network: TorchNetwork, adam_epsilon: float, bounds_start: float) -> None:
        super().__init__(network, bounds_start)
        self._network, self._tensor = network, network.placed.tensor
        self._adam = Adam(network.weights, adam_epsilon)
        self._density = Density(self.spaces.actions, network.placed)
        self._soft_bounds = self._tensor(self.soft_bounds)

    def load_batch(self, batch: Batch, coefficients: Coefficients) -> None:
        self._batch = [self._tensor(array) for array in batch]  # it stays on the device for all the epochs
        self._coefficients_now = coefficients

    def compute_gradients(self, rows: Integers) -> Losses:
        return self._differentiate(rows, None, slice(None))

    def compute_gradients_along(self, packed: Packed, acted: Integers) -> Losses:
        return self._differentiate(packed.rows, self._network.recall_along(packed), self._tensor(acted))

    def _differentiate(self, rows: Integers, recall: Recall | None, acted: Tensor | slice) -> Losses:
        """The network runs over all of `rows`, and the loss over those among them that `acted` picks."""
        weight, picks = self._coefficients_now, self._tensor(rows)
        observation, pixels = (column.index_select(0, picks) for column in self._batch[:2])
        mask, action, old_log_prob, advantage, old_value, target = (
            column.index_select(0, picks[acted]) for column in self._batch[2:]
        )
        with torch.enable_grad():
            outputs, value = (result[acted] for result in self._network.forward(observation, pixels, recall))
            log_prob, entropy = self._density(outputs, self._network.log_std_tensor, mask, action)

            log_ratio = (log_prob - old_log_prob).clamp(max=MAX_LOG_RATIO)
            ratio = log_ratio.exp()
            clipped_ratio = ratio.clamp(1 - weight.clip, 1 + weight.clip)
            policy_loss = -torch.minimum(ratio * advantage, clipped_ratio * advantage).mean()
            kl = (ratio - 1 - log_ratio).mean()  # unbiased for KL(old, new), and never negative

            clipped_value = old_value + (value - old_value).clamp(-weight.value_clip, weight.value_clip)
            value_loss = torch.maximum((value - target).square(), (clipped_value - target).square()).sum() / len(value)

            means = outputs[:, self.spaces.choices :]
            bounds_loss = (means.abs() - self._soft_bounds).relu().square().sum() / len(means)

            loss = policy_loss + weight.value * value_loss - weight.entropy * entropy
            for coefficient, term in ((weight.kl, kl), (weight.bounds, bounds_loss)):
                loss = loss + coefficient * term if coefficient else loss
            norm = self._adam.differentiate(loss)

        clip_fraction = (clipped_ratio != ratio).float().mean()
        terms = torch.stack([policy_loss, value_loss, entropy, kl, bounds_loss, clip_fraction])
        return Losses._make([*terms.tolist(), norm.item()])

    def add_cloning_gradients(self, shown: Transitions) -> tuple[float, float]:
        values, pixels, *taken = self._network.placed.tensors(*shown.inputs, shown.action, shown.weight)
        with torch.enable_grad():
            outputs, _ = self._network.forward(values, pixels, None, critic=False)
            loss = cloning_loss(self._density, outputs, self._network.log_std_tensor, *taken)
            return loss.item(), self._adam.differentiate(loss, add=True).item()

    def apply_gradients(self, step: int, scale: float, rate: float) -> None:
        self._adam.step(step, rate, scale)

    def gradients(self) -> NamedArrays:
        return self._adam.gradients.arrays()

    def moments(self) -> State:
        return self._adam.state_dict()

    def load_moments(self, state: State) -> None:
        self._adam.load_state_dict(state)
