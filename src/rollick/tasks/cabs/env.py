"""The compiled env of the cab task."""

import os
from typing import Any

import numba
import numpy as np
from gymnasium.spaces import Dict, Discrete
from numpy.typing import NDArray

from rollick import InputError
from rollick.extend import NumbaEnv, Spaces, uniform
from rollick.tasks.cabs.picture import Scene, draw
from rollick.tasks.cabs.travel_times import read_travel_times
from rollick.tasks.cabs.world import DAY_HOURS, DAYS, MONTH_HOURS, PLACES, WAIT, WEEK_HOURS, Doubles, World

_RIDES = PLACES * (PLACES - 1)
# The state. From _REQUESTS on it has a flag for each ride.
_PLACE, _CLOCK, _HOURS, _EARNED, _TAKEN, _PAID_HOURS, _WAITING_HOURS, _CAME_FROM, _CAME_BY, _REQUESTS = range(10)


def make_world(world_seed: object, travel_times: object, encoding: str | None = None) -> World:
    if travel_times is not None:
        if world_seed is not None:
            raise InputError("env.kwargs.world_seed and env.kwargs.travel_times both give the travel times. Keep one.")
        if not isinstance(travel_times, str | os.PathLike):
            raise InputError(f"env.kwargs.travel_times is {travel_times!r:.60}; it must be the path of a CSV file.")
        return World(read_travel_times(travel_times, encoding))
    seed = 0 if world_seed is None else world_seed
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
        raise InputError(f"env.kwargs.world_seed is {seed!r:.60}; it must be a whole number from 0 to {2**32 - 1:,}.")
    return World.from_seed(int(seed))


class Cabs(NumbaEnv):
    """The month's end is a time limit, since the observation does not show how near it is."""

    file_kwargs = ("travel_times",)
    metadata = {"render_fps": 2}  # noqa: RUF012

    def __init__(
        self,
        count: int,
        world_seed: int | None = None,
        travel_times: str | os.PathLike[str] | None = None,
        encoding: str | None = None,
    ) -> None:
        self.world = world = make_world(world_seed, travel_times, encoding)
        outcomes = np.stack([world.reward, world.duration, world.paid_hours, world.next_place], axis=3).astype(np.int8)
        at_most = world.request_chances.cumsum(axis=1)[:, :-1].copy()

        def start(state: Any, random: Any) -> None:
            state[_PLACE] = state[_CAME_FROM] = int(uniform(random) * PLACES)
            state[_CLOCK] = int(uniform(random) * WEEK_HOURS)
            _draw_requests(state, at_most, random)

        def advance(state: Any, action: Any, random: Any) -> tuple[float, bool, float]:
            choice = int(action[0])
            if choice != WAIT and not state[_REQUESTS + choice - 1]:
                raise ValueError("The cab was sent on a ride that nobody has requested.")
            outcome = outcomes[int(state[_PLACE]), int(state[_CLOCK]), choice]
            reward, duration = float(outcome[0]), float(outcome[1])
            state[_CAME_FROM] = state[_PLACE]
            state[_CAME_BY] = choice
            state[_PLACE] = outcome[3]
            state[_CLOCK] = int(state[_CLOCK] + duration) % WEEK_HOURS
            state[_HOURS] += duration
            state[_EARNED] += reward
            state[_PAID_HOURS] += outcome[2]
            state[_WAITING_HOURS if choice == WAIT else _TAKEN] += 1
            _draw_requests(state, at_most, random)
            return reward, False, duration

        parts = [("place", Discrete(PLACES)), ("hour", Discrete(DAY_HOURS)), ("day", Discrete(len(DAYS)))]
        super().__init__(
            Spaces(Dict(parts), Discrete(1 + _RIDES)),
            count,
            state_size=_REQUESTS + _RIDES,
            start=start,
            advance=advance,
            observe=_observe,
            mask=_mask,
            truncated=lambda state: state[_HOURS] >= MONTH_HOURS,
            final_info=_summary,
        )

    def render(self) -> NDArray[np.uint8]:
        state = self.states[0].astype(int).tolist()
        offers = [1 + ride for ride in range(_RIDES) if state[_REQUESTS + ride]]
        numbers = (state[index] for index in (_PLACE, _CLOCK, _HOURS, _EARNED, _CAME_FROM, _CAME_BY))
        return draw(self.world, Scene(offers, *numbers))


@numba.njit  # type: ignore[untyped-decorator]
def _draw_requests(state: Any, at_most: Any, random: Any) -> None:
    """`at_most[place, count]` is the chance of no more requests than that. Every set of one size is as likely."""
    chance = uniform(random)
    wanted = 0
    for count in range(at_most.shape[1]):
        wanted += chance >= at_most[int(state[_PLACE]), count]
    for ride in range(_RIDES):
        is_requested = uniform(random) * (_RIDES - ride) < wanted
        state[_REQUESTS + ride] = is_requested
        wanted -= is_requested


def _observe(state: Any, observation: Any) -> None:
    clock = int(state[_CLOCK])
    observation[int(state[_PLACE])] = 1
    observation[PLACES + clock % DAY_HOURS] = 1
    observation[PLACES + DAY_HOURS + clock // DAY_HOURS] = 1


def _mask(state: Any, allowed: Any) -> None:
    for ride in range(_RIDES):
        allowed[1 + ride] = state[_REQUESTS + ride] != 0


def _summary(state: Doubles) -> dict[str, int]:
    hours, rides, paid, waiting = (int(state[index]) for index in (_HOURS, _TAKEN, _PAID_HOURS, _WAITING_HOURS))
    shares = {"paid_hours": paid, "pickup_hours": hours - paid - waiting, "waiting_hours": waiting}
    return {"rides": rides, "hours": hours, **shares}
