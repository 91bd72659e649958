"""A policy as one ONNX model: all that `predict` computes for its likeliest actions, and nothing of the critic."""

from typing import NamedTuple

import numpy as np
import onnx

from rollick.data import nesting
from rollick.data.nesting import Path
from rollick.data.observations import Part
from rollick.networks.layers import Custom
from rollick.networks.network import Network
from rollick.policies.moments import CLIP
from rollick.policies.q_policy import QPolicy
from rollick.policies.squashed import TanhPolicy
from rollick.policies.standard import StandardPolicy
from rollick.workflows.export.actions import add_actions
from rollick.workflows.export.graph import Graph, Value
from rollick.workflows.export.layers import LayerWriter
from rollick.workflows.export.signature import Signature


class Built(NamedTuple):
    model: onnx.ModelProto
    scores: Value
    """The value inside it that the actions follow from."""


def build(policy: StandardPolicy, signature: Signature) -> Built:
    graph = Graph()
    actions = policy.spaces.actions
    parts = {
        part.path: _add_observation(graph, policy, part, signature.observations[part.path].name)
        for part in policy.spaces.observations.parts
        if part.path in signature.observations
    }
    scores = _add_network(graph, policy.networks[0], signature, parts)
    if isinstance(policy, QPolicy):
        # A dueling head adds the same to all choices of an element, so it changes no action.
        quantiles = policy.head.quantiles
        by_choice = graph.shaped(graph.columns(scores, 0, actions.choices * quantiles), actions.choices, quantiles)
        scores = graph.add("ReduceSum", by_choice, np.array([2], np.int64), keepdims=0)
    elif isinstance(policy, TanhPolicy):
        scores = graph.add("Tanh", graph.columns(scores, 0, actions.box_size))
    add_actions(graph, scores, actions, signature)
    return Built(graph.model(signature.inputs, signature.outputs), scores)


def _add_observation(graph: Graph, policy: StandardPolicy, part: Part, given: Value) -> Value:
    """An array of a raw observation as floats [row, column]: pixels from 0 to 1, and all else standardised."""
    choices = nesting.choices_of(part.space)
    values = graph.shaped(given, part.stop - part.start if choices is None else len(choices))
    if part.is_image:
        return graph.add("Div", graph.cast(values, np.float32), np.float32(255))
    if choices is not None:
        starts = np.ravel(part.space.start).tolist()
        meanings = [start + np.arange(count, dtype=np.int64) for start, count in zip(starts, choices, strict=True)]
        if len(choices) > 1:
            values = graph.add("Gather", values, np.repeat(np.arange(len(choices), dtype=np.int64), choices), axis=1)
        values = graph.cast(graph.add("Equal", values, np.concatenate(meanings)), np.float32)
    if not policy.observation_normaliser.fitted or part.start in policy.raw_columns:
        return values
    mean, deviation = (each[part.start : part.stop] for each in policy.observation_normaliser.shift_and_scale())
    # The mean is stored in float64, which many runtimes lack. Rounding it would shift a value that hardly varies
    # by many deviations, so what the rounding lost is subtracted too.
    rounded = mean.astype(np.float32)
    values = graph.add("Sub", graph.add("Sub", values, rounded), (mean - rounded).astype(np.float32))
    values = graph.add("Mul", values, (1 / deviation).astype(np.float32))
    return graph.add("Clip", values, np.float32(-CLIP), np.float32(CLIP))


def _add_network(graph: Graph, network: Network, signature: Signature, parts: dict[Path, Value]) -> Value:
    """The blocks that the first output needs."""
    spec = network.spec
    writer = LayerWriter(graph, network.parameters, signature)
    results: dict[str, Value] = {}
    for block in spec.blocks_for(spec.outputs[:1]):
        if block.layers and isinstance(block.layers[0], Custom):
            from rollick.workflows.export.user_modules import add_user_module  # only these need torch

            results[block.name] = writer.add_all(block.layers[1:], add_user_module(graph, network, block, parts))
        else:
            inputs = [results[each] if isinstance(each, str) else parts[each.path] for each in spec.inputs_of(block)]
            results[block.name] = writer.add_all(block.layers, graph.joined(inputs))
    return results[spec.outputs[0]]
