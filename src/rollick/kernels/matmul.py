"""The matmul and the transpose, written in LLVM's vector language for any vector width."""

import enum
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from rollick.kernels.functions import Arithmetic

_INDEX = ir.IntType(64)
_LANE = ir.IntType(32)
_FLOATS = ir.FloatType().as_pointer()

MATMUL_TYPE = ir.FunctionType(
    ir.VoidType(), [_INDEX, _INDEX, _INDEX, _FLOATS, _INDEX, _INDEX, _FLOATS, _INDEX, _FLOATS, _INDEX, _INDEX]
)
TRANSPOSE_TYPE = ir.FunctionType(ir.VoidType(), [_INDEX, _INDEX, _FLOATS, _INDEX, _FLOATS, _INDEX])


class Width(NamedTuple):
    """A vector width, and how many vectors across a four-row tile may be and still stay in registers."""

    lanes: int
    tile_vectors: int


WIDTHS = {"avx512": Width(16, 4), "avx2": Width(8, 3), "neon": Width(4, 4)}


class Finish(enum.IntEnum):
    """What happens to a tile of the product on its way from the registers to `result`.

    A slope multiplies by the activation's derivative, which it takes from the output that `result` holds.
    """

    STORE = 0
    ADD = 1
    TANH = 2
    RELU = 3
    ELU = 4
    TANH_SLOPE = 5
    RELU_SLOPE = 6
    ELU_SLOPE = 7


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

    def cover(self, total: Any, sizes: list[int], body: Callable[[Any, int], None]) -> None:
        """Emits loops that cover 0..total with pieces of each size in turn, largest first."""
        builder, start = self.builder, _INDEX(0)
        for size in sizes:
            span = builder.sub(total, start)
            span = builder.sub(span, builder.urem(span, _INDEX(size)))
            with self.loop(span, size) as offset:
                body(builder.add(start, offset), size)
            start = builder.add(start, span)

    def finish(self, kind: Finish, product: Any, target: Any) -> Any:
        builder, one = self.builder, self.constant(1.0)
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
            case Finish.TANH_SLOPE:
                output = self.load(target)
                return builder.fmul(product, self.multiply_add(builder.fneg(output), output, one))
            case Finish.RELU_SLOPE:
                return self.where_positive(self.load(target), product, self.constant(0.0))
            case Finish.ELU_SLOPE:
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

    def tile(row: Any, height: int, vector: Any, across: int) -> None:
        cells = [(i, j) for i in range(height) for j in range(across)]
        sums = {cell: cgutils.alloca_once_value(builder, emit.constant(0.0)) for cell in cells}
        left_corner, right_corner = emit.at(left, row, left_row), emit.at(right, vector, width.lanes)
        with emit.loop(depth) as step:
            left_column, right_line = emit.at(left_corner, step, left_step), emit.at(right_corner, step, right_row)
            vectors = [emit.load(emit.at(right_line, j * width.lanes)) for j in range(across)]
            for i in range(height):
                factor = emit.broadcast(emit.at(left_column, i, left_row))
                for j in range(across):
                    builder.store(emit.multiply_add(factor, vectors[j], builder.load(sums[i, j])), sums[i, j])
        corner = emit.at(emit.at(result, row, result_row), vector, width.lanes)
        done = function.append_basic_block()
        switch = builder.switch(kind, done)
        for finish in Finish:
            builder.position_at_end(function.append_basic_block())
            switch.add_case(_INDEX(finish.value), builder.block)
            for i, j in cells:
                target = emit.at(emit.at(corner, i, result_row), j * width.lanes)
                emit.store(emit.finish(finish, builder.load(sums[i, j]), target), target)
            builder.branch(done)
        builder.position_at_end(done)

    def panel(vector: Any, across: int) -> None:
        # A one-vector tile is taller, since it needs eight sums in flight to hide the latency of each.
        heights = [8, 1] if across == 1 else [4, 2, 1]
        emit.cover(rows, heights, lambda row, height: tile(row, height, vector, across))

    vector_count = builder.udiv(builder.add(columns, _INDEX(width.lanes - 1)), _INDEX(width.lanes))
    emit.cover(vector_count, [width.tile_vectors, 2, 1], panel)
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
            place = emit.at(emit.at(source, row, source_row), side)
            square.append(emit.load(builder.select(builder.icmp_signed("<", row, rows), place, zeros)))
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
