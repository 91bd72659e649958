"""Log-probabilities and entropies for losses on torch. `compiled/densities.py` has the same for the kernels."""

from typing import Any

import numpy as np

from rollick.algos.compiled.densities import FORBIDDEN
from rollick.base.device import Device
from rollick.data.actions import Actions
from rollick.policies.distributions import HALF_LOG_TAU

Tensor = Any


class Density:
    """An action's parts are independent, so their log-probabilities and entropies add."""

    def __init__(self, actions: Actions, device: Device) -> None:
        self.actions = actions
        # The elements stand side by side, each padded to the longest with choices that are forbidden.
        counts = np.diff(actions.edges)
        places = np.arange(counts.max(initial=0))[:, None]
        self._choices = device.put(actions.edges[:-1] + np.minimum(places, counts - 1))
        self._padding = device.put((places >= counts)[..., None]) if len(set(counts.tolist())) > 1 else None

    def __call__(self, outputs: Tensor, log_std: Tensor, mask: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's log-probability, and the mean entropy. A mask with no columns allows everything."""
        actions = self.actions
        log_prob = entropy = outputs.new_zeros(())
        if actions.elements:
            logits = outputs[:, : actions.choices]
            if mask.shape[1]:
                logits = logits.masked_fill(~mask, FORBIDDEN)
            # As [choice, element, row]: along the rows, a softmax is far faster for few choices.
            logits = logits.T.contiguous()[:, None] if actions.elements == 1 else logits.T[self._choices]
            if self._padding is not None:
                logits = logits.masked_fill(self._padding, FORBIDDEN)
            log_probs = logits.log_softmax(0)
            log_prob = log_probs.gather(0, sample[:, : actions.elements].T.long()[None]).sum((0, 1))
            entropy = -(log_probs.exp() * log_probs).sum() / len(outputs)
        if actions.box_size:
            noise = (sample[:, actions.elements :] - outputs[:, actions.choices :]) / log_std.exp()
            log_prob = log_prob + (-0.5 * noise.square() - log_std - HALF_LOG_TAU).sum(1)
            entropy = entropy + (log_std + 0.5 + HALF_LOG_TAU).sum()
        return log_prob, entropy
