"""A network's passes over a whole batch, which the threads share by branch and by blocks of rows.

The sizes alone decide the order of every sum, so the thread count changes no bit.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import Array, Flags, Floats, Integers, address_of
from rollick.data.spaces import Inputs
from rollick.kernels import recurrence
from rollick.kernels.blocks import MAX_BLOCK_ROWS
from rollick.kernels.program import NOTHING, Job, Operand, Program, Runner, Slot, Task
from rollick.kernels.routines import Routine
from rollick.kernels.thread_pool import MAX_TASKS, ThreadPool
from rollick.networks.compiled.dense import FEW_ROWS
from rollick.networks.compiled.recording import Recording, branches_of
from rollick.networks.compiled.tape import Gradients, Tape, Value
from rollick.networks.compiled.weights import Weights
from rollick.networks.layers import RNN
from rollick.networks.spec import ACTION, NetworkSpec

_MAX_BLOCK_FLOATS = 2**22
_MAX_SHARDS = 64
_MAX_SHARD_FLOATS = 2**26  # for all shards together
_ROWS_A_SHARD = 256
_MAX_SIZES = 64


class Model(NamedTuple):
    spec: NetworkSpec
    weights: Weights
    threads: ThreadPool


def block_rows_for(spec: NetworkSpec, picks: int, steps: int = 1) -> int:
    """Fewer than the most, if there would be too few blocks for the threads, or a block would outgrow the cache."""
    rows = MAX_BLOCK_ROWS
    while rows > 16 and rows * steps * spec.cost().activations > _MAX_BLOCK_FLOATS:
        rows //= 2
    if steps > 1:
        return min(rows, 16 if picks < 128 else 32)
    return min(rows, 16 if picks <= 16 else 32 if picks < 128 else rows)


def shard_count(spec: NetworkSpec, rows: int) -> int:
    """How many gradients a minibatch's blocks are summed into, at most.

    More shards keep more cores busy, but each must be written and read once more.
    """
    cost = spec.cost()
    wanted = max(2, rows * cost.multiplications // (_ROWS_A_SHARD * cost.parameters))
    allowed = max(1, min(wanted, _MAX_SHARDS, _MAX_SHARD_FLOATS // cost.parameters))
    return 1 << (allowed.bit_length() - 1)  # as counts of cores usually are


def working_rows(spec: NetworkSpec, picks: int, steps: int, threads: int) -> int:
    """The rows whose activations the threads hold at once, in a pass that does not keep them all."""
    rows = block_rows_for(spec, picks, steps)
    return rows * min(-(-picks // rows), threads)


def checked_inputs(spec: NetworkSpec, inputs: Inputs) -> Inputs:
    """As the kernels take them, since those check no bounds. Pixels are bytes, or else standardised floats."""
    rows = len(inputs.observation)
    shapes = inputs.observation.shape, inputs.pixels.shape
    wanted = (rows, spec.spaces.observation_size), (rows, spec.spaces.pixel_size)
    if shapes != wanted:
        raise ValueError(f"the observation and the pixels have the shapes {shapes}, not {wanted}")
    pixels: Any = np.ascontiguousarray(inputs.pixels, np.uint8 if inputs.pixels.dtype == np.uint8 else np.float32)
    return Inputs(np.ascontiguousarray(inputs.observation, np.float32), pixels, inputs.mask)


class Pass:
    """Its tapes have memory for each of `kept_blocks`, or else for each task that can run at the same time."""

    def __init__(
        self, model: Model, outputs: Sequence[str], tapes: list[Tape], steps: int = 1, kept_blocks: int = 0
    ) -> None:
        self.width = sum(model.spec.widths[name] for name in outputs)
        self._state_size = sum(layer.state_size for layer, _ in model.spec.layers() if isinstance(layer, RNN))
        self._tapes = tapes
        self._threads = model.threads.size
        self._is_kept = kept_blocks > 0
        self._kept_steps = 1 if tapes[0].gradients == "none" else steps
        self._memories = [tape.memory(kept_blocks, self._kept_steps) for tape in tapes]
        self._runner = Runner(model.threads, max(tape.scratch_floats for tape in tapes))
        self._slots = self._runner.slots
        self._slots[Slot.STEPS] = steps
        self._block_rows = tapes[0].block_rows
        self._in_order: Integers = np.arange(0)
        self._jobs: dict[int, list[Job]] = {}
        self._awaited: int | None = None
        """The rows of a forward pass that no backward pass has followed."""

    def point(self, slot: Slot, array: Array) -> None:
        """The caller has checked its shape, and keeps it."""
        self._slots[slot] = address_of(array)

    def set_steps(self, steps: int) -> None:
        """Of each sequence. A pass that keeps its activations has room only for those that it was built for."""
        if self._is_kept and steps > self._kept_steps:
            raise ValueError(f"a pass for sequences of {self._kept_steps} steps cannot take {steps}")
        self._slots[Slot.STEPS] = steps

    def point_to_sequences(self, first: Flags, state: Floats, rows: int) -> None:
        """Of a segment with so many rows. `first` is [time, column], and `state` is [sequence, column, size]."""
        height, columns = first.shape
        sequences = -(-height // self._slots[Slot.STEPS])
        if state.shape[1:] != (columns, self._state_size) or len(state) < sequences or rows != first.size:
            raise ValueError(f"states of shape {state.shape} do not fit first flags of shape {first.shape}")
        self._sequences = np.ascontiguousarray(first, bool), np.ascontiguousarray(state, np.float32)
        self.point(Slot.FIRST, self._sequences[0])
        self.point(Slot.STATE, self._sequences[1])
        self._slots[Slot.COLUMNS] = columns
        self._slots[Slot.ROW_COUNT] = first.size

    def _tasks(self, branch: int, forward: Program, backward: Program, spans: Sequence[tuple[int, int]]) -> list[Task]:
        """One for each span of the picks."""
        owners = min(len(spans), self._threads)
        if not self._is_kept and owners > len(self._memories[branch]):
            self._memories[branch] = self._tapes[branch].memory(owners, self._kept_steps)
            self._jobs.clear()
        memory = self._memories[branch]
        start = address_of(memory)
        size = memory.strides[0]
        by_step = memory.strides[1] if self._kept_steps > 1 else 0
        by_block = size if self._is_kept else 0
        by_thread = size if not self._is_kept and len(spans) > owners else 0
        by_task = size - by_block - by_thread
        programs = forward.address, backward.address
        return [
            Task(*programs, *span, self._block_rows, start + index * by_task, by_thread, by_block, by_step)
            for index, span in enumerate(spans)
        ]

    def _shared_out(self, blocks: int, *, forward: bool, backward: bool, most: int = MAX_TASKS) -> list[Task]:
        """Up to `most` tasks for each branch, with whole blocks."""
        count = max(min(blocks, most, MAX_TASKS // len(self._tapes)), 1)
        spans = list(itertools.pairwise(blocks * task // count * self._block_rows for task in range(count + 1)))
        tasks = []
        for branch, tape in enumerate(self._tapes):
            tasks += self._tasks(
                branch, tape.forward if forward else NOTHING, tape.backward if backward else NOTHING, spans
            )
        return tasks

    def _jobs_for(self, picks: int) -> list[Job]:
        """They are kept by the count of blocks."""
        self._slots[Slot.PICK_COUNT] = picks
        blocks = -(-picks // self._block_rows)
        if blocks not in self._jobs:
            if len(self._jobs) >= _MAX_SIZES:
                self._jobs.clear()
            self._jobs[blocks] = [self._runner.job(tasks) for tasks in self._plan(blocks)]
        return self._jobs[blocks]

    def _plan(self, blocks: int) -> list[list[Task]]:
        """The tasks of each job. The first is the forward pass."""
        return [self._shared_out(blocks, forward=True, backward=False)]

    def results_for(self, inputs: Inputs, action: Floats | None, count: int) -> Floats:
        """Runs forward on inputs that have been checked. They are so many rows or sequences."""
        results = np.empty((len(inputs.observation), self.width), np.float32)
        self.point(Slot.VALUES, inputs.observation)
        if inputs.pixels.size:
            self.point(Slot.PIXELS, inputs.pixels)
        if action is not None:
            self.point(Slot.ACTION, action)
        self.point(Slot.RESULTS, results)
        if count > len(self._in_order):
            self._in_order = np.arange(count)
            self.point(Slot.PICKS, self._in_order)
        self._awaited = len(results)
        forward, *self._later_jobs = self._jobs_for(count)
        forward.run()
        return results


def _groups(spec: NetworkSpec, names: Sequence[str]) -> list[list[str]]:
    branches = branches_of(spec, names)
    return branches if len(branches) <= MAX_TASKS else [list(names)]


def _give_results(
    tape: Tape, spec: NetworkSpec, outputs: Sequence[str], recording: Recording
) -> list[tuple[Value, int]]:
    """Has the forward pass store its share of the outputs. Returns each value with its first column."""
    width = sum(spec.widths[name] for name in outputs)
    placed = []
    start = 0
    for name in outputs:
        column = start
        for value in recording.results[name] if name in recording.names else ():
            tape.scatter(tape.forward, value.size, value.place, Operand(Slot.RESULTS).plus(column), width)
            placed.append((value, column))
            column += value.size
        start += spec.widths[name]
    return placed


class Inference(Pass):
    """With `gives_state`, it runs every recurrent layer for one step. With `as_one`, a task runs all branches."""

    def __init__(
        self,
        model: Model,
        outputs: Sequence[str],
        picks: int,
        *,
        steps: int = 1,
        as_one: bool = False,
        gives_state: bool = False,
        pixel_type: type = np.uint8,
        pixel_width: int | None = None,
    ) -> None:
        spec = model.spec
        recurrent = [block.name for block in spec.blocks if any(isinstance(layer, RNN) for layer in block.layers)]
        names = [*outputs, *recurrent] if gives_state else list(outputs)
        block_rows = FEW_ROWS if picks <= FEW_ROWS else block_rows_for(spec, picks, steps)
        tapes = []
        for branch in [names] if as_one else _groups(spec, names):
            tapes.append(tape := Tape(model.weights, block_rows, "none"))
            recording = Recording(
                tape, spec, branch, pixel_type=pixel_type, pixel_width=pixel_width, gives_state=gives_state
            )
            _give_results(tape, spec, outputs, recording)
        super().__init__(model, outputs, tapes, steps)

    def job_over(self, spans: Sequence[tuple[int, int]]) -> Job:
        """With a task for each span of the picks. Nothing else may run this pass."""
        [tape] = self._tapes
        return self._runner.job(self._tasks(0, tape.forward, NOTHING, spans))


class Backprop(Pass):
    """A forward pass that keeps its activations, and after the caller's loss a backward pass.

    Threads share the rows on the way back, and then the weights. So each weight's gradient is written once.
    """

    def __init__(
        self,
        model: Model,
        outputs: Sequence[str],
        rows: int,
        gradients: Gradients,
        pixel_type: type,
        steps: int = 1,
        block_rows: int = 0,
    ) -> None:
        """In a recurrent network, each of its `rows` is a sequence of up to `steps`."""
        spec = model.spec
        self.capacity = rows
        width = sum(spec.widths[name] for name in outputs)
        block_rows = block_rows or block_rows_for(spec, rows)
        branches = _groups(spec, outputs)
        self.branches = len(branches)
        tapes = []
        for index, branch in enumerate(branches):
            tapes.append(tape := Tape(model.weights, block_rows, gradients))
            recording = Recording(tape, spec, branch, pixel_type=pixel_type)
            placed = _give_results(tape, spec, outputs, recording)
            for value, _ in placed:
                value.readers += 1
            for value, column in placed:
                given = tape.allocate(value.size)
                tape.gather(tape.backward, Slot.RESULT_GRADIENT, width, column + np.arange(value.size), given)
                tape.add_gradient(value, given)
            tape.record_backward()
            if gradients == "action" and (action := recording.action):
                target = Operand(Slot.RESULTS).plus(index * action.size)
                tape.scatter(tape.backward, action.size, tape.gradient_of(action), target, len(branches) * action.size)
        super().__init__(model, outputs, tapes, steps, kept_blocks=-(-rows // block_rows))
        self._action_size = spec.widths[ACTION]

    def _run_backward(self, result_gradient: Floats) -> None:
        count = self._awaited
        if count is None:
            raise ValueError("each backward pass needs a forward pass of its own")
        if np.shape(result_gradient) != (count, self.width):
            shapes = f"{np.shape(result_gradient)}, but the outputs have {count, self.width}"
            raise ValueError(f"a derivative has the shape {shapes}")
        self._awaited = None
        result_gradient = np.ascontiguousarray(result_gradient, np.float32)
        self.point(Slot.RESULT_GRADIENT, result_gradient)
        for job in self._later_jobs:
            job.run()

    def _plan(self, blocks: int) -> list[list[Task]]:
        parts = [(*part, branch) for branch, tape in enumerate(self._tapes) for part in tape.weight_programs]
        parts.sort(key=lambda part: part[0])  # as Adam's tasks are, so that a thread finds its gradients in its cache
        whole = [(0, blocks * self._block_rows)]
        tasks = [task for _, program, branch in parts for task in self._tasks(branch, NOTHING, program, whole)]
        for_weights = [tasks[start : start + MAX_TASKS] for start in range(0, len(tasks), MAX_TASKS)]
        return [*super()._plan(blocks), self._shared_out(blocks, forward=False, backward=True), *for_weights]

    def action_gradient(self, result_gradient: Floats) -> Floats:
        shares = np.zeros((len(result_gradient), self.branches, self._action_size), np.float32)
        self.point(Slot.RESULTS, shares)
        self._run_backward(result_gradient)
        return np.add.reduce(shares, 1)  # type: ignore[no-any-return]

    def weight_gradient(self, result_gradient: Floats, gradients: Floats) -> None:
        """Fills the parts of a flat buffer that belong to its layers."""
        self.point(Slot.GRADIENTS, gradients)
        self._run_backward(result_gradient)


class Fused(Pass):
    """Each block runs forward, through the losses, and backward, while its activations are still in the cache.

    A task sums its blocks' gradients into its shard. A loss is a routine with the operands (task, thread, rows, picks,
    outputs, stride, gradients, accumulate). It overwrites the outputs [feature, row] with their gradient.
    """

    def __init__(self, model: Model, losses: Mapping[str, Routine], picks: int, steps: int, shards: Floats) -> None:
        spec = model.spec
        self._shards = shards
        tapes = []
        for branch in branches_of(spec, list(losses)):
            tapes.append(tape := Tape(model.weights, block_rows_for(spec, picks, steps), "weights"))
            results = Recording(tape, spec, branch).results
            outputs = [(results[name][0], losses[name]) for name in branch]
            for value, _ in outputs:
                value.readers += 1
            for value, loss in outputs:
                tape.add_gradient(value, _through_loss(tape, value, loss))
            tape.record_backward()
        super().__init__(model, list(losses), tapes, steps)
        self.point(Slot.GRADIENTS, shards)

    def _plan(self, blocks: int) -> list[list[Task]]:
        tasks = self._shared_out(blocks, forward=True, backward=True, most=len(self._shards))
        shards = len(tasks) // len(self._tapes)
        return [[task._replace(shard=index % shards * self._shards.strides[0]) for index, task in enumerate(tasks)]]

    def run(self, picks: Integers) -> tuple[int, int]:
        """Returns how many tasks ran, and how many shards they wrote."""
        self.point(Slot.PICKS, picks)
        [job] = self._jobs_for(len(picks))
        job.run()
        return len(job.table), len(job.table) // len(self._tapes)


def _through_loss(tape: Tape, outputs: Value, loss: Routine) -> Operand:
    """The gradient by the outputs. In sequences, the loss gets only the rows that acted."""
    gradient = tape.allocate(outputs.size)
    rest = gradient, tape.stride, Slot.GRADIENTS, Slot.ACCUMULATE
    if tape.picks is Slot.PICKS:
        tape.copy(tape.backward, outputs.size, outputs.place, gradient)
        tape.backward.add(loss, Slot.TASK, Slot.THREAD, Slot.ROWS, Slot.PICKS, *rest)
        return gradient
    rows = (
        Slot.ROWS,
        tape.written_picks,
        Slot.ACTED,
        outputs.place,
        outputs.size,
        tape.allocate_integers(MAX_BLOCK_ROWS),
    )
    tape.backward.add(Routine(recurrence.loss_of_acted, loss), Slot.TASK, Slot.THREAD, *rows, *rest)
    return gradient
