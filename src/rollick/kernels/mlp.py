"""The forward and backward pass of one branch of an MLP, on one block of rows. `mlp_layout.py` describes the data.

The backward pass writes each gradient over the activation that it belongs to, so that a block stays in the fastest
cache.
"""

import numpy as np

from rollick.base.arrays import Floats
from rollick.kernels import norm_and_skip, simd
from rollick.kernels.compiler import inner
from rollick.kernels.matmul import Finish
from rollick.kernels.mlp_layout import BLOCK_ROWS, DENSE, NORM, Mlp, Step, step_at

_FEW_ROWS = 4  # so few would leave most of a vector empty
_ADD, _STORE = int(Finish.ADD), int(Finish.STORE)


@inner
def load_inputs(mlp: Mlp, branch: int, inputs: Floats, block: Floats) -> None:
    for feature in range(step_at(mlp, branch, 0).inputs):
        column = np.uint64(mlp.columns[branch, feature])
        for row in range(len(inputs)):
            block[feature, row] = inputs[row, column]


@inner
def forward(mlp: Mlp, branch: int, thread: int, block: Floats, rows: int) -> int:
    """Runs the inputs that the block starts with through a branch. Returns where its outputs start."""
    width = block.shape[1]
    for index in range(mlp.depths[branch]):
        step = step_at(mlp, branch, index)
        if step.kind != DENSE:
            norm_and_skip.forward(mlp.beyond_dense, mlp, step, block, rows)
            continue
        ones = block[step.source + step.inputs]
        for row in range(width):
            ones[row] = 1.0
        weights = simd.address_of(mlp.parameters, step.offset)
        source = simd.address_of(block, step.source * width)
        depth = step.inputs + 1
        if rows <= _FEW_ROWS and step.output_stride == 1:
            # Vectors run along the outputs instead. Each sum has the same order, so the results are the same.
            by_row = mlp.transposed[thread]
            left = (rows, step.outputs, depth, source, 1, width)
            rest = (weights, step.input_stride, simd.address_of(by_row, 0), by_row.shape[1], step.activation)
            simd.matmul(mlp.matmul, left + rest)
            for feature in range(step.outputs):
                for row in range(rows):
                    block[step.target + feature, row] = by_row[row, feature]
        else:
            left = (step.outputs, rows, depth, weights, step.output_stride, step.input_stride)
            rest = (source, width, simd.address_of(block, step.target * width), width, step.activation)
            simd.matmul(mlp.matmul, left + rest)
    return step_at(mlp, branch, mlp.depths[branch] - 1).target


@inner
def input_gradient(mlp: Mlp, step: Step, block: Floats, rows: int) -> None:
    """Replaces a DENSE step's inputs by their gradient, as it is before the activation that gave them."""
    width = block.shape[1]
    shape = (step.inputs, rows, step.outputs)
    left = (simd.address_of(mlp.parameters, step.offset), step.input_stride, step.output_stride)
    right = (simd.address_of(block, step.target * width), width)
    result = (simd.address_of(block, step.source * width), width, step.derivative)
    simd.matmul(mlp.matmul, shape + left + right + result)


@inner
def backward(mlp: Mlp, branch: int, thread: int, rows: int, gradients: Floats, accumulate: bool) -> None:
    """Stores or adds a branch's weight gradients, once its outputs are replaced by the loss's gradient."""
    block = mlp.blocks[thread]
    transposed = (simd.address_of(mlp.transposed[thread], 0), mlp.transposed.shape[2])
    for index in range(mlp.depths[branch] - 1, -1, -1):
        step = step_at(mlp, branch, index)
        if step.kind != DENSE:
            norm_and_skip.backward(mlp.beyond_dense, mlp, step, block, rows)
            if step.kind == NORM:
                norm_and_skip.store_norm_gradients(mlp.beyond_dense, step, block, rows, gradients, accumulate)
            continue
        inputs = (simd.address_of(block, step.source * BLOCK_ROWS), step.inputs + 1)
        outputs = (simd.address_of(block, step.target * BLOCK_ROWS), step.outputs)
        down, height = inputs if step.output_stride == 1 else outputs
        across, width = outputs if step.output_stride == 1 else inputs
        simd.transpose(mlp.transpose, (width, rows, across, BLOCK_ROWS) + transposed)  # noqa: RUF005
        left = (height, width, rows, down, BLOCK_ROWS, 1)
        stride = max(step.input_stride, step.output_stride)
        result = (simd.address_of(gradients, step.offset), stride, _ADD if accumulate else _STORE)
        simd.matmul(mlp.matmul, left + transposed + result)
        if index > 0:
            input_gradient(mlp, step, block, rows)
