"""Hindsight replay: its batches against the episodes that went in, what it refuses, and what it learns."""

from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict
from gymnasium.wrappers import TransformReward

import rollick
from rollick.algos.dqn import DQN, DQNConfig
from rollick.algos.learner import Setup
from rollick.data.replay.buffer import ReplayBuffer
from rollick.data.segment import Rows, Segment, SegmentShape
from rollick.envs.config import EnvConfig
from rollick.envs.goals import Goals
from rollick.envs.make import make_env
from rollick.networks.config import NetConfig
from support.goal_envs import Bits, Line, goal_space
from support.run_tools import assert_same_results, bits, resume

ACHIEVED, DESIRED, NUMBER = range(3)
SMALL = {"algo": "dqn", "algo.replay.hindsight": True, "net.hidden": [8], "threads": 1, "preset": "none"}
SMALL |= {"env.count": 2, "algo.warmup": 40, "algo.minibatch": 16, "algo.rollout": 10}


def one_env(factory):
    return make_env(EnvConfig(id="line", count=1), factory, lambda *_: None)


def setup_of(size=1000, hindsight=True, prioritized=False, **algo):
    replay = {"size": size, "hindsight": hindsight, "prioritized": prioritized, "beta": 1.0}
    config = DQNConfig(replay=replay, minibatch=2000, warmup=0, gamma=0.5, **algo)
    return Setup(config, NetConfig(), one_env(Line).spaces, 1, 0, 1, make_env=lambda: one_env(Line))


def walked(steps):
    """One column of random play, in which the key `observation` holds the row's number."""
    env, random = one_env(Line), np.random.default_rng(0)
    rows = Rows.zeros(steps, 1, env.spaces)
    env.reset([0])
    for row in range(steps):
        for name in ("observation", "reward", "first", "last", "terminal"):
            getattr(rows, name)[row] = getattr(env.timestep, name)
        rows.action[row] = random.integers(2)
        env.step(rows.action[row])
    rows.observation[:, 0, NUMBER], rows.duration[:, 0] = range(steps), random.integers(1, 3, steps)
    return Segment(rows, np.array([steps]), np.zeros((0, 1, 0), np.float32), SegmentShape(steps - 1))


def replayed(rows, start, goal, n_step):
    """The reward, discount and final row of playing the same actions for that goal, with the reward 2 * (r - 1)."""
    reward, discount = 0.0, 1.0
    for row in range(start + 1, min(start + n_step + 1, len(rows.last))):
        place = rows.observation[row, 0, ACHIEVED]
        reward += discount * 2 * ((place == goal) - 1)
        discount *= 0.5 ** rows.duration[row, 0]
        if place in (goal, -3):
            return reward, 0.0, row
        if rows.last[row, 0]:
            break
    return reward, discount, row


@pytest.mark.parametrize(
    ("strategy", "n_step", "size", "prioritized"),
    [("future", 1, 1000, False), ("future", 3, 47, True), ("final", 3, 47, False), ("episode", 4, 47, False)],
)
def test_each_transition_is_what_the_env_would_have_given_for_its_goal(strategy, n_step, size, prioritized):
    setup = setup_of(size, {"strategy": strategy}, prioritized, n_step=n_step, reward={"shift": -1, "scale": 2})
    buffer, segment = DQN().make_buffer(setup), walked(120)
    buffer.add(segment)
    rows, batch = segment.rows, buffer.sample()
    assert not rows.last[-1, 0], "the newest episode is to be unfinished"
    episodes, oldest = rows.first[:, 0].cumsum(), max(120 - size, 0)
    seen, possible = set(), set()
    for inputs, reward, discount, following in zip(
        batch.inputs.observation, batch.reward, batch.discount, batch.following.observation, strict=True
    ):
        start, goal = int(inputs[NUMBER]), inputs[DESIRED]
        assert (reward, discount, following[NUMBER]) == replayed(rows, start, goal, n_step)
        assert following[DESIRED] == goal
        arrivals = [row for row in range(oldest + 1, 120) if episodes[row - 1] == episodes[row] == episodes[start]]
        sources = {"future": [row for row in arrivals if row > start], "final": arrivals[-1:], "episode": arrivals}
        goals = [*rows.observation[sources[strategy], 0, ACHIEVED], rows.observation[start, 0, DESIRED]]
        possible |= {(start, each) for each in goals}
        seen.add((start, goal))
    assert seen <= possible
    assert len(seen) > 0.9 * len(possible)


def test_goals_says_how_many_are_relabelled_and_each_later_step_is_as_likely():
    segment = walked(4)
    segment.rows.observation[:, 0] = [[place, 9, place] for place in range(4)]
    segment.rows.reward[:] = segment.rows.last[:] = segment.rows.terminal[:] = 0
    buffer = DQN().make_buffer(setup_of(hindsight={"goals": 3}))
    buffer.add(segment)
    inputs = np.concatenate([buffer.sample().inputs.observation.copy() for _ in range(3)])
    counts = Counter(inputs[inputs[:, NUMBER] == 0, DESIRED].tolist())
    assert [counts[goal] / counts.total() for goal in (1, 2, 3, 9)] == pytest.approx([0.25] * 4, abs=0.04)


def test_a_goal_that_rounding_moves_across_the_threshold_is_no_mismatch():
    goals, desired = Goals(one_env(Line), "auto"), np.zeros((1, 1), np.float32)
    paid, ended = np.ones(1, np.float32), np.ones(1, bool)
    goals.check(np.float32([[0.3000001]]), desired, paid, ended)
    with pytest.raises(rollick.InputError, match="reward was 1, but compute_reward gives 0"):
        goals.check(np.float32([[0.301]]), desired, paid, ended)


def changed(**methods):
    return type("Changed", (Line,), methods)


def on_batches_only(_self, achieved, desired, info):
    return 1.0 * (np.linalg.norm(achieved - desired, axis=1) < 0.3)


def with_optional_info(self, achieved, desired, info):
    return Line.compute_reward(self, achieved, desired, info or {})


def with_a_pit(self, achieved, desired, info):
    return Line.compute_reward(self, achieved, desired, info) - 10 * (achieved[..., 0] < -2)


@pytest.mark.parametrize(("method", "in_pit"), [(on_batches_only, 0), (with_optional_info, 0), (with_a_pit, -10)])
def test_compute_reward_may_be_written_in_these_ways(method, in_pit):
    goals = Goals(one_env(changed(compute_reward=method)), True)
    achieved, desired = np.float32([[1], [2], [-3]]), np.float32([[2], [2], [2]])
    assert goals.reward(achieved, desired).tolist() == [0, 1, in_pit]
    goals.check(achieved, desired, np.float32([0, 1, in_pit]), np.array([False, True, True]))


def test_a_goal_in_a_place_with_a_penalty_is_reached_only_there():
    def in_mud(self, achieved, desired, info):
        return Line.compute_reward(self, achieved, desired, info) - (achieved[..., 0] < -1.5)

    goals = Goals(one_env(changed(compute_reward=in_mud)), True)
    assert goals.ends(np.float32([[1], [-3], [-2]]), np.float32([[-2]] * 3)).tolist() == [False, False, True]


def test_an_episode_may_begin_at_its_goal():
    def with_a_toll(self, achieved, desired, info):
        return Line.compute_reward(self, achieved, desired, info) - 0.01 * abs(achieved[..., 0])

    for goals in ([0.2, 2], [2, 0.2]):
        made = Goals(one_env(lambda goals=goals: changed(compute_reward=with_a_toll)(goals)), False)
        assert made.reward(np.float32([[2]]), np.float32([[2]])) == pytest.approx(0.98)


@pytest.mark.parametrize("spread", [1e-16, 0.05, 10])
@pytest.mark.parametrize(
    "reward",
    [
        lambda achieved, desired: -np.linalg.norm(achieved - desired, axis=-1),
        lambda achieved, desired: (achieved * desired).sum(-1) - 1,
        lambda achieved, desired: -np.arccos(abs((achieved * desired).sum(-1)).clip(max=1)),
    ],
)
def test_dense_rewards_that_were_computed_in_float64_are_no_mismatch(reward, spread):
    def make():
        env = changed(compute_reward=lambda _, achieved, desired, info: reward(achieved, desired))()
        env.observation_space = goal_space(Box(-1, 1, (4,), np.float64))
        env._observe = lambda: dict(zip(env.observation_space, np.eye(4), strict=False))
        return env

    random = np.random.default_rng(0)
    achieved = random.normal(size=(50_000, 4))
    desired = achieved + random.normal(0, spread, achieved.shape)
    achieved, desired = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (achieved, desired))
    paid, never = np.float32(reward(achieved, desired)), np.zeros(len(achieved), bool)
    goals = Goals(one_env(make), False)
    goals.check(np.float32(achieved), np.float32(desired), paid, never)
    with pytest.raises(rollick.InputError, match="but compute_reward gives"):
        goals.check(np.float32(achieved), np.float32(desired), paid - np.float32(0.05), never)


def test_several_values_may_lie_on_the_threshold_at_once():
    def is_near(_self, achieved, desired, info):
        return 1.0 * (abs(achieved - desired).max(-1) <= 0.1)

    def make():
        env = changed(compute_reward=is_near)()
        env.observation_space = goal_space(Box(-2, 2, (2,), np.float64))
        env._observe = lambda: dict(zip(env.observation_space, np.eye(3, 2), strict=True))
        return env

    cells = np.argwhere(np.ones((10, 10)))
    achieved, desired = 0.1 * cells, 0.1 * (cells + 1)
    paid = np.float32(is_near(None, achieved, desired, {}))
    goals = Goals(one_env(make), False)
    assert (goals.reward(np.float32(achieved), np.float32(desired)) != paid).any()
    goals.check(np.float32(achieved), np.float32(desired), paid, np.zeros(100, bool))


def asks_info(_self, achieved, desired, info):
    try:
        return info["penalty"]
    except LookupError:
        return 0.0


def moves_its_goal(self):
    return Line._observe(self) | {"desired_goal": self.goal + 1e-3 * self.steps}


def masks(self, action):
    return *Line.step(self, action)[:4], {"action_mask": np.array([True, False])}


def dense():
    env = changed(compute_reward=lambda _, achieved, desired, info: -abs(achieved - desired).max(-1))(continuous=True)
    return TransformReward(env, lambda _: float(env.compute_reward(env.place, env.goal, {})))


def unlike_goals():
    env = Line()
    env.observation_space = Dict({**env.observation_space, "desired_goal": Box(0, 1, (2,))})
    return env


ENDS_AT_GOAL = {"algo.replay.hindsight": {"ends_at_goal": True}, "algo": "sac", "env.count": 1}
REFUSED = {
    "no goals": ("CartPole-v1", {}, "needs a Dict observation"),
    "goals of two shapes": (unlike_goals, {}, "arrays of one shape"),
    "a vector env": (lambda: gymnasium.vector.SyncVectorEnv([Line] * 2), {}, "no vector env"),
    "no method": (changed(compute_reward=property()), {}, "needs the env's compute_reward"),
    "info.get": (changed(compute_reward=lambda *given: given[3].get("cost", 0)), {}, "compute_reward reads info"),
    "a caught error": (changed(compute_terminated=asks_info), {}, "compute_terminated reads info"),
    "NaN": (changed(compute_reward=lambda *_: np.nan), {}, "a finite number for each goal"),
    "a wrapper": (lambda: TransformReward(Line(), lambda reward: 2 * reward), {}, "reward was 2, but compute_reward"),
    "its own state": (
        changed(compute_reward=lambda self, achieved, *_: Line.compute_reward(self, achieved, self.goal, {})),
        {},
        "compute_reward ignores its desired_goal",
    ),
    "its own goal, which is fixed": (
        lambda: changed(compute_terminated=lambda self, achieved, *_: bool(achieved[0] == self.goal[0]))(goals=[2]),
        {},
        "compute_terminated ignores its desired_goal",
    ),
    "no info argument": (changed(compute_reward=lambda *_, missing: 0), {}, "failed on single goals and on batches"),
    "unexplained ends": (lambda: Bits(2), {}, "cannot tell whether"),
    "an inherited False": (changed(compute_terminated=lambda *_: False), {}, "cannot tell whether"),
    "ends that are none": (changed(compute_terminated=lambda *_: True), {}, "An episode went on"),
    "dense rewards": (dense, ENDS_AT_GOAL | {"algo.rollout": 1, "stop.iterations": 100}, "more than 16 values"),
    "a moving goal": (changed(_observe=moves_its_goal), {}, "changed within an episode"),
    "masks": (changed(step=masks), {}, "action masks"),
    "memory": (Line, {"net.recurrent": "gru"}, "does not work with net.recurrent"),
    "stacked frames": (Line, {"env.frame_stack": 2}, "does not work with env.frame_stack"),
}


@pytest.mark.learning
@pytest.mark.parametrize("case", REFUSED)
def test_what_relabelling_would_get_wrong_is_refused(case):
    env, settings, message = REFUSED[case]
    with pytest.raises(rollick.InputError, match=message):
        rollick.train(env, SMALL | {"stop.iterations": 5} | settings, quiet=True)


def test_a_buffer_that_cannot_relabel_says_so():
    setup = setup_of()
    with pytest.raises(rollick.InputError, match="lacks hindsight"):
        ReplayBuffer(setup, setup.algo.replay)


@pytest.mark.learning
def test_dqn_flips_bits_only_with_hindsight():
    def mean_reward(hindsight):
        algo = {"name": "dqn", "lr": 3e-3, "gamma": 0.8, "n_step": 1, "target_every": 25, "warmup": 300}
        algo |= {"updates_per_step": 0.5, "replay": {"hindsight": hindsight}}
        run = rollick.train(Bits, {"algo": algo, "net.hidden": [64], "threads": 1, "stop.steps": 4000}, quiet=True)
        return rollick.evaluate(run, episodes=50).reward_mean

    assert mean_reward({"ends_at_goal": True}) > -3.7  # the best is -3
    assert mean_reward(False) < -7


@pytest.mark.learning
def test_goals_that_were_never_set_are_learned_through_the_normaliser():
    """The real goal is constant and out of reach, so statistics of it alone would make all others look alike."""
    algo = {"name": "sac", "lr": 5e-3, "gamma": 0.5, "minibatch": 64, "tau": 0.1, "warmup": 500}
    algo |= {"temperature": 0.02, "normalize_observations": True, "replay": {"hindsight": True}}
    env = {"kwargs": {"goals": [12], "continuous": True}}
    settings = {"algo": algo, "env": env, "net.hidden": [32, 32], "threads": 1, "stop.steps": 2500}
    policy = rollick.load(rollick.train(Line, settings, quiet=True))
    for goal in (-0.6, 0.6):
        observation = {"observation": [0], "achieved_goal": [0], "desired_goal": [goal]}
        assert policy.predict(observation)[0][0] == pytest.approx(goal, abs=0.2)
        assert policy.value(observation) == pytest.approx(1, abs=0.12)  # 2 if reaching it did not terminate


@pytest.mark.learning
def test_a_resumed_run_is_an_unbroken_one():
    settings = SMALL | {"algo.replay.size": 90, "algo.replay.prioritized": True, "algo.replay.beta.steps": 200}
    settings |= {"algo": "td3", "env.kwargs": {"continuous": True}, "algo.normalize_observations": True}
    run = resume(rollick.train(Line, settings | {"stop.iterations": 7}, quiet=True), 12)
    assert_same_results(run, rollick.train(Line, settings | {"stop.iterations": 12}, quiet=True))


@pytest.mark.process
def test_workers_change_nothing_though_the_trainer_has_no_env_of_theirs():
    inline, spread = (
        rollick.train(Line, SMALL | {"stop.iterations": 5, "workers.count": count}, quiet=True) for count in (0, 1)
    )
    assert bits(spread) == bits(inline)
