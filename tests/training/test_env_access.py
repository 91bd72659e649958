"""env_method, set_attr and get_attr do the same wherever the envs run, and outlast the envs."""

import os
import signal

import gymnasium
import numpy as np
import pytest

import rollick
from rollick import InputError, RollickWarning
from rollick.envs.calls import EnvCall
from rollick.placement.ipc import call_log
from support.agent_envs import Signal
from support.curriculum_envs import Curriculum, Levels, SavingLevels, SelfJudging
from support.run_tools import EVERY_CHECKPOINT, TINY, assert_same_results, logged, resume, train

CALLBACK = {"callbacks": ["support.curriculum_envs:Curriculum"]}
DQN = {"algo": "dqn", "env.count": 4, "algo.rollout": 16, "algo.warmup": 20, "net.hidden": [8], "threads": 1}


def wrapped():
    return gymnasium.wrappers.TimeLimit(gymnasium.wrappers.ClipReward(Levels(), max_reward=99), 99)


def test_calls_reach_the_env_beneath_its_wrappers_and_give_copies():
    with rollick.Trainer(wrapped, TINY) as trainer:
        assert trainer.set_attr("level", 5, indices=[3, 0]) == [None, None]
        assert [level for level, _ in trainer.env_method("raise_level", by=2)] == [7, 2, 2, 7]
        assert trainer.get_attr("level", 3) == [7] and trainer.get_attr("_max_episode_steps") == [99] * 4
        bonus = np.zeros(())
        trainer.set_attr("bonus", bonus)
        bonus += 1
        assert trainer.get_attr("bonus") == [0] * 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda trainer: trainer.set_attr("levle", 1), "has no 'levle'. Did you mean level"),
        (lambda trainer: trainer.env_method("level"), "is no method"),
        (lambda trainer: trainer.env_method("reset"), "would break the episodes"),
        (lambda trainer: trainer.set_attr("level", object()), "not an array or a plain value"),
        (lambda trainer: trainer.get_attr("action_space"), "is a Discrete"),
        (lambda trainer: trainer.get_attr("level", [4]), "from 0 to 3"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_run_whole(call, message):
    with rollick.Trainer(Levels, TINY) as trainer:
        with pytest.raises(InputError, match=message):
            call(trainer)
        assert trainer.step()["reward_max"] == 0
    assert resume(trainer.path, 2).resume == "replayed"


def test_a_compiled_env_says_how_to_reach_gymnasiums():
    with rollick.Trainer("CartPole-v1", TINY) as trainer, pytest.raises(InputError, match=r"env\.backend=gymnasium"):
        trainer.set_attr("gravity", 1.0)
    with rollick.Trainer("CartPole-v1", TINY | {"env.backend": "gymnasium"}) as trainer:
        trainer.set_attr("gravity", 1.0)
        assert trainer.get_attr("gravity") == [1.0] * 4


@pytest.mark.parametrize(("env", "resumed"), [(Levels, "replayed"), (SavingLevels, "exact")])
def test_a_curriculum_goes_on_after_a_resume_as_if_unbroken(env, resumed):
    whole = train(6, CALLBACK, env)
    assert [line["level"] for line in logged(whole)] == [1, 2, 3, 4, 5, 6]
    again = resume(resume(train(2, CALLBACK, env), 3), 6)
    assert again.resume == resumed
    assert_same_results(again, whole)


def test_new_episodes_get_the_calls_too_and_the_replay_buffer_stays_until_the_task_changes():
    first = rollick.train(Levels, DQN | {"stop.iterations": 3}, callbacks=[Curriculum()], quiet=True)
    with pytest.warns(RollickWarning, match="New episodes start"):
        trainer = rollick.Trainer.restore(first.path, {"env.count": 2}, callbacks=[])
    with trainer:
        assert (trainer.resume, trainer.get_attr("level"), trainer.get_attr("bonus")) == ("fresh", [3, 3], [0, 0.75])
        assert trainer.parts.loaded_pieces
    with (
        pytest.warns(RollickWarning, match="starts empty"),
        rollick.Trainer.restore(first.path, {"env.kwargs.level": 1}, callbacks=[]) as trainer,
    ):
        assert trainer.get_attr("level") == [1, 1]


def test_a_remembered_call_that_no_longer_works_is_an_error(monkeypatch):
    run = train(2, CALLBACK, Levels)
    monkeypatch.delattr(Levels, "raise_level")
    with pytest.warns(RollickWarning), pytest.raises(InputError, match=r"had called env_method\('raise_level'\)"):
        resume(run, 3)


def test_a_repeated_method_has_the_effect_that_it_had_and_a_reading_one_may_fail():
    class Judging(rollick.Callback):
        def on_iteration(self, metrics):
            for name in ("pace", "promote_if_ready", "draw_bonus"):
                self.trainer.env_method(name)

    whole = train(6, {}, SelfJudging, callbacks=[Judging()])
    first = train(4, {}, SelfJudging, callbacks=[Judging()])
    with pytest.warns(RollickWarning, match=r"env_method\('pace'\), which fails"):
        again = resume(first, 6)
    assert again.resume == "replayed" and logged(again) == logged(whole)


class ScaledSignal(Signal):
    scale = 1.0

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        return observations, {agent: self.scale * reward for agent, reward in rewards.items()}, *rest


def test_envs_with_several_agents():
    class Scaling(rollick.Callback):
        def on_iteration(self, metrics):
            self.trainer.set_attr("scale", metrics["iteration"] + 1.0)

    whole = train(4, {"algo.rollout": 7}, ScaledSignal, callbacks=[Scaling()])
    assert whole.metrics["reward_max"] > whole.history[0]["reward_max"]
    assert logged(resume(train(2, {"algo.rollout": 7}, ScaledSignal, callbacks=[Scaling()]), 4)) == logged(whole)


@pytest.mark.parametrize(
    "kind", [gymnasium.vector.SyncVectorEnv, pytest.param(gymnasium.vector.AsyncVectorEnv, marks=pytest.mark.process)]
)
def test_a_vector_env(kind):
    def make():
        return kind([wrapped] * 2)

    with rollick.Trainer(make, TINY | {"env.count": 2}) as trainer:
        trainer.set_attr("level", 3)
        trainer.env_method("raise_level")
    with pytest.warns(RollickWarning, match="vector env"), rollick.Trainer.restore(trainer.path, env=make) as trainer:
        assert trainer.get_attr("level") == [4, 4]


@pytest.mark.process
@pytest.mark.slow
def test_workers_give_the_same_and_a_replacement_gets_the_calls():
    whole = train(5, CALLBACK, Levels)
    run = train(4, CALLBACK | EVERY_CHECKPOINT | {"workers.count": 2}, Levels)
    earlier = f"{run.path}@{run.history[1]['steps']}"  # what a kill in the third iteration leaves
    with pytest.warns(RollickWarning, match="were moved"):
        trainer = rollick.Trainer.restore(earlier)
    with trainer:
        for _ in range(3):
            trainer.step()
        trainer.save()
        assert_same_results(trainer.path, whole)
        [worker] = trainer.env_method("process_id", indices=3, remember=False)
        assert worker != os.getpid()
        os.kill(worker, signal.SIGKILL)
        with pytest.warns(RollickWarning, match="SIGKILL"):
            assert trainer.get_attr("level") == [5] * 4
        trainer.step()
        assert trainer.get_attr("level") == [6] * 4 and trainer.get_attr("bonus") == [0, 1.5, 1.5, 0]


def test_the_log_forgets_overwritten_values_and_has_a_limit(monkeypatch):
    def call(kind, name, value):
        return EnvCall(kind, name, call_log.Arguments.of(kind, (value,), {}), None, True)

    monkeypatch.setattr(call_log, "_RECENT", 2)
    monkeypatch.setattr(call_log, "MAX_CALLS", 12)
    log = call_log.CallLog()
    for entry in [call("set_attr", "a", 1), call("env_method", "b", 2), *(call("set_attr", "a", n) for n in range(99))]:
        log.add(entry)
    values = [entry.arguments()[0][0] for entry in log.calls]
    assert values[:2] == [1, 2] and values[-2:] == [97, 98] and len(values) < 10
    with pytest.raises(InputError, match="remember=False"):
        for _ in range(12):
            log.add(call("env_method", "b", 2))
