"""Images and masks pass through the recorder, a checkpoint and an evaluation's steps unchanged."""

import copy

import numpy as np
import pytest
from gymnasium import spaces

from rollick import InputError
from rollick.collect.collector import Collector
from rollick.collect.evaluation import Quota, play_episodes
from rollick.data.segment import SegmentShape
from rollick.extend import Decision, Env, Policy, Spaces

IMAGE = spaces.Box(0, 255, (8, 8, 3), np.uint8)
OBSERVATION = spaces.Dict(image=IMAGE, rest=spaces.Tuple([spaces.Discrete(20, start=1), spaces.Box(0, 99, (1,))]))


def shown(env, time):
    image = (np.arange(192).reshape(IMAGE.shape) + 7 * time + env).astype(np.uint8)
    return {"image": image, "rest": (time + 1, np.float32([env]))}


class Film(Env):
    """Episodes of four steps. At each time only one action is allowed."""

    outcome = "exact"

    def __init__(self):
        super().__init__(Spaces(OBSERVATION, spaces.Discrete(3)), 2)

    def reset(self, seeds):
        self.time = -1
        self.step(None)

    def step(self, action):
        self.time, now = self.time + 1, self.timestep
        for env in range(self.count):
            rows, _ = self.spaces.encode(shown(env, self.time), np.arange(3) == (self.time + env) % 3)
            now.observation[env], now.pixels[env], now.mask[env] = (array[0] for array in rows)
        now.first[:], now.last[:], now.ended[:] = self.time % 5 == 0, self.time % 5 == 4, self.time % 5 == 4

    def state_dict(self):
        return {"time": self.time}

    def load_state_dict(self, state):
        self.time = state["time"]
        return self.outcome


class Obedient(Policy):
    def act(self, inputs, first, state, active, streams):
        action = inputs.mask.argmax(axis=1)[:, None].astype(np.float32)
        return Decision(action, action, np.zeros(len(action), np.float32))


def filming(outcome="exact"):
    env = Film()
    env.outcome = outcome
    return Collector(env, {"own": Obedient(env.spaces)}, {"own": SegmentShape(3)})


def interrupted_state():
    collector = filming()
    collector.reset([0, 0])
    collector.collect()
    collector.tick()
    return copy.deepcopy(collector.state_dict())


@pytest.mark.parametrize("outcome", ["exact", None])
def test_each_row_keeps_its_image_and_mask_across_segments_and_a_checkpoint(outcome):
    collector = filming(outcome)
    assert collector.load_state_dict(interrupted_state(), [0]) == "exact"
    for start in (3, 6, 9):
        rows = collector.collect().segments["own"].rows
        assert rows.pixels.dtype == np.uint8
        for row, env in np.ndindex(4, 2):
            found = collector.env.spaces.observations.decode(rows.observation[row, env], rows.pixels[row, env])
            np.testing.assert_equal(found, shown(env, start + row))
            assert np.flatnonzero(rows.mask[row, env]).tolist() == [(start + row + env) % 3]


@pytest.mark.parametrize("outcome", [True, "yes", np.zeros(2)])
def test_an_unknown_outcome_of_loading_is_refused(outcome):
    with pytest.raises(InputError, match=r'Film.load_state_dict\(\) returned .* "replayed" or "fresh"'):
        filming(outcome).load_state_dict(interrupted_state(), [0])


def test_the_steps_of_an_evaluation_hold_observations_in_the_form_of_their_space():
    env, steps = Film(), []
    played = play_episodes(
        env, {"own": Obedient(env.spaces)}, Quota(range(2)), 0, deterministic=True, on_step=steps.append
    )
    assert len(list(played)) == 2
    for step, (time, index) in zip(steps, np.ndindex(4, 2), strict=True):
        np.testing.assert_equal((step.observation, step.next_observation), (shown(index, time), shown(index, time + 1)))
        assert step.observation in OBSERVATION and step.action == (time + index) % 3
