"""Every algorithm, by default, on inputs in the user's own units."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import rollick
from support.run_tools import assert_same_results, bits, resume
from support.value_probes import Probe

pytestmark = pytest.mark.learning

OFF_POLICY = {"algo.lr": 3e-3, "algo.minibatch": 64, "algo.warmup": 300, "stop.steps": 2500}
SETTINGS = {
    "ppo": {"env.count": 8, "algo.rollout": 64, "algo.lr": 3e-3, "stop.steps": 6000},
    "impala": {"env.count": 8, "algo.rollout": 16, "algo.lr": 1e-2, "stop.steps": 10_000},
    "dqn": OFF_POLICY | {"algo.updates_per_step": 1},
    "apex": OFF_POLICY | {"algo.updates_per_step": 1, "workers.count": 0},
    "sac": OFF_POLICY | {"algo.temperature": 0.1},
    "simba": OFF_POLICY | {"stop.steps": 1500, "net.critic_hidden": [16]},
    "td3": OFF_POLICY,
}


class Gauge(Probe):
    """It pays for saying whether a reading is above its level. `faults` are wild readings and rewards, by step."""

    def __init__(self, level=0.0, unit=1.0, pay=1.0, continuous=False, faults=()):
        self.level, self.unit, self.pay, self.faults, self.age = level, unit, pay, faults, 0
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def observe(self):
        self.signal = self.np_random.normal()
        return np.float32(
            [1e6 * self.unit + self.level if self.age in self.faults else self.level + self.unit * self.signal]
        )

    def outcome(self, action):
        self.age += 1
        is_right = (np.ravel(action)[0] > 0) == (self.signal > 0)
        return -1e9 * max(self.pay, 1) if self.age in self.faults else self.pay * is_right, True, False


def train(name, kwargs, more=None):
    settings = {
        "algo": name,
        "env.kwargs": kwargs | {"continuous": name in ("sac", "simba", "td3")},
        "net.hidden": [16],
        "threads": 1,
    }
    return rollick.train(Gauge, settings | SETTINGS[name] | (more or {}), quiet=True)


def assert_has_learned(run, level=0.0, unit=1.0, pay=1.0, **_):
    policy, readings = rollick.load(run), level + unit * np.array([[-1.5], [-0.5], [0.5], [1.5]])
    assert (policy.predict(readings)[0].ravel() > 0).tolist() == [False, False, True, True]
    assert policy.value(readings[[0, 3]]) / pay == pytest.approx([1, 1], abs=0.35)


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize(
    "kwargs",
    [
        {"level": 10_000.0, "unit": 50.0, "pay": 1e5, "faults": [3]},
        {"unit": 1e-10, "pay": 1e-10},
        {"faults": [150]},
    ],
    ids=["prices with glitches", "tiny", "glitches"],
)
def test_the_defaults_learn_in_any_units_and_despite_wild_values(name, kwargs):
    assert_has_learned(train(name, kwargs), **kwargs)


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac"])
@pytest.mark.parametrize("how", ["init_from", "resume"])
@pytest.mark.filterwarnings("ignore:The replay buffer holds steps of the earlier env")
def test_fine_tuning_learns_a_task_in_other_units(name, how):
    source = train(name, {"level": 10_000.0, "unit": 50.0, "pay": 1e3})
    changed = {"level": 12_000.0, "unit": 50.0, "pay": 0.01}
    if how == "init_from":
        run = train(name, changed, {"init_from": source, "stop.steps": 2000})
    else:
        run = rollick.resume(source, {"env.kwargs": changed, "stop.steps": source.metrics["steps"] + 2000}, quiet=True)
    assert_has_learned(run, **changed)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_on_an_unchanged_env_the_inherited_statistics_are_continued(name):
    source = train(name, {"level": 10_000.0, "unit": 50.0, "pay": 1e3})
    run = train(name, {"level": 10_000.0, "unit": 50.0, "pay": 1e3}, {"init_from": source, "stop.steps": 1000})
    before, after = (rollick.load(own).weights() for own in (source, run))
    assert after["observation_normaliser.statistics"][0] > before["observation_normaliser.statistics"][0]
    assert after["rewards.histogram"].sum() > before["rewards.histogram"].sum()
    assert after["rewards.unit"] == before["rewards.unit"]


def test_rows_that_wait_for_their_block_survive_a_resume():
    def run_for(iterations):
        return train(
            "dqn",
            {"level": 100.0, "pay": 1e3},
            {"stop.steps": None, "stop.iterations": iterations, "algo.epsilon": 0.3},
        )

    first = run_for(12)
    before = bits(first)["observation_normaliser.mean"]
    resumed = resume(first, 30)
    assert_same_results(resumed, run_for(30))
    assert bits(resumed)["observation_normaliser.mean"] != before


class Jackpot(Probe):
    """The second action nearly always pays 1, and is worth -1. The first pays nothing."""

    def outcome(self, action):
        return 0.0 if action == 0 else -199.0 if self.np_random.random() < 0.01 else 1.0, True, False


@pytest.mark.parametrize(("name", "steps"), [("ppo", 30_000), ("dqn", 10_000)])
def test_a_rare_large_loss_counts_for_what_it_is_worth(name, steps):
    settings = {"algo": name, "net.hidden": [16], "threads": 1, "stop.steps": steps}
    assert rollick.load(rollick.train(Jackpot, settings, quiet=True)).predict([1])[0] == 0


class LateGoal(Probe):
    """At first it pays a thousandth, and then 1000."""

    age = 0

    def outcome(self, action):
        self.age += 1
        return 1e-3 if self.age < 1200 else 1000.0, True, False


def test_the_unit_of_values_follows_rewards_that_appear_late():
    settings = OFF_POLICY | {"algo": "dqn", "env.count": 1, "net.hidden": [16], "threads": 1, "algo.replay.size": 500}
    run = rollick.train(LateGoal, settings | {"stop.steps": 4000}, quiet=True)
    assert rollick.load(run).value([1]) == pytest.approx(1000, rel=0.05)
    assert run.metrics["learn/q_mean"] == pytest.approx(1000, rel=0.05)


@pytest.mark.parametrize("name", ["bc", "iql"])
def test_a_wild_row_in_recorded_data_does_no_harm(name):
    random = np.random.default_rng(0)
    signal = random.normal(size=2000)
    actions = signal > 0 if name == "bc" else random.random(2000) < 0.5
    rows = np.column_stack([1e-10 * signal, actions, 1e4 * (actions == (signal > 0)), np.ones(2000)])
    rows[7] = 1e6, 1, -1e15, 1
    np.savetxt("log.csv", rows, "%.8g", ",", header="observation,action,reward,terminated", comments="")
    data = {"path": Path("log.csv"), "actions": 2, "ends": "terminated"}
    settings = {"algo": name, "data": data, "stop.steps": 500, "net.hidden": [16], "algo.lr": 1e-2, "threads": 1}
    policy = rollick.load(rollick.train(settings, quiet=True))
    assert policy.predict([[-1e-10], [1e-10]])[0].tolist() == [0, 1]
