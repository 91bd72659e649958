import shutil
import subprocess
import sys

import pytest

from support.command import TESTS, environment

pytestmark = pytest.mark.process

PROGRAM = """
import logging, numpy as np
logging.basicConfig(level=logging.INFO)
from rollick.kernels.random import Shuffler
print(*Shuffler(0, "test").shuffles(np.arange(6), 2))
"""
PAIR = "class Pair(NamedTuple):\n    a: int\n    b: int\n"
CALLEE = """
from rollick.base.flags import STEP
from rollick.kernels.compiler import inner
@inner
def move(value): return value + STEP
"""
CALLER = """
from rollick.kernels import callee
from rollick.kernels.compiler import kernel
@kernel
def run(pair): return callee.move(pair.a)
"""


def start(cache, program=PROGRAM):
    """What the program printed, and the notices that it gave."""
    variables = environment(ROLLICK_CACHE_DIR=str(cache))
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=variables, check=True)
    return done.stdout, done.stderr


@pytest.mark.slow
def test_the_cache_spares_a_second_start_and_only_time_is_lost_if_it_is_damaged_or_cannot_be_written(tmp_path):
    expected, notices = start(tmp_path / "cache")
    assert "Compiling kernels" in notices
    for suffix in ("nbi", "nbc", "o"):
        path = min(tmp_path.rglob(f"*.{suffix}"))
        path.write_bytes(path.read_bytes()[:40])
        result, notices = start(tmp_path / "cache")
        assert result == expected and "Compiling kernels" in notices
    assert start(tmp_path / "cache") == (expected, "")
    (tmp_path / "file").touch()
    result, notices = start(tmp_path / "file" / "cache")
    assert result == expected and "Set ROLLICK_CACHE_DIR" in notices


@pytest.mark.slow
def test_a_kernel_of_ones_own_is_kept_until_a_file_beside_it_changes(tmp_path):
    (tmp_path / "helper.py").write_text(helper := "from rollick.extend import *\n@inner_kernel\ndef one(): return 1")
    (tmp_path / "own.py").write_text("from helper import *\n@kernel\ndef two(): return one() + one()")
    program = "import logging, own; logging.basicConfig(level=logging.INFO); print(own.two())"
    assert start(tmp_path / "cache", program)[0] == "2\n" and start(tmp_path / "cache", program) == ("2\n", "")
    (tmp_path / "helper.py").write_text(helper.replace("1", "10"))
    assert start(tmp_path / "cache", program)[0] == "20\n"


def test_an_inner_kernel_of_ones_own_may_print(tmp_path):
    own = "from rollick.extend import *\n@inner_kernel\ndef say(x): print(x)\n@kernel\ndef run(): say(7)\nrun()"
    (tmp_path / "own.py").write_text(own)
    assert start(tmp_path / "cache", "import own")[0] == "7\n"


def test_only_an_edit_to_what_a_kernel_uses_compiles_it_again(tmp_path):
    package = shutil.copytree(TESTS.parent / "src" / "rollick", tmp_path / "rollick")  # found first, from this folder
    (package / "base" / "flags.py").write_text("from typing import NamedTuple\nSTEP = 1\n" + PAIR)
    (package / "kernels" / "callee.py").write_text(CALLEE)
    (package / "kernels" / "caller.py").write_text(CALLER)
    program = (
        "import logging; logging.basicConfig(level=logging.INFO)\n"
        "from rollick.base.flags import Pair; from rollick.kernels.caller import run; print(run(Pair(a=10, b=20)))"
    )

    def after_edit(file, old, new):
        (package / file).write_text((package / file).read_text().replace(old, new))
        shutil.rmtree((package / file).parent / "__pycache__", ignore_errors=True)
        result, notices = start(tmp_path / "cache", program)
        return int(result), "Compiling" in notices

    assert start(tmp_path / "cache", program)[0] == "11\n"
    assert after_edit("base/errors.py", "import difflib", "import difflib  # edited") == (11, False)
    assert after_edit("base/flags.py", "STEP = 1", "STEP = 2") == (12, True)
    assert after_edit("kernels/callee.py", "+ STEP", "- STEP") == (8, True)
    assert after_edit("base/flags.py", "a: int\n    b: int", "b: int\n    a: int") == (8, True)


@pytest.mark.slow
def test_a_helper_process_compiles_a_share_of_a_first_run_and_is_gone_afterwards(tmp_path):
    program = (
        "import psutil, rollick\n"
        "from rollick.kernels import compile_queue, machine_code\n"
        "compile_queue.usable_cores, built, build = lambda: 2, [], machine_code.build\n"
        "machine_code.build = lambda *given, **named: built.append(1) or build(*given, **named)\n"
        "rollick.train('CartPole-v1', {'stop.iterations': 1}, quiet=True)\n"
        "print(len(built), len(psutil.Process().children()))"
    )
    built, children = map(int, start(tmp_path / "cache", program)[0].split())
    assert 0 < built < len(list(tmp_path.rglob("*.o"))) and children == 0
    assert not list(tmp_path.rglob("*convolution*")) and not list(tmp_path.rglob("*recurrence*"))
