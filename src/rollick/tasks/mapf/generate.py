"""Random instances: scattered walls that leave the free cells connected, and uniform starts and goals."""

from pathlib import Path

import numpy as np

from rollick import InputError
from rollick.extend import inner_kernel, kernel
from rollick.tasks.mapf.files import write_instance
from rollick.tasks.mapf.instance import LONGEST_SIDE, MOST_AGENTS, NONE, Instance, Integers

MOST_MAPS = 100_000
MOST_DENSITY = 0.5


def generate(folder: Path, size: int, density: float, count: int, seed: int) -> list[Path]:
    """Writes maps and returns their scenarios. Each has an agent for every free cell, up to the most allowed."""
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


def count_free_cells(size: int, density: float) -> int:
    if isinstance(size, bool) or not isinstance(size, int) or not 2 <= size <= LONGEST_SIDE:
        raise InputError(f"size must be a whole number from 2 to {LONGEST_SIDE}, not {size!r}.")
    if not isinstance(density, int | float) or not 0 <= density <= MOST_DENSITY:
        raise InputError(f"density is the share of walls, from 0 to {MOST_DENSITY}, not {density!r}.")
    return size * size - int(density * size * size + 1e-9)


def draw_instance(size: int, density: float, agents: int, random: np.random.Generator) -> Instance:
    """With the same generator, fewer agents are the first of more."""
    walls = size * size - count_free_cells(size, density)
    numbers = np.arange((size + 2) ** 2, dtype=np.int32).reshape(size + 2, size + 2)
    groups = np.zeros_like(numbers)  # the border is one wall
    groups[1:-1, 1:-1] = NONE
    ring = (numbers[[0, 0, 1, 2, 2, 2, 1, 0], [1, 2, 2, 2, 1, 0, 0, 0]] - numbers[1, 1]).astype(np.int32)
    candidates = random.permutation(numbers[1:-1, 1:-1].ravel())
    _build_walls(groups.reshape(-1), ring, candidates, walls, np.empty(4, np.int32))
    free = groups[1:-1, 1:-1] == NONE
    places = np.argwhere(free)[:, ::-1].astype(np.int32)
    starts, goals = (places[random.permutation(len(places))[:agents]] for _ in range(2))
    return Instance(free, starts, goals)


@kernel
def _build_walls(groups: Integers, ring: Integers, candidates: Integers, walls: int, met: Integers) -> None:
    """`groups` is a union-find forest of walls that touch, at corners too. `ring` goes round a cell from above."""
    while walls:
        for cell in candidates:
            if walls and groups[cell] == NONE and not _closes_a_loop(groups, ring, cell, met):
                groups[cell] = cell
                walls -= 1
                for step in ring:
                    if groups[cell + step] != NONE:
                        groups[_root(groups, cell)] = _root(groups, cell + step)


@inner_kernel
def _closes_a_loop(groups: Integers, ring: Integers, cell: int, met: Integers) -> bool:
    """A wall parts the free cells exactly if one group of walls touches it from two sides."""
    count = 0
    for side in range(0, 8, 2):
        if groups[cell + ring[side]] == NONE:
            wall = cell + ring[side + 1]
            if groups[wall] == NONE:
                wall = cell + ring[(side + 2) % 8]
            if groups[wall] != NONE:
                met[count] = _root(groups, wall)
                for earlier in range(count):
                    if met[earlier] == met[count]:
                        return True
                count += 1
    return False


@inner_kernel
def _root(groups: Integers, cell: int) -> int:
    while groups[cell] != cell:
        groups[cell] = groups[groups[cell]]
        cell = groups[cell]
    return cell
