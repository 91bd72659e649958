"""LSTM and GRU cells, and what carries their state from one time step of a block to the next.

A block's rows are then sequences. The gates are in torch's order. A cell's forward pass keeps its gates, activated.
"""

import numpy as np

from rollick.kernels.blocks import MAX_BLOCK_ROWS
from rollick.kernels.routines import call, pointer, routine
from rollick.kernels.simd import Emitter, Vector

Vectors = tuple[Vector, ...]


def _lstm_forward(old_cell: Vector, i: Vector, f: Vector, g: Vector, o: Vector, *_results: Vector) -> Vectors:
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cell = f * old_cell + i * g
    return i, f, g, o, o * cell.tanh(), cell


def _lstm_backward(
    by_output: Vector, by_hidden: Vector, by_cell: Vector, old_cell: Vector, cell: Vector, *rest: Vector
) -> Vectors:
    """`by_hidden` and `by_cell` come from the next step. It gives the gradients by the gates and by the old cell."""
    i, f, g, o = rest[:4]
    by_hidden = by_hidden + by_output
    squashed = cell.tanh()
    by_cell = by_cell + by_hidden * o * (1 - squashed * squashed)
    by_input_gate = by_cell * g * i * (1 - i)
    by_forget_gate = by_cell * old_cell * f * (1 - f)
    return by_input_gate, by_forget_gate, by_cell * i * (1 - g * g), by_hidden * squashed * o * (1 - o), by_cell * f


def _gru_forward(old: Vector, r_old: Vector, z_old: Vector, n_old: Vector, *rest: Vector) -> Vectors:
    """Each gate has a share from the old state, and one from the inputs."""
    r = (rest[0] + r_old).sigmoid()
    z = (rest[1] + z_old).sigmoid()
    n = (rest[2] + r * n_old).tanh()
    return r, z, n, n + z * (old - n)


def _gru_backward(by_output: Vector, by_hidden: Vector, old: Vector, n_old: Vector, *rest: Vector) -> Vectors:
    """It gives the gradients by the inputs' shares, by the old state's shares, and directly by the old state."""
    r, z, n = rest[:3]
    by_hidden = by_hidden + by_output
    by_n = by_hidden * (1 - z) * (1 - n * n)
    by_z = by_hidden * (old - n) * z * (1 - z)
    by_r = by_n * n_old * r * (1 - r)
    return by_r, by_z, by_n, by_r, by_z, by_n * r, by_hidden * z


def emit_lstm_forward(emit: Emitter) -> None:
    emit.elementwise(_lstm_forward, 7)


def emit_lstm_backward(emit: Emitter) -> None:
    emit.elementwise(_lstm_backward, 10)


def emit_gru_forward(emit: Emitter) -> None:
    emit.elementwise(_gru_forward, 8)


def emit_gru_backward(emit: Emitter) -> None:
    emit.elementwise(_gru_backward, 11)


def emit_carry(emit: Emitter) -> None:
    emit.elementwise(lambda goes_on, source, _result: goes_on.if_positive(source, 0), 3)


@routine
def begin_step(
    rows: int, picks: int, time: int, steps: int, columns: int, row_count: int, first: int, lists: int, goes_on: int
) -> None:
    """Lists the segment's rows that the picked sequences have at this time: those to read, and those to write.

    Past the segment's end, a sequence reads its first row and writes none. `goes_on` is 0 where an episode starts.
    """
    for row in range(rows):
        sequence = pointer(picks, np.int64)[row]
        start = sequence // columns * steps * columns + sequence % columns
        index = start + time * columns
        is_inside = index < row_count
        pointer(lists, np.int64)[row] = index if is_inside else start
        pointer(lists, np.int64)[MAX_BLOCK_ROWS + row] = index if is_inside else -1
        pointer(goes_on, np.float32)[row] = is_inside and not pointer(first, np.uint8)[index]


@routine
def carry_state(
    rows: int,
    picks: int,
    time: int,
    stored: int,
    stored_row: int,
    earlier: int,
    goes_on: int,
    state: int,
    stride: int,
    features: int,
    carry: int,
) -> None:
    """Fills a step's state from the step before, or at first from the stored states."""
    if time == 0:
        for feature in range(features):
            for row in range(rows):
                place = pointer(picks, np.int64)[row] * stored_row + feature
                pointer(state, np.float32)[feature * stride + row] = pointer(stored, np.float32)[place]
    call(carry, (features, rows, goes_on, 0, earlier if time else state, stride, state, stride))


@routine
def carry_gradient(
    rows: int,
    steps_left: int,
    later: int,
    goes_on: int,
    gradient: int,
    stride: int,
    features: int,
    zeros: int,
    carry: int,
) -> None:
    """The other way. `later` and `goes_on` are those of the next step, if there is one."""
    flags = goes_on if steps_left else zeros
    call(carry, (features, rows, flags, 0, later if steps_left else gradient, stride, gradient, stride))


@routine
def loss_of_acted(
    task: int,
    thread: int,
    rows: int,
    picks: int,
    acted: int,
    outputs: int,
    features: int,
    acted_picks: int,
    gradient: int,
    stride: int,
    weight_gradients: int,
    accumulate: int,
    loss: int,
) -> None:
    """Gives a loss the rows that acted, side by side. The other rows' gradient is zero."""
    picked = pointer(picks, np.int64)
    kept = pointer(acted_picks, np.int64)
    values = pointer(gradient, np.float32)
    count = 0
    for row in range(rows):
        if picked[row] >= 0 and pointer(acted, np.uint8)[picked[row]]:
            for feature in range(features):
                values[feature * stride + count] = pointer(outputs, np.float32)[feature * stride + row]
            kept[count] = picked[row]
            count += 1
    call(loss, (task, thread, count, acted_picks, gradient, stride, weight_gradients, accumulate))
    for row in range(rows - 1, -1, -1):
        has_acted = count > 0 and kept[count - 1] == picked[row]
        count -= has_acted
        for feature in range(features):
            values[feature * stride + row] = values[feature * stride + count] if has_acted else np.float32(0)
