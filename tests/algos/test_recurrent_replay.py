"""Recurrent replay: the sequences that are drawn, the networks' passes along them, and what is learned."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TransformAction, TransformObservation

import rollick
from rollick.algos.learner import Setup
from rollick.algos.registry import find_algorithm
from rollick.collect.collector import Collector
from rollick.data.replay.config import ReplayConfig
from rollick.data.replay.sequences import SequenceBuffer
from rollick.data.segment import PRIORITY, Rows, Segment, SegmentShape
from rollick.data.spaces import Spaces
from rollick.envs.config import EnvConfig
from rollick.envs.make import make_env
from rollick.networks.config import NetConfig
from rollick.networks.updater import Loss
from support.network_envs import Recall
from support.run_tools import assert_same_results, resume
from support.transitions import scramble_all

NUMBERED = Spaces(Box(0, 1e6, (1,)), Discrete(3))
EPISODES = [9, 1, 2, 14, 3, 6]  # their steps; the last is unfinished
ENVS = {"dqn": "CartPole-v1", "apex": "CartPole-v1", "sac": "Pendulum-v1", "simba": "Pendulum-v1", "td3": "Pendulum-v1"}


def numbered_buffer(size, minibatch, **config):
    """Each row's observation is its number, and its state minus that. They arrive in segments of five steps."""
    height = sum(EPISODES) + len(EPISODES)
    rows = Rows.zeros(height, 1, NUMBERED)
    rows.observation[:, 0, 0], rows.duration[:] = range(height), 1
    rows.last[np.cumsum(np.add(EPISODES[:-1], 1)) - 1] = True
    rows.first[0], rows.first[1:] = True, rows.last[:-1]
    setup = SimpleNamespace(spaces=NUMBERED, frames=1, columns=1, seed=0)
    replay = ReplayConfig(size=size, alpha=1.0, beta=1.0, **config)
    buffer = SequenceBuffer(setup, 1, 4, 3, replay=replay, minibatch=minibatch, n_step=2)
    for start in range(0, height - 1, 5):
        part = Rows._make(array[start : start + 6] for array in rows)
        buffer.add(Segment(part, np.array([len(part.last)]), -part.observation, SegmentShape(5)))
    acted = np.flatnonzero(~rows.last[:-1, 0])
    return buffer, rows.first[:, 0], acted[acted >= height - size]


@pytest.mark.parametrize("size", [100, 21])
def test_each_row_comes_with_the_steps_before_it_back_to_a_stored_state(size):
    buffer, first, acted = numbered_buffer(size, 300)
    batch = buffer.sample()
    for inputs in (batch.inputs, batch.following):
        history = inputs.history
        count = len(history.state)
        burn_in, steps = (each.observation.reshape(-1, count).astype(int) for each in (history.burn_in, history.steps))
        for number, place in zip(inputs.observation[:, 0].astype(int), history.rows, strict=True):
            step, sequence = divmod(place, count)
            burnt = history.burn_in_lengths[sequence]
            seen = [*burn_in[:burnt, sequence], *steps[: step + 1, sequence]]
            assert seen == list(range(seen[0], number + 1))
            assert not first[seen[1:]].any()
            assert burnt == 3 or first[seen[0]] or seen[0] == acted[0]
            assert history.state[sequence] == (0 if first[seen[0]] else -seen[0])
    assert len(batch.inputs.history.steps.observation) == 4 * count
    assert set(batch.key) == set(acted)


@pytest.mark.parametrize("prioritized", [False, True])
def test_every_transition_counts_alike_wherever_it_lies_in_an_episode_of_any_length(prioritized):
    buffer, _, acted = numbered_buffer(100, 100_000, prioritized=prioritized)
    keys = buffer.sample()._replace(key=acted)
    buffer.reprioritize(keys, np.float32(np.where(acted == 10, 5, 1) + (acted == 20)))
    batch = buffer.sample()
    weights = np.bincount(batch.key, batch.weight)[acted]
    assert weights == pytest.approx(weights.mean(), rel=0.08)
    counts = np.bincount(batch.key)
    assert counts[10] / counts[0] == pytest.approx(5 if prioritized else 1, rel=0.08)


def collected(name, backend, recurrent, **algo):
    """A learner with scrambled weights, its buffer, and the one segment in that, of episodes with up to 11 steps."""
    env = make_env(EnvConfig(id=ENVS[name], count=3, max_episode_steps=11), None, lambda *_: None)
    algorithm = find_algorithm(name)
    algo = {"minibatch": 90, "rollout": 30, "sequence_length": 5, "burn_in": 3, "n_step": 2, "epsilon": 0.5} | algo
    algo |= {"replay": {"prioritized": True, "beta": 0.5, "size": 200}, "lr": 1e-3, "adam_epsilon": 1e-4}
    config = algorithm.Config(**{key: value for key, value in algo.items() if key in algorithm.Config.model_fields})
    net = NetConfig(backend=backend, recurrent=recurrent, recurrent_size=7, hidden=[9], encoder={"hidden": [6]})
    setup = Setup(config, net, env.spaces, 3, 0, 1)
    learner, buffer = algorithm.make_learner(setup), algorithm.make_buffer(setup)
    scramble_all(learner, 1)
    learner.policy.observation_normaliser.update(
        np.float32([[0], [1], [3]]) * np.ones(env.spaces.widths[0]), np.arange(3)
    )
    collector = Collector(env, {"own": learner.policy}, {"own": learner.segment_shape})
    collector.reset([0, 1, 2])
    segment = collector.collect().segments["own"]
    buffer.add(segment)
    return learner, buffer, segment


def played_back(policy, segment):
    """By the row's number in the ring: the value that the policy gives when it is fed its episode step by step."""
    state, values = None, []
    for observation, first in zip(segment.rows.observation, segment.rows.first, strict=True):
        values += policy.value(observation, state, first).tolist()
        _, state = policy.predict(observation, state, first)
    return np.array(values)


@pytest.mark.learning
@pytest.mark.parametrize(("name", "recurrent"), [("dqn", "gru"), ("sac", "lstm")])
def test_before_any_update_the_learner_sees_the_values_that_acting_did(name, recurrent, backend):
    learner, buffer, segment = collected(name, backend, recurrent)
    policy, expected = learner.policy, played_back(learner.policy, segment)
    batch = policy.standardise_batch(buffer.sample())
    following = batch.key + 3 * (2 - segment.rows.last.ravel()[batch.key + 3])
    following = np.minimum(following, len(expected) - 3 + batch.key % 3)
    for inputs, numbers in ((batch.inputs, batch.key), (batch.following, following)):
        if name == "dqn":
            values = policy.network.infer(inputs).max(1)
        else:
            values = policy.critics.infer(inputs, np.tanh(policy.actor.infer(inputs)[:, :1])).min(1)
        np.testing.assert_allclose(values, expected[numbers], atol=1e-5)


@pytest.mark.learning
def test_apex_computes_first_priorities_from_the_stored_states():
    learner, _, segment = collected("apex", "compiled", "lstm", n_step=1, epsilon=0.0)
    values = played_back(learner.policy, segment).reshape(-1, 3)
    rows, acted = segment.rows, segment.acted()[:-1]
    errors = rows.reward[1:] + 0.99 * values[1:] * ~rows.terminal[1:] - values[:-1]
    np.testing.assert_allclose(segment.extras[PRIORITY][:-1][acted], abs(errors[acted]), atol=1e-5)


@pytest.mark.learning
@pytest.mark.parametrize(("name", "recurrent"), [("apex", "lstm"), ("sac", "gru"), ("simba", "lstm"), ("td3", "lstm")])
def test_both_backends_learn_alike(name, recurrent):
    (compiled, buffer, _), (on_torch, _, _) = (collected(name, each, recurrent) for each in ("compiled", "torch"))
    if name == "td3":  # as a user's loss that has no derivative
        own = compiled.updaters["actor"]
        compiled.updaters["actor"] = rollick.extend.make_updater(own.network, Loss(own.loss.function), compiled.config)
    for _ in range(4):
        batch = buffer.sample()
        ours, theirs = (learner.update(batch, 0) for learner in (compiled, on_torch))
        assert ours.metrics == pytest.approx(theirs.metrics, rel=2e-4, abs=2e-5)
        np.testing.assert_allclose(ours.priorities, theirs.priorities, atol=1e-4)
    for key, updater in compiled.updaters.items():
        for array, moments in updater.moments["first_moments"].items():
            assert moments.any()
            np.testing.assert_allclose(moments, on_torch.updaters[key].moments["first_moments"][array], 1e-3, 1e-6)


@pytest.mark.learning
@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_a_resumed_run_is_an_unbroken_one(name):
    algo = {"name": name, "rollout": 10, "minibatch": 24, "warmup": 50, "updates_per_step": 0.15, "n_step": 3}
    algo |= {"sequence_length": 6, "burn_in": 4, "replay": {"size": 150, "prioritized": True, "beta": 0.5}}
    settings = {"algo": algo | ({"epsilon": 0.3} if name == "dqn" else {}), "threads": 1, "preset": "none"}
    settings |= {"env": {"count": 3, "max_episode_steps": 17}, "net": {"hidden": [8], "recurrent": "lstm"}}
    broken, whole = (
        rollick.train(ENVS[name], settings | {"net.recurrent_size": 5, "stop.iterations": iterations}, quiet=True)
        for iterations in (7, 11)
    )
    assert_same_results(resume(broken, 11), whole)


def recall_by_a_number():
    """Its three cues are asked for by the thirds of a Box. No action is forbidden."""
    env = Recall()
    env.observe = lambda: Recall.observe(env) | {"action_mask": setattr(env, "mask", np.ones(4))}
    space = Dict(cue=env.observation_space["cue"], clock=env.observation_space["clock"])
    unmasked = TransformObservation(env, lambda seen: {key: seen[key] for key in space}, space)
    return TransformAction(unmasked, lambda action: int(action[0]), Box(0, 2.99, (1,)))


@pytest.mark.learning
@pytest.mark.parametrize(("name", "env"), [("dqn", Recall), ("sac", recall_by_a_number)])
def test_a_cue_is_remembered(name, env):
    algo = {"name": name, "lr": 1e-2, "gamma": 0.9, "minibatch": 64, "warmup": 400, "updates_per_step": 0.2}
    algo |= {"sequence_length": 4, "burn_in": 2} | ({"target_every": 10} if name == "dqn" else {"tau": 0.1})
    net = {"hidden": [16], "recurrent": "gru", "recurrent_size": 12}
    settings = {"algo": algo | ({"temperature": 0.05} if name == "sac" else {}), "net": net, "threads": 1}
    run = rollick.train(env, settings | {"stop.steps": 2500}, quiet=True)
    assert rollick.evaluate(run, episodes=30).reward_mean == 1
