"""CartPole (Barto, Sutton and Anderson, 1983). The state is position, speed, angle and angular speed."""

import math

from rollick.base.arrays import Doubles, Floats
from rollick.envs.compiled.env import Dynamics
from rollick.kernels.compiler import inner
from rollick.kernels.random import Streams, uniform

GRAVITY = 9.8
POLE_MASS, TOTAL_MASS = 0.1, 1.1
HALF_LENGTH = 0.5
PUSH_NEWTONS = 10.0
STEP_SECONDS = 0.02
TRACK_LIMIT, ANGLE_LIMIT = 2.4, math.radians(12)


@inner
def _start(state: Doubles, streams: Streams, stream: int) -> None:
    for index in range(4):
        state[index] = 0.1 * uniform(streams, stream) - 0.05


@inner
def _advance(state: Doubles, action: Floats) -> tuple[float, bool]:
    speed, angle, angular_speed = state[1], state[2], state[3]
    sine, cosine = math.sin(angle), math.cos(angle)
    push = PUSH_NEWTONS if action[0] == 1 else -PUSH_NEWTONS
    force_term = (push + POLE_MASS * HALF_LENGTH * angular_speed * angular_speed * sine) / TOTAL_MASS
    inertia = HALF_LENGTH * (4 / 3 - POLE_MASS / TOTAL_MASS * cosine * cosine)
    angular_acceleration = (GRAVITY * sine - cosine * force_term) / inertia
    acceleration = force_term - POLE_MASS * HALF_LENGTH / TOTAL_MASS * angular_acceleration * cosine
    state[0] += STEP_SECONDS * speed
    state[1] += STEP_SECONDS * acceleration
    state[2] += STEP_SECONDS * angular_speed
    state[3] += STEP_SECONDS * angular_acceleration
    return 1.0, abs(state[0]) > TRACK_LIMIT or abs(state[2]) > ANGLE_LIMIT


@inner
def _observe(state: Doubles, observation: Floats) -> None:
    for index in range(4):
        observation[index] = state[index]


CARTPOLE = Dynamics("cartpole", 4, _start, _advance, _observe)
