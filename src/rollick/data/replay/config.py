"""The `algo.replay` section. docs/reference/configuration.md explains each key."""

from typing import Annotated

from rollick.base.config import Count, Fraction, Section
from rollick.base.schedules import Linear, Share, over

_BETA = Linear(start=0.4, end=1.0)


class ReplayConfig(Section):
    size: Count = 1_000_000
    prioritized: bool = False
    alpha: Fraction = 0.6
    beta: Annotated[Share, over(_BETA)] = _BETA
