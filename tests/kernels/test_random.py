from collections import Counter

import numba
import numpy as np
import pytest
from scipy import stats

from rollick.kernels.random import make_streams, normal, shuffle, uniform


@numba.njit
def draw(streams, stream, count, gaussian):
    values = np.empty(count)
    for index in range(count):
        values[index] = normal(streams, stream) if gaussian else uniform(streams, stream)
    return values


@pytest.mark.parametrize(("gaussian", "distribution"), [(False, "uniform"), (True, "norm")])
def test_draws_follow_their_distribution(gaussian, distribution):
    values = draw(make_streams([0], "test"), 0, 200_000, gaussian)
    assert stats.kstest(values, distribution).pvalue > 0.001
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.01


def test_neighbouring_seeds_and_other_purposes_are_independent():
    streams = np.concatenate([make_streams(range(4), "one"), make_streams(range(4), "other")])
    correlations = np.corrcoef([draw(streams, stream, 100_000, False) for stream in range(8)])
    assert np.abs(correlations - np.eye(8)).max() < 0.015


def test_a_copy_of_the_counter_continues_the_stream():
    streams = make_streams([5], "test")
    earlier, saved = draw(streams, 0, 10, True), streams.copy()
    later = draw(streams, 0, 10, True)
    assert later.tolist() == draw(saved, 0, 10, True).tolist() != earlier.tolist()


def test_shuffle_gives_every_order_equally_often():
    streams, orders = make_streams([0], "test"), Counter()
    for _ in range(24_000):
        shuffle(values := np.arange(4), streams, 0)
        orders[tuple(values.tolist())] += 1
    assert len(orders) == 24
    assert stats.chisquare(list(orders.values())).pvalue > 0.001
