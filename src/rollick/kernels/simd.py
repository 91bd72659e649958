"""Chooses a vector width, and lets kernels call that width's routines.

Callers hold the routines' addresses. The large vector code is therefore compiled once instead of once in
every caller, and no caller depends on the width.
"""

import functools
import os
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import types

from rollick.base.errors import InputError
from rollick.kernels.compiler import intrinsic, kernel
from rollick.kernels.matmul import MATMUL_TYPE, TRANSPOSE_TYPE, WIDTHS, emit_matmul, emit_transpose


class Routines(NamedTuple):
    """Addresses of machine code in this process."""

    matmul: int
    transpose: int


def chosen_width() -> str:
    """The widest vectors that this processor has, unless ROLLICK_SIMD names others. Any width runs anywhere."""
    if name := os.environ.get("ROLLICK_SIMD"):
        if name not in WIDTHS:
            raise InputError(f"ROLLICK_SIMD is {name!r}; use one of {', '.join(WIDTHS)}, or unset it.")
        return name
    features = binding.get_host_cpu_features()
    if features.get("avx512f"):
        return "avx512"
    return "avx2" if features.get("avx") else "neon"


@functools.cache
def _address_kernel(name: str) -> Any:
    pair = types.UniTuple(types.int64, 2)

    @intrinsic
    def define(_typing: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
            functions = (
                emit_matmul(builder.module, f"rollick_matmul_{name}", WIDTHS[name]),
                emit_transpose(builder.module, f"rollick_transpose_{name}", WIDTHS[name]),
            )
            return context.make_tuple(builder, pair, [builder.ptrtoint(f, ir.IntType(64)) for f in functions])

        return pair(), emit

    def addresses() -> Any:
        return define()

    addresses.__qualname__ = f"addresses_{name}"
    return kernel(addresses)


def routines(name: str) -> Routines:
    return Routines(*_address_kernel(name)())


def _caller(function_type: Any) -> Any:
    @intrinsic
    def call(_typing: Any, address: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            passed = []
            for index, (kind, wanted) in enumerate(zip(arguments, function_type.args, strict=True)):
                value = context.cast(builder, builder.extract_value(values[1], index), kind, types.int64)
                passed.append(builder.inttoptr(value, wanted) if wanted.is_pointer else value)
            builder.call(builder.inttoptr(values[0], function_type.as_pointer()), passed)
            return context.get_dummy_value()

        return types.none(types.int64, arguments), emit

    return call


@intrinsic
def address_of(_typing: Any, array: Any, _index: Any) -> Any:
    """The address of a contiguous array's element, by its flat index."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.ptrtoint(builder.gep(data, [values[1]]), ir.IntType(64))

    return (types.int64(array, types.int64), emit) if array.layout == "C" else None


matmul = _caller(MATMUL_TYPE)
"""matmul(routine, (rows, columns, depth, left, left_row, left_step, right, right_row, result, result_row,
finish)), where matrices are addresses and strides count floats."""

transpose = _caller(TRANSPOSE_TYPE)
"""transpose(routine, (rows, columns, source, source_row, target, target_row))"""
