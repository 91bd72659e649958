"""Pendulum: swing a rod of unit mass and length upright. The state is its angle from upright, and its speed."""

import math

from rollick.base.arrays import Doubles, Floats
from rollick.envs.compiled.env import Dynamics
from rollick.kernels.compiler import inner
from rollick.kernels.random import Streams, uniform

GRAVITY = 10.0
STEP_SECONDS = 0.05
MAX_TORQUE, MAX_SPEED = 2.0, 8.0


@inner
def _start(state: Doubles, streams: Streams, stream: int) -> None:
    state[0] = math.pi * (2 * uniform(streams, stream) - 1)
    state[1] = 2 * uniform(streams, stream) - 1


@inner
def _advance(state: Doubles, action: Floats) -> tuple[float, bool]:
    angle, speed = state[0], state[1]
    torque = min(max(action[0], -MAX_TORQUE), MAX_TORQUE)
    tilt = (angle + math.pi) % math.tau - math.pi
    cost = tilt * tilt + 0.1 * speed * speed + 0.001 * torque * torque
    speed += STEP_SECONDS * (1.5 * GRAVITY * math.sin(angle) + 3 * torque)
    state[1] = min(max(speed, -MAX_SPEED), MAX_SPEED)
    state[0] += STEP_SECONDS * state[1]
    return -cost, False


@inner
def _observe(state: Doubles, observation: Floats) -> None:
    observation[0], observation[1], observation[2] = math.cos(state[0]), math.sin(state[0]), state[1]


PENDULUM = Dynamics("pendulum", 2, _start, _advance, _observe)
