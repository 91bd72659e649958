"""The `tune` section. docs/guides/sweeps.md explains each key."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from rollick.base.config import Count, Fraction, NotNegative, Positive, Section, Total, TotalOrAuto, Whole
from rollick.config.search_spaces import MOST_POINTS


class ASHAConfig(Section):
    reduction: Annotated[Whole, Field(ge=2, le=100)] = 3
    rungs: Annotated[Count, Field(le=10)] = 2


class PBTConfig(Section):
    rounds: Annotated[Whole, Field(ge=2, le=1000)] = 10
    share: Annotated[Positive, Field(le=0.5)] = 0.25
    factors: Annotated[list[Positive], Field(min_length=1)] = [0.8, 1.2]  # noqa: RUF012 (pydantic copies defaults)
    resample: Fraction = 0.25


class ResourcesConfig(Section):
    cpus: Positive | None = None
    gpus: NotNegative | None = None


class TuneConfig(Section):
    metric: str = "reward_mean"
    mode: Literal["max", "min"] = "max"
    compare_envs: bool = False
    search: Literal["auto", "grid", "random", "optuna"] = "auto"
    scheduler: Annotated[Literal["none", "asha", "pbt"], BeforeValidator(lambda value: value or "none")] = "none"
    trials: Annotated[Count, Field(le=MOST_POINTS)] | None = None
    seeds: Annotated[Count, Field(le=100)] = 1
    seed: Total = 0
    points: Annotated[list[dict[str, Any]], Field(max_length=MOST_POINTS)] = Field(default_factory=list)
    function: str | None = None
    asha: ASHAConfig = Field(default_factory=ASHAConfig)
    pbt: PBTConfig = Field(default_factory=PBTConfig)
    fresh_seeds: Annotated[Total, Field(le=100)] = 3
    fresh_episodes: Total = 20
    parallel: TotalOrAuto = "auto"
    resources: ResourcesConfig = Field(default_factory=ResourcesConfig)
