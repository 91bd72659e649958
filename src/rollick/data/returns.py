"""Reward shaping and the maths of returns, as pure functions of arrays."""

import math
from typing import Self

import numpy as np
from pydantic import model_validator

from rollick.base.arrays import Flags, Floats, Integers
from rollick.base.config import Number, NumberOrAuto, PositiveOrAuto, Section
from rollick.base.device import namespace
from rollick.data.segment import Segment
from rollick.kernels.compiler import inner, kernel, prepare

_LEAST_LOGGED = 1e-8
_Steps = tuple[Floats, Floats, Flags, Flags, Integers]
"""What the kernels need of a segment: its shaped rewards, and its `duration`, `last`, `terminal` and `length`."""
_MATRIX = np.zeros((2, 2), np.float32)
_LIKE_STEPS = _MATRIX, _MATRIX, _MATRIX > 0, _MATRIX > 0, np.arange(2)


class RewardShaping(Section):
    """What a learner sees is `(reward + shift) * scale` within its limits, or the log of that. Scores stay unshaped.

    A setting that is `auto` does nothing here. The learner applies it, from the rewards that it has seen.
    """

    shift: Number = 0.0
    scale: NumberOrAuto = 1.0
    clip: PositiveOrAuto | None = "auto"
    min: Number | None = None
    max: Number | None = None
    log: bool = False

    @model_validator(mode="after")
    def _limits_leave_room(self) -> Self:
        low, high = self.limits()
        if low > high:
            raise ValueError(f"its limits leave no reward: the lower is {low:g} and the upper {high:g}")
        return self

    @property
    def factor(self) -> float:
        return 1.0 if self.scale == "auto" else self.scale

    def limits(self) -> tuple[float, float]:
        size = math.inf if self.clip is None or self.clip == "auto" else self.clip
        lows = -size, self.min, _LEAST_LOGGED if self.log else None
        high = size if self.max is None else min(size, self.max)
        return max(low for low in lows if low is not None), high

    def apply(self, reward: Floats) -> Floats:
        shaped = (reward + self.shift) * self.factor
        if (limits := self.limits()) != (-math.inf, math.inf):
            shaped = shaped.clip(*limits)
        return namespace(shaped).log(shaped) if self.log else shaped


def generalised_advantages(
    segment: Segment, reward: Floats, values: Floats, gamma: float, gae_lambda: float, *, episodic: bool = True
) -> Floats:
    """Generalised advantage estimation (Schulman et al., 2016). All arrays are [row, column].

        d = gamma ** duration[t + 1]
        delta[t] = reward[t + 1] + d * (0 if terminal[t + 1] else values[t + 1]) - values[t]
        advantage[t] = delta[t] + d * gae_lambda * advantage[t + 1]

    The advantage is zero in an episode's last row and from a column's newest row on, so sums stop there.
    If not `episodic`, the next episode's first row takes the place of a last row, and nothing is terminal.
    """
    advantages = np.zeros(values.shape, np.float32)
    _gae(_checked_steps(segment, reward, values), values, gamma, gae_lambda, episodic, advantages)
    return advantages


def lambda_returns(segment: Segment, reward: Floats, best: Floats, gamma: float, q_lambda: float) -> Floats:
    """The targets of Q(lambda) (Peng and Williams, 1996), from each row's `best` action value. All are [row, column].

        d = 0 if terminal[t + 1] else gamma ** duration[t + 1]
        target[t] = reward[t + 1] + d * ((1 - q_lambda) * best[t + 1] + q_lambda * target[t + 1])

    A row with no action has its `best` value, so a time limit and a column's newest row bootstrap in full.
    """
    return np.add(best, generalised_advantages(segment, reward, best, gamma, q_lambda), dtype=np.float32)


def v_trace(
    segment: Segment, reward: Floats, values: Floats, weight: Floats, trace: Floats, gamma: float, gae_lambda: float
) -> tuple[Floats, Floats]:
    """V-trace (Espeholt et al., 2018): each row's target less its value, and its advantage. All are [row, column].

    `weight` and `trace` are the truncated ratios of present to collecting probability, the paper's rho and c.
    With `d` and `delta` as in `generalised_advantages`, which both results equal if the ratios are 1:

        error[t] = weight[t] * delta[t] + d * gae_lambda * trace[t] * error[t + 1]
        advantage[t] = delta[t] + d * gae_lambda * error[t + 1]
    """
    out = np.zeros((2, *values.shape), np.float32)
    _v_trace(_checked_steps(segment, reward, values, weight, trace), values, weight, trace, gamma, gae_lambda, out)
    return out[0], out[1]


def n_step_errors(segment: Segment, reward: Floats, taken: Floats, best: Floats, gamma: float, steps: int) -> Floats:
    """The discounted rewards of the next `steps` rows and the `best` value after them, less the value `taken`.

    A window ends early with its episode or its column. Rows with no action get zero. All are [row, column].
    """
    errors = np.zeros(taken.shape, np.float32)
    _n_step(_checked_steps(segment, reward, taken, best), taken, best, gamma, steps, errors)
    return errors


def prepare_advantages() -> None:
    prepare(_gae, _LIKE_STEPS, _MATRIX, 1.0, 1.0, True, _MATRIX)


def prepare_v_trace() -> None:
    prepare(_v_trace, _LIKE_STEPS, _MATRIX, _MATRIX, _MATRIX, 1.0, 1.0, _MATRIX[None])


def prepare_n_step_errors() -> None:
    prepare(_n_step, _LIKE_STEPS, _MATRIX, _MATRIX, 1.0, 1, _MATRIX)


def _checked_steps(segment: Segment, reward: Floats, *others: Floats) -> _Steps:
    """The kernels check no bounds, so every array must have the segment's shape."""
    rows = segment.rows
    shapes = [array.shape for array in (reward, *others)]
    if set(shapes) != {rows.last.shape} or segment.length.shape != rows.last.shape[1:]:
        raise ValueError(f"rewards and values {shapes} must be {rows.last.shape}")
    return reward, rows.duration, rows.last, rows.terminal, segment.length


@kernel
def _v_trace(
    steps: _Steps, values: Floats, weight: Floats, trace: Floats, gamma: float, gae_lambda: float, out: Floats
) -> None:
    reward, duration, last, terminal, length = steps
    errors, advantages = out[0], out[1]
    for row in range(len(values) - 2, -1, -1):
        after = row + 1
        for column in range(values.shape[1]):
            if after < length[column] and not last[row, column]:
                discount = discount_over(duration[after, column], gamma)
                future = 0.0 if terminal[after, column] else values[after, column]
                delta = reward[after, column] + discount * future - values[row, column]
                later = discount * gae_lambda * errors[after, column]
                errors[row, column] = weight[row, column] * delta + trace[row, column] * later
                advantages[row, column] = delta + later


@kernel
def _n_step(steps: _Steps, taken: Floats, best: Floats, gamma: float, n: int, errors: Floats) -> None:
    reward, duration, last, terminal, length = steps
    for column in range(taken.shape[1]):
        newest = min(length[column], len(taken)) - 1
        for row in range(newest):
            end = row
            total = 0.0
            discount = 1.0
            while end < min(row + n, newest) and not last[end, column]:
                end += 1
                total += discount * reward[end, column]
                discount *= discount_over(duration[end, column], gamma)
            if end > row:
                future = 0.0 if terminal[end, column] else best[end, column]
                errors[row, column] = total + discount * future - taken[row, column]


@inner
def discount_over(elapsed: float, gamma: float) -> float:
    return gamma if elapsed == 1 else float(gamma**elapsed)


@kernel
def _gae(steps: _Steps, values: Floats, gamma: float, gae_lambda: float, episodic: bool, advantages: Floats) -> None:
    reward, duration, last, terminal, length = steps
    for row in range(len(values) - 2, -1, -1):
        after = row + 1
        for column in range(values.shape[1]):
            if after < length[column] and not last[row, column]:
                discount = discount_over(duration[after, column], gamma)
                following = after + (not episodic and last[after, column] and after + 1 < length[column])
                future = 0.0 if episodic and terminal[after, column] else values[following, column]
                delta = reward[after, column] + discount * future - values[row, column]
                advantages[row, column] = delta + discount * gae_lambda * advantages[following, column]
