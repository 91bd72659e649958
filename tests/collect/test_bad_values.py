"""A value that cannot be used stops the run, by name, before anything is learned from it."""

import itertools

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rollick
from rollick import RunError
from support.env_counting import Answering, Counting
from support.env_probes import TINY, Constant, record

FAULTS = {
    "NaN observation": (0, np.array([0, np.nan], np.float32), r"observation \(value 1 of it\) is nan"),
    "infinite observation": (0, np.array([-np.inf, 0], np.float32), r"observation \(value 0 of it\) is -inf"),
    "observation beyond float32": (0, [0, 1e300], r"observation \(value 1 of it\) is inf"),
    "infinite reward": (1, np.inf, "reward is inf"),
    "NaN reward": (1, np.nan, "reward is nan"),
    "reward beyond float32": (1, 1e39, r"reward is 1e\+39"),
    "negative duration": (4, {"duration": -1}, r'info\["duration"\] is -1'),
    "NaN duration": (4, {"duration": np.nan}, r'info\["duration"\] is nan'),
}


class Faulty(Constant):
    metadata = {"durations": True}  # noqa: RUF012

    def __init__(self, fault, length):
        super().__init__(length)
        self.fault = fault

    def step(self, action):
        result = list(super().step(action))
        if self.fault and self.steps == 100:
            position, result[position], _ = FAULTS[self.fault]
        return tuple(result)


def second_of_three(fault, length=500):
    faults = itertools.cycle([None, fault, None])
    return lambda: Faulty(next(faults), length)


@pytest.mark.parametrize("fault", FAULTS)
def test_training_stops_with_weights_and_normalisers_unchanged(fault):
    with rollick.Trainer(second_of_three(fault), TINY) as trainer:
        while trainer.metrics["steps"] < 3 * 96:
            trainer.step()
        before = trainer.policy.weights()
        with pytest.raises(RunError, match=f"env 1, at step 100 of its episode: its {FAULTS[fault][2]}"):
            trainer.step()
        np.testing.assert_equal(trainer.policy.weights(), before)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("length", [100, 500], ids=["final step", "inner step"])
@pytest.mark.parametrize("fault", ["NaN observation", "negative duration"])
def test_a_vector_env_is_checked_too(mode, length, fault):
    def make():
        return SyncVectorEnv([second_of_three(fault, length)] * 3, autoreset_mode=mode)

    with pytest.raises(RunError, match=f"env 1, at step 100 of its episode: its {FAULTS[fault][2]}"):
        rollick.train(make, TINY | {"stop.iterations": 10}, quiet=True)


def test_the_checkpoint_before_the_fault_stays_and_evaluation_stops_too():
    make, settings = second_of_three("NaN reward"), {"stop.iterations": 10, "checkpoint.every_iterations": 1}
    with pytest.raises(RunError):
        rollick.train(make, TINY | settings, out="run", quiet=True)
    assert rollick.load("run").version == 5
    with pytest.raises(RunError, match="env 1, at step 100"):
        rollick.evaluate("run", env=make)


def test_a_first_observation_is_checked():
    class Stillborn(Constant):
        def reset(self, **_):
            return np.full(2, np.nan), {}

    with pytest.raises(RunError, match="env 0, at step 0"):
        rollick.train(Stillborn, TINY, quiet=True)


@pytest.mark.parametrize(
    ("field", "value", "message"), [("reward", np.nan, "reward is nan"), ("terminal", True, "terminal flag is set")]
)
def test_the_agent_is_named_if_there_are_several(field, value, message):
    class Spoiled(Counting):
        def reset(self, seeds):
            super().reset(seeds)
            getattr(self.timestep, field)[5] = value

    with pytest.raises(RunError, match=f"env 1, agent agent_2, at step 0 of its episode: its {message}"):
        record(Spoiled, policy=Answering, kwargs={"game": "simultaneous"})
