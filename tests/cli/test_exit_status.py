"""How a command ends when its input is bad, its run fails, or it is interrupted."""

import json
from pathlib import Path

import pytest

from support.command import call_command, rollick_command
from support.config_helpers import TINY_WORDS, write

EVENTFUL = ["train", "support.config_envs:Eventful", *TINY_WORDS, "stop.iterations=50", "--out", "run", "--json"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["trian"], 'Did you mean "train"'),
        (["train"], "ENV_OR_FILE"),
        (["train", "CartPole-v1", "--seed", "3"], "key=value"),
        pytest.param(["train", "CartPol-v1"], "Did you mean CartPole-v1?", marks=pytest.mark.process),
        (["train", "config.yml"], "config.yml, line 3: unknown key algo.gama"),
        (["train", "CartPole-v1", "env.count=1e12"], "the limit here is"),
        (["train", "CartPole-v1", "--out", "config.yml"], "needs a new folder"),
        (["resume", "absent"], "no run folder absent"),
        (["eval"], "Name a run"),
        (["eval", "absent", "--episodes", "many"], "--episodes"),
    ],
)
def test_bad_input_is_status_2_with_a_message_and_no_run(words, message):
    write("env: CartPole-v1\nalgo:\n  gama: 0.9")
    done = call_command(*words, "--json", status=2)
    assert done.stderr.startswith("error: ")
    assert message in done.stderr
    assert message in json.loads(done.stdout)["error"]
    assert "Traceback" not in done.stderr
    assert not Path("runs").exists()


@pytest.mark.process
def test_a_wrong_vector_width_is_bad_input():
    done = rollick_command("train", "CartPole-v1", status=2, ROLLICK_SIMD="sse")
    assert ("ROLLICK_SIMD is 'sse'" in done.stderr, done.stdout) == (True, "")
    assert not Path("runs").exists()


@pytest.mark.process  # the command measures the env in a worker
@pytest.mark.parametrize(("event", "message"), [("nan", "reward"), ("exit", "called exit(0)")])
def test_a_failed_run_is_status_1_without_a_traceback(event, message):
    done = call_command(*EVENTFUL, f"env.kwargs.event={event!r}", status=1)
    assert message in json.loads(done.stdout)["error"]
    assert "Traceback" not in done.stderr


@pytest.mark.process
def test_an_error_in_the_users_code_is_status_1_with_its_traceback():
    done = rollick_command(*EVENTFUL, "env.kwargs.event=raise", status=1)
    assert "broke" in json.loads(done.stdout)["error"]
    assert "Traceback" in done.stderr


@pytest.mark.process
def test_an_exit_while_the_env_is_imported_is_a_failure_too():
    write("raise SystemExit(0)", "script.py")
    assert "script.py, line 1, called exit(0)" in call_command("train", "script.py:make", status=1).stderr
    call_command("train", "CartPole-v1", *TINY_WORDS, "--out", "run")
    assert "called exit(0)" in call_command("eval", "run", "env=script.py:make", status=1).stderr


@pytest.mark.parametrize(("event", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_an_interrupted_run_saves_and_says_how_to_go_on(event, status):
    done = call_command(*EVENTFUL, "env.count=1", f"env.kwargs.event={event}", status=status)
    result = json.loads(done.stdout)
    assert result["stopped_by"] == "interrupt"
    assert (Path(result["checkpoint"]) / "manifest.json").is_file()
    assert "\nInterrupted after " in done.stderr
    assert done.stderr.endswith("rollick resume run\n")
