"""Exporting stored runs: playing with the file alone, naming a run, the command, and what is refused."""

import errno
import json
import os
import re
import shutil
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rollick
from rollick.workflows.export import comparison, graph
from support.command import TESTS, rollick_command
from support.config_helpers import write
from support.env_masked import Doors
from support.exported import Player
from support.network_envs import BrightSide, Recall
from support.run_tools import train

KINDS = TESTS / "runs/format_1"
GAMES = {
    "CartPole": ("CartPole-v1", {}),
    "Pendulum": ("Pendulum-v1", {}),
    "masks in the info": (Doors, {"net.encoder": "flatten"}),
    "CNN": (BrightSide, {"net.encoder": {"conv": [{"channels": 4, "stride": 2}], "hidden": [8]}}),
    "LSTM with masks": (Recall, {"net.recurrent": "lstm", "net.recurrent_size": 8}),
}


def batch_of_one(observation):
    if isinstance(observation, dict):
        return {key: batch_of_one(part) for key, part in observation.items()}
    return tuple(map(batch_of_one, observation)) if isinstance(observation, tuple) else np.asarray(observation)[None]


@pytest.mark.learning
@pytest.mark.parametrize("name", GAMES)
def test_onnx_runtime_alone_plays_as_predict_does(name):
    source, settings = GAMES[name]
    run = train(2, settings, source)
    player, policy = Player(rollick.export(run, "policy.onnx").path), rollick.load(run)
    env = gymnasium.make(source) if isinstance(source, str) else source()
    (observation, info), first = env.reset(seed=0), True
    live_state, state = None, np.zeros((1, 16))
    for _ in range(100):
        mask = observation.get("action_mask", info.get("action_mask")) if isinstance(observation, dict) else None
        outputs = player(batch_of_one(observation), action_mask=[mask], state=state, episode_start=[first])
        expected, live_state = policy.predict(observation, live_state, first, action_masks=mask)
        np.testing.assert_allclose(outputs["action"][0], expected, atol=1e-5)
        observation, _, terminated, truncated, info = env.step(outputs["action"][0])
        state, first = outputs.get("next_state"), terminated or truncated
        if first:
            observation, info = env.reset()


@pytest.mark.parametrize("name", ["dqn", "apex", "sac", "impala", "selfplay"])
def test_a_run_of_the_first_format_gives_its_stored_actions(name):
    expected = json.loads((KINDS / "expected.json").read_text())[name]
    rollick.export(f"{(KINDS / name).as_uri()}@best", "policy.onnx", policy="default")
    given = np.array(expected["observations"])
    outputs = Player("policy.onnx")(
        {"observation": given} if name == "selfplay" else given, action_mask=np.ones((12, 9))
    )
    np.testing.assert_allclose(outputs["action"], expected["actions"], atol=1e-5)


def test_a_board_game_has_plain_names_and_its_policies_are_chosen_by_name():
    with pytest.raises(rollick.InputError, match="several policies"):
        rollick.export(KINDS / "selfplay", "policy.onnx")
    rollick.export(f"{KINDS}/selfplay@champion", "policy.onnx", policy="second")
    player, policy = Player("policy.onnx"), rollick.load(f"{KINDS}/selfplay@champion", policy="second")
    assert player.inputs == {"observation": ("float", 3, 3, 2), "action_mask": ("bool", 9)}
    assert (player.metadata["origin"]["policy"], player.metadata["origin"]["selector"]) == ("second", "champion")
    boards = {"observation": np.random.default_rng(0).integers(2, size=(50, 3, 3, 2)), "action_mask": np.ones((50, 9))}
    assert (player(boards, action_mask=boards["action_mask"])["action"] == policy.predict(boards)[0]).all()


def test_the_metadata_has_the_spaces_and_the_origin_but_no_path(tmp_path):
    write("import gymnasium\ndef make(log):\n    return gymnasium.make('CartPole-v1')\n", "private/game.py")
    run = train(1, {"env.kwargs.log": str(tmp_path), "env.frame_stack": 2}, "private/game.py:make", out="private/run")
    result = rollick.export(run, "policy.onnx")
    metadata, manifest = Player("policy.onnx").metadata, json.loads((run.checkpoint / "manifest.json").read_text())
    assert metadata == {
        "format": 1,
        "inputs": [{"name": "observation", "dtype": "float32", "shape": ["batch", 2, 4], "keys": []}],
        "outputs": [{"name": "action", "dtype": "int64", "shape": ["batch"], "keys": []}],
        "spaces": manifest["policies"]["default"]["description"]["spaces"],
        "origin": {"kind": "actor_critic", "run_id": manifest["run_id"], "policy": "default", "env": "game.py:make"}
        | {"frame_stack": 2, "steps": manifest["steps"], "selector": "latest"},
    }
    assert b"private" not in result.path.read_bytes() and bytes(tmp_path) not in result.path.read_bytes()
    assert rollick.export(run, "again.onnx").path.read_bytes() == result.path.read_bytes()


GUARD = """
import os, sys

def guard(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime") and os.environ["ORT_DISABLE_TELEMETRY"] != "1":
        os._exit(99)

sys.addaudithook(guard)
sys.modules["torch"] = sys.modules["onnxscript"] = None
"""


@pytest.mark.process
def test_the_command_needs_no_torch_and_turns_telemetry_off_before_onnx_runtime_loads():
    write(GUARD, "hidden/sitecustomize.py")
    words = "export", KINDS / "sac", "policy.onnx", "--policy", "default", "--json"
    result = json.loads(rollick_command(*words, PYTHONPATH="hidden", ORT_DISABLE_TELEMETRY="").stdout)
    page = (TESTS.parent / "docs/guides/export.md").read_text(encoding="utf-8")
    assert all(f"`{key}`" in page for key in result)
    assert (result["path"], result["checkpoint"]) == (
        str(Path("policy.onnx").absolute()),
        f"{KINDS}/sac/checkpoints/64",
    )
    assert result["size_bytes"] == Path("policy.onnx").stat().st_size and result["largest_action_error"] < 1e-5


def test_the_example_of_the_docs_plays(capsys, monkeypatch):
    from rollick.cli.export import export

    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    export(str(KINDS / "dqn"), "policy.onnx")
    assert "input   observation  float32 [batch, 4]" in capsys.readouterr().out
    page = (TESTS.parent / "docs/guides/export.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert names["done"]


@pytest.mark.learning
@pytest.mark.xdist_group("torch's exporter")
@pytest.mark.slow
def test_a_module_of_a_strangers_run_needs_trust():
    write("from torch import nn\ndef Same(space):\n    return nn.Identity()\n", "same.py")
    run = train(1, {"net.encoder": "same.py:Same"})
    shutil.rmtree(".state")
    with pytest.raises(rollick.InputError, match="--trust-code"):
        rollick.export(run, "policy.onnx")
    assert b"same.py" not in rollick.export(run, "policy.onnx", trust_code=True).path.read_bytes()
    assert rollick.export(run, "named.onnx", {"net.encoder": "same.py:Same"}).path.exists()


@pytest.mark.parametrize(
    ("env", "settings", "stored", "live"),
    [
        ("CartPole-v1", {"net.preprocessor": "support.preprocessors:cubes"}, "net.preprocessor .*:cubes", ":cubes"),
        ("support.run_plugins:Levers", {"algo": "support.run_plugins:Tally"}, "algorithm .*:Tally", "Favourite"),
    ],
    ids=["preprocessor", "algorithm"],
)
def test_python_code_is_refused_by_name_without_asking_for_trust(env, settings, stored, live):
    run = rollick.train(env, {"preset": "none", "env.count": 2, "stop.iterations": 1, **settings}, quiet=True)
    with pytest.raises(rollick.InputError, match=live):
        rollick.export(rollick.load(run), "policy.onnx")
    shutil.rmtree(".state")
    with pytest.raises(rollick.InputError, match=stored):
        rollick.export(run, "policy.onnx")
    assert not Path("policy.onnx").exists()


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("taken.onnx", "exists already"),
        ("link.onnx", "exists already"),
        ("policy.pt", "end the name in .onnx"),
        ("taken.onnx/policy.onnx", "Not a directory"),
        ("x" * 300 + ".onnx", "too long"),
        ("memory://bucket/policy.onnx", "URI"),
    ],
    ids=lambda value: value[:22],
)
def test_a_bad_place_is_refused_and_nothing_changes(file, words):
    Path("taken.onnx").write_text("mine")
    Path("link.onnx").symlink_to("nowhere")
    with pytest.raises(rollick.InputError, match=words):
        rollick.export(KINDS / "dqn", file)
    assert sorted(os.listdir()) == ["link.onnx", "taken.onnx"] and Path("taken.onnx").read_text() == "mine"  # noqa: PTH208


def test_a_file_that_appears_meanwhile_is_kept(monkeypatch):
    compare = comparison.compare
    monkeypatch.setattr(comparison, "compare", lambda *given: Path("a.onnx").write_text("mine") and compare(*given))
    with pytest.raises(rollick.RunError, match="appeared"):
        rollick.export(KINDS / "dqn", "a.onnx")
    assert Path("a.onnx").read_text() == "mine" and len(list(Path().glob("a-*.onnx"))) == 1


def test_missing_folders_are_made_and_the_result_is_a_path():
    assert Path(rollick.export(KINDS / "dqn", "new/folders/a.onnx")).samefile("new/folders/a.onnx")


def test_a_full_disk_leaves_no_part_of_a_file(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(rollick.RunError, match="No space left"):
        rollick.export(KINDS / "dqn", "policy.onnx")
    assert not list(Path().iterdir())


def test_weights_beyond_one_file_are_refused(monkeypatch):
    monkeypatch.setattr(graph, "MAX_WEIGHT_BYTES", 100)
    with pytest.raises(rollick.InputError, match="holds 100 bytes"):
        rollick.export(KINDS / "dqn", "policy.onnx")


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(rollick.InputError, match=r"\[export\] extra"):
        rollick.export(KINDS / "dqn", "policy.onnx")
