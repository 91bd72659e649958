"""Forward and backward passes of an MLP over a whole minibatch, for updates that chain several networks.

Threads share the rows on the way forward and back, and then share the weights, each of whose gradients is summed
over all rows by one thread. So no gradient is written twice, and the thread count changes no result.
"""

from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Doubles, Floats, Integers, aligned_zeros, round_up
from rollick.kernels import adam, mlp, simd
from rollick.kernels import thread_pool as team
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
_PANEL, _DEPTH = 64, 128

# The columns of the table of slices. A slice is some rows of one layer's matrix, and so a span of the flat buffer.
_DOWN, _DOWN_STRIDE, _HEIGHT, _ACROSS, _ACROSS_STRIDE, _WIDTH, _START, _STRIDE = range(8)


class Tape(NamedTuple):
    """What a pass keeps for the way back."""

    blocks: Floats  # [tower, block, feature, row]
    edges: Integers  # where each tower's outputs lie in a row of results


class Ledger(NamedTuple):
    """What the weights' gradients are computed from, and in."""

    # Every layer's inputs, and the slopes of its outputs, each as [panel, row, feature]. A panel has up to _PANEL
    # features, so that however wide a layer is, the matmul reads it in order.
    by_row: Floats
    rows: int
    places: Integers  # [tower, layer, 4]: the start and the row stride of those two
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
        matrices = []
        for features in (layer[INPUTS] + 1, layer[OUTPUTS]):
            line = min(round_up(features, LANES), _PANEL)
            matrices.append((used, line, features))
            used += rows * round_up(features, line)
        inputs, outputs = matrices
        places[tower, index] = (*inputs[:2], *outputs[:2])
        (down, line, height), across = (inputs, outputs) if layer[OUTPUT_STRIDE] == 1 else (outputs, inputs)
        stride = max(layer[INPUT_STRIDE], layer[OUTPUT_STRIDE])
        # Tall slices read the other matrix less often, and short ones keep more threads busy.
        tallest = _PANEL if height > 6 * _PANEL else _PANEL // 2
        for top in range(0, height, tallest):
            corner = down + top // _PANEL * _PANEL * rows + top % _PANEL
            slices.append((corner, line, min(tallest, height - top), *across, layer[OFFSET] + top * stride, stride))
    table, gradients = np.array(slices, np.int64), aligned_zeros(net.parameters.shape)
    return Ledger(aligned_zeros((used,)), rows, places, table, np.zeros(len(slices)), gradients)


@inner
def _tasks(items: int) -> int:
    return min(items, team.MAX_TASKS)


@inner
def _share(task: int, items: int) -> tuple[int, int]:
    return task * items // _tasks(items), (task + 1) * items // _tasks(items)


@inner
def _forward_share(task: int, thread: int, net: Mlp, tape: Tape, keep: bool, inputs: Floats, results: Floats) -> None:
    towers, blocks, _, width = tape.blocks.shape
    first, stop = _share(task, towers * blocks)
    for item in range(first, stop):
        tower, start = item // blocks, item % blocks * width
        wanted = results[start : start + width]
        block = tape.blocks[tower, item % blocks] if keep else net.blocks[thread]
        mlp.load_inputs(net, tower, inputs[start : start + width], block)
        outputs = block[mlp.forward(net, tower, thread, block, len(wanted)) :]
        for feature in range(net.layers[tower, -1, OUTPUTS]):
            for row in range(len(wanted)):
                wanted[row, tape.edges[tower] + feature] = outputs[feature, row]


_forwarding = team.tasks(_forward_share)


@kernel
def forward(net: Mlp, tape: Tape, keep: bool, inputs: Floats, results: Floats) -> None:
    """Fills results [row, output] with the towers' outputs, side by side. Without `keep` it spares the cache."""
    blocks = tape.blocks.shape[0] * tape.blocks.shape[1]
    team.run(net.board, _tasks(blocks), _forwarding((net, tape, keep, inputs, results)))


@inner
def _keep(transpose: int, ledger: Ledger, features: Floats, rows: int, place: int, stride: int) -> None:
    """Copies a block's `features` into the ledger, where the first panel's rows start at `place`."""
    for first in range(0, len(features), _PANEL):
        source = simd.address_of(features, first * features.shape[1])
        target = simd.address_of(ledger.by_row, place + first * ledger.rows)
        simd.transpose(transpose, (min(_PANEL, len(features) - first), rows, source, features.shape[1], target, stride))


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
                inputs = block[layer[SOURCE] : layer[SOURCE] + layer[INPUTS] + 1]
                _keep(net.transpose, ledger, inputs, rows, places[0] + start * places[1], places[1])
                outputs = block[layer[TARGET] : layer[TARGET] + layer[OUTPUTS]]
                _keep(net.transpose, ledger, outputs, rows, places[2] + start * places[3], places[3])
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
            left = (simd.address_of(ledger.by_row, own[_DOWN] + top * own[_DOWN_STRIDE]), 1, own[_DOWN_STRIDE])
            for side in range(0, own[_WIDTH], _PANEL):
                shape = (own[_HEIGHT], min(_PANEL, own[_WIDTH] - side), min(_DEPTH, rows - top))
                corner = own[_ACROSS] + side * ledger.rows + top * own[_ACROSS_STRIDE]
                right = (simd.address_of(ledger.by_row, corner), own[_ACROSS_STRIDE])
                result = (simd.address_of(ledger.gradients, own[_START] + side), own[_STRIDE], _ADD if top else _STORE)
                simd.matmul(matmul, shape + left + right + result)
        ledger.squares[item] = _sum_of_squares(
            ledger.gradients[own[_START] : own[_START] + own[_HEIGHT] * own[_STRIDE]]
        )


_weighing = team.tasks(_weights_share)


@kernel
def backward(net: Mlp, tape: Tape, ledger: Ledger, slopes: Floats, input_slopes: Floats) -> float:
    """After a `forward` that was kept, once: takes the loss's gradient by the results.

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


@inner
def _blend_share(task: int, _thread: int, size: int, targets: Floats, sources: Floats, share: float) -> None:
    target, source = targets[task * size : (task + 1) * size], sources[task * size : (task + 1) * size]
    fraction = np.float32(share)
    for index in range(len(target)):
        target[index] += fraction * (source[index] - target[index])


_blending = team.tasks(_blend_share)


@kernel
def blend(board: Integers, target: Floats, source: Floats, share: float) -> None:
    """Moves `target` by `share` of the way to `source`."""
    count, size = adam.pieces(len(target))
    team.run(board, count, _blending((size, target, source, share)))
