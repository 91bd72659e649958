"""A network on Rollick's own kernels."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from rollick.base.arrays import Floats, NamedArrays
from rollick.base.device import Device
from rollick.base.errors import count_of
from rollick.data.spaces import Inputs
from rollick.kernels import adam, passes, simd
from rollick.kernels.compiler import bind
from rollick.kernels.mlp_layout import BLOCK_ROWS, Mlp, build_mlp, steps_of, weight_and_bias
from rollick.kernels.thread_pool import ThreadPool
from rollick.networks.compiled.branches import Place, as_branches
from rollick.networks.network import Network
from rollick.networks.spec import ACTION, LOG_STD, NetworkSpec

_MATRIX = np.zeros((2, 2), np.float32)
_VECTOR = np.zeros(2, np.float32)
_KEEP_NOTHING = {width: np.zeros((0, 0, 0, width), np.float32) for width in (BLOCK_ROWS, BLOCK_ROWS // 2)}


class Passes:
    """The forward and backward pass for some of a network's outputs."""

    def __init__(self, mlp: Mlp, places: list[Place]) -> None:
        self._mlp = mlp
        by_branch: dict[int, list[int]] = {}
        self.width = 0
        for place in places:
            row = by_branch.setdefault(place.branch, [place.branch, place.outputs.start, 0, self.width])
            row[passes.COUNT] += place.outputs.stop - place.outputs.start
            self.width += place.outputs.stop - place.outputs.start
        self._selection = np.array(list(by_branch.values()), np.int64)
        self._kept = _KEEP_NOTHING[BLOCK_ROWS]
        self._forward = bind(passes.forward, mlp, self._selection, like=(self._kept, _MATRIX, _MATRIX))
        self._capacity = 0
        self._awaited: tuple[int, ...] | None = None
        """The shape of the results whose activations are kept."""

    def reserve(self, rows: int) -> None:
        """Makes room for backward passes over so many rows."""
        if rows > self._capacity:
            self._capacity = rows
            self._kept = passes.build_activations(self._mlp, self._selection, rows)
            self._panels = passes.build_panels(self._mlp, self._selection, rows)
            like = (self._panels, _MATRIX, _VECTOR)
            self._backward = bind(passes.backward, self._mlp, self._selection, self._kept, like=like)
            self._add_input_gradient: Callable[..., None] | None = None

    def infer(self, inputs: Floats, *, split: bool) -> Floats:
        """With `split`, even a few rows are shared among the threads. That pays in the midst of an update."""
        results = np.empty((len(inputs), self.width), np.float32)
        width = passes.block_width(self._mlp, self._selection, len(inputs)) if split else BLOCK_ROWS
        self._forward(_KEEP_NOTHING[width], inputs, results)
        return results

    def forward(self, inputs: Floats) -> Floats:
        """One backward pass may follow."""
        self.reserve(len(inputs))
        results = np.empty((len(inputs), self.width), np.float32)
        self._forward(self._kept, inputs, results)
        self._awaited = results.shape
        return results

    def _checked(self, gradient: Floats) -> Floats:
        if self._awaited is None:
            raise ValueError("each backward pass needs a forward pass of its own")
        if np.shape(gradient) != self._awaited:
            raise ValueError(f"a derivative has the shape {np.shape(gradient)}, but the outputs have {self._awaited}")
        self._awaited = None
        return np.ascontiguousarray(gradient, np.float32)

    def backward(self, output_gradient: Floats, gradients: Floats) -> float:
        """Fills a flat buffer with the weights' gradients, and returns the sum of their squares."""
        squares: float = self._backward(self._panels, self._checked(output_gradient), gradients)
        return squares

    def input_gradient(self, output_gradient: Floats, columns: range) -> Floats:
        if not self._add_input_gradient:  # only a critic inside an actor's loss needs it, so it is compiled here
            fixed = self._mlp, self._selection, self._kept
            self._add_input_gradient = bind(passes.add_input_gradient, *fixed, like=(0, _MATRIX))
        self._backward(passes.NO_PANELS, self._checked(output_gradient), _VECTOR)
        result = np.zeros((len(output_gradient), len(columns)), np.float32)
        self._add_input_gradient(columns.start, result)
        return result


class CompiledNetwork(Network):
    """Its weights are views of one flat buffer, which starts with `log_std`."""

    backend = "compiled"

    def __init__(self, spec: NetworkSpec, threads: ThreadPool, minibatch: int) -> None:
        self.spec = spec
        self.device = Device("cpu", threads.size, "float32")
        self._threads = threads
        self._minibatch = minibatch
        branches, self._places, self.output_places = as_branches(spec)
        self.mlp = build_mlp(branches, len(spec.log_std or ()), threads)
        self.log_std = self.mlp.parameters[: len(spec.log_std or ())]
        self.passes: dict[str | None, Passes] = {None: Passes(self.mlp, list(self.output_places.values()))}
        for name, place in self.output_places.items():
            self.passes[name] = Passes(self.mlp, [place])
        size = spec.spaces.observation_size
        takes_action = any(ACTION in block.inputs for block in spec.blocks)
        self._action_columns = range(size, size + spec.widths[ACTION] * takes_action)
        self._row_shape = (self._action_columns.stop,)

    @cached_property
    def arrays(self) -> NamedArrays:
        return self.views(self.mlp.parameters)

    def views(self, flat: Floats) -> NamedArrays:
        """Named views of any buffer that is laid out as the weights are."""
        named = {LOG_STD: flat[: len(self.log_std)]} if len(self.log_std) else {}
        steps = [steps_of(self.mlp, branch) for branch in range(len(self.mlp.steps))]
        for name, place in self._places.items():
            weight, bias = weight_and_bias(steps[place.branch][place.step], flat)
            named[f"{name}.weight"] = weight[place.outputs]
            named[f"{name}.bias"] = bias[place.outputs]
        return named

    def input_rows(self, inputs: Inputs, action: Floats | None) -> Floats:
        """The kernels check no bounds, so the shape is checked here."""
        rows = inputs.observation if action is None else np.concatenate([inputs.observation, action], axis=1)
        if rows.shape[1:] != self._row_shape:
            raise ValueError(f"the observation and any action have shape {rows.shape}, not [row, {self._row_shape[0]}]")
        return np.ascontiguousarray(rows, np.float32)

    def __call__(self, inputs: Inputs, action: Floats | None = None, output: str | None = None) -> Floats:
        return self.passes[output].infer(self.input_rows(inputs, action), split=True)

    def infer(self, inputs: Inputs, action: Floats | None = None, output: str | None = None) -> Floats:
        return self.passes[output].infer(self.input_rows(inputs, action), split=False)

    def vjp(
        self, inputs: Inputs, action: Floats, output: str | None = None
    ) -> tuple[Floats, Callable[[Floats], Floats]]:
        """For the derivative of an actor's loss: a critic's outputs, and a function to call once, straight away.

        The function turns a gradient by those outputs into the gradient by the action.
        """
        chosen = self.passes[output]
        outputs = chosen.forward(self.input_rows(inputs, action))
        return outputs, lambda gradient: chosen.input_gradient(gradient, self._action_columns)

    def prepare_backward(self, output: str | None) -> None:
        """So that compiling is part of the start, and not of the run's time."""
        self.spec.output_names(output)
        self.passes[output].reserve(self._minibatch)

    def copy(self) -> Self:
        twin = type(self)(self.spec, self._threads, self._minibatch)
        twin.polyak_update(self, 0.5)  # this only compiles the kernel
        twin.polyak_update(self, 1.0)
        return twin

    def polyak_update(self, source: Self, tau: float) -> None:
        if source.mlp.parameters.shape != self.mlp.parameters.shape:
            raise ValueError("a target network must be a copy of its source")
        if tau == 1:
            self.mlp.parameters[:] = source.mlp.parameters
        else:
            adam.polyak_update(self.mlp.board, self.mlp.parameters, source.mlp.parameters, float(tau))

    def describe_backend(self) -> str:
        threads = count_of(self.device.threads, "thread")
        return f"Rollick's kernels, {simd.chosen_width()} vectors, {threads}"

    def close(self) -> None:
        self._threads.close()
