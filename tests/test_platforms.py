"""What works on every system. On Linux and macOS, it runs without the modules and signals that Windows lacks."""

import ntpath
import subprocess
import sys
from types import SimpleNamespace

import pytest

from rollick.runs.storage import uris

SCRIPT = """
import filelock, os, signal, subprocess, sys  # these have their own code for Windows

sys.modules["fcntl"] = None
for name in ("SIGHUP", "SIGQUIT", "SIGKILL", "SIGUSR1", "SIGUSR2", "SIGURG", "SIGWINCH"):
    vars(signal).pop(name, None)

import rollick
from rollick.base import machine
from rollick.cli.main import main

machine.IS_POSIX = False


def command(*words):
    sys.argv = ["rollick", *words]
    try:
        main()
    except SystemExit as stop:
        return stop.code
    return 0


small = ["threads=1", "net.hidden=[8]", "stop.iterations=2"]
assert command("train", "CartPole-v1", *small, "--out", "run", "storage=stored") == 0
assert rollick.load(f"file://{os.path.abspath('stored/run')}").version == 2
assert command("resume", "run", "stop.iterations=3") == 0
sweep = ["tune", "CartPole-v1", *small, "algo.lr={grid: [0.01, 0.001]}", "tune.fresh_seeds=0", "tune.fresh_episodes=0"]
assert command(*sweep, "--out", "sweep") == 0
assert command("mapf", "generate", "maps", "--size", "8", "--count", "1") == 0
assert command("mapf", "bench", "maps", "--agents", "2", "--order", "random") == 0
assert command(*sweep, "tune.parallel=2", "--out", "refused") == 2 and not os.path.exists("refused")
assert command("mapf", "bench", "maps", "--agents", "2", "--order", "random", "--workers", "2") == 2
assert command("launch", "--", "rollick", "list") == 2
"""


@pytest.mark.process
@pytest.mark.slow
def test_the_commands_work_without_worker_processes_or_say_what_to_set():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for advice in ("Set tune.parallel=0.", "Give it 0 workers.", "rollick launch needs Linux or macOS"):
        assert advice in done.stderr


@pytest.mark.parametrize("given", ["C:\\runs\\mine", "file://C:\\runs\\mine", "file:///C:/runs/mine/"])
def test_a_folder_on_windows_is_named_as_fsspec_lists_it(given, monkeypatch):
    monkeypatch.setattr(uris, "os", SimpleNamespace(path=ntpath, sep="\\"))
    assert uris.uri_for(given) == "file://C:/runs/mine"
