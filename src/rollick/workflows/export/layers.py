"""Each layer of `networks/layers.py` as ONNX nodes."""

import math
from collections.abc import Sequence

import numpy as np

from rollick.base.arrays import NamedArrays
from rollick.kernels.norm import NORM_EPSILON
from rollick.networks import layers
from rollick.networks.layers import Layer
from rollick.workflows.export.graph import Graph, Value
from rollick.workflows.export.signature import Signature

_ACTIVATIONS = {
    "tanh": "Tanh",
    "relu": "Relu",
    "elu": "Elu",
    "selu": "Selu",
    "leaky_relu": "LeakyRelu",
    "sigmoid": "Sigmoid",
    "softplus": "Softplus",
}


class LayerWriter:
    def __init__(self, graph: Graph, weights: NamedArrays, signature: Signature) -> None:
        self._graph = graph
        self._weights = weights
        self._signature = signature

    def add_all(self, sequence: Sequence[Layer], value: Value) -> Value:
        for layer in sequence:
            value = self._add(layer, value)
        return value

    def _add(self, layer: Layer, value: Value) -> Value:
        graph = self._graph
        match layer:
            case layers.Linear():
                return self._linear(value, layer.name)
            case layers.Activation():
                return self._activate(value, layer.kind)
            case layers.LayerNorm():
                return graph.add("LayerNormalization", value, *self._stored(layer.name), epsilon=NORM_EPSILON)
            case layers.Residual():
                return graph.add("Add", value, self.add_all(layer.layers, value))
            case layers.Conv2d():
                stored = self._stored(layer.name)
                return graph.add("Conv", value, *stored, strides=[layer.stride] * 2, pads=[layer.padding] * 4)
            case layers.MaxPool():
                return graph.add("MaxPool", value, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
            case layers.CNN():
                return self._cnn(layer, value)
            case layers.RNN():
                return self._rnn(layer, value)
            case layers.Select(span=range(start=start, stop=stop)):
                return graph.columns(value, start, stop)
        raise TypeError(f"there are no ONNX nodes for {layer!r}")

    def _stored(self, name: str, suffix: str = "") -> list[Value]:
        """A layer's weight and bias."""
        names = f"{name}.weight{suffix}", f"{name}.bias{suffix}"
        return [self._graph.constant(self._weights[each], each) for each in names]

    def _linear(self, value: Value, name: str, suffix: str = "") -> Value:
        return self._graph.add("Gemm", value, *self._stored(name, suffix), transB=1)

    def _activate(self, value: Value, activation: str) -> Value:
        add = self._graph.add
        if activation == "swish":
            return add("Mul", value, add("Sigmoid", value))
        if activation == "gelu":
            doubled = add("Add", add("Erf", add("Mul", value, np.float32(math.sqrt(0.5)))), np.float32(1))
            return add("Mul", add("Mul", value, np.float32(0.5)), doubled)
        return value if activation == "none" else add(_ACTIVATIONS[activation], value)

    def _cnn(self, layer: layers.CNN, values: Value) -> Value:
        graph = self._graph
        frames, channels, height, width, channels_last = layer.grid
        if channels_last:
            values = graph.add("Transpose", graph.shaped(values, frames, height * width, channels), perm=[0, 1, 3, 2])
        picture = self.add_all(layer.layers, graph.shaped(values, frames * channels, height, width))
        return graph.shaped(graph.add("Transpose", picture, perm=[0, 2, 3, 1]), *layer.output_shape(()))

    def _rnn(self, layer: layers.RNN, features: Value) -> Value:
        """One step, with the gates in torch's order. The states are an input and an output of the model."""
        graph = self._graph
        add = graph.add
        ports = self._signature
        assert ports.state and ports.episode_start and ports.next_state
        state = add("Where", graph.shaped(ports.episode_start.name, 1), np.float32(0), ports.state.name)
        from_input = self._linear(features, layer.name, "_ih_l0")
        if layer.kind == "gru":
            inputs = graph.split(from_input, 3)
            hiddens = graph.split(self._linear(state, layer.name, "_hh_l0"), 3)
            reset, update = (add("Sigmoid", add("Add", inputs[gate], hiddens[gate])) for gate in range(2))
            candidate = add("Tanh", add("Add", inputs[2], add("Mul", reset, hiddens[2])))
            hidden = add("Add", candidate, add("Mul", update, add("Sub", state, candidate)))
            graph.output(hidden, ports.next_state)
            return hidden
        hidden, cell = graph.split(state, 2)
        gates = add("Add", from_input, self._linear(hidden, layer.name, "_hh_l0"))
        input_gate, forget_gate, candidate, output_gate = graph.split(gates, 4)
        added = add("Mul", add("Sigmoid", input_gate), add("Tanh", candidate))
        cell = add("Add", add("Mul", add("Sigmoid", forget_gate), cell), added)
        hidden = add("Mul", add("Sigmoid", output_gate), add("Tanh", cell))
        graph.output(graph.joined([hidden, cell]), ports.next_state)
        return hidden
