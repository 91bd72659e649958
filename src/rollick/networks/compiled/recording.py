"""Puts a spec's blocks on a tape, from the rows of the inputs to the outputs."""

from collections.abc import Sequence

import numpy as np

from rollick.base.arrays import Integers
from rollick.data.observations import Part
from rollick.kernels.program import Slot
from rollick.networks.compiled.layers import add_layers
from rollick.networks.compiled.recurrent import Memory
from rollick.networks.compiled.tape import Tape, Value
from rollick.networks.layers import CNN, Grid
from rollick.networks.spec import ACTION, Block, NetworkSpec, with_neighbours_merged


def branches_of(spec: NetworkSpec, names: Sequence[str]) -> list[list[str]]:
    """Groups of these blocks that share no layers, so that each can be a task of its own."""
    branches: list[tuple[list[str], set[str]]] = []
    for name in names:
        members = [name]
        used = {block.name for block in spec.blocks_for([name]) if block.layers}
        for other in [branch for branch in branches if branch[1] & used]:
            branches.remove(other)
            members = other[0] + members
            used |= other[1]
        branches.append((members, used))
    return [members for members, _ in branches]


class Recording:
    """The forward pass of some blocks. `results` has each one's values, which stand side by side."""

    def __init__(
        self,
        tape: Tape,
        spec: NetworkSpec,
        names: Sequence[str],
        *,
        pixel_type: type = np.uint8,
        pixel_width: int | None = None,
        gives_state: bool = False,
    ) -> None:
        self._tape = tape
        self._spec = spec
        self.names = names
        self._pixels = pixel_width or spec.spaces.pixel_size, pixel_type
        self._read: dict[tuple[object, ...], Value] = {}
        self.action: Value | None = None
        self.results: dict[str, list[Value]] = {}
        memory = Memory(tape, spec, gives_state=gives_state)
        for block in spec.blocks_for(names):
            shape = spec.input_shape(block, spec.widths)
            self.results[block.name] = add_layers(tape, memory, block.layers, self._inputs_of(block), shape)

    def _inputs_of(self, block: Block) -> list[Value]:
        first = block.layers[0] if block.layers else None
        values = []
        for source in with_neighbours_merged(self._spec.inputs_of(block)):
            if not isinstance(source, str):
                values.append(self._part(source, first.grid if isinstance(first, CNN) else None))
            else:
                values += [self._action()] if source == ACTION else self.results[source]
        return values

    def _part(self, part: Part, grid: Grid | None) -> Value:
        tape = self._tape
        key = part.is_image, part.start, part.stop, grid
        if key not in self._read:
            columns = np.arange(part.start, part.stop)
            value = self._read[key] = tape.value(len(columns), needs_gradient=False)
            width, dtype = self._pixels if part.is_image else (self._spec.spaces.observation_size, np.float32)
            source = Slot.PIXELS if part.is_image else Slot.VALUES
            tape.gather(tape.forward, source, width, _by_pixel(columns, grid) if grid else columns, value.place, dtype)
        return self._read[key]

    def _action(self) -> Value:
        tape = self._tape
        if self.action is None:
            width = self._spec.widths[ACTION]
            self.action = tape.value(width, needs_gradient=tape.gradients == "action")
            tape.gather(tape.forward, Slot.ACTION, width, np.arange(width), self.action.place)
        return self.action


def _by_pixel(columns: Integers, grid: Grid) -> Integers:
    """In the order [y, x, frame, channel]."""
    if grid.channels_last:
        return columns.reshape(grid.frames, grid.height, grid.width, grid.channels).transpose(1, 2, 0, 3).ravel()
    return columns.reshape(grid.frames, grid.channels, grid.height, grid.width).transpose(2, 3, 0, 1).ravel()
