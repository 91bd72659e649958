"""A crash, or a full disk, at each operation that changes a run's folder."""

import errno
import os
import resource
import shutil
import subprocess

import pytest

import rollick
from rollick.runs import checkpoint, files, locate
from support.command import COMMAND, environment
from support.run_envs import Saving
from support.run_tools import TINY, assert_same_results, resume, saved_iterations, snapshot, train

pytestmark = pytest.mark.learning
EVERY_ITERATION = {"checkpoint.every_iterations": 1, "checkpoint.keep": 1}


def before_each_change(patch, action):
    """Calls `action` before each folder is made, file is written, name is changed or file is removed."""
    busy = []

    def watch(owner, name):
        real = getattr(owner, name)

        def watched(*arguments, **options):
            if not busy:
                busy.append(name)
                try:
                    action(name, arguments)
                finally:
                    busy.clear()
            return real(*arguments, **options)

        patch.setattr(owner, name, watched)

    for name in ("mkdir", "rename", "replace", "unlink", "fsync"):
        watch(os, name)
    watch(files, "write_durably")


def states_during(work, run):
    """A copy of the folder for each different state in which a crash could leave it."""
    copies, seen = [], []

    def copy(*_):
        if run.exists() and (state := (sorted(run.rglob("*")), snapshot(run))) not in seen:
            seen.append(state)
            copies.append(shutil.copytree(run, run.with_name(f"crash-{len(copies)}")))

    with pytest.MonkeyPatch.context() as patch:
        before_each_change(patch, copy)
        work()
    return copies


def outline(run):
    """All but the files within checkpoints. Two states with the same outline resume alike, so one stands for both."""
    return tuple(sorted(str(path.relative_to(run)) for path in (*run.glob("*"), *run.glob("checkpoints/*"))))


def test_a_crash_while_the_folder_is_made_leaves_a_run_or_a_place_for_one(tmp_path):
    run, reference = tmp_path / "run", train(1, env=Saving)
    outcomes = set()
    for crashed in states_during(lambda: rollick.Trainer(Saving, TINY, out=run).close(), run):
        outcomes.add(is_run := (crashed / "config.yaml").exists())
        if is_run:
            assert_same_results(resume(crashed, 1), reference)  # and its code is still known as this user's
        else:
            with pytest.raises(rollick.InputError, match=r"Start it again|neither a run"):
                resume(crashed, 1)
            assert_same_results(train(1, env=Saving, out=crashed), reference)
    assert outcomes == {True, False}


def test_a_crash_while_checkpoints_are_written_replaced_and_removed_loses_none(tmp_path):
    run, reference = tmp_path / "run", train(3)
    with rollick.Trainer("CartPole-v1", TINY | EVERY_ITERATION, out=run) as trainer:
        trainer.step()
        first = trainer.save()
        trainer.step()
        trainer.metrics["reward_mean"] = 1e9  # so that the first is no longer the best
        crashes = states_during(lambda: (trainer.save(), trainer.save()), run)
    assert not first.exists() and any(any(crashed.glob("checkpoints/*.replaced")) for crashed in crashes)
    newest = [locate.open_checkpoint(locate.parse_reference(crashed)) for crashed in crashes]
    versions = [found.policy().version for found in newest]
    assert versions == sorted(versions) and set(versions) == {1, 2}
    for crashed in {outline(crashed): crashed for crashed in crashes}.values():
        assert_same_results(resume(crashed, 3), reference)
        assert all(path.name.isdigit() for path in (crashed / "checkpoints").iterdir())


def test_a_half_replaced_checkpoint_does_not_come_back_after_it_was_set_aside():
    run = train(2, {"checkpoint.every_iterations": 1})
    shutil.copytree(run.checkpoint, f"{run.checkpoint}.replaced")
    with pytest.warns(rollick.RollickWarning, match="moved to"):
        rollick.Trainer.restore(run.checkpoints[0]).close()
    assert saved_iterations(run) == [1]


def resume_on_a_disk_that_fills(run, room):
    """The disk is full after `room` operations. Returns the operations in all, or None if the run failed."""
    asked = []

    def refuse(name, arguments):
        if name != "unlink":
            asked.append(name)
            if len(asked) > room:
                if name == "write_durably":
                    arguments[0].write_bytes(arguments[1][: len(arguments[1]) // 2])
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        before_each_change(patch, refuse)
        try:
            resume(run, 2)
        except rollick.RollickError as error:
            assert "No space left on device" in str(error)
            return None
    return len(asked)


@pytest.mark.slow
def test_a_disk_that_fills_at_any_write_leaves_the_earlier_checkpoints_whole(tmp_path):
    start, reference = train(1, EVERY_ITERATION), train(2)
    earlier = snapshot(start.checkpoint)
    operations = resume_on_a_disk_that_fills(shutil.copytree(start.path, tmp_path / "roomy"), room=10**6)
    failures, outcomes = 0, {}
    for room in range(operations):
        run = shutil.copytree(start.path, tmp_path / f"room-{room}")
        failures += resume_on_a_disk_that_fills(run, room) is None
        assert 2 in saved_iterations(run) or snapshot(run / "checkpoints" / start.checkpoint.name) == earlier
        for path in (run / "checkpoints").iterdir():
            checkpoint.read_checkpoint(path)
        outcomes[outline(run), (run / "metrics.jsonl").read_text().count("\n")] = run
    for run in outcomes.values():
        assert_same_results(resume(run, 2), reference)
    assert failures >= 20


@pytest.mark.process
def test_a_real_limit_on_file_size_fails_the_run_and_loses_nothing():
    iterations, limit_bytes = 60, 20_000
    reference = train(iterations)  # first, so that the limited process has no kernel to store
    run = train(2)
    earlier = snapshot(run.path / "checkpoints")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limit_bytes))

    words = [*COMMAND, "resume", run.path, f"stop.iterations={iterations}"]
    variables = environment() | {"PYTHONDONTWRITEBYTECODE": "1"}  # the limit would leave cut-off .pyc files behind
    done = subprocess.run(words, capture_output=True, text=True, env=variables, preexec_fn=limit, timeout=600)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert f"Cannot write {run.path / 'metrics.jsonl'}" in done.stderr and "File too large" in done.stderr
    assert snapshot(run.path / "checkpoints").items() >= earlier.items()
    assert_same_results(resume(run, iterations), reference)
