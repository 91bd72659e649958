"""Recurrent layers on the kernels, with back-propagation through time.

A block's rows are sequences, and it has a copy of all its features for each time step. A single step is a sequence too.
"""

from collections.abc import Sequence

import numpy as np

from rollick.base.arrays import address_of
from rollick.kernels import recurrence
from rollick.kernels.blocks import MAX_BLOCK_ROWS
from rollick.kernels.program import Operand, Slot
from rollick.kernels.routines import Routine, vector_routine
from rollick.networks.compiled.dense import product
from rollick.networks.compiled.tape import Tape, Value
from rollick.networks.layers import RNN
from rollick.networks.spec import NetworkSpec

_ZEROS = np.zeros(MAX_BLOCK_ROWS, np.float32)


class Memory:
    """The recurrent layers of a tape. Their states stand side by side in a row of the policy's state."""

    def __init__(self, tape: Tape, spec: NetworkSpec, *, gives_state: bool) -> None:
        self._tape = tape
        self._gives_state = gives_state
        self._columns: dict[str, int] = {}
        self._width = 0
        for layer, _ in spec.layers():
            if isinstance(layer, RNN):
                self._columns[layer.name] = self._width
                self._width += layer.state_size
        if self._width:
            lists = tape.allocate_integers(2 * MAX_BLOCK_ROWS)
            self._goes_on = tape.allocate(1)
            segment = Slot.TIME, Slot.STEPS, Slot.COLUMNS, Slot.ROW_COUNT, Slot.FIRST
            tape.forward.add(Routine(recurrence.begin_step), Slot.ROWS, Slot.PICKS, *segment, lists, self._goes_on)
            tape.picks = lists
            tape.written_picks = lists.plus(2 * MAX_BLOCK_ROWS)

    def add_layer(self, layer: RNN, inputs: list[Value]) -> Value:
        tape = self._tape
        size = layer.size
        parts = layer.state_size // size
        old = [tape.value(size, needs_gradient=tape.trains) for _ in range(parts)]
        new = [tape.value(size, needs_gradient=tape.trains) for _ in range(parts)]
        columns = [self._columns[layer.name] + part * size for part in range(parts)]
        carry_state = Routine(recurrence.carry_state, vector_routine(recurrence.emit_carry))
        for before, after, column in zip(old, new, columns, strict=True):
            stored = Operand(Slot.STATE).plus(column), self._width
            earlier = Operand(Slot.BLOCK_BEFORE, after.place.constant)
            state = before.place, tape.stride, size
            tape.forward.add(carry_state, Slot.ROWS, Slot.PICKS, Slot.TIME, *stored, earlier, self._goes_on, *state)
        (self._lstm if layer.kind == "lstm" else self._gru)(layer, inputs, old, new)
        for after, column in zip(new, columns, strict=True) if self._gives_state else ():
            tape.scatter(tape.forward, size, after.place, Operand(Slot.NEXT_STATE).plus(column), self._width)
        return new[0]

    def _split(self, place: Operand, count: int, size: int) -> list[Operand]:
        return [self._tape.part(place, index * size) for index in range(count)]

    def _from_later(self, gradients: Sequence[Operand], size: int) -> list[Operand]:
        """The next step's gradients by its old state, which it leaves at these places."""
        tape = self._tape
        function = Routine(recurrence.carry_gradient, address_of(_ZEROS), vector_routine(recurrence.emit_carry))
        carried = [tape.allocate(size) for _ in gradients]
        goes_on = Operand(Slot.BLOCK_AFTER, self._goes_on.constant)
        for gradient, target in zip(gradients, carried, strict=True):
            later = Operand(Slot.BLOCK_AFTER, gradient.constant)
            tape.backward.add(function, Slot.ROWS, Slot.STEPS_LEFT, later, goes_on, target, tape.stride, size)
        return carried

    def _lstm(self, layer: RNN, inputs: list[Value], old: list[Value], new: list[Value]) -> None:
        tape = self._tape
        size = layer.size
        (old_hidden, old_cell), (hidden, cell) = old, new
        product_result = product(tape, tape.weights.matrices[layer.name][0], [inputs, [old_hidden]])
        gates = self._split(product_result.place, 4, size)
        function = vector_routine(recurrence.emit_lstm_forward)
        tape.elementwise(tape.forward, function, size, old_cell.place, *gates, hidden.place, cell.place)

        def backward(gradient: Operand) -> None:
            """The gates' gradient takes their place."""
            by_old_cell = tape.allocate(size)
            carried = self._from_later([tape.reserve_gradient(old_hidden), by_old_cell], size)
            function = vector_routine(recurrence.emit_lstm_backward)
            tape.elementwise(
                tape.backward, function, size, gradient, *carried, old_cell.place, cell.place, *gates, by_old_cell
            )
            product_result.gradient = product_result.place

        tape.on_the_way_back(hidden, backward)

    def _gru(self, layer: RNN, inputs: list[Value], old: list[Value], new: list[Value]) -> None:
        tape = self._tape
        size = layer.size
        [old_hidden], [hidden] = old, new
        input_matrix, state_matrix = tape.weights.matrices[layer.name]
        of_inputs = product(tape, input_matrix, [inputs])
        of_state = product(tape, state_matrix, [[old_hidden]])
        gates = self._split(of_inputs.place, 3, size)
        shares = self._split(of_state.place, 3, size)
        function = vector_routine(recurrence.emit_gru_forward)
        tape.elementwise(tape.forward, function, size, old_hidden.place, *shares, *gates, hidden.place)

        def backward(gradient: Operand) -> None:
            """The gates' gradients take their places."""
            by_old = old_hidden.gradient = tape.allocate(size)
            [carried] = self._from_later([by_old], size)
            function = vector_routine(recurrence.emit_gru_backward)
            given = gradient, carried, old_hidden.place, shares[2]
            tape.elementwise(tape.backward, function, size, *given, *gates, *shares, by_old)
            of_inputs.gradient = of_inputs.place
            of_state.gradient = of_state.place

        tape.on_the_way_back(hidden, backward)
