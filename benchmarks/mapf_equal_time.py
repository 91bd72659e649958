"""What the order adds to the whole solver: the sum of delays when solving and improving take the same time in all.

    python benchmarks/mapf_equal_time.py FOLDER --agents 250 350 --seconds 5 --order learned longest-first none

`none` starts from the complete search's solution. Each instance has one core.
"""

import argparse
import math
import time
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import stats

from rollick.extend import spread
from rollick.tasks.mapf import files, orders, solving
from rollick.tasks.mapf.improve import improve


def delays_after(instance, name, seconds):
    """A quarter of the time is ordered planning's, as with --seconds, and what is left of it all is for improving."""

    def improve_for_the_rest(problem, paths, _, *others):
        return improve(problem, paths, max(deadline - time.perf_counter(), 1e-9), *others)

    order = orders.named("scenario" if name == "none" else name)
    solving.compile_kernels(completes=True, improves=True)
    most_ordered = 0 if name == "none" else math.inf
    with mock.patch.multiple(solving, improve=improve_for_the_rest, MOST_ORDERED_AGENTS=most_ordered):
        deadline = time.perf_counter() + seconds
        solution = solving.solve(instance, order, solving.Settings(seconds, improve_seconds=seconds))
    return [solution.numbers()["sum_of_delays"] if solution.found_by else math.nan, solution.found_by == "ordered"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--match", default="*")
    parser.add_argument("--agents", type=int, nargs="+", required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--order", nargs="+", default=[*orders.NAMES, "none"], help="the first is the baseline")
    given = parser.parse_args()
    scenarios = files.find_scenarios(given.folder, given.match)

    def try_all(job):
        return [delays_after(files.read_instance(*job), name, given.seconds) for name in given.order]

    for agents in given.agents:
        delays, is_ordered = np.array(list(spread(try_all, [(*paths, agents) for paths in scenarios]))).T
        print(f"{agents} agents: mean delays, the difference to {given.order[0]} (paired 95%), solved in order")
        for place in np.argsort(delays.mean(1)):
            difference = delays[place] - delays[0]
            margin = stats.sem(difference) * stats.t.ppf(0.975, len(scenarios) - 1)
            figures = f"{delays[place].mean():7,.0f} {difference.mean():+7,.0f} ± {margin:<5,.0f}"
            print(f"{given.order[place]:<28}{figures} {is_ordered[place].sum():.0f} of {len(scenarios)}", flush=True)


if __name__ == "__main__":
    main()
