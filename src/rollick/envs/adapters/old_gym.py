"""Adapts envs written for the old Gym API: four values from `step`, a bare `reset`, `seed()` and `gym.spaces`.

They are recognised by duck typing, so the gym package is never imported. What `step` and `reset` return shows only
when they are called, so Rollick's own loops convert each result that needs it. Wrappers need a `Shim` beneath them.
"""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium import spaces as gym

from rollick.envs.adapters.adapter import Shim, close_all

ALL = "__all__"
"""The key of the flags that are for all agents."""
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


def convert_reset(result: Any, space: Any) -> tuple[Any, dict[str, Any]]:
    """(observation, info), from that or from a bare observation."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        return result, {}
    if isinstance(space, gym.Tuple) and len(space) == 2 and isinstance(second := space[1], gym.Dict):
        # Such an observation looks like a pair already. In a real pair, the dict comes one level down.
        is_pair = isinstance(result[0], tuple | list) and len(result[0]) == 2 and isinstance(result[0][1], Mapping)
        if not is_pair and result[1].keys() == second.keys():
            return result, {}
    return result


def convert_step(result: Any) -> Any:
    """Five values for a step's four. Anything else is returned as it is, for the caller to check."""
    if not (isinstance(result, (tuple, list)) and len(result) == 4 and isinstance(result[3], dict)):
        return result
    observation, reward, done, info = result
    if info.get(_TRUNCATED):
        return observation, reward, False, done, info
    return observation, reward, done, False, info


def convert_dict_step(result: Any) -> Any:
    """The same for a multi-agent env's dicts."""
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


def resetter(env: Any) -> Callable[[int | None, dict[str, Any] | None], Any]:
    """A function of the seed and the options. It passes on those that `env.reset` takes, and seeds in any case."""
    parameters = inspect.signature(env.reset).parameters
    is_gymnasium = isinstance(env, gymnasium.Env)
    uses_seed_method = "seed" not in parameters and callable(getattr(env, "seed", None))
    has_kwargs = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    # An old wrapper's reset(**kwargs) would pass a seed on to an env that takes none.
    takes_any = has_kwargs and (is_gymnasium or not uses_seed_method)

    def reset(seed: int | None, options: dict[str, Any] | None) -> Any:
        given = {"seed": seed, "options": options}
        taken = {key: value for key, value in given.items() if key in parameters or (takes_any and value is not None)}
        if seed is not None and is_gymnasium and "seed" not in taken:
            gymnasium.Env.reset(env.unwrapped, seed=seed)
        if seed is not None and uses_seed_method:
            env.seed(seed)
        return env.reset(**taken)

    return reset


class _ConvertingShim(Shim):
    def __init__(self, env: Any) -> None:
        self.env = env
        self._reset = resetter(env)
        self.observation_space = convert_space(getattr(env, "observation_space", None))
        self.action_space = convert_space(getattr(env, "action_space", None))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return convert_reset(self._reset(seed, options), self.observation_space)

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        return result if type(result) is tuple and len(result) == 5 else convert_step(result)

    def close(self) -> None:
        close_all([self.env])


class OldGymEnv(_ConvertingShim):
    """Makes a gymnasium.Env of an object that is none, and so lacks the attributes that a wrapper would pass on."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.render_mode = getattr(env, "render_mode", None)

    @property
    def np_random(self) -> Any:
        return getattr(getattr(self.env, "unwrapped", self.env), "np_random", None)

    @np_random.setter
    def np_random(self, generator: Any) -> None:
        self.env.np_random = generator


class OldGymWrapper(_ConvertingShim, gymnasium.Wrapper[Any, Any, Any, Any]):
    """Gives Gymnasium's API to a gymnasium.Env that may have the old one."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        gymnasium.Wrapper.__init__(self, env)
        super().__init__(env)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        """A wrapper would add itself to the spec, from which the env could then not be made again."""
        return self.env.spec


def adapt(env: Any, *, for_wrappers: bool) -> Any:
    """A gymnasium.Env with Gymnasium's spaces, whose `reset` needs only a seed. That is `env` itself if possible."""
    if not isinstance(env, gymnasium.Env):
        return OldGymEnv(env)
    parameters = inspect.signature(env.reset).parameters
    needs_options = "options" in parameters and parameters["options"].default is inspect.Parameter.empty
    spaces = (getattr(env, name, None) for name in ("observation_space", "action_space"))
    has_old_spaces = not all(isinstance(space, gymnasium.Space) for space in spaces)
    return OldGymWrapper(env) if for_wrappers or "seed" not in parameters or needs_options or has_old_spaces else env


def adapt_registered(env: Any) -> Any:
    """Adapts an env beneath the wrappers that `gymnasium.make` put around it. Gymnasium's own envs need nothing."""
    if isinstance(env, gymnasium.Env) and not type(env).__module__.startswith("gymnasium."):
        return OldGymWrapper(env)
    if isinstance(env, gymnasium.Wrapper):
        env.env = adapt_registered(env.env)
    return env
