"""Translates a spec into the plain MLPs that the kernels run, or says why it cannot."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Integers
from rollick.kernels.mlp_layout import ACTIVATIONS, ADD, DENSE, FORK, NORM, Branch, Operation
from rollick.networks.layers import CNN, RNN, Activation, Custom, Layer, LayerNorm, Linear, Residual
from rollick.networks.spec import ACTION, Block, NetworkSpec


class NeedsTorch(Exception):
    """Its text names what the kernels cannot run."""


class Place(NamedTuple):
    """Where a layer's weights or an output's values lie among the branches."""

    branch: int
    step: int
    outputs: slice


class Translation(NamedTuple):
    branches: list[Branch]
    layers: dict[str, Place]
    outputs: dict[str, Place]


def as_branches(spec: NetworkSpec) -> Translation:
    """Each output becomes a branch. Linear heads on the same block become one layer of one branch."""
    _check_layers(spec)
    blocks = {block.name: block for block in spec.blocks}
    result = Translation([], {}, {})
    uses = Counter[str]()
    for _, group in itertools.groupby((blocks[name] for name in spec.outputs), _trunk_of):
        heads = list(group)
        columns, chain = _trace(spec, blocks, heads[0])
        uses.update(block.name for block in [*chain, *heads[1:]])
        layers = [layer for block in chain for layer in block.layers]
        named_steps = list(_steps(layers, len(columns)))
        steps = [step for _, step in named_steps]
        _check_activations(steps)
        branch = len(result.branches)
        for index, (name, _) in enumerate(named_steps):
            if name:
                result.layers[name] = Place(branch, index, slice(None))
        width = 0
        for head in heads:
            place = Place(branch, len(steps) - 1, slice(width, width + spec.widths[head.name]))
            result.outputs[head.name] = place
            if isinstance(head.layers[-1], Linear):
                result.layers[head.layers[-1].name] = place
            width = place.outputs.stop
        steps[-1] = steps[-1]._replace(outputs=width)
        result.branches.append(Branch(columns, steps))
    if any(uses[block.name] != 1 for block in spec.blocks if block.layers):
        raise NeedsTorch("layers that are shared, as an encoder's are")
    return result


def _check_layers(spec: NetworkSpec) -> None:
    layers = [layer for layer, _ in spec.layers()]
    reasons = [layer.key for layer in layers if isinstance(layer, Custom)]
    reasons += ["net.recurrent" for layer in layers if isinstance(layer, RNN)]
    if spec.spaces.pixel_size:
        reasons.append("an image observation")
    reasons += ["a CNN" for layer in layers if isinstance(layer, CNN)]
    if spec.net.precision == "bf16":
        reasons.append("net.precision=bf16")
    reasons += ["an output without layers" for block in spec.blocks if block.name in spec.outputs and not block.layers]
    if reasons:
        raise NeedsTorch(reasons[0])


def _trunk_of(head: Block) -> object:
    """What is equal for the heads that can be joined."""
    is_linear = len(head.layers) == 1 and isinstance(head.layers[0], Linear)
    return head.inputs[0] if is_linear and len(head.inputs) == 1 and isinstance(head.inputs[0], str) else [head.name]


def _trace(spec: NetworkSpec, blocks: dict[str, Block], block: Block) -> tuple[Integers, list[Block]]:
    """The columns of [observation, action] that a block's result comes from, and the blocks with layers on the way."""
    columns = []
    chain: list[Block] = []
    inputs = spec.inputs_of(block)
    for source in inputs:
        if not isinstance(source, str):
            columns.append(np.arange(source.start, source.stop))
        elif source == ACTION:
            columns.append(spec.spaces.observation_size + np.arange(spec.widths[ACTION]))
        else:
            source_columns, chain = _trace(spec, blocks, blocks[source])
            columns.append(source_columns)
            if chain and len(inputs) > 1:
                raise NeedsTorch("layers whose results are concatenated, as those of encoders are")
    return np.concatenate(columns), [*chain, block] if block.layers else chain


def _steps(layers: Sequence[Layer], width: int) -> Iterator[tuple[str | None, Operation]]:
    """Each with the name of its weights. An activation is a part of the step before it."""
    for layer, following in itertools.pairwise([None, *layers, None]):
        activation = following.kind if isinstance(following, Activation) else "none"
        if activation not in ACTIVATIONS:
            raise NeedsTorch(f"net.activation={activation}")
        match layer:
            case Linear():
                width = layer.outputs
                yield layer.name, Operation(DENSE, width, activation)
            case LayerNorm():
                yield layer.name, Operation(NORM, width, activation)
            case Residual():
                yield None, Operation(FORK, width)
                yield from _steps(layer.layers, width)
                yield None, Operation(ADD, width, activation)
            case None | Activation():
                if activation != "none":
                    raise NeedsTorch("an activation that follows no layer with weights")
            case _:
                raise NeedsTorch(f"the layer {type(layer).__name__}")


def _check_activations(steps: list[Operation]) -> None:
    for step, following in itertools.pairwise([*steps, None]):
        if step and step.activation != "none" and (following is None or following.kind != DENSE):
            raise NeedsTorch("an activation that no Linear layer follows")
