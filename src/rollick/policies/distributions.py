"""Draws actions from a network's outputs. Both backends use this, so their random streams are the same."""

import math

import numpy as np

from rollick.base.arrays import Flags, Floats
from rollick.data.spaces import ActionRange, Spaces
from rollick.kernels import functions
from rollick.kernels.compiler import bind, kernel
from rollick.kernels.random import Streams, normal, uniform
from rollick.policies.policy import Decision

HALF_LOG_TAU = 0.5 * math.log(math.tau)
_GREEDY = np.zeros(0, np.uint64)


class Sampler:
    """A categorical distribution over logits, or a diagonal Gaussian whose `log_std` is a live view."""

    def __init__(self, spaces: Spaces, log_std: Floats | None) -> None:
        self._size, self._outputs = spaces.action_size, spaces.choices or spaces.action_size
        self._gaussian = log_std is not None
        matrix, vector = np.zeros((2, 2), np.float32), np.zeros(2, np.float32)
        like = (matrix, np.zeros(2, bool), _GREEDY, matrix, matrix, vector)
        if log_std is None:
            self._draw = bind(_draw_categorical, like=like)
        else:
            self._draw = bind(_draw_gaussian, log_std, spaces.action_range(), like=like)

    def draw(self, outputs: Floats, active: Flags, streams: Streams | None) -> Decision:
        """Overwrites `outputs`."""
        rows = len(outputs)
        if outputs.shape[1:] != (self._outputs,) or active.shape != (rows,):
            raise ValueError(f"outputs {outputs.shape} and active {active.shape} do not fit the action space")
        if streams is None:
            streams = _GREEDY
        elif streams.shape != (rows,) or streams.dtype != np.uint64 or not streams.flags.c_contiguous:
            raise ValueError("there must be one uint64 stream for each row")
        sample, log_prob = np.zeros((rows, self._size), np.float32), np.zeros(rows, np.float32)
        action = np.zeros((rows, self._size), np.float32) if self._gaussian else sample
        outputs, active = np.ascontiguousarray(outputs, np.float32), np.ascontiguousarray(active, bool)
        self._draw(outputs, active, streams, action, sample, log_prob)
        return Decision(action, sample, log_prob)


@kernel
def _draw_categorical(
    logits: Floats, active: Flags, streams: Streams, _action: Floats, sample: Floats, log_prob: Floats
) -> None:
    choices = logits.shape[1]
    for row in range(len(logits)):
        if not active[row]:
            continue
        chosen, peak = 0, logits[row, 0]
        for choice in range(1, choices):
            if logits[row, choice] > peak:
                chosen, peak = choice, logits[row, choice]
        total = 0.0
        for choice in range(choices):
            logits[row, choice] = functions.exp(logits[row, choice] - peak)
            total += logits[row, choice]
        if len(streams):
            point, below, chosen = uniform(streams, row) * total, 0.0, 0
            for choice in range(choices - 1):
                below += logits[row, choice]
                chosen += below <= point
        sample[row, 0] = chosen
        log_prob[row] = functions.log(logits[row, chosen] / total)


@kernel
def _draw_gaussian(
    log_std: Floats,
    limits: ActionRange,
    means: Floats,
    active: Flags,
    streams: Streams,
    action: Floats,
    sample: Floats,
    log_prob: Floats,
) -> None:
    for row in range(len(means)):
        total = 0.0
        for index in range(len(log_std)):
            if active[row]:
                deviation = functions.exp(log_std[index])
                noise = normal(streams, row) if len(streams) else 0.0
                sample[row, index] = means[row, index] + deviation * noise
                # The learner sees the sample as it was rounded, so the density is of that.
                noise = (sample[row, index] - means[row, index]) / deviation
                total -= 0.5 * noise * noise + log_std[index] + HALF_LOG_TAU
            scaled = limits.centre[index] + limits.radius[index] * sample[row, index]
            action[row, index] = min(max(scaled, limits.low[index]), limits.high[index])
        log_prob[row] = total
