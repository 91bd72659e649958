"""Pendulum: swing a rod of unit mass and length upright. The state is its angle from upright, and its spin."""

import math

from rollick.base.arrays import Doubles, Floats
from rollick.envs.compiled.env import Dynamics
from rollick.kernels.compiler import inner
from rollick.kernels.random import Streams, uniform

GRAVITY, STEP_SECONDS, MAX_TORQUE, MAX_SPIN = 10.0, 0.05, 2.0, 8.0


@inner
def _start(state: Doubles, streams: Streams, stream: int) -> None:
    state[0] = math.pi * (2 * uniform(streams, stream) - 1)
    state[1] = 2 * uniform(streams, stream) - 1


@inner
def _advance(state: Doubles, action: Floats) -> tuple[float, bool]:
    angle, spin = state[0], state[1]
    torque = min(max(action[0], -MAX_TORQUE), MAX_TORQUE)
    tilt = (angle + math.pi) % math.tau - math.pi
    cost = tilt * tilt + 0.1 * spin * spin + 0.001 * torque * torque
    spin += STEP_SECONDS * (1.5 * GRAVITY * math.sin(angle) + 3 * torque)
    state[1] = min(max(spin, -MAX_SPIN), MAX_SPIN)
    state[0] += STEP_SECONDS * state[1]
    return -cost, False


@inner
def _observe(state: Doubles, observation: Floats) -> None:
    observation[0], observation[1], observation[2] = math.cos(state[0]), math.sin(state[0]), state[1]


PENDULUM = Dynamics("pendulum", 2, _start, _advance, _observe)
