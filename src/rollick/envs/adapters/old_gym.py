"""Adapts envs written for the old Gym API: four values from `step`, a bare `reset`, `seed()` and `gym.spaces`.

They are recognised by duck typing, so the gym package is never imported. Only `gym_make` uses this module, when it
makes an env. All other code sees Gymnasium's API.
"""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium import spaces as gym

from rollick.envs.adapters.adapter import Shim, close_all
from rollick.envs.adapters.multi_agent_apis import ALL

_TRUNCATED = "TimeLimit.truncated"


def convert_space(space: Any) -> Any:
    """Gymnasium's space for one of Gym's. Anything else is returned as it is."""
    if isinstance(space, gymnasium.Space):
        return space
    classes = {kind.__name__ for kind in type(space).__mro__}
    with suppress(AttributeError, AssertionError, TypeError):  # it only shares the name, or holds another kind of part
        if "Box" in classes:
            return gym.Box(space.low, space.high, space.shape, space.dtype)
        if "Discrete" in classes:
            return gym.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
        if "MultiDiscrete" in classes:
            return gym.MultiDiscrete(space.nvec)
        if "MultiBinary" in classes:
            return gym.MultiBinary(space.n)
        if "Dict" in classes:
            return gym.Dict([(key, convert_space(part)) for key, part in space.spaces.items()])
        if "Tuple" in classes:
            return gym.Tuple(map(convert_space, space.spaces))
    return space


def has_info(result: Any, space: Any) -> bool:
    """Whether `reset` returned (observation, info), and not a bare observation."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        return False
    if isinstance(space, gym.Tuple) and len(space) == 2 and isinstance(second := space[1], gym.Dict):
        # Such an observation looks like a pair already. In a real pair, the dict comes one level down.
        is_pair = isinstance(result[0], tuple | list) and len(result[0]) == 2 and isinstance(result[0][1], Mapping)
        return is_pair or result[1].keys() != second.keys()
    return True


def _reset(env: Any, parameters: Mapping[str, inspect.Parameter], arguments: dict[str, Any]) -> Any:
    """Calls `env.reset`, which has these parameters, with the arguments that it takes. It is seeded in any case."""
    is_gymnasium = isinstance(env, gymnasium.Env)
    uses_seed_method = "seed" not in parameters and callable(getattr(env, "seed", None))
    has_kwargs = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    # An old wrapper's reset(**kwargs) would pass a seed on to an env that takes none.
    takes_any = has_kwargs and (is_gymnasium or not uses_seed_method)
    taken = {key: value for key, value in arguments.items() if key in parameters or (takes_any and value is not None)}
    if (seed := arguments.get("seed")) is not None:
        if is_gymnasium and "seed" not in taken:
            gymnasium.Env.reset(env.unwrapped, seed=seed)
        if uses_seed_method:
            env.seed(seed)
    return env.reset(**taken)


class OldGymWrapper(Shim):
    """Gives Gymnasium's API to an env that may have the old one, and that need not be a gymnasium.Env."""

    def __init__(self, env: Any) -> None:
        super().__init__(gymnasium.Env())  # Gymnasium would refuse an env of another class
        self.env = env
        self._parameters = inspect.signature(env.reset).parameters
        required = [name for name, each in self._parameters.items() if each.default is each.empty]
        self._defaults = dict.fromkeys({"seed", "options"}.intersection(required))
        self._has_stepped = False
        self._has_converted = bool(self._defaults) or not isinstance(env, gymnasium.Env)
        for name in ("observation_space", "action_space"):
            if not isinstance(space := getattr(env, name, None), gymnasium.Space):
                setattr(self, name, convert_space(space))
                self._has_converted = True

    def is_needed(self) -> bool:
        return self._has_converted or not self._has_stepped

    def reset(self, **kwargs: Any) -> Any:
        result = _reset(self.env, self._parameters, self._defaults | kwargs)
        is_pair = has_info(result, self.observation_space)
        self._has_converted |= not (is_pair and kwargs.keys() <= self._parameters.keys())
        return result if is_pair else (result, {})

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        self._has_stepped = True
        if not (isinstance(result, (tuple, list)) and len(result) == 4 and isinstance(result[3], dict)):
            return result  # the caller names what is wrong with it, if anything
        self._has_converted = True
        observation, reward, done, info = result
        if info.get(_TRUNCATED):
            return observation, reward, False, done, info
        return observation, reward, done, False, info

    def close(self) -> None:
        close_all([self.env])

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """A wrapper would add itself to the spec, from which the env could then not be made again."""
        return self.env.spec if isinstance(self.env, gymnasium.Env) else None


def adapt(env: Any) -> Any:
    """Puts an `OldGymWrapper` around the env, beneath any of Gymnasium's own wrappers, which need today's API.

    What `step` returns is known only once it is called. A wrapper that proves needless is taken out after a few steps.
    """
    if not type(env).__module__.startswith("gymnasium."):
        return env if isinstance(env, OldGymWrapper) else OldGymWrapper(env)
    if isinstance(env, gymnasium.Wrapper):
        env.env = adapt(env.env)
    return env


class OldDictEnv:
    """Gives today's `reset` and `step` to a multi-agent env that returns dicts, and may have the old ones."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._parameters = inspect.signature(env.reset).parameters

    def reset(self, seed: int) -> Any:
        result = _reset(self._env, self._parameters, {"seed": seed, "options": None})
        return result if isinstance(result, tuple) and len(result) == 2 else (result, {})

    def step(self, actions: dict[Any, Any]) -> Any:
        result = self._env.step(actions)
        if not (isinstance(result, (tuple, list)) and len(result) == 4):
            return result
        observations, rewards, done, infos = result
        if not (isinstance(done, Mapping) and isinstance(infos, Mapping)):
            return observations, rewards, done, {}, infos  # the caller names the fault
        at_limit = [agent for agent, info in infos.items() if isinstance(info, Mapping) and info.get(_TRUNCATED)]
        truncated = {agent: True for agent in at_limit if done.get(agent) or done.get(ALL)}
        if truncated and done.get(ALL):
            truncated[ALL] = True
        terminated = {agent: flag for agent, flag in done.items() if agent not in truncated}
        return observations, rewards, terminated, truncated, infos
