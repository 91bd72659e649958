"""Settings whose value is `{grid: [...]}` stand for each of those values in turn."""

import itertools
import math

from rollick.training import reading, search_spaces
from rollick.training.layers import Layer
from rollick.training.search_spaces import Dimension


def _grids(settings: Layer) -> list[Dimension]:
    return [found for found in search_spaces.dimensions(settings.values) if found.kind == "grid"]


def has_grid(settings: Layer) -> bool:
    return bool(_grids(settings))


def points(settings: Layer) -> list[Layer]:
    """Every combination. The last grid varies fastest."""
    if not (grids := _grids(settings)):
        return [settings]
    for grid in grids:
        grid.check(settings.origins)
    search_spaces.check_count(math.prod(len(grid.values) for grid in grids))
    names, combinations = [grid.name for grid in grids], itertools.product(*(grid.values for grid in grids))
    return [reading.with_values(settings, dict(zip(names, values, strict=True))) for values in combinations]
