"""Programs: lists of routines with their operands, which Python puts together and threads run with no Python between.

A network's passes are programs, and so is a rollout. An operand is a constant plus one slot of the frame, which holds
what differs between calls, threads and blocks of rows.
"""

import enum
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Integers, address_of, aligned_zeros
from rollick.kernels.compiler import inner
from rollick.kernels.routines import Routine, address_in, call, pointer, routine
from rollick.kernels.thread_pool import ThreadPool

_MAX_OPERANDS = 24


class Slot(enum.IntEnum):
    """Python sets those before TASK. All from VALUES to SCRATCH are addresses."""

    ZERO = 0
    STEPS = enum.auto()  # how often each program runs for a block: the length of a sequence, or a rollout's ticks
    PICK_COUNT = enum.auto()  # no task goes beyond it
    COLUMNS = enum.auto()  # of the segment that sequences lie in
    ROW_COUNT = enum.auto()  # in that segment
    VALUES = enum.auto()
    PIXELS = enum.auto()
    ACTION = enum.auto()
    FIRST = enum.auto()
    ACTED = enum.auto()
    STATE = enum.auto()
    NEXT_STATE = enum.auto()
    RESULTS = enum.auto()
    RESULT_GRADIENT = enum.auto()
    PICKS = enum.auto()  # the numbers of the rows or sequences; in a frame, those of its block
    GRADIENTS = enum.auto()  # the weights'; in a frame, its shard's
    SCRATCH = enum.auto()  # in a frame, its thread's
    TASK = enum.auto()
    THREAD = enum.auto()
    BLOCK = enum.auto()  # the address of the block's activations, at this time step
    BLOCK_BEFORE = enum.auto()  # and at the steps before and after it
    BLOCK_AFTER = enum.auto()
    ROWS = enum.auto()  # in the block
    TIME = enum.auto()
    STEPS_LEFT = enum.auto()
    ACCUMULATE = enum.auto()  # 0 until the task has written its weights' gradients once


class Operand(NamedTuple):
    slot: Slot
    constant: int = 0

    def plus(self, floats: int) -> "Operand":
        """For an address."""
        return Operand(self.slot, self.constant + 4 * floats)


class Program:
    def __init__(self) -> None:
        self._words: list[int] = []
        self._kept: list[object] = []

    def add(self, function: Routine, *operands: "int | Slot | Operand | Routine | Integers") -> None:
        """A routine or an array stands for its address."""
        assert len(operands) <= _MAX_OPERANDS and "address" not in vars(self)
        self._kept += (function, *operands)
        self._words += (function.address, len(operands))
        for operand in operands:
            if isinstance(operand, Slot):
                self._words += (operand, 0)
            elif isinstance(operand, Operand):
                self._words += operand
            elif isinstance(operand, Routine):
                self._words += (Slot.ZERO, operand.address)
            else:
                self._words += (Slot.ZERO, address_of(operand) if isinstance(operand, np.ndarray) else operand)

    @cached_property
    def address(self) -> int:
        """After this, nothing can be added."""
        self._code = np.array([*self._words, 0], np.int64)
        return address_of(self._code)


class Task(NamedTuple):
    """For each block of its picks, it runs `forward` through the time steps, and then `backward` back through them."""

    forward: int
    backward: int
    start: int = 0
    stop: int = 1
    block_rows: int = 1
    memory: int = 0
    """The address of the activations. The next three are the bytes from one of each to the next."""
    by_thread: int = 0
    by_block: int = 0
    by_step: int = 0
    shard: int = 0
    """The bytes from the first shard of the gradients to its own."""


NOTHING = Program()
STOP = Task._fields.index("stop")


class Runner:
    """Runs tables of tasks. Their programs must be kept meanwhile, and so must the arrays that `slots` points to."""

    def __init__(self, threads: ThreadPool, scratch_floats: int = 0) -> None:
        self._threads = threads
        self.slots: Integers = np.zeros(Slot.TASK, np.int64)
        self._frames = aligned_zeros((threads.size, 64), np.int64)
        self._scratch = aligned_zeros((threads.size, scratch_floats + -scratch_floats % 16))
        self.slots[Slot.STEPS] = 1
        self.slots[Slot.PICK_COUNT] = 2**62
        self.slots[Slot.SCRATCH] = address_of(self._scratch)
        self.job([])  # so that it is compiled at the start

    def job_of(self, programs: Sequence[Program]) -> "Job":
        """With a task for each program. It keeps them."""
        return self.job([Task(program.address, NOTHING.address) for program in programs])._replace(
            kept=(self, programs)
        )

    def job(self, tasks: Sequence[Task]) -> "Job":
        table = np.zeros((len(tasks), 16), np.int64)  # cache lines of their own, for tasks that change their `stop`
        table[:, : len(Task._fields)] = np.reshape(tasks, (-1, len(Task._fields)))
        fixed = table, self.slots, self._frames, self._scratch.strides[0]
        return Job(self._threads, Routine(_run_task, *fixed), table, self.slots)


class Job(NamedTuple):
    threads: ThreadPool
    routine: Routine
    """It takes a task and a thread."""
    table: Integers
    slots: Integers
    kept: object = None

    def run(self, *, keeps_gil: bool = True) -> None:
        self.threads.run(self.routine, len(self.table), keeps_gil=keeps_gil)


_STEPS, _PICK_COUNT = int(Slot.STEPS), int(Slot.PICK_COUNT)
_PICKS, _GRADIENTS, _SCRATCH = range(Slot.PICKS, Slot.TASK)
_TASK, _THREAD, _BLOCK, _BLOCK_BEFORE, _BLOCK_AFTER, _ROWS, _TIME, _STEPS_LEFT, _ACCUMULATE = range(
    Slot.TASK, len(Slot)
)
_OPERANDS = len(Slot)


@inner
def _run_program(address: int, frame_address: int) -> None:
    code = pointer(address, np.int64)
    frame = pointer(frame_address, np.int64)
    at = 0
    while code[at]:
        count = code[at + 1]
        for index in range(count):
            frame[_OPERANDS + index] = frame[code[at + 2 + 2 * index]] + code[at + 3 + 2 * index]
        call(code[at], frame_address + 8 * _OPERANDS)
        at += 2 + 2 * count


@routine
def _run_task(number: int, thread: int, table: Integers, slots: Integers, frames: Integers, scratch_bytes: int) -> None:
    row = pointer(address_in(table, number * table.shape[1]), np.int64)
    task = Task(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9])
    frame_address = address_in(frames, thread * frames.shape[1])
    frame = pointer(frame_address, np.int64)
    for slot in range(len(slots)):
        frame[slot] = slots[slot]
    frame[_TASK] = number
    frame[_THREAD] = thread
    frame[_SCRATCH] += thread * scratch_bytes
    frame[_GRADIENTS] += task.shard
    frame[_ACCUMULATE] = 0
    steps = frame[_STEPS]
    picks = frame[_PICKS]
    start = task.start
    stop = task.stop if task.stop < frame[_PICK_COUNT] else frame[_PICK_COUNT]
    while start < stop:
        frame[_ROWS] = task.block_rows if start + task.block_rows < stop else stop - start
        frame[_PICKS] = picks + 8 * start
        block = task.memory + thread * task.by_thread + start // task.block_rows * task.by_block
        for turn in range(2 * steps):
            is_forward = turn < steps
            time = turn if is_forward else 2 * steps - 1 - turn
            frame[_TIME] = time
            frame[_STEPS_LEFT] = steps - 1 - time
            frame[_BLOCK] = block + time * task.by_step
            frame[_BLOCK_BEFORE] = frame[_BLOCK] - task.by_step
            frame[_BLOCK_AFTER] = frame[_BLOCK] + task.by_step
            _run_program(task.forward if is_forward else task.backward, frame_address)
            frame[_ACCUMULATE] |= not is_forward
        start += task.block_rows
