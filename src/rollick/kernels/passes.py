"""Forward and backward passes of an MLP over a whole minibatch, for updates that chain several networks.

Threads share the rows on the way forward and back, and then share the weights, each of whose gradients is summed
over all rows by one thread. So no gradient is written twice, and the thread count changes no result.
"""

from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Doubles, Floats, Integers, aligned_zeros, round_up
from rollick.kernels import adam, mlp, simd, team
from rollick.kernels.compiler import inner, kernel, reduction
from rollick.kernels.matmul import Finish
from rollick.kernels.mlp import (
    BLOCK_ROWS,
    INPUT_STRIDE,
    INPUTS,
    LANES,
    OFFSET,
    OUTPUT_STRIDE,
    OUTPUTS,
    SLOPE,
    SOURCE,
    TARGET,
    Mlp,
)

_ADD, _STORE = int(Finish.ADD), int(Finish.STORE)
_SLICE_HEIGHT, _DEPTH = 32, 128

# The columns of the table of slices. A slice is some rows of one layer's matrix, and so a span of the flat buffer.
_DOWN, _DOWN_STRIDE, _HEIGHT, _ACROSS, _ACROSS_STRIDE, _WIDTH, _START, _STRIDE = range(8)


class Tape(NamedTuple):
    """What a pass keeps for the way back."""

    blocks: Floats  # [tower, block, feature, row]
    edges: Integers  # where each tower's outputs lie in a row of results


class Ledger(NamedTuple):
    """What the weights' gradients are computed from, and in."""

    by_row: Floats  # matrices [row, feature] of every layer's inputs, and of the slopes of its outputs
    places: Integers  # [tower, layer, 4]: the start and the stride of those two
    slices: Integers
    squares: Doubles  # [slice]
    gradients: Floats


def build_tape(net: Mlp, rows: int) -> Tape:
    towers, threads = len(net.layers), len(net.blocks)
    width = BLOCK_ROWS if towers * -(-rows // BLOCK_ROWS) >= threads else BLOCK_ROWS // 2
    blocks = aligned_zeros((towers, -(-rows // width), net.blocks.shape[1], width))
    return Tape(blocks, np.cumsum([0, *net.layers[:, -1, OUTPUTS]], dtype=np.int64))


def build_ledger(net: Mlp, rows: int) -> Ledger:
    places, slices, used = np.zeros((*net.layers.shape[:2], 4), np.int64), [], 0
    rows = round_up(rows, LANES)
    for tower, index in np.ndindex(*net.layers.shape[:2]):
        layer = net.layers[tower, index].tolist()
        inputs = used, mlp.row_stride(layer[INPUTS] + 1), layer[INPUTS] + 1
        outputs = used + rows * inputs[1], mlp.row_stride(layer[OUTPUTS]), layer[OUTPUTS]
        places[tower, index], used = (*inputs[:2], *outputs[:2]), outputs[0] + rows * outputs[1]
        (down, line, height), across = (inputs, outputs) if layer[OUTPUT_STRIDE] == 1 else (outputs, inputs)
        stride = max(layer[INPUT_STRIDE], layer[OUTPUT_STRIDE])
        tops = [_SLICE_HEIGHT * number for number in range(max(height // _SLICE_HEIGHT, 1))]
        for top, bottom in zip(tops, [*tops[1:], height], strict=True):
            slices.append((down + top, line, bottom - top, *across, layer[OFFSET] + top * stride, stride))
    by_row = aligned_zeros((used,))
    return Ledger(
        by_row, places, np.array(slices, np.int64), np.zeros(len(slices)), aligned_zeros(net.parameters.shape)
    )


@inner
def _tasks(items: int) -> int:
    return min(items, team.MAX_TASKS)


@inner
def _share(task: int, items: int) -> tuple[int, int]:
    return task * items // _tasks(items), (task + 1) * items // _tasks(items)


@inner
def _forward_share(task: int, _thread: int, net: Mlp, tape: Tape, inputs: Floats, results: Floats) -> None:
    towers, blocks, _, width = tape.blocks.shape
    first, stop = _share(task, towers * blocks)
    for item in range(first, stop):
        tower, start = item // blocks, item % blocks * width
        wanted = results[start : start + width]
        block = tape.blocks[tower, item % blocks]
        mlp.load_inputs(net, tower, inputs[start : start + width], block)
        outputs = block[mlp.forward(net, tower, block, len(wanted)) :]
        for feature in range(net.layers[tower, -1, OUTPUTS]):
            for row in range(len(wanted)):
                wanted[row, tape.edges[tower] + feature] = outputs[feature, row]


_forwarding = team.tasks(_forward_share)


@kernel
def forward(net: Mlp, tape: Tape, inputs: Floats, results: Floats) -> None:
    """Fills results [row, output] with the towers' outputs, side by side."""
    team.run(net.board, _tasks(tape.blocks.shape[0] * tape.blocks.shape[1]), _forwarding((net, tape, inputs, results)))


@inner
def _backward_share(
    task: int, _thread: int, net: Mlp, tape: Tape, ledger: Ledger, slopes: Floats, input_slopes: Floats
) -> None:
    towers, blocks, _, width = tape.blocks.shape
    for_weights = input_slopes.shape[2] == 0
    first, stop = _share(task, towers * blocks)
    for item in range(first, stop):
        tower, start = item // blocks, item % blocks * width
        block, given, head = tape.blocks[tower, item % blocks], slopes[start : start + width], net.layers[tower, -1]
        rows = len(given)
        for feature in range(head[OUTPUTS]):
            for row in range(rows):
                block[head[TARGET] + feature, row] = given[row, tape.edges[tower] + feature]
        for index in range(net.layers.shape[1] - 1, -1, -1):
            layer, places = net.layers[tower, index], ledger.places[tower, index]
            source, target = (
                simd.address_of(block, layer[SOURCE] * width),
                simd.address_of(block, layer[TARGET] * width),
            )
            if for_weights:
                kept = simd.address_of(ledger.by_row, places[0] + start * places[1])
                simd.transpose(net.transpose, (layer[INPUTS] + 1, rows, source, width, kept, places[1]))
                kept = simd.address_of(ledger.by_row, places[2] + start * places[3])
                simd.transpose(net.transpose, (layer[OUTPUTS], rows, target, width, kept, places[3]))
            if index > 0 or not for_weights:
                left = (simd.address_of(net.parameters, layer[OFFSET]), layer[INPUT_STRIDE], layer[OUTPUT_STRIDE])
                rest = (target, width, source, width, layer[SLOPE] if index > 0 else _STORE)
                simd.matmul(net.matmul, (layer[INPUTS], rows, layer[OUTPUTS]) + left + rest)  # noqa: RUF005
        skipped = net.layers[tower, 0, INPUTS] - input_slopes.shape[2]
        for feature in range(input_slopes.shape[2]):
            for row in range(rows):
                input_slopes[tower, start + row, feature] = block[skipped + feature, row]


_backing = team.tasks(_backward_share)


@reduction
def _sum_of_squares(values: Floats) -> float:
    total = 0.0
    for index in range(len(values)):
        total += np.float64(values[index]) * np.float64(values[index])
    return total


@inner
def _weights_share(task: int, _thread: int, matmul: int, ledger: Ledger, rows: int) -> None:
    first, stop = _share(task, len(ledger.slices))
    for item in range(first, stop):
        own = ledger.slices[item]
        for top in range(0, rows, _DEPTH):
            shape = (own[_HEIGHT], own[_WIDTH], min(_DEPTH, rows - top))
            left = (simd.address_of(ledger.by_row, own[_DOWN] + top * own[_DOWN_STRIDE]), 1, own[_DOWN_STRIDE])
            right = (simd.address_of(ledger.by_row, own[_ACROSS] + top * own[_ACROSS_STRIDE]), own[_ACROSS_STRIDE])
            result = (simd.address_of(ledger.gradients, own[_START]), own[_STRIDE], _ADD if top else _STORE)
            simd.matmul(matmul, shape + left + right + result)
        ledger.squares[item] = _sum_of_squares(
            ledger.gradients[own[_START] : own[_START] + own[_HEIGHT] * own[_STRIDE]]
        )


_weighing = team.tasks(_weights_share)


@kernel
def backward(net: Mlp, tape: Tape, ledger: Ledger, slopes: Floats, input_slopes: Floats) -> float:
    """After `forward`, once: takes the loss's gradient by the results.

    It fills input_slopes [tower, row, input] with the gradient by the last inputs. If that has no inputs, it fills
    the weights' gradients instead, and returns the sum of their squares.
    """
    blocks = tape.blocks.shape[0] * tape.blocks.shape[1]
    team.run(net.board, _tasks(blocks), _backing((net, tape, ledger, slopes, input_slopes)))
    total = 0.0
    if input_slopes.shape[2] == 0:
        team.run(net.board, _tasks(len(ledger.slices)), _weighing((net.matmul, ledger, len(slopes))))
        for item in range(len(ledger.slices)):
            total += ledger.squares[item]
    return total


@inner
def _step_share(
    task: int, _thread: int, slices: Integers, buffers: tuple[Floats, Floats, Floats, Floats], factors: adam.Factors
) -> None:
    first, stop = _share(task, len(slices))
    last = slices[stop - 1]
    adam.step_span(slices[first, _START] if task else 0, last[_START] + last[_HEIGHT] * last[_STRIDE], buffers, factors)


_stepping = team.tasks(_step_share)


@kernel
def step(
    board: Integers,
    slices: Integers,
    buffers: tuple[Floats, Floats, Floats, Floats],
    epsilon: float,
    number: int,
    rate: float,
    gradient_scale: float,
) -> None:
    """As `adam.adam_step`, but each thread takes the gradients that are still in its cache."""
    factors = adam.factors_for(gradient_scale, rate, epsilon, number)
    team.run(board, _tasks(len(slices)), _stepping((slices, buffers, factors)))


@kernel
def blend(target: Floats, source: Floats, share: float) -> None:
    """Moves `target` by `share` of the way to `source`."""
    fraction = np.float32(share)
    for index in range(len(target)):
        target[index] += fraction * (source[index] - target[index])
