import numpy as np
import pytest

from rollick.data.returns import generalised_advantages
from support.learners import make_learner, played_segment, spaces_of

SPACES = spaces_of(3, 2, gaussian=False)


def segment_at(seed, scale=1.0):
    segment = played_segment(make_learner("compiled", SPACES, 8, rollout=32), 8, seed)
    segment.rows.observation[:] = scale * np.eye(3)[np.random.default_rng(seed).integers(2, size=(33, 8))]
    return segment


def distillation(**config):
    return make_learner("compiled", SPACES, 8, minibatch=64, rnd=config or True)._rnd


@pytest.mark.learning
def test_a_new_observation_earns_far_more_than_familiar_ones_and_only_the_predictor_learns():
    novelty = distillation(lr=1e-3, epochs=5, target={"hidden": [7]}, predictor={"hidden": [32, 9]})
    before = {name: array.copy() for name, array in novelty.state_dict()["weights"].items()}
    assert (before["target.dense.0.weight"].shape, before["predictor.dense.1.weight"].shape) == ((7, 3), (9, 32))
    for seed in range(30):
        novelty.bonus(segment := segment_at(seed))
        novelty.learn(segment)
    segment.rows.last[4, 2], segment.rows.observation[5, 2] = False, [0, 0, 1]
    bonus, state = novelty.bonus(segment), novelty.state_dict()
    assert bonus[5, 2] > 50 * np.partition(bonus.ravel(), -2)[-2]
    assert state["steps"] == 30 * 5 * 4
    assert {name.split(".")[0] for name in before if (before[name] != state["weights"][name]).any()} == {"predictor"}


def test_the_bonus_is_paid_on_arrival_in_units_of_the_spread_of_its_discounted_sum():
    segment = segment_at(0)
    bonus, acted = distillation(gamma=0.9).bonus(segment), segment.acted()
    assert ((bonus > 0) == np.roll(acted, 1, axis=0)).all()
    sums = []
    for column in range(8):
        total = 0.0
        for value in bonus[1:, column][acted[:-1, column]]:
            sums.append(total := 0.9 * total + value)
    assert np.std(sums) == pytest.approx(1, rel=1e-4)
    np.testing.assert_allclose(distillation(gamma=0.9).bonus(segment_at(0, scale=1000.0)), bonus, rtol=1e-3)


def test_advantages_that_are_not_episodic_equal_those_of_one_long_episode():
    segment = played_segment(make_learner("compiled", SPACES, 4, rollout=30), 4, 0, ending=0.2)
    rows, values = segment.rows, np.random.default_rng(0).normal(size=(31, 4)).astype(np.float32)
    found = generalised_advantages(segment, rows.reward, values, 0.9, 0.8, episodic=False)
    assert rows.terminal.any()
    for column in range(4):
        times, advantage = np.flatnonzero(~rows.last[:, column]), 0.0
        for now, following in zip(times[-2::-1], times[:0:-1], strict=True):
            delta = rows.reward[now + 1, column] + 0.9 * values[following, column] - values[now, column]
            advantage = delta + 0.9 * 0.8 * advantage
            assert found[now, column] == pytest.approx(advantage, abs=1e-4)


@pytest.mark.parametrize("episodic", [False, True])
def test_the_bonus_has_its_own_head_discount_and_scale(backend, episodic):
    rnd = {"scale": 0.25, "gamma": 0.5, "episodic": episodic}
    plain = {"normalize_values": False, "normalize_advantages": False, "gamma": 0.9, "gae_lambda": 0.7}
    learner, batches = make_learner(backend, SPACES, 8, rollout=32, minibatch=64, rnd=rnd, **plain), []
    segment, load = segment_at(0), learner.objective.load
    learner.objective.load = lambda batch, *rest: batches.append(batch) or load(batch, *rest)
    learner.update(segment, 0)
    [batch], bonus = batches, distillation(**rnd).bonus(segment)
    own, novel = (np.ascontiguousarray(values).reshape(33, 8) for values in batch.value.T)
    expected = [
        generalised_advantages(segment, segment.rows.reward, own, 0.9, 0.7).ravel(),
        generalised_advantages(segment, bonus, novel, 0.5, 0.7, episodic=episodic).ravel(),
    ]
    np.testing.assert_allclose((batch.target - batch.value).T, expected, atol=1e-5)
    np.testing.assert_allclose(batch.advantage, expected[0] + 0.25 * expected[1], atol=1e-5)
