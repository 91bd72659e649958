"""An updater on Rollick's kernels: forward, the loss's derivative, backward, and Adam over the flat buffer."""

import math
from typing import Any

import numpy as np

from rollick.base.arrays import Floats, aligned_zeros
from rollick.data.spaces import Inputs
from rollick.kernels import adam
from rollick.kernels.compiler import bind
from rollick.networks.compiled import checked_loss
from rollick.networks.compiled.network import CompiledNetwork
from rollick.networks.updater import CLIP_EPSILON, AdamConfig, Loss, Metrics, Updater


class CompiledUpdater(Updater):
    network: CompiledNetwork

    def __init__(
        self, network: CompiledNetwork, loss: Loss, optimizer: AdamConfig, output: str | None, shards: int = 1
    ) -> None:
        super().__init__(network, loss, optimizer, output)
        weights = network.mlp.parameters
        self._shards = aligned_zeros((shards, len(weights)))
        """Gradients, for a subclass that computes parts of them in parallel. Their sum belongs in the first."""
        self._flat_gradients = self._shards[0]
        first, second = aligned_zeros((2, len(weights)))
        self.gradients = network.views(self._flat_gradients)
        self.moments = {"first_moments": network.views(first), "second_moments": network.views(second)}
        buffers = weights, self._flat_gradients, first, second
        self._adam = bind(adam.adam_step, network.mlp.board, buffers, optimizer.adam_epsilon, like=(1, 1.0, 1.0))
        self._norm = 0.0

    def compute_gradients(self, inputs: Inputs, action: Floats | None = None, /, **given: Any) -> Metrics:
        metrics, squares = self._backward(self.loss, self.output, inputs, action, given)
        return self._with_norm(metrics, math.sqrt(squares))

    def add_gradients(self, loss: Loss, output: str, inputs: Inputs, /, **given: Any) -> Metrics:
        earlier = self._flat_gradients.copy()
        self._flat_gradients[:] = 0
        metrics, _ = self._backward(loss, output, inputs, None, given)
        self._flat_gradients += earlier
        return self._with_norm(metrics, math.sqrt(np.square(self._flat_gradients, dtype=np.float64).sum()))

    def _backward(
        self, loss: Loss, output: str | None, inputs: Inputs, action: Floats | None, given: dict[str, Any]
    ) -> tuple[Metrics, float]:
        """Writes the gradients. Returns the metrics, and the sum of the gradients' squares."""
        network = self.network
        passes = network.passes[output]
        results = passes.forward(network.input_rows(inputs, action))
        outputs = (results,) if network.spec.log_std is None else (results, network.log_std)
        if loss.fused:
            gradient, metrics = loss.fused(*outputs, **given)
        else:
            gradient, metrics = checked_loss.evaluate(loss, outputs, given, self.steps)
        if network.spec.log_std is None:
            return metrics, passes.backward(gradient, self._flat_gradients)
        gradient, log_std_gradient = gradient
        self._flat_gradients[: len(network.log_std)] = log_std_gradient
        squares = np.square(log_std_gradient, dtype=np.float64).sum()
        return metrics, passes.backward(gradient, self._flat_gradients) + squares

    def _with_norm(self, metrics: Metrics, norm: float) -> Metrics:
        if not math.isfinite(float(metrics["loss"]) + norm):
            raise self.divergence()
        metrics["grad_norm"] = self._norm = norm
        return metrics

    def apply_gradients(self, lr: float) -> None:
        optimizer = self.optimizer
        if optimizer.weight_decay:
            for name in self._decaying:
                self.network.arrays[name] *= np.float32(1 - self.decay_at(lr))
        self.steps += 1
        scale = min(1.0, (optimizer.max_grad_norm or math.inf) / (self._norm + CLIP_EPSILON))
        self._adam(self.steps, lr, scale)
