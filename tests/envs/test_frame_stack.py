"""env.frame_stack gives what Gymnasium's FrameStackObservation would, on any Env."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import FrameStackObservation

import rollick
from rollick import InputError
from support.env_counting import Counting
from support.env_masked import Doors, LastAllowed
from support.env_probes import TINY, Constant, Scripted, Walk, assert_same_rows, build, own_rows, record
from support.run_tools import assert_same_results


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_transitions_equal_those_of_gymnasiums_wrapper(mode):
    source = Walk if mode is None else lambda: SyncVectorEnv([Walk] * 3, autoreset_mode=mode)
    assert_same_rows(record(source, frame_stack=3)[0], record(lambda: FrameStackObservation(Walk(), 3))[0])


def history(rows, frames):
    """For each row, the rows of its stack."""
    index = np.arange(len(rows.first))
    began = np.maximum.accumulate(np.where(rows.first, index, 0))
    return np.maximum(index[:, None] + np.arange(1 - frames, 1), began[:, None])


def test_each_part_is_stacked_and_the_mask_is_not():
    plain, ours = (
        own_rows(record(lambda: Doors("observation"), policy=LastAllowed, frame_stack=frames)[0], 1)
        for frames in (1, 3)
    )
    past, parts = history(plain, 3), np.split(plain.observation, [1, 4], axis=1)
    assert np.array_equal(ours.observation, np.hstack([part[past].reshape(len(past), -1) for part in parts]))
    assert np.array_equal(ours.pixels, plain.pixels[past].reshape(len(past), -1))
    assert np.array_equal(ours.mask, plain.mask) and not ours.mask.all()


def test_agents_that_take_turns_each_stack_their_own_frames():
    def policy(spaces):
        return Scripted(spaces, lambda rows: rows[:, :2])

    segments, _ = record(Counting, count=1, kwargs={"game": "turns"}, policy=policy, frame_stack=3)
    for slot in range(3):
        rows = own_rows(segments, slot)
        assert np.array_equal(rows.observation[:, 1::2], history(rows, 3)) and (rows.observation[:, ::2] == slot).all()


@pytest.mark.parametrize("env_backend", ["compiled", "gymnasium"])
def test_a_stack_resumes_exactly_and_predicts_from_gymnasiums(env_backend):
    config = TINY | {"env.id": "CartPole-v1", "env.frame_stack": 4, "env.backend": env_backend}
    run = rollick.resume(rollick.train(config, quiet=True), {"stop.iterations": 6}, quiet=True)
    assert run.resume == "exact"
    assert_same_results(run, rollick.train(config | {"stop.iterations": 6}, quiet=True))
    observation, _ = FrameStackObservation(gymnasium.make("CartPole-v1"), 4).reset(seed=0)
    assert rollick.load(run).predict(observation)[0] in (0, 1)


def test_a_stack_of_stacked_images_is_refused():
    with pytest.raises(InputError, match="stack of images already"):
        build(lambda: Constant(5, spaces.Box(0, 255, (2, 16, 16, 3), np.uint8)), frame_stack=2)
