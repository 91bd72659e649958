import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Tuple
from scipy import special, stats

from rollick.data.spaces import Spaces
from rollick.kernels.random import make_streams
from rollick.policies.distributions import new_draws, sampler_of
from rollick.policies.policy import Decision
from support.learners import spaces_of

ROWS = 40_000


def draw(spaces, outputs, *, log_std=(), mask=True, greedy=False):
    streams = None if greedy else make_streams(range(ROWS), "test")
    masks, rows = np.full((ROWS, spaces.choices), mask), np.tile(np.float32(outputs), (ROWS, 1))
    draws = new_draws(spaces.actions, rows, masks, np.ones(ROWS, bool), streams)
    sampler_of(spaces.actions, np.float32(log_std), draws).run(0, ROWS)
    return Decision(draws.action, draws.sample, draws.log_prob)


@pytest.mark.parametrize("offset", [0.0, 1000.0, -1000.0])
def test_categorical_draws_follow_the_softmax(offset):
    logits, spaces = np.array([0.5, -1.0, 2.0, 0.0, -200.0]) + offset, spaces_of(1, 5, False)
    decision, probabilities = draw(spaces, logits), special.softmax(logits)
    picks = decision.sample[:, 0].astype(int)
    assert picks.max() == 3
    assert stats.chisquare(np.bincount(picks), ROWS * probabilities[:4]).pvalue > 0.001
    np.testing.assert_allclose(decision.log_prob, np.log(probabilities[picks]), atol=1e-6)
    assert (draw(spaces, logits, greedy=True).action == 2).all()


def test_gaussian_draws_are_recorded_unclipped_and_sent_scaled_and_clipped():
    means, log_std = np.array([0.25, -0.8]), np.array([0.0, -2.0], np.float32)
    spaces = spaces_of(1, 2, True)
    decision = draw(spaces, means, log_std=log_std)
    noise = (decision.sample - means) / np.exp(log_std)
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.001 and abs(np.corrcoef(noise.T)[0, 1]) < 0.02
    expected = stats.norm(means, np.exp(log_std)).logpdf(decision.sample).sum(1)
    np.testing.assert_allclose(decision.log_prob, expected, atol=2e-5)
    np.testing.assert_array_equal(decision.action, np.clip(2 * decision.sample, -2, 2))
    np.testing.assert_allclose(draw(spaces, means, log_std=log_std, greedy=True).action[0], 2 * means)


@pytest.mark.parametrize("gaussian", [False, True])
def test_only_active_rows_use_their_streams(gaussian):
    actions = spaces_of(1, 2, gaussian).actions
    log_std, mask = np.zeros(actions.box_size, np.float32), np.ones((3, actions.choices), bool)
    streams, active = make_streams(range(3), "test"), np.array([True, False, True])
    before = streams.copy()
    sampler_of(actions, log_std, new_draws(actions, np.zeros((3, 2), np.float32), mask, active, streams)).run(0, 3)
    assert (streams != before).tolist() == active.tolist()


def test_the_parts_of_an_action_are_drawn_independently_among_the_allowed_choices():
    spaces = Spaces(Discrete(2), Tuple([Box(-1, 1, (1,)), MultiDiscrete([3, 4])]))
    outputs, mask = np.array([900, 0, 1, 0.5, 0, -0.5, 900, 0.3]), np.array([0, 1, 1, 1, 0, 1, 0], bool)
    decision = draw(spaces, outputs, log_std=[-1], mask=mask)
    joint = np.outer(*(special.softmax(part) for part in np.split(np.where(mask, outputs[:7], -np.inf), [3])))
    first, second = decision.sample[:, :2].astype(int).T
    counts = np.bincount(4 * first + second, minlength=12).reshape(3, 4)
    assert not counts[joint == 0].any() and stats.chisquare(counts[joint > 0], ROWS * joint[joint > 0]).pvalue > 0.001
    expected = np.log(joint[first, second]) + stats.norm(0.3, np.exp(-1)).logpdf(decision.sample[:, 2])
    np.testing.assert_allclose(decision.log_prob, expected, atol=2e-5)
    assert draw(spaces, outputs, log_std=[-1], mask=mask, greedy=True).action[0] == pytest.approx([2, 0, 0.3])
