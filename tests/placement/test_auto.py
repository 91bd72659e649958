"""`workers.count=auto`."""

import math
import threading
from pathlib import Path

import numpy as np
import pytest

import rollick
from rollick.placement.driver import auto_count
from rollick.placement.driver.auto_count import Work, fastest_count
from rollick.placement.worker.measure import measure_speed
from support.command import call_json
from support.env_counting import Counting
from support.run_envs import Saving, Walk
from support.run_tools import TINY, assert_same_results, record, resume, train
from support.worker_envs import Slow, marks, vector

AUTO = {**TINY, "workers.count": "auto"}
_LOCK = threading.Lock()


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr("rollick.training.parts.usable_cores", lambda: 2)


@pytest.mark.parametrize(
    ("work", "costs", "most", "expected", "words"),
    [
        (Work(16, 128, 500), (1e-4, 100, 1.0), 4, 4, "100 microseconds"),
        (Work(16, 128, math.inf), (1e-2, 100, 1.0), 7, 6, "10.0 ms"),  # a seventh would shorten no share
        (Work(16, 128, 2), (1e-4, 100, 1.0), 4, 0, "too short"),
        (Work(16, 128, math.inf, seconds=0.5), (1e-4, 100, 1.0), 4, 0, "too short"),
        (Work(4, 8, math.inf), (5e-6, 100, 1.0), 4, 0, "handing each segment over"),
        (Work(16, 128, math.inf), (1e-4, 10**6, 1.0), 4, 0, "handing each segment over"),
        (Work(16, 128, math.inf, is_central=True), (2e-4, 100, 1.0), 16, 4, "200 microseconds"),
        (Work(16, 128, math.inf, is_central=True), (5e-5, 100, 1.0), 16, 0, "handing each step over"),
        (Work(16, 128, math.inf), (1e-2, 100, 1.0), 1, 0, "memory"),
    ],
)
def test_it_weighs_the_envs_time_against_starting_and_handing_over(work, costs, most, expected, words):
    chosen = fastest_count(work, *costs, most)
    assert chosen.workers == expected and words in chosen.reason


@pytest.mark.process
@pytest.mark.slow
def test_a_slow_env_gets_workers_undisturbed_and_a_resume_keeps_them_without_measuring(monkeypatch):
    np.random.seed(1)
    with rollick.Trainer(Slow, AUTO | {"stop.iterations": 10**6}) as trainer:
        assert "2 processes with 2 envs each (auto: a step takes" in trainer.parts.describe()["workers"]
        trainer.step()
        trainer.save()
    assert np.random.random() == np.random.RandomState(1).random()
    assert marks("closed") == marks("made") == ["0.0", "0.1", "0.2", "0.3", "1.0", "1.1"]
    monkeypatch.setattr("rollick.training.parts.choose_count", None)
    run = resume(trainer.path, 2, env=Slow)
    assert record(run)["resumes"][0]["chosen"]["workers.count"] == 2 and run.config.workers.count == "auto"
    assert_same_results(run, train(2, env=Saving))


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        ("CartPole-v1", {}, "compiled env"),
        (Walk, {"env.count": 1}, "one env"),
        (lambda: _LOCK and Walk(), {}, "cannot be sent"),
        pytest.param(vector, {}, "as one batch", marks=pytest.mark.process),
    ],
)
def test_it_stays_inline_where_workers_cannot_help(monkeypatch, env, settings, words):
    if env is not vector:
        monkeypatch.setattr("rollick.placement.driver.auto_count.ProcessTransport", None)
    monkeypatch.setattr(auto_count, "fastest_count", None)
    with rollick.Trainer(env, AUTO | settings) as trainer:
        assert trainer.parts.chosen["workers.count"] == 0 and words in trainer.parts.describe()["workers"]
        assert trainer.step()["iteration"] == 1


@pytest.mark.parametrize(
    ("words", "count"),
    [
        ([], "auto"),
        (["workers.count=0"], 0),
        (["algo=impala"], 0),
        (["env.backend=auto"], 0),
        (["stop.iterations=2"], 0),
        (["callbacks=[rollick:Callback]"], 0),
    ],
)
def test_it_is_the_command_lines_default_for_a_python_env(words, count, monkeypatch):
    monkeypatch.setattr("rollick.training.parts.choose_count", lambda *_: auto_count.Choice(0, "not measured"))
    run = call_json("train", "CartPole-v1", "env.backend=gymnasium", "preset=none", "stop.seconds=0", *words)["run"]
    assert f"workers:\n  count: {count}\n" in Path(run, "config.yaml").read_text()
    assert rollick.train(Walk, {"stop.seconds": 0}, quiet=True).config.workers.count == 0


def test_measuring_counts_the_steps_of_every_copy(monkeypatch):
    env = Counting(3)
    monkeypatch.setattr("time.perf_counter", lambda: len(env.shown[0]) / 8)
    monkeypatch.setattr("time.process_time", lambda: len(env.shown[0]) / 16)
    assert measure_speed(env, seconds=1.0) == (24.0, 0.5)


@pytest.mark.process
@pytest.mark.slow
def test_atari_gets_a_worker_for_each_core_unless_a_gpu_acts_and_they_end_quietly(monkeypatch, capfd):
    monkeypatch.setattr("rollick.training.parts.usable_cores", lambda: 2)
    with rollick.Trainer("ALE/Pong-v5", {"env.count": 3, "algo.rollout": 4, "device": "cpu"}) as trainer:
        assert trainer.parts.chosen["workers.count"] == 2 and trainer.step()["steps"] == 12
    assert "leaked" not in capfd.readouterr().err
    monkeypatch.setattr(auto_count, "has_gpu", lambda device: True)
    with rollick.Trainer("ALE/Pong-v5", {"env.count": 3, "algo.rollout": 4}) as trainer:
        assert "in this process (auto: the env steps its copies as one batch" in trainer.parts.describe()["workers"]
