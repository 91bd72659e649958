"""What a report finds, groups, scores and leaves out."""

import importlib.util
import json
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest

import rollick
from rollick.workflows.report import attachments, history, rollouts, sources
from support.command import call_command, call_json, rollick_command
from support.report_runs import GIF, data_in, unpack, write_rollouts, write_run, write_seeds
from support.sweep_tools import tune

SLOW = {"name": "ppo", "lr": 0.0001}


def noted(result, words):
    return any(words in note for note in result.notes)


def test_seeds_form_groups_that_are_labelled_by_what_differs():
    write_seeds("runs/slow", [1, 2, 3, 40], algo=SLOW)
    write_run("runs/a", 5, seed=1, name="a", storage="s3://bucket/runs", checkpoint={"keep": 9})
    write_run("runs/deeper/b", 7, seed=2, track={"tensorboard": True}, init_from=None)
    write_run("runs/dqn", 1, algo={"name": "dqn", "lr": 0.5, "n_step": 3})
    result = rollick.report("runs", "runs/a@best", [Path("runs/dqn")])
    assert [(group["label"], group["scores"], group["iqm"]) for group in result.groups] == [
        ("ppo algo.lr=0.001", [5, 7], 6),
        ("ppo algo.lr=0.0001", [1, 2, 3, 40], 2.5),
        ("dqn", [1], 1),
    ]
    assert [pair["probability"] for pair in result.comparisons] == [0.75, 1, 0.875]
    assert result.groups[2]["iqm_ci95"] is None and result.comparisons[1]["probability_ci95"] is None
    assert dict(data_in(result)["sections"][0]["differences"])["algo.n_step"] == [None, None, "3"]


def test_other_envs_and_other_tasks_are_not_compared():
    write_run("runs/a")
    write_run("runs/harder", env={"id": "CartPole-v1", "kwargs": {"level": 2}})
    write_run("runs/other", env={"id": "Acrobot-v1"})
    write_run("runs/offline", env=None, algo={"name": "bc"}, data={"path": "/a/b.csv"}, more={"reward_mean": None})
    write_run("runs/self", selfplay={"pool": 6})
    result = rollick.report("runs")
    assert len(result.groups) == 5 and result.comparisons == [] and noted(result, "each task is ranked by itself")
    assert {group["env"] for group in result.groups if group["iqm"] is None} == {
        "b.csv (no env)",
        "CartPole-v1 (self-play)",
    }


def test_evaluations_give_the_score_if_all_runs_have_them():
    for name, length in (("a", 9), ("b", 4)):
        more = {"eval/reward_mean": 1, "eval/length_mean": length}
        write_run(name, more=more, net={"hidden": [length]}, eval={"metric": "length_mean", "mode": "min"})
    result = rollick.report("a", "b")
    assert [(group["metric"], group["iqm"]) for group in result.groups] == [("eval/length_mean", n) for n in (4, 9)]
    assert result.comparisons[0]["probability"] == 1
    assert rollick.report("a", write_run("c", more={"eval/reward_mean": 3})).groups[0]["metric"] == "eval/reward_mean"
    mixed = rollick.report("a", write_run("d"))
    assert mixed.groups[0]["metric"] == "reward_mean" and noted(mixed, "Only some runs were evaluated")


def test_a_failed_run_counts_and_a_running_one_does_not():
    write_run("runs/a", 10)
    write_run("runs/b", 2, seed=1, status="failed", lines=2)
    write_run("runs/c", 1, seed=2, status="running")
    write_run("runs/d", seed=3, status="running", lines=0)
    result = rollick.report("runs")
    assert result.groups[0]["scores"] == [10, 2] and len(result.runs) == 4
    for words in ("1 unfinished", "1 run still running", "unequal length", "d: it"):
        assert noted(result, words), words
    assert rollick.report("runs/c").groups[0]["scores"] == [1]


def test_each_time_limit_has_a_ranking_of_its_own():
    for limit, lr, score in ((100, 1, 90), (100, 2, 95), (500, 1, 400), (500, 2, 92)):
        env = {"id": "CartPole-v1", "max_episode_steps": limit}
        write_run(f"runs/{limit}-{lr}", score, env=env, algo={"name": "ppo", "lr": lr})
    result = rollick.report("runs")
    short, long = "env.max_episode_steps=100", "env.max_episode_steps=500"
    ranking = [(group["task"], group["iqm"]) for group in result.groups]
    assert ranking == [(short, 95), (short, 90), (long, 400), (long, 92)] and len(result.comparisons) == 2
    assert f" with {long}\n      400.0" in call_command("report", "runs").stdout


def test_runs_that_were_evaluated_on_one_env_compare_whatever_they_trained_on():
    evaluated = {"eval": {"env": {"wrappers": [], "kwargs": {"shaping": 0}}}, "more": {"eval/reward_mean": 1}}
    write_run("runs/a", env={"id": "Maze", "kwargs": {"shaping": 1}}, **evaluated)
    write_run("runs/b", env={"id": "Maze", "kwargs": {"shaping": 2}, "wrappers": [{"id": "ClipReward"}]}, **evaluated)
    assert len(rollick.report("runs").comparisons) == 1


def log(run, **line):
    with (run / "metrics.jsonl").open("a") as file:
        print(json.dumps({"steps": 6000} | line), file=file)


@pytest.mark.parametrize("value", [None, float("nan"), float("inf")])
def test_a_metric_that_ends_without_a_number_gives_its_group_no_score(value):
    log(write_seeds("runs/diverges", [900, 800])[0], reward_mean=value)
    write_seeds("runs/steady", [1, 2], algo=SLOW)
    result = rollick.report("runs")
    assert [group["iqm"] for group in result.groups] == [1.5, None] and result.comparisons == []
    assert [run["score"] for run in result.runs] == [1, 2, None, 800] and noted(result, "1 run is not a number")


def test_an_earlier_evaluation_does_not_stand_in_for_the_last():
    by_crashes = {"every_steps": 1, "metric": "info/crash/sum", "mode": "min"}
    run = write_run("a", more={"eval/reward_mean": 1, "eval/info/crash/sum": 3}, eval=by_crashes)
    log(run, **{"eval/reward_mean": 1})
    assert rollick.report(run).groups[0]["scores"] == [0]
    no_longer_evaluated = write_run("b", more={"eval/reward_mean": 1})
    log(no_longer_evaluated, reward_mean=7)
    assert rollick.report(no_longer_evaluated).groups[0]["scores"] == [7]


@pytest.mark.parametrize("status", ["failed", "paused"])
def test_an_early_score_does_not_rank_above_one_that_was_earned_at_the_end(status):
    write_run("runs/early", 9, status=status, lines=1)
    write_run("runs/whole", 1, algo=SLOW)
    assert [group["iqm"] for group in rollick.report("runs").groups] == [1, 9]


def test_a_repeated_seed_counts_once_and_a_run_that_a_resume_changed_is_no_further_seed():
    for name in "abc":
        write_run(f"runs/{name}", 10)
    write_run("runs/d", 20, seed=1, record={"resumes": [{"changed": {"stop.steps": {}}}]})
    write_run("runs/e", 5, seed=2, record={"resumes": [{"changed": {"algo.lr": {}}}]})
    same, changed = rollick.report("runs").groups
    assert (same["scores"], changed["scores"], changed["label"]) == ([10, 20], [5], "changed_on_resume=algo.lr")


@pytest.mark.parametrize("name", ["discrete", "dqn"])
def test_a_run_of_format_1_stays_with_its_other_seeds_after_a_resume(name):
    stored = Path(__file__).parents[1] / "runs" / "format_1" / name
    runs = [shutil.copytree(stored, folder) for folder in ("untouched", "resumed")]
    with rollick.Trainer.restore("resumed", trust_code=True) as trainer:
        trainer.step()
    assert len(rollick.report(runs).groups) == 1


def test_a_discount_near_one_is_not_shown_as_one():
    for score, gamma in enumerate((0.99971234567, 0.99999876543, 0.91234567)):
        write_run(f"runs/{score}", score, algo={"name": "ppo", "gamma": gamma})
    labels = [group["label"].removeprefix("algo.gamma=") for group in rollick.report("runs").groups]
    assert labels == ["0.912", "0.99999877", "0.999712"]


def test_a_sweeps_metric_scores_its_own_trials_only():
    tune({"tune.metric": "learn/lr", "tune.mode": "min", "stop.steps": 64}, out="runs/sweep")
    write_run("runs/acrobot", -500, env={"id": "Acrobot-v1"}, more={"learn/lr": 1.218})
    write_run("runs/cartpole", 20, more={"learn/lr": 1.218})
    assert {group["env"]: group["iqm"] for group in rollick.report("runs").groups} == {
        "Acrobot-v1": -500,
        "CartPole-v1": 20,
        "CartPole-v1 by lowest learn/lr": pytest.approx(3e-3),
    }


def test_damage_is_noted_and_the_rest_is_shown():
    with (write_run("runs/cut") / "metrics.jsonl").open("ab") as file:
        file.write(b'\xff\x00\n[1]\n{"steps": "x"}\n{"steps": 6000, "c": NaN, "a": 1e999, "b": {}}\n{"ste')
    write_run("runs/bad")
    Path("runs/bad/config.yaml").write_text("env: [")
    Path("runs/bad/run.json").write_text("{")
    result = rollick.report("runs")
    assert [(run["status"], run["score"]) for run in result.runs] == [("unknown", 100), ("finished", 100)]
    assert noted(result, "cut: left out 4 damaged") and noted(result, "bad: its config.yaml cannot be read")


def test_a_long_history_is_thinned_evenly_and_keeps_its_ends_rare_values_and_sums(monkeypatch):
    monkeypatch.setattr(history, "BLOCK_BYTES", 150_000)
    with (write_run("long", 5000, lines=5000, more={"time/server": 0.25}) / "metrics.jsonl").open("a") as file:
        file.write('{"steps": 5000001, "seconds": 10000, "rare": 7}')
    result = rollick.report("long")
    (run,) = data_in(result)["runs"]
    curves = {name: (unpack(run["axes"][axes][0], "<f8"), unpack(values)) for name, axes, values, _ in run["curves"]}
    steps, rewards = curves["reward_mean"]
    assert 450 < len(steps) <= 500 and (rewards[0], rewards[-1]) == (1, 5000) and np.diff(rewards).max() < 15
    assert rewards == pytest.approx([step / 1000 for step in steps]) and curves["rare"][1] == [7]
    spent = {phase: seconds for phase, seconds in run["phases"].items() if seconds}
    assert spent == {"collect": 2500, "learn": 3750, "server": 1250, "other": 2500}


def test_runs_are_read_from_storage(tmp_path):
    write_seeds("runs/a", [1, 3])
    fsspec.filesystem("memory").put("runs", f"/{tmp_path.name}", recursive=True)
    for uri in (f"memory://{tmp_path.name}", f"file://{tmp_path}/runs"):
        assert rollick.report(uri, f"{uri}/a-1@best").groups[0]["scores"] == [1, 3]
    with pytest.raises(rollick.InputError, match="There is no run at"):
        rollick.report(f"memory://{tmp_path.name}/none")


def test_rollouts_become_traces_and_histograms(monkeypatch):
    run = write_run("run")
    seen = [{"image": b"ab", "far": list(range(20))}] * 5
    write_rollouts(run / "a.parquet", value=[9.0] * 5, observation=seen, agent=list("xxyyy"), info=["{}"] * 5)
    write_rollouts(run / "checkpoints" / "b.parquet")
    result = rollick.report(run)
    (file,) = data_in(result)["rollouts"]
    returns = {trace["label"]: trace["return"] for trace in file["traces"]}
    assert returns == {"episode 0, x": 3, "episode 0, y": 3, "episode 1, y": 9}
    values = {name: unpack(text) for name, text in file["traces"][2]["values"]}
    assert (values["return so far"], values["value"], values["observation.far[11]"]) == ([4, 9], [9, 9], [11, 11])
    shares = {one["name"]: unpack(one["share"]) for one in file["histograms"]}
    assert shares["action"] == pytest.approx([0.2, 0.8])
    assert noted(result, "observation.image is an image") and noted(result, "first 12 values of observation")

    monkeypatch.setattr(rollouts, "MAX_ROWS", 1000)
    many = {"episode": [0] * 1500, "step": range(1500)} | dict.fromkeys(("reward", "action", "observation"), [1] * 1500)
    assert noted(rollick.report(write_rollouts("long.parquet", **many)), "first 1,000 of its 1,500 steps")


def test_files_that_do_not_fit_are_left_out_unless_the_user_named_a_faulty_one(monkeypatch):
    monkeypatch.setattr(attachments, "MAX_VIDEO_BYTES", 1000)
    monkeypatch.setattr(attachments, "MAX_FILES", 2)
    run = write_run("run")
    contents = {"a.parquet": b"text", "b.mp4": b"text", "c.gif": GIF * 99, "d.gif": GIF, "e.gif": GIF, "f.gif": GIF}
    for name, content in contents.items():
        (run / name).write_bytes(content)
    result = rollick.report(run, run / "f.gif")
    assert [video["label"] for video in data_in(result)["videos"]] == ["f.gif", "run/d.gif"]
    for words in ("a.parquet is left out", "b.mp4 is left out", "c.gif is left out", "1 file, from run/e.gif"):
        assert noted(result, words), words
    for name, words in (("a.parquet", "cannot be read as Parquet"), ("b.mp4", "neither an MP4")):
        with pytest.raises(rollick.InputError, match=words):
            rollick.report(run, run / name)


def test_without_pyarrow_only_the_rollouts_are_missing(monkeypatch):
    write_rollouts(write_run("run") / "a.parquet")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert noted(rollick.report("run"), "[data]")


@pytest.mark.parametrize(
    ("runs", "out", "words"),
    [
        ([], "a.html", "Name a run"),
        (["none"], "a.html", "There is no run folder none"),
        (["empty"], "a.html", "holds none"),
        (["none.mp4"], "a.html", "There is no file"),
        (["mine.html"], "a.html", "is a file"),
        ([3], "a.html", "3 is none of these"),
        (["runs"], "a.html", "at most 1 runs"),
        (["runs/a-0"], "runs/a-0/config.yaml", "ends in .html"),
        (["runs/a-0"], "mine.html", "is not a report"),
        (["runs/a-0"], "mine.html/a.html", "Cannot write"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(runs, out, words, monkeypatch):
    monkeypatch.setattr(sources, "MAX_RUNS", 1)
    write_seeds("runs/a", [1, 2])
    Path("empty").mkdir()
    Path("mine.html").write_text("mine")
    with pytest.raises(rollick.InputError, match=words):
        rollick.report(*runs, out=out)
    assert Path("mine.html").read_text() == "mine" and len(list(Path().iterdir())) == 3


@pytest.mark.process
def test_the_command_imports_nothing_that_a_run_names_and_nothing_heavy(tmp_path):
    Path("named.py").write_text("open('imported', 'w')")
    code = f"{tmp_path}/named.py:thing"
    write_seeds("runs/a", [1, 3], env={"id": code}, algo={"name": "named:Thing"}, callbacks=[{"id": code}])
    done = rollick_command("report", "runs", "--out", "new/page.html", PYTHONPROFILEIMPORTTIME="1")
    assert "named.py:thing" in done.stdout and "new/page.html" in done.stdout and not Path("imported").exists()
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported and not imported & {"named", "numba", "torch", "scipy", "pyarrow", "fsspec"}
    summary = call_json("report", "runs", "new/page.html", "--out", "new/page.html")
    assert summary == json.loads(json.dumps(rollick.report("runs", out="new/page.html").summary()))
    assert summary["path"] == str(tmp_path / "new/page.html") and summary["groups"][0]["iqm"] == 2
