"""A matmul that rounds its operands to bf16, and sums in float32. AVX-512 BF16 does that at twice the rate.

Operands stay float32 in memory. They are packed on the stack as pairs of neighbours along the sum, a pair to a word.
Other processors compute the same from the pairs, more slowly than in float32.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from rollick.kernels.compiler import inner, intrinsic
from rollick.kernels.functions import call_named
from rollick.kernels.machine_code import INDEX
from rollick.kernels.matmul import emit_matmul
from rollick.kernels.routines import Routine, call, pointer, routine, vector_routine
from rollick.kernels.simd import MAX_LANES, Emitter, chosen_width

# The most that is packed at a time.
_ROWS, _COLUMNS, _PAIRS = 176, 256, 96
_PAIR_ROOM = _PAIRS + MAX_LANES
_LEFT_WORDS, _RIGHT_WORDS = _ROWS * _PAIR_ROOM, _PAIRS * (_COLUMNS + MAX_LANES)


def is_native() -> bool:
    return chosen_width() == "avx512" and "+avx512bf16" in cpu_target.target_context.codegen()._tm_features


def matmul() -> Routine:
    """It has the operands of `matmul.Matmul`, of which `left_row` or `left_step` must be 1."""
    packers = vector_routine(emit_pack_along), vector_routine(emit_pack_across)
    return Routine(_multiply, *packers, vector_routine(emit_packed_matmul, is_native()))


class _BFloat(ir.Type):  # type: ignore[misc]
    def _to_string(self) -> str:
        return "bfloat"


def emit_packed_matmul(emit: Emitter, native: bool) -> None:
    builder = emit.builder
    halves = ir.VectorType(_BFloat(), 2 * emit.lanes)

    def by_instruction(left: Any, right: Any, total: Any) -> Any:
        operands = [total, builder.bitcast(right, halves), builder.bitcast(left, halves)]
        return call_named(builder, "llvm.x86.avx512bf16.dpbf16ps.512", emit.real, operands)

    def by_float32(left: Any, right: Any, total: Any) -> Any:
        """The upper halves first, as in the instruction."""
        words = [builder.bitcast(each, emit.whole) for each in (left, right)]
        upper = [builder.bitcast(builder.and_(each, emit.integer(-(2**16))), emit.real) for each in words]
        lower = [builder.bitcast(builder.shl(each, emit.integer(16)), emit.real) for each in words]
        return emit.multiply_add(lower[0], lower[1], emit.multiply_add(upper[0], upper[1], total))

    emit_matmul(emit, by_instruction if native else by_float32)


def _load_first(emit: Emitter, place: Any, count: Any) -> Any:
    """A vector, with zeros after so many values. It reads no others."""
    builder = emit.builder
    limit = builder.insert_element(emit.integer(0), builder.trunc(count, emit.whole.element), INDEX(0))
    lanes = ir.Constant(emit.whole, list(range(emit.lanes)))
    is_wanted = builder.icmp_signed("<", lanes, emit.shuffle(limit, limit, [0] * emit.lanes))
    arguments = [builder.bitcast(place, emit.real.as_pointer()), emit.whole.element(4), is_wanted, emit.constant(0.0)]
    return call_named(builder, f"llvm.masked.load.v{emit.lanes}f32.p0", emit.real, arguments)


def _pair(emit: Emitter, first: Any, second: Any) -> Any:
    """Each is rounded to the nearest bf16, and a tie to the even one."""
    builder = emit.builder

    def rounded(value: Any) -> Any:
        bits = builder.bitcast(value, emit.whole)
        is_odd = builder.and_(builder.lshr(bits, emit.integer(16)), emit.integer(1))
        return builder.add(builder.add(bits, emit.integer(0x7FFF)), is_odd)

    upper = builder.and_(rounded(second), emit.integer(-(2**16)))
    return builder.bitcast(builder.or_(upper, builder.lshr(rounded(first), emit.integer(16))), emit.real)


def emit_pack_along(emit: Emitter) -> None:
    """Pairs neighbours within each line. The operands are (lines, length, source, source_row, target, target_row)."""
    builder = emit.builder
    lanes = emit.lanes
    lines, length, source, source_row, target, target_row = emit.operands(6)
    with emit.loop(lines) as line, emit.loop(length, 2 * lanes) as start:
        place = emit.at(emit.at(emit.floats(source), line, source_row), start)
        left = builder.sub(length, start)
        vectors = (
            _load_first(emit, place, left),
            _load_first(emit, emit.at(place, lanes), builder.sub(left, INDEX(lanes))),
        )
        first, second = (emit.shuffle(*vectors, list(range(half, 2 * lanes, 2))) for half in (0, 1))
        packed = emit.at(emit.at(emit.floats(target), line, target_row), builder.lshr(start, INDEX(1)))
        emit.store(_pair(emit, first, second), packed)


def emit_pack_across(emit: Emitter) -> None:
    """Pairs each two lines. It has the same operands."""
    builder = emit.builder
    lines, length, source, source_row, target, target_row = emit.operands(6)
    with emit.loop(lines, 2) as line, emit.loop(length, emit.lanes) as start:
        place = emit.at(emit.at(emit.floats(source), line, source_row), start)
        left = builder.sub(length, start)
        has_second = builder.icmp_signed("<", builder.add(line, INDEX(1)), lines)
        second = _load_first(emit, emit.at(place, source_row), builder.select(has_second, left, INDEX(0)))
        packed = emit.at(emit.at(emit.floats(target), builder.lshr(line, INDEX(1)), target_row), start)
        emit.store(_pair(emit, _load_first(emit, place, left), second), packed)


@intrinsic
def _room_on_the_stack(_typing: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, _values: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.FloatType(), _LEFT_WORDS + _RIGHT_WORDS)
        room.align = 64
        return builder.ptrtoint(room, INDEX)

    return types.int64(), emit


@inner
def _span(number: int, depth: int, spans: int) -> tuple[int, int, int]:
    if number == 0:
        return 0, 0, depth
    row = pointer(spans + 24 * (number - 1), np.int64)
    return row[0], row[1], row[2]


@routine
def _multiply(
    rows: int,
    columns: int,
    depth: int,
    left: int,
    left_row: int,
    left_step: int,
    right: int,
    right_row: int,
    result: int,
    result_row: int,
    accumulate: int,
    finish: int,
    kept: int,
    span_count: int,
    spans: int,
    pack_along: int,
    pack_across: int,
    packed_matmul: int,
) -> None:
    packed_left = _room_on_the_stack()
    packed_right = packed_left + 4 * _LEFT_WORDS
    is_along = left_step == 1
    for top in range(0, rows, _ROWS):
        height = min(_ROWS, rows - top)
        for side in range(0, columns, _COLUMNS):
            width = min(_COLUMNS, columns - side)
            room = (-(-width // MAX_LANES) | 1) * MAX_LANES
            packed = (packed_left, _PAIR_ROOM if is_along else 1, 1 if is_along else _ROWS, packed_right, room)
            corner = result + 4 * (top * result_row + side)
            pairs = 0
            adds = accumulate
            for number in range(span_count + 1):
                from_left, from_right, remaining = _span(number, depth, spans)
                while remaining > 0:
                    if pairs == _PAIRS:
                        call(packed_matmul, (height, width, pairs) + packed + (corner, result_row, adds, 0, 0, 0, 0))  # noqa: RUF005
                        pairs, adds = 0, 1
                    count = min(remaining, 2 * (_PAIRS - pairs))
                    source = left + 4 * (from_left + top * left_row)
                    if is_along:
                        call(pack_along, (height, count, source, left_row, packed_left + 4 * pairs, _PAIR_ROOM))
                    else:
                        call(pack_across, (count, height, source, left_step, packed_left + 4 * pairs * _ROWS, _ROWS))
                    source = right + 4 * (from_right + side)
                    call(pack_across, (count, width, source, right_row, packed_right + 4 * pairs * room, room))
                    pairs += (count + 1) // 2
                    remaining -= count
                    from_left += count * left_step
                    from_right += count * right_row
            call(packed_matmul, (height, width, pairs) + packed + (corner, result_row, adds, 0, 0, 0, 0))  # noqa: RUF005
    if finish:
        call(finish, (rows, columns, result, result_row, kept, result_row, result, result_row))
