"""A compiled network's passes over a minibatch of a fixed size: forward, backward, and Adam's step."""

import math

import numpy as np

from rollick.base.arrays import Floats, NamedArrays, State, aligned_zeros
from rollick.kernels import passes
from rollick.kernels.compiler import bind
from rollick.networks.compiled.network import OnKernels
from rollick.networks.network import copy_into

_MATRIX = np.zeros((2, 2), np.float32)


class Forward:
    """With `towers`, it runs only the first so many."""

    def __init__(self, module: OnKernels, rows: int, towers: int | None = None) -> None:
        self._net = net = module.mlp._replace(layers=module.mlp.layers[:towers], columns=module.mlp.columns[:towers])
        self._tape = passes.build_tape(net, rows)
        self._shape, self._least_inputs = (rows, int(self._tape.edges[-1])), int(net.columns.max()) + 1
        self._forward = bind(passes.forward, net, self._tape, like=(True, _MATRIX, _MATRIX))

    def infer(self, inputs: Floats) -> Floats:
        """Takes [row, input], and gives [row, output], with the towers' outputs side by side."""
        return self._run(inputs, keep=False)

    def _run(self, inputs: Floats, *, keep: bool) -> Floats:
        if inputs.ndim != 2 or len(inputs) != self._shape[0] or inputs.shape[1] < self._least_inputs:
            raise ValueError(f"inputs of shape {inputs.shape} do not fit the network and its minibatch")
        results = np.empty(self._shape, np.float32)
        self._forward(keep, np.ascontiguousarray(inputs, np.float32), results)
        return results


class Differentiable(Forward):
    def __init__(self, module: OnKernels, rows: int, towers: int | None = None) -> None:
        super().__init__(module, rows, towers)
        self._ledger, self._no_inputs = passes.build_ledger(self._net, rows), np.zeros((1, 1, 0), np.float32)
        self.flat_gradients = self._ledger.gradients
        self._backward = bind(passes.backward, self._net, self._tape, self._ledger, like=(_MATRIX, self._no_inputs))

    def forward(self, inputs: Floats) -> Floats:
        """As `infer`. It may be followed by one `backward` or one `slopes_of_last_inputs`."""
        return self._run(inputs, keep=True)

    def _checked(self, slopes: Floats) -> Floats:
        if slopes.shape != self._shape:
            raise ValueError(f"slopes have shape {slopes.shape}, not {self._shape}")
        return np.ascontiguousarray(slopes, np.float32)

    def backward(self, slopes: Floats, log_std_slopes: Floats | None = None) -> float:
        """Sets the gradients from the loss's gradient by the outputs, and returns their norm."""
        squares = self._backward(self._checked(slopes), self._no_inputs)
        if log_std_slopes is not None:
            self.flat_gradients[: len(log_std_slopes)] = log_std_slopes
            squares += np.square(log_std_slopes, dtype=np.float64).sum()
        return math.sqrt(squares)

    def slopes_of_last_inputs(self, slopes: Floats, count: int) -> Floats:
        """The loss's gradient by the last `count` inputs, [row, input]."""
        by_tower = np.empty((len(self._net.layers), len(slopes), count), np.float32)
        self._backward(self._checked(slopes), by_tower)
        return by_tower.sum(axis=0)  # type: ignore[no-any-return]


class Trainable(Differentiable):
    """Its `step` and its state are those of the torch backend's Adam."""

    def __init__(self, module: OnKernels, rows: int, epsilon: float, towers: int | None = None) -> None:
        super().__init__(module, rows, towers)
        first, second = aligned_zeros((2, len(self.flat_gradients)))
        self.gradients: NamedArrays = module.views(self.flat_gradients)
        self._moments = {"first_moments": module.views(first), "second_moments": module.views(second)}
        buffers = module.mlp.parameters, self.flat_gradients, first, second
        self._step = bind(passes.step, module.mlp.board, self._ledger.slices, buffers, epsilon, like=(1, 1.0, 1.0))

    def step(self, number: int, rate: float, gradient_scale: float = 1.0) -> None:
        self._step(number, rate, gradient_scale)

    def state_dict(self) -> State:
        return self._moments

    def load_state_dict(self, state: State) -> None:
        for name, arrays in self._moments.items():
            copy_into(arrays, state[name])
