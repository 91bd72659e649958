"""The `selfplay` section of the config. docs/guides/selfplay.md explains each key."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from rollick.base.config import Count, Fraction, NotNegative, Positive, Section, Whole


class Opponents(Section):
    """Weights, which need not sum to one."""

    champion: NotNegative = 0.6
    current: NotNegative = 0.2
    past: NotNegative = 0.1
    random: NotNegative = 0.1

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if not 0 < self.champion + self.current + self.past + self.random < float("inf"):
            raise ValueError("at least one weight should be above 0")
        return self


class _Range(Section):
    """From `min` by `step`, and at last `max`."""

    min: Count
    step: Count
    max: Count

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min ({self.min}) should not be above max ({self.max})")
        return self

    @property
    def count(self) -> int:
        """How many numbers it includes, up to `max`."""
        return 1 - (self.min - self.max) // self.step

    def includes(self, number: int) -> bool:
        return number >= self.max or (number >= self.min and (number - self.min) % self.step == 0)


class Games(_Range):
    min: Count = 100
    step: Count = 100
    max: Count = 2000


class Iterations(_Range):
    min: Count = 10
    step: Count = 10
    max: Count = 200


class GateConfig(Section):
    alpha: Annotated[Positive, Field(le=0.5)] = 0.05
    games: Games = Games()
    iterations: Iterations = Iterations()
    greedy: bool = False
    opening: Annotated[Whole, Field(ge=0, le=10**6)] = 2
    noise: Annotated[Positive, Field(lt=1)] = 0.05


class SelfPlayConfig(Section):
    opponents: Opponents = Opponents()
    pool: Annotated[Count, Field(le=256)] = 6
    noise: Fraction = 0.0
    gate: GateConfig = GateConfig()
    learning_rates: Annotated[list[Positive], Field(min_length=1)] | None = None
