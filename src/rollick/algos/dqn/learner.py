"""DQN's loss in PyTorch: the readable reference, which `compiled.py` is tested against."""

import itertools

from rollick.algos.dqn.update import DQNLearner, Losses
from rollick.algos.learner import Setup
from rollick.algos.shared.torch_transitions import as_tensors
from rollick.data.transitions import Transitions
from rollick.networks.torch.setup import Tensor, torch
from rollick.networks.torch.towers import TorchTowers
from rollick.networks.torch.weights import Adam
from rollick.policies.q_policy import QPolicy


class TorchLearner(DQNLearner):
    def __init__(self, setup: Setup, policy: QPolicy, online: TorchTowers, target: TorchTowers) -> None:
        super().__init__(setup, policy, online, target)
        self._online, self._target, count = online, target, self.config.quantiles
        self.optimisers["network"] = self._adam = Adam(online.weights, self.config.adam_epsilon)
        self._elements = [slice(*span) for span in itertools.pairwise(setup.spaces.actions.edges.tolist())]
        self._levels = (torch.arange(count, device=online.placed.device) + 0.5) / count

    def _by_choice(self, network: TorchTowers, seen: tuple[Tensor, Tensor]) -> Tensor:
        """[row, choice, quantile]. With a dueling head, the state's value is one more choice."""
        return network.forward(*seen).unflatten(1, (-1, self.config.quantiles))  # type: ignore[no-any-return, no-untyped-call]

    def _value_of(self, outputs: Tensor, choices: list[Tensor]) -> Tensor:
        """The quantiles [row, quantile] of an action, given as a choice in each element."""
        rows, parts = torch.arange(len(outputs), device=outputs.device), []
        for element, choice in zip(self._elements, choices, strict=True):
            part = outputs[rows, element.start + choice]
            parts.append(outputs[:, -1] + part - outputs[:, element].mean(1) if self.config.dueling else part)
        return parts[0] if len(parts) == 1 else torch.stack(parts).mean(0)

    def compute_gradients(self, batch: Transitions) -> Losses:
        given = as_tensors(batch, self._online.placed)
        with torch.no_grad():
            later = self._by_choice(self._target, given.following)
            means = (self._by_choice(self._online, given.following) if self.config.double else later).mean(2)
            best = [means[:, own].masked_fill(~given.following_mask[:, own], -torch.inf) for own in self._elements]
            future, discount = self._value_of(later, [own.argmax(1) for own in best]), given.discount[:, None]
            target = given.reward[:, None] + torch.where(discount > 0, discount * future, 0.0)

        with torch.enable_grad():
            value = self._value_of(self._by_choice(self._online, given.seen), list(given.action.long().T))
            # Dabney et al. (2018), doubled so that one quantile gives the plain Huber loss.
            error = target[:, None, :] - value[:, :, None]
            held = error.clamp(-self.huber, self.huber)
            tilt = 2 * (self._levels[:, None] - (error < 0).float()).abs()
            loss = (given.weight * (tilt * held * (error - held / 2)).mean((1, 2))).mean()
            norm = self._adam.differentiate(loss)
        return Losses(loss.item(), value.mean().item(), norm.item(), error.mean((1, 2)).numpy(force=True))
