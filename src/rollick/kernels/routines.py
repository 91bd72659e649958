"""Routines: compiled functions that kernels call by address, so that each is compiled once and only if it is used.

A routine's first arguments are its operands: integers that the caller gives. Its others are fixed in Python.
"""

import copy
import ctypes
import functools
import itertools
import struct
from collections.abc import Callable
from typing import Any, Never

import numba
import numpy as np
from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.np.arrayobj import populate_array

from rollick.base.arrays import address_of
from rollick.kernels import compile_queue, machine_code, simd
from rollick.kernels.compiler import Function, bind, file_name, inner, intrinsic, kernel, prepare, remotely
from rollick.kernels.machine_code import INDEX, STATUS, WORDS

_unnamed = itertools.count()


def routine(function: Function) -> Function:
    """An inner function for `Routine`."""
    return inner(function)


def vectorised_routine(function: Function) -> Function:
    """A routine whose loops are worth vectorising, which makes it slower to compile."""
    dispatcher: Any = inner(function)
    dispatcher.is_vectorised = True
    return dispatcher  # type: ignore[no-any-return]


def uncached_routine(function: Function) -> Function:
    """A routine that calls users' code, whose globals no cache key could cover."""
    dispatcher: Any = inner(function)
    dispatcher.is_cached = False
    return dispatcher  # type: ignore[no-any-return]


class _Code:
    """A function's machine code for one signature. If the cache lacks it, it joins the queue."""

    def __init__(self, function: Any, signature: tuple[Any, ...]) -> None:
        self.address = 0
        self.users: list[Any] = []
        """The memory of the routines that wait for the address."""
        self._function = function
        self._signature = signature
        self._is_cached = getattr(function, "is_cached", True)
        self._name = file_name(function, signature) if self._is_cached else f"routine-{next(_unnamed)}"
        if not self._is_cached:
            with global_compiler_lock:
                self._load(self._build())
        elif code := machine_code.stored(self._name):
            self._load(code)
        else:
            request = remotely(_code_for, function, signature)
            compile_queue.waiting[self._name] = compile_queue.Piece(self._name, self._finish, request)

    def _finish(self) -> None:
        self._load(machine_code.stored_or_built(self._name, self._build))

    def _load(self, code: bytes) -> None:
        self.address = machine_code.load(self._name, code)
        for words in self.users:
            words[0] = self.address
        self.users.clear()

    def _build(self) -> bytes:
        if hasattr(self._function, "py_func"):
            module = machine_code.module_of_function(self._function, self._signature, self._name)
        else:
            builder = machine_code.new_entry(self._name)
            width, *variant = self._signature
            self._function(simd.Emitter(builder, simd.WIDTHS[width]), *variant)
            builder.ret(STATUS(0))
            module = binding.parse_assembly(str(builder.module))
        return machine_code.build(module, self._name, vectorise=hasattr(self._function, "is_vectorised"))


@functools.cache
def _code_for(function: Any, signature: tuple[Any, ...]) -> _Code:
    return _Code(function, signature)


@functools.cache
def _code_for_kinds(function: Any, kinds: tuple[Any, ...]) -> _Code:
    return _code_for(function, tuple(map(_numba_type, kinds)))


def _numba_type(kind: Any) -> Any:
    if not isinstance(kind, tuple):
        return {int: types.int64, float: types.float64, None: types.none}[kind]
    if isinstance(kind[0], np.dtype):
        return types.Array(numba.from_dtype(kind[0]), kind[1], "C")
    return types.BaseTuple.from_types([_numba_type(each) for each in kind[1:]], kind[0])


def _pack(value: Any, words: list[int]) -> Any:
    """Appends the value as Numba lays it out. Returns its kind, which is quicker to find than its Numba type."""
    if isinstance(value, np.ndarray):
        if not value.flags.c_contiguous:
            raise ValueError("a routine takes only contiguous arrays")
        words += (0, 0, value.size, value.itemsize, address_of(value), *value.shape, *value.strides)
        return value.dtype, value.ndim
    if isinstance(value, tuple):
        return type(value), *[_pack(item, words) for item in value]
    if isinstance(value, float):
        words += struct.unpack("q", struct.pack("d", value))
        return float
    words.append(0 if value is None else value.address if isinstance(value, Routine) else int(value))
    return None if value is None else int


class Routine:
    """A function with its last arguments fixed: arrays, numbers, None, other routines, and tuples of those.

    It holds on to them, and must itself be kept for as long as any kernel has its `address`.
    """

    def __init__(self, function: Callable[..., Any], *fixed: Any) -> None:
        words = [0]
        self._kinds = _pack(fixed, words)
        self._function = function
        self._fixed = fixed
        self._place(_code_for_kinds(function, self._kinds[1:]), words)

    def _place(self, code: _Code, words: list[int]) -> None:
        self._words = np.array(words, np.int64)
        self.address = address_of(self._words)
        if not code.address:
            with global_compiler_lock:  # which another thread holds while it loads the code
                code.users.append(self._words)
                prepare(_from_python, 0, 0, 0, True)
        if code.address:
            self._words[0] = code.address

    def __deepcopy__(self, memo: dict[int, Any]) -> "Routine":
        """It works on the copies of its arrays."""
        return Routine(self._function, *copy.deepcopy(self._fixed, memo))

    def __reduce__(self) -> Never:
        raise TypeError("a compiled routine holds addresses, so it cannot be pickled")

    def refix(self, *fixed: Any) -> None:
        """Gives it other arguments of the same types."""
        words: list[int] = []
        if _pack(fixed, words) != self._kinds:
            raise ValueError("a routine's arguments must keep their types")
        self._words[1:] = words
        self._fixed = fixed

    def run(self, first: int, second: int, *, keeps_gil: bool = True) -> None:
        """For a routine with two operands."""
        if compile_queue.waiting:
            compile_queue.compile_all()
        _entry_from_python()(self.address, first, second, keeps_gil)

    def run_as_thread(self, only: int) -> None:
        """For a routine with one operand, which has been compiled and raises nothing. It holds no GIL."""
        entry = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)(int(self._words[0]))
        entry(None, ctypes.byref(ctypes.c_int64(only)), self.address + self._words.itemsize)


class _VectorRoutine(Routine):
    def __init__(self, emit: Callable[..., None], signature: tuple[Any, ...]) -> None:
        self._place(_code_for(emit, signature), [0])


_vector_routine = functools.cache(_VectorRoutine)


def vector_routine(emit: Callable[..., None], *variant: Any) -> Routine:
    """The routine that `emit(emitter, *variant)` writes in LLVM IR, for the chosen vector width. It lasts for good."""
    return _vector_routine(emit, (simd.chosen_width(), *variant))


@intrinsic
def attempt(_typing: Any, _routine: Any, operands: Any, _error: Any) -> Any:
    """Calls a routine, and returns its status. `operands` is a tuple or an address, and `error` an address."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        given = _operands(context, builder, operands, values[1])
        return builder.sext(
            machine_code.emit_call(builder, values[0], builder.inttoptr(values[2], WORDS), given), INDEX
        )

    return types.int64(types.int64, operands, types.int64), emit


def _caller(*, keeps_gil: bool) -> Callable[..., Any]:
    @intrinsic
    def call(_typing: Any, _routine: Any, operands: Any) -> Any:
        def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            error = builder.bitcast(builder.function.args[1], WORDS)
            given = _operands(context, builder, operands, values[1])
            thread = None if keeps_gil else context.get_python_api(builder).save_thread()
            status = machine_code.emit_call(builder, values[0], error, given)
            if thread is not None:
                context.get_python_api(builder).restore_thread(thread)
            with builder.if_then(builder.icmp_signed("!=", status, STATUS(0)), likely=False):
                builder.ret(status)
            return context.get_dummy_value()

        return types.none(types.int64, operands), emit

    return call


call = _caller(keeps_gil=True)
"""call(routine, operands) is as `attempt`, but an exception goes on to the caller."""
_call_without_gil = _caller(keeps_gil=False)


@intrinsic
def raise_again(_typing: Any, _status: Any, _error: Any) -> Any:
    """Raises what an `attempt` caught, if its status is not 0."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        with builder.if_then(builder.icmp_signed("!=", values[0], INDEX(0)), likely=False):
            builder.store(values[1], builder.bitcast(builder.function.args[1], WORDS))
            builder.ret(builder.trunc(values[0], STATUS))
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), emit


def _operands(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Integer):
        return builder.inttoptr(value, WORDS)
    items = cgutils.unpack_tuple(builder, value, len(kind))
    whole = [context.cast(builder, item, item_kind, types.int64) for item, item_kind in zip(items, kind, strict=True)]
    return cgutils.alloca_once_value(builder, cgutils.pack_array(builder, whole))


@intrinsic
def address_in(_typing: Any, array: Any, _index: Any) -> Any:
    """The address of a contiguous array's element, by its flat index."""

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.ptrtoint(builder.gep(data, [values[1]]), INDEX)

    return (types.int64(array, types.int64), emit) if array.layout == "C" else None


@intrinsic
def copy_bytes(_typing: Any, _target: Any, _source: Any, _count: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in values[:2])
        cgutils.raw_memcpy(builder, target, source, values[2], 1)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64, types.int64), emit


@intrinsic
def pointer(_typing: Any, _address: Any, dtype: Any) -> Any:
    """The values from an address on, to be indexed with no checks."""
    kind = types.CPointer(dtype.dtype)
    return kind(types.int64, dtype), lambda context, builder, _, values: builder.inttoptr(
        values[0], context.get_value_type(kind)
    )


@intrinsic
def array_at(_typing: Any, _address: Any, dtype: Any, shape: Any) -> Any:
    """The contiguous array of that shape at an address."""
    kind = types.Array(dtype.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        sizes = cgutils.unpack_tuple(builder, values[2])
        strides = [INDEX(dtype.dtype.bitwidth // 8)]
        for size in reversed(sizes[1:]):
            strides.insert(0, builder.mul(strides[0], size))
        populate_array(array, builder.inttoptr(values[0], array.data.type), sizes, strides, strides[-1], None)
        return array._getvalue()

    return kind(types.int64, dtype, types.UniTuple(types.int64, len(shape))), emit


@kernel
def _from_python(address: int, first: int, second: int, keeps_gil: bool) -> None:
    if keeps_gil:
        call(address, (first, second))
    else:
        _call_without_gil(address, (first, second))


@functools.cache
def _entry_from_python() -> Callable[..., Any]:
    return bind(_from_python, like=(0, 0, 0, True))
