"""PPO learners and segments made by hand, without an env."""

import itertools

import numpy as np
from gymnasium.spaces import Box, Discrete

from rollick.algos.learner import Setup
from rollick.algos.ppo import PPO, PPOConfig
from rollick.data.segment import Rows, Segment
from rollick.data.spaces import Spaces
from rollick.kernels.random import make_streams
from rollick.networks.config import NetConfig


def spaces_of(inputs, outputs, gaussian):
    action = Box(-2.0, 2.0, (outputs,)) if gaussian else Discrete(outputs)
    return Spaces(Box(-np.inf, np.inf, (inputs,)), action)


def make_learner(backend, spaces, columns, *, net=None, threads=1, **algo):
    net = NetConfig(backend=backend, **{"precision": "float32"} | (net or {}))  # "auto" depends on the processor
    return PPO().make_learner(Setup(PPOConfig(**algo), net, spaces, columns, seed=0, threads=threads))


def scramble(learner, seed):
    """Gives every weight a value of its own, with biases that are not zero and a policy far from uniform."""
    random = np.random.default_rng(seed)
    for _, array in sorted(learner.policy.network.parameters.items()):
        array[...] = random.normal(size=array.shape) * (array.shape[1] ** -0.5 if array.ndim == 2 else 0.3)


def played_segment(learner, columns, seed, *, ending=0.1, masked=False):
    """Random observations and rewards, with the actions that the learner's policy takes on them."""
    random, policy = np.random.default_rng(seed), learner.policy
    height = learner.segment_shape.rollout + 1
    rows, count = (
        Rows.zeros(height, columns, policy.spaces),
        height * columns,
    )
    rows.observation[:] = random.normal(1.0, 2.0, rows.observation.shape)
    rows.reward[:], rows.duration[:] = random.normal(1.0, 3.0, rows.reward.shape), 1.0
    rows.last[1::2] = random.random(rows.last[1::2].shape) < 2 * ending
    if masked:
        rows.mask[:] = random.random(rows.mask.shape) < 0.6
        for start, stop in itertools.pairwise(policy.spaces.actions.edges):
            np.put_along_axis(rows.mask, random.integers(start, stop, (height, columns, 1)), True, axis=2)
    rows.terminal[:] = rows.last & (random.random(rows.last.shape) < 0.5)
    flags, state = np.ones(count, bool), np.zeros((count, policy.state_size), np.float32)
    decision = policy.act(rows.inputs(), flags, state, flags, make_streams(range(count), str(seed)))
    rows.action[:], rows.log_prob[:] = decision.sample.reshape(rows.action.shape), decision.log_prob.reshape(height, -1)
    return Segment(
        rows, np.full(columns, height), state.reshape(height, columns, policy.state_size), learner.segment_shape
    )


def assert_close(actual, expected, tolerance):
    """Named arrays agree to within `tolerance` of each one's largest value."""
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        limit = tolerance * np.abs(array).max() + 1e-7
        np.testing.assert_allclose(actual[name], array, rtol=0, atol=limit, equal_nan=False, err_msg=name)


def network_results(policy, observation):
    """The actor's outputs and the critic's normalised values, for rows that need no standardising."""
    inputs = policy.spaces.blank_inputs(len(observation))._replace(observation=observation)
    return policy.network.infer(inputs, output="actor"), policy.network.infer(inputs, output="critic")


def gradients_of(updater):
    return {name: updater.network.device.to_numpy(array) for name, array in updater.gradients.items()}
