import subprocess
import sys

import pytest

from support.command import environment

PROGRAM = """
import logging, numpy as np
logging.basicConfig(level=logging.INFO)
from rollick.kernels.random import make_streams, shuffle
shuffle(values := np.arange(6), make_streams([0], "test"), 0)
print(values)
"""


def start(cache, program=PROGRAM):
    """What the program printed, and the notices that it gave."""
    variables = environment(ROLLICK_CACHE_DIR=str(cache))
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=variables, check=True)
    return done.stdout, done.stderr


@pytest.fixture
def first_start(tmp_path):
    result, notices = start(tmp_path / "cache")
    assert "Compiling kernels" in notices
    return result


def test_a_second_start_compiles_nothing(tmp_path, first_start):
    assert start(tmp_path / "cache") == (first_start, "")


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_compiled_again_once(tmp_path, first_start, suffix):
    [path] = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:40])
    result, notices = start(tmp_path / "cache")
    assert result == first_start and "Compiling kernels" in notices
    assert start(tmp_path / "cache") == (first_start, "")


def test_a_cache_that_cannot_be_written_only_costs_time(tmp_path, first_start):
    (tmp_path / "file").touch()
    result, notices = start(tmp_path / "file" / "cache")
    assert result == first_start and "Set ROLLICK_CACHE_DIR" in notices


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
