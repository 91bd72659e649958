"""The share of a folder's instances that one pass solves, in each order and for each number of agents.

    python benchmarks/mapf_orders.py FOLDER --agents 100 150 200 [--policy RUN ...] [--order NAME ...]

It gives the success rates of `rollick mapf bench --one-pass --order all` several times as fast, since it gives up
on a pass as soon as a collision is certain.
"""

import argparse
import copy
import json
from pathlib import Path

import numpy as np

from rollick.extend import spread
from rollick.tasks.mapf import files, orders
from rollick.tasks.mapf.instance import Problem
from rollick.tasks.mapf.one_pass import Pass
from rollick.tasks.mapf.validation import colliding_agents


def is_solved(planning, order):
    random = np.random.default_rng(0)
    while not planning.is_done:
        planning.plan(order(planning, random))
        if planning.board.table.collisions.any():  # more planned paths can only add to a draft's collisions
            return False
    return not colliding_agents(planning.problem.instance, planning.problem.places_of(planning.board.paths())).any()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--agents", type=int, nargs="+", required=True)
    parser.add_argument("--order", nargs="*", default=orders.NAMES)
    parser.add_argument("--policy", nargs="+", default=[])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--save", type=Path, help="a JSON file for each instance's outcome")
    given = parser.parse_args()
    chosen = {name: orders.named(name) for name in given.order} | {run: orders.of_run(run) for run in given.policy}
    scenarios = files.find_scenarios(given.folder)

    def try_all(job):
        planning = Pass(Problem(files.read_instance(*job)))
        return [is_solved(copy.deepcopy(planning), order) for order in chosen.values()]

    jobs = [(*paths, agents) for agents in given.agents for paths in scenarios]
    solved = np.reshape(list(spread(try_all, jobs, given.workers)), (len(given.agents), len(scenarios), -1))
    by_order = dict(zip(chosen, solved.transpose(2, 0, 1), strict=True))
    if given.save:
        given.save.write_text(json.dumps({name: own.tolist() for name, own in by_order.items()}))
    print(f"{f'% solved of {len(scenarios)}':<32}" + "".join(f"{agents:>6}" for agents in given.agents))
    for name, own in sorted(by_order.items(), key=lambda item: -item[1].mean()):
        print(f"{name:<32}" + "".join(f"{share:>6.0f}" for share in 100 * own.mean(1)))


if __name__ == "__main__":
    main()
