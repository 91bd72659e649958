"""An updater on Rollick's kernels: forward, the loss's derivative, backward, and Adam over the flat buffer."""

import math
from typing import Any

import numpy as np

from rollick.base.arrays import Floats
from rollick.data.spaces import Inputs
from rollick.kernels.adam import FlatAdam
from rollick.networks.compiled import checked_loss
from rollick.networks.compiled.network import CompiledNetwork
from rollick.networks.updater import CLIP_EPSILON, AdamConfig, Loss, Metrics, Updater


class CompiledUpdater(Updater):
    network: CompiledNetwork

    def __init__(
        self, network: CompiledNetwork, loss: Loss, optimizer: AdamConfig, output: str | None, shards: int = 1
    ) -> None:
        super().__init__(network, loss, optimizer, output)
        weights = network.model.weights
        self._adam = FlatAdam(network.model.threads, weights.flat, optimizer.adam_epsilon, shards)
        self._flat_gradients = self._adam.shards[0]
        self.gradients = weights.views(self._flat_gradients)
        first, second = weights.views(self._adam.first), weights.views(self._adam.second)
        self.moments = {"first_moments": first, "second_moments": second}
        self._norm = 0.0
        self._has_added = False

    def compute_gradients(self, inputs: Inputs, action: Floats | None = None, /, **given: Any) -> Metrics:
        if self._has_added or not len(inputs.observation):  # a pass writes only its own layers, and only from rows
            self._flat_gradients[:] = 0
            self._has_added = False
        return self._with_norm(self._backward(self.loss, self.output, inputs, action, given), len(inputs.observation))

    def add_gradients(self, loss: Loss, output: str, inputs: Inputs, /, **given: Any) -> Metrics:
        self._has_added = True
        earlier = self._flat_gradients.copy()
        self._flat_gradients[:] = 0
        metrics = self._backward(loss, output, inputs, None, given)
        self._flat_gradients += earlier
        return self._with_norm(metrics, len(inputs.observation))

    def _backward(
        self, loss: Loss, output: str | None, inputs: Inputs, action: Floats | None, given: dict[str, Any]
    ) -> Metrics:
        network = self.network
        results, backprop = network.forward(inputs, action, output, "weights apart")
        outputs = (results,) if network.spec.log_std is None else (results, network.log_std)
        if loss.fused:
            gradient, metrics = loss.fused(*outputs, **given)
        else:
            gradient, metrics = checked_loss.evaluate(loss, outputs, given, self.steps)
        if network.spec.log_std is not None:
            gradient, log_std_gradient = gradient
            self._flat_gradients[: len(network.log_std)] = log_std_gradient
        backprop.weight_gradient(gradient, self._flat_gradients)
        return metrics

    def _with_norm(self, metrics: Metrics, rows: int, shards: int = 1) -> Metrics:
        norm = self._adam.sum_shards(shards)
        if self.group.size > 1:
            names = [name for name, value in metrics.items() if not np.ndim(value)]
            with np.errstate(over="ignore"):
                numbers = np.array([metrics[name] for name in names], np.float32)
            self._flat_gradients[:], numbers = self.group.means([self._flat_gradients, numbers], rows)
            metrics.update(zip(names, numbers.tolist(), strict=True))
            norm = self._adam.sum_shards(1)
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
        self._adam.step(self.steps, lr, scale)
