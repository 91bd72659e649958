"""SAC's losses in PyTorch: the readable reference, which `compiled.py` is tested against."""

from rollick.algos.learner import Setup
from rollick.algos.sac.update import ActorLosses, CriticLosses, SACLearner
from rollick.algos.shared.torch_transitions import as_tensors
from rollick.base.arrays import Floats
from rollick.data.transitions import Transitions
from rollick.networks.torch.setup import Tensor, nn, torch
from rollick.networks.torch.towers import TorchTowers
from rollick.networks.torch.weights import Adam
from rollick.policies.distributions import HALF_LOG_TAU
from rollick.policies.squashed import LEAST_LOG_STD, LOG_2, MOST_LOG_STD


class TorchLearner(SACLearner):
    def __init__(self, setup: Setup, actor: TorchTowers, critics: TorchTowers, target: TorchTowers) -> None:
        super().__init__(setup, actor, critics, target)
        self._actor, self._critics, self._target = actor, critics, target
        self.optimisers["actor"] = self._actor_adam = Adam(actor.weights, self.config.adam_epsilon)
        self.optimisers["critics"] = self._critic_adam = Adam(critics.weights, self.config.adam_epsilon)

    def _act(self, seen: tuple[Tensor, Tensor], drawn: Floats) -> tuple[Tensor, Tensor]:
        """Actions, and their log-probabilities."""
        (mean, log_std), noise = self._actor.forward(*seen).chunk(2, 1), self._actor.placed.tensor(drawn)
        log_std = log_std.clamp(LEAST_LOG_STD, MOST_LOG_STD)
        free = mean + log_std.exp() * noise
        log_slope = 2 * (LOG_2 - free - nn.functional.softplus(-2 * free))  # log(1 - tanh^2), without cancelling
        return free.tanh(), -(0.5 * noise.square() + log_std + HALF_LOG_TAU + log_slope).sum(1)

    def compute_critic_gradients(self, batch: Transitions, noise: Floats, temperature: float) -> CriticLosses:
        given = self._given = as_tensors(batch, self._actor.placed)  # the actor's loss is on the same batch
        with torch.no_grad():
            action, log_prob = self._act(given.following, noise)
            future = self._target.forward(*given.following, action).amin(1) - temperature * log_prob
            target = given.reward + torch.where(given.discount > 0, given.discount * future, 0.0)
        with torch.enable_grad():
            values = self._critics.forward(*given.seen, given.action)
            errors = values - target[:, None]
            loss = (given.weight * 0.5 * errors.square().sum(1)).mean()
            norm = self._critic_adam.differentiate(loss)
        return CriticLosses(loss.item(), values.mean().item(), norm.item(), errors.abs().mean(1).numpy(force=True))

    def compute_actor_gradients(self, batch: Transitions, noise: Floats, temperature: float) -> ActorLosses:
        with torch.no_grad():
            features = self._critics.encode(*self._given.seen)
        with torch.enable_grad():
            action, log_prob = self._act(self._given.seen, noise)
            loss = (temperature * log_prob - self._critics.finish(features, action).min(1).values).mean()
            norm = self._actor_adam.differentiate(loss)
        return ActorLosses(loss.item(), -log_prob.mean().item(), norm.item())
