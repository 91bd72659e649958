"""Atomic operations on the cells of an int64 matrix, and ways for a thread to wait inside a kernel."""

import platform
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from rollick.base.arrays import Integers
from rollick.kernels.compiler import inner, intrinsic
from rollick.kernels.functions import call_named

_BYTES = ir.IntType(8).as_pointer()


def _cell(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, values[0])
    return cgutils.get_item_pointer(context, builder, signature.args[0], matrix, values[1:3])


@intrinsic
def load(_typing: Any, matrix: Any, _row: Any, _column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_cell(context, builder, signature, values), "seq_cst", 8)

    return types.int64(matrix, types.int64, types.int64), emit


def _modifier(operation: str) -> Callable[..., Any]:
    @intrinsic
    def modify(_typing: Any, matrix: Any, _row: Any, _column: Any, _value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.atomic_rmw(operation, _cell(context, builder, signature, values), values[3], "seq_cst")

        return types.int64(matrix, types.int64, types.int64, types.int64), emit

    return modify


# Each takes (matrix, row, column, value) and returns what the cell held before.
exchange = _modifier("xchg")
add = _modifier("add")
fetch_max = _modifier("max")


@intrinsic
def pause(_typing: Any) -> Any:
    """Tells the processor that this is a spin loop."""

    def emit(context: Any, builder: Any, _signature: Any, _values: Any) -> Any:
        machine = platform.machine().lower()
        if machine in ("x86_64", "amd64"):
            call_named(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])
        elif machine in ("aarch64", "arm64"):
            call_named(builder, "llvm.aarch64.isb", ir.VoidType(), [ir.IntType(32)(15)])
        return context.get_dummy_value()

    return types.none(), emit


@inner
def spin_lock(flag: Integers) -> None:
    """For work of microseconds. `flag` is an int64 matrix that starts as zeros."""
    while exchange(flag, 0, 0, 1):
        pause()


@inner
def spin_unlock(flag: Integers) -> None:
    exchange(flag, 0, 0, 0)


def _lock_call(name: str, result: Any, *constants: Any) -> Callable[..., Any]:
    @intrinsic
    def call(_typing: Any, _lock: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            call_named(builder, name, result, [builder.inttoptr(values[0], _BYTES), *constants])
            return context.get_dummy_value()

        return types.none(types.int64), emit

    return call


# CPython's own locks: they exist on every platform, any thread may release one, and they need no GIL.
acquire_lock = _lock_call("PyThread_acquire_lock", ir.IntType(32), ir.IntType(32)(1))
release_lock = _lock_call("PyThread_release_lock", ir.VoidType())
