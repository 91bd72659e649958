"""Writes a folder of random instances."""

from pathlib import Path

import numpy as np

from rollick import InputError
from rollick.tasks.mapf.files import write_instance
from rollick.tasks.mapf.instance import MOST_AGENTS
from rollick.tasks.mapf.random_maps import count_free_cells, draw_instance

MOST_MAPS = 100_000


def generate(folder: Path, size: int, density: float, count: int, seed: int) -> list[Path]:
    """Returns the scenarios. Each has an agent for every free cell, up to the most that can be planned."""
    count_free_cells(size, density)
    if not 1 <= count <= MOST_MAPS:
        raise InputError(f"--count must be from 1 to {MOST_MAPS:,}, not {count:,}.")
    if seed < 0:
        raise InputError(f"--seed must not be negative, but is {seed}.")
    stems = [folder / f"random-{size}-{size}-{round(100 * density)}-{seed}-{index:03}" for index in range(count)]
    try:
        for path in (stem.with_suffix(suffix) for stem in stems for suffix in (".map", ".scen")):
            if path.exists():
                raise InputError(f"{path} exists, and is not replaced. Name another folder or another --seed.")
        folder.mkdir(parents=True, exist_ok=True)
        for index, stem in enumerate(stems):
            write_instance(draw_instance(size, density, MOST_AGENTS, np.random.default_rng([seed, index])), stem)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    return [stem.with_suffix(".scen") for stem in stems]
