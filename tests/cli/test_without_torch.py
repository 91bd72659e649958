"""The base install: no command needs torch, or waits for it, unless a config asks for it."""

import subprocess
import sys
from pathlib import Path

import pytest

import rollick
from support.command import TESTS, environment, rollick_command
from support.config_helpers import TINY, TINY_WORDS, write

pytestmark = pytest.mark.process


def _imported(*words):
    lines = rollick_command(*words, PYTHONPROFILEIMPORTTIME="1").stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time:")}


def test_the_kernels_never_import_torch_even_for_a_run_that_used_it():
    rollick.train("CartPole-v1", TINY | {"net.backend": "torch"}, out="run", quiet=True)
    commands = [
        ["train", "CartPole-v1", *TINY_WORDS],
        ["eval", "run"],
        ["resume", "run", "net.backend=auto", "stop.iterations=3"],
    ]
    script = (
        "import sys\n"
        "from rollick.cli.main import main\n"
        f"for sys.argv[1:] in {commands!r}:\n"
        "    main()\n"
        "assert 'numba' in sys.modules and 'torch' not in sys.modules\n"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment())
    assert done.returncode == 0, done.stderr


def test_help_waits_for_no_large_package():
    imported = _imported("train", "--help")
    assert "cyclopts" in imported
    assert not imported & {"numba", "numpy", "gymnasium", "pydantic", "torch"}


def test_asking_for_torch_without_it_says_what_to_install():
    write("import sys\nsys.modules['torch'] = None\n", "hidden/sitecustomize.py")
    done = rollick_command("train", "CartPole-v1", "net.backend=torch", status=2, PYTHONPATH=f"hidden:{TESTS}")
    assert "net.backend=torch needs torch" in done.stderr
    assert "pip install" in done.stderr
    assert not Path("runs").exists()
