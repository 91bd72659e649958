"""The end of the graph: scores become actions that are ready for `env.step`."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import Integers
from rollick.data import nesting
from rollick.data.actions import ActionRange, Actions
from rollick.workflows.export.graph import Graph, Value
from rollick.workflows.export.signature import Port, Signature


class ActionPart(NamedTuple):
    """One array of the action."""

    port: Port
    space: Any
    span: slice
    """Its place among the Box values if it is a Box, and else among the discrete elements."""

    @property
    def is_box(self) -> bool:
        return isinstance(self.space, gym.Box)

    @property
    def start(self) -> Integers:
        """What choice 0 of each discrete element stands for."""
        return np.ravel(getattr(self.space, "start", 0)).astype(np.int64)


def action_parts(actions: Actions, signature: Signature) -> Iterator[ActionPart]:
    ends = {False: 0, True: 0}
    for path, leaf in nesting.leaves(actions.space, "action"):
        if size := math.prod(leaf.shape):
            is_box = isinstance(leaf, gym.Box)
            yield ActionPart(signature.actions[path], leaf, slice(ends[is_box], ends[is_box] + size))
            ends[is_box] += size


def add_actions(graph: Graph, scores: Value, actions: Actions, signature: Signature) -> None:
    """`scores` has a number for each choice, and then each Box value in units in which its bounds are -1 and 1."""
    for part in action_parts(actions, signature):
        if part.is_box:
            values = graph.columns(scores, actions.choices + part.span.start, actions.choices + part.span.stop)
            action = _scaled(graph, values, part, actions.range())
        else:
            edges = actions.edges[part.span.start : part.span.stop + 1]
            logits = graph.columns(scores, edges[0], edges[-1])
            if signature.mask:
                allowed = graph.columns(signature.mask.name, edges[0], edges[-1])
                logits = graph.add("Where", allowed, logits, np.float32(-np.inf))
            action = _chosen(graph, logits, edges - edges[0])
            action = graph.add("Add", action, part.start) if part.start.any() else action
        graph.output(graph.cast(graph.shaped(action, *part.port.shape), part.port.dtype), part.port)


def _chosen(graph: Graph, scores: Value, edges: Integers) -> Value:
    """The best choice of each element. Of equals, the first."""
    counts = np.diff(edges)
    if (counts == counts[0]).all():
        by_element = graph.shaped(scores, len(counts), counts[0])
    else:  # shorter elements are padded with their last choice again, which thus never wins there
        places = edges[:-1, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
        by_element = graph.add("Gather", scores, places, axis=1)
    return graph.add("ArgMax", by_element, axis=2, keepdims=0)


def _scaled(graph: Graph, samples: Value, part: ActionPart, limits: ActionRange) -> Value:
    def clipped(value: Value, low: Any, high: Any) -> Value:
        return graph.add("Min", graph.add("Max", value, low), high)

    centre, radius, low, high = (each[part.span] for each in (limits.centre, limits.radius, limits.low, limits.high))
    values = clipped(graph.add("Add", graph.add("Mul", samples, radius), centre), low, high)
    dtype = part.port.dtype
    low, high = np.ravel(part.space.low), np.ravel(part.space.high)
    if dtype == np.float32:
        # A bound from 1e9 on does not scale an action, but still holds.
        return clipped(values, low, high)
    # In float64, since rounding to float32 may have moved the bounds.
    low, high = low.astype(np.float64), high.astype(np.float64)
    if dtype.kind == "f":
        low, high = np.maximum(low, np.finfo(dtype).min), np.minimum(high, np.finfo(dtype).max)
    else:
        values = graph.add("Round", values)
        if dtype.itemsize == 8:  # the largest integers round up as floats, and would then overflow
            high = np.minimum(high, math.nextafter(np.iinfo(dtype).max + 1, 0))
    return clipped(graph.cast(values, np.float64), low, high)
