"""The matmul and the transpose, emitted as LLVM IR for any SIMD width."""

import enum
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from llvmlite import ir
from numba.core import cgutils

from rollick.kernels.functions import Arithmetic, call_named

_INDEX = ir.IntType(64)
_LANE = ir.IntType(32)
_FLOATS = ir.FloatType().as_pointer()
_BYTES = ir.IntType(8).as_pointer()
_MAX_TILE_ROWS = 8
_LONG_STRIDE = 192  # in floats; the processor's own prefetcher does not follow such a stride
_PREFETCH_STEPS = 12
Option = TypeVar("Option", bound=int)

MATMUL_TYPE = ir.FunctionType(
    ir.VoidType(), [_INDEX, _INDEX, _INDEX, _FLOATS, _INDEX, _INDEX, _FLOATS, _INDEX, _FLOATS, _INDEX, _INDEX]
)
TRANSPOSE_TYPE = ir.FunctionType(ir.VoidType(), [_INDEX, _INDEX, _FLOATS, _INDEX, _FLOATS, _INDEX])


class Width(NamedTuple):
    """A vector width, and the largest tile that stays in its registers."""

    lanes: int
    tile_rows: int
    tile_vectors: int


WIDTHS = {"avx512": Width(16, 6, 4), "avx2": Width(8, 4, 3), "neon": Width(4, 6, 4)}


class Finish(enum.IntEnum):
    """The matmul's epilogue: what is applied to a tile of the product before it is stored in `result`.

    Those that end in GRAD multiply by the activation's derivative, from the forward output that `result` holds.
    """

    STORE = 0
    ADD = 1
    TANH = 2
    RELU = 3
    ELU = 4
    TANH_GRAD = 5
    RELU_GRAD = 6
    ELU_GRAD = 7


_DEFERRED_FINISHES = (Finish.TANH, Finish.ELU)
"""These follow the store, in a loop. Written out for every cell of every tile, they would take seconds to compile."""


class _Emitter(Arithmetic):
    def at(self, pointer: Any, index: Any, stride: Any = 1) -> Any:
        index, stride = (_INDEX(part) if isinstance(part, int) else part for part in (index, stride))
        return self.builder.gep(pointer, [self.builder.mul(index, stride)], inbounds=True)

    def load(self, pointer: Any) -> Any:
        return self.builder.load(self.builder.bitcast(pointer, self.real.as_pointer()), align=4)

    def store(self, value: Any, pointer: Any) -> None:
        self.builder.store(value, self.builder.bitcast(pointer, self.real.as_pointer()), align=4)

    def shuffle(self, left: Any, right: Any, picks: list[int]) -> Any:
        return self.builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_LANE, self.lanes), picks))

    def broadcast(self, pointer: Any) -> Any:
        single = self.builder.insert_element(self.constant(0.0), self.builder.load(pointer), _LANE(0))
        return self.shuffle(single, single, [0] * self.lanes)

    @contextmanager
    def loop(self, stop: Any, step: int = 1) -> Iterator[Any]:
        with cgutils.for_range_slice(self.builder, _INDEX(0), stop, _INDEX(step)) as (index, _):
            yield index

    def prefetch(self, pointer: Any) -> None:
        arguments = [self.builder.bitcast(pointer, _BYTES), _LANE(0), _LANE(3), _LANE(1)]  # read, keep, data
        call_named(self.builder, "llvm.prefetch.p0", ir.VoidType(), arguments)

    @contextmanager
    def pieces(self, total: Any, sizes: list[int]) -> Iterator[tuple[Any, Any]]:
        """A loop that covers 0..total. It gives each piece's start, and its size: the first of `sizes` that fits."""
        builder = self.builder
        covered = cgutils.alloca_once_value(builder, _INDEX(0))
        test, body, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        start = builder.load(covered)
        rest = builder.sub(total, start)
        builder.cbranch(builder.icmp_signed(">", rest, _INDEX(0)), body, done)
        builder.position_at_end(body)
        size = _INDEX(sizes[-1])
        for larger in map(_INDEX, reversed(sizes[:-1])):
            size = builder.select(builder.icmp_signed(">=", rest, larger), larger, size)
        yield start, size
        builder.store(builder.add(start, size), covered)
        builder.branch(test)
        builder.position_at_end(done)

    def cases(self, value: Any, options: Sequence[Option]) -> Iterator[Option]:
        """A switch. What is emitted for an option runs if `value` equals it."""
        builder = self.builder
        done = builder.append_basic_block()
        switch = builder.switch(value, done)
        for option in options:
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(_INDEX(int(option)), builder.block)
            yield option
            builder.branch(done)
        builder.position_at_end(done)

    def finish(self, kind: Finish, product: Any, target: Any) -> Any:
        builder = self.builder
        one = self.constant(1.0)
        match kind:
            case Finish.STORE:
                return product
            case Finish.ADD:
                return builder.fadd(product, self.load(target))
            case Finish.TANH:
                return self.tanh(product)
            case Finish.RELU:
                return self.at_least(product, 0.0)
            case Finish.ELU:
                return self.where_positive(product, product, builder.fsub(self.exp(product), one))
            case Finish.TANH_GRAD:
                output = self.load(target)
                return builder.fmul(product, self.multiply_add(builder.fneg(output), output, one))
            case Finish.RELU_GRAD:
                return self.where_positive(self.load(target), product, self.constant(0.0))
            case Finish.ELU_GRAD:
                output = self.load(target)
                return self.where_positive(output, product, builder.fmul(product, builder.fadd(output, one)))


def emit_matmul(module: Any, name: str, width: Width) -> Any:
    """Defines result[i, j] = finish(sum over k of left[i, k] * right[k, j]).

    `left` is read one value at a time through two strides, so it may be transposed at no cost. `right` and
    `result` are read and written in whole vectors: their rows must have room for `columns` rounded up.
    """
    function = ir.Function(module, MATMUL_TYPE, name)
    builder = ir.IRBuilder(function.append_basic_block())
    emit = _Emitter(builder, width.lanes)
    rows, columns, depth, left, left_row, left_step, right, right_row, result, result_row, kind = function.args

    def is_long(stride: Any) -> Any:
        return builder.icmp_signed(">=", stride, _INDEX(_LONG_STRIDE))

    prefetching_steps = builder.select(is_long(left_step), depth, _INDEX(0))
    short_kind = kind
    for finish in _DEFERRED_FINISHES:
        is_deferred = builder.icmp_signed("==", kind, _INDEX(int(finish)))
        short_kind = builder.select(is_deferred, _INDEX(int(Finish.STORE)), short_kind)

    def addresses(corner: Any, i: Any, across: int) -> list[Any]:
        """The addresses of the vectors in row `i` of the result's tile that begins at `corner`."""
        line = emit.at(corner, i, result_row)
        return [emit.at(line, j * width.lanes) for j in range(across)]

    def multiply(row: Any, height: int, vector: Any, across: int, corner: Any) -> None:
        sums = [[cgutils.alloca_once_value(builder, emit.constant(0.0)) for _ in range(across)] for _ in range(height)]
        left_corner, right_corner = emit.at(left, row, left_row), emit.at(right, vector, width.lanes)
        for steps, prefetches in ((prefetching_steps, True), (builder.sub(depth, prefetching_steps), False)):
            with emit.loop(steps) as step:
                column = emit.at(left_corner, step, left_step)
                line = emit.at(right_corner, step, right_row)
                if prefetches:
                    emit.prefetch(builder.gep(column, [builder.mul(left_step, _INDEX(_PREFETCH_STEPS))]))
                vectors = [emit.load(emit.at(line, j * width.lanes)) for j in range(across)]
                for i in range(height):
                    factor = emit.broadcast(emit.at(column, i, left_row))
                    for total, values in zip(sums[i], vectors, strict=True):
                        builder.store(emit.multiply_add(factor, values, builder.load(total)), total)
        targets = [target for i in range(height) for target in addresses(corner, i, across)]
        products = [builder.load(total) for line in sums for total in line]
        for finish in emit.cases(short_kind, [finish for finish in Finish if finish not in _DEFERRED_FINISHES]):
            for product, target in zip(products, targets, strict=True):
                emit.store(emit.finish(finish, product, target), target)

    def panel(vector: Any, across: int) -> None:
        # A narrow tile is taller, since it needs eight sums in flight to hide the latency of each.
        tallest = min(width.tile_rows * width.tile_vectors // across, _MAX_TILE_ROWS)
        heights = [tallest, 2, 1] if across == width.tile_vectors else [tallest, 1]
        with emit.pieces(rows, heights) as (row, height):
            corner = emit.at(emit.at(result, row, result_row), vector, width.lanes)
            with builder.if_then(is_long(result_row)), emit.loop(height) as i:
                for target in addresses(corner, i, across):
                    emit.prefetch(target)
            for case in emit.cases(height, heights):
                multiply(row, case, vector, across, corner)
            for finish in emit.cases(kind, _DEFERRED_FINISHES):
                with emit.loop(height) as i:
                    for target in addresses(corner, i, across):
                        emit.store(emit.finish(finish, emit.load(target), target), target)

    vector_count = builder.udiv(builder.add(columns, _INDEX(width.lanes - 1)), _INDEX(width.lanes))
    spans = [width.tile_vectors, 2, 1]
    with emit.pieces(vector_count, spans) as (vector, span):
        for across in emit.cases(span, spans):
            panel(vector, across)
    builder.ret_void()
    return function


def emit_transpose(module: Any, name: str, width: Width) -> Any:
    """Defines target[j, i] = source[i, j], in squares of whole vectors. Rows past `rows` count as zero."""
    function = ir.Function(module, TRANSPOSE_TYPE, name)
    builder = ir.IRBuilder(function.append_basic_block())
    lanes = width.lanes
    emit = _Emitter(builder, lanes)
    rows, columns, source, source_row, target, target_row = function.args
    zeros = builder.bitcast(cgutils.alloca_once_value(builder, emit.constant(0.0)), _FLOATS)
    with emit.loop(rows, lanes) as top, emit.loop(columns, lanes) as side:
        square = []
        for i in range(lanes):
            row = builder.add(top, _INDEX(i))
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
    builder.ret_void()
    return function
