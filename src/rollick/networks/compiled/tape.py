"""Records the programs of one block of rows: the forward pass as layers are added, and then the backward pass.

Each layer leaves a function that adds its part of the backward pass. Those run in reverse, as in any autograd.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rollick.base.arrays import Array, Integers, address_of, aligned_zeros, round_up
from rollick.kernels import activations, bf16, blocks
from rollick.kernels.matmul import emit_matmul, emit_transpose
from rollick.kernels.program import Operand, Program, Slot
from rollick.kernels.routines import Routine, vector_routine
from rollick.kernels.simd import MAX_LANES
from rollick.networks.compiled.weights import Matrix, Weights, padded

Gradients = Literal["none", "action", "weights", "weights apart"]
"""What a backward pass is for. Apart, the weights' gradients have programs of their own, to run after it."""


@dataclass
class Value:
    """Some features of a block. A feature of ones follows them, by which a bias is multiplied."""

    place: Operand
    size: int
    needs_gradient: bool
    activation: str = "none"
    """The one that was applied as the value was written."""
    readers: int = 0
    gradient: Operand | None = None
    """Once a reader has written to it."""
    reserved: Operand | None = None


class Destination(NamedTuple):
    """The last operands of a matmul that gives a gradient."""

    result: Operand
    accumulate: int
    finish: Routine | int
    kept: Operand


class Tape:
    def __init__(self, weights: Weights, block_rows: int, gradients: Gradients) -> None:
        self.weights = weights
        self.block_rows = block_rows
        self.stride = padded(block_rows)
        self.gradients = gradients
        self.forward = Program()
        self.backward = Program()
        self.weight_programs: list[tuple[int, Program]] = []
        """If they are apart. Each comes with the offset of its weights."""
        self.picks: Operand | Slot = Slot.PICKS
        """The rows to read. In a sequence they differ from those to write, which are the next."""
        self.written_picks: Operand | Slot = Slot.PICKS
        self.features = 0
        self.scratch_floats = 0
        self._ones: list[int] = []
        self._reversed: list[Callable[[], None]] = []

    @property
    def trains(self) -> bool:
        return self.gradients in ("weights", "weights apart")

    def allocate(self, features: int) -> Operand:
        place = Operand(Slot.BLOCK).plus(self.features * self.stride)
        self.features += features
        return place

    def allocate_integers(self, count: int) -> Operand:
        return self.allocate(-(-2 * count // self.stride))

    def scratch(self, floats: int) -> Operand:
        """It holds nothing from one layer to the next."""
        self.scratch_floats = max(self.scratch_floats, floats)
        return Operand(Slot.SCRATCH)

    def value(self, size: int, *, needs_gradient: bool, activation: str = "none") -> Value:
        place = self.allocate(size + 1)
        self._ones.append(self.features - 1)
        return Value(place, size, needs_gradient, activation)

    def result_of(
        self, sources: Sequence[Value], size: int, activation: str = "none", *, learns: bool = False
    ) -> Value:
        """`learns` says that the layer has weights."""
        for source in sources:
            source.readers += 1
        needs_gradient = (learns and self.trains) or any(source.needs_gradient for source in sources)
        return self.value(size, needs_gradient=needs_gradient, activation=activation)

    def memory(self, *shape: int) -> Array:
        """For so many blocks."""
        memory = aligned_zeros((*shape, self.features, self.stride))
        memory[..., self._ones, :] = 1.0
        return memory

    def part(self, place: Operand, feature: int) -> Operand:
        return place.plus(feature * self.stride)

    def weights_at(self, matrix: Matrix) -> Operand:
        return Operand(Slot.ZERO, address_of(self.weights.flat)).plus(matrix.offset)

    # What both passes are made of.

    def elementwise(self, program: Program, function: Routine, features: int, *places: Operand) -> None:
        program.add(function, features, Slot.ROWS, *(each for place in places for each in (place, self.stride)))

    def copy(self, program: Program, features: int, source: Operand, target: Operand) -> None:
        self.elementwise(program, activations.forward("none"), features, source, source, target)

    def matmul_for(self, matrix: Matrix) -> Routine:
        return bf16.matmul() if matrix.in_bf16 else vector_routine(emit_matmul)

    def transpose(self, program: Program, features: int, source: Operand, target: Operand, target_row: int) -> None:
        program.add(vector_routine(emit_transpose), features, Slot.ROWS, source, self.stride, target, target_row)

    def gather(
        self, program: Program, source: Slot, width: int, columns: Integers, target: Operand, dtype: type = np.float32
    ) -> None:
        """From the picked rows of an array that is so wide. Bytes become 0 to 1."""
        unit = 1 / 255 if dtype is np.uint8 else 1.0
        function = Routine(blocks.gather, np.ascontiguousarray(columns, np.int64), np.zeros(0, dtype), unit)
        program.add(function, Slot.ROWS, self.picks, source, width, target, self.stride)

    def scatter(self, program: Program, features: int, source: Operand, target: Operand, width: int) -> None:
        program.add(
            Routine(blocks.scatter), Slot.ROWS, self.written_picks, target, width, source, self.stride, features
        )

    # The backward pass.

    def on_the_way_back(self, result: Value, add: Callable[[Operand], None]) -> None:
        """`add` gets the gradient by the result, as it is before the result's activation."""
        if result.needs_gradient:
            self._reversed.append(lambda: add(self.gradient_of(result)))

    def record_backward(self) -> None:
        while self._reversed:
            self._reversed.pop()()

    def gradient_of(self, value: Value) -> Operand:
        """Once all its readers have added to it."""
        assert value.gradient is not None
        if value.readers > 1 and value.activation != "none":
            function = activations.backward(value.activation)
            self.elementwise(self.backward, function, value.size, value.gradient, value.place, value.gradient)
        return value.gradient

    def reserve_gradient(self, value: Value) -> Operand:
        """Where the first `destination` will be."""
        value.reserved = value.reserved or self.allocate(value.size)
        return value.reserved

    def destination(self, value: Value) -> Destination:
        """For a reader that computes its share of the value's gradient by a matmul."""
        accumulate = value.gradient is not None
        value.gradient = value.gradient or self.reserve_gradient(value)
        applies_derivative = value.readers == 1 and value.activation != "none"
        finish = activations.backward(value.activation) if applies_derivative else 0
        return Destination(value.gradient, int(accumulate), finish, value.place)

    def add_gradient(self, value: Value, share: Operand) -> None:
        """For a reader that has its share of the value's gradient, and will not change it."""
        if not value.needs_gradient:
            return
        if value.readers == 1 and value.activation == "none":
            value.gradient = share
            return
        result, accumulate, finish, kept = self.destination(value)
        if accumulate:
            self.elementwise(self.backward, vector_routine(activations.emit_add), value.size, share, result, result)
        elif isinstance(finish, Routine):
            self.elementwise(self.backward, finish, value.size, share, kept, result)
        else:
            self.copy(self.backward, value.size, share, result)

    def weight_program(self, offset: int) -> Program:
        """Where to add the gradient of the weights from `offset` on."""
        if self.gradients != "weights apart":
            return self.backward
        self.weight_programs.append((offset, Program()))
        return self.weight_programs[-1][1]

    def transposed_room(self, row_floats: int) -> Operand:
        """For an operand of a weight gradient."""
        floats = round_up(self.block_rows, MAX_LANES) * row_floats + MAX_LANES
        return self.allocate(-(-floats // self.stride)) if self.gradients == "weights apart" else self.scratch(floats)
