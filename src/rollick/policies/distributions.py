"""Draws actions from a network's outputs. Both backends use this, so their random streams are the same."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import Doubles, Flags, Floats, Integers
from rollick.data.actions import ActionRange, Actions
from rollick.kernels import functions
from rollick.kernels.compiler import inner, kernel, prepare
from rollick.kernels.random import Streams, normal, uniform
from rollick.kernels.routines import Routine, routine

HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Draws(NamedTuple):
    """What a sampler works on. A sampler is a routine that draws for the active ones among the rows first to stop."""

    outputs: Floats
    mask: Flags
    active: Flags
    streams: Streams  # with none, it chooses the likeliest action
    exploration: Doubles  # the policy's, as one value
    action: Floats  # these three are as in a `Decision`
    sample: Floats
    log_prob: Floats


def new_draws(actions: Actions, outputs: Floats, mask: Flags, active: Flags, streams: Streams | None) -> Draws:
    rows = len(active)
    if len(outputs) != rows or mask.shape != (rows, actions.choices):
        raise ValueError(f"outputs {outputs.shape} and masks {mask.shape} do not fit {rows} rows of the action space")
    if streams is not None and (streams.shape != (rows,) or streams.dtype != np.uint64):
        raise ValueError("there must be one uint64 stream for each row")
    contiguous = np.ascontiguousarray
    given = contiguous(outputs, np.float32), contiguous(mask, bool), contiguous(active, bool)
    action, sample = np.zeros((2, rows, actions.size), np.float32)
    streams = np.zeros(0, np.uint64) if streams is None else streams
    return Draws(*given, streams, np.zeros(1), action, sample, np.zeros(rows, np.float32))


def sampler_of(actions: Actions, log_std: Floats, draws: Draws) -> Routine:
    """A categorical distribution for each discrete element, and a diagonal Gaussian for the Box values."""
    if draws.outputs.shape[1] != actions.outputs or log_std.shape != (actions.box_size,):
        raise ValueError(f"outputs {draws.outputs.shape} do not fit the action space")
    edges = actions.edges if actions.elements else None
    return Routine(_draw, draws, edges, actions.range() if actions.box_size else None, log_std)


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


def prepare_log_probabilities() -> None:
    matrix = np.zeros((2, 2), np.float32)
    prepare(_log_probabilities, np.arange(2), matrix[0], matrix, matrix > 0, matrix, np.arange(2), matrix[0])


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
def choose(draws: Draws, row: int, start: int, stop: int, point: float) -> tuple[int, float]:
    """The choice at `point` of the way through the probabilities, or below 0 the likeliest; and its probability."""
    logits = draws.outputs[row]
    allowed = draws.mask[row]
    chosen = -1
    peak = np.float32(0)
    for choice in range(start, stop):
        if allowed[choice] & ((chosen < 0) | (logits[choice] > peak)):
            chosen = choice
            peak = logits[choice]
    total: Any = 0.0
    for choice in range(start, stop):
        total += functions.exp(logits[choice] - peak) if allowed[choice] else np.float32(0)
    below: Any = 0.0
    odds = np.float32(1)
    for choice in range(start, stop if point >= 0 else 0):
        if allowed[choice] & (below <= point * total):
            chosen = choice
            odds = functions.exp(logits[choice] - peak)
            below += odds
    return (chosen - start if chosen >= 0 else 0), odds / total  # callers refuse a mask that allows nothing


@routine
def _draw(
    first: int, stop: int, draws: Draws, edges: Integers | None, limits: ActionRange | None, log_std: Floats
) -> None:
    """Numba drops the code for an argument that is None."""
    streams = draws.streams
    for row in range(first, stop):
        if not draws.active[row]:
            continue
        total = 0.0
        elements = choices = 0
        if edges is not None:
            elements, choices = len(edges) - 1, edges[-1]
            for element in range(elements):
                point = uniform(streams, row) if len(streams) else -1.0
                chosen, probability = choose(draws, row, edges[element], edges[element + 1], point)
                draws.sample[row, element] = draws.action[row, element] = chosen
                total += functions.log(probability)
        if limits is not None:
            for index in range(len(log_std)):
                mean = draws.outputs[row, choices + index]
                deviation = functions.exp(log_std[index])
                sample = np.float32(mean + deviation * (normal(streams, row) if len(streams) else 0.0))
                noise = (sample - mean) / deviation  # the learner sees the sample as it was rounded
                total -= 0.5 * noise * noise + log_std[index] + HALF_LOG_TAU
                draws.sample[row, elements + index] = sample
                draws.action[row, elements + index] = within(limits, index, sample)
        draws.log_prob[row] = total


@inner
def within(limits: ActionRange, index: int, sample: Any) -> float:
    """A Box value in the env's units."""
    scaled = limits.centre[index] + limits.radius[index] * sample
    return min(max(scaled, limits.low[index]), limits.high[index])  # type: ignore[no-any-return]
