"""The rule on code named in a stored run."""

import shutil
import sys
from pathlib import Path

import gymnasium
import pytest

import rollick
from rollick.training.origin import FACTORIES
from support.config_helpers import TINY, files_under, write

MODULE = "code_of_a_run"
CODE = """
import pathlib
import gymnasium
import rollick
from rollick.algos.ppo import PPO

pathlib.Path("imported").touch()
gymnasium.registry.pop("Named-v0", None)
gymnasium.register("Named-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=20)

def make(level=0):
    return gymnasium.make("CartPole-v1")

def other(level=0):
    return make()

class Watch(rollick.Callback):
    def __init__(self, level=0):
        pass

class Mine(PPO):
    pass
"""
NAMES = {
    "file factory": {"env": f"{MODULE}.py:make", "env.kwargs.level": 1},
    "module factory": {"env": f"{MODULE}:make"},
    "module id": {"env": f"{MODULE}:Named-v0"},
    "callback": {"callbacks": [f"{MODULE}.py:Watch"]},
    "callback with kwargs": {"callbacks": [{"id": f"{MODULE}:Watch", "kwargs": {"level": 1}}]},
    "algorithm": {"algo": f"{MODULE}.py:Mine"},
}
ENV_NAMES = [kind for kind, names in NAMES.items() if "env" in names]
REOPEN = {
    "resume": lambda overrides=None, **options: rollick.resume("run", overrides, quiet=True, **options),
    "train": lambda overrides=None, **options: rollick.train("run/config.yaml", overrides, quiet=True, **options),
}


def _forget_imports():
    Path("imported").unlink(missing_ok=True)
    gymnasium.registry.pop("Named-v0", None)
    for name in [name for name in sys.modules if name == MODULE or name.startswith("_rollick_file_")]:
        if name == MODULE or Path(sys.modules[name].__file__).stem == MODULE:
            del sys.modules[name]


@pytest.fixture(autouse=True)
def _code(monkeypatch):
    write(CODE, f"{MODULE}.py")
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    _forget_imports()


def _own_run(kind):
    run = rollick.train("CartPole-v1", TINY | NAMES[kind], out="run", quiet=True)
    assert Path("imported").exists()
    _forget_imports()
    return run


def _strangers_run(kind):
    run = _own_run(kind)
    Path(".state").rename("strangers-state")
    return run


def _assert_refused(action):
    before = files_under("run")
    with pytest.raises(rollick.InputError, match=rf"(?s){MODULE}.*--trust-code"):
        action()
    assert not Path("imported").exists()
    assert not Path("runs").exists()
    assert files_under("run") == before


@pytest.mark.learning
@pytest.mark.parametrize(("kind", "verb"), [*((kind, "resume") for kind in NAMES), ("file factory", "train")])
def test_reopening_imports_ones_own_code_and_a_strangers_only_if_it_is_trusted_or_named_again(kind, verb):
    _own_run(kind)
    REOPEN["resume"]()
    assert Path("imported").exists()

    _forget_imports()
    Path(".state").rename("strangers-state")
    _assert_refused(REOPEN[verb])

    run = REOPEN[verb](trust_code=True)
    assert Path("imported").exists()
    with pytest.raises(rollick.InputError, match="--trust-code"):  # trust was given for one call
        rollick.resume(run, quiet=True)

    run = REOPEN[verb](NAMES[kind])
    assert rollick.resume(run, quiet=True).stopped_by == "iterations"


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("file factory", ":make", ":other"),
        ("file factory", "level: 1", "level: 2"),
        ("callback with kwargs", "level: 1", "level: 2"),
        ("module factory", "callbacks: []", f"callbacks: {MODULE}:Watch"),
        ("module factory", "callbacks: []", f"callbacks.id: {MODULE}:Watch"),
    ],
)
def test_an_edited_name_or_argument_is_no_longer_trusted(kind, old, new):
    path = _own_run(kind).path / "config.yaml"
    path.write_text(path.read_text().replace(old, new))
    for reopen in REOPEN.values():
        _assert_refused(reopen)


def test_an_own_run_stays_trusted_when_it_is_moved_or_its_arguments_are_overridden():
    _own_run("file factory")
    REOPEN["resume"]({"env.kwargs.level": 5, "stop.iterations": 3})
    Path("run").rename("moved")
    assert rollick.resume("moved", quiet=True).config.env.kwargs == {"level": 5}
    assert rollick.train("moved/config.yaml", quiet=True).config.env.kwargs == {"level": 5}


def test_making_one_run_does_not_vouch_for_another_with_the_same_code():
    _strangers_run("file factory")
    rollick.train("CartPole-v1", TINY | NAMES["file factory"], out="mine", quiet=True)
    _forget_imports()
    _assert_refused(REOPEN["resume"])


def test_naming_one_piece_of_code_does_not_vouch_for_another():
    _strangers_run("callback")
    _assert_refused(lambda: REOPEN["resume"](NAMES["file factory"]))


def test_code_that_an_override_removes_needs_no_trust():
    _strangers_run("callback")
    assert REOPEN["resume"]({"callbacks": []}).config.callbacks == []
    assert not Path("imported").exists()


@pytest.mark.parametrize("missing", ["checkpoints", "run.json"])
def test_the_config_of_a_run_that_was_passed_on_in_part_is_still_a_runs(missing):
    _strangers_run("file factory")
    shutil.move(f"run/{missing}", "left-behind")
    _assert_refused(REOPEN["train"])


def test_a_checkpoints_config_and_a_link_to_a_runs_config_are_a_runs():
    run = _strangers_run("file factory")
    Path("link.yaml").symlink_to("run/config.yaml")
    _assert_refused(lambda: rollick.train(run.checkpoint / "config.yaml", quiet=True))
    _assert_refused(lambda: rollick.train("link.yaml", quiet=True))


def test_a_projects_own_config_is_not_taken_for_a_runs():
    shutil.copy(_strangers_run("file factory").path / "config.yaml", "config.yaml")
    write("", "checkpoints/model.bin")
    assert rollick.train("config.yaml", quiet=True).stopped_by == "iterations"


@pytest.mark.parametrize("kind", ["file factory", "callback", "algorithm"])
def test_load_and_init_from_import_nothing(kind):
    _strangers_run(kind)
    assert rollick.load("run").predict([0.0] * 4)[0] in (0, 1)
    rollick.train("CartPole-v1", TINY | {"init_from": "run"}, quiet=True)
    assert not Path("imported").exists()


@pytest.mark.parametrize("kind", ENV_NAMES)
def test_evaluation_follows_the_rule_for_the_env(kind):
    _strangers_run(kind)
    _assert_refused(lambda: rollick.evaluate("run", episodes=1))
    _assert_refused(lambda: rollick.evaluate(rollick.load("run"), {"env.kwargs.level": 3}, episodes=1))
    for options in {"trust_code": True}, {"env": NAMES[kind]["env"]}:
        assert rollick.evaluate("run", episodes=1, **options).episodes == 1


@pytest.mark.parametrize("kind", ["callback", "algorithm"])
def test_evaluation_imports_no_code_that_only_training_needs(kind):
    _strangers_run(kind)
    assert rollick.evaluate("run", episodes=1).episodes == 1
    assert not Path("imported").exists()


def test_a_factory_from_a_notebook_is_asked_for_again_in_another_process():
    def factory():
        return gymnasium.make("CartPole-v1")

    rollick.train(factory, TINY, out="run", quiet=True)
    FACTORIES.clear()
    for action in (*REOPEN.values(), lambda **options: rollick.evaluate("run", **options)):
        with pytest.raises(rollick.InputError, match="env=factory"):
            action(trust_code=True)
    assert REOPEN["resume"]({"stop.iterations": 3}, env=factory).metrics["iteration"] == 3
    assert rollick.evaluate("run", env=factory, episodes=1).episodes == 1


def test_a_state_folder_that_cannot_be_written_costs_only_the_trust():
    write("", ".state")
    with pytest.warns(rollick.RollickWarning, match="Cannot record this run as yours"):
        _own_run("file factory")
    _assert_refused(REOPEN["resume"])


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        ("env", "absent.py:make", "env.id: there is no file"),
        ("env", "absent_module:make", "env.id: there is no module absent_module"),
        ("env", f"{MODULE}.py:mak", "has no mak. Did you mean make"),
        ("env", "a b:make", "neither a module's name nor a .py file"),
        ("callbacks", "Watch", "write it as package.module:Name"),
        ("callbacks", f"{MODULE}:make", "not a subclass of rollick.Callback"),
        ("algo", f"{MODULE}:Watch", "not a subclass of rollick.extend.Algorithm"),
    ],
)
def test_code_that_is_not_there_is_bad_input(key, name, message):
    with pytest.raises(rollick.InputError, match=message):
        rollick.train("CartPole-v1", TINY | {key: name}, quiet=True)
