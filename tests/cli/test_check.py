"""`rollick check`: each problem is found, correct envs get no finding, and the slowest part of training is named."""

import json
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest

import rollick
from rollick.cli.check import describe
from rollick.workflows.check.api import _MAX_TICKS
from support import run_faulty_envs as envs
from support.command import call_command
from support.run_plugins import Levers
from support.run_tools import TINY, as_arguments

pytestmark = pytest.mark.learning

NO_HURRY = 1e4


@pytest.fixture(autouse=True)
def _shorter_rollouts(monkeypatch):
    monkeypatch.setattr("rollick.workflows.check.api._MAX_TICKS", 400)
    monkeypatch.setattr("rollick.workflows.check.problems._ENDLESS_STEPS", 300)
    monkeypatch.setattr("rollick.workflows.check.experiments._TICKS", 60)
    monkeypatch.setattr("rollick.workflows.check.speed._MAX_ITERATIONS", 2)


def check(env, settings=None, seconds=NO_HURRY):
    return rollick.check(env, TINY | (settings or {}), seconds=seconds)


def codes(result):
    return {finding.code for finding in result.findings}


FAULTS = {
    name: (level, *case)
    for level, cases in (("error", envs.BLOCKING), ("warning", envs.HARMFUL), ("note", envs.NOTABLE))
    for name, case in cases.items()
}


@pytest.mark.parametrize(("level", "env", "code", "words"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_found_with_its_fix_and_nothing_else_is_blamed(level, env, code, words):
    result = check(env)
    (finding,) = (finding for finding in result.findings if finding.code == code)
    assert finding.level == level and words in f"{finding.message} {finding.mend}"
    assert codes(result) <= {code, "resume_fresh", "resume_differs", "seeds_ignored"}
    assert result.ok == (result.speed is not None) == (level != "error")
    assert words.split()[0] in describe(result)


@pytest.mark.parametrize(("pay", "scale"), [(1e-6, "1e+06"), (1e8, "1e-08")])
def test_the_rewards_scale_is_blamed_only_if_the_learner_does_not_find_it(pay, scale):
    env = envs.variant(pay=lambda self: pay * self.position)
    assert "reward_scale" not in codes(check(env))
    assert f"algo.reward.scale={scale}" in describe(check(env, {"algo.normalize_values": False}))


SOUND = {
    "plain": (envs.Sound, "replayed"),
    "saved": (envs.Saved, "exact"),
    "masked": (envs.Masked, "replayed"),
    "bounded": (envs.steered(gymnasium.spaces.Box(-5, 5, (1,))), "replayed"),
    "CartPole": ("CartPole-v1", "exact"),
    "FrozenLake": ("FrozenLake-v1", "replayed"),
    "Taxi": ("Taxi-v4", "replayed"),
    "HalfCheetah": ("HalfCheetah-v5", "replayed"),
}


@pytest.mark.parametrize(("env", "resume"), SOUND.values(), ids=SOUND)
def test_a_correct_env_gets_no_finding_and_leaves_no_file(env, resume, monkeypatch):
    if env in ("FrozenLake-v1", "Taxi-v4"):  # their rewards are sparse, so they need the whole rollout
        monkeypatch.setattr("rollick.workflows.check.api._MAX_TICKS", _MAX_TICKS)
    result = check(env)
    assert (result.findings, result.resume) == ([], resume)
    assert result.action_masks == (env in (envs.Masked, "Taxi-v4"))
    assert not Path("runs").exists() and not Path(".state").exists()


@pytest.mark.parametrize("fault", ["one world", "fractions for integers"])
def test_a_frame_stack_hides_no_fault(fault):
    env, code, _ = envs.HARMFUL[fault]
    assert code in codes(check(env, {"env.frame_stack": 2}))


def test_a_proper_image_is_no_fault():
    assert codes(check(envs.picture(np.uint8, 255, 200))) <= {"seeds_ignored"}


def test_vector_and_custom_envs_are_checked_too():
    vector = check(lambda: gymnasium.make_vec("CartPole-v1", 4))
    assert (codes(vector), vector.resume) == ({"resume_fresh"}, "fresh")
    assert check(Levers).speed is not None


@pytest.mark.parametrize(
    ("fault", "fix"),
    [
        ("endless", {"env.max_episode_steps": 10**6}),
        ("long durations", {"env.durations": False}),
    ],
)
def test_the_suggested_setting_clears_the_finding(fault, fix):
    assert check(envs.HARMFUL[fault][0], fix).findings == []


@pytest.mark.parametrize(
    "settings",
    [
        {"algo.gama": 1},
        {"env.count": 10**12},
        {"init_from": "absent"},
        {"callbacks": ["absent.py:X"]},
        {"env": "Nil-v0"},
    ],
    ids=str,
)
def test_what_train_refuses_is_an_error_in_the_same_words(settings):
    with pytest.raises(rollick.InputError) as refusal:
        rollick.train("CartPole-v1", TINY | settings)
    assert [finding.message for finding in check("CartPole-v1", settings).findings] == [str(refusal.value)]


def test_workers_that_train_would_refuse_are_an_error():
    assert "each worker needs an env" in check("CartPole-v1", {"workers.count": 5}).findings[0].message


@pytest.mark.parametrize(("cores", "advice"), [(8, "all 8 cores"), (1, "has one core")])
def test_a_slow_env_is_cut_short_and_named_as_the_limit(cores, advice, monkeypatch):
    monkeypatch.setattr("rollick.workflows.check.speed.usable_cores", lambda: cores)
    result = check(envs.Slow, {"algo.rollout": 20_000, "algo.minibatch": 20_000, "stop.steps": 10**6}, seconds=0.3)
    speed = result.speed  # a whole segment would have taken a quarter of an hour
    assert "few_steps" in codes(result) and {finding.level for finding in result.findings} == {"note"}
    assert speed.limited_by == "env" and advice in speed.advice[0]
    assert speed.steps_per_second == pytest.approx(1 / sum(speed.seconds_per_step.values()))
    assert speed.budget_seconds == pytest.approx(10**6 / speed.steps_per_second)


def test_resets_are_blamed_by_their_share_of_the_time_and_not_by_the_first(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("rollick.workflows.check.speed.time", SimpleNamespace(perf_counter=lambda: clock[0]))

    def tips(first_reset, later_resets):
        def reset(self, *, seed=None, options=None):
            clock[0] += later_resets if seed is None else first_reset
            return envs.Sound.reset(self, seed=seed)

        def info(self):
            clock[0] += 1
            return {}

        env = envs.variant(reset=reset, info=info, ends=lambda self: (False, self.steps == 5))
        return " ".join(check(env, {"stop.steps": 10**6}).speed.advice)

    assert "Resets take" not in tips(first_reset=100, later_resets=0)
    assert "Resets take" in tips(first_reset=0, later_resets=100)


def test_a_heavy_learner_is_named_as_the_limit():
    speed = check("CartPole-v1", {"net.backend": "torch", "algo.epochs": 100, "stop.steps": 10**9}).speed
    assert speed.limited_by == "learner" and "device=cuda" in speed.advice[0]


def test_the_command_exits_with_0_unless_training_is_blocked():
    words = ["check", "support.run_faulty_envs:OneWorld", *as_arguments(TINY), "--seconds", 1]
    shown = call_command(*words).stdout
    assert "Fix: Keep all state on self" in shown
    assert "warning  The copies share state" in shown and shown.endswith("Nothing blocks training.\n")
    blocked = call_command(*words, "env.kwargs.size=3", "--json", status=2)
    result = json.loads(blocked.stdout)
    assert (result["ok"], result["speed"], result["findings"][0]["level"]) == (False, None, "error")
    assert "Traceback" not in blocked.stderr
