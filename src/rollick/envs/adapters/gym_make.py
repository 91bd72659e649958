"""Builds an Env from other libraries' envs: makes the copies, adapts old APIs, applies wrappers and checks them."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rollick.base import imports
from rollick.base.errors import InputError, brief
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Spaces
from rollick.envs.adapters import old_gym
from rollick.envs.adapters.adapter import Shim, closed_on_failure, is_env_like
from rollick.envs.adapters.gym_envs import GymnasiumEnvs
from rollick.envs.adapters.gym_vector import GymnasiumVector
from rollick.envs.adapters.multi_agent import MultiAgentEnvs, read_state
from rollick.envs.adapters.multi_agent_apis import MultiAgentApi, api_of
from rollick.envs.adapters.rllib_factories import EnvContext, takes_context
from rollick.envs.adapters.wrappers import refuse_running_statistics, wrap
from rollick.envs.config import EnvConfig, refuse_unless_legacy
from rollick.envs.env import Env

Factory = Callable[..., Any]
Approve = Callable[[Spaces, int, int], None]
"""Called with the spaces, the number of slots and the bytes that they will take, before most are built."""
MakeCopy = Callable[[int], Any]
"""Makes the env with this index. If the first is a vector env, there are no others."""

_PYTHON_ENV_BYTES = 8_000  # about the least that one takes, with its wrappers, spaces and generators


def copies_from(config: EnvConfig, factory: Factory) -> MakeCopy:
    if takes_context(factory, config.kwargs, legacy=config.legacy):
        return lambda index: factory(EnvContext(copy.deepcopy(config.kwargs), index))
    imports.check_arguments(factory, config.id, "env.kwargs", kwargs=config.kwargs)
    return lambda _: factory(**copy.deepcopy(config.kwargs))


def adapt(
    config: EnvConfig,
    make_copy: MakeCopy,
    approve: Approve,
    *,
    from_factory: bool = False,
    replay_is_exact: bool = False,
    with_state: bool = False,
) -> Env:
    """Unless the copies are `from_factory`, they have their time limit already."""
    envs: list[Any] = []  # each with the wrappers that it has so far, since a failure must close those too

    def add_copy() -> Any:
        env = make_copy(len(envs))
        if not is_env_like(env):
            raise InputError(f"{config.id} returned {brief(env)}, which is not a gymnasium.Env or vector env.")
        envs.append(env)
        env = _from_factory(config, env) if from_factory else old_gym.adapt_registered(env)
        if isinstance(env, MultiAgentApi):
            return env
        envs[-1] = env
        for entry in config.wrappers:
            envs[-1] = wrap(envs[-1], entry)
        return envs[-1]

    with closed_on_failure(envs):
        first = add_copy()
        refuse_running_statistics(envs[0], legacy=config.legacy)
        if isinstance(first, VectorEnv):
            return _adapt_vector(config, first, approve)
        state_size = 0
        if with_state and isinstance(first, MultiAgentApi):
            list(first.reset(0))
            state_size = read_state(first).size
        by_agent = _spaces_by_agent(config, first, state_size)
        spaces = next(iter(by_agent.values()))
        approve(spaces, config.count * len(by_agent), config.count * _PYTHON_ENV_BYTES)
        copies = [first]
        for _ in range(1, config.count):
            copies.append(add_copy())
            if _core(copies[-1]) is _core(first):
                raise InputError(
                    f"{config.id} returned the same env twice. Make a new one at each call, or set env.count=1."
                )
            other = _spaces_by_agent(config, copies[-1], state_size)
            if list(other) != list(by_agent) or not all(map(Spaces.fits, by_agent.values(), other.values())):
                raise InputError(f"{config.id} returned envs with different spaces or agents. They must be the same.")
        if isinstance(first, MultiAgentApi):
            return MultiAgentEnvs(copies, by_agent, config)
        return GymnasiumEnvs(copies, spaces, config, replay_is_exact=replay_is_exact)


def _from_factory(config: EnvConfig, env: Any) -> Any:
    """What a factory returned, as a MultiAgentApi, or as a Gymnasium env or vector env with its time limit."""
    name, time_limit = config.id, config.max_episode_steps
    if isinstance(env, Env):
        raise InputError(f"{name} returned a Rollick Env. Name its class instead, which is given env.count.")
    if api := api_of(env):
        if config.wrappers:
            raise InputError(f"env.wrappers are Gymnasium's, and {name} has several agents. Wrap it in a factory.")
        return api(env, name)
    if isinstance(env, VectorEnv):
        if time_limit:
            _limit_copies(env, time_limit, legacy=config.legacy)
        return env
    if not isinstance(env, gymnasium.Env) and hasattr(env, "num_envs"):
        raise InputError(f"{name} returned a vector env that is not Gymnasium's. Return one of its envs instead.")
    env = old_gym.adapt(env, for_wrappers=bool(config.wrappers or time_limit))
    for attribute in ("observation_space", "action_space"):
        if not isinstance(getattr(env, attribute, None), gymnasium.Space):
            raise InputError(f"{name} returned an env whose {attribute} is not set to a Gymnasium space.")
    return gymnasium.wrappers.TimeLimit(env, time_limit) if time_limit else env


def _spaces(config: EnvConfig, observation: Any, action: Any, state_size: int = 0) -> Spaces:
    """An ignored mask leaves the space, so that `predict` ignores it too."""
    observation, action = old_gym.convert_space(observation), old_gym.convert_space(action)
    if not config.action_mask and isinstance(observation, gymnasium.spaces.Dict):
        observation = gymnasium.spaces.Dict([item for item in observation.items() if item[0] != MASK_KEY])
    return Spaces(observation, action, state_size)


def _spaces_by_agent(config: EnvConfig, env: Any, state_size: int) -> dict[Any, Spaces]:
    if not isinstance(env, MultiAgentApi):
        return {"agent": _spaces(config, env.observation_space, env.action_space)}
    return {
        agent: _spaces(config, env.space_of(agent, "observation"), env.space_of(agent, "action"), state_size)
        for agent in env.agents()
    }


def _core(env: Any) -> Any:
    """The user's own object."""
    core = getattr(env, "unwrapped", env)
    return core.env if isinstance(core, Shim | MultiAgentApi) else core


def _adapt_vector(config: EnvConfig, vector: Any, approve: Approve) -> Env:
    copies = vector.unwrapped.envs if isinstance(vector.unwrapped, SyncVectorEnv) else []
    if len({id(env.unwrapped) for env in copies}) < len(copies):
        message = f"The vector env of {config.id} holds the same env twice. Make a new one for each of its copies."
        refuse_unless_legacy(message, legacy=config.legacy)
    spaces = _spaces(config, vector.single_observation_space, vector.single_action_space)
    approve(spaces, vector.num_envs, 0)
    return GymnasiumVector(vector, spaces, config)


def _limit_copies(vector: Any, steps: int, *, legacy: bool) -> None:
    """Only the copies themselves can be truncated one by one, and only those in this process can be wrapped."""
    core = vector.unwrapped
    if isinstance(core, SyncVectorEnv) and not legacy:
        core.envs[:] = [gymnasium.wrappers.TimeLimit(env, steps) for env in core.envs]
    else:
        refuse_unless_legacy(
            f"env.max_episode_steps does not reach the copies in this {type(core).__name__}. Set the limit where they "
            "are made, and env.max_episode_steps=null; or return one env, of which Rollick makes the copies.",
            legacy=legacy,
        )
