"""Envs written for the older Gym interface: four values from `step`, a bare `reset`, `seed()` and `gym.spaces`.

They are known by their shape alone, so the gym package is never imported.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces as gym

TRUNCATED = "TimeLimit.truncated"


def newer_step(result: Any) -> Any:
    """A step's result with five values, if it has four. Anything else is left for the caller to judge."""
    if not (isinstance(result, tuple | list) and len(result) == 4 and isinstance(result[3], dict)):
        return result
    observation, reward, done, info = result
    return (observation, reward, False, done, info) if info.get(TRUNCATED) else (observation, reward, done, False, info)


def newer_reset(result: Any, space: Any) -> tuple[Any, dict[str, Any]]:
    """A reset's result with an info, which a bare observation lacks."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        return result, {}
    if isinstance(space, gym.Tuple) and len(space) == 2 and isinstance(second := space[1], gym.Dict):
        # Such an observation looks like a pair already. In a real pair, the dict comes one level down.
        is_pair = isinstance(result[0], tuple | list) and len(result[0]) == 2 and isinstance(result[0][1], Mapping)
        if not is_pair and result[1].keys() == second.keys():
            return result, {}
    return result


def newer_space(space: Any) -> Any:
    """Gymnasium's space for one of gym's. Anything else is returned as it is."""
    if isinstance(space, gymnasium.Space):
        return space
    kinds = {kind.__name__ for kind in type(space).__mro__}
    try:
        if "Box" in kinds:
            return gym.Box(space.low, space.high, space.shape, space.dtype)
        if "Discrete" in kinds:
            return gym.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
        if "MultiDiscrete" in kinds:
            return gym.MultiDiscrete(space.nvec)
        if "MultiBinary" in kinds:
            return gym.MultiBinary(space.n)
        if "Dict" in kinds:
            return gym.Dict([(key, newer_space(part)) for key, part in space.spaces.items()])
        if "Tuple" in kinds:
            return gym.Tuple(map(newer_space, space.spaces))
    except (AttributeError, AssertionError, TypeError):  # it only shares the name, or holds a part of another kind
        pass
    return space


def is_env_like(value: Any) -> bool:
    return not isinstance(value, type) and all(callable(getattr(value, name, None)) for name in ("reset", "step"))


def resetter(env: Any) -> Callable[[int | None, dict[str, Any] | None], Any]:
    """A function of the seed and the options that resets `env` in the way that it understands."""
    parameters = inspect.signature(env.reset).parameters
    is_gymnasium = isinstance(env, gymnasium.Env)
    seeds_apart = "seed" not in parameters and callable(getattr(env, "seed", None))
    # An old wrapper's reset(**kwargs) would pass a seed on to an env that takes none.
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values()) and (is_gymnasium or not seeds_apart)
    taken = {name for name in ("seed", "options") if name in parameters or takes_any}

    def reset(seed: int | None, options: dict[str, Any] | None) -> Any:
        if seed is not None and is_gymnasium and "seed" not in taken:
            gymnasium.Env.reset(env.unwrapped, seed=seed)
        if seed is not None and seeds_apart:
            env.seed(seed)
        given = {"seed": seed, "options": options}
        return env.reset(**{name: given[name] for name in taken if given[name] is not None or name in parameters})

    return reset


class Foreign(gymnasium.Env[Any, Any]):
    """Makes a gymnasium.Env of an object that is none."""

    def __init__(self, env: Any) -> None:
        self.env, self._reset = env, resetter(env)
        self.observation_space = newer_space(getattr(env, "observation_space", None))
        self.action_space = newer_space(getattr(env, "action_space", None))
        self.render_mode = getattr(env, "render_mode", None)

    @property
    def np_random(self) -> Any:
        return getattr(getattr(self.env, "unwrapped", self.env), "np_random", None)

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self.env.np_random = generator

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return newer_reset(self._reset(seed, options), self.observation_space)

    def step(self, action: Any) -> Any:
        return newer_step(self.env.step(action))

    def close(self) -> None:
        if callable(getattr(self.env, "close", None)):
            self.env.close()


class Mended(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives the present interface to a gymnasium.Env that may have the older one."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._reset = resetter(env)
        self.observation_space = newer_space(getattr(env, "observation_space", None))
        self.action_space = newer_space(getattr(env, "action_space", None))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return newer_reset(self._reset(seed, options), self.observation_space)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        return result if type(result) is tuple and len(result) == 5 else newer_step(result)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """A wrapper would add itself to the spec, from which the env could then not be made again."""
        return self.env.spec


def adapt(env: Any, *, for_wrappers: bool) -> gymnasium.Env[Any, Any]:
    """An env that can be reset with a seed and has Gymnasium's spaces.

    What `step` returns is known only once it is called. Rollick reads either form, but wrappers need the present one.
    """
    if not isinstance(env, gymnasium.Env):
        return Foreign(env)
    spaces = (getattr(env, name, None) for name in ("observation_space", "action_space"))
    is_present = "seed" in inspect.signature(env.reset).parameters
    is_present &= all(isinstance(space, gymnasium.Space) for space in spaces)
    return env if is_present and not for_wrappers else Mended(env)


def remedy_within(env: Any) -> Any:
    """Mends an env beneath the wrappers that `gymnasium.make` put around it. Gymnasium's own need none."""
    outer, core = None, env
    while isinstance(core, gymnasium.Wrapper) and type(core).__module__.startswith("gymnasium."):
        outer, core = core, core.env
    if type(core).__module__.startswith("gymnasium."):
        return env
    if outer is None:
        return Mended(core)
    outer.env = Mended(core)
    return env
