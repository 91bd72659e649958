"""Builds the Env that a config names."""

import copy
import functools
import inspect
import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium
from gymnasium.envs import registration

from rollick.base import imports
from rollick.base.errors import InputError, brief, did_you_mean, warn
from rollick.base.registry import Registry
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Spaces
from rollick.envs.classic import CLASSIC, stock_dynamics
from rollick.envs.compiled import CompiledEnv, Dynamics
from rollick.envs.config import EnvConfig
from rollick.envs.env import Env
from rollick.envs.gym_envs import GymnasiumEnvs
from rollick.envs.gym_results import CHECKER_MODULE, raised_in
from rollick.envs.gym_vector import GymnasiumVector

Factory = Callable[..., Any]
Approve = Callable[[Spaces, int, int], None]
"""Called with the spaces, the number of envs and the bytes that they will take, before most are built."""

ENVS: Registry[Factory] = Registry("env", "rollick.envs")
_CHECKING_MODULES = (CHECKER_MODULE, "gymnasium.wrappers.common", "gymnasium.envs.registration")
_UNNAMED = "<python>"
_PYTHON_ENV_BYTES = 8_000  # about the least that one takes, with its wrappers, spaces and generators
_COMPILED_ENV_BYTES = 300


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


def make_env(config: EnvConfig, factory: Factory | None, approve: Approve) -> Env:
    """Builds the envs of `config`, with `factory` in place of its id if there is one."""
    stock = None if factory or ENVS.registered(config.id) else stock_dynamics(config.id)
    if stock and not config.kwargs and config.backend != "gymnasium":
        return _make_compiled(config, stock, approve)
    if config.backend == "compiled":
        reason = f"the compiled envs are {', '.join(CLASSIC)}"
        if config.id in CLASSIC:
            reason = "env.kwargs customises it" if stock else "another env has been registered under that id"
        raise InputError(f"env.backend is compiled, but {config.id} cannot be: {reason}. Use env.backend=auto.")
    factory = factory or _find_factory(config.id)
    if isinstance(factory, type) and issubclass(factory, Env):
        return _make_custom(config, factory, approve)
    if factory is None:
        make_one = functools.partial(_make_registered, config)
    else:
        imports.check_arguments(factory, config.id, "env.kwargs", kwargs=config.kwargs)
        make_one = functools.partial(_call_factory, config, factory)
    with ExitStack() as on_failure:
        envs = [make_one()]
        on_failure.callback(envs[0].close)
        env: Env
        reading = {"masks": config.action_mask, "durations": config.durations}
        if isinstance(envs[0], gymnasium.vector.VectorEnv):
            spaces = _spaces(config, envs[0].single_observation_space, envs[0].single_action_space)
            approve(spaces, envs[0].num_envs, 0)
            env = GymnasiumVector(envs[0], spaces, config.id, **reading)
        else:
            spaces = _spaces(config, envs[0].observation_space, envs[0].action_space)
            approve(spaces, config.count, config.count * _PYTHON_ENV_BYTES)
            for _ in range(config.count - 1):
                envs.append(make_one())
                on_failure.callback(envs[-1].close)
                _check_copy(envs[0], envs[-1], spaces, config)
            env = GymnasiumEnvs(envs, spaces, config.id, **reading, replay_is_exact=stock is not None)
        on_failure.pop_all()
    return env


def _spaces(config: EnvConfig, observation: Any, action: Any) -> Spaces:
    """An ignored mask leaves the space, so that `predict` ignores it too."""
    if not config.action_mask and isinstance(observation, gymnasium.spaces.Dict):
        observation = gymnasium.spaces.Dict([item for item in observation.items() if item[0] != MASK_KEY])
    return Spaces(observation, action)


def _make_compiled(config: EnvConfig, dynamics: Dynamics, approve: Approve) -> Env:
    spec = gymnasium.registry[config.id]
    original: Any = registration.load_env_creator(str(spec.entry_point))()
    spaces = Spaces(original.observation_space, original.action_space)
    approve(spaces, config.count, config.count * _COMPILED_ENV_BYTES)
    return CompiledEnv(dynamics, spaces, config.count, config.max_episode_steps or spec.max_episode_steps)


def _make_custom(config: EnvConfig, factory: Factory, approve: Approve) -> Env:
    if config.max_episode_steps:
        raise InputError(f"env.max_episode_steps does not apply to {config.id}, which ends its own episodes.")
    if inspect.isabstract(factory):
        raise InputError(f"{config.id} must define {' and '.join(sorted(factory.__abstractmethods__))}.")  # type: ignore[attr-defined]
    imports.check_arguments(factory, config.id, "env.kwargs", config.count, kwargs=config.kwargs)
    env: Env = factory(config.count, **copy.deepcopy(config.kwargs))
    with ExitStack() as on_failure:
        on_failure.callback(env.close)
        if not hasattr(env, "timestep") or not isinstance(env.spaces, Spaces):
            raise InputError(f"{config.id} must call super().__init__(Spaces(observations, actions), count).")
        approve(env.spaces, env.slots, 0)
        on_failure.pop_all()
    return env


def _find_factory(env_id: str) -> Factory | None:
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


def _make_registered(config: EnvConfig) -> Any:
    name = config.id.rpartition(":")[2]
    limit: dict[str, Any] = {"max_episode_steps": config.max_episode_steps} if config.max_episode_steps else {}
    try:
        return gymnasium.make(name, **(copy.deepcopy(config.kwargs) | limit))
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        raise InputError(f"{name} needs a package that is not installed: {error}") from None
    except ImportError as error:  # how Gymnasium says that an id has moved to another package
        raise InputError(f"{name} cannot be imported: {error}") from None
    except gymnasium.error.Error as error:
        if name in gymnasium.registry:
            raise
        hint = did_you_mean(name, [*gymnasium.registry, *ENVS.names()])
        if name.endswith(".py"):
            hint = f" Name the function or class in it too, as in {name}:make_env."
        elif not hint:
            hint = " If a package registers it, write package:Id-v0. For your own, write path/file.py:factory."
        outdated = f" {error}" if isinstance(error, gymnasium.error.DeprecatedEnv) else hint
        raise InputError(f"env.id: there is no env {brief(name)}.{outdated}") from None
    except (TypeError, AttributeError, AssertionError, ValueError) as error:
        text, from_constructor, _ = str(error).partition(" was raised from")
        unexpected = re.search(r"unexpected keyword argument '(.*?)'", text)
        if unexpected[1] in config.kwargs if unexpected else "__init__() missing" in text:
            raise InputError(f"env.kwargs does not fit {name}: {text.rstrip('.')}.") from None
        if not from_constructor and raised_in(error) in _CHECKING_MODULES:
            raise InputError(f"Gymnasium refuses {name}: {text}") from None
        raise  # a fault inside the env, which needs its traceback


def _call_factory(config: EnvConfig, factory: Factory) -> Any:
    env = factory(**copy.deepcopy(config.kwargs))
    if isinstance(env, gymnasium.vector.VectorEnv):
        if config.max_episode_steps:
            warn("env.max_episode_steps has no effect on a vector env; set the limit where it is made.")
        return env
    if isinstance(env, Env):
        env.close()
        raise InputError(f"{config.id} returned a Rollick Env. Name its class instead, which is given env.count.")
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{config.id} returned {brief(env)}, which is not a gymnasium.Env or vector env.")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gymnasium.Space):
            env.close()
            raise InputError(f"{config.id} returned an env whose {name} is not set to a Gymnasium space.")
    return gymnasium.wrappers.TimeLimit(env, config.max_episode_steps) if config.max_episode_steps else env


def _check_copy(first: Any, other: Any, spaces: Spaces, config: EnvConfig) -> None:
    env_id = config.id
    if other.unwrapped is first.unwrapped:
        raise InputError(f"{env_id} returned the same env twice. Make a new one at each call, or set env.count=1.")
    if not spaces.fits(_spaces(config, other.observation_space, other.action_space)):
        raise InputError(f"{env_id} returned envs with different spaces; every copy must have the same.")
