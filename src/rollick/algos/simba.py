"""SAC with categorical critics on normalised residual networks, after SimbaV2 (Lee et al., 2025).

These losses run on torch. The kernels run their twins in `compiled/simba.py` instead, so change both.
"""

from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from rollick.algos.compiled.sac import SACKernels
from rollick.algos.compiled.simba import CategoricalKernels
from rollick.algos.learner import Setup
from rollick.algos.off_policy import OffPolicyAlgorithm, Tau
from rollick.algos.sac import SACConfig, SACLearner
from rollick.base.arrays import State
from rollick.base.config import Count, FlagOrAuto, NotNegative, Positive, Total
from rollick.base.device import DeviceArray, namespace
from rollick.base.schedules import Linear, Scheduled, over
from rollick.data.spaces import Inputs
from rollick.data.transitions import Transitions
from rollick.networks.network import Network
from rollick.networks.spec import NetworkSpec
from rollick.networks.updater import Loss, Metrics
from rollick.policies.categorical import BINS, FIRST_BINS, WithCategoricalCritics

Tensor = Any
_LR = Linear(start=2e-3, end=2e-4)
_MOST_LR_STEPS = 100_000
_FIT_EVERY = 32  # updates
_MOST_BIAS = 1e-3  # that clipping may leave in the values, as a share of the bins' range
_GROWTH = 0.25


class SimbaConfig(SACConfig):
    name: str = "simba"
    lr: Annotated[Scheduled, over(_LR)] = _LR
    weight_decay: NotNegative = 0.1
    minibatch: Count = 128
    normalize_observations: FlagOrAuto = True
    warmup: Total = 2000
    tau: Tau = 0.02
    policy_delay: Count = 2
    temperature: Positive = 0.01
    entropy_per_action_value: ClassVar[float] = -0.5

    def most_steps_of(self, key: str) -> int:
        """The default's first rate helps early, but scores stay low until it has fallen."""
        is_default = key == "lr" and getattr(self.lr, "start", None) == _LR.start
        return _MOST_LR_STEPS if is_default else super().most_steps_of(key)


class ExpectedValues(NamedTuple):
    """Categorical critics in the place of plain ones: it gives [row, critic] of their distributions' means."""

    critics: Network
    bins: Tensor

    def __call__(self, inputs: Inputs, action: Tensor) -> Tensor:
        return self.critics(inputs, action).unflatten(1, (2, BINS)).softmax(2) @ self.bins


def critic_loss(
    logits: Tensor, batch: Transitions, next_values: Tensor, next_log_prob: Tensor, temperature: Tensor, bins: Tensor
) -> Metrics:
    """The cross-entropy with r + gamma * (Z' - temperature * log p(a')), where Z' is the lower target critic's return.

    That target is projected onto the bins, as by Bellemare et al. (2017). What lies beyond them is clipped.
    `next_values` are logits too.
    """
    torch = namespace(logits)
    of_both = next_values.unflatten(1, (2, BINS)).softmax(2)
    means = of_both @ bins
    next_probs = torch.where(means[:, 1:] < means[:, :1], of_both[:, 1], of_both[:, 0])
    discount: Tensor = batch.discount[:, None]
    soft_returns = bins - temperature * next_log_prob[:, None]
    returns = batch.reward[:, None] + (discount * soft_returns).where(discount > 0, 0.0)
    clipped = returns.clamp(bins[0], bins[-1])
    shares = (1 - (clipped[:, :, None] - bins).abs() * (BINS - 1) / (bins[-1] - bins[0])).clamp(min=0)
    target = (next_probs[:, :, None] * shares).sum(1)

    log_probs = logits.unflatten(1, (2, BINS)).log_softmax(2)
    values = log_probs.exp() @ bins
    return {
        "loss": -(batch.weight * (target[:, None] * log_probs).sum((1, 2))).mean(),
        "q_mean": values.mean(),
        "errors": (values - (target @ bins)[:, None]).abs().mean(1),
        "clipped_below": (next_probs * (clipped - returns).clamp(min=0)).sum(1).mean(),
        "clipped_above": (next_probs * (returns - clipped).clamp(min=0)).sum(1).mean(),
    }


class SimbaLearner(SACLearner):
    """The bins' range follows the returns, so rewards need no scale that fits them into it."""

    policy: WithCategoricalCritics

    def __init__(self, setup: Setup, policy: WithCategoricalCritics) -> None:
        self._kernels = CategoricalKernels(setup.algo.minibatch) if policy.critics.backend == "compiled" else None
        super().__init__(setup, policy)
        self._clipped: dict[str, DeviceArray] = {"clipped_below": 0.0, "clipped_above": 0.0}
        """The sums since the bins were last fitted."""

    def loss_of_critics(self, kernels: SACKernels | None) -> Loss:
        return Loss(critic_loss, fused=self._kernels.critic if self._kernels else None, can_be_captured=True)

    def critics_for_actor(self) -> Any:
        expected_values: Any = self._kernels.expected_values if self._kernels else ExpectedValues
        return expected_values(self.critics, self.critics.device.put(self.policy.bins))

    def update_critics(self, batch: Transitions, lr: float, **given: Any) -> Metrics:
        bins = self.critics.device.put(self.policy.bins)
        critic = self.updaters["critics"].step(batch.inputs, batch.action, lr=lr, batch=batch, bins=bins, **given)
        if lr > 0:  # the bins are a part of the weights
            self._note_clipping(critic)
        return {"critic_loss": critic["loss"], "q_mean": critic["q_mean"], "errors": critic["errors"]}

    def _note_clipping(self, critic: Metrics) -> None:
        self._clipped = {side: total + critic[side] for side, total in self._clipped.items()}
        if self.updates % _FIT_EVERY == 0:
            self.fit_bins(*(float(total) / _FIT_EVERY for total in self._clipped.values()))
            self._clipped = dict.fromkeys(self._clipped, 0.0)

    def fit_bins(self, below: float, above: float) -> None:
        """Widens the range on a side where targets are clipped. What one target loses, the values lose many times."""
        low, high = self.policy.bins[[0, -1]].tolist()
        allowed = _MOST_BIAS * (high - low) * max(1 - self.config.gamma**self.config.n_step, 0.01)
        if max(below, above) > allowed:
            growth = _GROWTH * (high - low)
            self.move_bins(low - growth * (below > allowed), high + growth * (above > allowed))

    def move_bins(self, low: float, high: float) -> None:
        """As in PopArt, the heads change so that the estimates stay put: a new logit interpolates the old ones."""
        old, new = self.policy.bins, np.linspace(low, high, BINS, dtype=np.float32)
        places = (new - old[0]) / (old[1] - old[0])
        inside = places.clip(0, BINS - 1)
        mixing = (1 - abs(inside[:, None] - np.arange(BINS, dtype=np.float32))).clip(min=0)
        for network in (self.critics, self.target_critics):
            mix, outside = network.device.put((mixing, abs(places - inside)))
            for critic in network.spec.outputs:
                weight, bias = network.arrays[f"{critic}.head.weight"], network.arrays[f"{critic}.head.bias"]
                weight[...] = mix @ weight
                bias[...] = mix @ bias - outside  # new bins are the less likely, the further out they lie
        self.policy.bins[:] = new

    def rescale_critics(self, factor: float) -> None:
        self.policy.bins /= np.float32(factor)

    def expect_other_values(self) -> None:
        self.policy.bins[:] = FIRST_BINS  # the range never narrows by itself

    def state_dict(self) -> State:
        return super().state_dict() | {side: float(total) for side, total in self._clipped.items()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._clipped = {side: float(state[side]) for side in self._clipped}


class Simba(OffPolicyAlgorithm):
    Config = SimbaConfig
    Learner = SimbaLearner

    def specs(self, setup: Setup) -> list[NetworkSpec]:
        return WithCategoricalCritics.specs(setup.net, setup.spaces)

    def policy_on(self, networks: list[Network], setup: Setup) -> WithCategoricalCritics:
        return WithCategoricalCritics(networks)
