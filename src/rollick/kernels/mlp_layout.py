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
from rollick.kernels.compiler import inner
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

# The kinds of operation. A residual connection is a FORK where it begins and an ADD where it ends.
DENSE, NORM, FORK, ADD = range(4)


class Operation(NamedTuple):
    """One with an activation must be followed by a DENSE one, whose backward pass applies the derivative."""

    kind: int
    outputs: int
    activation: str = "none"


class Step(NamedTuple):
    """An operation, with its places in a block and in the flat buffer."""

    kind: int
    inputs: int
    outputs: int
    activation: int
    derivative: int  # of the activation that gave the inputs
    source: int  # where the inputs start in a block
    target: int  # where the outputs do
    other: int  # for a NORM its standardised inputs, for an ADD its FORK's inputs, and for a FORK its ADD's outputs
    offset: int  # the weight from input i to output j is at offset + i * input_stride + j * output_stride
    input_stride: int
    output_stride: int


class Branch(NamedTuple):
    """One MLP."""

    columns: Integers  # which values of an input row it takes
    operations: Sequence[Operation]


class Mlp(NamedTuple):
    """One or more branches, whose weights lie in one flat buffer."""

    steps: Integers  # [branch, step, field of Step]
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


@inner
def step_at(mlp: Mlp, branch: int, index: int) -> Step:
    row = mlp.steps[branch, index]
    return Step(row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9], row[10])


def steps_of(mlp: Mlp, branch: int) -> list[Step]:
    return [Step(*row) for row in mlp.steps[branch, : mlp.depths[branch]].tolist()]


def row_stride(count: int) -> int:
    """Room for `count` floats. A large power of two would put a whole column in a few sets of the cache."""
    stride = round_up(count, LANES)
    return stride + LANES if stride % 128 == 0 else stride


def build_mlp(branches: Sequence[Branch], spare_parameters: int, threads: ThreadPool) -> Mlp:
    """With weights of zero. The flat buffer starts with `spare_parameters` values that belong to no branch."""
    depths = np.array([len(branch.operations) for branch in branches], np.int64)
    table = np.zeros((len(branches), depths.max(), len(Step._fields)), np.int64)
    size = round_up(spare_parameters, LANES)
    all_steps = []
    for branch, rows in zip(branches, table, strict=True):
        steps, size = _place(branch, size)
        rows[: len(steps)] = steps
        all_steps += steps

    most_inputs = max(len(branch.columns) for branch in branches)
    columns = np.array([np.resize(branch.columns, most_inputs) for branch in branches], np.int64)
    blocks = aligned_zeros((threads.size, max(step.target + step.outputs + 1 for step in all_steps), BLOCK_ROWS))
    widest = max(BLOCK_ROWS, *(1 + max(step.inputs, step.outputs) for step in all_steps))
    transposed = aligned_zeros((threads.size, BLOCK_ROWS, row_stride(widest)))
    matmul, transpose = simd.routines(simd.chosen_width())
    beyond_dense = any(step.kind != DENSE for step in all_steps) or None
    parameters = aligned_zeros((size,))
    return Mlp(table, depths, columns, parameters, blocks, transposed, threads.board, matmul, transpose, beyond_dense)


def _place(branch: Branch, offset: int) -> tuple[list[Step], int]:
    """The branch's steps, with their weights from `offset` on, and where those end."""
    steps: list[Step] = []
    open_forks = []
    inputs = len(branch.columns)
    source = 0
    derivative = Finish.STORE
    for kind, outputs, activation in branch.operations:
        target = source if kind == FORK else source + inputs + 1
        other = 0
        if kind == NORM:
            other = target
            target += inputs + _NORM_SCRATCH_ROWS
        elif kind == FORK:
            open_forks.append(len(steps))
        elif kind == ADD:
            fork = open_forks.pop()
            other = steps[fork].source
            steps[fork] = steps[fork]._replace(other=target)
        finish, next_derivative = ACTIVATIONS[activation]
        *strides, size = _weight_layout(kind, inputs, outputs)
        steps.append(Step(kind, inputs, outputs, finish, derivative, source, target, other, offset, *strides))
        inputs, source, derivative = outputs, target, next_derivative
        offset += size
    return steps, offset


def _weight_layout(kind: int, inputs: int, outputs: int) -> tuple[int, int, int]:
    """The input stride, the output stride and the size. A NORM has a line of gains and a line of biases."""
    lines = {DENSE: inputs + 1, NORM: 2}.get(kind, 0)
    # The weight gradient is computed in vectors along the side that wastes less on padding.
    if kind != DENSE or lines * round_up(outputs, LANES) <= outputs * round_up(lines, LANES):
        return row_stride(outputs), 1, lines * row_stride(outputs)
    return 1, row_stride(lines), outputs * row_stride(lines)


def weight_and_bias(step: Step, flat: Floats) -> tuple[Array, Array]:
    """A step's, shaped as in torch. They are views of `flat`, which is laid out as the parameters are."""
    shape = step.outputs, 2 if step.kind == NORM else step.inputs + 1
    strides = step.output_stride * flat.itemsize, step.input_stride * flat.itemsize
    both = np.lib.stride_tricks.as_strided(flat[step.offset :], shape, strides)
    return both[:, 0] if step.kind == NORM else both[:, :-1], both[:, -1]


def shard_count(rows: int, parameters: int) -> int:
    """How many gradients a minibatch's blocks are summed into, each by one task.

    It depends on the sizes alone, and shards are added in order, so the thread count does not change the
    result. More shards keep more cores busy, but each must be written and read once more.
    """
    blocks = -(-rows // BLOCK_ROWS)
    wanted = max(min(blocks, 2), blocks // 4)
    return max(1, min(wanted, _MOST_SHARDS, _MOST_SHARD_FLOATS // parameters))
