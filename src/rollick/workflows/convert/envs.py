"""Env ids: the successors of retired ones, and what can be known about an env without making it."""

import math
import re
from typing import Any

import gymnasium

from rollick.base.errors import brief
from rollick.envs.adapters.atari import is_atari as is_atari
from rollick.envs.adapters.atari import spec_of
from rollick.envs.adapters.registered import FETCH_IDS, missing_package_of, module_of
from rollick.envs.make import ENVS, is_unnamed
from rollick.workflows.convert.draft import Reader

_MUJOCO = "Ant|HalfCheetah|Hopper|Humanoid|HumanoidStandup|Inverted(Double)?Pendulum|Pusher|Reacher|Swimmer|Walker2d"
_SUCCESSORS = {
    rf"({_MUJOCO})-v[0-3]": r"\1-v5",
    r"(Acrobot|Blackjack|CliffWalking|FrozenLake|FrozenLake8x8|Pendulum)-v0": r"\1-v1",
    r"(BipedalWalker|BipedalWalkerHardcore|CarRacing|LunarLander|LunarLanderContinuous)-v[0-2]": r"\1-v3",
    rf"({FETCH_IDS})[1-3]": r"\g<1>4",
    r"(MiniGrid-PutNear-6x6-N2)-v0": r"\1-v1",
    r"Taxi-v[0-3]": "Taxi-v4",
    r"((?:ale_py:)?\w+)Deterministic-(v[04])": r"\1NoFrameskip-\2",
}
_DISCRETE = r"(Acrobot|Blackjack|CartPole|CliffWalking|FrozenLake\w*|LunarLander|MountainCar|Taxi|MiniGrid-.*)-v\d"
_NEVER_TERMINATES = r"(HalfCheetah|HumanoidStandup|Pendulum|Pusher|Reacher|Swimmer)-v\d"
_ACTION_BOUNDS = {"Pendulum": 2.0, "Pusher": 2.0, "InvertedPendulum": 3.0, "Humanoid": 0.4, "HumanoidStandup": 0.4}


def successor(env_id: str) -> str:
    for pattern, replacement in _SUCCESSORS.items():
        if match := re.fullmatch(pattern, env_id):
            return match.expand(replacement)
    return env_id


def is_stock(env_id: str) -> bool:
    """Whether Rollick finds it by this id alone."""
    return env_id in gymnasium.registry or is_atari(env_id) or bool(module_of(env_id))


def _can_be_made(env_id: str) -> bool:
    return is_stock(env_id) or ":" in env_id or is_unnamed(env_id) or env_id in ENVS.names()


def is_discrete(env_id: str) -> bool:
    """Whether the env is known to have discrete actions."""
    return is_atari(env_id) or bool(re.fullmatch(_DISCRETE, env_id))


def never_terminates(env_id: str) -> bool:
    return bool(re.fullmatch(_NEVER_TERMINATES, env_id))


def time_limit(env_id: str) -> int | None:
    spec = gymnasium.registry.get(env_id)
    return spec.max_episode_steps if spec else None


def action_bound(env_id: str) -> float:
    """The largest action of a well-known env. Any other env is taken to have bounds of -1 and 1."""
    return _ACTION_BOUNDS.get(env_id.partition("-")[0], 1.0)


def unit_log_std(reader: Reader, log_std: float) -> float:
    """Converts noise from the env's own units to Rollick's, in which the action bounds are -1 and 1."""
    env_id = reader.settings.get("env.id", "")
    if (bound := action_bound(env_id)) == 1:
        return log_std
    text = f"net.log_std_init is shifted to give the same noise, since {env_id}'s actions reach {bound:g} and not 1"
    reader.draft.remark("adapted", text)
    return round(log_std - math.log(bound), 6)


def choose(reader: Reader, names: str, written: str | None, *, is_found: bool = False) -> str:
    """Sets `env.id` from the key that names the env, or from `env=`. `is_found` says that EnvPool has the id."""
    given = reader.draft.given("env.id")
    name = given if isinstance(given, str) and given else written
    if not name:
        reader.give_up(names, "no env is named. Add env=ID")
    env_id = name if is_found else successor(name)
    reader.put({"env.id": env_id})
    if env_id != name:
        reader.note(names, "adapted", f"{name} is retired, so its successor {env_id} is used. Scores may differ")
    if not (is_found or _can_be_made(env_id)):
        remedy = "To train, name what makes it: env=package:Id-v0 or env=file.py:factory"
        reader.note(names, "needs", f"Rollick does not come with the env {brief(env_id)}. {remedy}")
    elif not is_found and (package := missing_package_of(env_id)):
        reader.note(names, "needs", f"to train, pip install {package}")
    return env_id


def is_replaced(reader: Reader, written: str | None) -> bool:
    """Whether `env=` names another stock env, which the file's arguments are not for."""
    given = reader.draft.given("env.id")
    return isinstance(given, str) and is_stock(successor(given)) and successor(given) != successor(written or "")


def put_kwargs(reader: Reader, names: str, kwargs: dict[str, Any], written: str | None) -> None:
    if kwargs and written and is_replaced(reader, written):
        reader.note(names, "adapted", f"{', '.join(kwargs)[:200]}: left out, since env= names another env")
    elif kwargs:
        reader.put({"env.kwargs": kwargs})


def own_frame_skip(env_id: str) -> Any:
    """That of an Atari env, before any wrapper."""
    if spec := spec_of(env_id):
        return spec.kwargs.get("frameskip", 4)
    return 4 if "ALE/" in env_id else 1


def atari(reader: Reader, names: str, frames: int, **settings: Any) -> None:
    """Sets Rollick's Atari preprocessing in place of the tool's wrappers. Call it once the id and kwargs are set."""
    env_id = reader.settings["env.id"]
    kwargs = dict(reader.settings.pop("env.kwargs", {}))
    if (skip := kwargs.pop("frameskip", own_frame_skip(env_id))) != 1:
        text = f"the env's own frameskip of {brief(skip)} is turned off, so that only the preprocessing skips frames"
        reader.approximated(names, text)
    defaults = {"noop_max": 30, "frame_skip": 4, "size": 84, "fire_on_reset": True, "episodic_life": True}
    reader.put({f"env.atari.{name}": value for name, value in (defaults | settings).items()})
    reader.put({"env.frame_stack": frames} | ({"env.kwargs": kwargs} if kwargs else {}))
