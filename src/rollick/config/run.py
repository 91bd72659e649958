"""The config of a whole run. docs/reference/configuration.md explains each key."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, SerializeAsAny, Tag, ValidationError, model_validator

from rollick.algos.learner import AlgoConfig
from rollick.algos.registry import find_algorithm
from rollick.base.config import (
    CodeConfig,
    Count,
    CountOrAll,
    CountOrAuto,
    Device,
    Label,
    NotNegative,
    Number,
    Section,
    Total,
    by_flag,
    by_id,
    refusal,
    validate,
)
from rollick.base.errors import InputError
from rollick.config.learners import LearnersConfig
from rollick.config.policy_configs import PolicyConfig, PolicyName, TurnsConfig
from rollick.config.selfplay import SelfPlayConfig
from rollick.data.datasets.config import DataConfig
from rollick.envs.config import EnvConfig
from rollick.networks.config import NetConfig
from rollick.placement.config import WorkersConfig
from rollick.remote_learner.config import LearnerConfig
from rollick.runs.trackers.config import TrackConfig

DEFAULT_ALGORITHM = "ppo"
_POOLED = ("ppo", "sac", "simba", "td3", "dqn")
_NO_ENV = "The config names no env. Add one, as in `env: CartPole-v1`."


class StopConfig(Section):
    """The run ends at the first of these that it reaches. They are totals, across resumes."""

    steps: Total | None = None
    reward: Number | None = None
    seconds: NotNegative | None = None
    iterations: Total | None = None
    metric: dict[str, Number] | None = None


class CheckpointConfig(Section):
    every_steps: Count | None = None
    every_iterations: Count | None = None
    every_seconds: NotNegative | None = 60.0
    keep: CountOrAll | None = 3

    @property
    def limit(self) -> int | None:
        return None if self.keep == "all" else self.keep


class EvalConfig(Section):
    """docs/guides/evaluation.md explains each key. `env` holds only what differs from the run's own section."""

    every_steps: Count | None = None
    episodes: Count = 20
    seed: Total = 1000  # not the 0 of `rollick eval`, whose episodes must not choose the best
    stochastic: bool = False
    metric: str = "reward_mean"
    mode: Literal["max", "min"] = "max"
    allow_missing: bool = False
    env: Annotated[dict[str, Any], BeforeValidator(by_id)] = {}  # noqa: RUF012 (pydantic copies defaults)


CallbackEntry = Annotated[
    Annotated[str, Tag("<name>")] | Annotated[CodeConfig, Tag("<section>")],
    Discriminator(lambda value: "<name>" if isinstance(value, str) else "<section>"),
]


def _data_by_path(value: object) -> object:
    return {"path": value} if isinstance(value, str | list | os.PathLike) else value


def _as_the_algorithms_config(value: object) -> object:
    values = {"name": value} if isinstance(value, str) else value
    if not isinstance(values, dict):
        return values
    name = values.get("name", DEFAULT_ALGORITHM)
    return validate(find_algorithm(name).Config, {**values, "name": name}, {}, ("algo",))


_AnyAlgoConfig = Annotated[SerializeAsAny[AlgoConfig], BeforeValidator(_as_the_algorithms_config)]


class Config(Section):
    """Every setting of a run. Keys that are not given come from the env's preset, and then from the defaults."""

    name: Label | None = None
    preset: Literal["auto", "none"] = "auto"
    env: Annotated[EnvConfig | None, BeforeValidator(lambda value: None if value == {} else by_id(value))] = None
    data: Annotated[DataConfig | None, BeforeValidator(_data_by_path)] = None
    algo: _AnyAlgoConfig = Field(default_factory=dict, validate_default=True)
    net: NetConfig = Field(default_factory=NetConfig)
    policies: dict[PolicyName, PolicyConfig] = Field(default_factory=dict)
    policy_mapping: str | None = None
    turns: Annotated[TurnsConfig | None, BeforeValidator(by_flag)] = None
    selfplay: Annotated[SelfPlayConfig | None, BeforeValidator(by_flag)] = None
    workers: WorkersConfig = Field(default_factory=WorkersConfig)
    learner: LearnerConfig = Field(default_factory=LearnerConfig)
    learners: LearnersConfig = Field(default_factory=LearnersConfig)
    stop: StopConfig = Field(default_factory=StopConfig)
    eval: EvalConfig = Field(default_factory=EvalConfig)
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)
    callbacks: list[CallbackEntry] = Field(default_factory=list)
    init_from: str | None = None
    storage: str | None = None
    track: Annotated[TrackConfig | None, BeforeValidator(lambda value: None if value is False else value)] = None
    seed: Total = 0
    threads: CountOrAuto = "auto"
    device: Device = "auto"

    def __init__(self, /, **values: Any) -> None:
        """Refuses bad values with an InputError, as a config file would be refused."""
        try:
            super().__init__(**values)
        except ValidationError as failure:
            raise refusal(type(self), failure, {}) from None

    # Without this mark pydantic would send `model_validate` through __init__ too, and the lines would be lost.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @model_validator(mode="after")
    def _has_what_the_algorithm_learns_from(self) -> Self:
        name = self.algo.name
        algorithm = find_algorithm(name)
        if not algorithm.is_offline and not self.env:
            raise InputError(_NO_ENV + (" To learn from data alone, use algo=bc or algo=iql." if self.data else ""))
        if algorithm.is_offline and not self.data:
            raise InputError(f"{name} learns from recorded data. Name some, as in data.path=episodes.parquet.")
        if self.data and algorithm.reads == "nothing":
            raise InputError(f"{name} makes no use of `data`. Leave it out.")
        if algorithm.is_offline and self.stop.reward is not None:
            raise InputError(f"{name} plays no episodes, so it would never reach stop.reward. Use stop.steps.")
        if algorithm.is_offline and self.workers.count not in (0, "auto"):
            raise InputError(f"{name} steps no envs, so it has no use for workers.count.")
        if algorithm.is_offline and (self.policies or self.policy_mapping or self.selfplay or self.turns):
            raise InputError(f"{name} trains one policy from data, so it takes no policies, turns or selfplay.")
        for key, policy in self.policies.items():
            if policy.frozen is not None and (policy.algo or policy.net):
                raise InputError(f"policies.{key} is frozen, so it takes no algo and no net.")
        return self

    @model_validator(mode="after")
    def _suits_its_learners(self) -> Self:
        if self.learners.count == 1:
            return self
        is_built_in = type(find_algorithm(self.algo.name)).__module__.startswith("rollick.")
        unsupported = {
            f"algo={self.algo.name}, only with {', '.join(_POOLED)}": self.algo.name not in _POOLED or not is_built_in,
            "algo.rnd": getattr(self.algo, "rnd", None),
            **{key: getattr(self, key) for key in ("data", "selfplay", "policies", "policy_mapping", "turns")},
            "learner.url": self.learner.url,
            "workers.backend=ray. Each learner can have worker processes": self.workers.backend == "ray",
            "workers.count=auto. Give the number for each learner": self.workers.count == "auto",
            f"device={self.device}. With device=cuda, each learner takes its own GPU": ":" in self.device,
        }
        if feature := next((name for name, is_used in unsupported.items() if is_used), None):
            raise InputError(f"learners.count above 1 does not work with {feature}.")
        return self
