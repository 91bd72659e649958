"""The tensors of some torch modules, by name: to initialise, to store and to train with Adam."""

from collections.abc import Mapping

import numpy as np

from rollick.base.arrays import NamedArrays, State
from rollick.kernels.adam import FIRST_DECAY, SECOND_DECAY
from rollick.networks.initialisers import Weight
from rollick.networks.network import check_shapes
from rollick.networks.torch.setup import Tensor, nn, torch

# isort: split
from torch.optim.adam import adam


class Tensors:
    """Named tensors on any device, read and written as arrays."""

    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self.tensors = tensors

    def arrays(self) -> NamedArrays:
        """On the CPU these are live views."""
        return {name: tensor.numpy(force=True) for name, tensor in self.tensors.items()}

    def write(self, arrays: NamedArrays) -> None:
        with torch.no_grad():
            for name, array in arrays.items():
                self.tensors[name].copy_(torch.from_numpy(np.require(array, requirements="W")))

    def load(self, arrays: NamedArrays) -> None:
        """Writes all of them, after checking that every one is there with its shape."""
        check_shapes(self.arrays(), arrays)
        self.write({name: arrays[name] for name in self.tensors})


class Weights(Tensors):
    """Moves the modules to the device, and zeroes the biases of the built-in layers. Buffers count as weights."""

    def __init__(self, modules: Mapping[str, nn.Module], loose: Mapping[str, Tensor], device: torch.device) -> None:
        super().__init__(dict(loose))
        for tensor in loose.values():
            tensor.data = tensor.data.to(device)
        self.first_weights: list[Weight] = []
        for prefix, module in modules.items():
            module.to(device)
            self.tensors |= dict(module.named_parameters(prefix)) | dict(module.named_buffers(prefix))
            for name, layer in module.named_modules(prefix=prefix):
                if (gain := getattr(layer, "rollick_gain", None)) is not None:
                    self._prepare(name, layer, gain)

    def _prepare(self, name: str, layer: nn.Module, gain: float) -> None:
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        for own_name, tensor in layer.named_parameters(name):
            if tensor.ndim == 1:
                nn.init.zeros_(tensor)
            else:
                self.first_weights.append(Weight(own_name, tuple(tensor.shape), gain))


class Adam:
    """torch's fused Adam, with its state as named arrays. `backward` adds to `gradients`."""

    def __init__(self, weights: Weights, epsilon: float) -> None:
        trained = {name: tensor for name, tensor in weights.tensors.items() if tensor.requires_grad}
        self._parameters, self._epsilon = list(trained.values()), epsilon
        self.gradients, self.first, self.second = (
            Tensors({name: torch.zeros_like(tensor) for name, tensor in trained.items()}) for _ in range(3)
        )
        self._lists = [list(group.tensors.values()) for group in (self.gradients, self.first, self.second)]
        self._steps_taken = torch.zeros(len(trained), device=self._parameters[0].device)
        for parameter, gradient in zip(self._parameters, self._lists[0], strict=True):
            parameter.grad = gradient

    def differentiate(self, loss: Tensor, *, add: bool = False) -> Tensor:
        """Sets `gradients`, or adds to them, and returns their norm. No other network's are touched."""
        if not add:
            torch._foreach_zero_(self._lists[0])
        loss.backward(inputs=self._parameters)  # type: ignore[no-untyped-call]
        norms = torch.stack(torch._foreach_norm(self._lists[0], 2))
        if not norms.isfinite().all():  # the squares may have overflowed where the values have not
            norms = torch.stack(torch._foreach_norm(self._lists[0], 2, dtype=torch.float64))
        return torch.linalg.vector_norm(norms.double())  # type: ignore[no-any-return]

    def step(self, number: int, rate: float, gradient_scale: float = 1.0) -> None:
        """Steps count from 1."""
        with torch.no_grad():
            if gradient_scale != 1.0:
                torch._foreach_mul_(self._lists[0], gradient_scale)
            gradients, first, second = self._lists
            steps_taken = list(self._steps_taken.fill_(number - 1).unbind())
            decays = {"beta1": FIRST_DECAY, "beta2": SECOND_DECAY, "weight_decay": 0.0}
            options = {"lr": rate, "eps": self._epsilon, "amsgrad": False, "maximize": False, "fused": True}
            adam(self._parameters, gradients, first, second, [], steps_taken, **decays, **options)  # type: ignore[arg-type]

    def state_dict(self) -> State:
        return {"first_moments": self.first.arrays(), "second_moments": self.second.arrays()}

    def load_state_dict(self, state: State) -> None:
        self.first.load(state["first_moments"])
        self.second.load(state["second_moments"])
