"""Recognises a tensor env by its attributes, without stepping it and without importing its libraries."""

import sys
from typing import Any, Literal

from gymnasium.vector import AutoresetMode, VectorEnv

from rollick.envs.adapters.adapter import envs_within

Style = Literal["gymnasium", "rsl_rl", "gymnax", "brax"]
PACKAGES = (
    "torch",
    "jax",
    "isaaclab",
    "mjlab",
    "mani_skill",
    "rsl_rl",
    "genesis",
    "gymnax",
    "brax",
    "mujoco_playground",
)
"""A file that imports one of these may be making a tensor env."""


def attribute_of(env: Any, name: str) -> Any:
    """From the outermost wrapper that has it, or None."""
    values = (getattr(inner, name, None) for inner in (env, *envs_within(env), getattr(env, "unwrapped", None)))
    return next((value for value in values if value is not None), None)


def _has(env: Any, *names: str) -> bool:
    """It runs no property, since Brax's `observation_size` resets the env."""
    return set(names) <= set(dir(env))


def style_of(env: Any, *, is_declared: bool) -> Style | None:
    """None if it is no tensor env. `is_declared` is for `env.backend=tensor`, which asks for less evidence."""
    single = env[0] if isinstance(env, tuple) and len(env) == 2 else env
    if _has(single, "default_params", "action_space", "reset", "step") and callable(single.action_space):
        return "gymnax"
    if (
        "jax" in sys.modules
        and _has(env, "observation_size", "action_size", "reset", "step")
        and not _has(env, "action_space")
    ):
        return "brax"
    if _has(env, "get_observations", "num_envs", "num_actions", "step"):
        return "rsl_rl"
    if "torch" not in sys.modules or any(
        attribute_of(env, name) is None for name in ("num_envs", "single_action_space")
    ):
        return None
    if not isinstance(env, VectorEnv):
        # A wrapper may show a batch of one as an ordinary env, as ManiSkill's CPUGymWrapper does.
        has_single_actions = getattr(env, "action_space", None) == attribute_of(env, "single_action_space")
        return None if has_single_actions and attribute_of(env, "num_envs") == 1 and not is_declared else "gymnasium"
    mode = env.metadata.get("autoreset_mode")
    device = attribute_of(env, "device")
    if mode is None:
        return "gymnasium" if is_declared or device is not None else None
    is_on_torch = is_declared or isinstance(device, sys.modules["torch"].device)
    return "gymnasium" if is_on_torch and mode in (AutoresetMode.SAME_STEP, AutoresetMode.SAME_STEP.value) else None
