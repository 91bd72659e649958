"""What a run's workers are built from, and what the driver knows of their envs."""

from typing import NamedTuple

from rollick.algos.policy_mapping import PolicyMapping
from rollick.collect.evaluator import EvalPlan
from rollick.data.spaces import Spaces
from rollick.envs.config import EnvConfig
from rollick.envs.make import Factory


class Job(NamedTuple):
    env: EnvConfig
    factory: Factory | None
    policy_mapping: PolicyMapping
    keep_infos: bool
    seed: int
    evaluation: EvalPlan | None = None
    device: str = "cpu"
    """The config's, which may be `auto`."""
    is_probe: bool = False
    """Whether it only measures the env, and so needs no policies."""


class EnvFacts(NamedTuple):
    agent_spaces: tuple[Spaces, ...]
    count: int  # type: ignore[assignment]
    slots: int
    agents: tuple[str, ...]
    backend: str

    @property
    def spaces(self) -> Spaces:
        return self.agent_spaces[0]
