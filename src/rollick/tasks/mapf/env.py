"""rollick/MapfOrder-v0: each action picks the agent that is planned next."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from gymnasium.spaces import Box, Discrete

from rollick import InputError
from rollick.extend import Env, Spaces
from rollick.tasks.mapf import drawing, files
from rollick.tasks.mapf.features import COLUMNS
from rollick.tasks.mapf.generate import count_free_cells, draw_instance
from rollick.tasks.mapf.instance import MOST_AGENTS, Floats, Instance, Problem, check_size
from rollick.tasks.mapf.one_pass import Pass, compile_kernels

SOLVED_REWARD = 20.0


def _is_count(value: object) -> bool:
    return type(value) is int and 1 <= value <= MOST_AGENTS


class MapfOrder(Env):
    """`agents` is a number, or the ends of a range from which each episode draws one.

    Instances are fresh random ones, or those of a `folder`. The spaces have room for at least `capacity` agents.
    """

    backend = "compiled"
    file_kwargs = ("folder",)
    metadata: ClassVar[dict[str, Any]] = {"render_fps": 15}

    def __init__(
        self,
        count: int,
        size: int = 32,
        density: float = 0.2,
        agents: int | Sequence[int] = (150, 230),
        folder: str | None = None,
        capacity: int = 230,
    ) -> None:
        ends = list(agents) if isinstance(agents, list | tuple) else [agents, agents]
        if len(ends) != 2 or not all(map(_is_count, ends)) or ends != sorted(ends):  # type: ignore[type-var]
            raise InputError(f"env.kwargs.agents must be from 1 to {MOST_AGENTS}, or [fewest, most], not {agents!r}.")
        if not _is_count(capacity):
            raise InputError(f"env.kwargs.capacity must be a whole number from 1 to {MOST_AGENTS}, not {capacity!r}.")
        self._fewest, self._most = np.array(ends).tolist()
        self._size = size
        self._density = density
        cells = count_free_cells(size, density)
        if folder is None:
            check_size(self._most, cells)
        scenarios = [] if folder is None else files.find_scenarios(Path(str(folder)).expanduser())
        self._instances = [files.read_instance(*paths, self._most) for paths in scenarios]
        rows = max(capacity, self._most)
        super().__init__(Spaces(Box(0, 1, (rows, len(COLUMNS))), Discrete(rows)), count)
        self._rows = self.timestep.observation.reshape(count, rows, len(COLUMNS))
        self._seeds = np.zeros(count, np.uint64)
        self._episodes = np.zeros(count, np.int64)
        self._passes: list[Pass] = []
        compile_kernels()

    def _instance(self, index: int) -> Instance:
        """An evaluation's episodes have consecutive seeds, so they go through a folder's instances in turn."""
        seed, episode = int(self._seeds[index]), int(self._episodes[index])
        random = np.random.default_rng([seed, episode])
        agents = int(random.integers(self._fewest, self._most + 1))
        if not self._instances:
            return draw_instance(self._size, self._density, agents, random)
        free, starts, goals = self._instances[(seed + episode) % len(self._instances)]
        return Instance(free, starts[:agents], goals[:agents])

    def _new_pass(self, index: int) -> Pass:
        return Pass(Problem(self._instance(index)))

    def reset(self, seeds: Sequence[int]) -> None:
        self._seeds[:] = seeds
        self._episodes[:] = 0
        self._passes = [self._new_pass(index) for index in range(self.count)]
        for index in range(self.count):
            self._write_timestep(index, 0)

    def step(self, action: Floats) -> None:
        for index, planning in enumerate(self._passes):
            if self.paused[index]:
                self.timestep.ended[index] = False
            elif planning.is_done:
                self._episodes[index] += 1
                self._passes[index] = self._new_pass(index)
                self._write_timestep(index, 0)
            else:
                self._write_timestep(index, planning.plan(int(action[index, 0])))

    def _write_timestep(self, index: int, newly_colliding: int) -> None:
        now = self.timestep
        planning = self._passes[index]
        planning.observe(self._rows[index])
        now.mask[index] = planning.is_done
        now.mask[index, : planning.board.agents] |= planning.unplanned
        now.first[index] = not planning.order
        now.last[index] = now.terminal[index] = now.ended[index] = planning.is_done
        now.reward[index] = -newly_colliding
        self.infos[index] = {}
        if planning.is_done:
            colliding = int(planning.colliding.sum())
            if not colliding:
                now.reward[index] += SOLVED_REWARD
            self.infos[index] = {"solved": not colliding, "colliding_agents": colliding}

    def state_dict(self) -> dict[str, Any]:
        orders = [np.array(planning.order, np.int64) for planning in self._passes]
        return {"seeds": self._seeds.copy(), "episodes": self._episodes.copy(), "orders": orders}

    def load_state_dict(self, state: dict[str, Any]) -> Literal["exact", "fresh"]:
        self._seeds[:], self._episodes[:] = state["seeds"], state["episodes"]
        self._passes = [self._new_pass(index) for index in range(self.count)]
        for planning, order in zip(self._passes, state["orders"], strict=True):
            for agent in order.tolist():
                planning.plan(agent)
        return "exact"

    def render(self) -> drawing.Picture:
        return drawing.draw_pass(self._passes[0])
