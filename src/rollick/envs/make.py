"""Builds the Env that a config names."""

import copy
import inspect
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs import registration

from rollick.base import imports
from rollick.base.errors import InputError
from rollick.base.global_random import GlobalRandom
from rollick.base.machine import check_memory
from rollick.base.registry import Registry
from rollick.base.secret_values import arguments_from
from rollick.base.seeds import derive_seed
from rollick.data.spaces import Spaces
from rollick.envs import patches
from rollick.envs.adapters import gym_make
from rollick.envs.adapters.adapter import closed_on_failure
from rollick.envs.adapters.atari import AtariGame, EpisodicLife
from rollick.envs.adapters.envpool_vector import make_envpool
from rollick.envs.adapters.gym_make import Approve as Approve
from rollick.envs.adapters.gym_make import Factory as Factory
from rollick.envs.adapters.registered import import_package_of, make_registered
from rollick.envs.adapters.rllib_factories import worker_index
from rollick.envs.adapters.wrappers import refuse_running_statistics
from rollick.envs.compiled.board_games import BOARD_GAMES, PETTINGZOO_MODULES, BoardGame, spaces_of
from rollick.envs.compiled.classic import CLASSIC, stock_dynamics
from rollick.envs.compiled.env import CompiledEnv, Dynamics, step_routine
from rollick.envs.config import AtariConfig, EnvConfig
from rollick.envs.env import Env
from rollick.envs.frame_stack import FrameStack, stacked
from rollick.envs.tensor.make import make_tensor_env
from rollick.envs.tensor.styles import style_of

ENVS: Registry[Factory] = Registry("env", "rollick.envs")
_KINDS = {"pettingzoo": "PettingZoo env", "tensor": "tensor env that resets within its steps"}
_UNNAMED = "<python>"
_COMPILED_ENV_BYTES = 300
_EMULATOR_BYTES = 2_000_000


def register_env(name: str, factory: Factory) -> None:
    """Lets `env.id` be `name`.

    `factory(**kwargs)` returns a Gymnasium env or vector env. A subclass of `Env` is called as
    `factory(count, **kwargs)` instead.
    """
    ENVS.add(name, factory)


def id_for(factory: Factory) -> str:
    """What a stored config says for a factory given in Python."""
    label = getattr(factory, "__name__", type(factory).__name__).strip("<>")
    return imports.name_of(factory) or f"{_UNNAMED}{label}"


def is_unnamed(env_id: str) -> bool:
    return env_id.startswith(_UNNAMED)


def make_env(
    config: EnvConfig, factory: Factory | None, approve: Approve, *, with_state: bool = False, seed: int = 0
) -> Env:
    """Builds the envs of `config`, with `factory` in place of its id if there is one.

    `with_state` adds the state of an env with several agents to each one's observation. `seed` is for constructors
    that draw from `np.random` or `random`.
    """

    def approve_stacked(spaces: Spaces, count: int, size_bytes: int) -> None:
        approve(stacked(spaces, config.frame_stack), count, size_bytes)

    with nullcontext() if config.legacy else GlobalRandom(derive_seed(seed, "constructors", worker_index())):
        env = _make_unstacked(_with_arguments(config), factory, approve_stacked, with_state)
    with closed_on_failure([env]):
        patches.refuse_missing_patches(legacy=config.legacy)
        if config.backend in _KINDS and env.backend != config.backend:
            kind = _KINDS[config.backend]
            raise InputError(f"env.backend is {config.backend}, but {config.id} is no {kind}. Use env.backend=auto.")
        if config.frame_stack > 1 and (env.spaces.state_size or not all(map(env.spaces.fits, env.agent_spaces))):
            raise InputError("env.frame_stack needs agents with equal spaces, and does not go with net.central_critic.")
    return FrameStack(env, config.frame_stack) if config.frame_stack > 1 else env


def _with_arguments(config: EnvConfig) -> EnvConfig:
    """The config with the values of the environment variables that it names. It is not to be stored or shown."""
    wrappers = [
        entry.model_copy(update={"kwargs": arguments_from(entry.kwargs, "env.wrappers")}) for entry in config.wrappers
    ]
    return config.model_copy(update={"kwargs": arguments_from(config.kwargs, "env"), "wrappers": wrappers})


def _dynamics_for(config: EnvConfig, factory: Factory | None) -> Dynamics | None:
    """The compiled dynamics, if the id names one of Gymnasium's classic-control envs."""
    return None if factory or ENVS.registered(config.id) else stock_dynamics(config.id)


def _customised_by(config: EnvConfig) -> str | None:
    """What makes an env differ from its compiled version."""
    for key in ("kwargs", "wrappers", "atari"):
        if getattr(config, key):
            return f"env.{key}"
    patch = _patch_of_original(config)
    return patch and f"a change to {patch}"


def _patch_of_original(config: EnvConfig) -> str | None:
    modules = PETTINGZOO_MODULES.get(config.id, [])
    if config.id in CLASSIC:
        modules = [CLASSIC[config.id][1].partition(":")[0]]
    return None if config.legacy else patches.first_patch_in(modules)


def has_compiled_version(config: EnvConfig, factory: Factory | None) -> bool:
    """Whether one of Rollick's own compiled envs takes the place of the one that is named."""
    is_board_game = config.id in BOARD_GAMES and config.action_mask and not factory
    exists = bool(is_board_game or _dynamics_for(config, factory))
    return exists and config.backend in ("auto", "compiled") and not _customised_by(config)


def _make_unstacked(config: EnvConfig, factory: Factory | None, approve: Approve, with_state: bool) -> Env:
    dynamics = _dynamics_for(config, factory)
    if has_compiled_version(config, factory):
        return _make_classic(config, dynamics, approve) if dynamics else _make_board_game(config, approve)
    factory = factory or find_factory(config.id)
    is_env_class = isinstance(factory, type) and issubclass(factory, Env)
    if config.backend == "compiled" and not (is_env_class and getattr(factory, "backend", None) == "compiled"):
        reason = f"the compiled envs are {', '.join([*CLASSIC, *BOARD_GAMES])}"
        if dynamics:
            reason = f"{_customised_by(config)} customises it"
        elif config.id in CLASSIC:
            reason = "another env has been registered under that id"
        raise InputError(f"env.backend is compiled, but {config.id} cannot be: {reason}. Use env.backend=auto.")
    if factory:
        if config.atari or config.backend in ("ale", "envpool"):
            key = "env.atari" if config.atari else f"env.backend={config.backend}"
            raise InputError(f"{key} applies to an id such as ALE/Pong-v5, but {config.id} is a factory.")
        if is_env_class:
            return _make_custom(config, factory, approve)
        make_copy = gym_make.copies_from(config, factory)
        return _adapt(config, make_copy, approve, from_factory=True, with_state=with_state)
    if config.atari:
        return _make_atari(config, config.atari, approve)
    if config.backend == "ale":
        raise InputError("env.backend=ale always preprocesses the game, so it needs env.atari=true.")
    if config.backend == "envpool":
        env = gym_make.adapt(config, lambda _: make_envpool(config), approve)
        env.backend = "envpool"
        return env
    import_package_of(config.id)
    suggestions = [] if config.id in gymnasium.registry else ENVS.names()
    return _adapt(
        config,
        lambda _: make_registered(config.id.rpartition(":")[2], config.kwargs, config.max_episode_steps, suggestions),
        approve,
        replay_is_exact=dynamics is not None and not config.wrappers and not _patch_of_original(config),
    )


def _adapt(config: EnvConfig, make_copy: gym_make.MakeCopy, approve: Approve, **options: bool) -> Env:
    """The first copy shows whether it is a tensor env, of which there is no second."""
    first = make_copy(0)
    may_be_tensors = config.backend in ("auto", "tensor") and not config.legacy
    style = style_of(first, is_declared=config.backend == "tensor") if may_be_tensors else None
    if style is None:
        return gym_make.adapt(config, lambda index: make_copy(index) if index else first, approve, **options)
    with closed_on_failure([first]):
        refuse_running_statistics(first, legacy=False)
        env = make_tensor_env(config, first, style)
        approve(env.spaces, env.count, 0)
    return env


def _make_board_game(config: EnvConfig, approve: Approve) -> Env:
    rules = BOARD_GAMES[config.id]
    approve(spaces_of(rules), 2 * config.count, config.count * 4 * _COMPILED_ENV_BYTES)
    return BoardGame(rules, config.count, config.max_episode_steps)


def _make_atari(config: EnvConfig, settings: AtariConfig, approve: Approve) -> Env:
    game = AtariGame(config, settings)
    backend = game.backend()
    check_memory({"the emulators of env.count": config.count * _EMULATOR_BYTES})  # a vector env builds all at once
    make = {"ale": game.on_ale, "envpool": game.on_envpool, "gymnasium": game.on_gymnasium}[backend]
    env = gym_make.adapt(config, lambda _: make(), approve)
    env.backend = backend
    return EpisodicLife(env, game.restart_action) if settings.episodic_life else env


def _make_classic(config: EnvConfig, dynamics: Dynamics, approve: Approve) -> Env:
    spec = gymnasium.registry[config.id]
    original: Any = registration.load_env_creator(str(spec.entry_point))()
    spaces = Spaces(original.observation_space, original.action_space)
    approve(spaces, config.count, config.count * _COMPILED_ENV_BYTES)
    limit = config.max_episode_steps or spec.max_episode_steps
    return CompiledEnv(step_routine(dynamics), dynamics.state_size, spaces, config.count, limit)


def _make_custom(config: EnvConfig, factory: Factory, approve: Approve) -> Env:
    if not config.action_mask or config.durations is False:
        key = "durations" if config.action_mask else "action_mask"
        raise InputError(f"env.{key}=false does not apply to {config.id}, which writes its own timesteps.")
    if config.wrappers:
        raise InputError(f"env.wrappers does not apply to {config.id}, which is not a Gymnasium env.")
    if config.max_episode_steps and not (isinstance(factory, type) and issubclass(factory, CompiledEnv)):
        raise InputError(f"env.max_episode_steps does not apply to {config.id}, which ends its own episodes.")
    if inspect.isabstract(factory):
        raise InputError(f"{config.id} must define {' and '.join(sorted(factory.__abstractmethods__))}.")  # type: ignore[attr-defined]
    imports.check_arguments(factory, config.id, "env.kwargs", config.count, kwargs=config.kwargs)
    kwargs = copy.deepcopy(config.kwargs)
    for key in getattr(factory, "file_kwargs", ()):
        if isinstance(kwargs.get(key), str):
            kwargs[key] = str(imports.located(Path(kwargs[key])))
    env: Env = factory(config.count, **kwargs)
    with closed_on_failure([env]):
        if not hasattr(env, "timestep") or not isinstance(env.spaces, Spaces):
            raise InputError(f"{config.id} must call super().__init__(Spaces(observations, actions), count).")
        if config.max_episode_steps and isinstance(env, CompiledEnv):
            env.limit_episodes(config.max_episode_steps)
        approve(env.spaces, env.slots, 0)
    return env


def find_factory(env_id: str) -> Factory | None:
    """The factory that an id names; None if it is an id for Gymnasium's registry."""
    if is_unnamed(env_id):
        raise InputError(
            f"This run's env came from {env_id.removeprefix(_UNNAMED)}, which was defined in a script or a "
            "notebook and cannot be imported. Give it again: env=path/file.py:factory, or env=factory in Python."
        )
    if not imports.names_code(env_id):
        return None if env_id in gymnasium.registry and not ENVS.registered(env_id) else ENVS.find(env_id)
    place, _, name = env_id.rpartition(":")
    module = imports.import_module(place, "env.id")
    is_attribute = all(part.isidentifier() for part in name.split("."))
    if is_attribute and (hasattr(module, name) or name not in gymnasium.registry):
        return imports.import_object(env_id, "env.id")  # type: ignore[no-any-return]
    return None
