"""A policy as one ONNX model: all that `predict` computes for its likeliest actions, and nothing of the critic."""

from typing import NamedTuple

import numpy as np
import onnx

from rollick.data.nesting import Path
from rollick.networks.architecture import ACTOR_HEAD
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.q_policy import QPolicy
from rollick.policies.squashed import SquashedGaussian
from rollick.workflows.export.actions import add_actions
from rollick.workflows.export.graph import Graph, Value
from rollick.workflows.export.layers import Layers
from rollick.workflows.export.observations import add_observation
from rollick.workflows.export.signature import Signature

Exportable = ActorCritic | QPolicy | SquashedGaussian


class Built(NamedTuple):
    model: onnx.ModelProto
    scores: Value
    """The value inside it that the actions follow from."""


def build(policy: Exportable, signature: Signature) -> Built:
    graph, actions = Graph(), policy.spaces.actions
    parts = {
        part.path: add_observation(graph, policy, part, signature.observations[part.path].name)
        for part in policy.spaces.observations.parts
        if part.path in signature.observations
    }
    scores = _add_network(graph, policy, signature, parts)
    if isinstance(policy, QPolicy):
        # A dueling head adds the same to all choices of an element, so it changes no action.
        quantiles = policy.head.quantiles
        by_choice = graph.shaped(graph.columns(scores, 0, actions.choices * quantiles), actions.choices, quantiles)
        scores = graph.add("ReduceSum", by_choice, np.array([2], np.int64), keepdims=0)
    elif isinstance(policy, SquashedGaussian):
        scores = graph.add("Tanh", graph.columns(scores, 0, actions.box_size))
    add_actions(graph, scores, actions, signature)
    return Built(graph.model(signature.inputs, signature.outputs), scores)


def _names(policy: Exportable) -> tuple[str, str, str]:
    """What the weights of the acting encoders, tower and head are stored under."""
    net, tower = policy.architecture.net, policy.architecture.towers[0]
    if isinstance(policy, ActorCritic):
        return "encoder" if net.shared or net.shared_encoder else f"{tower}.encoder", tower, ACTOR_HEAD
    tower = "q" if isinstance(policy, QPolicy) else "actor"
    return f"{tower}.encoder", tower, f"{tower}.head"


def _add_network(graph: Graph, policy: Exportable, signature: Signature, parts: dict[Path, Value]) -> Value:
    architecture, net = policy.architecture, policy.architecture.net
    if net.module:
        return _add_own_module(graph, policy, 0, parts)
    layers, (encoders, tower, head), encoded = Layers(graph, policy.parameters), _names(policy), list[Value]()
    for index, plan in enumerate(architecture.encoders):
        if plan.critic_only:
            continue
        if plan.kind == "custom":
            features = _add_own_module(
                graph, policy, len(encoded), {part.path: parts[part.path] for part in plan.parts}
            )
        else:
            features = graph.joined([parts[part.path] for part in plan.parts])
            features = layers.picture(features, f"{encoders}.{index}.body", plan) if plan.grid else features
        encoded.append(layers.dense(features, f"{encoders}.{index}.dense", len(plan.hidden), plan.activation))
    features = graph.joined(encoded)
    if signature.state and signature.episode_start and signature.next_state:
        given = signature.state.name, signature.episode_start.name
        features, state = layers.memory(features, f"{tower}.memory", net.recurrent, *given)
        graph.output(state, signature.next_state)
    return layers.linear(layers.dense(features, tower, len(net.hidden), net.activation), head)


def _add_own_module(graph: Graph, policy: Exportable, place: int, parts: dict[Path, Value]) -> Value:
    from rollick.workflows.export.own_modules import add_own_module  # only these need torch

    return add_own_module(graph, policy, place, parts)
