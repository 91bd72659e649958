"""On a cold cache, one process compiles a kernel while the others wait for its work."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.command import environment

pytestmark = pytest.mark.process

PROGRAM = """
import logging, os, sys
import rollick.kernels.random
from rollick.kernels.compiler import kernel
from rollick.placement.worker import compile_lock

def double(number):
    return 2 * number

double.__module__ = "rollick.kernels.random"
logging.basicConfig(level=logging.INFO, stream=sys.stdout)
compile_lock.install(os.open("lock", os.O_RDWR))
print("ready", flush=True)
input()
assert kernel(double)(2) == 4
"""


def test_two_processes_that_need_a_kernel_at_once_compile_it_once(tmp_path):
    Path("lock").touch()
    Path("program.py").write_text(PROGRAM)
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    variables = environment(ROLLICK_CACHE_DIR=str(tmp_path / "cache"))
    processes = [subprocess.Popen([sys.executable, "program.py"], env=variables, **options) for _ in range(2)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * 2
    for process in processes:
        print(file=process.stdin, flush=True)
    assert sorted("Compiling" in process.communicate()[0] for process in processes) == [False, True]
    assert [process.returncode for process in processes] == [0, 0]
