"""Collects the nodes and constants of an ONNX graph."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rollick.base.errors import InputError
from rollick.base.version import __version__
from rollick.workflows.export.signature import BATCH, Port

# Far older than the newest, so that old runtimes read the file. torch's exporter writes nothing older.
OPSET, IR_VERSION = 18, 8
# A protocol buffer holds 2 GiB, and the nodes need a little of that.
MAX_WEIGHT_BYTES = 2 * 10**9

Value = str
"""The name of a tensor in the graph."""


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._numbers = itertools.count()
        self._bytes = 0

    def name(self, stem: str) -> Value:
        """A name that no other value has, and no input or output can have."""
        return f"_{next(self._numbers)}_{stem}"

    def constant(self, values: Any, stem: str = "constant") -> Value:
        array = np.asarray(values)
        name = self.name(stem)
        self.reserve(array.nbytes)
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def reserve(self, size_bytes: int) -> None:
        self._bytes += size_bytes
        if self._bytes > MAX_WEIGHT_BYTES:
            raise InputError(f"Cannot export this policy: one ONNX file holds {MAX_WEIGHT_BYTES:,} bytes of weights.")

    def adopt(self, constants: Sequence[onnx.TensorProto]) -> None:
        self.reserve(sum(constant.ByteSize() for constant in constants))
        self._constants += constants

    def several(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[Value]:
        """Adds a node with `count` outputs. An input that is not a Value becomes a constant."""
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        outputs = [self.name(operator) for _ in range(count)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        return self.several(1, operator, *inputs, **attributes)[0]

    def cast(self, value: Value, dtype: Any) -> Value:
        return self.add("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def shaped(self, value: Value, *shape: int) -> Value:
        """With this shape for each row."""
        return self.add("Reshape", value, np.array([0, *shape], np.int64))

    def columns(self, value: Value, start: int, stop: int) -> Value:
        return self.add("Slice", value, *np.array([[start], [stop], [1]], np.int64))

    def joined(self, values: Sequence[Value]) -> Value:
        return values[0] if len(values) == 1 else self.add("Concat", *values, axis=1)

    def split(self, value: Value, pieces: int) -> list[Value]:
        return self.several(pieces, "Split", value, axis=1, num_outputs=pieces)

    def output(self, value: Value, port: Port) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [port.name]))

    def model(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> onnx.ModelProto:
        ports = [[declared(port) for port in side] for side in (inputs, outputs)]
        return helper.make_model(
            helper.make_graph(self.nodes, "policy", ports[0], ports[1], self._constants),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="rollick",
            producer_version=__version__,
        )


def declared(port: Port) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(port.name, helper.np_dtype_to_tensor_dtype(port.dtype), [BATCH, *port.shape])
