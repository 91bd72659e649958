"""Runs the `rollick` command: in its own process as a user does, or in this one, which saves seconds."""

import gc
import json
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from rollick.base.errors import RollickWarning

COMMAND = [sys.executable, "-m", "rollick"]
TESTS = Path(__file__).parent.parent


def environment(**more):
    """The variables for a child process, in which `support` can be imported."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (TESTS, TESTS.parent / "src"))), **more}


def rollick_command(*arguments, status=0, **variables):
    """The finished process, once its exit status has been checked."""
    words = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, env=environment(**variables), timeout=600)
    assert done.returncode == status, done.stderr
    return done


def rollick_json(*arguments, **options):
    return json.loads(rollick_command(*arguments, "--json", **options).stdout)


def call_command(*arguments, status=0, **variables):
    """Like `rollick_command`, but in this process. An error that the command does not catch is raised.

    It cannot test signals, what is imported, or variables that are read at import.
    """
    from rollick.cli.main import main

    words = ["rollick", *map(str, arguments)]
    done = subprocess.CompletedProcess(words, 0)
    with (
        mock.patch.object(sys, "argv", words),
        mock.patch.dict(os.environ, variables),
        mock.patch.multiple(gc, freeze=mock.DEFAULT, set_threshold=mock.DEFAULT),
        _captured("stdout", 1, done),
        _captured("stderr", 2, done),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("default", RollickWarning)  # printed as in a new process, where pytest would raise it
        warnings.filterwarnings("ignore", "Cyclopts application invoked without tokens")
        try:
            main()
        except SystemExit as end:
            done.returncode = end.code or 0
    assert done.returncode == status, done.stderr
    return done


def call_json(*arguments, **options):
    return json.loads(call_command(*arguments, "--json", **options).stdout)


@contextmanager
def _captured(name, descriptor, done):
    """Puts the stream's text into `done`. The descriptor is captured too, since `--json` writes to it and moves it."""
    original = os.dup(descriptor)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), descriptor)
        try:
            with (
                open(descriptor, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False) as text,
                mock.patch.object(sys, name, text),
            ):
                yield
        finally:
            os.dup2(original, descriptor)
            os.close(original)
        file.seek(0)
        setattr(done, name, file.read().decode())
