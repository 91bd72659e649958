"""A matrix of weights times some values of a block, forward and backward. Linear and recurrent layers use it."""

import itertools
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
# A large matrix is multiplied in slices that stay in the cache. These are multiples of a tile's height.
_SLICE_LINES = 132
_LINES_A_TASK = 66


class _Span(NamedTuple):
    """A value, and the lines of the matrix that multiply it. Those may include a bias."""

    value: Value
    first_line: int
    lines: int
    first_feature: int = 0


def _slices(count: int, most: int) -> list[tuple[int, int]]:
    """The start and size of each. A few lines more join the last."""
    starts = range(0, max(count - most // 4, 1), most)
    return [(start, stop - start) for start, stop in itertools.pairwise([*starts, count])]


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
    sums: list[list[_Span]] = []
    for span in spans:
        for start, count in _slices(span.lines, _SLICE_LINES):
            if not sums or sum(each.lines for each in sums[-1]) + count > _SLICE_LINES:
                sums.append([])
            sums[-1].append(_Span(span.value, span.first_line + start, count, start))
    # With few rows, vectors run along the outputs instead. Each sum has the same order, so the results are the same.
    is_by_row = tape.block_rows <= FEW_ROWS and matrix.output_stride == 1
    room = padded(matrix.outputs)
    by_row = tape.scratch(FEW_ROWS * room * is_by_row)
    activate = 0 if result.activation == "none" else activations.forward(result.activation)

    for index, parts in enumerate(sums):
        weights = [tape.weights_at(matrix).plus(span.first_line * matrix.line_stride) for span in parts]
        sources = [tape.part(span.value.place, span.first_feature) for span in parts]
        left, right = (sources, weights) if is_by_row else (weights, sources)
        more = np.array([_floats_on(left), _floats_on(right), [span.lines for span in parts]], np.int64).T[1:].copy()
        operands: tuple[Any, ...]
        if is_by_row:
            operands = Slot.ROWS, matrix.outputs, parts[0].lines, left[0], 1, tape.stride, right[0], matrix.line_stride
            operands += by_row, room
        else:
            operands = matrix.outputs, Slot.ROWS, parts[0].lines, left[0], matrix.output_stride, matrix.line_stride
            operands += right[0], tape.stride, result.place, tape.stride
        finish = activate if index == len(sums) - 1 else 0
        operands += int(index > 0), finish, operands[-2], len(more), more
        tape.forward.add(tape.matmul_for(matrix), *Matmul(*operands))
    if is_by_row:
        gather = Routine(blocks.gather, np.arange(matrix.outputs), np.zeros(0, np.float32), 1.0)
        tape.forward.add(gather, Slot.ROWS, _FIRST_ROWS, by_row, room, result.place, tape.stride)


def _floats_on(places: list[Operand]) -> list[int]:
    """From the first."""
    return [(place.constant - places[0].constant) // 4 for place in places]


def _input_gradient(tape: Tape, matrix: Matrix, span: _Span, gradient: Operand) -> None:
    result, accumulate, finish, kept = tape.destination(span.value)
    for start, count in _slices(span.value.size, _SLICE_LINES):
        weights = tape.weights_at(matrix).plus((span.first_line + start) * matrix.line_stride)
        left = weights, matrix.line_stride, matrix.output_stride
        rest = tape.part(result, start), tape.stride, accumulate, finish, tape.part(kept, start)
        operands = Matmul(count, Slot.ROWS, matrix.outputs, *left, gradient, tape.stride, *rest)
        tape.backward.add(tape.matmul_for(matrix), *operands)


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
        for top, lines in _slices(count, _SLICE_LINES if tape.gradients == "weights" else _LINES_A_TASK):
            offset = matrix.offset + (start + top) * stride
            left = tape.part(source, top), tape.stride, 1
            result = Operand(Slot.GRADIENTS).plus(offset), stride, Slot.ACCUMULATE
            operands = Matmul(lines, columns, Slot.ROWS, *left, transposed, room, *result)
            tape.weight_program(offset).add(tape.matmul_for(matrix), *operands)
