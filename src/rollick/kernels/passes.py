"""Forward and backward passes of an MLP over a whole batch, with the loss between them.

Threads share the rows on the way forward and back, and then share the weights, each of whose gradients is summed
over all rows by one thread. So no gradient is written twice, and the thread count changes no result.
"""

from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Doubles, Floats, Integers, aligned_zeros, round_up
from rollick.kernels import adam, mlp, norm_and_skip, simd, thread_pool
from rollick.kernels.compiler import inner, kernel
from rollick.kernels.matmul import Finish
from rollick.kernels.mlp_layout import BLOCK_ROWS, DENSE, LANES, NORM, Mlp, Step, step_at, steps_of

_ADD, _STORE = int(Finish.ADD), int(Finish.STORE)
_PANEL, _DEPTH = 64, 128

# The columns of a selection of outputs, which has a row for each branch that it needs: that branch, the first of
# its outputs that is wanted, how many are, and their first column in the results.
BRANCH, FIRST, COUNT, PLACE = range(4)

# The columns of the table of slices. A slice is some lines of one step's weights, and so a span of the flat buffer.
_DOWN, _DOWN_STRIDE, _HEIGHT, _ACROSS, _ACROSS_STRIDE, _WIDTH, _START, _STRIDE = range(8)


class Panels(NamedTuple):
    """The operands of the weights' gradients: each step's inputs, and the gradient of its outputs.

    Each is [panel, row, feature]. A panel has up to 64 features, so the matmul reads it in order however wide it is.
    """

    values: Floats  # it starts with a one, by which a norm's operands are summed over the rows
    rows: int
    places: Integers  # [selected branch, step, operand, 2]: its start and its row stride
    slices: Integers
    squares: Doubles  # [slice]: of its gradient


def block_width(net: Mlp, selection: Integers, rows: int) -> int:
    """Half blocks, if whole ones would leave a thread idle."""
    return BLOCK_ROWS if len(selection) * -(-rows // BLOCK_ROWS) >= len(net.blocks) else BLOCK_ROWS // 2


def build_activations(net: Mlp, selection: Integers, rows: int) -> Floats:
    """Room for what a forward pass keeps for the way back: [selected branch, block, feature, row]."""
    width = block_width(net, selection, rows)
    return aligned_zeros((len(selection), -(-rows // width), net.blocks.shape[1], width))


def build_panels(net: Mlp, selection: Integers, rows: int) -> Panels:
    rows = round_up(rows, LANES)
    places = np.zeros((len(selection), net.steps.shape[1], 2, 2), np.int64)
    slices = []
    used = LANES
    for selected, branch in enumerate(selection[:, BRANCH]):
        for index, step in enumerate(steps_of(net, branch)):
            if step.kind not in (DENSE, NORM):
                continue
            operands = []
            for features in (step.inputs + (step.kind == DENSE), step.outputs):
                stride = min(round_up(features, LANES), _PANEL)
                operands.append((used, stride, features))
                used += rows * round_up(features, stride)
            places[selected, index] = [operand[:2] for operand in operands]
            slices += _slices(step, operands, rows)
    values = aligned_zeros((used,))
    values[0] = 1.0
    return Panels(values, rows, places, np.array(slices, np.int64), np.zeros(len(slices)))


def _slices(step: Step, operands: list[tuple[int, int, int]], rows: int) -> list[tuple[int, ...]]:
    stride = max(step.input_stride, step.output_stride)
    if step.kind == NORM:
        return [(0, 0, 1, *operand, step.offset + line * stride, stride) for line, operand in enumerate(operands)]
    (down, down_stride, height), across = operands if step.output_stride == 1 else reversed(operands)
    # Tall slices read the other operand less often, and short ones keep more threads busy.
    tallest = _PANEL if height > 6 * _PANEL else _PANEL // 2
    slices: list[tuple[int, ...]] = []
    for top in range(0, height, tallest):
        corner = down + top // _PANEL * _PANEL * rows + top % _PANEL
        slices.append((corner, down_stride, min(tallest, height - top), *across, step.offset + top * stride, stride))
    return slices


@inner
def _task_count(items: int) -> int:
    return min(items, thread_pool.MAX_TASKS)


@inner
def _items_of(task: int, items: int) -> tuple[int, int]:
    return task * items // _task_count(items), (task + 1) * items // _task_count(items)


@inner
def _forward_task(
    task: int, thread: int, net: Mlp, selection: Integers, kept: Floats, inputs: Floats, results: Floats
) -> None:
    width = kept.shape[3]
    blocks = (len(inputs) + width - 1) // width
    first, stop = _items_of(task, len(selection) * blocks)
    for item in range(first, stop):
        selected = selection[item // blocks]
        start = item % blocks * width
        wanted = results[start : start + width]
        block = kept[item // blocks, item % blocks] if len(kept) else net.blocks[thread]
        mlp.load_inputs(net, selected[BRANCH], inputs[start : start + width], block)
        outputs = block[mlp.forward(net, selected[BRANCH], thread, block, len(wanted)) + selected[FIRST] :]
        for feature in range(selected[COUNT]):
            for row in range(len(wanted)):
                wanted[row, selected[PLACE] + feature] = outputs[feature, row]


_forward_job = thread_pool.tasks(_forward_task)


@kernel
def forward(net: Mlp, selection: Integers, kept: Floats, inputs: Floats, results: Floats) -> None:
    """Fills results [row, output]. If `kept` is empty, it keeps no activations, and gives only a block's width."""
    blocks = (len(inputs) + kept.shape[3] - 1) // kept.shape[3]
    job = _forward_job((net, selection, kept, inputs, results))
    thread_pool.run(net.board, _task_count(len(selection) * blocks), job)


@inner
def _to_panels(transpose: int, panels: Panels, features: Floats, start: int, rows: int, place: Integers) -> None:
    """Copies a block's `features` to an operand's rows from `start` on."""
    for first in range(0, len(features), _PANEL):
        source = (simd.address_of(features, first * features.shape[1]), features.shape[1])
        target = (simd.address_of(panels.values, place[0] + start * place[1] + first * panels.rows), place[1])
        simd.transpose(transpose, (min(_PANEL, len(features) - first), rows) + source + target)  # noqa: RUF005


@inner
def _backward_task(
    task: int, _thread: int, net: Mlp, selection: Integers, kept: Floats, panels: Panels, given: Floats
) -> None:
    for_weights = len(panels.slices) > 0
    width = kept.shape[3]
    blocks = (len(given) + width - 1) // width
    first, stop = _items_of(task, len(selection) * blocks)
    for item in range(first, stop):
        selected = selection[item // blocks]
        depth = net.depths[selected[BRANCH]]
        last = step_at(net, selected[BRANCH], depth - 1)
        block = kept[item // blocks, item % blocks]
        start = item % blocks * width
        rows = min(width, len(given) - start)
        outputs = block[last.target :]
        for feature in range(last.outputs):
            column = selected[PLACE] + feature - selected[FIRST]
            is_selected = selected[FIRST] <= feature < selected[FIRST] + selected[COUNT]
            for row in range(rows):
                outputs[feature, row] = given[start + row, column] if is_selected else np.float32(0)
        for index in range(depth - 1, -1, -1):
            step = step_at(net, selected[BRANCH], index)
            is_dense = step.kind == DENSE
            if not is_dense:
                norm_and_skip.backward(net.beyond_dense, net, step, block, rows)
            if for_weights and (is_dense or step.kind == NORM):
                places = panels.places[item // blocks, index]
                inputs = block[step.source if is_dense else step.other :][: step.inputs + is_dense]
                _to_panels(net.transpose, panels, inputs, start, rows, places[0])
                _to_panels(net.transpose, panels, block[step.target :][: step.outputs], start, rows, places[1])
            if is_dense and (index > 0 or not for_weights):
                mlp.input_gradient(net, step, block, rows)


@inner
def _weights_task(task: int, _thread: int, matmul: int, panels: Panels, rows: int, gradients: Floats) -> None:
    first, stop = _items_of(task, len(panels.slices))
    for item in range(first, stop):
        part = panels.slices[item]
        for top in range(0, rows, _DEPTH):
            left = (simd.address_of(panels.values, part[_DOWN] + top * part[_DOWN_STRIDE]), 1, part[_DOWN_STRIDE])
            for side in range(0, part[_WIDTH], _PANEL):
                shape = (part[_HEIGHT], min(_PANEL, part[_WIDTH] - side), min(_DEPTH, rows - top))
                corner = part[_ACROSS] + side * panels.rows + top * part[_ACROSS_STRIDE]
                right = (simd.address_of(panels.values, corner), part[_ACROSS_STRIDE])
                result = (simd.address_of(gradients, part[_START] + side), part[_STRIDE], _ADD if top else _STORE)
                simd.matmul(matmul, shape + left + right + result)
        panels.squares[item] = adam.sum_of_squares(gradients[part[_START] :][: part[_HEIGHT] * part[_STRIDE]])


_backward_job = thread_pool.tasks(_backward_task)
_weights_job = thread_pool.tasks(_weights_task)
NO_PANELS = Panels(np.zeros(0, np.float32), 0, np.zeros((0,) * 4, np.int64), np.zeros((0, 8), np.int64), np.zeros(0))


@kernel
def backward(net: Mlp, selection: Integers, kept: Floats, panels: Panels, given: Floats, gradients: Floats) -> float:
    """Once after a `forward` that kept its activations. `given` is the loss's gradient by the results.

    It fills the selected weights' `gradients`, and returns the sum of their squares. With NO_PANELS, each block of
    `kept` starts with the gradient by its inputs instead.
    """
    blocks = (len(given) + kept.shape[3] - 1) // kept.shape[3]
    job = _backward_job((net, selection, kept, panels, given))
    thread_pool.run(net.board, _task_count(len(selection) * blocks), job)
    if not len(panels.slices):
        return 0.0
    job = _weights_job((net.matmul, panels, len(given), gradients))
    thread_pool.run(net.board, _task_count(len(panels.slices)), job)
    total = 0.0
    for squares in panels.squares:
        total += squares
    return total


@kernel
def add_input_gradient(net: Mlp, selection: Integers, kept: Floats, first_column: int, result: Floats) -> None:
    """After a `backward` with NO_PANELS, adds the gradient by an input row's values from `first_column` on."""
    width = kept.shape[3]
    for index, branch in enumerate(selection[:, BRANCH]):
        for feature in range(step_at(net, branch, 0).inputs):
            column = net.columns[branch, feature] - first_column
            if column >= 0:
                for row in range(len(result)):
                    result[row, column] += kept[index, row // width, feature, row % width]
