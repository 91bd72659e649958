"""Gymnasium's classic-control envs, compiled."""

import math

import gymnasium

from rollick.base.arrays import Doubles, Floats
from rollick.envs.compiled.env import Dynamics
from rollick.kernels.compiler import inner
from rollick.kernels.random import Streams, uniform

_Vector = tuple[float, float, float, float]


@inner
def _start_acrobot(state: Doubles, streams: Streams, stream: int) -> None:
    """The state is the shoulder's angle, the elbow's angle, and the speed of each."""
    for index in range(4):
        state[index] = 0.2 * uniform(streams, stream) - 0.1


@inner
def _acrobot_derivative(state: Doubles, direction: _Vector, seconds: float, torque: float) -> _Vector:
    """The state's rate of change, `seconds` along `direction` from it."""
    gravity = 9.8
    shoulder, elbow = state[0] + seconds * direction[0], state[1] + seconds * direction[1]
    shoulder_speed, elbow_speed = state[2] + seconds * direction[2], state[3] + seconds * direction[3]
    sine, cosine = math.sin(elbow), math.cos(elbow)
    # The mass matrix is [[whole, coupling], [coupling, 1.25]].
    whole, coupling = 3.5 + cosine, 1.25 + 0.5 * cosine
    lower_weight = 0.5 * gravity * math.sin(shoulder + elbow)
    upper_load = 1.5 * gravity * math.sin(shoulder) + lower_weight
    upper_load -= sine * elbow_speed * (0.5 * elbow_speed + shoulder_speed)
    lower_load = lower_weight + 0.5 * sine * shoulder_speed * shoulder_speed - torque
    elbow_rate = (coupling / whole * upper_load - lower_load) / (1.25 - coupling * coupling / whole)
    return shoulder_speed, elbow_speed, -(coupling * elbow_rate + upper_load) / whole, elbow_rate


@inner
def _advance_acrobot(state: Doubles, action: Floats) -> tuple[float, bool]:
    """Sutton (1996): two links of unit mass, length and inertia, with a motor at the elbow."""
    seconds = 0.2
    max_shoulder_speed, max_elbow_speed = 4 * math.pi, 9 * math.pi
    torque = action[0] - 1.0
    # One step of the classical Runge-Kutta method.
    first = _acrobot_derivative(state, (0.0, 0.0, 0.0, 0.0), 0.0, torque)
    second = _acrobot_derivative(state, first, seconds / 2, torque)
    third = _acrobot_derivative(state, second, seconds / 2, torque)
    fourth = _acrobot_derivative(state, third, seconds, torque)
    for index in range(4):
        state[index] += seconds / 6 * (first[index] + 2 * (second[index] + third[index]) + fourth[index])
    for index in range(2):
        state[index] -= math.tau * math.floor(state[index] / math.tau + 0.5)
    state[2] = min(max(state[2], -max_shoulder_speed), max_shoulder_speed)
    state[3] = min(max(state[3], -max_elbow_speed), max_elbow_speed)
    raised = -math.cos(state[0]) - math.cos(state[0] + state[1]) > 1.0
    return 0.0 if raised else -1.0, raised


@inner
def _observe_acrobot(state: Doubles, observation: Floats) -> None:
    for joint in range(2):
        observation[2 * joint], observation[2 * joint + 1] = math.cos(state[joint]), math.sin(state[joint])
        observation[4 + joint] = state[2 + joint]


@inner
def _start_cartpole(state: Doubles, streams: Streams, stream: int) -> None:
    """The state is position, speed, angle and angular speed."""
    for index in range(4):
        state[index] = 0.1 * uniform(streams, stream) - 0.05


@inner
def _advance_cartpole(state: Doubles, action: Floats) -> tuple[float, bool]:
    """Barto, Sutton and Anderson (1983)."""
    gravity = 9.8
    pole_mass, total_mass = 0.1, 1.1
    half_length = 0.5
    seconds = 0.02
    track_limit, angle_limit = 2.4, math.radians(12)
    speed, angle, angular_speed = state[1], state[2], state[3]
    sine, cosine = math.sin(angle), math.cos(angle)
    push = 10.0 if action[0] == 1 else -10.0  # newtons
    force_term = (push + pole_mass * half_length * angular_speed * angular_speed * sine) / total_mass
    inertia = half_length * (4 / 3 - pole_mass / total_mass * cosine * cosine)
    angular_acceleration = (gravity * sine - cosine * force_term) / inertia
    acceleration = force_term - pole_mass * half_length / total_mass * angular_acceleration * cosine
    state[0] += seconds * speed
    state[1] += seconds * acceleration
    state[2] += seconds * angular_speed
    state[3] += seconds * angular_acceleration
    return 1.0, abs(state[0]) > track_limit or abs(state[2]) > angle_limit


@inner
def _observe_cartpole(state: Doubles, observation: Floats) -> None:
    for index in range(4):
        observation[index] = state[index]


@inner
def _start_car(state: Doubles, streams: Streams, stream: int) -> None:
    """The state is position and speed."""
    state[0], state[1] = 0.2 * uniform(streams, stream) - 0.6, 0.0


@inner
def _push_car(state: Doubles, push: float, goal: float) -> bool:
    """MountainCar (Moore, 1990). Returns whether it has arrived."""
    gravity = 0.0025
    left_wall, right_wall = -1.2, 0.6
    max_speed = 0.07
    speed = min(max(state[1] + push - gravity * math.cos(3 * state[0]), -max_speed), max_speed)
    state[0] = min(max(state[0] + speed, left_wall), right_wall)
    state[1] = 0.0 if state[0] == left_wall and speed < 0 else speed
    return bool(state[0] >= goal and state[1] >= 0)


@inner
def _advance_car(state: Doubles, action: Floats) -> tuple[float, bool]:
    return -1.0, _push_car(state, 0.001 * (action[0] - 1.0), 0.5)


@inner
def _advance_continuous_car(state: Doubles, action: Floats) -> tuple[float, bool]:
    arrived = _push_car(state, 0.0015 * min(max(action[0], -1.0), 1.0), 0.45)
    return (100.0 if arrived else 0.0) - 0.1 * action[0] * action[0], arrived


@inner
def _observe_car(state: Doubles, observation: Floats) -> None:
    observation[0], observation[1] = state[0], state[1]


@inner
def _start_pendulum(state: Doubles, streams: Streams, stream: int) -> None:
    """The state is the angle from upright, and its speed."""
    state[0] = math.pi * (2 * uniform(streams, stream) - 1)
    state[1] = 2 * uniform(streams, stream) - 1


@inner
def _advance_pendulum(state: Doubles, action: Floats) -> tuple[float, bool]:
    """A rod of unit mass and length."""
    gravity = 10.0
    seconds = 0.05
    max_torque, max_speed = 2.0, 8.0
    angle, speed = state[0], state[1]
    torque = min(max(action[0], -max_torque), max_torque)
    tilt = (angle + math.pi) % math.tau - math.pi
    cost = tilt * tilt + 0.1 * speed * speed + 0.001 * torque * torque
    speed += seconds * (1.5 * gravity * math.sin(angle) + 3 * torque)
    state[1] = min(max(speed, -max_speed), max_speed)
    state[0] += seconds * state[1]
    return -cost, False


@inner
def _observe_pendulum(state: Doubles, observation: Floats) -> None:
    observation[0], observation[1], observation[2] = math.cos(state[0]), math.sin(state[0]), state[1]


_ACROBOT = Dynamics("acrobot", 4, _start_acrobot, _advance_acrobot, _observe_acrobot)
_CARTPOLE = Dynamics("cartpole", 4, _start_cartpole, _advance_cartpole, _observe_cartpole)
_CAR = Dynamics("mountain_car", 2, _start_car, _advance_car, _observe_car)
_CONTINUOUS_CAR = Dynamics("mountain_car_continuous", 2, _start_car, _advance_continuous_car, _observe_car)
_PENDULUM = Dynamics("pendulum", 2, _start_pendulum, _advance_pendulum, _observe_pendulum)
_PACKAGE = "gymnasium.envs.classic_control"
CLASSIC = {
    "Acrobot-v1": (_ACROBOT, f"{_PACKAGE}.acrobot:AcrobotEnv"),
    "CartPole-v0": (_CARTPOLE, f"{_PACKAGE}.cartpole:CartPoleEnv"),
    "CartPole-v1": (_CARTPOLE, f"{_PACKAGE}.cartpole:CartPoleEnv"),
    "MountainCar-v0": (_CAR, f"{_PACKAGE}.mountain_car:MountainCarEnv"),
    "MountainCarContinuous-v0": (_CONTINUOUS_CAR, f"{_PACKAGE}.continuous_mountain_car:Continuous_MountainCarEnv"),
    "Pendulum-v1": (_PENDULUM, f"{_PACKAGE}.pendulum:PendulumEnv"),
}


def stock_dynamics(env_id: str) -> Dynamics | None:
    """The compiled rules for an id, unless someone has registered something else under it."""
    spec = gymnasium.registry.get(env_id)
    if env_id not in CLASSIC or spec is None or spec.kwargs or spec.additional_wrappers:
        return None
    dynamics, entry_point = CLASSIC[env_id]
    return dynamics if spec.entry_point == entry_point else None
