"""The forward and backward pass of one branch of an MLP, on one block of rows. `mlp_layout.py` describes the data.

The backward pass writes each gradient over the activation that it belongs to, so that a block stays in the fastest
cache.
"""

import numpy as np

from rollick.base.arrays import Floats, Integers
from rollick.kernels import norm_and_skip, simd
from rollick.kernels.compiler import inner
from rollick.kernels.matmul import Finish
from rollick.kernels.mlp_layout import (
    ACTIVATION,
    BLOCK_ROWS,
    DENSE,
    DERIVATIVE,
    INPUT_STRIDE,
    INPUTS,
    KIND,
    NORM,
    OFFSET,
    OUTPUT_STRIDE,
    OUTPUTS,
    SOURCE,
    TARGET,
    Mlp,
)

_FEW_ROWS = 4  # so few would leave most of a vector empty
_ADD, _STORE = int(Finish.ADD), int(Finish.STORE)


@inner
def load_inputs(mlp: Mlp, branch: int, inputs: Floats, block: Floats) -> None:
    for feature in range(mlp.steps[branch, 0, INPUTS]):
        column = np.uint64(mlp.columns[branch, feature])
        for row in range(len(inputs)):
            block[feature, row] = inputs[row, column]


@inner
def forward(mlp: Mlp, branch: int, thread: int, block: Floats, rows: int) -> int:
    """Runs the inputs that the block starts with through a branch. Returns where its outputs start."""
    width = block.shape[1]
    for index in range(mlp.depths[branch]):
        step = mlp.steps[branch, index]
        if step[KIND] != DENSE:
            norm_and_skip.forward(mlp.beyond_dense, mlp, step, block, rows)
            continue
        ones = block[step[SOURCE] + step[INPUTS]]
        for row in range(width):
            ones[row] = 1.0
        weights = simd.address_of(mlp.parameters, step[OFFSET])
        source = simd.address_of(block, step[SOURCE] * width)
        depth = step[INPUTS] + 1
        if rows <= _FEW_ROWS and step[OUTPUT_STRIDE] == 1:
            # Vectors run along the outputs instead. Each sum has the same order, so the results are the same.
            by_row = mlp.transposed[thread]
            left = (rows, step[OUTPUTS], depth, source, 1, width)
            rest = (weights, step[INPUT_STRIDE], simd.address_of(by_row, 0), by_row.shape[1], step[ACTIVATION])
            simd.matmul(mlp.matmul, left + rest)
            for feature in range(step[OUTPUTS]):
                for row in range(rows):
                    block[step[TARGET] + feature, row] = by_row[row, feature]
        else:
            left = (step[OUTPUTS], rows, depth, weights, step[OUTPUT_STRIDE], step[INPUT_STRIDE])
            rest = (source, width, simd.address_of(block, step[TARGET] * width), width, step[ACTIVATION])
            simd.matmul(mlp.matmul, left + rest)
    return int(mlp.steps[branch, mlp.depths[branch] - 1, TARGET])


@inner
def input_gradient(mlp: Mlp, step: Integers, block: Floats, rows: int) -> None:
    """Replaces a DENSE step's inputs by their gradient, as it is before the activation that gave them."""
    width = block.shape[1]
    shape = (step[INPUTS], rows, step[OUTPUTS])
    left = (simd.address_of(mlp.parameters, step[OFFSET]), step[INPUT_STRIDE], step[OUTPUT_STRIDE])
    right = (simd.address_of(block, step[TARGET] * width), width)
    result = (simd.address_of(block, step[SOURCE] * width), width, step[DERIVATIVE])
    simd.matmul(mlp.matmul, shape + left + right + result)


@inner
def backward(mlp: Mlp, branch: int, thread: int, rows: int, gradients: Floats, accumulate: bool) -> None:
    """Stores or adds a branch's weight gradients, once its outputs are replaced by the loss's gradient."""
    block = mlp.blocks[thread]
    transposed = (simd.address_of(mlp.transposed[thread], 0), mlp.transposed.shape[2])
    for index in range(mlp.depths[branch] - 1, -1, -1):
        step = mlp.steps[branch, index]
        if step[KIND] != DENSE:
            norm_and_skip.backward(mlp.beyond_dense, mlp, step, block, rows)
            if step[KIND] == NORM:
                norm_and_skip.store_norm_gradients(mlp.beyond_dense, step, block, rows, gradients, accumulate)
            continue
        inputs = (simd.address_of(block, step[SOURCE] * BLOCK_ROWS), step[INPUTS] + 1)
        outputs = (simd.address_of(block, step[TARGET] * BLOCK_ROWS), step[OUTPUTS])
        down, height = inputs if step[OUTPUT_STRIDE] == 1 else outputs
        across, width = outputs if step[OUTPUT_STRIDE] == 1 else inputs
        simd.transpose(mlp.transpose, (width, rows, across, BLOCK_ROWS) + transposed)  # noqa: RUF005
        left = (height, width, rows, down, BLOCK_ROWS, 1)
        stride = max(step[INPUT_STRIDE], step[OUTPUT_STRIDE])
        result = (simd.address_of(gradients, step[OFFSET]), stride, _ADD if accumulate else _STORE)
        simd.matmul(mlp.matmul, left + transposed + result)
        if index > 0:
            input_gradient(mlp, step, block, rows)
