"""Reopening a run that names code."""

import pytest

import rollick
from support.run_envs import Saving
from support.run_tools import assert_same_course, resume, snapshot, train

NAMED = {
    "env": ("support.run_envs:Saving", {}),
    "callbacks": ("CartPole-v1", {"callbacks": ["support.run_plugins:Counting"]}),
}


@pytest.mark.parametrize("key", NAMED)
def test_a_strangers_code_is_imported_only_when_trusted_or_named_again(key, tmp_path, monkeypatch):
    env, settings = NAMED[key]
    run = train(1, settings, env)
    monkeypatch.setenv("ROLLICK_STATE_DIR", str(tmp_path / "another user"))
    before = snapshot(run.path)
    for reopen in (lambda: resume(run, 2), lambda: rollick.train(run.path / "config.yaml")):
        with pytest.raises(rollick.InputError, match=f"{key}: 'support"):
            reopen()
    assert snapshot(run.path) == before
    assert rollick.load(run).version == 1

    assert resume(run, 2, trust_code=True).metrics["iteration"] == 2
    with pytest.raises(rollick.InputError, match="trust-code"):  # trust was given for once
        resume(run, 3)
    resume(run, 3, settings or {"env": env})
    assert resume(run, 4).metrics["iteration"] == 4


def test_code_that_was_edited_into_ones_own_run_is_not_imported(tmp_path):
    run = train(1, env=Saving)
    (tmp_path / "other.py").write_text("raise AssertionError('imported')\n")
    config = run.path / "config.yaml"
    config.write_text(config.read_text().replace("support.run_envs:Saving", f"{tmp_path}/other.py:make"))
    with pytest.raises(rollick.InputError, match="trust-code"):
        resume(run, 2)


def test_a_factory_that_cannot_be_imported_is_asked_for_again():
    run = train(1, env=lambda: Saving())
    with pytest.raises(rollick.InputError, match="env=factory"):
        resume(run, 3)
    assert_same_course(resume(run, 3, env=lambda: Saving()), train(3, env=Saving))
