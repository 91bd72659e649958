"""Each command and flag, and what --json prints."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import rollick
from rollick.cli.list import list_names
from rollick.config.presets import PRESETS
from support.command import COMMAND, call_command, call_json, environment, rollick_command
from support.config_helpers import TINY, TINY_WORDS, files_under, write

ENV = "CartPole-v1"
TRAIN_KEYS = {"run", "checkpoint", "steps", "updates", "episodes", "reward_mean", "seconds", "iteration"}
TRAIN_KEYS |= {"backend", "stopped_by"}
EVAL_KEYS = {"run", "checkpoint", "episodes", "returns", "lengths", "reward_mean", "reward_std", "reward_ci95"}
EVAL_KEYS |= {"length_mean", "metrics"}


@pytest.fixture
def run():
    return rollick.train(ENV, TINY | {"checkpoint.every_iterations": 1}, out="run", quiet=True)


def test_train_gives_what_python_gives(run):
    result = call_json("train", ENV, *TINY_WORDS)
    assert result.keys() == TRAIN_KEYS
    assert Path(result["run"]).parent == Path.cwd() / "runs"
    assert (result["backend"], result["stopped_by"], result["iteration"]) == ("compiled", "iterations", 2)
    assert result["steps"] == run.metrics["steps"]
    weights = [(Path(path) / "policy.safetensors").read_bytes() for path in (result["checkpoint"], run.checkpoint)]
    assert weights[0] == weights[1]


@pytest.mark.parametrize("source", ["config.yml", f"env={ENV}"])
def test_train_takes_a_file_or_keys_alone_with_flags_in_any_place(source):
    write(f"env: {ENV}\nseed: 1")
    done = call_command("train", "--out", "a/b", source, *TINY_WORDS, "--verbose", "seed=2", "stop.reward=-5")
    assert "\nseed: 2\n" in Path("a/b/config.yaml").read_text()
    assert Path("a/b/config.yaml").read_text() in done.stderr
    assert done.stderr.count("learn/policy_loss") == 2
    assert done.stdout == ""


def test_resume_goes_on_with_overrides(run):
    result = call_json("resume", "run", "stop.iterations=3", "--verbose")
    assert result.keys() == TRAIN_KEYS | {"resume"}
    assert (result["run"], result["resume"], result["iteration"]) == (str(run.path), "exact", 3)


def test_eval_passes_on_its_flags_and_keys(run):
    result = call_json("eval", "run", "env.max_episode_steps=25", "--episodes", 7, "--seed", 3, "--stochastic")
    options = {"overrides": {"env.max_episode_steps": 25}, "episodes": 7, "seed": 3, "stochastic": True}
    assert result.keys() == EVAL_KEYS | {
        "overrides",
        "policies",
        "info",
        "info_std",
        "wins",
        "draws",
        "losses",
        "opening",
    }
    assert result["returns"] == rollick.evaluate(run, **options).returns
    for change in {"seed": 0}, {"stochastic": False}, {"overrides": None}:
        assert result["returns"] != rollick.evaluate(run, **options | change).returns
    assert result["reward_ci95"][0] < result["reward_mean"] < result["reward_ci95"][1]


def test_eval_of_several_runs_is_a_list_in_their_order(run):
    first, last = run.checkpoints
    copy = rollick.train(ENV, TINY, out="lr=0.1", quiet=True)
    names = [f"run@{first.name}", "run", str(first), "lr=0.1@best"]
    results = call_json("eval", *names, "--episodes", 1)
    assert [result["run"] for result in results] == names
    assert [Path(result["checkpoint"]) for result in results] == [first, last, first, copy.checkpoint]
    assert results[0]["reward_ci95"] is None


def test_eval_prints_its_result_on_stdout(run):
    lines = call_command("eval", "run", "env.max_episode_steps=3").stdout.splitlines()
    assert lines[:3] == [
        f"run (checkpoint {run.checkpoint.name}), env.max_episode_steps=3, 20 episodes",
        "  mean reward   3",
        "  95% interval  none, since all episodes have the same return",
    ]


def test_list_names_algorithms_presets_and_envs():
    result, text = call_json("list"), call_command("list").stdout
    assert "ppo" in result["algorithms"]
    assert ENV in result["envs"]["compiled"]
    assert "FrozenLake-v1" in result["envs"]["gymnasium"]
    assert all(f"  {preset['env']} " in text and f"{preset['steps']:,} steps" in text for preset in result["presets"])


@pytest.mark.process
def test_a_reader_that_has_left_causes_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "list"], stdout=writer, stderr=subprocess.PIPE, env=environment(), timeout=600)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_help_and_version():
    shown = call_command("--help").stdout
    assert all(f" {name} " in shown for name in ("train", "resume", "eval", "list"))
    assert call_command("--version").stdout.strip() == rollick.__version__


@pytest.mark.process
def test_stdout_is_one_json_value_whatever_an_env_prints():
    train = ["train", "support.config_envs:noisy", "env.kwargs.at_exit=true", *TINY_WORDS, "--out", "run"]
    for words in train, ["eval", "run"]:
        done = rollick_command(*words, "--json")
        assert "reward_mean" in json.loads(done.stdout)
        assert all(text in done.stderr for text in ("from Python", "from C", "at exit"))


@pytest.mark.parametrize("out", ["run", "notes", "notes/file", "."])
def test_out_never_overwrites(run, out):
    write("mine", "notes/file")
    before = files_under(".")
    with pytest.raises(rollick.InputError, match="new folder"):
        rollick.train(ENV, TINY, out=out, quiet=True)
    assert files_under(".") == before


@pytest.mark.parametrize(
    "words", [["resume", "run"], ["eval", "run"], ["train", "run/config.yaml"]], ids=lambda words: words[0]
)
def test_trust_code_opens_another_users_run(words):
    rollick.train("support.config_envs:noisy", TINY, out="run", quiet=True)
    refused = call_command(*words, status=2, ROLLICK_STATE_DIR="another-user")
    assert ("--trust-code" in refused.stderr, refused.stdout) == (True, "")
    assert "from Python" in call_command(*words, "--trust-code", ROLLICK_STATE_DIR="another-user").stdout


def test_list_shows_presets_whose_names_are_patterns(monkeypatch, capsys):
    monkeypatch.setitem(PRESETS, ("Some/Very-Long-Family-Of-Envs-*", "ppo"), {"env": {"count": 8}})
    list_names()
    shown = capsys.readouterr().out
    assert "* stands for any text" in shown
    assert "Some/Very-Long-Family-Of-Envs-* ppo 1,000,000 steps" in " ".join(shown.split())
