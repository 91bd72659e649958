"""Takes a loss's derivative with torch's autograd, for networks that run on the kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rollick.data.histories import RecurrentInputs
from rollick.data.spaces import Inputs
from rollick.networks.network import Network
from rollick.networks.torch.setup import Tensor, TorchDevice, torch
from rollick.networks.updater import Metrics

_CPU = TorchDevice("cpu", 1, "float32")


def by_autograd(function: Callable[..., Metrics]) -> Callable[..., tuple[Any, Metrics]]:
    """The `fused` form of a `Loss` that has only its function."""

    def fused(*outputs: Any, **given: Any) -> tuple[Any, Metrics]:
        leaves = [torch.tensor(array, requires_grad=True) for array in outputs]
        on_torch = {name: _for_torch(value) for name, value in given.items()}
        with torch.enable_grad():
            metrics = function(*leaves, **on_torch)
            gradients = torch.autograd.grad(metrics["loss"], leaves, materialize_grads=True)
        arrays = [gradient.numpy() for gradient in gradients]
        on_host = {name: _for_numpy(value) for name, value in metrics.items()}
        return arrays[0] if len(arrays) == 1 else arrays, on_host

    return fused


def _for_numpy(value: Any) -> Any:
    return value.numpy(force=True)[()] if isinstance(value, Tensor) else value


def _in_numpy(value: Any) -> Any:
    if isinstance(value, RecurrentInputs):
        return RecurrentInputs(_in_numpy(Inputs(*value)), _in_numpy(value.history))
    return value._make(map(_in_numpy, value)) if hasattr(value, "_make") else np.asarray(value)


def _for_torch(value: Any) -> Any:
    if not isinstance(value, Network):
        return _CPU.put(value)

    def call(inputs: Inputs, action: Tensor | None = None, output: str | None = None) -> Any:
        return _ThroughKernels.apply(action, value, _in_numpy(inputs), output)  # type: ignore[no-untyped-call]

    return call


class _ThroughKernels(torch.autograd.Function):
    """Another network inside a loss, such as the critics in an actor's. Only the action gets a gradient."""

    @staticmethod
    def forward(context: Any, action: Tensor | None, network: Any, inputs: Inputs, output: str | None) -> Tensor:
        context.network = network
        context.arguments = inputs, _for_numpy(action), output
        return torch.from_numpy(network(*context.arguments))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        _, to_action = context.network.vjp(*context.arguments)
        return torch.from_numpy(to_action(gradient.numpy(force=True))), None, None, None
