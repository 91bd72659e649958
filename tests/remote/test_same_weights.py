"""A run learns the same bits with `rollick serve-learner` as without."""

import shutil

import numpy as np
import pytest

import rollick
from rollick.remote_learner import messages
from support import agent_envs, preprocessors, run_plugins
from support.remote_runs import (
    APEX,
    DQN,
    IMPALA,
    OFFLINE,
    PPO,
    SAC,
    SMALL,
    assert_same_learning,
    learned,
    train,
    write_steps,
)
from support.remote_servers import TOKEN, relay_to, server_thread
from support.run_tools import bits, resume, snapshot

pytestmark = [pytest.mark.process, pytest.mark.xdist_group("served")]
FALLING = {"schedule": "linear", "start": 1e-2, "end": 1e-3, "steps": 300}
KINDS = {
    "ppo": PPO | {"algo.lr": FALLING},
    "box": PPO | {"env": "Pendulum-v1", "algo.lr": {"schedule": "adaptive", "start": 1e-3}, "algo.kl_penalty.coef": 1},
    "recurrent, rnd": PPO
    | {"net.recurrent": "lstm", "net.recurrent_size": 4, "algo.sequence_length": 5, "algo.rnd": True},
    "cloning, preprocessor": PPO | {"data": "steps.csv", "net.preprocessor": f"{preprocessors.__file__}:squares"},
    "td3": SAC | {"algo.name": "td3"},
    "newer keys": PPO | {"net.layer_norm": True, "net.critic_hidden": [], "algo.weight_decay": 0.1},
    "two policies": PPO | {"env": f"{agent_envs.__file__}:Signal", "net.central_critic": True},
    "masks": PPO | {"env": "pettingzoo.classic.tictactoe_v3:env"},
    "dqn": DQN | {"algo.normalize_observations": True},
    "prioritised": DQN | {"algo.replay.prioritized": True, "net.backend": "torch"},
    "impala": IMPALA | {"algo.lr": FALLING},
    "recurrent impala": IMPALA | {"net.recurrent": "gru", "net.recurrent_size": 4, "algo.sequence_length": 5},
    "apex": APEX | {"algo.normalize_observations": True},
    "sac": SAC,
    "bc": OFFLINE | {"algo.name": "bc"},
    "iql": OFFLINE | {"algo.name": "iql"},
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_run_learns_the_same(kind, served):
    write_steps()
    run = train(KINDS[kind], 4, served)
    assert run.metrics["updates"] > 0 and run.metrics["remote/requests"] > 0
    assert_same_learning(run, train(KINDS[kind], 4))


@pytest.mark.slow
def test_segments_of_asynchronous_workers_are_learned_from_alike(served, monkeypatch):
    """The order in which they arrive is left to chance, so a second learner here is given the very same ones."""
    settings = IMPALA | {"algo.minibatch": 16, "env.count": 4}
    with (
        rollick.Trainer(settings) as here,
        rollick.Trainer(settings | {"workers.count": 2, "learner.url": served}) as remote,
    ):
        local, served_trainer = here.parts.policy_trainer, remote.parts.policy_trainer
        learn, warm_up = served_trainer.learn, served_trainer.fit_normalisers
        turns = []

        def warm_up_both(segments):
            local.fit_normalisers(segments)
            return warm_up(segments)

        def learn_in_both(segments, steps, *rest):
            # The last worker first, which takes IMPALA's batches beyond the run's columns.
            segments = sorted(segments, key=lambda segment: -segment.first_column)
            turns.append({segment.first_column for segment in segments})
            local.learner.prepare(steps)
            result = learn(segments, steps, *rest)
            assert result == local.learn(segments, steps)
            return result

        monkeypatch.setattr(served_trainer, "fit_normalisers", warm_up_both)
        monkeypatch.setattr(served_trainer, "learn", learn_in_both)
        while len(turns) < 5 or set().union(*turns[1:]) != {0, 2}:  # until both workers' rows were learned from
            assert (metrics := remote.step())["iteration"] < 2000
        assert metrics["updates"] > 0 and metrics["learn/policy_lag"] >= 0
        assert bits(remote.policy) == bits(here.policy)


@pytest.mark.parametrize("rates", [None, [1e-2, 1e-3, 1e-4]])
@pytest.mark.slow
def test_self_play_rolls_back_and_lowers_its_rate_alike(rates, served):
    def play(url):
        selfplay = {"learning_rates": rates, "gate": {"iterations": {"min": 50}}}
        settings = PPO | {"env": f"{agent_envs.__file__}:HideAndSeek", "selfplay": selfplay, "learner.url": url}
        with rollick.Trainer(settings) as trainer:
            before = trainer.step()
            trainer.policy.load_weights(trainer.policy.weights() | {"critic.head.bias": np.float32([np.nan])})
            assert trainer.step()["gate/decision"] == "diverged"
            assert trainer.step()["policy/hider/learn/lr"] < before["policy/hider/learn/lr"]
            return learned(trainer.save())

    assert play(served) == play(None)


@pytest.mark.parametrize("kind", ["ppo", "apex"])
def test_a_run_moves_between_servers_and_here(kind, served, threaded):
    settings = KINDS[kind]
    run = train(settings, 2, served)
    resume(run, 3, {"learner.url": None})
    resume(run, 4, {"learner.url": threaded})
    assert_same_learning(resume(run, 5, {"learner.url": served}), train(settings, 5))
    assert not any(TOKEN.encode() in content for content in snapshot(run.path).values())


def test_runs_are_kept_apart_even_when_the_server_has_room_for_one(served):
    with server_thread(learners=1) as cramped:
        for url, requests in ((served, 1), (cramped.url, 4)):
            one, other = (rollick.Trainer(PPO | {"seed": seed, "learner.url": url}) for seed in (1, 2))
            with one, other:
                for _ in range(3):
                    assert one.step()["remote/requests"] == other.step()["remote/requests"] == requests
                assert [bits(one.policy), bits(other.policy)] == [bits(train(PPO | {"seed": n}, 3)) for n in (1, 2)]


def test_batches_carry_estimates_and_the_state_is_sent_once(threaded):
    with relay_to(threaded) as relay, rollick.Trainer(PPO | {"learner.url": relay.url}) as trainer:
        trainer.step()
        critic = rollick.load(trainer.save())
        metrics = trainer.step()
    first, (request, tensors) = (
        messages.unpack(messages.UpdateRequest, body) for method, _, body in relay.seen if method == "POST"
    )
    assert "state/optimiser" in first[1] and "state/optimiser" not in tensors and request.update == 2
    own = {name.removeprefix("segment/"): array for name, array in tensors.items()}
    acted, value = own["acted"], own["value"]
    assert np.allclose(value[acted], critic.value(own["observation"][acted]), atol=1e-5)
    assert np.array_equal(own["return"], value + own["advantage"]) and (own["log_prob"][acted] < 0).all()
    errors = own["reward"][1:] + 0.99 * np.where(own["terminal"][1:], 0, value[1:]) - value[:-1]
    expected = errors + 0.99 * 0.95 * own["advantage"][1:]
    assert np.allclose(own["advantage"][:-1][acted[:-1]], expected[acted[:-1]], atol=1e-4)
    assert metrics["time/server"] > 0 and 0 < metrics["time/transfer"] < metrics["time/learn"]
    assert metrics["remote/sent_bytes"] == len(relay.seen[-2][2]) and relay.seen[-1][0] == "DELETE"


def test_an_iterations_batches_share_requests_as_far_as_they_can(served):
    grouped, single = (train(DQN | {"algo.replay.prioritized": flag}, 4, served) for flag in (False, True))
    assert grouped.metrics["remote/requests"] == 1
    assert single.metrics["remote/requests"] == single.metrics["updates"] - single.history[-2]["updates"] > 1
    large = DQN | {"algo.minibatch": 2000, "algo.updates_per_step": 1}  # more than the server's megabyte in all
    run = train(large, 3, served)
    assert 1 < run.metrics["remote/requests"] < 5
    assert_same_learning(run, train(large, 3))


def test_impala_fits_a_server_that_takes_its_batches_but_not_its_segments(served):
    wide = {"env.count": 64, "algo.rollout": 400, "algo.minibatch": 6400, "algo.epochs": 1}
    with pytest.raises(rollick.InputError, match="--max-body-mb"):
        train(PPO | wide, 1, served)
    assert train(IMPALA | wide, 1, served).metrics["remote/requests"] == 4


def test_an_algorithm_that_the_operator_allows_may_lie_elsewhere_for_the_run(served, threaded):
    settings = SMALL | {"env": "CartPole-v1", "algo.name": f"{shutil.copy(run_plugins.__file__, '.')}:Tally"}
    assert_same_learning(train(settings, 4, served), train(settings, 4))
    with pytest.raises(rollick.InputError, match=r"--allow 'run_plugins\.py:Tally'"):
        train(settings, 4, threaded)


def test_what_a_learner_notes_when_it_observes_reaches_its_update(threaded, monkeypatch):
    def observe(self, segment):
        self.batches += int(segment.rows.version.sum()) + 1

    monkeypatch.setattr(run_plugins.TallyLearner, "observe", observe)
    monkeypatch.setitem(rollick.algos.registry.ALGORITHMS._entries, "tally", run_plugins.Tally)
    settings = SMALL | {"env": "CartPole-v1", "algo.name": "tally"}
    assert_same_learning(train(settings, 6, threaded), train(settings, 6))
