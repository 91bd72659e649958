"""Makes an env from Gymnasium's registry, and says what is wrong with an id or its kwargs."""

import copy
import importlib
import importlib.util
import re
from collections.abc import Iterable
from typing import Any

import gymnasium

from rollick.base.errors import InputError, brief, did_you_mean
from rollick.envs.adapters.gym_results import CHECKER_MODULE, raised_in

_CHECKING_MODULES = (CHECKER_MODULE, "gymnasium.wrappers.common", "gymnasium.envs.registration")
ATARI_IDS = r"ALE/.*|\w+(NoFrameskip|Deterministic)-v[04]"
"""The ids that are Atari's by their form. Others, such as Pong-v4, are known only once ale-py has registered them."""
FETCH_IDS = r"Fetch(Reach|Push|Slide|PickAndPlace)(Dense)?-v"
_PACKAGES = {ATARI_IDS: "ale_py", r"(MiniGrid|BabyAI)-": "minigrid", r"popgym-": "popgym"}
_PACKAGES[FETCH_IDS] = "gymnasium_robotics"


def module_of(env_id: str) -> str | None:
    """The well-known one that has yet to register ids of this form."""
    modules = (module for form, module in _PACKAGES.items() if re.match(form, env_id))
    return None if env_id in gymnasium.registry else next(modules, None)


def missing_package_of(env_id: str) -> str | None:
    module = module_of(env_id)
    return module.replace("_", "-") if module and importlib.util.find_spec(module) is None else None


def import_package_of(env_id: str) -> None:
    """Imports the well-known package that registers ids of this form, if there is one."""
    if package := missing_package_of(env_id):
        raise InputError(f"{env_id} needs {package}, which is not installed. Run: pip install {package}")
    if module := module_of(env_id):
        importlib.import_module(module)
    import_ale(env_id)


def import_ale(name: str) -> None:
    """Imports ale-py if it is installed, and could be what registers this name."""
    could_be = name not in gymnasium.registry and re.fullmatch(r"ALE/.*|\w+-v[04]", name)
    if could_be and importlib.util.find_spec("ale_py"):
        importlib.import_module("ale_py")


def no_such_env(name: str, others: Iterable[str] = ()) -> InputError:
    hint = did_you_mean(name, [*gymnasium.registry, *others])
    if name.endswith(".py"):
        hint = f" Name the function or class in it too, as in {name}:make_env."
    elif not hint:
        hint = (
            " If a package registers it, write package:Id-v0. For your own, write path/file.py:factory. "
            "For one of EnvPool's, set env.backend=envpool."
        )
    return InputError(f"env.id: there is no env {brief(name)}.{hint}")


def make_registered(name: str, kwargs: dict[str, Any], limit: int | None, others: Iterable[str] = ()) -> Any:
    """`others` are more names to suggest for an unknown one."""
    limited: dict[str, Any] = {"max_episode_steps": limit} if limit else {}
    try:
        return gymnasium.make(name, **(copy.deepcopy(kwargs) | limited))
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        raise InputError(f"{name} needs a package that is not installed: {error}") from None
    except ImportError as error:  # how Gymnasium says that an id has moved to another package
        raise InputError(f"{name} cannot be imported: {error}") from None
    except gymnasium.error.Error as error:
        if name in gymnasium.registry:
            raise
        if isinstance(error, gymnasium.error.DeprecatedEnv):
            raise InputError(f"env.id: there is no env {brief(name)}. {error}") from None
        raise no_such_env(name, others) from None
    except (TypeError, AttributeError, AssertionError, ValueError) as error:
        text, from_constructor, _ = str(error).partition(" was raised from")
        unexpected = re.search(r"unexpected keyword argument '(.*?)'", text)
        has_wrong_kwargs = unexpected[1] in kwargs if unexpected else "__init__() missing" in text
        if has_wrong_kwargs:
            raise InputError(f"env.kwargs does not fit {name}: {text.rstrip('.')}.") from None
        if not from_constructor and raised_in(error) in _CHECKING_MODULES:
            raise InputError(f"Gymnasium refuses {name}: {text}") from None
        raise  # a bug inside the env, which needs its traceback
