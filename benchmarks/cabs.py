"""Exact expected earnings in rollick/Cabs-v0: of the baselines in seeded worlds, and of runs in their own.

python benchmarks/cabs.py 0 1 2 runs/cabs-0
"""

import sys

import numpy as np

import rollick
from rollick.tasks.cabs.env import make_world
from rollick.tasks.cabs.planning import Plan
from rollick.tasks.cabs.world import DAY_HOURS, WAIT, World


def earnings(world, scores=None):
    """Of a whole episode, which starts at any place and hour. Without scores, the driver is the optimal one."""
    return float(Plan(world, scores).values[-1].mean())


def discounted_scores(world, discount):
    """The action values at which Q-learning with this discount [place, clock, action] would settle."""
    expected_best, values = Plan(world, hours=0).expected_best, np.zeros(world.reward.shape[:2])
    while True:
        scores = world.reward + discount * values[world.next_place, world.next_clock]
        values, before = expected_best(scores), values
        if np.abs(values - before).max() < 1e-6:
            return scores


def scores_of(policy, world):
    """A policy's ranking of the actions, found by taking its favourite away until it waits."""
    place, clock = np.indices(world.reward.shape[:2]).reshape(2, -1)
    observation = {"place": place, "hour": clock % DAY_HOURS, "day": clock // DAY_HOURS}
    scores = np.zeros((len(place), world.reward.shape[2]))
    for rank in range(len(world.rides), 0, -1):
        action, _ = policy.predict(observation, action_masks=scores == 0)
        scores[np.arange(len(place)), action] = np.where(action == WAIT, 0, rank)
    return scores.reshape(world.reward.shape)


def show(title, world, drivers):
    optimum = earnings(world)
    print(f"{title}: the optimum is {optimum:.1f}")
    for name, scores in drivers.items():
        earned = earnings(world, scores)
        print(f"  {name:<28} {earned:8.1f} {earned / optimum:7.1%}")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        if name.isdigit():
            world = World.from_seed(int(name))
            drivers = {"greedy": world.reward, "highest fare, costs ignored": world.paid_hours}
            for gamma in (0.9, 0.95, 0.99):
                drivers[f"gamma {gamma} an hour"] = discounted_scores(world, gamma**world.duration)
                drivers[f"gamma {gamma} a decision"] = discounted_scores(world, gamma)
            show(f"World {name}", world, drivers)
        else:
            policy = rollick.load(name)
            world = make_world(*map(policy.origin.env["kwargs"].get, ("world_seed", "travel_times")))
            show(name, world, {"greedy": world.reward, "the run": scores_of(policy, world)})
