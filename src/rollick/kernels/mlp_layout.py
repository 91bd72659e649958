"""How MLPs lie in memory for the kernels: a table of steps, one flat buffer of weights, and blocks of activations.

A block holds the activations of up to 64 rows, feature by feature, as `block[feature, row]`. Vectors then run along
the rows, so layers of any size need no padding and weights need no transposed copy. A row of ones follows each
step's inputs, which makes the bias one more weight.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Array, Floats, Integers, aligned_zeros, round_up
from rollick.kernels import simd
from rollick.kernels.matmul import Finish
from rollick.kernels.thread_pool import ThreadPool

BLOCK_ROWS = 64
LANES = 16  # the widest vector, in floats
NORM_EPSILON = 1e-5
_NORM_SCRATCH_ROWS = 4
_MOST_SHARDS = 64
_MOST_SHARD_FLOATS = 2**26  # for all shards together

ACTIVATIONS = {
    "tanh": (Finish.TANH, Finish.TANH_GRAD),
    "relu": (Finish.RELU, Finish.RELU_GRAD),
    "elu": (Finish.ELU, Finish.ELU_GRAD),
    "none": (Finish.STORE, Finish.STORE),
}
"""How the matmul applies each, and its derivative. Each one more would lengthen everyone's first compile."""

# The kinds of step. A residual connection is a FORK where it begins and an ADD where it ends.
DENSE, NORM, FORK, ADD = range(4)

# The columns of the table of steps. The weight from input i to output j is at OFFSET + i * INPUT_STRIDE + j *
# OUTPUT_STRIDE. SOURCE and TARGET are where the inputs and the outputs start in a block. OTHER is, for a NORM, where
# its standardised inputs are kept; for an ADD, the inputs of its FORK; and for a FORK, the outputs of its ADD.
# DERIVATIVE is that of the activation which gave the inputs.
KIND, INPUTS, OUTPUTS, OFFSET, INPUT_STRIDE, OUTPUT_STRIDE, SOURCE, TARGET, OTHER, ACTIVATION, DERIVATIVE = range(11)


class Step(NamedTuple):
    """A step with an activation must be followed by a DENSE one, whose backward pass applies the derivative."""

    kind: int
    outputs: int
    activation: str = "none"


class Branch(NamedTuple):
    """One MLP."""

    columns: Integers  # which values of an input row it takes
    steps: Sequence[Step]


class Mlp(NamedTuple):
    """One or more branches, whose weights lie in one flat buffer."""

    steps: Integers  # [branch, step, column]
    depths: Integers  # [branch]: how many steps it has
    columns: Integers  # [branch, input]
    parameters: Floats
    blocks: Floats  # [thread, feature, row]
    transposed: Floats  # [thread, row, feature]: scratch space for weight gradients, and for losses
    board: Integers
    matmul: int
    transpose: int
    beyond_dense: bool | None
    """None if all steps are DENSE. Numba goes by the type, and then does not compile the code for the others."""


def row_stride(count: int) -> int:
    """Room for `count` floats. A large power of two would put a whole column in a few sets of the cache."""
    stride = round_up(count, LANES)
    return stride + LANES if stride % 128 == 0 else stride


def build_mlp(branches: Sequence[Branch], spare_parameters: int, threads: ThreadPool) -> Mlp:
    """With weights of zero. The flat buffer starts with `spare_parameters` values that belong to no branch."""
    depths = np.array([len(branch.steps) for branch in branches], np.int64)
    table = np.zeros((len(branches), depths.max(), DERIVATIVE + 1), np.int64)
    size = round_up(spare_parameters, LANES)
    features = 0
    for branch, rows in zip(branches, table, strict=True):
        features = max(features, _place_activations(branch, rows))
        size = _place_weights(rows[: len(branch.steps)], size)

    most_inputs = max(len(branch.columns) for branch in branches)
    columns = np.array([np.resize(branch.columns, most_inputs) for branch in branches], np.int64)
    blocks = aligned_zeros((threads.size, features, BLOCK_ROWS))
    widest = max(BLOCK_ROWS, 1 + int(table[..., [INPUTS, OUTPUTS]].max()))
    transposed = aligned_zeros((threads.size, BLOCK_ROWS, row_stride(widest)))
    matmul, transpose = simd.routines(simd.chosen_width())
    beyond_dense = bool((table[..., KIND] != DENSE).any()) or None
    parameters = aligned_zeros((size,))
    return Mlp(table, depths, columns, parameters, blocks, transposed, threads.board, matmul, transpose, beyond_dense)


def _place_activations(branch: Branch, table: Integers) -> int:
    """Fills in where each step reads and writes in a block. Returns how many features the block needs."""
    inputs = len(branch.columns)
    source = 0
    used = inputs + 1
    previous_activation = "none"
    forks = []
    for step, row in zip(branch.steps, table, strict=False):
        row[[KIND, INPUTS, OUTPUTS, SOURCE]] = step.kind, inputs, step.outputs, source
        row[ACTIVATION] = ACTIVATIONS[step.activation][0]
        row[DERIVATIVE] = ACTIVATIONS[previous_activation][1]
        if step.kind == FORK:
            forks.append(row)
            continue
        if step.kind == NORM:
            row[OTHER] = used
            used += inputs + _NORM_SCRATCH_ROWS
        if step.kind == ADD:
            fork = forks.pop()
            row[OTHER] = fork[SOURCE]
            fork[OTHER] = used
        row[TARGET] = source = used
        used += step.outputs + 1
        inputs = step.outputs
        previous_activation = step.activation
    return used


def _place_weights(table: Integers, offset: int) -> int:
    """Fills in where each step's weights lie, from `offset` on. Returns where they end."""
    for row in table:
        inputs, outputs = int(row[INPUTS]), int(row[OUTPUTS])
        if row[KIND] in (FORK, ADD):
            continue
        lines = 2 if row[KIND] == NORM else inputs + 1  # a NORM has a line of gains and a line of biases
        row[OFFSET] = offset
        # The weight gradient is computed in vectors along the side that wastes less on padding.
        if row[KIND] == NORM or lines * round_up(outputs, LANES) <= outputs * round_up(lines, LANES):
            row[[INPUT_STRIDE, OUTPUT_STRIDE]] = row_stride(outputs), 1
            offset += lines * row_stride(outputs)
        else:
            row[[INPUT_STRIDE, OUTPUT_STRIDE]] = 1, row_stride(lines)
            offset += outputs * row_stride(lines)
    return offset


def weight_and_bias(step: Integers, flat: Floats) -> tuple[Array, Array]:
    """A step's, shaped as in torch. They are views of `flat`, which is laid out as the parameters are."""
    is_norm = step[KIND] == NORM
    shape = step[OUTPUTS], 2 if is_norm else step[INPUTS] + 1
    strides = step[OUTPUT_STRIDE] * flat.itemsize, step[INPUT_STRIDE] * flat.itemsize
    both = np.lib.stride_tricks.as_strided(flat[step[OFFSET] :], shape, strides)
    return both[:, 0] if is_norm else both[:, :-1], both[:, -1]


def shard_count(rows: int, parameters: int) -> int:
    """How many gradients a minibatch's blocks are summed into, each by one task.

    It depends on the sizes alone, and shards are added in order, so the thread count does not change the
    result. More shards keep more cores busy, but each must be written and read once more.
    """
    blocks = -(-rows // BLOCK_ROWS)
    wanted = max(min(blocks, 2), blocks // 4)
    return max(1, min(wanted, _MOST_SHARDS, _MOST_SHARD_FLOATS // parameters))
