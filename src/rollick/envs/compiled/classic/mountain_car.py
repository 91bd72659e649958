"""MountainCar (Moore, 1990), with three pushes or a continuous one. The state is position and speed."""

import math

from rollick.base.arrays import Doubles, Floats
from rollick.envs.compiled.env import Dynamics
from rollick.kernels.compiler import inner
from rollick.kernels.random import Streams, uniform

LEFT_WALL, RIGHT_WALL = -1.2, 0.6
MAX_SPEED = 0.07
GRAVITY = 0.0025


@inner
def _start(state: Doubles, streams: Streams, stream: int) -> None:
    state[0], state[1] = 0.2 * uniform(streams, stream) - 0.6, 0.0


@inner
def _roll(state: Doubles, push: float, goal: float) -> bool:
    speed = min(max(state[1] + push - GRAVITY * math.cos(3 * state[0]), -MAX_SPEED), MAX_SPEED)
    state[0] = min(max(state[0] + speed, LEFT_WALL), RIGHT_WALL)
    state[1] = 0.0 if state[0] == LEFT_WALL and speed < 0 else speed
    return bool(state[0] >= goal and state[1] >= 0)


@inner
def _advance_discrete(state: Doubles, action: Floats) -> tuple[float, bool]:
    return -1.0, _roll(state, 0.001 * (action[0] - 1.0), 0.5)


@inner
def _advance_continuous(state: Doubles, action: Floats) -> tuple[float, bool]:
    arrived = _roll(state, 0.0015 * min(max(action[0], -1.0), 1.0), 0.45)
    return (100.0 if arrived else 0.0) - 0.1 * action[0] * action[0], arrived


@inner
def _observe(state: Doubles, observation: Floats) -> None:
    observation[0], observation[1] = state[0], state[1]


MOUNTAIN_CAR = Dynamics("mountain_car", 2, _start, _advance_discrete, _observe)
MOUNTAIN_CAR_CONTINUOUS = Dynamics("mountain_car_continuous", 2, _start, _advance_continuous, _observe)
