"""The report's statistics agree with SciPy's."""

import numpy as np
import pytest
from scipy import stats

from rollick.workflows.report.statistics import interquartile_mean, probability_of_improvement

OURS = [312.0, 455.5, 500.0, 500.0, 128.25, 390.0, 476.0, 233.0, 500.0, 301.5, 12.0, 444.0, 367.0]
THEIRS = [500.0, 210.0, 312.0, 95.5, 388.0, 154.0, 402.0, 260.0, 180.0, 333.0]


def chance(ours, theirs):
    return stats.mannwhitneyu(ours, theirs, method="asymptotic").statistic / (len(ours) * len(theirs))


@pytest.mark.parametrize("count", [1, 3, 4, 7, 8, 13])
def test_the_values_are_the_trimmed_mean_and_mann_whitneys_share(count):
    assert interquartile_mean(OURS[:count]).value == pytest.approx(stats.trim_mean(OURS[:count], 0.25), rel=1e-12)
    assert probability_of_improvement(OURS[:count], THEIRS).value == pytest.approx(chance(OURS[:count], THEIRS))


@pytest.mark.filterwarnings("ignore:Precision loss")
@pytest.mark.parametrize("count", [2, 3, 4, 13])
def test_the_interval_of_the_iqm_is_yuens(count):
    against_zero = stats.ttest_ind(OURS[:count], [0.0] * 4, equal_var=False, trim=0.25)
    assert interquartile_mean(OURS[:count]).ci95 == pytest.approx(list(against_zero.confidence_interval()))


@pytest.mark.parametrize(("ours", "wins"), [([4, 5, 6], 3), ([0, 0, 6], 1), ([0, 0, 0], 0)])
def test_the_interval_of_a_probability_is_wilsons_for_the_smaller_group(ours, wins):
    low, high = probability_of_improvement(ours, [1, 2, 3, 3.5]).ci95
    assert (low, high) == pytest.approx(stats.binomtest(wins, 3).proportion_ci(method="wilson"))
    assert low < 0.5 < high  # three seeds cannot tell: equal configs come apart entirely one time in ten


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_the_intervals_hold_the_truth_with_few_seeds(seeds):
    samples = np.random.default_rng(0).normal(size=(300, 2, seeds))
    iqms = np.array([interquartile_mean(ours).ci95 for ours, _ in samples])
    assert np.mean((iqms[:, 0] < 0) & (iqms[:, 1] > 0)) > 0.9
    chances = np.array([probability_of_improvement(ours + 2, theirs).ci95 for ours, theirs in samples])
    truth = stats.norm.cdf(2**0.5)
    assert np.mean((chances[:, 0] < truth) & (chances[:, 1] > truth)) > 0.9


def test_one_run_or_equal_scores_give_no_interval():
    assert interquartile_mean([3.0]) == interquartile_mean([3.0, 3.0, 1.0, 3.0]) == (3.0, None)
    assert probability_of_improvement([3.0], [1.0, 3.0]) == (0.75, None)
