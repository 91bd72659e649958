"""Ordinary Gymnasium envs: what they return is recorded as it was, or refused by name."""

from collections import OrderedDict
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rollick import InputError
from support.command import call_command
from support.env_probes import Constant, Walk, assert_same_rows, first_choice, own_rows, record


def play_by_hand(seed, count):
    env, rows = Walk(), []
    observation, _ = env.reset(seed=seed)
    while len(rows) < count:
        rows.append((*observation, 0.0, 1.0, True, False, False))
        while not rows[-1][-2]:
            observation, reward, terminated, truncated, info = env.step(np.sin(5 * observation[-1:]))
            rows.append((*observation, reward, info.get("duration", 1), False, terminated or truncated, terminated))
        observation, _ = env.reset()
    return np.array(rows[:count], np.float32)


def test_transitions_are_those_of_a_plain_loop():
    segments, _ = record(Walk)
    for column in range(3):
        rows = own_rows(segments, column)
        np.testing.assert_allclose(
            np.column_stack([rows.observation, rows.reward, rows.duration, rows.first, rows.last, rows.terminal]),
            play_by_hand(column, 96),
            atol=1e-5,
        )
        assert 0 < rows.terminal.sum() < rows.last.sum()


class Overwriting(Walk):
    shared = np.zeros(2, np.float32)  # by all the copies

    def observe(self):
        self.shared[:] = super().observe()
        return self.shared


class ChangingItsAction(Walk):
    def step(self, action):
        result = super().step(action)
        action *= 100
        return result


def changed(change, kind=Walk):
    """An env whose steps return `change(observation, reward, terminated, truncated, info)`."""

    class Changed(kind):
        def step(self, action):
            return change(*super().step(action))

    return Changed


def replacing(position, value, kind=Walk):
    return changed(lambda *result: (*result[:position], value, *result[position + 1 :]), kind)


@pytest.mark.parametrize(
    "variant",
    [
        Overwriting,
        ChangingItsAction,
        changed(lambda *result: list(result)),
        changed(lambda observation, *rest: (observation.tolist(), *rest)),
        changed(lambda observation, *rest: (observation.astype(np.float64), *rest)),
        changed(lambda observation, *rest: (np.repeat(observation, 2)[::2], *rest)),
        changed(lambda observation, reward, *rest: (observation, np.float32(reward), *rest)),
        changed(lambda observation, reward, *rest: (observation, np.array([reward]), *rest)),
        changed(lambda *result: (*result[:2], np.bool_(result[2]), int(result[3]), result[4])),
        changed(lambda *result: (*result[:2], np.array([result[2]]), result[3] or None, OrderedDict(result[4]))),
    ],
)
def test_harmless_habits_give_the_same_transitions(variant):
    assert_same_rows(record(variant)[0], record(Walk)[0])


def test_the_comparison_of_transitions_notices_another_env():
    with pytest.raises(AssertionError):
        assert_same_rows(record(lambda: Walk(stride=1.001))[0], record(Walk)[0])


def test_an_episode_keeps_its_final_info_when_the_env_reuses_the_dict():
    shared = {}
    reusing = changed(lambda *result: (*result[:4], shared.update(result[4]) or shared))
    _, episodes = record(reusing, count=1)
    assert [episode.info["steps"] for episode in episodes] == [episode.length for episode in episodes]


@pytest.mark.parametrize("kind", [int, np.int8, np.int64, float, np.array])
def test_discrete_observations_are_one_hot(kind):
    class Cycling(Constant):
        def step(self, action):
            return kind(self.steps % 3 - 1), *super().step(action)[1:]

    segments, _ = record(lambda: Cycling(5, spaces.Discrete(3, start=-1)), policy=first_choice)
    np.testing.assert_array_equal(own_rows(segments, 0).observation[1:6], np.eye(3)[[0, 1, 2, 0, 1]])


class OldStep(Walk):
    def step(self, action):
        return self.observe(), 0.0, False, {}


class OldReset(Walk):
    def reset(self):
        return self.observe()


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (
            changed(lambda *result: result[:3]),
            r"step\(\) returned 3 values; it must return \(observation, reward, term",
        ),
        (changed(lambda *_: None), r"step\(\) returned None"),
        (replacing(0, np.zeros(3, np.float32)), r"shape \(3,\), but its space has shape \(2,\)"),
        (replacing(0, np.zeros(1, np.float32)), r"shape \(1,\), but its space has shape \(2,\)"),
        (replacing(0, np.zeros((2, 2))), "2 observations at once"),
        (replacing(0, None), "observation is None"),
        (replacing(0, np.array(["1", "2"])), "its space holds numbers"),
        (replacing(0, np.array([1j, 2])), "its space holds numbers"),
        (replacing(0, [1, [2, 3]]), "is not an array"),
        (lambda: replacing(0, 3, Constant)(5, spaces.Discrete(3), Walk().action_space), "is 3, outside Discrete"),
        (lambda: replacing(0, -1, Constant)(5, spaces.Discrete(3), Walk().action_space), "is -1, outside Discrete"),
        (replacing(1, None), "the reward is None; it must be one number"),
        (replacing(1, "1"), "the reward is '1'"),
        (replacing(1, np.ones(2)), "the reward is array"),
        (replacing(1, [1, [2]]), "the reward is"),
        (replacing(2, np.zeros(2, bool)), "terminated is array.*True or False"),
        (replacing(3, {"agent": False}), "truncated is .*True or False"),
        (replacing(4, None), "with info a dict"),
        (replacing(4, {"duration": "long"}), r'info\["duration"\].* is \'long\''),
    ],
)
def test_a_broken_contract_names_the_env_and_the_fault(broken, message):
    with pytest.raises(InputError, match=f"probe, env 0: .*{message}"):
        record(broken)


@pytest.mark.parametrize(("broken", "message"), [(OldStep, "did not return 5 values"), (OldReset, "Declare it as")])
def test_the_old_gym_api_is_named_inside_the_users_own_gymnasium_wrapper(broken, message):
    with pytest.raises(InputError, match=message):
        record(lambda: gymnasium.wrappers.TimeLimit(broken(), 5))


def test_what_gymnasiums_checker_finds_is_bad_input():
    with pytest.raises(InputError, match=r"probe, env 0: The `info` returned by `step\(\)` must be"):
        record(lambda: gymnasium.wrappers.PassiveEnvChecker(replacing(4, None, Constant)()), policy=first_choice)


@pytest.mark.parametrize("method", ["reset", "step"])
def test_an_envs_own_exception_is_kept_and_names_the_env(method):
    def fail(*_, **__):
        _, _, _, _, _ = range(4)

    made = iter([Walk(), type("Failing", (Walk,), {method: fail})(), Walk()])
    with pytest.raises(ValueError, match="values to unpack") as caught:
        record(lambda: next(made))
    assert type(caught.value) is ValueError and caught.value.__notes__ == ["This came from probe, env 1."]


def test_the_command_reports_a_broken_contract_as_bad_input():
    Path("old.py").write_text(
        "from support.env_probes import Walk\n\nclass Old(Walk):\n    step = lambda self, action: (0, 0, {})\n"
    )
    stderr = call_command("train", "old.py:Old", "workers.count=0", status=2).stderr
    assert "returned 3 values" in stderr and "Traceback" not in stderr
