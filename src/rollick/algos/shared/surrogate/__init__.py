"""The clipped policy-gradient loss that PPO and IMPALA descend, with its optimiser.

`terms.py` has what it takes and gives. It is in `learner.py` for PyTorch, and in `compiled.py` for Rollick's kernels.
"""

from typing import Any

from rollick.algos.shared.surrogate.terms import Surrogate


def make_surrogate(
    network: Any, adam_epsilon: float, bounds_start: float, minibatch: int, cloning_minibatch: int = 0
) -> Surrogate:
    """On the network's own backend. The sizes are the most rows that a gradient is taken over."""
    if network.backend == "torch":
        from rollick.algos.shared.surrogate.learner import TorchSurrogate

        return TorchSurrogate(network, adam_epsilon, bounds_start)
    from rollick.algos.shared.surrogate.compiled import CompiledSurrogate

    return CompiledSurrogate(network, adam_epsilon, bounds_start, minibatch, cloning_minibatch)
