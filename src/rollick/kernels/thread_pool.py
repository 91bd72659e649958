"""Threads that share the tasks of a kernel.

The calling thread posts a job in a shared array, the board, and works on it too. Each thread starts on its own share
of the tasks and then takes any that are left, so a thread that the system has paused delays one task at most.
Waiting threads spin for some tens of microseconds and then sleep, which leaves the cores to other runs.
"""

import ctypes
import os
import threading
import weakref

import numpy as np

from rollick.base.arrays import Integers, aligned_zeros
from rollick.kernels import atomics, compile_queue
from rollick.kernels.compiler import inner
from rollick.kernels.routines import Routine, address_in, attempt, call, raise_again, routine

MAX_TASKS = 256
_SPINS = 3000

# The board has a cache line per row: the job, its progress, a claim per task, and a row per thread.
_JOB, _PROGRESS, _CLAIMS, _THREADS = 0, 1, 2, 2 + MAX_TASKS
_TICKET, _ROUTINE = 0, 1  # the job's columns
_FINISHED, _FAILED = 0, 1  # the progress's columns
_ASLEEP, _LOCK, _STATUS, _ERROR = range(4)  # a thread's columns
# A ticket holds the job's number and its task count in one word, so that they are read together.
_TICKET_BASE = 2 * MAX_TASKS
_STOP = -1


class ThreadPool:
    """`size - 1` helper threads, which start with the first job that they can share."""

    def __init__(self, size: int) -> None:
        self.size = min(size, MAX_TASKS)
        self._board: Integers = aligned_zeros((_THREADS + self.size, 8), np.int64)
        self.lock = threading.RLock()
        """A Python thread holds it from when it sets a job up until that has run."""
        self._helpers: list[threading.Thread] = []
        self._run = Routine(_run_and_share, self._board) if self.size > 1 else Routine(_run_alone)
        self._serve = Routine(_serve, self._board) if self.size > 1 else None
        self.close = weakref.finalize(self, _shut_down, self._board, self._run, self._helpers, os.getpid())
        """Ends the helpers. Jobs then run on the calling thread alone."""

    def run(self, job: Routine, count: int, *, keeps_gil: bool = True) -> None:
        """Calls `job(task, thread)` for the tasks 0 to count - 1, and returns when all are done.

        A job with users' code must not keep the GIL: Numba takes it when a thread first uses `np.random`, for one.
        """
        if count > MAX_TASKS:
            raise ValueError(f"a job has at most {MAX_TASKS} tasks")
        with self.lock:
            if self._serve and count > 1:
                self._start_helpers(self._serve)
            self._run.run(job.address, count, keeps_gil=keeps_gil)

    def _start_helpers(self, serve: Routine) -> None:
        self._serve = None
        if not self.close.alive:
            return
        compile_queue.compile_all()
        for thread in range(self.size):
            self._board[_THREADS + thread, _LOCK] = _held_lock()
        for thread in range(1, self.size):
            name = f"rollick-kernel-{thread}"
            self._helpers.append(threading.Thread(None, serve.run_as_thread, name, (thread,), daemon=True))
            self._helpers[-1].start()

    def sleeping(self) -> int:
        """How many helpers are blocked, and so use no processor time."""
        return int(self._board[_THREADS + 1 :, _ASLEEP].sum())


def _held_lock() -> int:
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
    lock = int(allocate())
    ctypes.pythonapi.PyThread_acquire_lock(ctypes.c_void_p(lock), 1)
    return lock


def _shut_down(board: Integers, run: Routine, helpers: list[threading.Thread], process: int) -> None:
    if helpers and process == os.getpid():
        run.run(0, _STOP)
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


@inner
def _work(board: Integers, thread: int, ticket: int) -> None:
    count = ticket % _TICKET_BASE
    start = thread * count // (len(board) - _THREADS)
    error = address_in(board, (_THREADS + thread) * board.shape[1] + _ERROR)
    finished = 0
    for offset in range(count):
        task = (start + offset) % count
        claim = _CLAIMS + task
        if atomics.load(board, claim, 0) < ticket and atomics.fetch_max(board, claim, 0, ticket) < ticket:
            # The job cannot end while this task is open, so the board still describes it.
            status = attempt(board[_JOB, _ROUTINE], (task, thread), error)
            if status:
                board[_THREADS + thread, _STATUS] = status
                board[_PROGRESS, _FAILED] = _THREADS + thread
            finished += 1
    if finished and atomics.add(board, _PROGRESS, _FINISHED, finished) + finished == count:
        _wake(board, 0)


@routine
def _serve(thread: int, board: Integers) -> None:
    while True:
        ticket = atomics.load(board, _JOB, _TICKET)
        if ticket == _STOP:
            return
        _work(board, thread, ticket)
        _await_change(board, thread, _JOB, ticket)


@inner
def _post(board: Integers, ticket: int, threads: int) -> None:
    atomics.exchange(board, _JOB, _TICKET, ticket)
    for thread in range(1, len(board) - _THREADS):
        if thread < threads:
            _wake(board, thread)


@routine
def _run_alone(job: int, count: int) -> None:
    for task in range(count):
        call(job, (task, 0))


@routine
def _run_and_share(job: int, count: int, board: Integers) -> None:
    previous = board[_JOB, _TICKET]
    if count == _STOP:
        _post(board, _STOP, len(board))
    elif count < 2 or previous == _STOP:
        _run_alone(job, count)
    else:
        ticket = (previous // _TICKET_BASE + 1) * _TICKET_BASE + count
        board[_JOB, _ROUTINE] = job
        board[_PROGRESS, _FINISHED] = board[_PROGRESS, _FAILED] = 0
        _post(board, ticket, count)
        _work(board, 0, ticket)
        while True:
            finished = atomics.load(board, _PROGRESS, _FINISHED)
            if finished == count:
                break
            _await_change(board, 0, _PROGRESS, finished)
        row = board[_PROGRESS, _FAILED]
        if row:
            raise_again(board[row, _STATUS], board[row, _ERROR])
