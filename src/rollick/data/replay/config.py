"""The `algo.replay` section. docs/guides/off_policy.md explains each key."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from rollick.base.config import Count, FlagOrAuto, Fraction, Section, by_flag
from rollick.base.schedules import Linear, Share, over

_BETA = Linear(start=0.4, end=1.0)


class HindsightConfig(Section):
    goals: Count = 4
    """Relabelled transitions in a batch for each that keeps its goal."""
    strategy: Literal["future", "final", "episode"] = "future"
    ends_at_goal: FlagOrAuto = "auto"


class ReplayConfig(Section):
    size: Count = 1_000_000
    prioritized: bool = False
    alpha: Fraction = 0.6
    beta: Annotated[Share, over(_BETA)] = _BETA
    hindsight: Annotated[HindsightConfig | None, BeforeValidator(by_flag)] = None
