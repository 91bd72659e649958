"""Rollick's own layers as ONNX nodes, from the weights by the names that docs/reference/networks.md gives them."""

import math

import numpy as np

from rollick.base.arrays import NamedArrays
from rollick.networks.encoders import IMPALA_CHANNELS, EncoderPlan
from rollick.workflows.export.graph import Graph, Value

_ACTIVATIONS = {
    "tanh": "Tanh",
    "relu": "Relu",
    "elu": "Elu",
    "selu": "Selu",
    "leaky_relu": "LeakyRelu",
    "sigmoid": "Sigmoid",
    "softplus": "Softplus",
}
_CONVOLUTIONS_A_STAGE = 5


class Layers:
    def __init__(self, graph: Graph, weights: NamedArrays) -> None:
        self._graph, self._weights = graph, weights

    def _stored(self, *names: str) -> list[Value]:
        return [self._graph.constant(self._weights[name], name) for name in names]

    def _activate(self, value: Value, activation: str) -> Value:
        add = self._graph.add
        if activation == "swish":
            return add("Mul", value, add("Sigmoid", value))
        if activation == "gelu":
            doubled = add("Add", add("Erf", add("Mul", value, np.float32(math.sqrt(0.5)))), np.float32(1))
            return add("Mul", add("Mul", value, np.float32(0.5)), doubled)
        return value if activation == "none" else add(_ACTIVATIONS[activation], value)

    def linear(self, value: Value, name: str, suffix: str = "") -> Value:
        weight_and_bias = self._stored(f"{name}.weight{suffix}", f"{name}.bias{suffix}")
        return self._graph.add("Gemm", value, *weight_and_bias, transB=1)

    def dense(self, value: Value, name: str, count: int, activation: str) -> Value:
        for index in range(count):
            value = self._activate(self.linear(value, f"{name}.{index}"), activation)
        return value

    def picture(self, values: Value, name: str, plan: EncoderPlan) -> Value:
        """A CNN over one part's columns. Its features are ordered by row, column and filter."""
        graph, shapes = self._graph, plan.shapes()
        assert plan.grid is not None
        frames, channels, height, width, channels_last = plan.grid
        if channels_last:
            values = graph.add("Transpose", graph.shaped(values, frames, height * width, channels), perm=[0, 1, 3, 2])
        picture = graph.shaped(values, *shapes[0])
        if plan.kind == "impala":
            picture = self._impala(picture, name, plan.activation)
        for index, layer in enumerate(plan.convolutions):
            picture = self._activate(self._convolve(picture, name, index, layer.stride, layer.padding), plan.activation)
        return graph.shaped(graph.add("Transpose", picture, perm=[0, 2, 3, 1]), math.prod(shapes[-1]))

    def _convolve(self, picture: Value, name: str, index: int, stride: int = 1, padding: int = 1) -> Value:
        stored = self._stored(f"{name}.conv.{index}.weight", f"{name}.conv.{index}.bias")
        return self._graph.add("Conv", picture, *stored, strides=[stride] * 2, pads=[padding] * 4)

    def _impala(self, picture: Value, name: str, activation: str) -> Value:
        for start in range(0, _CONVOLUTIONS_A_STAGE * len(IMPALA_CHANNELS), _CONVOLUTIONS_A_STAGE):
            picture = self._convolve(picture, name, start)
            picture = self._graph.add("MaxPool", picture, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
            for inner in (start + 1, start + 3):
                branch = self._convolve(self._activate(picture, activation), name, inner)
                branch = self._convolve(self._activate(branch, activation), name, inner + 1)
                picture = self._graph.add("Add", picture, branch)
        return self._activate(picture, activation)

    def memory(self, features: Value, name: str, kind: str, state: Value, first: Value) -> tuple[Value, Value]:
        """One step, with the gates in torch's order: the outputs and the next state."""
        graph, add = self._graph, self._graph.add
        state = add("Where", graph.shaped(first, 1), np.float32(0), state)
        new = self.linear(features, name, "_ih_l0")
        if kind == "gru":
            news, olds = graph.split(new, 3), graph.split(self.linear(state, name, "_hh_l0"), 3)
            reset, keep = (add("Sigmoid", add("Add", news[gate], olds[gate])) for gate in range(2))
            candidate = add("Tanh", add("Add", news[2], add("Mul", reset, olds[2])))
            hidden = add("Add", candidate, add("Mul", keep, add("Sub", state, candidate)))
            return hidden, hidden
        hidden, cell = graph.split(state, 2)
        admit, keep, candidate, show = graph.split(add("Add", new, self.linear(hidden, name, "_hh_l0")), 4)
        admitted = add("Mul", add("Sigmoid", admit), add("Tanh", candidate))
        cell = add("Add", add("Mul", add("Sigmoid", keep), cell), admitted)
        hidden = add("Mul", add("Sigmoid", show), add("Tanh", cell))
        return hidden, graph.joined([hidden, cell])
