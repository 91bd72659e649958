"""The compiled envs follow Gymnasium's, step by step."""

import gymnasium
import numpy as np
import pytest
from scipy import stats

from rollick.envs.compiled.classic import CLASSIC
from support.env_probes import build

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")


def balance(state, _random):
    return int(state[2] + 0.5 * state[3] + 0.02 * state[0] + 0.1 * state[1] > 0)


def drift(side):
    return lambda state, _random: int(state[2] + 0.5 * state[3] > 0.03 * side)


def pump(index, back, forward):
    return lambda state, _random: forward if state[index] >= 0 else back


def at_random(env_id):
    space = gymnasium.make(env_id).action_space
    if isinstance(space, gymnasium.spaces.Discrete):
        return lambda _state, random: int(random.integers(space.n))
    return lambda _state, random: random.uniform(-1.5, 1.5) * space.high[0]  # beyond the bounds too


def compare(env_id, choose, steps, start=None, **settings):
    """Plays both from the same state at each step, since these systems are chaotic. Returns what happened."""
    ours, theirs = build(env_id, 1, **settings), gymnasium.make(env_id, **settings)
    assert ours.backend == "compiled"
    random, now, states, endings = np.random.default_rng(0), ours.timestep, [], []
    ours.reset([0])
    theirs.reset(seed=0)
    for _ in range(steps):
        if now.last[0]:
            ours.step(np.zeros((1, 1), np.float32))
            assert (now.first[0], now.last[0], now.terminal[0], now.ended[0], now.reward[0]) == (1, 0, 0, 0, 0)
            theirs.reset()
        if start and now.first[0]:
            ours.states[0] = start(random)
        theirs.unwrapped.state = ours.states[0].copy()
        choice = choose(ours.states[0], random)
        action = np.full((1, 1), choice, np.float32)
        ours.step(action)
        observation, reward, terminated, truncated, _ = theirs.step(choice if ours.spaces.choices else action[0])
        np.testing.assert_allclose(now.observation[0], observation, rtol=1e-6, atol=1e-7)
        np.testing.assert_allclose(ours.states[0], theirs.unwrapped.state, rtol=1e-6, atol=1e-7)
        assert now.reward[0] == pytest.approx(reward, rel=1e-6)
        assert (now.first[0], now.terminal[0], now.duration[0]) == (False, terminated, 1)
        assert now.last[0] == now.ended[0] == (terminated or truncated)
        states.append(ours.states[0].copy())
        endings += ["terminated"] if terminated else ["truncated"] if truncated else []
    return np.array(states), endings


@pytest.mark.parametrize("env_id", CLASSIC)
@pytest.mark.learning
def test_random_play_matches(env_id):
    _, endings = compare(env_id, at_random(env_id), 1000 if env_id == "MountainCarContinuous-v0" else 500)
    assert endings


@pytest.mark.parametrize(("env_id", "limit"), [("CartPole-v0", 200), ("CartPole-v1", 500)])
def test_a_balanced_pole_is_cut_off_at_the_registered_limit(env_id, limit):
    assert compare(env_id, balance, 2 * limit)[1] == ["truncated"] * 2


@pytest.mark.parametrize("side", [-1, 1])
def test_the_cart_leaves_the_track_at_either_end(side):
    states, endings = compare("CartPole-v1", drift(side), 600)
    assert (side * states[:, 0]).max() > 2.4 and np.abs(states[:, 2]).max() < 0.2 and "terminated" in endings


@pytest.mark.parametrize(("env_id", "back", "forward"), [("MountainCar-v0", 0, 2), ("MountainCarContinuous-v0", -1, 1)])
def test_the_car_meets_the_wall_and_the_goal(env_id, back, forward):
    states, endings = compare(env_id, pump(1, back, forward), 600)
    assert states[:, 0].min() == -1.2 and set(endings) == {"terminated"}


@pytest.mark.parametrize("env_id", ["MountainCar-v0", "MountainCarContinuous-v0"])
@pytest.mark.learning
def test_the_car_matches_from_any_state_and_at_its_speed_limits(env_id):
    def anywhere(random):
        return random.uniform([-1.2, -0.07], [0.6, 0.07])

    states, _ = compare(env_id, at_random(env_id), 2000, anywhere, max_episode_steps=5)
    assert states.min(0).tolist() == [-1.2, -0.07] and states.max(0).tolist() == [0.6, 0.07]


@pytest.mark.parametrize("side", [-1, 1])
def test_the_pendulum_spins_round_at_its_speed_limit(side):
    states, endings = compare("Pendulum-v1", lambda *_: 2.0 * side, 400, lambda _: (0.0, side))
    assert (side * states).max(0)[1] == 8 and (side * states).max(0)[0] > 6 * np.pi and endings == ["truncated"] * 2


def test_the_acrobot_swings_up():
    assert "terminated" in compare("Acrobot-v1", pump(3, 0, 2), 600)[1]


def test_the_acrobot_matches_from_any_state_and_at_its_speed_limits():
    limits = np.pi * np.array([1, 1, 4, 9])

    def anywhere(random):
        return random.uniform(-limits, limits)

    states, _ = compare("Acrobot-v1", at_random("Acrobot-v1"), 1000, anywhere, max_episode_steps=3)
    assert (states.max(0)[2:] == limits[2:]).all() and (states.min(0)[2:] == -limits[2:]).all()


def test_a_fall_on_the_last_allowed_step_is_terminal():
    fall = len(compare("CartPole-v1", lambda *_: 1, 9, lambda _: np.zeros(4))[0])
    assert compare("CartPole-v1", lambda *_: 1, fall, lambda _: np.zeros(4), max_episode_steps=fall)[1] == [
        "terminated"
    ]


@pytest.mark.parametrize("env_id", CLASSIC)
@pytest.mark.parametrize("episode", [0, 1])
def test_episodes_start_as_in_gymnasium(env_id, episode):
    ours, theirs = build(env_id, 2000, max_episode_steps=1), gymnasium.make(env_id).unwrapped
    ours.reset(range(2000))
    for _ in range(2 * episode):
        ours.step(np.zeros((2000, 1), np.float32))
    theirs.reset(seed=0)
    starts = np.array([theirs.reset()[0] for _ in range(2000)])
    assert ours.timestep.first.all()
    for column, expected in zip(ours.timestep.observation.T, starts.T, strict=True):
        assert stats.ks_2samp(column, expected).pvalue > 1e-3
    varying = ours.states[:, ours.states.std(0) > 0]
    assert np.abs(np.corrcoef(varying.T) - np.eye(varying.shape[1])).max() < 0.1


def test_an_envs_start_depends_on_its_seed_alone():
    one, three = build("CartPole-v1", 1), build("CartPole-v1", 3)
    one.reset([7])
    three.reset([5, 6, 7])
    assert (three.states == one.states).all(1).tolist() == [False, False, True]


def test_saved_state_continues_the_same_episodes():
    first, second = (build("Pendulum-v1", max_episode_steps=7) for _ in range(2))
    action = np.ones((2, 1), np.float32)
    first.reset([1, 2])
    for _ in range(3):
        first.step(action)
    assert second.load_state_dict(first.state_dict()) == "exact"
    for _ in range(20):
        first.step(action)
        second.step(action)
        np.testing.assert_equal(tuple(first.timestep), tuple(second.timestep))


def test_actions_of_the_wrong_shape_never_reach_the_kernel():
    with pytest.raises(ValueError, match=r"actions have shape \(1, 1\), not \(2, 1\)"):
        build("CartPole-v1").step(np.zeros((1, 1), np.float32))
