"""A user's own torch module as ONNX nodes, by torch's exporter."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any

import numpy as np
import onnx
from onnx import helper

from rollick.base.errors import InputError, require_extra
from rollick.data.nesting import Path
from rollick.data.observations import Part
from rollick.networks.layers import Custom
from rollick.networks.network import Network
from rollick.networks.spec import Block
from rollick.networks.torch.custom import PROBE_ROWS, UserModule, shaped
from rollick.networks.torch.network import TorchNetwork
from rollick.networks.torch.setup import Tensor, nn, torch
from rollick.workflows.export.graph import OPSET, Graph, Value


class _Caller(nn.Module):
    """Takes each part's columns, and gives the one result that the actor needs."""

    def __init__(self, module: UserModule, parts: Sequence[Part], is_whole: bool) -> None:
        super().__init__()
        self.module = module
        self._parts = parts
        self._is_whole = is_whole

    def forward(self, columns: dict[int, Tensor]) -> Any:
        no_values = next(iter(columns.values()))[:, :0]  # such an array is no input
        tensors = {part.path: shaped(columns.get(place, no_values), part) for place, part in enumerate(self._parts)}
        result = self.module.call(tensors.__getitem__)
        return (result[0] if self._is_whole else result).float()


def add_user_module(graph: Graph, network: Network, block: Block, values: dict[Path, Value]) -> Value:
    """The result of the module that a block starts with. Of a `net.module`, that is its outputs."""
    require_extra("onnxscript", "export", "Exporting a module of your own")
    assert isinstance(network, TorchNetwork)
    layer = block.layers[0]
    module = network.blocks[block.name].user_module
    assert module and isinstance(layer, Custom)
    label = f"{layer.key} ({layer.config.id})"
    parts = [part for part in block.inputs if not isinstance(part, str)]
    widths = {place: part.stop - part.start for place, part in enumerate(parts) if part.path in values}
    try:
        model, is_batched = _convert(_Caller(module, parts, layer.outputs is not None), widths)
    except Exception as error:  # the exporter's errors have no common class
        raise InputError(
            f"Cannot export {label}: torch cannot turn it into ONNX. A module must stay within torch's operators, "
            f"and must not branch on a tensor's values (torch.where can). torch says: {_cause(error)}"
        ) from error
    if model.functions or any(node.domain for body in _graphs(model.graph) for node in body.node):
        raise InputError(f"Cannot export {label}: it needs operators that standard ONNX does not have.")
    _make_private(model.graph, graph.name("module") + ".")
    graph.adopt(model.graph.initializer)
    inputs = [values[parts[place].path] for place in widths]
    return (_inlined if is_batched else _row_by_row)(graph, model.graph, inputs)


def _convert(caller: _Caller, widths: dict[int, int]) -> tuple[onnx.ModelProto, bool]:
    """The model, and whether it takes any number of rows. If not, it takes one.

    Unlike tracing, torch.export fails rather than record one path through code that has several.
    """

    def captured(rows: int, shapes: Any) -> Any:
        example = {place: torch.zeros(rows, width) for place, width in widths.items()}
        return torch.export.export(caller, (example,), dynamic_shapes=shapes, strict=False)

    with _quietly(), torch.no_grad():
        try:
            batch = torch.export.Dim("batch")
            program = captured(PROBE_ROWS, ({place: {0: batch} for place in widths},))
            is_batched = True
        except Exception:  # as little as len(observation) fixes the number of rows
            program = captured(1, None)
            is_batched = False
        converted = torch.onnx.export(program, opset_version=OPSET, dynamo=True, verbose=False)
    assert converted is not None
    return converted.model_proto, is_batched


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter logs, warns and prints whole graphs, also for an attempt that a second one makes good."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """It, and the branches and loop bodies within."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _make_private(graph: onnx.GraphProto, prefix: str) -> None:
    """Prefixes all names, and drops the exporter's notes: those hold stack traces, with the user's paths."""
    for body in _graphs(graph):
        del body.value_info[:]
        named: list[Any] = [body, *body.node, *body.input, *body.output, *body.initializer]
        for item in named:
            item.name = item.name and prefix + item.name
            item.ClearField("doc_string")
            item.ClearField("metadata_props")
        for node in body.node:
            for names in (node.input, node.output):
                names[:] = [name and prefix + name for name in names]


def _inlined(graph: Graph, module: onnx.GraphProto, inputs: list[Value]) -> Value:
    links = zip(inputs, module.input, strict=True)
    graph.nodes += [*(helper.make_node("Identity", [value], [port.name]) for value, port in links), *module.node]
    return str(module.output[0].name)


def _row_by_row(graph: Graph, module: onnx.GraphProto, inputs: list[Value]) -> Value:
    """A loop over the batch, which gives the module one row at a time."""
    body = helper.make_graph(module.node, graph.name("row"), module.input, module.output)
    axis = np.array([1], np.int64)
    rows = [graph.add("Unsqueeze", value, axis) for value in inputs]
    return graph.add("Squeeze", graph.add("Scan", *rows, body=body, num_scan_inputs=len(rows)), axis)
