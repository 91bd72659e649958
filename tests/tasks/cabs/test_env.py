"""The env follows its rules, and drivers earn in it what the dynamic programming says."""

import numpy as np
import pytest
from scipy import stats

import rollick
from rollick import InputError
from rollick.collect.evaluation import Quota, play_episodes
from rollick.policies.simple import RandomPolicy, Scripted
from rollick.tasks.cabs import Cabs, Greedy, Optimal
from support.cab_benchmark import earnings, scores_of

RIDES = [(start, end) for start in range(5) for end in range(5) if start != end]


@pytest.fixture(scope="module")
def env():
    """One for all, since each compiles anew."""
    return Cabs(8, world_seed=10)


def play(env, policy, episodes, **options):
    return list(play_episodes(env, {"own": policy}, Quota(range(episodes)), 0, deterministic=True, **options))


@pytest.mark.learning
def test_every_step_follows_the_rules_and_the_month_ends_at_720_hours(env):
    steps, travel = [], env.world.travel_hours
    for episode in play(env, RandomPolicy(env.spaces), 8, on_step=steps.append):
        totals = dict.fromkeys(["rides", "hours", "paid_hours", "pickup_hours", "waiting_hours"], 0)
        for step in (step for step in steps if step.episode == episode.id):
            place, clock = step.observation["place"], 24 * step.observation["day"] + step.observation["hour"]
            empty, paid, waited, arrival = 0, 0, 1, place
            if step.action:
                pickup, arrival = RIDES[step.action - 1]
                empty = 0 if pickup == place else travel[place, pickup, clock]
                paid, waited = travel[pickup, arrival, (clock + empty) % 168], 0
            hours = empty + paid + waited
            for key, amount in zip(totals, (1 - waited, hours, paid, empty, waited), strict=True):
                totals[key] += amount
            day, hour = divmod((clock + hours) % 168, 24)
            assert step.next_observation == {"place": arrival, "hour": hour, "day": day}
            assert (step.reward, step.info["duration"]) == (9 * paid - 5 * hours, hours)
            assert (step.terminated, step.truncated) == (False, totals["hours"] >= 720)
        assert episode.info == totals | {"duration": hours} and totals["hours"] >= 720


@pytest.mark.learning
def test_requests_are_poisson_up_to_15_and_no_ride_is_favoured(env):
    env.paused[:], places, masks = False, [], []
    for first in range(0, 20_000, env.count):
        env.reset(range(first, first + env.count))
        places.append(env.timestep.observation[:, :5].argmax(axis=1))
        masks.append(env.timestep.mask.copy())
    places, masks = np.concatenate(places), np.concatenate(masks)
    assert masks[:, 0].all() and masks[:, 1:].sum(axis=1).max() == 15
    for place, mean in enumerate([2, 12, 4, 7, 8]):
        own = masks[places == place, 1:]
        expected = [*stats.poisson.pmf(range(15), mean), stats.poisson.sf(14, mean)]
        np.testing.assert_allclose(np.bincount(own.sum(axis=1), minlength=16) / len(own), expected, atol=0.03)
        np.testing.assert_allclose(own.mean(axis=0), own.mean(), atol=0.035)


@pytest.mark.learning
@pytest.mark.parametrize("driver", [Greedy, Optimal])
def test_a_driver_earns_what_is_planned(env, driver):
    policy = Scripted(driver, "--policy", env.spaces)
    policy.resets_each_episode = True
    rewards = [episode.reward for episode in play(env, policy, 50, at_once=1)]
    planned = earnings(env.world, env.world.reward if driver is Greedy else None)
    assert abs(np.mean(rewards) - planned) < 4 * stats.sem(rewards) < 0.05 * planned


@pytest.mark.learning
def test_one_optimal_driver_refuses_a_second_month_in_which_it_would_only_be_greedy(env):
    with pytest.raises(InputError, match="Give the class"):
        play(env, Scripted(Optimal(), "--policy", env.spaces), 2, at_once=1)


@pytest.mark.learning
def test_the_picture_shows_the_present_state(env):
    pictures = []
    play(env, RandomPolicy(env.spaces), 1, on_tick=lambda _: len(pictures) < 4 and pictures.append(env.render()))
    assert pictures[0].shape == (480, 800, 3) and len({picture.tobytes() for picture in pictures}) == 4


@pytest.mark.learning
@pytest.mark.slow
def test_the_preset_soon_beats_the_greedy_driver(env):
    settings = {"env.kwargs.world_seed": 10, "stop.steps": 200_000, "threads": 1}
    policy = rollick.load(rollick.train("rollick/Cabs-v0", settings, quiet=True))
    scores = scores_of(policy, env.world)
    rewards, exact = [episode.reward for episode in play(env, policy, 64)], earnings(env.world, scores)
    assert abs(np.mean(rewards) - exact) < 4 * stats.sem(rewards)
    assert exact > 1.1 * earnings(env.world, env.world.reward)


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        *(({"world_seed": seed}, "must be a whole number") for seed in (-1, 2**32, 1.5, "one", True)),
        ({"travel_times": 3}, "must be the path"),
        ({"travel_times": "absent.csv"}, "absent.csv cannot be read: there is no such file"),
        ({"travel_times": "times.csv", "world_seed": 0}, "Keep one"),
    ],
    ids=str,
)
def test_bad_kwargs_are_refused(kwargs, message):
    with pytest.raises(InputError, match=message):
        rollick.train("rollick/Cabs-v0", {"env.kwargs": kwargs}, quiet=True)
