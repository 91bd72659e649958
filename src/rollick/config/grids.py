"""Settings whose value is `{grid: [...]}` stand for each of those values in turn."""

import itertools
import math

from rollick.config import reading, search_spaces
from rollick.config.search_spaces import Dimension
from rollick.config.sources import ConfigSource


def _grids(settings: ConfigSource) -> list[Dimension]:
    return [space for space in search_spaces.dimensions(settings.values) if space.kind == "grid"]


def has_grid(settings: ConfigSource) -> bool:
    return bool(_grids(settings))


def points(settings: ConfigSource) -> list[ConfigSource]:
    """Every combination. The last grid varies fastest."""
    if not (grids := _grids(settings)):
        return [settings]
    for grid in grids:
        grid.check(settings.origins)
    search_spaces.check_count(math.prod(len(grid.values) for grid in grids))
    names = [grid.name for grid in grids]
    combinations = itertools.product(*(grid.values for grid in grids))
    return [reading.with_values(settings, dict(zip(names, values, strict=True))) for values in combinations]
