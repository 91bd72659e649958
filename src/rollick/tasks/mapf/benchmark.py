"""Solves many instances on workers, and summarises the results."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from rollick.extend import spread
from rollick.tasks.mapf.files import read_instance
from rollick.tasks.mapf.orders import Order
from rollick.tasks.mapf.solving import Settings, solve

Result = dict[str, Any]


def solve_all(
    scenarios: Sequence[tuple[Path, Path]],
    counts: Sequence[int],
    orders: Mapping[str, Order],
    settings: Settings,
    workers: int | Literal["auto"],
) -> Generator[Result, None, None]:
    """Every scenario with each count of agents in each order. A bad file is reported before any is solved."""
    for paths in scenarios:
        for agents in {min(counts), max(counts)}:
            read_instance(*paths, agents)

    def solve_one(job: tuple[int, str, tuple[Path, Path]]) -> Result:
        agents, name, (map_path, scenario) = job
        solution = solve(read_instance(map_path, scenario, agents), orders[name], settings)
        return {"scenario": str(scenario), "order": name, **solution.numbers()}

    jobs = [(agents, name, paths) for agents in counts for name in orders for paths in scenarios]
    yield from spread(solve_one, jobs, workers)


def tabulate(results: Iterable[Result]) -> list[Result]:
    """A row for each count and order. Paths that collide are too short to count towards makespan and cost."""
    groups = defaultdict(list)
    for result in results:
        groups[result["agents"], result["order"]].append(result)
    table = []
    for (agents, order), group in groups.items():
        solved = [result for result in group if result["solved"]]
        ratios = [result["sum_of_costs"] / result["lower_bound"] if result["lower_bound"] else 1.0 for result in solved]
        row = {"agents": agents, "order": order, "instances": len(group), "success_rate": len(solved) / len(group)}
        row |= {
            key: fmean(result[key] for result in group) for key in ("planned_without_collision", "colliding_agents")
        }
        row["makespan"] = fmean(result["makespan"] for result in solved) if solved else None
        row["cost_ratio"] = fmean(ratios) if solved else None
        row["sum_of_delays"] = fmean(result["sum_of_delays"] for result in solved) if solved else None
        times = [result["seconds"] for result in group]
        table.append(row | {"seconds": fmean(times), "seconds_max": max(times)})
    return table
