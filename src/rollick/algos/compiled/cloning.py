"""The loss of `algos/bc.py` with its derivative, in NumPy."""

import itertools

import numpy as np

from rollick.algos.compiled.densities import FORBIDDEN
from rollick.base.arrays import Floats
from rollick.data.actions import Actions
from rollick.data.transitions import Transitions
from rollick.networks.updater import Metrics
from rollick.policies.distributions import HALF_LOG_TAU


def cloning_gradient(
    outputs: Floats, log_std: Floats, batch: Transitions, actions: Actions
) -> tuple[tuple[Floats, Floats], Metrics]:
    """The gradients by `outputs` and by `log_std`. Outputs past the actor's get a gradient of zero."""
    rows = np.arange(len(outputs))
    gradient = np.zeros(outputs.shape[::-1], np.float32)  # [output, row], so that NumPy's loops run along the rows
    log_prob = np.zeros(len(rows), np.float32)
    weight = batch.weight / np.float32(len(rows))
    for element, (start, stop) in enumerate(itertools.pairwise(actions.edges)):
        allowed = batch.inputs.mask[:, start:stop].T
        logits = np.ascontiguousarray(np.where(allowed, outputs[:, start:stop].T, np.float32(FORBIDDEN)))
        logits -= logits.max(axis=0)
        odds = np.exp(logits)
        total = odds.sum(axis=0)
        chosen = batch.action[:, element].astype(np.int64)
        log_prob += logits[chosen, rows] - np.log(total)
        gradient[start:stop] = odds * (weight / total)
        gradient[start + chosen, rows] -= weight
    means = slice(actions.choices, actions.outputs)
    precision = np.exp(-log_std)[:, None]
    noise = np.ascontiguousarray((batch.action[:, actions.elements :] - outputs[:, means]).T) * precision
    log_prob -= (0.5 * noise * noise).sum(axis=0) + (log_std + HALF_LOG_TAU).sum()
    gradient[means] = -weight * noise * precision
    log_std_gradient = (weight * (1 - noise * noise)).sum(axis=1)
    return (np.ascontiguousarray(gradient.T), log_std_gradient), {"loss": -float((weight * log_prob).sum())}
