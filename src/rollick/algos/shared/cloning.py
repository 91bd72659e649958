"""The loss of behaviour cloning and its gradient, in NumPy. `torch_densities.py` has the loss for PyTorch."""

import itertools

import numpy as np

from rollick.algos.shared.densities import FORBIDDEN
from rollick.base.arrays import Floats
from rollick.data.actions import Actions
from rollick.data.transitions import Transitions
from rollick.policies.distributions import HALF_LOG_TAU


def cloning_gradient(
    actions: Actions, outputs: Floats, log_std: Floats, shown: Transitions
) -> tuple[float, Floats, Floats]:
    """The mean of -weight * log p(action), and its gradient by `outputs` [row, output] and by `log_std`.

    Outputs past the actor's get a gradient of zero.
    """
    rows, slopes = np.arange(len(outputs)), np.zeros(outputs.shape[::-1], np.float32)
    log_prob, pull = np.zeros(len(rows), np.float32), shown.weight / np.float32(len(rows))
    for element, (start, stop) in enumerate(itertools.pairwise(actions.edges)):
        allowed = shown.inputs.mask[:, start:stop].T
        logits = np.ascontiguousarray(np.where(allowed, outputs[:, start:stop].T, np.float32(FORBIDDEN)))
        logits -= logits.max(axis=0)
        mass, chosen = np.exp(logits), shown.action[:, element].astype(np.int64)
        total = mass.sum(axis=0)
        log_prob += logits[chosen, rows] - np.log(total)
        slopes[start:stop] = mass * (pull / total)
        slopes[start + chosen, rows] -= pull
    boxes, precision = slice(actions.choices, actions.outputs), np.exp(-log_std)[:, None]
    noise = np.ascontiguousarray((shown.action[:, actions.elements :] - outputs[:, boxes]).T) * precision
    log_prob -= (0.5 * noise * noise).sum(axis=0) + (log_std + HALF_LOG_TAU).sum()
    slopes[boxes] = -pull * noise * precision
    return -float((pull * log_prob).sum()), np.ascontiguousarray(slopes.T), (pull * (1 - noise * noise)).sum(axis=1)
