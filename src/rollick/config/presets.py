"""Tuned settings for known envs, by env id and algorithm. `stop.steps` is the preset's budget.

They are tuned on seeds from 100 up, as in benchmarks/tuning, and benchmarks/scores.py reports on seeds from 2000.
No rate falls to zero, so a run that is extended goes on learning.
"""

import copy
import fnmatch
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from rollick.base.errors import InputError, brief
from rollick.base.registry import Registry
from rollick.config import reading
from rollick.envs.adapters.atari import is_atari
from rollick.envs.make import ENVS, find_factory

Presets = Mapping[str, Mapping[str, Any]]
ADDED: Registry[Presets] = Registry("env with presets", "rollick.presets")


def _falling(start: float, end: float | None = None) -> dict[str, Any]:
    return {"schedule": "linear", "start": start, "end": end or start / 10}


ANY_ENV = "*"
ATARI_GAMES = "ALE/*"
"""It stands for every id that makes one, whatever its form."""
_WORKERS = {"workers": {"count": "auto"}}
# A robot that cannot fall gains from a short horizon and a larger network.
_RUNNER = {
    "algo": {"lr": _falling(5e-4), "gamma": 0.98, "gae_lambda": 0.92, "minibatch": 128},
    "net": {"hidden": [128, 128], "activation": "relu", "log_std_init": -1.0},
    "stop": {"steps": 1_000_000},
    **_WORKERS,
}
_BALANCER = {"algo": {"lr": _falling(3e-4)}, "net": {"log_std_init": -0.5}, "stop": {"steps": 1_000_000}, **_WORKERS}
_LANDER = {
    "algo": {"lr": _falling(5e-4), "gamma": 0.995, "gae_lambda": 0.98, "rollout": 256, "entropy_coef": 0.005},
    "stop": {"steps": 1_000_000},
    **_WORKERS,
}
_MINIGRID = {
    # The mission is text, which the network cannot take.
    "env": {"wrappers": ["minigrid.wrappers:ImgObsWrapper"]},
    # Normalised, a rare reward is so far out that the value loss swamps an encoder that the actor shares.
    "algo": {"lr": _falling(1e-3), "rollout": 64, "epochs": 4, "entropy_coef": 0.01, "normalize_values": False},
    "stop": {"steps": 500_000},
    **_WORKERS,
}
# The usual settings for Atari, not tuned here.
_ATARI: dict[str, Any] = {
    "env": {"count": 8, "atari": True, "frame_stack": 4},
    "algo": {
        "lr": _falling(2.5e-4),
        "epochs": 4,
        "clip": 0.1,
        "entropy_coef": 0.01,
        "normalize_values": False,
        "reward": {"clip": 1.0},
    },
    "net": {"hidden": [], "shared": True},
    "stop": {"steps": 10_000_000},
    **_WORKERS,
}

_WIDE, _NARROW = ({"hidden": [width, width], "activation": "relu"} for width in (256, 64))
_RESIDUAL = {"hidden": [128], "critic_hidden": [256], "residual_blocks": 1, "layer_norm": True, "activation": "relu"}
_ATARI_DQN = {
    "env": _ATARI["env"],
    "algo": {
        "lr": 1e-4,
        "minibatch": 32,
        "huber": 1.0,
        "warmup": 80_000,
        "target_every": 2000,
        "adam_epsilon": 1.5e-4,
        "epsilon": {"schedule": "linear", "start": 1.0, "end": 0.01, "fraction": 0.1},
        "reward": {"clip": 1.0},
    },
    "net": {"hidden": [512], "activation": "relu", "encoder": {"hidden": []}},
    "stop": {"steps": 10_000_000},
}
_ATARI_IMPALA = _ATARI | {
    "env": _ATARI["env"] | {"count": 32},
    "algo": {"lr": _falling(6e-4), "rollout": 20, "minibatch": 640, "normalize_values": False, "reward": {"clip": 1.0}},
}
_ATARI_APEX = _ATARI_DQN | {
    "algo": {"lr": 2.5e-4, "warmup": 50_000, "target_every": 2500, "adam_epsilon": 1.5e-4}
    | {"huber": 1.0, "reward": {"clip": 1.0}},
    **_WORKERS,
}
# With shorter returns or fewer updates, it is often still hovering when the budget ends.
_LANDER_DQN = {
    "n_step": 8,
    "updates_per_step": 1,
    "dueling": True,
    "normalize_observations": True,
    "epsilon": {"schedule": "linear", "start": 1.0, "end": 0.02, "fraction": 0.1},
}
_PENDULUM = {"env": {"count": 1}, "algo": {"lr": 1e-3, "minibatch": 128}, "net": _NARROW}
_ROBOT_SAC = {
    "env": {"count": 1},
    "algo": {"lr": 7e-4, "warmup": 5000, "normalize_observations": False},
    "net": _WIDE,
    "stop": {"steps": 1_000_000},
}

# The settings of the authors' code, with a shorter warm-up. They are not tuned here.
_ROBOT_TD3 = _ROBOT_SAC | {"algo": {"warmup": 10_000, "normalize_observations": False}}


def _small_dqn(steps: int, rate: float, **algo: Any) -> dict[str, Any]:
    epsilon = {"schedule": "linear", "start": 1.0, "end": 0.02, "fraction": 0.2}
    common = {"lr": _falling(rate, 1e-4), "minibatch": 128, "n_step": 5, "epsilon": epsilon, "huber": 1.0}
    return {"env": {"count": 4}, "algo": common | algo, "net": _NARROW, "stop": {"steps": steps}}


def _board_game(width: int, envs: int, steps: int, algo: dict[str, Any], selfplay: dict[str, Any]) -> dict[str, Any]:
    common = {"gamma": 1.0, "gae_lambda": 0.8, "rollout": 16, "epochs": 2, "minibatch": 1024}
    return {
        "env": {"count": envs},
        "algo": common | {"normalize_observations": False, "normalize_values": False} | algo,
        "net": {"hidden": [width, width], "activation": "relu", "shared": True},
        "selfplay": {"gate": {"iterations": {"min": 50, "step": 50, "max": 500}}} | selfplay,
        "stop": {"steps": steps},
    }


# A policy that keeps trying every move meets the odd positions in which a narrow one can be trapped.
_TIC_TAC_TOE = _board_game(
    128,
    512,
    3_000_000,
    {"lr": 2e-3, "entropy_coef": 0.25},
    {"noise": 0.25, "opponents": {"champion": 0.6, "current": 1, "past": 0.1, "random": 0.2}},
)
_CONNECT_FOUR = _board_game(
    256,
    1024,
    15_000_000,
    {"lr": _falling(2e-3), "entropy_coef": 0.1},
    {"noise": 0.1, "opponents": {"champion": 0.6, "current": 1, "past": 0.1, "random": 0.1}},
)

PRESETS: dict[tuple[str, str], dict[str, Any]] = {
    ("Acrobot-v1", "ppo"): {"algo": {"lr": _falling(5e-4)}, "stop": {"steps": 1_000_000}},
    ("CartPole-v1", "ppo"): {"algo": {"lr": 1e-3, "rollout": 64, "epochs": 8}, "stop": {"steps": 100_000}},
    ("MountainCar-v0", "ppo"): {"stop": {"steps": 1_000_000}},
    ("MountainCarContinuous-v0", "ppo"): {
        "env": {"count": 32},
        "algo": {"lr": _falling(1e-3), "gamma": 0.999, "gae_lambda": 0.98, "epochs": 4, "minibatch": 512},
        # With less noise the car seldom finds the goal, and learns to stand still.
        "net": {"log_std_init": 1.0},
        "stop": {"steps": 400_000},
    },
    ("Pendulum-v1", "ppo"): {
        "env": {"count": 8},
        "algo": {"lr": _falling(1e-3), "gamma": 0.95, "rollout": 256, "minibatch": 64},
        "stop": {"steps": 100_000},
    },
    ("LunarLander-v3", "ppo"): _LANDER,
    ("LunarLanderContinuous-v3", "ppo"): _LANDER,
    ("HalfCheetah-v5", "ppo"): _RUNNER,
    ("Hopper-v5", "ppo"): _BALANCER,
    ("Walker2d-v5", "ppo"): _BALANCER | {"net": {"hidden": [128, 128], "activation": "relu", "log_std_init": -0.5}},
    ("MiniGrid-*", "ppo"): _MINIGRID,
    (ATARI_GAMES, "ppo"): _ATARI,
    ("pettingzoo.classic.tictactoe_v3:env", "ppo"): _TIC_TAC_TOE,
    ("pettingzoo.classic.connect_four_v3:env", "ppo"): _CONNECT_FOUR,
    ("Acrobot-v1", "dqn"): _small_dqn(100_000, 1e-3, n_step=3, normalize_observations=False),
    ("CartPole-v1", "dqn"): _small_dqn(50_000, 2e-3, n_step=10, normalize_observations=True),
    # Its velocity is a hundredth of its position.
    ("MountainCar-v0", "dqn"): _small_dqn(120_000, 4e-3, normalize_observations=True),
    ("LunarLander-v3", "dqn"): _small_dqn(100_000, 1e-3, **_LANDER_DQN),
    (ATARI_GAMES, "dqn"): _ATARI_DQN,
    ("CartPole-v1", "impala"): {"algo": {"lr": _falling(1e-3)}, "stop": {"steps": 500_000}},
    (ATARI_GAMES, "impala"): _ATARI_IMPALA,
    ("CartPole-v1", "apex"): {
        "env": {"count": 8},
        # With the paper's spread, which is meant for hundreds of collectors, a few of them explore too little.
        "algo": {"lr": _falling(2e-3), "n_step": 10, "epsilon_spread": 2.0, "dueling": False}
        | {"minibatch": 128, "updates_per_step": 0.0625, "huber": 1.0},
        "net": _NARROW,
        "stop": {"steps": 200_000},
    },
    (ATARI_GAMES, "apex"): _ATARI_APEX,
    ("Pendulum-v1", "sac"): _PENDULUM | {"stop": {"steps": 15_000}},
    ("LunarLanderContinuous-v3", "sac"): {
        "env": {"count": 8},
        # With shorter returns, a third of the runs learn to hover and never land.
        "algo": {"lr": _falling(2e-3, 1e-4), "minibatch": 128, "warmup": 5000, "normalize_observations": False}
        | {"tau": 0.02, "updates_per_step": 0.25, "n_step": 10, "gamma": 0.995},
        "net": _NARROW,
        "stop": {"steps": 250_000},
    },
    ("HalfCheetah-v5", "sac"): _ROBOT_SAC,
    ("Hopper-v5", "sac"): _ROBOT_SAC,
    ("Walker2d-v5", "sac"): _ROBOT_SAC,
    ("Pendulum-v1", "td3"): _PENDULUM | {"stop": {"steps": 20_000}},
    ("HalfCheetah-v5", "td3"): _ROBOT_TD3,
    ("Hopper-v5", "td3"): _ROBOT_TD3,
    ("Walker2d-v5", "td3"): _ROBOT_TD3,
    (ANY_ENV, "dqn"): {"env": {"count": 4}, "net": _WIDE},
    (ANY_ENV, "apex"): {"env": {"count": 8}, "net": _WIDE},
    (ANY_ENV, "pqn"): {"env": {"count": 32}, "net": {"hidden": [128, 128], "activation": "relu", "layer_norm": True}},
    (ANY_ENV, "sac"): {"env": {"count": 1}, "net": _WIDE},
    (ANY_ENV, "simba"): {"env": {"count": 1}, "net": _RESIDUAL},
    (ANY_ENV, "td3"): {"env": {"count": 1}, "net": _WIDE},
}
# Data that Rollick recorded shows what the presets above make of an env.
for _name, _steps in (("bc", 10_000), ("iql", 50_000)):
    for _envs, _seen_as in (("MiniGrid-*", _MINIGRID), (ATARI_GAMES, _ATARI)):
        PRESETS[_envs, _name] = {"env": _seen_as["env"], "stop": {"steps": _steps}}
    PRESETS[ANY_ENV, _name] = {"stop": {"steps": _steps}}


TENSOR_ENVS = "tensor envs"
_LEAST_TENSOR_ENVS = 256


def tensor_preset(algorithm: str, envs: int) -> dict[str, Any]:
    """For a simulator of so many envs, which is known only once it is built. It is empty if the defaults serve.

    The sizes are those usual in robotics, as in RSL-RL and FlashSAC, and are not tuned here.
    """
    if envs < _LEAST_TENSOR_ENVS or algorithm not in ("ppo", "sac", "simba", "td3", "dqn"):
        return {}
    adaptive = {"schedule": "adaptive", "start": 1e-3, "kl": 0.01}
    on_policy = {"rollout": 24, "epochs": 5, "minibatch": 6 * envs, "lr": adaptive, "max_grad_norm": 1.0}
    on_policy["adam_epsilon"] = 1e-8  # the default would damp the small gradients of a large minibatch
    off_policy: dict[str, Any] = {
        "rollout": 8,
        "minibatch": 2048,
        "updates_per_step": 2 / envs,
        "warmup": 16 * envs,
        "n_step": 3,
    }
    off_policy["replay"] = {"size": max(1_000_000, 512 * envs)}
    net = {"ppo": {"hidden": [256, 128, 64], "activation": "elu"}, "simba": _RESIDUAL}.get(algorithm, _WIDE)
    algo = on_policy if algorithm == "ppo" else off_policy
    return copy.deepcopy({"env": {"count": envs}, "algo": algo, "net": net, "stop": {"steps": 24_000 * envs}})


def _fits(env_id: str, name: str) -> bool:
    if name == ATARI_GAMES:
        return not ENVS.registered(env_id) and is_atari(env_id)
    return fnmatch.fnmatchcase(env_id.removeprefix("minigrid:"), name)


def same_family(env_id: str, other_id: str) -> bool:
    """Whether one preset serves both, as it does two levels of MiniGrid."""
    return any(_fits(env_id, name) and _fits(other_id, name) for name, _ in PRESETS if name != ANY_ENV)


def register_presets(env_id: str, presets: Presets) -> None:
    """Gives an env its tuned settings, by algorithm: `{"ppo": {"algo.lr": 1e-3, "stop.steps": 500_000}}`."""
    _nested(env_id, presets)
    ADDED.add(env_id, presets)


def _nested(env_id: str, presets: object) -> dict[str, dict[str, Any]]:
    if not isinstance(presets, Mapping) or not all(isinstance(one, Mapping) for one in presets.values()):
        raise InputError(f"The presets of {env_id} must map algorithms to their settings, not be {brief(presets)}.")
    return {name: copy.deepcopy(reading.from_mapping(settings).values) for name, settings in presets.items()}


def _added(env_id: str) -> dict[str, dict[str, Any]]:
    return _nested(env_id, ADDED.find(env_id) or {})


def all_presets() -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each with its env and its algorithm, in the order in which they apply."""
    for env_id in ADDED.names():
        yield from ((env_id, algorithm, settings) for algorithm, settings in _added(env_id).items())
    yield from ((*key, settings) for key, settings in PRESETS.items())


def find_preset(env_id: str, algorithm: str) -> tuple[str | None, dict[str, Any]]:
    """The name and the settings of the first preset that fits. A name may stand for many ids, as "ALE/*" does."""
    is_stock = (env_id, algorithm) in PRESETS and not ADDED.registered(env_id)  # spares the search of all packages
    if not is_stock and algorithm in (added := _added(env_id)):
        return env_id, added[algorithm]
    if re.search(r":.*-v\d+$", env_id):  # what such an id makes is known only once its code has registered it
        with suppress(InputError):  # making the env reports it, unless only a cluster's nodes have that code
            find_factory(env_id)
    for (name, own_algorithm), settings in PRESETS.items():
        if own_algorithm == algorithm and _fits(env_id, name):
            return name, copy.deepcopy(settings)
    return None, {}
