"""The Trainer, for those who own the loop; and the Run that `train` returns."""

import errno
import json
import os

import pytest

import rollick
from support.run_envs import Paying, Walk
from support.run_tools import (
    SEGMENT_ROWS,
    TINY,
    assert_same_results,
    bits,
    logged,
    record,
    resume,
    saved_iterations,
    snapshot,
    timeless,
    train,
)


def test_stepping_by_hand_is_training(backend):
    with rollick.Trainer("CartPole-v1", TINY | {"net.backend": backend, "stop.iterations": 2}) as trainer:
        returned, reasons = zip(*[(trainer.step(), trainer.stopped_by) for _ in range(3)], strict=True)
        assert bits(trainer.save()) == bits(trainer.policy)
    assert reasons == (None, "iterations", "iterations")
    assert list(map(timeless, returned)) == logged(trainer.path)
    assert_same_results(trainer.path, train(3, {"net.backend": backend}))


def test_steps_count_actions_and_updates_count_gradient_steps():
    run = train(3, {"env.kwargs.length": 3}, Paying)
    actions = SEGMENT_ROWS * 3 // 4  # every fourth row is a final observation
    assert [line["steps"] for line in run.history] == [2 * actions, 3 * actions, 4 * actions]
    assert [line["updates"] for line in run.history] == [4, 8, 12]


def test_a_restored_trainer_steps_as_the_original_which_stops_writing():
    with rollick.Trainer("CartPole-v1", TINY) as original:
        original.step()
        with rollick.Trainer.restore(original.save()) as restored:
            for _ in range(2):
                assert timeless(restored.step()) == timeless(original.step())
            assert bits(restored.policy) == bits(original.policy)
            with pytest.raises(rollick.RunError, match="no longer writes"):
                original.save()
    assert [line["iteration"] for line in logged(original.path)] == [1, 2, 3]


def test_a_refused_restore_does_not_cost_the_original_its_unsaved_work():
    with rollick.Trainer("CartPole-v1", TINY) as original:
        original.step()
        with pytest.raises(rollick.InputError, match="gamma"):
            rollick.Trainer.restore(original.path, {"algo.gama": 0.5})
        original.step()
        original.save()
    assert_same_results(original.path, train(2))


def test_a_run_that_is_training_cannot_be_reopened_in_its_own_process():
    class Reopening(rollick.Callback):
        def on_iteration(self, metrics):
            with pytest.raises(rollick.InputError, match="in use"):
                rollick.Trainer.restore(self.trainer.path)

    assert_same_results(train(2, callbacks=[Reopening()]), train(2))


def test_closing_saves_and_closes_every_env():
    closed = []

    class Closing(Walk):
        def close(self):
            closed.append(self)

    with rollick.Trainer(Closing, TINY) as trainer:
        trainer.step()
    trainer.close()
    assert len(closed) == 4 and record(trainer.path)["status"] == "closed"
    assert_same_results(resume(trainer.path, 3, env=Closing), train(3, env=Walk))
    for method in (trainer.step, trainer.save):
        with pytest.raises(rollick.RunError, match="is closed"):
            method()


def test_a_trainer_that_has_nothing_new_saves_nothing():
    with rollick.Trainer("CartPole-v1", TINY) as trainer:
        pass
    assert saved_iterations(trainer.path) == []
    before = snapshot(train(1, out="run").path / "checkpoints")
    rollick.Trainer.restore("run", {"algo.gamma": 0.5}).close()
    assert snapshot("run/checkpoints") == before


def test_an_error_in_the_users_own_loop_loses_nothing():
    with pytest.raises(KeyError), rollick.Trainer("CartPole-v1", TINY) as trainer:
        trainer.step()["rewards"]
    assert (record(trainer.path)["status"], saved_iterations(trainer.path)) == ("failed", [1])
    assert_same_results(resume(trainer.path, 2), train(2))


def test_leaving_a_trainer_whose_env_failed_saves_the_last_whole_iteration():
    with pytest.raises(rollick.RunError, match="reward is nan"), rollick.Trainer(Paying, TINY) as trainer:
        trainer.step()
        trainer.parts.env.envs[1].pay = float("nan")
        trainer.step()
    assert saved_iterations(trainer.path) == [1]


def test_a_last_save_that_fails_is_raised_and_the_run_is_closed_all_the_same(monkeypatch):
    def fill_the_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("rollick.runs.checkpoint.write_checkpoint", fill_the_disk)
    with pytest.raises(rollick.RunError, match="No space"), rollick.Trainer("CartPole-v1", TINY) as trainer:
        trainer.step()
    assert record(trainer.path)["status"] == "failed" and not trainer.folder.is_open


def test_a_trainer_whose_step_failed_cannot_save_half_an_iteration():
    with rollick.Trainer(Paying, TINY) as trainer:
        trainer.step()
        trainer.save()
        trainer.parts.env.envs[1].pay = float("nan")
        with pytest.raises(rollick.RunError, match="reward is nan"):
            trainer.step()
        with pytest.raises(rollick.RunError, match="last one failed"):
            trainer.save()
    assert rollick.load(trainer.path).version == 1


def test_changing_the_working_folder_does_not_move_the_run(tmp_path, monkeypatch):
    with rollick.Trainer("CartPole-v1", TINY, out="run") as trainer:
        monkeypatch.chdir(tmp_path / "run")
        trainer.step()
        assert trainer.save().parent == tmp_path / "run" / "checkpoints"


def test_a_run_describes_its_folder():
    run = train(3, {"checkpoint.every_iterations": 2})
    assert os.fspath(run) == str(run.path) and run.config.algo.rollout == 16
    assert len(run.history) == 3 and run.history[-1] == run.metrics
    assert [int(path.name) for path in run.checkpoints] == [line["steps"] for line in run.history[1:]]
    assert (run.checkpoint, run.backend, run.resume) == (run.checkpoints[-1], "compiled", None)
    promised = {"run", "checkpoint", "steps", "updates", "episodes", "reward_mean", "seconds", "backend", "stopped_by"}
    assert json.loads(json.dumps(run.summary())).keys() == promised | {"iteration"}


def test_quiet_prints_nothing(capsys):
    train(1)
    assert tuple(capsys.readouterr()) == ("", "")


def test_leaving_with_and_rescuing_call_the_methods_of_a_subclass():
    calls = []

    class Noting(rollick.Trainer):
        def close(self, **outcome):
            calls.append("close")
            super().close(**outcome)

        def save(self):
            calls.append("save")
            return super().save()

    with Noting("CartPole-v1", TINY) as trainer:
        trainer.step()
        assert trainer.rescue() == trainer.checkpoint and calls == ["save"]
        trainer.step()
    assert calls == ["save", "close", "save"]
