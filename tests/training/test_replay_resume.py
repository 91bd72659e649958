"""Runs with replay: exact resume, and checkpoints that share what has not changed."""

import os
import shutil
from unittest.mock import Mock

import pytest

import rollick
from rollick.data.replay import buffer
from rollick.runs.checkpoint import read_checkpoint
from support.config_helpers import resolved
from support.run_process import lines_logged, newest_step, running, wait_until
from support.run_tools import as_arguments, assert_same_results, bits, resume

pytestmark = pytest.mark.learning
SMALL = {"env.count": 3, "net.hidden": [8], "threads": 1, "checkpoint.every_seconds": None, "preset": "none"}
SMALL |= {"algo.rollout": 10, "algo.minibatch": 16, "algo.warmup": 70, "algo.updates_per_step": 0.15}
SMALL |= {"algo.n_step": 3, "algo.replay.size": 200, "env.max_episode_steps": 17, "algo.normalize_observations": True}
BETA = {"algo.replay.prioritized": True, "algo.replay.beta.steps": 1000}
RUNS = {
    "dqn": ("CartPole-v1", {**BETA, "algo.epsilon.steps": 900, "algo.target_every": 7, "algo.dueling": True}),
    "sac": ("Pendulum-v1", {"algo.replay.beta.steps": 1000, "env.backend": "gymnasium"}),
    "simba": ("Pendulum-v1", {**BETA, "net.residual_blocks": 1}),
    "td3": ("Pendulum-v1", {"algo.replay.beta.steps": 1000, "algo.policy_delay": 3, "net.layer_norm": True}),
}


@pytest.fixture(params=RUNS)
def name(request):
    return request.param


@pytest.fixture
def _small_pieces(monkeypatch):
    monkeypatch.setattr(buffer, "_MOST_PIECE_ROWS", 40)


def settings_of(name, settings=None):
    return {"algo": name, **SMALL, **RUNS[name][1], **(settings or {})}


def train(name, iterations, settings=None):
    return rollick.train(RUNS[name][0], settings_of(name, settings) | {"stop.iterations": iterations}, quiet=True)


def pieces(checkpoint):
    return {path.name: path.stat().st_ino for path in checkpoint.glob("replay-*")}


@pytest.mark.usefixtures("_small_pieces")
def test_a_run_resumed_in_the_warm_up_and_after_the_ring_is_full_is_an_unbroken_one(name, backend):
    run = train(name, 0, {"net.backend": backend})
    with pytest.warns(rollick.RollickWarning, match="untrained"):
        assert resume(run, 1).resume == "exact"
    for iterations in (10, 20):
        run = resume(run, iterations)
        assert run.resume == "exact"
    assert run.metrics["updates"] > 70
    assert_same_results(run, train(name, 20, {"net.backend": backend}))


@pytest.mark.process
def test_a_killed_run_ends_as_an_unbroken_one(tmp_path):
    name = "dqn"
    run = tmp_path / "killed"
    endless = as_arguments(settings_of(name, {"stop.steps": None, "checkpoint.every_iterations": 3}))
    with running("train", RUNS[name][0], *endless, "--out", run) as process:
        wait_until(process, lambda: newest_step(run) > 300)
    iterations = lines_logged(run) + 5
    assert resume(run, iterations).resume == "exact"
    assert_same_results(run, train(name, iterations))


@pytest.mark.process
@pytest.mark.slow
@pytest.mark.parametrize("name", ["dqn", "td3"])
def test_workers_give_the_same_results(name):
    assert_same_results(train(name, 8, {"workers.count": 2}), train(name, 8))


def test_either_backend_continues_the_others_run(name):
    run = resume(train(name, 6, {"net.backend": "torch"}), 8, {"net.backend": "compiled"})
    run, unbroken = resume(run, 10, {"net.backend": "torch"}), train(name, 10)
    for key in (key for key in unbroken.metrics if key.startswith("learn/")):
        assert run.metrics[key] == pytest.approx(unbroken.metrics[key], rel=1e-2)


@pytest.mark.parametrize("name", ["dqn", "sac"])
def test_overrides_hold_on_resume(name):
    run = train(name, 5)
    before = bits(run)
    own = {"dqn": ("algo.epsilon", "learn/epsilon"), "sac": ("algo.temperature", "learn/temperature")}[name]
    run = resume(run, 8, {"algo.lr": 0, own[0]: 0.125, "algo.replay.size": 50, "env.count": 3})
    assert bits(run) == before and run.metrics[own[1]] == pytest.approx(0.125)


def test_epsilon_falls_over_a_fifth_of_the_budget_and_is_stored_with_the_policy():
    run = rollick.train(
        "CartPole-v1", {"algo": "dqn", **SMALL, "algo.epsilon.end": 0.2, "stop.steps": 1000}, quiet=True
    )
    assert run.config.algo.epsilon.steps == 200 and rollick.load(run).exploration == 0.2
    assert run.history[3]["learn/epsilon"] == pytest.approx(1 - 0.8 * run.history[2]["steps"] / 200)


@pytest.mark.usefixtures("_small_pieces")
def test_steps_that_were_saved_before_are_not_written_again_even_after_a_resume():
    run = resume(train("dqn", 8, {"checkpoint.keep": "all"}), 9)
    older, newer = map(pieces, run.checkpoints)
    assert len(newer) == 6 and len(set(newer.items()) - set(older.items())) == 1
    shutil.rmtree(run.checkpoints[0])
    assert_same_results(resume(run, 12), train("dqn", 12))


@pytest.mark.usefixtures("_small_pieces")
def test_without_links_or_with_a_changed_file_a_checkpoint_is_written_whole(monkeypatch):
    with rollick.Trainer("CartPole-v1", settings_of("dqn", {"checkpoint.keep": "all"})) as trainer:
        for _ in range(3):
            trainer.step()
        (trainer.save() / "replay-0-40.safetensors").write_bytes(b"spoilt")
        trainer.step()
        second = trainer.save()
        trainer.step()
        monkeypatch.setattr(os, "link", Mock(side_effect=OSError))
        third = trainer.save()
    assert not set(pieces(second).values()) & set(pieces(third).values())
    assert not any(read_checkpoint(path, to_resume=True).damaged_pieces for path in (second, third))


def test_a_damaged_replay_buffer_is_passed_over_by_resume_and_does_not_trouble_load():
    run = train("dqn", 6, {"checkpoint.every_iterations": 3})
    [piece] = run.checkpoint.glob("replay-*")
    piece.write_bytes(piece.read_bytes()[:-1] + b"\xff")
    assert rollick.load(run).origin.path == run.checkpoint
    with pytest.warns(rollick.RollickWarning) as warnings:
        resume(run, 8)
    assert "does not match its checksum" in str(warnings[0].message)
    assert_same_results(run, train("dqn", 8))


@pytest.mark.usefixtures("_small_pieces")
def test_damage_that_checkpoints_share_costs_only_the_steps_up_to_it():
    run = train("dqn", 6, {"checkpoint.every_iterations": 1})
    (run.checkpoint / "replay-40-80.safetensors").write_bytes(b"spoilt")
    with pytest.warns(rollick.RollickWarning, match="keeps only the later steps"):
        trainer = rollick.Trainer.restore(run)
    with trainer:
        assert (trainer.resume, trainer.metrics["iteration"], len(trainer.parts.policy_trainer.buffer)) == (
            "fresh",
            6,
            103,
        )
        assert trainer.step()["updates"] > run.metrics["updates"]
        assert not read_checkpoint(trainer.save(), to_resume=True).damaged_pieces


def test_another_task_starts_with_an_empty_replay_buffer():
    run = train("sac", 3)
    with pytest.warns(rollick.RollickWarning, match="starts empty"):
        run = resume(run, 6, {"env.kwargs.g": 1.0})
    with rollick.Trainer.restore(run) as trainer:
        assert len(trainer.parts.policy_trainer.buffer) == 93


def test_a_later_fraction_or_tau_is_not_overruled_by_what_came_before():
    run = resume(train("dqn", 3), 4, {"algo.epsilon.fraction": 0.5})
    assert run.config.algo.epsilon.steps == 500_000
    assert resolved("ALE/Pong-v5", "algo=dqn", "algo.tau=0.01").algo.target_every is None


def test_init_from_takes_the_policy_and_refuses_another_kind(name):
    source = train(name, 5)
    assert bits(train(name, 0, {"init_from": source.path})) == bits(source)
    with pytest.raises(rollick.InputError, match=f"another kind than this run's. It suits {name}"):
        rollick.train(RUNS[name][0], {"init_from": source.path}, quiet=True)
    if name == "dqn":
        with pytest.raises(rollick.InputError, match=r"set algo\.dueling=true"):
            train(name, 0, {"init_from": source.path, "algo.dueling": False})


def test_check_times_the_updates(name):
    report = rollick.check(RUNS[name][0], {"algo": name, "threads": 1}, seconds=0.5)
    assert report.ok and report.speed.seconds_per_step["learner"] > 0
