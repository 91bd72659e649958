"""The roles that can be replaced, and how to register a replacement. See docs/new_algorithm.md and docs/own_envs.md."""

from rollick.algos.learner import AlgoConfig, Algorithm, Learner, Setup, Update
from rollick.algos.registry import register_algorithm
from rollick.base.errors import require_extra
from rollick.data.buffer import Buffer
from rollick.data.segment import Segment, SegmentShape
from rollick.data.spaces import Inputs, Spaces
from rollick.data.transitions import Transitions
from rollick.envs.env import Env
from rollick.envs.make import register_env
from rollick.envs.numba_env import NumbaEnv, normal, uniform
from rollick.kernels.compiler import inner as inner_kernel
from rollick.kernels.compiler import kernel
from rollick.kernels.random import uniform_each
from rollick.placement.errands import spread
from rollick.policies.custom_modules import register_network
from rollick.policies.policy import Decision, Policy
from rollick.training.presets import register_presets

__all__ = [
    "AlgoConfig",
    "Algorithm",
    "Buffer",
    "Decision",
    "Env",
    "Inputs",
    "Learner",
    "NumbaEnv",
    "Policy",
    "Segment",
    "SegmentShape",
    "Setup",
    "Spaces",
    "Transitions",
    "Update",
    "inner_kernel",
    "kernel",
    "normal",
    "register_algorithm",
    "register_env",
    "register_network",
    "register_presets",
    "require_extra",
    "spread",
    "uniform",
    "uniform_each",
]
