"""What a resumed run keeps, and what may be changed."""

import shutil

import numpy as np
import pytest
from pydantic.fields import FieldInfo

import rollick
from support import run_envs
from support.run_tools import (
    EVERY_CHECKPOINT,
    assert_same_results,
    bits,
    logged,
    record,
    resume,
    saved_iterations,
    snapshot,
    train,
)

pytestmark = pytest.mark.learning

GYMNASIUM = {"env.backend": "gymnasium", "env.max_episode_steps": 23}
CONTINUED = {
    "compiled discrete": ("CartPole-v1", {}, "exact"),
    "compiled box": ("Pendulum-v1", {"env.max_episode_steps": 23}, "exact"),
    "stock discrete": ("CartPole-v1", GYMNASIUM, "exact"),
    "stock box": ("Pendulum-v1", GYMNASIUM, "exact"),
    "own state": (run_envs.Saving, {"env.max_episode_steps": 11}, "exact"),
    "replayed discrete": (run_envs.Walk, {}, "replayed"),
    "replayed box": (run_envs.Walk, {"env.kwargs.continuous": True}, "replayed"),
    "torch discrete": ("CartPole-v1", {"net.backend": "torch"}, "exact"),
    "torch box": ("Pendulum-v1", {"net.backend": "torch", "env.max_episode_steps": 23}, "exact"),
}


@pytest.mark.parametrize(("env", "settings", "outcome"), CONTINUED.values(), ids=CONTINUED)
def test_a_run_resumed_after_every_iteration_is_an_unbroken_one(env, settings, outcome):
    run = train(0, settings, env)
    for iterations in range(1, 4):
        run = resume(run, iterations)
        assert run.resume == outcome
    assert_same_results(run, train(3, settings, env))


@pytest.mark.parametrize("env", ["Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"])
@pytest.mark.parametrize("env_backend", ["compiled", "gymnasium"])
def test_every_env_that_is_reported_exact_is_so(env, env_backend):
    settings = {**GYMNASIUM, "env.backend": env_backend}
    run = resume(train(2, settings, env), 5)
    assert run.resume == "exact"
    assert_same_results(run, train(5, settings, env))


def test_runs_that_differ_in_their_seed_do_not_compare_equal():
    one, other = train(2), train(2, {"seed": 1})
    assert bits(one) != bits(other) and logged(one) != logged(other)


FRESH = {
    "state that outlives episodes": (run_envs.Ageing, {}, "gave other results"),
    "a state_dict inside a wrapper": (run_envs.wrapped_saving, {}, "gave other results"),
    "a state that no longer loads": (run_envs.Unloadable, {}, "renamed"),
    "a vector env": (run_envs.vector, {}, "vector env"),
    "more envs": ("CartPole-v1", {"env.count": 5}, "differ from the saved"),
    "another env backend": ("CartPole-v1", {"env.backend": "gymnasium"}, "differ from the saved"),
}


@pytest.mark.parametrize(("env", "changes", "cause"), FRESH.values(), ids=FRESH)
def test_episodes_that_cannot_be_continued_start_fresh_and_learning_is_kept(env, changes, cause):
    run = train(3, env=env)
    with pytest.warns(rollick.RollickWarning, match=cause):
        trainer = rollick.Trainer.restore(run, changes)
    with trainer:
        assert trainer.resume == record(run)["resumes"][0]["resume"] == "fresh"
        assert bits(trainer.policy) == bits(run)
        assert trainer.parts.learner.updaters["policy"].steps == run.metrics["updates"] > 0
        assert trainer.step()["iteration"] == 4


def test_an_episode_longer_than_the_log_of_actions_starts_fresh(monkeypatch):
    monkeypatch.setattr("rollick.envs.adapters.gym_state.MAX_LOG_STEPS", 20)
    run = train(2, {"env.backend": "gymnasium"}, "Pendulum-v1")
    with pytest.warns(rollick.RollickWarning, match="longer than the log"):
        assert resume(run, 3).resume == "fresh"


def test_a_log_that_was_trimmed_on_the_way_still_replays():
    settings = {"algo.rollout": 300, "algo.minibatch": 1200, "env.backend": "gymnasium"}
    assert_same_results(resume(train(1, settings, "Pendulum-v1"), 2), train(2, settings, "Pendulum-v1"))


def test_a_state_that_cannot_be_stored_does_not_cost_the_weights():
    with pytest.warns(rollick.RollickWarning, match="world is a object"):
        run = train(2, env=run_envs.Unstorable)
    with rollick.Trainer.restore(run) as trainer:
        assert (trainer.resume, trainer.policy.version) == ("fresh", 2)


ADAPTING = {
    "linear rate": ({"algo.lr": {"schedule": "linear", "start": 1e-2, "steps": 2000}}, "learn/lr"),
    "adaptive rate": ({"algo.lr": {"schedule": "adaptive", "start": 1e-5}}, "learn/lr"),
    "adaptive penalty": ({"algo.kl_penalty": {"coef": 1.0, "target": 10.0}}, "learn/kl_coef"),
}


@pytest.mark.parametrize(("settings", "metric"), ADAPTING.values(), ids=ADAPTING)
def test_changing_values_continue_as_in_an_unbroken_run(settings, metric):
    run = resume(train(3, settings), 6)
    assert len({line[metric] for line in run.history}) == 6
    assert_same_results(run, train(6, settings))


def test_extending_a_run_does_not_stretch_a_schedule_that_ends_above_zero():
    rate = {"schedule": "linear", "start": 1e-2, "end": 1e-3}
    run = resume(train(None, {"algo.lr": rate, "stop.steps": 300}), None, {"stop.steps": 600})
    rates = [line["learn/lr"] for line in run.history]
    assert rates == sorted(rates, reverse=True) and rates[0] > rates[-1] == 1e-3


@pytest.mark.parametrize(
    ("backend", "rate"),
    [("torch", 3e-3), *(("compiled", ADAPTING[name][0]["algo.lr"]) for name in ("linear rate", "adaptive rate"))],
)
def test_a_rate_of_zero_on_resume_keeps_the_weights_fixed(backend, rate):
    run = train(2, {"algo.lr": rate, "net.backend": backend})
    before = bits(run)
    assert bits(resume(run, 4, {"algo.lr": 0})) == before
    assert bits(resume(run, 5)) == before  # the override is now the run's own setting
    assert bits(resume(run, 6, {"algo.lr": 1e-3})) != before


def test_a_new_start_overrides_what_an_adaptive_rate_had_reached():
    run = resume(train(3, ADAPTING["adaptive rate"][0]), 4, {"algo.lr.start": 5e-3})
    assert run.metrics["learn/lr"] == 5e-3


@pytest.mark.parametrize(("backend", "env"), [("compiled", "CartPole-v1"), ("torch", "Pendulum-v1")])
def test_either_backend_continues_the_others_run(backend, env):
    other = {"compiled": "torch", "torch": "compiled"}[backend]
    run = resume(train(3, {"net.backend": backend}, env), 4, {"net.backend": other})
    assert run.backend == other
    expected = rollick.load(train(4, {"net.backend": backend}, env)).weights()
    for name, array in rollick.load(run).weights().items():  # a step moves a weight by about 3e-3
        np.testing.assert_allclose(array, expected[name], rtol=1e-4, atol=2e-5, err_msg=name)


def test_the_number_of_threads_may_change():
    assert_same_results(resume(train(2), 4, {"threads": 2}), train(4))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"net.hidden": [9]}, "net.hidden"),
        ({"net.activation": "relu"}, "net.activation"),
        ({"seed": 5}, "seed"),
        ({"net.log_std_init": -1}, "log_std_init sets a run's first weights"),
        ({"init_from": "another"}, "init_from sets a run's first weights"),
        ({"algo.normalize_observations": False}, "normalize_observations"),
        ({"algo.gama": 0.9}, "gamma"),
        ({"env": "Acrobot-v1"}, "was made for"),
    ],
)
def test_a_refused_resume_changes_nothing(change, message):
    run = train(3, EVERY_CHECKPOINT)
    before = snapshot(run.path)
    with pytest.raises(rollick.InputError, match=message):
        resume(run.checkpoints[0], 5, change)
    assert snapshot(run.path) == before


def test_lines_after_the_checkpoint_are_trimmed_from_the_metrics():
    run = train(5, {"checkpoint.every_iterations": 3})
    shutil.rmtree(run.checkpoint)
    with (run.path / "metrics.jsonl").open("a") as file:
        file.write('{"steps": 400, "iterat')
    rollick.Trainer.restore(run).close()
    assert [line["iteration"] for line in logged(run)] == [1, 2, 3]
    assert_same_results(resume(run, 6), train(6))


def test_resuming_an_earlier_checkpoint_sets_the_later_ones_aside():
    run = train(4, EVERY_CHECKPOINT)
    later, log = {path.name: snapshot(path) for path in run.checkpoints[2:]}, logged(run)
    with pytest.warns(rollick.RollickWarning, match="moved to"):
        resume(f"{run.path}@{run.checkpoints[1].name}", 3, {"algo.lr": 0})
    (aside,) = (run.path / "set-aside").iterdir()
    assert {name: snapshot(aside / name) for name in later} == later
    assert logged(aside) == log
    assert saved_iterations(run) == [1, 2, 3] and logged(run)[-1]["learn/lr"] == 0


def test_a_finished_run_is_left_as_it_is():
    run = train(2)
    before = snapshot(run.path / "checkpoints")
    again = rollick.resume(run, quiet=True)
    assert (again.stopped_by, again.metrics, again.checkpoint) == ("iterations", run.metrics, run.checkpoint)
    assert snapshot(run.path / "checkpoints") == before


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_run_continues_in_its_new_place(tmp_path, carry):
    run = train(2, env=run_envs.Saving)
    place = tmp_path / "new place" / "übung@2"
    place.parent.mkdir()
    carry(run.path, place)
    left_behind = snapshot(run.path)
    assert resume(place, 4).path == place
    assert_same_results(place, train(4, env=run_envs.Saving, out="unbroken"))
    assert snapshot(run.path) == left_behind


def test_a_runs_config_repeats_it():
    run = train(3, ADAPTING["linear rate"][0])
    assert_same_results(rollick.train(run.path / "config.yaml", quiet=True), run)


@pytest.mark.parametrize("name", ["run.json", "config.yaml"])
def test_a_checkpoint_needs_neither_the_record_nor_the_config_beside_it(name):
    run = train(2)
    (run.path / name).unlink()
    assert_same_results(resume(run, 4), train(4))


def test_a_resume_asks_for_defaults_as_the_lowest_allowed_pydantic_demands(monkeypatch):
    get_default = FieldInfo.get_default

    def as_in_2_10_0(field, *, call_default_factory=False, validated_data=None):
        if call_default_factory and field.default_factory and validated_data is None:
            raise ValueError("'validated_data' must be provided if 'call_default_factory' is True.")
        return get_default(field, call_default_factory=call_default_factory, validated_data=validated_data)

    monkeypatch.setattr(FieldInfo, "get_default", as_in_2_10_0)
    assert resume(train(1), 2).metrics["iteration"] == 2
