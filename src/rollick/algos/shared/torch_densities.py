"""Log-probabilities and entropies in PyTorch. `densities.py` has the same for the compiled backend."""

import numpy as np

from rollick.algos.shared.densities import FORBIDDEN
from rollick.data.actions import Actions
from rollick.networks.torch.setup import Placed, Tensor
from rollick.policies.distributions import HALF_LOG_TAU


class Density:
    """An action's parts are independent, so their log-probabilities and entropies add."""

    def __init__(self, actions: Actions, placed: Placed) -> None:
        self._actions = actions
        # The elements stand side by side, each padded to the longest with choices that are forbidden.
        counts = np.diff(actions.edges)
        places = np.arange(counts.max(initial=0))[:, None]
        self._choices = placed.tensor(actions.edges[:-1] + np.minimum(places, counts - 1))
        self._padding = placed.tensor((places >= counts)[..., None]) if len(set(counts.tolist())) > 1 else None

    def __call__(self, outputs: Tensor, log_std: Tensor, mask: Tensor, sample: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's log-probability, and the mean entropy. A mask with no columns allows everything."""
        actions, log_prob, entropy = self._actions, outputs.new_zeros(()), outputs.new_zeros(())
        if actions.elements:
            logits = outputs[:, : actions.choices]
            logits = (logits.masked_fill(~mask, FORBIDDEN) if mask.shape[1] else logits).T
            # As [choice, element, row]: along the rows, a softmax is far faster for few choices.
            logits = logits.contiguous()[:, None] if actions.elements == 1 else logits[self._choices]
            log_probs = (logits if self._padding is None else logits.masked_fill(self._padding, FORBIDDEN)).log_softmax(
                0
            )
            log_prob = log_probs.gather(0, sample[:, : actions.elements].T.long()[None]).sum((0, 1))
            entropy = -(log_probs.exp() * log_probs).sum() / len(outputs)
        if actions.box_size:
            noise = (sample[:, actions.elements :] - outputs[:, actions.choices :]) / log_std.exp()
            log_prob = log_prob + (-0.5 * noise.square() - log_std - HALF_LOG_TAU).sum(1)
            entropy = entropy + (log_std + 0.5 + HALF_LOG_TAU).sum()
        return log_prob, entropy


def cloning_loss(
    density: Density, outputs: Tensor, log_std: Tensor, mask: Tensor, action: Tensor, weight: Tensor
) -> Tensor:
    return -(weight * density(outputs, log_std, mask, action)[0]).mean()
