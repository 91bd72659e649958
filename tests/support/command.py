"""Runs the `rollick` command in its own process, as a user does."""

import json
import os
import subprocess
import sys
from pathlib import Path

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
