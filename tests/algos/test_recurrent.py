"""A recurrent learner sees what the collector saw, although it replays the rows along sequences."""

import gymnasium
import numpy as np
import pytest

from rollick.collect.collector import Collector
from rollick.data.sequences import Sequences, acted_in_sequences
from rollick.data.spaces import Spaces
from support.env_probes import build
from support.learners import assert_close, gradients_of, make_learner, played_segment, scramble


class Noise(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (3,)), gymnasium.spaces.Discrete(3)

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.normal(size=3), {}

    def step(self, action):
        self.steps += 1
        return self.np_random.normal(size=3), 1.0, False, self.steps == self.length, {}


@pytest.fixture(params=[("lstm", False), ("lstm", True), ("gru", False)])
def parts(request, backend):
    """Of five envs, only number 3 has episodes that end: after seven steps. Sequences have four rows."""
    spaces = Spaces(Noise.observation_space, Noise.action_space)
    net = {"recurrent": request.param[0], "shared": request.param[1], "recurrent_size": 6, "hidden": [5]}
    algo = {"rollout": 18, "sequence_length": 4, "epochs": 1, "minibatch": 1000, "lr": 0.01}
    learner = make_learner(backend, spaces, 5, net=net, **algo)
    scramble(learner, 0)
    env = build(lambda config: Noise(7 if config.vector_index == 3 else None), 5)
    collector = Collector(env, {"own": learner.policy}, {"own": learner.segment_shape})
    collector.reset(range(5))
    return learner, lambda: collector.collect().segments["own"]


def step_by_step(policy, segment, first):
    """Log-probabilities of the likeliest actions and values, row by row from the segment's first state."""
    state, values, states = segment.state[0], [], []
    for time in range(len(first)):
        inputs = segment.rows.inputs().take(slice(5 * time, 5 * time + 5))
        values.append(policy.estimate_values(inputs, first[time], state))
        states.append(state)
        after = policy.act(inputs, first[time], state, np.ones(5, bool), None).state
        state = np.where(segment.rows.last[time, :, None], state, after)
    return np.array(values), np.array(states)


def test_before_any_update_the_learner_recomputes_the_collected_log_probabilities(parts):
    learner, collect = parts
    for _ in range(4):  # later segments start in mid-episode, from a state that older weights made
        assert learner.update(collect(), 0).metrics["kl"] < 1e-6
    segment = collect()
    segment.state[1:] = 0.0
    assert learner.update(segment, 0).metrics["kl"] > 1e-4, "a wrong stored state does show"


def test_values_along_sequences_equal_those_step_by_step_and_only_the_ended_env_forgets(parts):
    learner, collect = parts
    policy, (_, segment) = learner.policy, (collect(), collect())
    first = segment.rows.first
    assert np.flatnonzero(first.any(axis=0)).tolist() == [3]
    values, states = step_by_step(policy, segment, first)
    np.testing.assert_allclose(policy.values_along(segment.rows.inputs(), segment).reshape(19, 5), values, atol=1e-5)
    np.testing.assert_allclose(segment.state, states[::4], atol=1e-6)
    never_reset, _ = step_by_step(policy, segment, np.zeros_like(first))
    assert np.flatnonzero(np.abs(never_reset - values).max(axis=0) > 1e-4).tolist() == [3]


@pytest.mark.parametrize("lengths", [[19] * 5, [19, 0, 1, 6, 13]])
def test_every_row_is_in_one_run_which_stays_within_its_sequence_and_episode(parts, lengths):
    segment = parts[1]()
    segment.length[:] = lengths
    sequences = Sequences(segment)
    packs = [
        sequences.pack(picks) for picks in np.array_split(np.random.default_rng(0).permutation(sequences.filled), 3)
    ]
    filled = np.flatnonzero(np.arange(19)[:, None] < segment.length)
    assert sorted(np.concatenate([packed.rows for packed in packs])) == filled.tolist()
    assert set(np.flatnonzero(segment.acted())) <= set(sequences.pack(np.flatnonzero(acted_in_sequences(segment))).rows)
    for packed in packs:
        steps = np.split(packed.rows, np.cumsum(packed.batch_sizes)[:-1])
        assert len(steps) <= 4 and not segment.rows.first.ravel()[packed.rows[len(steps[0]) :]].any()
        assert all((later == steps[0][: len(later)] + 5 * time).all() for time, later in enumerate(steps))


@pytest.mark.learning
@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize(
    ("size", "span", "columns", "net"),
    [
        (1, 1, 3, {}),
        (7, 5, 37, {"shared": True, "hidden": []}),
        (33, 16, 2, {"encoder": {"hidden": [9]}, "layer_norm": True}),
        (18, 3, 70, {"encoder": {"conv": [{"channels": 3, "kernel": 2}], "hidden": [4]}, "shared_encoder": False}),
    ],
)
def test_the_kernels_give_torchs_values_and_gradients_through_time(width, kind, size, span, columns, net):
    spaces = Spaces(gymnasium.spaces.Box(-9, 9, (3, 4)), gymnasium.spaces.Box(-1, 1, (2,)))
    net = {"recurrent": kind, "recurrent_size": size, "hidden": [5], **net}
    algo = {"rollout": 13, "sequence_length": span, "epochs": 1, "minibatch": 10_000, "lr": 0, "entropy_coef": 0.1}
    pair = [make_learner(name, spaces, columns, net=net, threads=2, **algo) for name in ("compiled", "torch")]
    for learner in pair:
        scramble(learner, 0)
    random = np.random.default_rng(size)
    segment = played_segment(pair[1], columns, seed=0)
    segment.rows.first[1:] = segment.rows.last[:-1]
    segment.state = np.float32(random.normal(size=segment.state[:: min(span, 13)].shape))
    segment.length[1] = 6
    inputs = segment.rows.inputs()
    filled = (np.arange(14)[:, None] < segment.length).ravel()
    compiled, reference = (learner.policy.network.along(inputs, segment)[filled] for learner in pair)
    np.testing.assert_allclose(compiled, reference, atol=2e-5)
    compiled, reference = (learner.update(segment, 0).metrics for learner in pair)
    assert compiled == pytest.approx(reference, rel=3e-4, abs=2e-5)
    ours, theirs = (gradients_of(learner.objective.updater) for learner in pair)
    scale = min(1, 0.5 / reference["grad_norm"])  # torch clips its gradients in place
    assert_close({name: scale * array for name, array in ours.items()}, theirs, 5e-4)
