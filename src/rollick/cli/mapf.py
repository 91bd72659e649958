"""rollick mapf"""

import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from rollick.base.errors import InputError, count_of
from rollick.base.machine import IS_POSIX, usable_cores
from rollick.cli.output import Json, show, with_json
from rollick.workflows.console import duration, notices, say, short_path

if TYPE_CHECKING:
    from rollick.tasks.mapf.solving import Settings

mapf = App(name="mapf", help="Find paths for many robots on a grid, planned in a learned order.", version_flags=())

_Several = Parameter(consume_multiple=True)
_DEFAULT_SECONDS = 10.0
_PROGRESS_EVERY_SECONDS = 10.0
_COLUMNS = {
    "agents": ("agents", "{}"),
    "order": ("order", "{}"),
    "success_rate": ("solved", "{:.0%}"),
    "planned_without_collision": ("planned clean", "{:.1f}"),
    "colliding_agents": ("colliding", "{:.1f}"),
    "makespan": ("makespan", "{:.1f}"),
    "cost_ratio": ("cost/bound", "{:.3f}"),
    "sum_of_delays": ("delays", "{:,.0f}"),
    "seconds": ("seconds", "{:.2f}"),
    "seconds_max": ("slowest", "{:.2f}"),
}


@contextmanager
def _interruptible() -> Iterator[None]:
    from rollick.training.interrupts import Interrupts

    with Interrupts(), notices(quiet=False):
        yield


def _settings(seconds: float | None, improve: float, one_pass: bool, seed: int) -> "Settings":
    from rollick.tasks.mapf.solving import Settings

    if seed < 0:
        raise InputError(f"--seed must not be negative, but is {seed}.")
    if one_pass and (seconds is not None or improve):
        flag = "--improve" if improve else "--seconds"
        raise InputError(f"--one-pass replans nothing, so it takes no {flag}. Give one of them.")
    if not 0 <= improve < math.inf:
        raise InputError(f"--improve takes a number of seconds from 0, not {improve:g}.")
    if seconds is not None and not seconds > 0:
        raise InputError(f"--seconds must be above 0, not {seconds:g}.")
    return Settings(None if one_pass else seconds or _DEFAULT_SECONDS, improve, seed, usable_cores())


@mapf.command(sort_key=0)
@_interruptible()
@with_json
def solve(
    map: Path,
    scen: Path,
    /,
    *,
    agents: int,
    policy: str | None = None,
    order: str | None = None,
    seconds: float | None = None,
    improve: float = 0,
    one_pass: bool = False,
    seed: int = 0,
    video: str | None = None,
    json: Json = False,
) -> Any:
    """Solve one instance, as in: rollick mapf solve maze.map maze.scen --agents 100

    Args:
        map: A MovingAI .map file.
        scen: A MovingAI .scen file.
        agents: How many of its rows to take, from the first.
        policy: A run of rollick/MapfOrder-v0, in place of the policy that comes with Rollick.
        order: A fixed rule instead: scenario, random, longest-first, most-FEATURE or least-FEATURE.
        seconds: How long to look for a solution at most. The default is 10.
        improve: Then shorten the solution for so many seconds, on every core. Ctrl-C keeps the best so far.
        one_pass: Plan each agent once, and replan none.
        seed: For the random order, and for replanning.
        video: Write an animation to this .gif or .mp4 file.
    """
    from rollick.cli.mapf_progress import watching
    from rollick.tasks.mapf import drawing, files, orders, solving
    from rollick.workflows.evaluate.video import Video

    settings = _settings(seconds, improve, one_pass, seed)
    if policy is not None and order is not None:
        raise InputError("--policy and --order each choose the order. Give one of them.")
    if video is not None and not video.lower().endswith((".gif", ".mp4")):
        raise InputError(f"--video: end the name {video} in .gif or .mp4.")
    animation = None if video is None else Video(video)
    name = orders.LEARNED if order is None else order
    chosen = orders.named(name) if policy is None else orders.of_run(policy)
    instance = files.read_instance(map, scen, agents)
    with watching(improve) as watch:
        solution = solving.solve(instance, chosen, settings, watch)
    if not json:
        show(_describe(solution.numbers()))
    if animation:
        with animation:
            for picture in drawing.animate(instance, solution.paths):
                animation.add(0, picture, drawing.FRAMES_PER_SECOND)
        say(f"The animation is in {video}")
    return solution.numbers() | {"paths": [path.tolist() for path in solution.paths]} if json else None


def _describe(result: dict[str, Any]) -> str:
    agents = count_of(result["agents"], "agent")
    took = duration(result["seconds"])
    if result["unsolvable"]:
        return f"No solution exists for {agents}. A complete search showed that in {took}."
    if result["solved"]:
        costs = f"sum of costs {result['sum_of_costs']:,} (the lower bound is {result['lower_bound']:,})"
        lines = [f"Solved for {agents} in {took}: makespan {result['makespan']:,}, {costs}."]
    else:
        lines = [f"Not solved in {took}: {result['colliding_agents']:,} of {agents} collide."]
    if result["found_by"] == "complete":
        lines.append("The complete search found it.")
    elif result["planned_without_collision"]:
        repairs = f", and {count_of(result['repairs'], 'round')} of replanning followed" if result["repairs"] else ""
        lines.append(f"The first pass planned {result['planned_without_collision']:,} without a collision{repairs}.")
    if result["improvement_rounds"]:
        rounds = count_of(result["improvement_rounds"], "round")
        lines.append(f"The sum of costs was {result['first_sum_of_costs']:,} before {rounds} of improvement.")
    return "\n".join([*lines, "--json has the paths."] if result["solved"] else lines)


@mapf.command(sort_key=1)
@_interruptible()
@with_json
def bench(
    folder: Path,
    /,
    *,
    agents: Annotated[list[int], _Several],
    policy: Annotated[list[str] | None, _Several] = None,
    order: Annotated[list[str] | None, _Several] = None,
    seconds: float | None = None,
    improve: float = 0,
    one_pass: bool = False,
    seed: int = 0,
    match: str = "*",
    workers: int | Literal["auto"] = "auto",
    json: Json = False,
) -> Any:
    """Solve every scenario in a folder, as in: rollick mapf bench maps --agents 100 200 --order learned random

    Args:
        folder: It holds .scen files, at any depth. Their maps are beside them, or in a folder beside theirs.
        agents: One or more numbers of agents.
        policy: Runs of rollick/MapfOrder-v0.
        order: Any of learned (the default), scenario, random, longest-first, most-FEATURE and least-FEATURE; or all.
        seconds: How long to look for each instance's solution at most. The default is 10.
        improve: Then shorten each solution for so many seconds. The workers share the cores.
        one_pass: Plan each agent once, and replan none.
        seed: For the random order, and for replanning.
        match: Take only the scenarios with such a name, as in 'random-32-32-20-random-*'.
        workers: How many processes share the instances. auto is one for each core, and 0 is none.
    """
    from rollick.tasks.mapf import benchmark, files, orders

    settings = _settings(seconds, improve, one_pass, seed)
    names = order or ([] if policy else [orders.LEARNED])
    chosen = {name: orders.named(name) for given in names for name in (orders.NAMES if given == "all" else [given])}
    chosen |= {run: orders.of_run(run) for run in policy or ()}
    scenarios = files.find_scenarios(folder, match)
    counts = list(dict.fromkeys(agents))
    total = len(scenarios) * len(counts) * len(chosen)
    processes = (settings.threads if IS_POSIX else 1) if workers == "auto" else workers
    settings = settings._replace(threads=max(settings.threads // max(min(processes, total), 1), 1))
    results = []
    shown_at = time.monotonic()
    with closing(benchmark.solve_all(scenarios, counts, chosen, settings, workers)) as solved:
        for result in solved:
            results.append(result)
            if time.monotonic() > shown_at + _PROGRESS_EVERY_SECONDS:
                say(f"{len(results):,} of {total:,} done")
                shown_at = time.monotonic()
    table = benchmark.tabulate(results)
    if not json:
        show(f"Means over {count_of(len(scenarios), 'instance')}; makespan, cost and delays are of the solved ones.")
        show(_aligned(table))
    return {"table": table, "results": results}


def _aligned(table: list[dict[str, Any]]) -> str:
    columns = []
    for key, (title, form) in _COLUMNS.items():
        cells = [title, *("-" if row[key] is None else form.format(row[key]) for row in table)]
        width = max(map(len, cells))
        columns.append([cell.ljust(width) if key == "order" else cell.rjust(width) for cell in cells])
    return "\n".join("  ".join(line) for line in zip(*columns, strict=True))


@mapf.command(sort_key=2)
@_interruptible()
@with_json
def generate(
    folder: Path, /, *, size: int = 32, density: float = 0.2, count: int = 100, seed: int = 0, json: Json = False
) -> Any:
    """Write random maps with a scenario each, as in: rollick mapf generate maps --size 32 --count 100

    Args:
        folder: Where to write them. No file is replaced.
        size: The cells along each side.
        density: The share of cells that are walls, up to 0.5. The others are always connected.
        count: How many maps.
        seed: Chooses the maps.
    """
    from rollick.tasks.mapf.generate import generate

    scenarios = generate(folder, size, density, count, seed)
    say(f"Wrote {count_of(len(scenarios), 'map')} with scenarios to {short_path(folder)}")
    return {"scenarios": [str(path.absolute()) for path in scenarios]}
