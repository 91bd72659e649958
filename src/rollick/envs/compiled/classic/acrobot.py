"""Acrobot (Sutton, 1996): two links of unit mass, length and inertia, with a motor at the elbow.

The state is the shoulder's angle, the elbow's angle, and the speed of each.
"""

import math

from rollick.base.arrays import Doubles, Floats
from rollick.envs.compiled.env import Dynamics
from rollick.kernels.compiler import inner
from rollick.kernels.random import Streams, uniform

GRAVITY = 9.8
STEP_SECONDS = 0.2
MAX_SHOULDER_SPEED, MAX_ELBOW_SPEED = 4 * math.pi, 9 * math.pi

_Vector = tuple[float, float, float, float]


@inner
def _start(state: Doubles, streams: Streams, stream: int) -> None:
    for index in range(4):
        state[index] = 0.2 * uniform(streams, stream) - 0.1


@inner
def _derivative(state: Doubles, direction: _Vector, seconds: float, torque: float) -> _Vector:
    """The state's rate of change, `seconds` along `direction` from it."""
    shoulder, elbow = state[0] + seconds * direction[0], state[1] + seconds * direction[1]
    shoulder_speed, elbow_speed = state[2] + seconds * direction[2], state[3] + seconds * direction[3]
    sine, cosine = math.sin(elbow), math.cos(elbow)
    # The mass matrix is [[whole, coupling], [coupling, 1.25]].
    whole, coupling = 3.5 + cosine, 1.25 + 0.5 * cosine
    lower_weight = 0.5 * GRAVITY * math.sin(shoulder + elbow)
    upper_load = 1.5 * GRAVITY * math.sin(shoulder) + lower_weight
    upper_load -= sine * elbow_speed * (0.5 * elbow_speed + shoulder_speed)
    lower_load = lower_weight + 0.5 * sine * shoulder_speed * shoulder_speed - torque
    elbow_rate = (coupling / whole * upper_load - lower_load) / (1.25 - coupling * coupling / whole)
    return shoulder_speed, elbow_speed, -(coupling * elbow_rate + upper_load) / whole, elbow_rate


@inner
def _advance(state: Doubles, action: Floats) -> tuple[float, bool]:
    torque = action[0] - 1.0
    # One step of the classical Runge-Kutta method.
    first = _derivative(state, (0.0, 0.0, 0.0, 0.0), 0.0, torque)
    second = _derivative(state, first, STEP_SECONDS / 2, torque)
    third = _derivative(state, second, STEP_SECONDS / 2, torque)
    fourth = _derivative(state, third, STEP_SECONDS, torque)
    for index in range(4):
        state[index] += STEP_SECONDS / 6 * (first[index] + 2 * (second[index] + third[index]) + fourth[index])
    for index in range(2):
        state[index] -= math.tau * math.floor(state[index] / math.tau + 0.5)
    state[2] = min(max(state[2], -MAX_SHOULDER_SPEED), MAX_SHOULDER_SPEED)
    state[3] = min(max(state[3], -MAX_ELBOW_SPEED), MAX_ELBOW_SPEED)
    raised = -math.cos(state[0]) - math.cos(state[0] + state[1]) > 1.0
    return 0.0 if raised else -1.0, raised


@inner
def _observe(state: Doubles, observation: Floats) -> None:
    for joint in range(2):
        observation[2 * joint], observation[2 * joint + 1] = math.cos(state[joint]), math.sin(state[joint])
        observation[4 + joint] = state[2 + joint]


ACROBOT = Dynamics("acrobot", 4, _start, _advance, _observe)
