"""Draws actions from a network's outputs. Both backends use this, so their random streams are the same."""

import itertools
import math

import numpy as np

from rollick.base.arrays import Flags, Floats, Integers
from rollick.data.actions import ActionRange, Actions
from rollick.kernels import functions
from rollick.kernels.compiler import bind, inner, kernel
from rollick.kernels.random import Streams, normal, uniform

HALF_LOG_TAU = 0.5 * math.log(math.tau)
NO_STREAMS = np.zeros(0, np.uint64)


def checked_streams(streams: Streams | None, rows: int) -> Streams:
    """What a kernel takes: with no streams, it chooses the likeliest action."""
    if streams is not None and (
        streams.shape != (rows,) or streams.dtype != np.uint64 or not streams.flags.c_contiguous
    ):
        raise ValueError("there must be one uint64 stream for each row")
    return NO_STREAMS if streams is None else streams


class Sampler:
    """A categorical distribution for each discrete element, and a diagonal Gaussian for the Box values."""

    def __init__(self, actions: Actions) -> None:
        self._actions = actions
        matrix = np.zeros((2, 2), np.float32)
        vector = matrix[0]
        like = (vector, matrix, np.zeros((2, 2), bool), np.zeros(2, bool), NO_STREAMS, matrix, matrix, vector)
        self._draw = bind(_draw, actions.edges, actions.range(), like=like)

    def draw(
        self, outputs: Floats, log_std: Floats, mask: Flags, active: Flags, streams: Streams | None
    ) -> tuple[Floats, Floats, Floats]:
        """The actions, the samples and their log-probabilities. It overwrites `outputs`."""
        rows = len(active)
        actions = self._actions
        if outputs.shape != (rows, actions.outputs) or mask.shape != (rows, actions.choices):
            raise ValueError(f"outputs {outputs.shape} and masks {mask.shape} do not fit the action space")
        sample = np.zeros((rows, actions.size), np.float32)
        log_prob = np.zeros(rows, np.float32)
        action = np.zeros((rows, actions.size), np.float32) if actions.box_size else sample
        contiguous = np.ascontiguousarray
        given = contiguous(outputs, np.float32), contiguous(mask, bool), contiguous(active, bool)
        self._draw(log_std, *given, checked_streams(streams, rows), action, sample, log_prob)
        return action, sample, log_prob


def softmax_of_allowed(actions: Actions, logits: Floats, mask: Flags) -> Floats:
    """[row, choice]. Each element's choices add up to 1."""
    result = np.where(mask, logits, np.finfo(np.float32).min / 2).astype(np.float32)
    for start, stop in itertools.pairwise(actions.edges):
        odds = np.exp(result[:, start:stop] - result[:, start:stop].max(axis=1, keepdims=True))
        result[:, start:stop] = odds / odds.sum(axis=1, keepdims=True)
    return result


def log_probabilities(
    actions: Actions, outputs: Floats, log_std: Floats, mask: Flags, sample: Floats, rows: Integers
) -> Floats:
    """Of the samples in `rows`, by these outputs rather than those that they were drawn from."""
    shapes = [(len(outputs), width) for width in (actions.outputs, actions.choices, actions.size)]
    if [outputs.shape, mask.shape, sample.shape] != shapes or log_std.shape != (actions.box_size,):
        raise ValueError(f"outputs, masks and samples must have the shapes {shapes}")
    contiguous = np.ascontiguousarray
    result = np.zeros(len(rows), np.float32)
    given = contiguous(log_std, np.float32), contiguous(outputs, np.float32), contiguous(mask, bool)
    _log_probabilities(actions.edges, *given, contiguous(sample, np.float32), contiguous(rows, np.int64), result)
    return result


@kernel
def _log_probabilities(
    edges: Integers, log_std: Floats, outputs: Floats, mask: Flags, sample: Floats, rows: Integers, result: Floats
) -> None:
    elements = len(edges) - 1
    for place, row in enumerate(rows):
        if not 0 <= row < len(outputs):
            raise IndexError("a row is out of range")
        total = 0.0
        for element in range(elements):
            start, stop = edges[element], edges[element + 1]
            if not 0 <= sample[row, element] < stop - start:
                raise ValueError("a batch holds an action outside the action space")
            peak = taken = outputs[row, start + int(sample[row, element])]
            for choice in range(start, stop):
                peak = max(peak, outputs[row, choice]) if mask[row, choice] else peak
            mass = 0.0
            for choice in range(start, stop):
                mass += functions.exp(outputs[row, choice] - peak) if mask[row, choice] else 0.0
            total += taken - peak - functions.log(mass)
        for index in range(len(log_std)):
            mean = outputs[row, edges[elements] + index]
            noise = (sample[row, elements + index] - mean) / functions.exp(log_std[index])
            total -= 0.5 * noise * noise + log_std[index] + HALF_LOG_TAU
        result[place] = total


@inner
def _choose(logits: Floats, allowed: Flags, point: float) -> tuple[int, float]:
    """The choice at `point` of the way through the probabilities, or below 0 the likeliest; and its probability."""
    chosen = -1
    peak = np.float32(0)
    for choice in range(len(logits)):
        better = allowed[choice] & ((chosen < 0) | (logits[choice] > peak))
        chosen, peak = (choice, logits[choice]) if better else (chosen, peak)
    total = 0.0
    for choice in range(len(logits)):
        logits[choice] = functions.exp(logits[choice] - peak) if allowed[choice] else np.float32(0)
        total += logits[choice]
    below = 0.0
    for choice in range(len(logits) if point >= 0 else 0):
        chosen = choice if allowed[choice] & (below <= point * total) else chosen
        below += logits[choice]
    chosen = max(chosen, 0)  # callers refuse a mask that allows nothing
    return chosen, logits[chosen] / total


@kernel
def _draw(
    edges: Integers,
    limits: ActionRange,
    log_std: Floats,
    outputs: Floats,
    mask: Flags,
    active: Flags,
    streams: Streams,
    action: Floats,
    sample: Floats,
    log_prob: Floats,
) -> None:
    elements = len(edges) - 1
    for row in range(len(outputs)):
        total = 0.0
        for element in range(elements if active[row] else 0):
            start, stop = edges[element], edges[element + 1]
            point = uniform(streams, row) if len(streams) else -1.0
            chosen, probability = _choose(outputs[row, start:stop], mask[row, start:stop], point)
            sample[row, element] = action[row, element] = chosen
            total += functions.log(probability)
        for index in range(len(limits.low)):
            place = elements + index
            if active[row]:
                mean = outputs[row, edges[elements] + index]
                deviation = functions.exp(log_std[index])
                sample[row, place] = mean + deviation * (normal(streams, row) if len(streams) else 0.0)
                # The learner sees the sample as it was rounded, so the density is of that.
                noise = (sample[row, place] - mean) / deviation
                total -= 0.5 * noise * noise + log_std[index] + HALF_LOG_TAU
            scaled = limits.centre[index] + limits.radius[index] * sample[row, place]
            action[row, place] = min(max(scaled, limits.low[index]), limits.high[index])
        log_prob[row] = total
