"""The dynamic programming, beside a version that goes through every set of requests."""

import functools
import itertools
import math

import numpy as np
import pytest
from scipy import stats

from rollick.tasks.cabs.planning import Plan
from rollick.tasks.cabs.world import World
from support.cab_benchmark import earnings

MEANS, MOST, PERIOD, HOURS = (0.5, 4, 2), 5, 4, 9
RIDES = [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)]


def naive_values(travel, scores):
    def worth(left, place, clock, action):
        if action == 0:
            return -5 + value(left - 1, place, (clock + 1) % PERIOD)
        pickup, drop_off = RIDES[action - 1]
        empty = 0 if pickup == place else travel[place, pickup, clock]
        paid = travel[pickup, drop_off, (clock + empty) % PERIOD]
        return 9 * paid - 5 * (empty + paid) + value(left - empty - paid, drop_off, (clock + empty + paid) % PERIOD)

    @functools.cache
    def value(left, place, clock):
        if left <= 0:
            return 0.0
        worths, total = [worth(left, place, clock, action) for action in range(7)], 0.0
        preference = worths if scores is None else scores[place, clock]
        for count, chance in enumerate(chances[place]):
            for requests in itertools.combinations(range(1, 7), count):
                total += chance / math.comb(6, count) * worths[max((0, *requests), key=preference.__getitem__)]
        return total

    chances = [[*stats.poisson.pmf(range(MOST), mean), stats.poisson.sf(MOST - 1, mean)] for mean in MEANS]
    return np.reshape([value(*where) for where in np.ndindex(HOURS + 1, 3, PERIOD)], (HOURS + 1, 3, PERIOD))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_optimal", [True, False])
def test_values_equal_those_of_a_sum_over_every_set_of_requests(seed, is_optimal):
    random = np.random.default_rng(seed)
    travel = random.integers(1, 5, (3, 3, PERIOD))
    scores = None if is_optimal else random.integers(0, 4, (3, PERIOD, 7))  # with many ties
    plan = Plan(World(travel, MEANS, MOST), scores, HOURS)
    np.testing.assert_allclose(plan.values, naive_values(travel, scores), atol=1e-10)


@pytest.mark.learning
def test_a_world_seed_means_the_same_in_every_release():
    travel = World.from_seed(0).travel_hours
    assert (travel.min(), travel.max(), travel[0, 0, :5].tolist()) == (1, 11, [6, 1, 4, 4, 8])
    assert earnings(World.from_seed(10)) == pytest.approx(2598.4, abs=0.05)
