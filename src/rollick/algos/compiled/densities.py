"""Log-probabilities and entropies of a block of rows, and their gradients, for losses on the kernels.

`outputs` is part of a network's head as [output, row]. Every loop runs along the rows, so that it is vectorised.
An action's parts are independent, so each adds its share to `log_prob` and `entropy`.
"""

import numpy as np

from rollick.base.arrays import Flags, Floats, Integers
from rollick.kernels import functions
from rollick.kernels.compiler import inner, reduction
from rollick.policies.distributions import HALF_LOG_TAU

FORBIDDEN = -1e30
"""The logit of a choice that the mask forbids."""
_ZERO, _HALF, _ONE, _TWO = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)
_IMPOSSIBLE = np.float32(-59)  # `functions.exp` never reaches zero, which a forbidden choice's probability must


@inner
def _probability(log_p: float) -> float:
    return _ZERO if log_p < _IMPOSSIBLE else functions.exp(log_p)  # type: ignore[return-value]


@inner
def apply_masks(logits: Floats, masks: Flags, rows: Integers) -> None:
    for row in range(len(rows)):
        allowed = masks[rows[row]]
        for choice in range(len(allowed)):
            logits[choice, row] = logits[choice, row] if allowed[choice] else np.float32(FORBIDDEN)


@inner
def categorical_density(
    outputs: Floats, actions: Floats, rows: Integers, log_prob: Floats, entropy: Floats, scratch: Floats
) -> None:
    """For one discrete element. It turns the logits into log-probabilities."""
    count = len(rows)
    choices = len(outputs)
    shift, mass = scratch[0], scratch[1]
    for row in range(count):
        shift[row] = outputs[0, row]
        mass[row] = _ZERO
    for choice in range(1, choices):
        for row in range(count):
            shift[row] = outputs[choice, row] if outputs[choice, row] > shift[row] else shift[row]
    for choice in range(choices):
        for row in range(count):
            outputs[choice, row] -= shift[row]
            mass[row] += functions.exp(outputs[choice, row])
    for row in range(count):
        shift[row] = functions.log(mass[row])
    for choice in range(choices):
        for row in range(count):
            outputs[choice, row] -= shift[row]
            entropy[row] -= _probability(outputs[choice, row]) * outputs[choice, row]
    for row in range(count):
        log_prob[row] += outputs[int(actions[rows[row]]), row]


@inner
def categorical_gradient(
    outputs: Floats, actions: Floats, rows: Integers, by_log_prob: Floats, by_entropy: np.float32, entropy: Floats
) -> None:
    """After `categorical_density`: overwrites `outputs` with the logits' gradient. `entropy` is scratch space.

    The loss changes by `by_log_prob[row]` per unit of log-probability, and by `by_entropy` per unit of entropy.
    """
    for row in range(len(rows)):
        entropy[row] = _ZERO
    for choice in range(len(outputs) if by_entropy else 0):
        for row in range(len(rows)):
            entropy[row] -= _probability(outputs[choice, row]) * outputs[choice, row]
    for choice in range(len(outputs)):
        for row in range(len(rows)):
            log_p = outputs[choice, row]
            outputs[choice, row] = -_probability(log_p) * (by_log_prob[row] + by_entropy * (log_p + entropy[row]))
    for row in range(len(rows)):
        outputs[int(actions[rows[row]]), row] += by_log_prob[row]


@inner
def gaussian_density(
    means: Floats, log_std: float, actions: Floats, rows: Integers, log_prob: Floats, entropy: Floats
) -> None:
    """For one Box value."""
    normaliser = log_std + np.float32(HALF_LOG_TAU)
    precision = functions.exp(-log_std)
    for row in range(len(rows)):
        noise = (actions[rows[row]] - means[row]) * precision
        log_prob[row] -= _HALF * noise * noise + normaliser
        entropy[row] += normaliser + _HALF


@reduction
def gaussian_gradient(
    means: Floats,
    precision: float,
    actions: Floats,
    rows: Integers,
    by_log_prob: Floats,
    bound: float,
    by_bounds: np.float32,
) -> tuple[float, float]:
    """For one action value: overwrites `means` with their gradient, that of the bounds loss included.

    `precision` is one over the standard deviation. Returns the gradient of its log from the log-probabilities,
    and the sum of the bounds loss, which is the square of how far a mean lies beyond plus or minus `bound`.
    """
    log_std_gradient = beyond_squared = _ZERO
    for row in range(len(rows)):
        mean = means[row]
        noise = (actions[rows[row]] - mean) * precision
        beyond = mean - min(max(mean, -bound), bound)
        means[row] = by_log_prob[row] * noise * precision + _TWO * by_bounds * beyond
        log_std_gradient += by_log_prob[row] * (noise * noise - _ONE)
        beyond_squared += beyond * beyond
    return float(log_std_gradient), float(beyond_squared)
