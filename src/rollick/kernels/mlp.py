"""The forward and backward pass of dense layers, on one block of rows at a time.

A block's activations are stored feature by feature, as `block[feature, row]`, so vectors run along the rows.
Layers of any size then need no padding, weights need no transposed copy, and losses are vectorised too.
A row of ones follows each layer's inputs, which makes the bias one more weight. The backward pass writes
each gradient over the activation that it belongs to, so that a block stays in the fastest cache.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Array, Floats, Integers, aligned_zeros, round_up
from rollick.kernels import simd
from rollick.kernels import thread_pool as team
from rollick.kernels.compiler import inner, kernel
from rollick.kernels.matmul import Finish

BLOCK_ROWS = 64
LANES = 16  # the widest vector, in floats
_FEW_ROWS = 4  # so few would leave most of a vector empty
_ADD, _STORE = int(Finish.ADD), int(Finish.STORE)

_FINISHES = {
    "tanh": (Finish.TANH, Finish.TANH_SLOPE),
    "relu": (Finish.RELU, Finish.RELU_SLOPE),
    "elu": (Finish.ELU, Finish.ELU_SLOPE),
    "none": (Finish.STORE, Finish.STORE),
}

# The columns of the table of layers. The weight from input i to output j lies at
# OFFSET + i * INPUT_STRIDE + j * OUTPUT_STRIDE; SOURCE and TARGET are the first features in the block.
INPUTS, OUTPUTS, OFFSET, INPUT_STRIDE, OUTPUT_STRIDE, SOURCE, TARGET, ACTIVATION, SLOPE = range(9)


class Mlp(NamedTuple):
    """Towers of dense layers, all equally deep, whose weights lie in one flat buffer."""

    layers: Integers  # [tower, layer, column]
    columns: Integers  # [tower, input]: where in a row each input lies
    parameters: Floats
    blocks: Floats  # [thread, feature, row]
    transposed: Floats  # [thread, row, feature]: scratch space for weight gradients, and for losses
    board: Integers
    matmul: int
    transpose: int


def row_stride(count: int) -> int:
    """Room for `count` floats. A large power of two would put a whole column in a few sets of the cache."""
    stride = round_up(count, LANES)
    return stride + LANES if stride % 128 == 0 else stride


def build_mlp(
    columns: Sequence[Integers],
    widths: Sequence[Sequence[int]],
    activation: str,
    spare_parameters: int,
    threads: team.ThreadPool,
    width: str,
) -> Mlp:
    """Zeroed towers, each with its columns and its layers' widths. The buffer starts with `spare_parameters` values."""
    towers = [[len(own), *sizes] for own, sizes in zip(columns, widths, strict=True)]
    padded = np.array([np.resize(own, max(map(len, columns))) for own in columns], np.int64)
    layers = np.zeros((len(towers), len(towers[0]) - 1, 9), np.int64)
    # Towers take turns in the same block, so each size gets the room that its largest use needs.
    room = [max(sizes) + 1 for sizes in zip(*towers, strict=True)]
    starts = np.cumsum([0, *room])
    blocks = aligned_zeros((threads.size, int(starts[-1]), BLOCK_ROWS))
    offset = round_up(spare_parameters, LANES)
    forward, slope = _FINISHES[activation]
    for tower, sizes in enumerate(towers):
        for index, (inputs, outputs) in enumerate(itertools.pairwise(sizes)):
            # The weight gradient is computed in vectors along the side that wastes less on padding.
            if (inputs + 1) * round_up(outputs, LANES) <= outputs * round_up(inputs + 1, LANES):
                strides, size = (row_stride(outputs), 1), (inputs + 1) * row_stride(outputs)
            else:
                strides, size = (1, row_stride(inputs + 1)), outputs * row_stride(inputs + 1)
            finish = Finish.STORE if index == len(sizes) - 2 else forward
            layers[tower, index] = (inputs, outputs, offset, *strides, *starts[index : index + 2], finish, slope)
            offset += size
    transposed = aligned_zeros((threads.size, BLOCK_ROWS, row_stride(max(BLOCK_ROWS, *room))))
    return Mlp(layers, padded, aligned_zeros((offset,)), blocks, transposed, threads.board, *simd.routines(width))


def layer_views(mlp: Mlp, tower: int, index: int, flat: Floats) -> tuple[Array, Array]:
    """One layer's weight [outputs, inputs] and bias [outputs], as views of a buffer laid out as parameters."""
    layer = mlp.layers[tower, index].tolist()
    strides = layer[OUTPUT_STRIDE] * flat.itemsize, layer[INPUT_STRIDE] * flat.itemsize
    both = np.lib.stride_tricks.as_strided(flat[layer[OFFSET] :], (layer[OUTPUTS], layer[INPUTS] + 1), strides)
    return both[:, :-1], both[:, -1]


@inner
def load_inputs(mlp: Mlp, tower: int, given: Floats, block: Floats) -> None:
    for feature in range(mlp.layers[tower, 0, INPUTS]):
        column = np.uint64(mlp.columns[tower, feature])
        for row in range(len(given)):
            block[feature, row] = given[row, column]


@inner
def forward(mlp: Mlp, tower: int, thread: int, block: Floats, rows: int) -> int:
    """Runs the inputs that the block starts with through a tower; returns where its outputs start."""
    width = block.shape[1]
    for index in range(mlp.layers.shape[1]):
        layer = mlp.layers[tower, index]
        ones = block[layer[SOURCE] + layer[INPUTS]]
        for row in range(width):
            ones[row] = 1.0
        weights = simd.address_of(mlp.parameters, layer[OFFSET])
        source = simd.address_of(block, layer[SOURCE] * width)
        target = simd.address_of(block, layer[TARGET] * width)
        outputs, depth, finish = layer[OUTPUTS], layer[INPUTS] + 1, layer[ACTIVATION]
        if rows <= _FEW_ROWS and layer[OUTPUT_STRIDE] == 1:
            # Vectors run along the outputs instead. Each sum has the same order, so the results are the same.
            turned = mlp.transposed[thread]
            rest = (weights, layer[INPUT_STRIDE], simd.address_of(turned, 0), turned.shape[1], finish)
            simd.matmul(mlp.matmul, (rows, outputs, depth, source, 1, width) + rest)  # noqa: RUF005
            for feature in range(outputs):
                for row in range(rows):
                    block[layer[TARGET] + feature, row] = turned[row, feature]
        else:
            left = (outputs, rows, depth, weights, layer[OUTPUT_STRIDE], layer[INPUT_STRIDE])
            simd.matmul(mlp.matmul, left + (source, width, target, width, finish))  # noqa: RUF005
    return int(mlp.layers[tower, -1, TARGET])


@inner
def backward(mlp: Mlp, tower: int, thread: int, rows: int, gradients: Floats, accumulate: bool) -> None:
    """Stores or adds a tower's weight gradients, once its outputs are replaced by the loss's gradient."""
    block, transposed = mlp.blocks[thread], mlp.transposed[thread]
    turned, turned_row = simd.address_of(transposed, 0), transposed.shape[1]
    for index in range(mlp.layers.shape[1] - 1, -1, -1):
        layer = mlp.layers[tower, index]
        source = simd.address_of(block, layer[SOURCE] * BLOCK_ROWS)
        target = simd.address_of(block, layer[TARGET] * BLOCK_ROWS)
        if layer[OUTPUT_STRIDE] == 1:
            down, height, across, width = source, layer[INPUTS] + 1, target, layer[OUTPUTS]
        else:
            down, height, across, width = target, layer[OUTPUTS], source, layer[INPUTS] + 1
        simd.transpose(mlp.transpose, (width, rows, across, BLOCK_ROWS, turned, turned_row))
        result = simd.address_of(gradients, layer[OFFSET])
        result_row = max(layer[INPUT_STRIDE], layer[OUTPUT_STRIDE])
        finish = _ADD if accumulate else _STORE
        simd.matmul(
            mlp.matmul, (height, width, rows, down, BLOCK_ROWS, 1, turned, turned_row, result, result_row, finish)
        )
        if index > 0:
            shape = (layer[INPUTS], rows, layer[OUTPUTS])
            left = (simd.address_of(mlp.parameters, layer[OFFSET]), layer[INPUT_STRIDE], layer[OUTPUT_STRIDE])
            rest = (target, BLOCK_ROWS, source, BLOCK_ROWS, layer[SLOPE])
            simd.matmul(mlp.matmul, shape + left + rest)


@inner
def _infer_share(
    task: int, thread: int, count: int, mlp: Mlp, tower: int, first: int, inputs: Floats, results: Floats
) -> None:
    block = mlp.blocks[thread]
    blocks = (len(inputs) + BLOCK_ROWS - 1) // BLOCK_ROWS
    for index in range(task * blocks // count, (task + 1) * blocks // count):
        start = index * BLOCK_ROWS
        given, wanted = inputs[start : start + BLOCK_ROWS], results[start : start + BLOCK_ROWS]
        load_inputs(mlp, tower, given, block)
        outputs = block[forward(mlp, tower, thread, block, len(given)) + first :]
        for feature in range(wanted.shape[1]):
            for row in range(len(given)):
                wanted[row, feature] = outputs[feature, row]


_inferring = team.tasks(_infer_share)


@kernel
def infer(mlp: Mlp, tower: int, first: int, inputs: Floats, results: Floats) -> None:
    """Fills results [row, feature] with a tower's outputs from number `first` on."""
    count = min((len(inputs) + BLOCK_ROWS - 1) // BLOCK_ROWS, 4 * len(mlp.blocks), team.MAX_TASKS)
    team.run(mlp.board, count, _inferring((count, mlp, tower, first, inputs, results)))
