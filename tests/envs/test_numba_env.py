"""Compiled envs of the user's own, and the example of one."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import rollick
from rollick import InputError
from rollick.extend import NumbaEnv, Spaces, normal
from support.command import TESTS, call_json, rollick_json
from support.env_masked import LastAllowed
from support.env_probes import TINY, own_rows, record
from support.run_tools import assert_same_results

pytestmark = pytest.mark.learning

EXAMPLE = TESTS.parent / "examples/treasure.py"
TREASURE = f"{EXAMPLE}:Treasure"


@pytest.mark.slow
def test_the_example_learns_and_resumes_exactly():
    config = {
        "preset": "none",
        "env.count": 32,
        "algo.rollout": 64,
        "algo.minibatch": 512,
        "algo.lr": 3e-3,
        "threads": 1,
    }
    run = rollick.train(TREASURE, config | {"stop.iterations": 20}, quiet=True)
    run = rollick.resume(run, {"stop.iterations": 30}, quiet=True)
    assert (run.resume, run.backend) == ("exact", "compiled")
    assert run.history[0]["reward_mean"] < 0.85 < 0.92 < run.metrics["reward_mean"]
    assert_same_results(run, rollick.train(TREASURE, config | {"stop.iterations": 30}, quiet=True))


def test_kwargs_masks_and_the_configs_time_limit_apply():
    settings = {"kwargs": {"size": 3, "slip": 0}, "max_episode_steps": 4, "backend": "compiled"}
    segments, episodes = record(TREASURE, policy=LastAllowed, **settings)
    rows = own_rows(segments, 0)
    assert (
        np.abs(rows.observation).max() == np.float32(2 / 3) and rows.mask[rows.terminal].all() and not rows.mask.all()
    )
    assert max(episode.length for episode in episodes) == 4 and 0 < rows.terminal.sum() < rows.last.sum()


@pytest.mark.process
@pytest.mark.slow
def test_an_edit_to_the_file_takes_effect():
    rewards = []
    for cost, run in (("-0.01", call_json), ("-2.0", rollick_json)):
        Path("own.py").write_text(EXAMPLE.read_text().replace("1.0 if found else -0.01", cost))
        words = [f"{key}={value}" for key, value in TINY.items()]
        rewards.append(run("train", "own.py:Treasure", "env.max_episode_steps=1", *words)["reward_mean"])
    assert rewards == pytest.approx([-0.01, -2.0])


def start(state, random):
    state[1] += normal(random)


def advance(state, action, random):
    state[0] += 1
    return 1, state[0] == 3


def observe(state, observation):
    observation[int(state[0])] = state[1]


def draw(state, pixels):
    pixels.reshape(16, 16)[int(state[0])] = 255


def made(observation_space=None, **changes):
    class Own(NumbaEnv):
        def __init__(self, count):
            both = Spaces(observation_space or spaces.Box(-9, 9, (4,)), spaces.Box(-1, 1, (1,)))
            rules = {"start": start, "advance": advance, "observe": observe} | changes
            super().__init__(both, count, state_size=2, **rules)

    return Own


def test_states_values_and_pixels_start_from_zeros():
    space = spaces.Tuple([spaces.Box(-9, 9, (4,)), spaces.Box(0, 255, (16, 16), np.uint8)])
    rows = own_rows(record(made(space, draw=draw), rollout=100)[0], 0)
    steps = np.eye(16)[np.arange(1200) % 4]
    assert np.array_equal(rows.observation != 0, steps[:, :4]) and np.array_equal(rows.pixels[:, ::16], 255 * steps)
    assert rows.observation[::4, 0].std() == pytest.approx(1, abs=0.15)


def test_a_step_can_have_a_duration_and_an_episode_a_time_limit_and_an_info():
    def timed(state, action, random):
        state[0] += 1
        return 1, False, 2.5 * state[0]

    more = {"advance": timed, "truncated": lambda state: state[0] == 2, "final_info": lambda state: {"at": state[0]}}
    segments, episodes = record(made(**more))
    rows = own_rows(segments, 0)
    assert rows.duration[:6].tolist() == [1, 2.5, 5] * 2 and rows.last[:6].tolist() == [False, False, True] * 2
    assert not rows.terminal.any() and all(episode.info == {"duration": 5, "at": 2} for episode in episodes)


def test_an_index_outside_the_state_is_an_error():
    with pytest.raises(IndexError):
        record(made(advance=lambda state, action, random: (state[2], False)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"start": lambda state, random: Path(state)}, r"cannot compile start\(state, random\)"),
        ({"advance": lambda state, action: (1.0, False)}, r"cannot compile advance\(state, action, random\)"),
        ({"advance": lambda state, action, random: 1.0}, r"must return \(reward, terminated\)"),
        ({"advance": lambda state, action, random: (1.0, False, False)}, "duration.*another number"),
        ({"truncated": lambda state: state[0]}, "must return a bool"),
        ({"observe": lambda state, observation: state}, "must write into its array"),
        ({"observe": None}, "must give observe="),
        ({"draw": draw}, "must leave out draw="),
        ({"mask": draw}, "does not apply to Box actions"),
    ],
)
def test_rules_that_do_not_fit_are_refused(changes, message):
    with pytest.raises(InputError, match=f"Own: .*{message}"):
        record(made(**changes))
