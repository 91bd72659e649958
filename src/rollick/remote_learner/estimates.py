"""Values, advantages and returns for a segment, so that a server need not know how episodes lie in one."""

from typing import Any

import numpy as np

from rollick.base.arrays import NamedArrays
from rollick.data.returns import generalised_advantages
from rollick.data.segment import Segment
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.policy import Policy


def estimates_for(segment: Segment, policy: Policy, algo: Any) -> NamedArrays:
    """Each is [row, column], in units of the shaped reward. A policy without a critic of states has only `acted`."""
    acted = segment.acted()
    if not isinstance(policy, ActorCritic) or not all(hasattr(algo, key) for key in ("gamma", "gae_lambda", "reward")):
        return {"acted": acted}
    values = np.zeros(acted.shape, np.float32)
    with np.errstate(over="ignore", invalid="ignore"):  # the server reports what is not finite
        if acted.any():
            by_head = policy.values_along(policy.standardise(segment.rows.inputs()), segment)
            values[:] = by_head[:, 0].reshape(acted.shape)
        if not getattr(algo, "bootstrap_truncated", True):
            segment = segment.with_terminal_ends()
        reward = algo.reward.apply(segment.rows.reward)
        advantages = generalised_advantages(segment, reward, values, algo.gamma, algo.gae_lambda)
        return {"acted": acted, "value": values, "advantage": advantages, "return": values + advantages}
