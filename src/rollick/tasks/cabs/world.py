"""The rules of the cab task, as tables. A clock is an hour of the week: 24 * day + hour."""

import itertools
import math
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Doubles = NDArray[np.float64]

REQUEST_MEANS = (2, 12, 4, 7, 8)
MOST_REQUESTS = 15
PLACES = len(REQUEST_MEANS)
LONGEST_HOURS = 11
DAY_HOURS, MONTH_HOURS = 24, 720
DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
WEEK_HOURS = len(DAYS) * DAY_HOURS
HOURLY_FARE, HOURLY_COST = 9, 5
WAIT = 0


class World:
    """`travel_hours[from, to, clock]` is how long a drive takes that starts then.

    Action 0 waits for an hour, and action 1 + r takes `rides[r]`. The outcomes are tables [place, clock, action].
    """

    def __init__(
        self, travel_hours: Integers, request_means: Sequence[float] = REQUEST_MEANS, most_requests: int = MOST_REQUESTS
    ) -> None:
        self.travel_hours = travel_hours
        places, _, period = travel_hours.shape
        self.rides = list(itertools.permutations(range(places), 2))
        self.request_chances = np.array([_capped_poisson(mean, most_requests) for mean in request_means])
        """[place, count]. Which rides they are is uniform, with none twice."""

        place, clock = np.arange(places)[:, None, None], np.arange(period)[:, None]
        pickup, drop_off = np.transpose(self.rides)
        empty = np.where(place == pickup, 0, travel_hours[place, pickup, clock])
        paid = travel_hours[pickup, drop_off, (clock + empty) % period]
        self.paid_hours: Integers = np.insert(paid, WAIT, 0, axis=2)
        self.duration: Integers = np.insert(empty + paid, WAIT, 1, axis=2)
        self.reward: Integers = HOURLY_FARE * self.paid_hours - HOURLY_COST * self.duration
        self.next_place: Integers = np.insert(np.broadcast_to(drop_off, paid.shape), WAIT, place[..., 0], axis=2)
        self.next_clock: Integers = (clock + self.duration) % period

    @classmethod
    def from_seed(cls, seed: int) -> Self:
        # Unlike NumPy's newer generators, RandomState gives the same numbers in every release.
        shape = PLACES, PLACES, WEEK_HOURS
        return cls(np.random.RandomState(seed).randint(1, LONGEST_HOURS + 1, shape, np.int64))


def _capped_poisson(mean: float, most: int) -> list[float]:
    below = [math.exp(-mean) * mean**count / math.factorial(count) for count in range(most)]
    return [*below, 1 - math.fsum(below)]
