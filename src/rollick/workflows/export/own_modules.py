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
from rollick.data import nesting
from rollick.data.nesting import Path
from rollick.data.observations import Part
from rollick.networks.torch.encoders import PROBE_ROWS, Custom
from rollick.networks.torch.network import OnTorch
from rollick.networks.torch.setup import Tensor, nn, torch
from rollick.policies.standard import StandardPolicy
from rollick.workflows.export.graph import OPSET, Graph, Value


class _Caller(nn.Module):
    """Takes each part's columns, and gives the one result that the actor needs."""

    def __init__(self, custom: Custom, parts: Sequence[Part], is_whole: bool) -> None:
        super().__init__()
        self.custom, self._parts, self._is_whole = custom, parts, is_whole

    def forward(self, columns: dict[int, Tensor]) -> Any:
        any_part, tensors = next(iter(columns.values())), {}
        for place, part in enumerate(self._parts):
            flat = columns.get(place, any_part[:, :0])  # an array of no values is no input
            shape = part.space.shape if nesting.choices_of(part.space) is None else (part.stop - part.start,)
            tensors[part.path] = flat.reshape(flat.shape[0], *shape).clone()
        result = self.custom.call(tensors.__getitem__)
        return (result[0] if self._is_whole else result).float()


def add_own_module(graph: Graph, policy: StandardPolicy, place: int, values: dict[Path, Value]) -> Value:
    """The result of `net.module`, or of the actor's encoder at `place`, for the columns of its parts."""
    require_extra("onnxscript", "export", "Exporting a module of your own")
    network, architecture = policy.modules[0], policy.architecture
    assert isinstance(network, OnTorch)
    if whole := architecture.net.module:
        parts, label = tuple(policy.spaces.observations.parts), f"net.module ({whole.id})"
    else:
        plan = [plan for plan in architecture.encoders if not plan.critic_only][place]
        parts, label = plan.parts, f"{plan.key} ({plan.config.id})"
    widths = {place: part.stop - part.start for place, part in enumerate(parts) if part.path in values}
    try:
        model, is_batched = _convert(_Caller(network.bodies()[place], parts, whole is not None), widths)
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
            program, is_batched = captured(PROBE_ROWS, ({place: {0: batch} for place in widths},)), True
        except Exception:  # as little as len(observation) fixes the number of rows
            program, is_batched = captured(1, None), False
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
    graph.nodes += [*(helper.make_node("Identity", [value], [own.name]) for value, own in links), *module.node]
    return str(module.output[0].name)


def _row_by_row(graph: Graph, module: onnx.GraphProto, inputs: list[Value]) -> Value:
    """A loop over the batch, which gives the module one row at a time."""
    body = helper.make_graph(module.node, graph.name("row"), module.input, module.output)
    axis = np.array([1], np.int64)
    rows = [graph.add("Unsqueeze", value, axis) for value in inputs]
    return graph.add("Squeeze", graph.add("Scan", *rows, body=body, num_scan_inputs=len(rows)), axis)
