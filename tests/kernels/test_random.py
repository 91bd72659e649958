from collections import Counter

import numba
import numpy as np
import pytest
from scipy import stats

from rollick.kernels.random import Shuffler, make_streams, normal, uniform
from rollick.kernels.thread_pool import ThreadPool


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
    shuffler, orders = Shuffler(0, "test"), Counter()
    for _ in range(6000):
        [values] = shuffler.shuffles(np.arange(4), 1)
        orders[tuple(values.tolist())] += 1
    assert len(orders) == 24
    assert stats.chisquare(list(orders.values())).pvalue > 0.001


def test_threads_prepare_the_same_shuffles_and_those_not_taken_draw_nothing():
    one, three = Shuffler(0, "test"), Shuffler(0, "test", ThreadPool(3))
    for shuffler in (one, three):
        next(shuffler.shuffles(np.arange(50), 5))
    np.testing.assert_array_equal(*(list(shuffler.shuffles(np.arange(9000), 7)) for shuffler in (one, three)))
