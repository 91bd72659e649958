"""Options that other tools' configs call for."""

import numpy as np
import pytest
from scipy import stats

from rollick.data.returns import RewardShaping
from rollick.remote_learner.estimates import estimates_for
from support.learners import make_learner, played_segment, scramble, spaces_of

SPACES = spaces_of(3, 2, gaussian=True)


def test_rewards_take_one_sided_limits_and_a_logarithm():
    rewards = np.float32([-5, 0, 1, 9])
    assert RewardShaping(min=-1).apply(rewards).tolist() == [-1, 0, 1, 9]
    assert RewardShaping(max=0.5, clip=2).apply(rewards).tolist() == [-2, 0, 0.5, 0.5]
    np.testing.assert_allclose(RewardShaping(shift=1, log=True).apply(rewards), np.log([1e-8, 1, 2, 10]), rtol=1e-6)
    with pytest.raises(ValueError, match="leave no reward"):
        RewardShaping(min=2, clip=1)


def test_normc_and_the_actors_gain(backend):
    weights = make_learner(backend, SPACES, 1, net={"init": "normc", "actor_gain": 0.5}).policy.weights()
    for name, length in (("actor.0.weight", 1), ("actor.head.weight", 0.5), ("critic.head.weight", 1)):
        np.testing.assert_allclose(np.linalg.norm(weights[name], axis=1), length, rtol=1e-5)


def means_of(learner, segment):
    inputs = segment.rows.inputs()
    return learner.policy.network.along(inputs, segment, "actor")[segment.acted().ravel()].astype(float)


def test_a_bounds_loss_from_zero_is_the_square_of_the_means(backend):
    learner = make_learner(backend, SPACES, 4, rollout=8, epochs=1, bounds_coef=1, bounds_start=0)
    scramble(learner, 0)
    segment = played_segment(learner, 4, 0)
    expected = np.square(means_of(learner, segment)).sum(1).mean()
    assert learner.update(segment, 0).metrics["bounds_loss"] == pytest.approx(expected, rel=1e-4)


def test_without_bootstrapping_a_time_limit_is_a_termination():
    def weights(terminal, **options):
        learner = make_learner("compiled", SPACES, 4, rollout=30, epochs=1, **options)
        segment = played_segment(learner, 4, 0)
        segment.rows.terminal[:] = segment.rows.last & terminal
        for_a_server = estimates_for(segment, learner.policy, learner.config)["advantage"]
        learner.update(segment, 0)
        return np.append(learner.policy.weights()["critic.0.weight"], for_a_server)

    assert np.array_equal(weights(False, bootstrap_truncated=False), weights(True))
    assert not np.array_equal(weights(False), weights(True))


def test_a_rate_that_adapts_each_epoch_goes_by_that_epochs_own_divergence(backend):
    lr = {"schedule": "adaptive", "start": 1e-3, "kl": 100, "per": "epoch"}
    learner = make_learner(backend, SPACES, 8, rollout=16, epochs=3, lr=lr, normalize_observations=False)
    segment, seen, adapt = played_segment(learner, 8, 0), [], learner._adapt_lr
    taken = segment.rows.action.reshape(-1, 2)[segment.acted().ravel()]

    def log_density():
        return stats.norm(means_of(learner, segment), np.exp(learner.policy.log_std())).logpdf(taken).sum(1)

    densities = [log_density()]
    learner._adapt_lr = lambda kl: (seen.append(kl), densities.append(log_density()), adapt(kl))[-1]
    learner.update(segment, 0)
    moves = np.diff(densities, axis=0)
    assert seen == pytest.approx((np.expm1(moves) - moves).mean(1).tolist(), rel=0.02)
    assert learner.state_dict()["adaptive_rate"]["value"] == pytest.approx(1e-3 * 1.5**3)
