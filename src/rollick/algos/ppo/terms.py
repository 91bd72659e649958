"""What PPO's loss takes and gives, on either backend."""

from typing import NamedTuple

from rollick.base.arrays import Bytes, Flags, Floats

SOFT_BOUND = 1.1
"""The bounds loss starts here, where an action's bounds are -1 and 1."""
MAX_LOG_RATIO = 20.0
"""Probability ratios are capped here, far past any clip, so that one wild row cannot overflow float32."""


class Batch(NamedTuple):
    """A segment's rows, flattened and ready for the loss. Values are in the critic's normalised units."""

    observation: Floats
    pixels: Bytes
    mask: Flags  # with no columns if nothing is forbidden
    action: Floats
    log_prob: Floats
    advantage: Floats
    value: Floats  # [row, head]: for the env's rewards, and then for the novelty bonus if there is one
    target: Floats


class Coefficients(NamedTuple):
    """The loss's settings during one update. A clip that is off is infinite."""

    clip: float
    value_clip: float
    value: float
    entropy: float
    kl: float
    bounds: float


class Losses(NamedTuple):
    """Means over a minibatch, without their coefficients, and the norm of the gradient before clipping."""

    policy_loss: float
    value_loss: float
    entropy: float
    kl: float
    bounds_loss: float
    clip_fraction: float
    grad_norm: float
