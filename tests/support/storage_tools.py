"""Looks at a run's copy in storage, and steers the thread that writes it."""

import json
import os
import secrets
import shutil
import time
from pathlib import Path

import rollick
from rollick.runs import locate
from rollick.runs.storage.remote_path import RemotePath
from support.run_tools import TINY

_PATIENCE_SECONDS = 120
REPLAY = {"algo": "dqn", "preset": "none", "env.count": 4, "net.hidden": [8], "threads": 1, "algo.rollout": 10}
REPLAY |= {"algo.minibatch": 16, "algo.warmup": 70, "algo.updates_per_step": 0.1, "checkpoint.every_seconds": None}


def wait_until(condition):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def trainer_for(storage, settings=None, out="run"):
    return rollick.Trainer("CartPole-v1", {**TINY, "storage": storage, **(settings or {})}, out=out)


def advance(trainer, iterations=1, *, wait=True):
    """Saves after each iteration and, with `wait`, lets the checkpoint arrive."""
    for _ in range(iterations):
        trainer.step()
        trainer.save()
        wait_until(lambda: not wait or trainer.folder.mirror.is_current)


def around(monkeypatch, *operations, before=lambda path: None, after=lambda path: None):
    """Calls these on the uploading thread, with the path that each of the operations changes."""

    def watched(operation):
        def call(path, *arguments):
            before(path)
            result = operation(path, *arguments)
            after(path)
            return result

        return call

    for name in operations:
        monkeypatch.setattr(RemotePath, name, watched(getattr(RemotePath, name)))


def move_to_new_machine(monkeypatch, *, keep_old=False):
    """An empty working folder, and no record of the user's own runs. Unless `keep_old`, the run's folder is lost."""
    if not keep_old:
        shutil.rmtree("run")
    (folder := Path(f"machine-{secrets.token_hex(4)}").absolute()).mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("ROLLICK_STATE_DIR", str(folder / ".state"))


def steps_in(run):
    return list(locate.list_checkpoints(locate.parse_reference(os.fspath(run)).folder))


def stored_record(uri):
    return json.loads((locate.parse_reference(uri).folder / "run.json").read(2**20))


def flip_a_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
