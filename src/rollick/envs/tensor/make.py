"""Builds the TensorEnv around what a factory returned."""

from typing import Any

from gymnasium.wrappers import TimeLimit

from rollick.base.errors import InputError, require_extra
from rollick.envs.adapters.adapter import envs_within
from rollick.envs.config import EnvConfig
from rollick.envs.env import Env
from rollick.envs.tensor.simulator import Simulator
from rollick.envs.tensor.styles import Style

built_once: list[str] = []
"""The ids of the simulators that this process has built, and may not be able to build again."""


def make_tensor_env(config: EnvConfig, made: Any, style: Style) -> Env:
    """torch and JAX are imported only here."""
    for key in ("wrappers", "max_episode_steps", "durations"):
        if getattr(config, key):
            raise InputError(
                f"env.{key} does not apply to {config.id}, which is a tensor env. Change it in its factory."
            )
    if any(type(inner) is TimeLimit for inner in envs_within(made)):
        raise InputError(
            f"{config.id} is a tensor env, for which Gymnasium's TimeLimit cannot count. "
            "Register it without max_episode_steps."
        )
    require_extra("torch", "torch", "A tensor env")
    from rollick.envs.tensor.env import TensorEnv
    from rollick.envs.tensor.torch_styles import GymnasiumStyle, RslRlStyle

    simulator: Simulator
    if style in ("gymnasium", "rsl_rl"):
        simulator = (RslRlStyle if style == "rsl_rl" else GymnasiumStyle)(made, config.id)
        built_once.append(config.id)
    else:
        from rollick.envs.tensor.jax_styles import BraxStyle, GymnaxStyle

        simulator = BraxStyle(made, config.count, config.id) if style == "brax" else GymnaxStyle(made, config.count)
    return TensorEnv(simulator, config.id)
