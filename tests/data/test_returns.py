"""Advantages against their definition, and reward shaping."""

import numpy as np
import pytest

import rollick
from rollick.data.returns import RewardShaping, generalised_advantages, n_step_errors, v_trace
from rollick.data.segment import Rows, Segment, SegmentShape
from support.env_probes import TINY, Constant, Walk, record
from support.learners import spaces_of


def random_segment(seed, rollout=20, columns=7):
    random, shape = np.random.default_rng(seed), (rollout + 1, columns)
    rows = Rows.zeros(*shape, spaces_of(1, 2, gaussian=False))
    rows.reward[:], rows.duration[:] = random.normal(size=shape), random.choice([0, 0.5, 1, 1, 3], shape)
    rows.last[:] = random.random(shape) < 0.2
    rows.terminal[:] = rows.last & (random.random(shape) < 0.5)
    length = np.array([0, 1, 2, *random.integers(3, rollout, columns - 4), rollout + 1])
    segment = Segment(rows, length, np.zeros((0, columns, 0), np.float32), SegmentShape(rollout))
    return segment, random.normal(size=shape).astype(np.float32)


def lambda_return(rows, values, start, column, length, gamma, gae_lambda):
    """The weighted mean of the n-step returns, with the remaining weight on the longest."""
    gathered, discount, returns = 0.0, 1.0, []
    for row in range(start + 1, length):
        gathered += discount * float(rows.reward[row, column])
        discount *= gamma ** float(rows.duration[row, column])
        returns.append(gathered + (0 if rows.terminal[row, column] else discount * float(values[row, column])))
        if rows.last[row, column]:
            break
    shorter = sum((1 - gae_lambda) * gae_lambda**steps * value for steps, value in enumerate(returns[:-1]))
    return shorter + gae_lambda ** (len(returns) - 1) * returns[-1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("gamma", "gae_lambda"), [(0.9, 0.8), (1.0, 1.0), (0.99, 0.0), (0.0, 0.5)])
def test_advantages_are_lambda_returns_less_values(seed, gamma, gae_lambda):
    segment, values = random_segment(seed)
    expected = np.zeros(values.shape)
    for row, column in np.argwhere(segment.acted()):
        target = lambda_return(segment.rows, values, row, column, segment.length[column], gamma, gae_lambda)
        expected[row, column] = target - values[row, column]
    actual = generalised_advantages(segment, segment.rows.reward, values, gamma, gae_lambda)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def one_step(rows, values, row, column, gamma):
    """The discount to the next row, and that row's reward and discounted value."""
    discount = gamma ** float(rows.duration[row + 1, column])
    future = 0 if rows.terminal[row + 1, column] else float(values[row + 1, column])
    return discount, float(rows.reward[row + 1, column]) + discount * future


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("gamma", "gae_lambda"), [(0.9, 1.0), (1.0, 0.7)])
def test_v_trace_is_the_papers_sum(seed, gamma, gae_lambda):
    segment, values = random_segment(seed)
    rows, acted, ratio = segment.rows, segment.acted(), np.random.default_rng(seed).lognormal(size=values.shape)
    weight, trace, targets = np.minimum(ratio, 1.5), np.minimum(ratio, 0.9), values.astype(np.float64)
    for start, column in np.argwhere(acted):
        row, factor = start, 1.0
        while acted[row, column]:
            discount, outcome = one_step(rows, values, row, column, gamma)
            targets[start, column] += factor * weight[row, column] * (outcome - values[row, column])
            row, factor = row + 1, factor * discount * gae_lambda * trace[row, column]
    errors, advantages = v_trace(segment, rows.reward, values, np.float32(weight), np.float32(trace), gamma, gae_lambda)
    np.testing.assert_allclose(errors, targets - values, atol=1e-5)
    mixed = gae_lambda * targets + (1 - gae_lambda) * values
    expected = [one_step(rows, mixed, *place, gamma)[1] for place in np.argwhere(acted)] - values[acted]
    np.testing.assert_allclose(advantages[acted], expected, atol=1e-5)
    assert not advantages[~acted].any()


@pytest.mark.parametrize("steps", [1, 3, 50])
def test_n_step_errors_end_with_the_episode_or_the_column(steps):
    segment, best = random_segment(0)
    taken, expected = best[::-1].copy(), np.zeros(best.shape)
    for row, column in np.argwhere(segment.acted()):
        length = min(segment.length[column], row + steps + 1)
        expected[row, column] = lambda_return(segment.rows, best, row, column, length, 0.9, 1.0) - taken[row, column]
    np.testing.assert_allclose(
        n_step_errors(segment, segment.rows.reward, taken, best, 0.9, steps), expected, atol=1e-5
    )


def test_terminal_values_and_padding_are_never_read():
    segment, values = random_segment(0)
    expected = generalised_advantages(segment, segment.rows.reward, values, 0.9, 0.8)
    padding = np.arange(len(values))[:, None] >= segment.length
    values[segment.rows.terminal | padding] = segment.rows.reward[padding] = np.nan
    np.testing.assert_array_equal(generalised_advantages(segment, segment.rows.reward, values, 0.9, 0.8), expected)


class Ending(Walk):
    """Shows 100 * episode + step. Episodes last 3 steps; the first pays 1 a step, and the others `later`."""

    def __init__(self, terminated, truncated, later=1.0):
        super().__init__()
        self.flags, self.later, self.episode = (terminated, truncated), later, -1

    def reset(self, *, seed=None, options=None):
        self.episode, self.steps = self.episode + 1, 0
        return np.array([100 * self.episode, 0], np.float32), {}

    def step(self, action):
        self.steps += 1
        flags = self.flags if self.steps == 3 else (False, False)
        return np.array([100 * self.episode + self.steps, 0]), self.later if self.episode else 1.0, *flags, {}


def advantages_in(**settings):
    """With the number that the env shows as the value."""
    (segment,), _ = record(lambda: Ending(**settings), count=1, segments=1, rollout=10)
    return generalised_advantages(segment, segment.rows.reward, segment.rows.observation[..., 0].copy(), 0.5, 1.0)[:, 0]


def test_the_next_episodes_rewards_move_no_earlier_advantage():
    usual, changed = (advantages_in(terminated=False, truncated=True, later=later) for later in (1.0, 50.0))
    assert (usual[:4] == changed[:4]).all() and (usual[4:7] != changed[4:7]).all()


@pytest.mark.parametrize(("terminated", "truncated", "future"), [(False, True, 3), (True, False, 0), (True, True, 0)])
def test_only_a_time_limit_bootstraps_and_from_the_true_final_observation(terminated, truncated, future):
    advantages = advantages_in(terminated=terminated, truncated=truncated)
    assert advantages[[0, 2, 3]].tolist() == [1.75 + future / 8, 1 + future / 2 - 2, 0]


def test_arrays_of_the_wrong_shape_never_reach_the_kernel():
    segment, values = random_segment(0)
    with pytest.raises(ValueError, match="must be"):
        generalised_advantages(segment, segment.rows.reward, values[1:], 0.9, 0.8)


def test_shaping_shifts_then_scales_then_clips_a_copy():
    rewards = np.array([-9, 0, 1, 9], np.float32)
    shaped = RewardShaping(shift=1, scale=2, clip=5).apply(rewards)
    assert shaped.tolist() == [-5, 2, 4, 5] and shaped.dtype == np.float32 and rewards.tolist() == [-9, 0, 1, 9]


def test_shaping_reaches_the_critic_but_not_the_scores():
    shaping = {"algo.reward": {"shift": -4, "scale": 10, "clip": 20}, "algo.gamma": 0}
    run = rollick.train(Constant, TINY | shaping, quiet=True)
    assert rollick.load(run).value(np.zeros(2)) == pytest.approx(-20, abs=0.1)
    assert run.metrics["reward_mean"] == rollick.evaluate(run).reward_mean == 5
