"""Builds an Env from Gymnasium envs: calls their factory, wraps them and checks them."""

import copy
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rollick.base import imports
from rollick.base.errors import InputError, brief
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Spaces
from rollick.envs.adapters import older
from rollick.envs.adapters.env_context import EnvContext, takes_context
from rollick.envs.adapters.gym_envs import GymnasiumEnvs
from rollick.envs.adapters.gym_vector import GymnasiumVector
from rollick.envs.adapters.multi_agent import MultiAgentEnvs, read_state
from rollick.envs.adapters.protocols import Game, kind_of
from rollick.envs.adapters.wrappers import refuse_running_statistics, wrap
from rollick.envs.config import EnvConfig, refuse_unless_legacy
from rollick.envs.env import Env

Factory = Callable[..., Any]
Approve = Callable[[Spaces, int, int], None]
"""Called with the spaces, the number of slots and the bytes that they will take, before most are built."""
MakeCopy = Callable[[int], Any]
"""Makes the env with this index. If the first is a vector env, there are no others."""

_PYTHON_ENV_BYTES = 8_000  # about the least that one takes, with its wrappers, spaces and generators


def adapt(
    config: EnvConfig, make_copy: MakeCopy, approve: Approve, *, replay_is_exact: bool = False, with_state: bool = False
) -> Env:
    reading: dict[str, Any] = {
        "masks": config.action_mask,
        "durations": config.durations,
        "round_observations": config.round_observations,
        "legacy": config.legacy,
    }
    with ExitStack() as on_failure:
        first = make_copy(0)
        if isinstance(first, Game):
            return _adapt_games(config, first, make_copy, approve, with_state)
        first = wrap(first, config.wrappers)
        on_failure.callback(first.close)
        refuse_running_statistics(first, legacy=config.legacy)
        env: Env
        if isinstance(first, VectorEnv):
            _check_copies_within(first, config)
            spaces = _spaces(config, first.single_observation_space, first.single_action_space)
            approve(spaces, first.num_envs, 0)
            env = GymnasiumVector(first, spaces, config.id, **reading)
        else:
            envs, spaces = [first], _spaces(config, first.observation_space, first.action_space)
            approve(spaces, config.count, config.count * _PYTHON_ENV_BYTES)
            for index in range(1, config.count):
                envs.append(wrap(make_copy(index), config.wrappers))
                on_failure.callback(envs[-1].close)
                _check_copy(first, envs[-1], spaces, config)
            env = GymnasiumEnvs(envs, spaces, config.id, **reading, replay_is_exact=replay_is_exact)
        on_failure.pop_all()
    return env


def _adapt_games(config: EnvConfig, first: Game, make_copy: MakeCopy, approve: Approve, with_state: bool) -> Env:
    def spaces_in(game: Game, state_size: int) -> list[Spaces]:
        pairs = [(game.space_of(agent, "observation"), game.space_of(agent, "action")) for agent in game.agents()]
        return [_spaces(config, *pair, state_size) for pair in pairs]

    with ExitStack() as on_failure:
        on_failure.callback(getattr(first.env, "close", bool))
        if config.wrappers:
            raise InputError(f"env.wrappers are Gymnasium's, and {config.id} has several agents. Wrap it in a factory.")
        refuse_running_statistics(first.env, legacy=config.legacy)
        if with_state:
            list(first.reset(0))
        games, spaces = [first], spaces_in(first, read_state(first).size if with_state else 0)
        approve(spaces[0], config.count * len(spaces), config.count * _PYTHON_ENV_BYTES)
        for index in range(1, config.count):
            games.append(other := make_copy(index))
            on_failure.callback(getattr(other.env, "close", bool))
            if other.env is first.env:
                raise InputError(f"{config.id} returned the same env twice. Make a new one at each call.")
            if other.agents() != first.agents() or not all(
                map(Spaces.fits, spaces, spaces_in(other, spaces[0].state_size))
            ):
                raise InputError(f"{config.id} returned envs with different agents or spaces.")
        env = MultiAgentEnvs(games, spaces, config)
        on_failure.pop_all()
    return env


def _spaces(config: EnvConfig, observation: Any, action: Any, state_size: int = 0) -> Spaces:
    """An ignored mask leaves the space, so that `predict` ignores it too."""
    if not config.action_mask and isinstance(observation, gymnasium.spaces.Dict):
        observation = gymnasium.spaces.Dict([item for item in observation.items() if item[0] != MASK_KEY])
    return Spaces(observation, action, state_size)


def _core(env: Any) -> Any:
    return env.unwrapped.env if isinstance(env.unwrapped, older.Foreign) else env.unwrapped


def _check_copy(first: Any, other: Any, spaces: Spaces, config: EnvConfig) -> None:
    if _core(other) is _core(first):
        raise InputError(f"{config.id} returned the same env twice. Make a new one at each call, or set env.count=1.")
    if not spaces.fits(_spaces(config, other.observation_space, other.action_space)):
        raise InputError(f"{config.id} returned envs with different spaces; every copy must have the same.")


def _check_copies_within(vector: Any, config: EnvConfig) -> None:
    copies = vector.unwrapped.envs if isinstance(vector.unwrapped, SyncVectorEnv) else []
    if len({id(_core(env)) for env in copies}) < len(copies):
        message = f"The vector env of {config.id} holds the same env twice. Make a new one for each of its copies."
        refuse_unless_legacy(message, legacy=config.legacy)


def _limit_copies(vector: Any, config: EnvConfig, steps: int) -> None:
    """Only the copies themselves can be cut off one by one, and only those in this process can be wrapped."""
    core = vector.unwrapped
    if isinstance(core, SyncVectorEnv) and not config.legacy:
        core.envs[:] = [gymnasium.wrappers.TimeLimit(env, steps) for env in core.envs]
        return
    with ExitStack() as on_failure:
        on_failure.callback(vector.close)
        refuse_unless_legacy(
            f"env.max_episode_steps does not reach the copies in this {type(core).__name__}. Set the limit where they "
            "are made, and env.max_episode_steps=null; or return one env, of which Rollick makes the copies.",
            legacy=config.legacy,
        )
        on_failure.pop_all()


def copies_from(config: EnvConfig, factory: Factory) -> MakeCopy:
    if takes_context(factory, config.kwargs, legacy=config.legacy):
        return lambda index: _accept(config, factory(EnvContext(copy.deepcopy(config.kwargs), index)))
    imports.check_arguments(factory, config.id, "env.kwargs", kwargs=config.kwargs)
    return lambda _: _accept(config, factory(**copy.deepcopy(config.kwargs)))


def _accept(config: EnvConfig, env: Any) -> Any:
    """What a factory returned, as a Gymnasium env with its time limit, a vector env, or a Game."""
    if not isinstance(env, Env) and (kind := kind_of(env)):
        return kind(env, config.id)
    if isinstance(env, VectorEnv):
        if config.max_episode_steps:
            _limit_copies(env, config, config.max_episode_steps)
        return env
    if isinstance(env, Env):
        env.close()
        raise InputError(f"{config.id} returned a Rollick Env. Name its class instead, which is given env.count.")
    if not older.is_env_like(env):
        raise InputError(f"{config.id} returned {brief(env)}, which is not a gymnasium.Env or vector env.")
    is_other_vector = not isinstance(env, gymnasium.Env) and hasattr(env, "num_envs")
    env = older.adapt(env, for_wrappers=bool(config.wrappers or config.max_episode_steps))
    if is_other_vector:
        env.close()
        raise InputError(f"{config.id} returned a vector env that is not Gymnasium's. Return one of its envs instead.")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            env.close()
            raise InputError(f"{config.id} returned an env whose {name} is not set to a Gymnasium space.")
    return gymnasium.wrappers.TimeLimit(env, config.max_episode_steps) if config.max_episode_steps else env
