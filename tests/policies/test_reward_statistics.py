import numpy as np
import pytest

from rollick.policies.reward_statistics import RewardStatistics


def having_seen(ordinary, steps, rare=0.0, times=0, at_ends=False):
    """Episodes of 100 steps, with `rare` so many times among the `ordinary` rewards."""
    rewards, is_last = np.full(steps, ordinary, np.float32), np.arange(steps) % 100 == 99
    rewards[np.flatnonzero(is_last == at_ends)[:times]] = rare
    statistics = RewardStatistics()
    statistics.update(rewards, is_last)
    return statistics


@pytest.mark.parametrize(
    ("seen", "counted"),
    [
        ((1.5, 1000, -60, 1), -60),
        ((1.5, 20_000, -999, 3), -64),
        ((1.5, 20_000, -999, 3, True), -999),
        ((1.5, 100_000, -999, 20), -999),
        ((1.5, 1000, -1e9, 1), -2),
        ((1.5, 100_000, -9999, 100), -2),
        ((1.5, 100_000, -1e9, 600), -1e9),
        ((1.5, 100_000, 1e9, 10, True), 1e9),
        ((1e-4, 100_000, 1000, 20), 1000),
        ((0.0, 100_000, 1e9, 20), 1e9),
        ((0.0, 1000, 1e9, 1), 1),
    ],
    ids=str,
)
def test_a_large_reward_counts_in_full_once_it_has_recurred_and_a_glitch_does_not(seen, counted):
    limited = having_seen(*seen).limit(np.float32([seen[0], seen[2]]))
    assert limited.tolist() == pytest.approx([seen[0], counted])


def test_a_reward_that_has_counted_in_full_still_does_when_it_becomes_rare():
    statistics = having_seen(1.0, 1000, -1e9, 10, at_ends=True)
    rewards = np.append(np.ones(1_000_000, np.float32), np.float32([-1e9, 1e30]))
    statistics.update(rewards, np.arange(len(rewards)) % 100 == 0)
    assert statistics.limit(np.float32([-1e9])) == -1e9


def test_a_glitch_does_not_set_the_typical_size():
    assert having_seen(1.5, 1000, 1e9, 5).typical() == having_seen(1.5, 1000).typical() == 2


@pytest.mark.parametrize(("factor", "fits"), [(1, True), (0.3, True), (0, True), (1e-3, False), (1e3, False)])
def test_rewards_on_another_scale_are_told_from_those_of_better_play(factor, fits):
    rewards, is_last = np.random.default_rng(0).normal(size=1000).astype(np.float32), np.zeros(1000, bool)
    statistics = RewardStatistics()
    statistics.update(rewards, is_last)
    assert statistics.fits(factor * rewards, is_last) == fits
