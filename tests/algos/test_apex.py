"""What Ape-X adds to DQN."""

import numpy as np
import pytest

import rollick
from rollick.data.segment import PRIORITY
from support.learners import played_segment, spaces_of
from support.transitions import learner_of, scramble_all
from support.value_probes import LateReward, OneGoodArm
from support.worker_envs import Numbering

SMALL = {"algo": "apex", "preset": "none", "net.hidden": [16], "algo.replay.size": 20_000, "threads": 1}


def test_the_epsilons_are_the_papers_and_one_collector_takes_their_mean():
    learner = learner_of("apex", "compiled", spaces_of(3, 4, gaussian=False))
    learner.prepare(0)
    many = [learner.policy.exploration_in(index, 2000) for index in range(2000)]
    assert [learner.policy.exploration_in(index, 8) for index in range(8)] == pytest.approx(0.4 ** np.arange(1, 9))
    assert learner.policy.exploration_in(0, 1) == pytest.approx(np.mean(many), rel=2e-3)


def test_a_collector_rates_its_rows_by_their_errors(backend):
    options = {"n_step": 1, "gamma": 0.9, "reward": {"scale": 2.0}}
    learner = learner_of("apex", backend, spaces_of(3, 4, gaussian=False), **options)
    scramble_all(learner, 0)
    learner.policy.exploration = 0.0  # so an action's value is the best one's
    segment = played_segment(learner, 4, seed=1)
    rows, acted = segment.rows, segment.acted()[:-1]
    values = learner.policy.value(rows.observation.reshape(-1, 3)).reshape(rows.last.shape)
    errors = 2 * rows.reward[1:] + 0.9 * np.where(rows.terminal, 0, values)[1:] - values[:-1]
    np.testing.assert_allclose(learner.policy.review(segment)[PRIORITY][:-1][acted], abs(errors)[acted], atol=1e-4)


@pytest.mark.process
@pytest.mark.slow
def test_each_worker_explores_at_its_rate_and_its_priorities_reach_the_replay():
    settings = SMALL | {"env.count": 2, "workers.count": 2, "algo.rollout": 500, "algo.warmup": 10**6, "algo.lr": 0}
    settings |= {"algo.epsilon": 0.8, "algo.epsilon_spread": 4, "algo.replay.alpha": 1.0}
    settings |= {"algo.reward.scale": 100, "algo.reward.clip": None}
    returns = [[], []]

    class Keeping(rollick.Callback):
        def on_episode_end(self, episode):
            returns[episode.env_index].append(episode.returns["agent"])

    with rollick.Trainer(OneGoodArm, settings, callbacks=[Keeping()]) as trainer:
        while min(map(len, returns)) < 2000:
            trainer.step()
        replay = trainer.parts.policy_trainer.buffer
        drawn = np.concatenate([replay.sample().reward.copy() for _ in range(10)])
    shares = np.mean([own[:2000] for own in returns], axis=1)
    assert np.minimum(shares, 1 - shares) == pytest.approx([0.8 / 2, 0.8**5 / 2], abs=0.035)
    assert (drawn == 100).mean() > 0.95  # nothing was learned, so only a collector can have rated them so


@pytest.mark.process
@pytest.mark.slow
def test_it_learns_from_workers_within_its_replay_ratio():
    algo = {"lr": 3e-3, "gamma": 0.9, "warmup": 200, "minibatch": 64, "updates_per_step": 0.25, "target_every": 20}
    settings = SMALL | {f"algo.{key}": value for key, value in algo.items()}
    run = rollick.train(LateReward, settings | {"env.count": 4, "workers.count": 2, "stop.steps": 8000}, quiet=True)
    assert rollick.load(run).predict([[0, 0], [1, 0]])[0].tolist() == [0, 1]
    assert all(abs(line["updates"] - 0.25 * max(line["steps"] - 200, 0)) <= 1 for line in run.history)
    assert max(line["learn/policy_lag"] for line in run.history) > 0


@pytest.mark.process
@pytest.mark.slow
def test_no_transition_joins_a_lost_workers_episode_to_its_successors():
    settings = SMALL | {"env.count": 4, "workers.count": 2, "algo.rollout": 8, "algo.n_step": 3, "algo.lr": 0}
    with rollick.Trainer(Numbering, settings | {"algo.replay.prioritized": False, "algo.gamma": 1.0}) as trainer:
        with pytest.warns(rollick.RollickWarning, match="exited with status 7"):
            while trainer.step().get("workers/running") != 2:
                pass
        replay, processes = trainer.parts.policy_trainer.buffer, set()
        while len(processes) < 3:
            trainer.step()
            for _ in range(2 * len(replay) // 256 + 20):
                batch = replay.sample()
                before, after = batch.inputs.observation, batch.following.observation
                assert (after[:, 0] == before[:, 0]).all() and (after[:, 1] - before[:, 1] == batch.reward).all()
                processes.update(before[:, 0].tolist())
