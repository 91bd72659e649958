"""The matmul and the transpose, emitted as LLVM IR for any vector width. Strides count floats."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numba.core import cgutils

from rollick.kernels.machine_code import INDEX, WORDS, emit_call
from rollick.kernels.simd import Emitter

_MAX_TILE_ROWS = 8
_PREFETCH_STEPS = 12
_LONG_STRIDE = 128  # the processor's own prefetcher does not follow such a stride


class Matmul(NamedTuple):
    """The operands of result[i, j] = finish(sum over k of left[i, k] * right[k, j]).

    `left` is read one value at a time through two strides, so it may be transposed at no cost. `right` and
    `result` are read and written in whole vectors: their rows must have room for `columns` rounded up.
    """

    rows: Any
    columns: Any
    depth: Any
    left: Any
    left_row: Any
    left_step: Any
    right: Any
    right_row: Any
    result: Any
    result_row: Any
    accumulate: Any = 0  # whether what `result` holds is added
    finish: Any = 0  # a routine of `activations.py`
    kept: Any = 0  # that routine's kept matrix, which is laid out as `result` is
    span_count: Any = 0
    spans: Any = 0
    """The sum goes on over more spans of k. Each is three integers: floats from `left`, from `right`, and a depth."""


def emit_matmul(emit: Emitter, multiply_add: Callable[[Any, Any, Any], Any] | None = None) -> None:
    multiply_add = multiply_add or emit.multiply_add
    builder = emit.builder
    lanes, tile_rows, tile_vectors = emit.width
    given = Matmul(*emit.operands(len(Matmul._fields)))
    left, right, result = map(emit.floats, (given.left, given.right, given.result))
    spans = builder.inttoptr(given.spans, WORDS)
    is_far = builder.icmp_signed(">=", given.result_row, INDEX(_LONG_STRIDE))

    def add_products(sums: list[Any], across: int, left_corner: Any, right_corner: Any, depth: Any) -> None:
        with emit.loop(depth) as step:
            column = emit.at(left_corner, step, given.left_step)
            line = emit.at(right_corner, step, given.right_row)
            emit.prefetch(emit.at(column, _PREFETCH_STEPS, given.left_step))
            vectors = [emit.load(emit.at(line, j * lanes)) for j in range(across)]
            for i in range(len(sums) // across):
                factor = emit.broadcast(emit.at(column, i, given.left_row))
                for total, values in zip(sums[i * across :], vectors, strict=False):
                    builder.store(multiply_add(factor, values, builder.load(total)), total)

    def multiply(row: Any, height: int, column: Any, across: int, corner: Any) -> None:
        sums = [cgutils.alloca_once_value(builder, emit.constant(0.0)) for _ in range(height * across)]
        span = [cgutils.alloca_once_value(builder, value) for value in (INDEX(0), INDEX(0), given.depth)]
        with emit.loop(builder.add(given.span_count, INDEX(1))) as number:
            with builder.if_then(emit.is_set(number)):
                for index, place in enumerate(span):
                    builder.store(builder.load(emit.at(emit.at(spans, number, 3), index - 3)), place)
            from_left, from_right, depth = map(builder.load, span)
            left_corner = emit.at(emit.at(left, row, given.left_row), from_left)
            add_products(sums, across, left_corner, emit.at(emit.at(right, column), from_right), depth)
        cells = [emit.at(emit.at(corner, i, given.result_row), j * lanes) for i in range(height) for j in range(across)]
        with builder.if_then(emit.is_set(given.accumulate)):
            for total, cell in zip(sums, cells, strict=True):
                builder.store(builder.fadd(builder.load(total), emit.load(cell)), total)
        for total, cell in zip(sums, cells, strict=True):
            emit.store(builder.load(total), cell)

    def panel(column: Any, across: int) -> None:
        # A narrow tile is taller, since it needs eight sums in flight to hide the latency of each.
        heights = [min(tile_rows * tile_vectors // across, _MAX_TILE_ROWS), 4, 2, 1]
        with emit.pieces(given.rows, heights) as (row, height):
            corner = emit.at(emit.at(result, row, given.result_row), column)
            with builder.if_then(is_far), emit.loop(height) as i:
                for cell in range(0, across * lanes, 16):
                    emit.prefetch(emit.at(emit.at(corner, i, given.result_row), cell))
            for case in emit.cases(height, heights):
                multiply(row, case, column, across, corner)

    vector_count = builder.udiv(builder.add(given.columns, INDEX(lanes - 1)), INDEX(lanes))
    widths = sorted({tile_vectors, 2, 1}, reverse=True)
    with emit.pieces(vector_count, widths) as (vector, width):
        for across in emit.cases(width, widths):
            panel(builder.mul(vector, INDEX(lanes)), across)
    with builder.if_then(emit.is_set(given.finish)):
        matrices = [each for place in (given.result, given.kept, given.result) for each in (place, given.result_row)]
        operands = cgutils.pack_array(builder, [given.rows, given.columns, *matrices])
        emit_call(builder, given.finish, builder.function.args[0], cgutils.alloca_once_value(builder, operands))


def emit_transpose(emit: Emitter) -> None:
    """target[j, i] = source[i, j], in squares of whole vectors. Rows past `rows` count as zero.

    The operands are (rows, columns, source, source_row, target, target_row).
    """
    builder = emit.builder
    lanes = emit.lanes
    rows, columns, source, source_row, target, target_row = emit.operands(6)
    source, target = emit.floats(source), emit.floats(target)
    zeros = builder.bitcast(cgutils.alloca_once_value(builder, emit.constant(0.0)), source.type)
    with emit.loop(rows, lanes) as top, emit.loop(columns, lanes) as side:
        square = []
        for i in range(lanes):
            row = builder.add(top, INDEX(i))
            address = emit.at(emit.at(source, row, source_row), side)
            square.append(emit.load(builder.select(builder.icmp_signed("<", row, rows), address, zeros)))
        # Swapping the off-diagonal blocks of every size, from 1 up to half the square, transposes it.
        for size in (1 << level for level in range(lanes.bit_length() - 1)):
            upper = [lanes + j - size if j & size else j for j in range(lanes)]
            lower = [lanes + j if j & size else j + size for j in range(lanes)]
            for i in (i for i in range(lanes) if not i & size):
                pair = square[i], square[i + size]
                square[i], square[i + size] = emit.shuffle(*pair, upper), emit.shuffle(*pair, lower)
        corner = emit.at(emit.at(target, side, target_row), top)
        for i in range(lanes):
            emit.store(square[i], emit.at(corner, i, target_row))
