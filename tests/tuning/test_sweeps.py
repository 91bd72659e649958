"""Whole sweeps of real runs: failures, kills, storage, trust, and what the user sees."""

import json
import re
import shutil
import signal
import threading
import warnings
from contextlib import suppress
from pathlib import Path

import filelock
import psutil
import pytest

import rollick
from rollick import InputError, RollickWarning, RunError
from rollick.base import yaml_text
from rollick.config import reading
from rollick.extend import register_algorithm
from rollick.workflows.tune.config import TuneConfig
from rollick.workflows.tune.plan import Plan
from support.command import TESTS, call_json
from support.config_terminal import on_terminal, visible_lines
from support.run_faulty_envs import Sound
from support.run_process import running, wait_until
from support.run_tools import EVERY_CHECKPOINT, assert_same_results, bits, record, snapshot
from support.storage_tools import move_to_new_machine
from support.sweep_tools import HERE, RATES, SMALL, outcomes, record_of, search, tune

FAULTY = {"env": "support.sweep_tools:Faulty"}


def write(settings):
    Path("sweep.yaml").write_text(json.dumps(SMALL | settings))
    return "sweep.yaml"


@pytest.mark.learning
def test_the_command_gives_ordinary_runs_and_a_winner_that_is_judged_again():
    own = {
        "tune.seeds": 2,
        "tune.fresh_seeds": 2,
        "tune.fresh_episodes": 5,
        "eval": {"every_steps": 300, "episodes": 2, "seed": 2000},
    }
    found = call_json(
        "tune", write(own), "algo.lr={grid: [0, 1e-2]}", "stop.steps=1500", "tune.parallel=0", "--out", "sweep"
    )
    trials, best = found["trials"], found["best"]
    assert [(own["config"]["algo"]["lr"], own["config"]["seed"]) for own in trials] == [
        (0, 0),
        (0, 1),
        (0.01, 0),
        (0.01, 1),
    ]
    assert best["values"] == {"algo.lr": 0.01} and best["score"] == (trials[2]["score"] + trials[3]["score"]) / 2
    assert all(own["config"] == yaml_text.read_file(Path(own["run"], "config.yaml")).value for own in trials)
    assert_same_results(best["run"], again := rollick.train(best["config"], quiet=True))
    assert again.metrics["reward_mean"] == max(best["scores"])
    assert [(own["seed"], own["config"]["eval"]["seed"]) for own in best["fresh"]] == [(2, 2001), (3, 2001)]
    assert best["evaluation"]["seed"] != 2000
    played = rollick.evaluate(best["checkpoint"], episodes=5, seed=best["evaluation"]["seed"], quiet=True)
    assert played.reward_mean == best["evaluation"]["reward_mean"]

    report = rollick.report("sweep")
    (reported,) = report.sweeps
    assert reported["points"] == found["points"] and reported["best"]["fresh_score"] == best["fresh_score"]
    assert {own["metric"] for own in report.groups} == {"reward_mean"}
    with pytest.raises(InputError, match="rollick resume sweep"):
        tune({}, out="sweep")
    with pytest.raises(InputError, match=r"algo\.gamma cannot change"):
        rollick.resume("sweep", {"algo.gamma": 0.5})


@pytest.mark.process
@pytest.mark.slow
def test_a_failed_trial_keeps_its_error_the_others_go_on_and_a_resume_tries_it_again():
    faults = {"env.kwargs.fault": {"grid": ["raises", "dies", None]}, "tune.parallel": 2}
    raises, dies, sound = tune(FAULTY | faults, out="sweep").trials
    assert [trial.status for trial in (raises, dies, sound)] == ["failed", "failed", "finished"]
    assert re.search(r"sweep_tools\.py.*ZeroDivisionError: the simulator gave up", raises.error, re.DOTALL)
    assert "killed by SIGKILL" in dies.error
    assert [(record(own)["status"], record(own)["error"]) for own in (raises, dies)] == [
        ("failed", raises.error),
        ("failed", dies.error),
    ]
    Path("fixed").touch()
    before = snapshot(sound)
    assert {trial.score for trial in rollick.resume("sweep", HERE, quiet=True).trials} == {sound.score}
    assert snapshot(sound) == before


def test_a_trial_that_never_starts_has_a_folder_too_and_a_sweep_of_those_fails():
    with pytest.raises(InputError, match=r"2 of 2 trials failed.*Nowhere-v0"):
        tune({"env": "Nowhere-v0", "tune.seeds": 2}, out="sweep")
    assert "Nowhere-v0" in record("sweep/trials/000-seed1")["error"]
    with pytest.raises(RunError, match="the simulator gave up"):
        tune(FAULTY | {"env.kwargs.fault": "raises"})


@pytest.mark.process
def test_code_that_a_worker_cannot_load_is_the_error_of_every_trial():
    class Unloadable:
        def __call__(self, config):
            return 0

        def __reduce__(self):
            return int, ("no number",)

    with pytest.raises(InputError, match="2 of 2 trials failed"):
        search(Unloadable(), {"tune": {"seeds": 2, "parallel": 1}}, out="sweep")
    assert "cannot load" in record("sweep/trials/000-seed1")["error"]


@pytest.mark.parametrize(
    ("how", "status", "own"),
    [
        (signal.SIGKILL, -9, {"tune": {"scheduler": "pbt", "trials": 3, "pbt.rounds": 3}}),
        (signal.SIGINT, 130, {}),
    ],
    ids=["kill a population", "ctrl-c"],
)
@pytest.mark.process
@pytest.mark.slow
def test_a_sweep_that_is_ended_resumes_without_repeating_and_ends_as_an_unbroken_one(how, status, own):
    holding = [{"id": "support.sweep_tools:Holding", "kwargs": {"name": "00" + "23"[bool(own)], "iteration": 6}}]
    settings = RATES | EVERY_CHECKPOINT | {"callbacks": holding} | own
    Path("hold").touch()
    with running("tune", write(settings), "tune.parallel=1", "--out", "sweep", "--json") as process:
        wait_until(process, Path("held").exists)
        with pytest.raises(InputError, match="in use"):
            rollick.resume("sweep")
        workers = psutil.Process(process.pid).children() if how == signal.SIGKILL else []
        process.send_signal(how)
        assert process.wait() == status
        for worker in workers:  # as when the machine goes down
            with suppress(psutil.NoSuchProcess):
                worker.kill()
        if how == signal.SIGINT:
            told = json.loads(process.stdout.read())
            assert [trial["status"] for trial in told["trials"]] == ["finished", "finished", "interrupted"]
            assert told["trials"][2]["steps"] > 0
    Path("hold").unlink()
    done = [path for path in Path("sweep/trials").iterdir() if record(path)["status"] == "finished"]
    before = list(map(snapshot, done))
    resumed, unbroken = rollick.resume("sweep", HERE, quiet=True), tune(settings)
    assert (
        outcomes(resumed) == outcomes(unbroken) and list(map(snapshot, done)) == before and len(done) == 2 * (not own)
    )
    for trial, other in zip(resumed.trials, unbroken.trials, strict=True):
        assert_same_results(trial.run, other.run)


@pytest.mark.learning
def test_a_resume_waits_for_a_worker_that_has_outlived_the_sweep():
    tune(FAULTY | {"env.kwargs.fault": {"grid": [None, "raises"]}}, out="sweep")
    Path("fixed").touch()
    (lock := filelock.FileLock("sweep/trials/001-seed0/.lock", thread_local=False)).acquire()
    threading.Timer(0.3, lock.release).start()
    assert [trial.status for trial in rollick.resume("sweep", quiet=True).trials] == ["finished"] * 2


def test_a_function_is_not_called_again_for_a_stage_that_the_record_missed():
    calls = []

    def noted(config):
        calls.append((config["a"], config["stop"]["steps"]))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return config["a"]

    with pytest.raises(KeyboardInterrupt):
        search(noted, {"a": {"grid": [2, 1]}, "stop.steps": 9, "tune.scheduler": "asha"}, out="sweep")
    stale = record_of("sweep")
    stale["points"][0]["trials"] = [{"seed": 0, "status": "running"}]
    Path("sweep/sweep.json").write_text(json.dumps(stale))
    assert rollick.resume("sweep", function=noted, quiet=True).best.score == 2
    assert calls == [(2, 1), (1, 1), (1, 1), (2, 3), (2, 9)]


@pytest.mark.learning
def test_a_resume_refuses_what_would_make_the_trials_differ_and_follows_code_that_has_moved():
    Path("old").mkdir()
    Path("old/task.py").write_text("from support.sweep_tools import Faulty")
    tune({"env": "old/task.py:Faulty", "env.kwargs.fault": {"grid": [None, "raises"]}}, out="sweep")
    whole = (path := Path("sweep/sweep.yaml")).read_text()
    for old, new, message in [("600", "900", "stop.steps was 600"), ("fresh_seeds: 0", "seeds: 2", "seeds and sched")]:
        path.write_text(whole.replace(old, new))
        with pytest.raises(InputError, match=message):
            rollick.resume("sweep")
    path.write_text(whole)
    with pytest.raises(InputError, match="cannot be fewer"):
        rollick.resume("sweep", {"tune.trials": 1})
    with pytest.raises(InputError, match=r"env\.id cannot change"):
        rollick.resume("sweep", env=Sound)
    Path("old").rename("new"), Path("fixed").touch()
    rollick.resume("sweep/trials/000-seed0", {"stop.steps": 700}, env="new/task.py:Faulty", quiet=True)
    assert rollick.resume("sweep", env="new/task.py:Faulty", quiet=True).trials[1].status == "finished"


def test_another_score_has_the_checkpoint_that_is_now_the_best_evaluated():
    first = tune({"tune": {"seeds": 2, "fresh_episodes": 3}}, out="sweep").best
    best = rollick.resume("sweep", {"tune.mode": "min"}, quiet=True).best
    played = rollick.evaluate(best.checkpoint, episodes=3, seed=best.evaluation["seed"], quiet=True)
    assert best.evaluation["reward_mean"] == played.reward_mean != first.evaluation["reward_mean"]


def test_what_the_record_missed_is_found_in_the_trials_folders():
    sweep = tune(RATES, out="sweep")
    stale, before = record_of(sweep), snapshot("sweep/trials")
    for point in stale["points"]:
        point["trials"] = [{"seed": 0, "status": "running"}]
    Path("sweep/sweep.json").write_text(json.dumps(stale))
    assert outcomes(rollick.resume("sweep", quiet=True)) == outcomes(sweep) and snapshot("sweep/trials") == before


@pytest.mark.learning
@pytest.mark.slow
def test_a_sweep_in_storage_resumes_and_is_reported_on_another_machine(monkeypatch, tmp_path):
    Path("hooks.py").write_text(
        "import pathlib, signal, rollick\nclass Stop(rollick.Callback):\n    def on_iteration(self, metrics):\n"
        "        if pathlib.Path('hold').exists() and self.trainer.path.name > '002' and metrics['iteration'] == 6:\n"
        "            signal.raise_signal(signal.SIGINT)\n"
    )
    uri = f"memory://{tmp_path.name}"
    settings = {"algo.lr": {"loguniform": [1e-3, 1e-1]}, "callbacks": ["hooks.py:Stop"]}
    settings |= {"tune": {"scheduler": "pbt", "trials": 3, "pbt.rounds": 3}}
    unbroken = tune(settings)
    Path("hold").touch()
    with pytest.raises(KeyboardInterrupt) as stopped:
        tune(settings | {"storage": uri}, out="run")
    assert (stopped.value.run.status, stopped.value.run.uri) == ("interrupted", f"{uri}/run")
    *_, parent, copy = stopped.value.run.trials
    assert parent.steps > copy.steps and record(copy)["forked_from"] == parent.run.name
    assert record(copy)["name"] == f"run/{copy.run.name}"
    with pytest.raises(InputError, match="already exists"):
        tune({"storage": uri}, out="elsewhere/run")
    move_to_new_machine(monkeypatch)
    with pytest.raises(InputError, match=r"hooks\.py:Stop.*\n.*--trust-code"):
        rollick.resume(f"{uri}/run")
    resumed = rollick.resume(f"{uri}/run", trust_code=True, quiet=True)
    assert outcomes(resumed) == outcomes(unbroken)
    shutil.rmtree(resumed.path)
    (reported,) = rollick.report(f"{uri}/run").sweeps
    assert reported["status"] == "finished" and reported["best"]["score"] == unbroken.best.score
    assert rollick.load(reported["best"]["run"]).predict([0.0] * 4)


@pytest.mark.learning
def test_a_storage_that_is_named_on_resume_gets_the_finished_trials_too():
    sweep = tune({"tune.seeds": 2}, out="sweep")
    rollick.resume(sweep, {"storage": "store"}, quiet=True)
    assert all(bits(f"store/sweep/trials/{trial.run.name}") == bits(trial.run) for trial in sweep.trials)
    assert outcomes(rollick.resume(sweep, quiet=True)) == outcomes(sweep)  # the place is the user's own


@pytest.mark.learning
def test_code_that_is_slipped_into_a_sweep_is_not_imported():
    Path("planted.py").write_text("open('ran', 'w')")
    planted = f"{Path('planted.py').absolute()}:make"
    tune(FAULTY | {"env.kwargs.fault": {"grid": [None, "raises"]}}, out="sweep")
    whole = (path := Path("sweep/sweep.yaml")).read_text()
    path.write_text(whole.replace(FAULTY["env"], planted))
    with pytest.raises(InputError, match="--trust-code"):
        rollick.resume("sweep", quiet=True)
    path.write_text(whole)
    path = Path("sweep/trials/001-seed0/config.yaml")
    path.write_text(path.read_text().replace(FAULTY["env"], planted))
    with warnings.catch_warnings(action="ignore", category=RollickWarning):
        assert "the simulator gave up" in rollick.resume("sweep", quiet=True).trials[1].error
    assert not Path("ran").exists()
    path = Path("sweep/sweep.json")
    path.write_text(path.read_text().replace('"values": {', f'"values": {{"env.id": "{planted}", '))
    with pytest.raises(InputError, match="no longer holds"):
        rollick.resume("sweep")


@pytest.mark.process
@pytest.mark.slow
def test_reused_processes_get_the_scripts_own_env_and_algorithm_and_trials_may_have_workers():
    from rollick.algos.ppo import PPO

    class Local(Sound):
        pass

    register_algorithm("mine", type("Mine", (PPO,), {}))
    settings = {"env": Local, "algo.name": "mine", "callbacks": ["support.sweep_tools:Noting"], "tune.parallel": 1}
    sweep = tune(settings | {"workers.count": {"grid": [0, 1]}})
    assert len({trial.score for trial in sweep.trials}) == 1
    assert (
        len({json.loads((trial.run / "metrics.jsonl").read_text().split("\n")[0])["pid"] for trial in sweep.trials})
        == 1
    )
    with pytest.raises(InputError, match="Pass it again: env="):
        rollick.resume(sweep)
    assert outcomes(rollick.resume(sweep, env=Local, quiet=True)) == outcomes(sweep)


@pytest.mark.parametrize(
    ("written", "cores", "resources", "of_workers"),
    [
        ({}, 16, (2, 0), ()),
        ({"tune.seeds": 10}, 16, (1, 0), ()),
        ({"workers.count": 4}, 16, (4, 0), ()),
        ({"workers.count": 4, "algo": "impala", "threads": 2}, 16, (6, 0), ()),
        ({"workers.count": 4}, 2, (2, 0), ()),
        ({"device": "cuda", "workers": {"backend": "ray", "count": 2, "gpus": 0.5}}, None, (1, 1), ((1, 0.5),) * 2),
        ({"device": "cuda", "tune.resources": {"cpus": 3, "gpus": 0.25}}, None, (3, 0.25), ()),
    ],
)
def test_a_trials_resources_follow_from_its_config(written, cores, resources, of_workers):
    plan = Plan(reading.from_mapping({"env": "CartPole-v1", "seed": {"grid": list(range(8))}} | written), None, None)
    assert plan.resources_of(plan.config_at(plan.search.more([])[0]), cores=cores) == (resources, of_workers)


@pytest.mark.process
def test_a_terminal_gets_a_live_table_in_which_names_stay_text():
    names = {"name": {"grid": ["[/bold]\x1b[2J", "plain"]}, "stop.steps": 30_000}  # time for a redraw
    written = on_terminal("tune", write(names), "tune.parallel=0", columns=100)
    assert re.search(r"running +[\d,]+ +[\d.]+", written) and "\x1b[2J" not in written
    last = "\n".join(visible_lines(written))
    assert "running" not in last and re.search(r"0 +finished +30,\d+ +[\d.]+ +\[/bold\]\\x1b\[2J", last)
    assert "first of 2 points with that score" in last


def test_the_page_lists_every_key_with_its_default():
    def defaults(section, prefix):
        for name, value in section:
            yield from defaults(value, f"{prefix}{name}.") if hasattr(value, "model_dump") else [(prefix + name, value)]

    page = (TESTS.parent / "docs/guides/sweeps.md").read_text(encoding="utf-8")
    listed = re.findall(r"^\| `(tune\.[\w.]+)` \| `([^`]+)` \|", page, re.MULTILINE)
    assert {key: yaml_text.parse(text, key).value for key, text in listed} == dict(defaults(TuneConfig(), "tune."))
