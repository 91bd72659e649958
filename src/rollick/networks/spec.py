"""The description of a network: blocks of layers, and what each block takes."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from rollick.base.errors import InputError
from rollick.data.observations import Part
from rollick.data.spaces import Spaces
from rollick.networks.config import NetConfig
from rollick.networks.layers import Layer, Shape, shape_after, with_shapes

OBSERVATION, ACTION = "observation", "action"
LOG_STD = "log_std"


class Block(NamedTuple):
    name: str
    inputs: Sequence[str | Part]
    """They are concatenated. Each is "observation", a part of that, "action", or the name of an earlier block."""
    layers: Sequence[Layer] = ()


class Cost(NamedTuple):
    parameters: int
    activations: int
    """Floats for each row."""
    multiplications: int
    """For each row, on the way forward."""


@dataclass(frozen=True)
class NetworkSpec:
    """First weights are drawn in the order of the blocks, so that order is part of what a seed means."""

    spaces: Spaces
    blocks: Sequence[Block]
    outputs: Sequence[str]
    """The blocks whose results the network returns, side by side."""
    net: NetConfig = field(default_factory=NetConfig)
    """Only its `init`, `precision` and `backend` matter to the network."""
    log_std: Sequence[float] | None = None
    """The first values of a learned vector that belongs to no layer. A loss gets it after the outputs."""
    description: str = ""
    """For the first lines of a run."""
    seed_labels: tuple[Sequence[str], Sequence[str]] | None = None
    """What the seed is hashed with, for the built-in layers and for users' modules. By default, the outputs."""

    def __post_init__(self) -> None:
        known = {OBSERVATION, ACTION}
        for block in self.blocks:
            if block.name in known:
                raise InputError(f"A network has two blocks or inputs called {block.name!r}.")
            unknown = [name for name in block.inputs if isinstance(name, str) and name not in known]
            if unknown or not block.inputs:
                raise InputError(
                    f"The block {block.name!r} takes {block.inputs!r}. Its inputs must be a list of "
                    f"{OBSERVATION!r}, {ACTION!r} and the names of earlier blocks."
                )
            known.add(block.name)
        if not self.outputs or not set(self.outputs) <= known - {OBSERVATION, ACTION}:
            raise InputError(f"A network's outputs must be a list of its blocks' names, not {self.outputs!r}.")
        names = Counter(name for layer, shape in self.layers() for name in layer.tensors(shape))
        repeated = [name for name, count in names.items() if count > 1]
        if repeated:
            raise InputError(f"Two layers of a network would both store {repeated[0]}. Give each its own name.")

    def inputs_of(self, block: Block) -> list[str | Part]:
        """With "observation" replaced by its parts."""
        parts = [part for part in self.spaces.observations.parts if part.stop > part.start]
        return [each for name in block.inputs for each in (parts if name == OBSERVATION else [name])]

    @cached_property
    def widths(self) -> dict[str, int]:
        """Of each block's result. A user's module counts as passing its inputs on."""
        widths = {ACTION: self.spaces.actions.outputs}
        for block in self.blocks:
            widths[block.name] = shape_after(block.layers, self.input_shape(block, widths))[0]
        return widths

    def input_shape(self, block: Block, widths: dict[str, int]) -> Shape:
        inputs = self.inputs_of(block)
        return (sum(widths[each] if isinstance(each, str) else each.stop - each.start for each in inputs),)

    def layers(self, blocks: Sequence[Block] | None = None) -> Iterator[tuple[Layer, Shape]]:
        """All of them, nested ones too, each with the shape of its inputs."""
        for block in self.blocks if blocks is None else blocks:
            yield from with_shapes(block.layers, self.input_shape(block, self.widths))

    def output_names(self, output: str | None) -> Sequence[str]:
        """That one output, or with None all of them."""
        if output is not None and output not in self.outputs:
            raise ValueError(f"the network has no output {output!r}, only {', '.join(self.outputs)}")
        return self.outputs if output is None else [output]

    def blocks_for(self, names: Sequence[str]) -> list[Block]:
        """Those blocks and all that they depend on, in order."""
        needed = set(names)
        for block in reversed(self.blocks):
            if block.name in needed:
                needed.update(name for name in block.inputs if isinstance(name, str))
        return [block for block in self.blocks if block.name in needed]

    def cost(self) -> Cost:
        """It knows nothing of users' modules."""
        parameters = len(self.log_std or ())
        activations = self.spaces.observation_size
        multiplications = 0
        for layer, shape in self.layers():
            size = sum(map(math.prod, layer.tensors(shape).values()))
            parameters += size
            multiplications += size * math.prod(layer.output_shape(shape)[1:])
            activations += layer.kept_floats(shape)
        return Cost(parameters, activations, multiplications)


def with_neighbours_merged(inputs: list[str | Part]) -> list[str | Part]:
    """Parts that lie side by side in a row are read as one slice."""
    merged: list[str | Part] = []
    for source in inputs:
        last = merged[-1] if merged else ""
        are_parts = isinstance(last, Part) and isinstance(source, Part)
        if are_parts and (last.is_image, last.stop) == (source.is_image, source.start):  # type: ignore[union-attr]
            merged[-1] = last._replace(stop=source.stop)  # type: ignore[union-attr]
        else:
            merged.append(source)
    return merged
