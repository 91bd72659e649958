"""`data/returns.py` for a Rollout."""

import torch

from rollick.data.device.rollout import Tensor


def generalised_advantages(
    reward: Tensor, values: Tensor, next_values: Tensor, last: Tensor, terminal: Tensor, gamma: float, gae_lambda: float
) -> Tensor:
    """Generalised advantage estimation (Schulman et al., 2016). All tensors are [step, env].

    delta[t] = reward[t] + gamma * (0 if terminal[t] else next_values[t]) - values[t]
    advantage[t] = delta[t] + gamma * gae_lambda * (0 if last[t] else advantage[t + 1])
    """
    advantages = reward + gamma * torch.where(terminal, 0.0, next_values) - values
    carried = (gamma * gae_lambda * ~last).unbind()
    by_step = advantages.unbind()
    for step in reversed(range(len(advantages) - 1)):
        by_step[step].addcmul_(carried[step], by_step[step + 1])
    return advantages
