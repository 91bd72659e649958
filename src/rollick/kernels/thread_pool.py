"""Threads that share the tasks of a kernel.

The calling thread posts a job in a shared array, the board, and works on it too. Each thread starts on its own share
of the tasks and then takes any that are left, so a thread that the system has paused delays one task at most.
Waiting threads spin for some tens of microseconds and then sleep, which leaves the cores to other runs.
"""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from rollick.base.arrays import Integers, aligned_zeros
from rollick.kernels import atomics
from rollick.kernels.compiler import blocking_kernel, inner, intrinsic, kernel

MAX_TASKS = 256
_SPINS = 3000

# The board has a cache line per row: the job, its progress, a claim per task, and a row per thread.
_JOB, _PROGRESS, _CLAIMS, _THREADS = 0, 1, 2, 2 + MAX_TASKS
_TICKET, _FUNCTION, _ARGUMENTS = 0, 1, 2  # the job's columns
_FINISHED, _FAILED = 0, 1  # the progress's columns
_ASLEEP, _LOCK = 0, 1  # a thread's columns
# A ticket holds the job's number and its task count in one word, so that they are read together.
_TICKET_BASE = 2 * MAX_TASKS
_STOP = -1

_INDEX = ir.IntType(64)
_TASK_TYPE = ir.FunctionType(ir.IntType(1), [_INDEX, _INDEX, _INDEX])


class ThreadPool:
    """`size - 1` helper threads. Pass `board` to a kernel that calls `run`."""

    def __init__(self, size: int) -> None:
        self.size = min(size, MAX_TASKS)
        self.board: Integers = aligned_zeros((_THREADS + self.size, 8), np.int64)
        self._helpers: list[threading.Thread] = []
        if self.size > 1:
            for thread in range(self.size):
                self.board[_THREADS + thread, _LOCK] = _held_lock()
            self.board[_JOB, _TICKET] = _STOP
            _serve(self.board, 1)  # returns at once: this compiles it here, not in every helper
            _post_stop(self.board)
            self.board[_JOB, _TICKET] = 0
            for thread in range(1, self.size):
                name = f"rollick-kernel-{thread}"
                self._helpers.append(threading.Thread(None, _serve, name, (self.board, thread), daemon=True))
                self._helpers[-1].start()
        self.close = weakref.finalize(self, _shut_down, self.board, self._helpers, os.getpid())
        """Ends the helpers. Kernels then run on the calling thread alone."""

    def sleeping(self) -> int:
        """How many helpers are blocked, and so use no processor time."""
        return int(self.board[_THREADS + 1 :, _ASLEEP].sum())


def _held_lock() -> int:
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
    lock = int(allocate())
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
    return lock


def _shut_down(board: Integers, helpers: list[threading.Thread], process: int) -> None:
    if helpers and process == os.getpid():
        _post_stop(board)
        for helper in helpers:
            if helper is not threading.current_thread():
                helper.join()
        for lock in board[_THREADS:, _LOCK].tolist():
            ctypes.pythonapi.PyThread_free_lock(ctypes.c_void_p(lock))


@inner
def _wake(board: Integers, thread: int) -> None:
    row = _THREADS + thread
    if atomics.load(board, row, _ASLEEP) and atomics.exchange(board, row, _ASLEEP, 0):
        atomics.release_lock(board[row, _LOCK])


@inner
def _await_change(board: Integers, thread: int, watched: int, seen: int) -> None:
    """Waits until the first cell of the row `watched` no longer holds `seen`. It may return early."""
    for _ in range(_SPINS):
        if atomics.load(board, watched, 0) != seen:
            return
        atomics.pause()
    row = _THREADS + thread
    atomics.exchange(board, row, _ASLEEP, 1)
    # Whoever clears the flag decides: if another thread did, it also releases the lock, which we must take.
    if atomics.load(board, watched, 0) == seen or atomics.exchange(board, row, _ASLEEP, 0) == 0:
        atomics.acquire_lock(board[row, _LOCK])


@intrinsic
def _call_task(_typing: Any, _function: Any, _arguments: Any, _task: Any, _thread: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.call(builder.inttoptr(values[0], _TASK_TYPE.as_pointer()), values[1:])

    return types.boolean(*[types.int64] * 4), emit


@inner
def _work(board: Integers, thread: int, ticket: int) -> None:
    count = ticket % _TICKET_BASE
    start = thread * count // (len(board) - _THREADS)
    finished = 0
    for offset in range(count):
        task = (start + offset) % count
        claim = _CLAIMS + task
        if atomics.load(board, claim, 0) < ticket and atomics.fetch_max(board, claim, 0, ticket) < ticket:
            # The job cannot end while this task is open, so the board still describes it.
            if _call_task(board[_JOB, _FUNCTION], board[_JOB, _ARGUMENTS], task, thread):
                board[_PROGRESS, _FAILED] = 1
            finished += 1
    if finished and atomics.add(board, _PROGRESS, _FINISHED, finished) + finished == count:
        _wake(board, 0)


@blocking_kernel
def _serve(board: Integers, thread: int) -> None:
    while True:
        ticket = atomics.load(board, _JOB, _TICKET)
        if ticket == _STOP:
            return
        _work(board, thread, ticket)
        _await_change(board, thread, _JOB, ticket)


@inner
def _post(board: Integers, ticket: int, threads: int) -> None:
    atomics.exchange(board, _JOB, _TICKET, ticket)
    for thread in range(1, min(threads, len(board) - _THREADS)):
        _wake(board, thread)


@kernel
def _post_stop(board: Integers) -> None:
    _post(board, _STOP, len(board))


@inner
def run(board: Integers, count: int, job: tuple[int, int]) -> None:
    """Runs tasks 0 to count - 1 (at most MAX_TASKS) of a job from `tasks`, and returns when all are done."""
    failed = False
    previous = board[_JOB, _TICKET]
    if count == 1 or len(board) == _THREADS + 1 or previous == _STOP:
        for task in range(count):
            failed |= _call_task(job[0], job[1], task, 0)
    else:
        ticket = (previous // _TICKET_BASE + 1) * _TICKET_BASE + count
        board[_JOB, _FUNCTION], board[_JOB, _ARGUMENTS] = job
        board[_PROGRESS, _FINISHED] = board[_PROGRESS, _FAILED] = 0
        _post(board, ticket, count)
        _work(board, 0, ticket)
        while True:
            finished = atomics.load(board, _PROGRESS, _FINISHED)
            if finished == count:
                break
            _await_change(board, 0, _PROGRESS, finished)
        failed = board[_PROGRESS, _FAILED] != 0
    if failed:
        raise RuntimeError("a task of a kernel raised an exception")


def tasks(function: Any) -> Callable[..., Any]:
    """Turns the inner function `function(task, thread, *arguments)` into a maker of jobs for `run`.

    The maker takes the tuple of arguments. The job is valid until the function that made it returns.
    """
    job_type = types.UniTuple(types.int64, 2)

    @intrinsic
    def make_job(typing: Any, arguments: Any) -> Any:
        parameters = (types.int64, types.int64, *arguments)
        typing.resolve_function_type(types.Dispatcher(function), parameters, {})
        compiled = function.overloads[parameters]

        def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            frame = cgutils.alloca_once_value(builder, values[0])
            entry = ir.Function(builder.module, _TASK_TYPE, builder.module.get_unique_name("task"))
            entry.linkage = "internal"
            body = ir.IRBuilder(entry.append_basic_block())
            unpacked = cgutils.unpack_tuple(body, body.load(body.inttoptr(entry.args[0], frame.type)), len(arguments))
            context.add_linking_libs([compiled.library])
            status, _ = context.call_internal_no_propagate(
                body, compiled.fndesc, compiled.signature, [*entry.args[1:], *unpacked]
            )
            body.ret(status.is_error)
            return context.make_tuple(builder, job_type, [builder.ptrtoint(v, _INDEX) for v in (entry, frame)])

        return job_type(arguments), emit

    return make_job
