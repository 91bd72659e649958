"""Log-probabilities and entropies of a block of rows, and their gradients, for compiled losses.

`outputs` is a network's head as [output, row]. Every loop runs along the rows, so that it is vectorised.
"""

import numpy as np

from rollick.base.arrays import Floats, Integers
from rollick.kernels import functions
from rollick.kernels.compiler import inner, reduction
from rollick.policies.distributions import HALF_LOG_TAU

_ZERO, _HALF, _ONE, _TWO = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)


@reduction
def total(values: Floats, count: int) -> float:
    result = _ZERO
    for row in range(count):
        result += values[row]
    return float(result)


@inner
def categorical_density(outputs: Floats, actions: Floats, rows: Integers, log_prob: Floats, entropy: Floats) -> None:
    """Fills `log_prob` and `entropy`, and turns the logits into log-probabilities."""
    count, choices = len(rows), len(outputs)
    shift, mass = log_prob, entropy  # scratch space, until their own turn comes
    for row in range(count):
        shift[row], mass[row] = outputs[0, row], _ZERO
    for choice in range(1, choices):
        for row in range(count):
            shift[row] = outputs[choice, row] if outputs[choice, row] > shift[row] else shift[row]
    for choice in range(choices):
        for row in range(count):
            outputs[choice, row] -= shift[row]
            mass[row] += functions.exp(outputs[choice, row])
    for row in range(count):
        shift[row] = functions.log(mass[row])
        entropy[row] = _ZERO
    for choice in range(choices):
        for row in range(count):
            outputs[choice, row] -= shift[row]
            entropy[row] -= functions.exp(outputs[choice, row]) * outputs[choice, row]
    for row in range(count):
        log_prob[row] = outputs[int(actions[rows[row], 0]), row]


@inner
def categorical_gradient(
    outputs: Floats, actions: Floats, rows: Integers, pull: Floats, entropy: Floats, entropy_pull: np.float32
) -> None:
    """After `categorical_density`: overwrites `outputs` with the logits' gradient.

    The loss changes by `pull[row]` per unit of log-probability, and by `entropy_pull` per unit of entropy.
    """
    for choice in range(len(outputs)):
        for row in range(len(rows)):
            log_p = outputs[choice, row]
            outputs[choice, row] = -functions.exp(log_p) * (pull[row] + entropy_pull * (log_p + entropy[row]))
    for row in range(len(rows)):
        outputs[int(actions[rows[row], 0]), row] += pull[row]


@inner
def gaussian_density(
    outputs: Floats, log_std: Floats, actions: Floats, rows: Integers, log_prob: Floats, entropy: Floats
) -> None:
    """Fills `log_prob` and `entropy` for a diagonal Gaussian whose means are `outputs`."""
    count, size = len(rows), len(outputs)
    normaliser = np.float32(total(log_std, size) + size * HALF_LOG_TAU)
    for row in range(count):
        log_prob[row], entropy[row] = -normaliser, normaliser + np.float32(size) * _HALF
    for index in range(size):
        precision = functions.exp(-log_std[index])
        for row in range(count):
            noise = (actions[rows[row], index] - outputs[index, row]) * precision
            log_prob[row] -= _HALF * noise * noise


@reduction
def gaussian_gradient(
    means: Floats, precision: float, actions: Floats, rows: Integers, pull: Floats, bound: float, bound_pull: np.float32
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
        means[row] = pull[row] * noise * precision + _TWO * bound_pull * beyond
        log_std_gradient += pull[row] * (noise * noise - _ONE)
        beyond_squared += beyond * beyond
    return float(log_std_gradient), float(beyond_squared)
