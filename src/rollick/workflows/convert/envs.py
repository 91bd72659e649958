"""Env ids: those that were retired, those that only the user can supply, and what is known of the usual ones."""

import math
import re
from typing import Any

import gymnasium

from rollick.base.errors import brief
from rollick.envs.adapters.atari import is_atari as is_atari
from rollick.envs.adapters.atari import spec_of
from rollick.workflows.convert.part import Part

_MUJOCO = "Ant|HalfCheetah|Hopper|Humanoid|HumanoidStandup|Inverted(Double)?Pendulum|Pusher|Reacher|Swimmer|Walker2d"
_SUCCESSORS = {
    rf"({_MUJOCO})-v[0-3]": r"\1-v5",
    r"(Acrobot|Blackjack|CliffWalking|FrozenLake|FrozenLake8x8|Pendulum)-v0": r"\1-v1",
    r"(BipedalWalker|BipedalWalkerHardcore|CarRacing|LunarLander|LunarLanderContinuous)-v[0-2]": r"\1-v3",
    r"Taxi-v[0-3]": "Taxi-v4",
    r"((?:ale_py:)?\w+)Deterministic-(v[04])": r"\1NoFrameskip-\2",
}
_DISCRETE = r"(Acrobot|Blackjack|CartPole|CliffWalking|FrozenLake\w*|LunarLander|MountainCar|Taxi|MiniGrid-.*)-v\d"
_NEVER_TERMINATES = r"(HalfCheetah|HumanoidStandup|Pendulum|Pusher|Reacher|Swimmer)-v\d"
_ACTION_BOUNDS = {"Pendulum": 2.0, "Pusher": 2.0, "InvertedPendulum": 3.0, "Humanoid": 0.4, "HumanoidStandup": 0.4}


def successor(env_id: str) -> str:
    found = ((re.fullmatch(form, env_id), new) for form, new in _SUCCESSORS.items())
    return next((match.expand(new) for match, new in found if match), env_id)


def is_stock(env_id: str) -> bool:
    """Whether Rollick finds it by this id alone."""
    return env_id in gymnasium.registry or is_atari(env_id) or bool(re.match("MiniGrid-|BabyAI-|popgym-", env_id))


def is_discrete(env_id: str) -> bool:
    """As far as the id tells."""
    return is_atari(env_id) or bool(re.fullmatch(_DISCRETE, env_id))


def never_terminates(env_id: str) -> bool:
    return bool(re.fullmatch(_NEVER_TERMINATES, env_id))


def in_unit_bounds(part: Part, log_std: float) -> float:
    """For a tool whose noise is in the env's own units. Rollick's is in units in which the bounds are -1 and 1."""
    env_id = part.ledger.settings.get("env.id", "")
    if not (bound := _ACTION_BOUNDS.get(env_id.partition("-")[0])):
        return log_std
    text = f"net.log_std_init is shifted to give the same noise, since {env_id}'s actions reach {bound:g} and not 1"
    part.ledger.remark("adapted", text)
    return round(log_std - math.log(bound), 6)


def choose(part: Part, names: str, written: str | None, *, is_found: bool = False) -> str:
    """Sets `env.id` from the key that names the env, or from `env=`. `is_found` if a pool is known to have the id."""
    given = part.ledger.given("env.id")
    if not (name := given if isinstance(given, str) and given else written):
        part.give_up(names, "no env is named. Add env=ID")
    env_id = name if is_found else successor(name)
    part.put({"env.id": env_id})
    if env_id != name:
        part.note(names, "adapted", f"{name} is retired, so its successor {env_id} is used. Scores may differ")
    if not (given or is_found or is_stock(env_id) or ":" in env_id):
        text = (
            f"Rollick does not come with the env {brief(env_id)}. To train, name what makes it: "
            "env=package:Id-v0 or env=file.py:factory"
        )
        part.note(names, "needs", text)
    return env_id


def is_replaced(part: Part, written: str | None) -> bool:
    """Whether `env=` names another stock env, which the file's arguments are not for."""
    given = part.ledger.given("env.id")
    return isinstance(given, str) and is_stock(successor(given)) and successor(given) != successor(written or "")


def put_kwargs(part: Part, names: str, kwargs: dict[str, Any], written: str | None) -> None:
    if kwargs and written and is_replaced(part, written):
        part.note(names, "adapted", f"{', '.join(kwargs)[:200]}: left out, since env= names another env")
    elif kwargs:
        part.put({"env.kwargs": kwargs})


def atari(part: Part, names: str, frames: int, **settings: Any) -> None:
    """The usual preprocessing, in place of the tool's wrappers. It comes after the id and the kwargs."""
    own = part.ledger.settings
    kwargs = dict(own.pop("env.kwargs", {}))
    spec = spec_of(own["env.id"])
    registered_skip = spec.kwargs.get("frameskip", 4) if spec else 4 if "ALE/" in own["env.id"] else 1
    if (skip := kwargs.pop("frameskip", registered_skip)) != 1:
        text = f"the env's own frameskip of {brief(skip)} is turned off, so that only the preprocessing skips frames"
        part.approximated(names, text)
    usual = {"noop_max": 30, "frame_skip": 4, "size": 84, "fire_on_reset": True, "episodic_life": True}
    part.put({f"env.atari.{name}": value for name, value in (usual | settings).items()})
    part.put({"env.frame_stack": frames} | ({"env.kwargs": kwargs} if kwargs else {}))
