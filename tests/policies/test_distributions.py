import numpy as np
import pytest
from scipy import special, stats

from rollick.kernels.random import make_streams
from rollick.policies.distributions import Sampler
from support.learners import spaces_of

ROWS = 40_000


def draw(sampler, outputs, *, greedy=False):
    streams = None if greedy else make_streams(range(ROWS), "test")
    return sampler.draw(np.tile(np.float32(outputs), (ROWS, 1)), np.ones(ROWS, bool), streams)


@pytest.mark.parametrize("offset", [0.0, 1000.0, -1000.0])
def test_categorical_draws_follow_the_softmax(offset):
    logits, sampler = np.array([0.5, -1.0, 2.0, 0.0, -200.0]) + offset, Sampler(spaces_of(1, 5, False), None)
    decision, probabilities = draw(sampler, logits), special.softmax(logits)
    picks = decision.sample[:, 0].astype(int)
    assert picks.max() == 3
    assert stats.chisquare(np.bincount(picks), ROWS * probabilities[:4]).pvalue > 0.001
    np.testing.assert_allclose(decision.log_prob, np.log(probabilities[picks]), atol=1e-6)
    assert (draw(sampler, logits, greedy=True).action == 2).all()


def test_gaussian_draws_are_recorded_unclipped_and_sent_scaled_and_clipped():
    means, log_std = np.array([0.25, -0.8]), np.array([0.0, -2.0], np.float32)
    sampler = Sampler(spaces_of(1, 2, True), log_std)
    decision = draw(sampler, means)
    noise = (decision.sample - means) / np.exp(log_std)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.001 and abs(np.corrcoef(noise.T)[0, 1]) < 0.02
    expected = stats.norm(means, np.exp(log_std)).logpdf(decision.sample).sum(1)
    np.testing.assert_allclose(decision.log_prob, expected, atol=2e-5)
    np.testing.assert_array_equal(decision.action, np.clip(2 * decision.sample, -2, 2))
    np.testing.assert_allclose(draw(sampler, means, greedy=True).action[0], 2 * means)


@pytest.mark.parametrize("gaussian", [False, True])
def test_only_active_rows_use_their_streams(gaussian):
    sampler = Sampler(spaces_of(1, 2, gaussian), np.zeros(2, np.float32) if gaussian else None)
    streams, active = make_streams(range(3), "test"), np.array([True, False, True])
    before = streams.copy()
    sampler.draw(np.zeros((3, 2), np.float32), active, streams)
    assert (streams != before).tolist() == active.tolist()
