"""A matrix of weights times some values of a block, forward and backward. Linear and recurrent layers use it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.kernels import activations, blocks
from rollick.kernels.matmul import Matmul
from rollick.kernels.program import Operand, Slot
from rollick.kernels.routines import Routine
from rollick.kernels.simd import MAX_LANES
from rollick.networks.compiled.tape import Tape, Value
from rollick.networks.compiled.weights import Matrix, padded

FEW_ROWS = 4
"""So few would leave most of a vector empty."""
_FIRST_ROWS = np.arange(FEW_ROWS)
_SLICE_LINES = 66  # a multiple of the tile's height


class _Span(NamedTuple):
    """A value, and the lines of the matrix that multiply it. Those may include a bias."""

    value: Value
    first_line: int
    lines: int


def product(tape: Tape, matrix: Matrix, groups: Sequence[Sequence[Value]], activation: str = "none") -> Value:
    """The matrix has the lines of each group's values, and after each group a bias."""
    spans: list[_Span] = []
    for group in groups:
        for value in group:
            first_line = sum(span.lines for span in spans)
            spans.append(_Span(value, first_line, value.size))
        spans[-1] = spans[-1]._replace(lines=spans[-1].lines + 1)
    result = tape.result_of([span.value for span in spans], matrix.outputs, activation, learns=True)
    _forward(tape, matrix, spans, result)

    def backward(gradient: Operand) -> None:
        if tape.trains:
            _weight_gradient(tape, matrix, spans, gradient)
        for span in spans:
            if span.value.needs_gradient:
                _input_gradient(tape, matrix, span, gradient)

    tape.on_the_way_back(result, backward)
    return result


def _forward(tape: Tape, matrix: Matrix, spans: list[_Span], result: Value) -> None:
    first, *others = spans
    weights = tape.weights_at(matrix)
    source = first.value.place
    finish = 0 if result.activation == "none" else activations.forward(result.activation)
    more = np.zeros((len(others), 3), np.int64)
    for row, span in zip(more, others, strict=True):
        row[:] = span.first_line * matrix.line_stride, (span.value.place.constant - source.constant) // 4, span.lines

    if tape.block_rows > FEW_ROWS or matrix.output_stride != 1:
        left: Any = weights, matrix.output_stride, matrix.line_stride
        rest: Any = source, tape.stride, result.place, tape.stride, 0, finish, result.place, len(more), more
        tape.matmul(tape.forward, Matmul(matrix.outputs, Slot.ROWS, first.lines, *left, *rest))
        return
    # Vectors run along the outputs instead. Each sum has the same order, so the results are the same.
    room = padded(matrix.outputs)
    by_row = tape.scratch(FEW_ROWS * room)
    left = source, 1, tape.stride
    rest = weights, matrix.line_stride, by_row, room, 0, finish, by_row, len(more), more[:, [1, 0, 2]].copy()
    tape.matmul(tape.forward, Matmul(Slot.ROWS, matrix.outputs, first.lines, *left, *rest))
    gather = Routine(blocks.gather, np.arange(matrix.outputs), np.zeros(0, np.float32), 1.0)
    tape.forward.add(gather, Slot.ROWS, _FIRST_ROWS, by_row, room, result.place, tape.stride)


def _input_gradient(tape: Tape, matrix: Matrix, span: _Span, gradient: Operand) -> None:
    weights = tape.weights_at(matrix).plus(span.first_line * matrix.line_stride)
    left = weights, matrix.line_stride, matrix.output_stride
    result, *finishing = tape.destination(span.value)
    shape = span.value.size, Slot.ROWS, matrix.outputs
    tape.matmul(tape.backward, Matmul(*shape, *left, gradient, tape.stride, result, tape.stride, *finishing))


def _weight_gradient(tape: Tape, matrix: Matrix, spans: list[_Span], gradient: Operand) -> None:
    """A sum over the block's rows. One side is transposed, so that vectors run along it."""
    if matrix.output_stride == 1:
        columns, stride = matrix.outputs, matrix.line_stride
        across = [(gradient, 0, matrix.outputs)]
        down = [(span.value.place, span.first_line, span.lines) for span in spans]
    else:
        columns, stride = matrix.lines, matrix.output_stride
        across = [(span.value.place, span.first_line, span.lines) for span in spans]
        if len(spans) > 1:  # the ones once more, since the zeros that follow them must fill the last vector
            last = spans[-1].value
            across.append((tape.part(last.place, last.size), columns - 1, 1))
        down = [(gradient, 0, matrix.outputs)]
    room = padded(columns + MAX_LANES * (len(across) > 1))  # a transpose writes whole squares
    transposed = tape.transposed_room(room)
    for source, start, count in across:
        tape.transpose(tape.backward, count, source, transposed.plus(start), room)

    for source, start, count in down:
        slices = 1 if tape.gradients == "weights" else -(-count // _SLICE_LINES)
        for lines in np.array_split(np.arange(count), slices):
            top = int(lines[0])
            offset = matrix.offset + (start + top) * stride
            left = tape.part(source, top), tape.stride, 1
            result = Operand(Slot.GRADIENTS).plus(offset), stride, Slot.ACCUMULATE
            operands = Matmul(len(lines), columns, Slot.ROWS, *left, transposed, room, *result)
            tape.matmul(tape.weight_program(offset), operands)
