"""A job whose folder is moved or removed, after which another run takes the name."""

import shutil
from pathlib import Path

import pytest

import rollick
from support.run_tools import TINY, assert_same_results, bits, resume, saved_iterations, snapshot, train
from support.storage_tools import advance, trainer_for
from support.sweep_tools import search


def move(name):
    Path(name).rename("moved")


@pytest.mark.parametrize("lose", [move, shutil.rmtree])
def test_a_trainer_writes_nothing_into_the_next_run_of_its_name(lose):
    old = rollick.Trainer("CartPole-v1", TINY | {"checkpoint.keep": 1}, out="run")
    old.step()
    old.save()
    lose("run")
    before = snapshot(train(2, {"seed": 1}, out="run").path)
    for write in (old.step, old.save, old.close):
        with pytest.raises(rollick.RunError, match="was moved or removed"):
            write()
    assert snapshot("run") == before


def test_a_run_that_is_moved_fails_at_once_and_resumes_in_its_new_place():
    class Moving(rollick.Callback):
        def on_iteration(self, metrics):
            if metrics["iteration"] == 3:
                move("run")

    with pytest.raises(rollick.RunError, match="was moved or removed") as raised:
        train(9, out="run", callbacks=[Moving()])
    assert not Path("run").exists()
    assert saved_iterations("moved") == [3] and "could not be saved" not in str(raised.value)
    assert_same_results(resume("moved", 4, callbacks=[]), train(4))


def test_a_mirror_sends_nothing_of_the_next_run_of_its_name():
    with pytest.raises(rollick.RunError, match=r"did not finish.* was moved"), trainer_for("store") as old:
        advance(old)
        move("run")
        other, before = train(2, {"seed": 1}, out="run"), snapshot("store")
        old.folder.mirror.request()
    assert snapshot("store") == before and bits("store/run") == bits("moved") != bits(other)


@pytest.mark.parametrize("fails", [False, True])
def test_a_sweep_writes_nothing_into_the_next_sweep_of_its_name(fails):
    before = []

    def objective(config):
        move("sweep")
        before.append(snapshot(search(lambda _: 2, {"y": {"grid": [1]}}, out="sweep").path))
        return 1 / 0 if fails else 1

    with pytest.raises(rollick.RunError, match=r"sweep, or its \.lock, was moved or removed"):
        search(objective, {"x": {"grid": [1, 2]}}, out="sweep")
    assert before == [snapshot("sweep")]
