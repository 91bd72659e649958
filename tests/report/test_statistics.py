"""The report's statistics agree with SciPy's."""

import numpy as np
import pytest
from scipy import stats

from rollick.workflows.reporting.statistics import interquartile_mean, probability_of_improvement

OURS = [312.0, 455.5, 500.0, 500.0, 128.25, 390.0, 476.0, 233.0, 500.0, 301.5, 12.0, 444.0, 367.0]
THEIRS = [500.0, 210.0, 312.0, 95.5, 388.0, 154.0, 402.0, 260.0, 180.0, 333.0]


def scipy_interval(samples, statistic):
    options = {"method": "percentile", "n_resamples": 20_000, "rng": np.random.default_rng(1)}
    return list(stats.bootstrap(samples, statistic, **options).confidence_interval)


def chance(ours, theirs, axis=-1):
    wins = stats.mannwhitneyu(ours, theirs, axis=axis, method="asymptotic").statistic
    return wins / (np.shape(ours)[axis] * np.shape(theirs)[axis])


@pytest.mark.parametrize("count", range(1, len(OURS) + 1))
def test_the_values_are_the_trimmed_mean_and_mann_whitneys_share(count):
    assert interquartile_mean(OURS[:count]).value == pytest.approx(stats.trim_mean(OURS[:count], 0.25), rel=1e-12)
    assert probability_of_improvement(OURS[:count], THEIRS).value == pytest.approx(chance(OURS[:count], THEIRS))


def test_the_intervals_are_scipys_within_the_noise_of_resampling():
    expected = scipy_interval([OURS], lambda scores, axis: stats.trim_mean(scores, 0.25, axis))
    assert interquartile_mean(OURS).ci95 == pytest.approx(expected, abs=6)  # a 90% interval is about 17 away
    expected = scipy_interval([OURS, THEIRS], chance)
    assert probability_of_improvement(OURS, THEIRS).ci95 == pytest.approx(expected, abs=0.015)


def test_one_run_gives_no_interval_and_the_order_of_runs_changes_nothing():
    assert interquartile_mean([3.0]) == (3.0, None)
    assert probability_of_improvement([3.0], [1.0, 3.0]) == (0.75, None)
    assert interquartile_mean(OURS) == interquartile_mean(OURS[::-1])
    assert probability_of_improvement(OURS, THEIRS) == probability_of_improvement(OURS[::-1], THEIRS[::-1])
