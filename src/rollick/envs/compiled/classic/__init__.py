"""Gymnasium's classic-control envs, compiled."""

import gymnasium

from rollick.envs.compiled.classic.acrobot import ACROBOT
from rollick.envs.compiled.classic.cartpole import CARTPOLE
from rollick.envs.compiled.classic.mountain_car import MOUNTAIN_CAR, MOUNTAIN_CAR_CONTINUOUS
from rollick.envs.compiled.classic.pendulum import PENDULUM
from rollick.envs.compiled.env import Dynamics

_PACKAGE = "gymnasium.envs.classic_control"
CLASSIC = {
    "Acrobot-v1": (ACROBOT, f"{_PACKAGE}.acrobot:AcrobotEnv"),
    "CartPole-v0": (CARTPOLE, f"{_PACKAGE}.cartpole:CartPoleEnv"),
    "CartPole-v1": (CARTPOLE, f"{_PACKAGE}.cartpole:CartPoleEnv"),
    "MountainCar-v0": (MOUNTAIN_CAR, f"{_PACKAGE}.mountain_car:MountainCarEnv"),
    "MountainCarContinuous-v0": (
        MOUNTAIN_CAR_CONTINUOUS,
        f"{_PACKAGE}.continuous_mountain_car:Continuous_MountainCarEnv",
    ),
    "Pendulum-v1": (PENDULUM, f"{_PACKAGE}.pendulum:PendulumEnv"),
}


def stock_dynamics(env_id: str) -> Dynamics | None:
    """The compiled rules for an id, unless someone has registered something else under it."""
    spec = gymnasium.registry.get(env_id)
    if env_id not in CLASSIC or spec is None or spec.kwargs or spec.additional_wrappers:
        return None
    dynamics, entry_point = CLASSIC[env_id]
    return dynamics if spec.entry_point == entry_point else None
