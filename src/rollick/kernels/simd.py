"""Chooses a vector width, and writes LLVM IR for it."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from llvmlite import binding, ir
from numba.core import cgutils

from rollick.base.errors import InputError
from rollick.kernels.functions import Arithmetic, call_named
from rollick.kernels.machine_code import INDEX, operand

MAX_LANES = 16
_LANE = ir.IntType(32)
_FLOATS = ir.FloatType().as_pointer()


class Width(NamedTuple):
    """A vector width, and the largest tile of a matmul that stays in its registers."""

    lanes: int
    tile_rows: int
    tile_vectors: int


WIDTHS = {"avx512": Width(16, 6, 4), "avx2": Width(8, 6, 2), "neon": Width(4, 6, 4)}


@functools.cache
def has_feature(name: str) -> bool:
    return bool(binding.get_host_cpu_features().get(name))


def has_bf16() -> bool:
    return has_feature("avx512bf16") or has_feature("amx-bf16")


def chosen_width() -> str:
    """The widest vectors that this processor has, unless ROLLICK_SIMD names others. Any width runs anywhere."""
    if name := os.environ.get("ROLLICK_SIMD"):
        if name not in WIDTHS:
            raise InputError(f"ROLLICK_SIMD is {name!r}; use one of {', '.join(WIDTHS)}, or unset it.")
        return name
    if has_feature("avx512f"):
        return "avx512"
    return "avx2" if has_feature("avx") else "neon"


class Emitter(Arithmetic):
    """Writes the body of a routine."""

    def __init__(self, builder: Any, width: Width) -> None:
        super().__init__(builder, width.lanes)
        self.width = width

    def operands(self, count: int) -> list[Any]:
        return [operand(self.builder, index) for index in range(count)]

    def floats(self, address: Any) -> Any:
        return self.builder.inttoptr(address, _FLOATS)

    def at(self, pointer: Any, index: Any, stride: Any = 1) -> Any:
        index, stride = (INDEX(part) if isinstance(part, int) else part for part in (index, stride))
        return self.builder.gep(pointer, [self.builder.mul(index, stride)])

    def load(self, pointer: Any) -> Any:
        return self.builder.load(self.builder.bitcast(pointer, self.real.as_pointer()), align=4)

    def store(self, value: Any, pointer: Any) -> None:
        self.builder.store(value, self.builder.bitcast(pointer, self.real.as_pointer()), align=4)

    def shuffle(self, left: Any, right: Any, picks: list[int]) -> Any:
        return self.builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_LANE, len(picks)), picks))

    def broadcast(self, pointer: Any) -> Any:
        single = self.builder.insert_element(self.constant(0.0), self.builder.load(pointer), _LANE(0))
        return self.shuffle(single, single, [0] * self.lanes)

    def prefetch(self, pointer: Any) -> None:
        arguments = [self.builder.bitcast(pointer, cgutils.voidptr_t), _LANE(0), _LANE(3), _LANE(1)]  # read, keep, data
        call_named(self.builder, "llvm.prefetch.p0", ir.VoidType(), arguments)

    def is_set(self, value: Any) -> Any:
        return self.builder.icmp_signed("!=", value, INDEX(0))

    @contextmanager
    def loop(self, stop: Any, step: int = 1) -> Iterator[Any]:
        with cgutils.for_range_slice(self.builder, INDEX(0), stop, INDEX(step)) as (index, _):
            yield index

    @contextmanager
    def pieces(self, total: Any, sizes: list[int]) -> Iterator[tuple[Any, Any]]:
        """A loop that covers 0..total. It gives each piece's start, and its size: the first of `sizes` that fits."""
        builder = self.builder
        covered = cgutils.alloca_once_value(builder, INDEX(0))
        test, body, done = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        start = builder.load(covered)
        rest = builder.sub(total, start)
        builder.cbranch(builder.icmp_signed(">", rest, INDEX(0)), body, done)
        builder.position_at_end(body)
        size = INDEX(sizes[-1])
        for larger in map(INDEX, reversed(sizes[:-1])):
            size = builder.select(builder.icmp_signed(">=", rest, larger), larger, size)
        yield start, size
        builder.store(builder.add(start, size), covered)
        builder.branch(test)
        builder.position_at_end(done)

    def cases(self, value: Any, options: Sequence[int]) -> Iterator[int]:
        """A switch. What is emitted for an option runs if `value` equals it."""
        builder = self.builder
        done = builder.append_basic_block()
        switch = builder.switch(value, done)
        for option in options:
            builder.position_at_end(builder.append_basic_block())
            switch.add_case(INDEX(option), builder.block)
            yield option
            builder.branch(done)
        builder.position_at_end(done)

    def elementwise(self, formula: Callable[..., Any], matrices: int) -> None:
        """Applies a formula of one `Vector` from each matrix. Its results are stored in the last matrices.

        The operands are the counts of lines and of columns, and each matrix's address and line stride. Columns are
        read and written in whole vectors.
        """
        lines, columns, *rest = self.operands(2 + 2 * matrices)
        with self.loop(lines) as line:
            pairs = zip(rest[::2], rest[1::2], strict=True)
            starts = [self.at(self.floats(address), line, stride) for address, stride in pairs]
            with self.loop(columns, self.lanes) as column:
                places = [self.at(start, column) for start in starts]
                results = formula(*(Vector(self, self.load(place)) for place in places))
                results = results if isinstance(results, tuple) else (results,)
                for result, place in zip(results, places[-len(results) :], strict=True):
                    self.store(result.value, place)


def _operator(name: str, *, swapped: bool = False) -> Callable[["Vector", "Vector | float"], "Vector"]:
    def apply(vector: "Vector", other: "Vector | float") -> "Vector":
        pair = [vector.value, vector.value_of(other)]
        return vector.like(getattr(vector.emit.builder, name)(*(pair[::-1] if swapped else pair), flags=["contract"]))

    return apply


class Vector:
    """Floats in an elementwise formula. Arithmetic on it emits the code."""

    __add__ = __radd__ = _operator("fadd")
    __mul__ = __rmul__ = _operator("fmul")
    __sub__ = _operator("fsub")
    __rsub__ = _operator("fsub", swapped=True)
    __truediv__ = _operator("fdiv")
    __rtruediv__ = _operator("fdiv", swapped=True)

    def __init__(self, emit: Emitter, value: Any) -> None:
        self.emit = emit
        self.value = value

    def like(self, value: Any) -> Self:
        return type(self)(self.emit, value)

    def value_of(self, other: "Vector | float") -> Any:
        return other.value if isinstance(other, Vector) else self.emit.constant(float(other))

    def if_positive(self, then: "Vector | float", otherwise: "Vector | float") -> Self:
        return self.like(self.emit.where_positive(self.value, self.value_of(then), self.value_of(otherwise)))

    def at_least(self, bound: float) -> Self:
        return self.like(self.emit.at_least(self.value, bound))

    def __abs__(self) -> Self:
        return self.if_positive(self, 0 - self)

    def exp(self) -> Self:
        return self.like(self.emit.exp(self.value))

    def log(self) -> Self:
        return self.like(self.emit.log(self.value))

    def tanh(self) -> Self:
        return self.like(self.emit.tanh(self.value))

    def sigmoid(self) -> "Vector":
        return 0.5 + 0.5 * (0.5 * self).tanh()

    def polynomial(self, coefficients: Sequence[float]) -> Self:
        return self.like(self.emit.polynomial(self.value, coefficients))
