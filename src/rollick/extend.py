"""The roles that can be replaced, and how to register a replacement. See docs/guides/new_algorithm.md."""

from rollick.algos.learner import AlgoConfig, Algorithm, Learner, Setup, Update
from rollick.algos.registry import register_algorithm
from rollick.base.device import namespace
from rollick.base.errors import require_extra
from rollick.config.presets import register_presets
from rollick.data.buffer import Buffer
from rollick.data.csv_reader import CsvReader
from rollick.data.replay.buffer import ReplayBuffer
from rollick.data.replay.config import ReplayConfig
from rollick.data.segment import Segment, SegmentShape
from rollick.data.spaces import Inputs, Spaces
from rollick.data.transitions import Transitions
from rollick.envs.compiled.numba_env import NumbaEnv, normal, uniform
from rollick.envs.env import Env
from rollick.envs.make import register_env
from rollick.kernels.atomics import spin_lock, spin_unlock
from rollick.kernels.compiler import inner as inner_kernel
from rollick.kernels.compiler import kernel, threaded_kernel
from rollick.kernels.random import normal_each, uniform_each
from rollick.networks.build import build_network, build_networks, make_updater
from rollick.networks.custom_modules import register_network
from rollick.networks.layers import Activation, LayerNorm, Linear, Residual
from rollick.networks.spec import Block, NetworkSpec
from rollick.networks.standard import standard_spec
from rollick.networks.updater import AdamConfig, Loss
from rollick.placement.driver.worker_pool import spread
from rollick.policies.policy import Decision, Policy

__all__ = [
    "Activation",
    "AdamConfig",
    "AlgoConfig",
    "Algorithm",
    "Block",
    "Buffer",
    "CsvReader",
    "Decision",
    "Env",
    "Inputs",
    "LayerNorm",
    "Learner",
    "Linear",
    "Loss",
    "NetworkSpec",
    "NumbaEnv",
    "Policy",
    "ReplayBuffer",
    "ReplayConfig",
    "Residual",
    "Segment",
    "SegmentShape",
    "Setup",
    "Spaces",
    "Transitions",
    "Update",
    "build_network",
    "build_networks",
    "inner_kernel",
    "kernel",
    "make_updater",
    "namespace",
    "normal",
    "normal_each",
    "register_algorithm",
    "register_env",
    "register_network",
    "register_presets",
    "require_extra",
    "spin_lock",
    "spin_unlock",
    "spread",
    "standard_spec",
    "threaded_kernel",
    "uniform",
    "uniform_each",
]
