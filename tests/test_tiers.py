"""The plugin that keeps the tiers true."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.command import environment

SAMPLE = """
import ctypes.util, subprocess, pytest

@pytest.fixture
def child():
    subprocess.run(["true"])

def test_unmarked(child): pass

def test_lookup():
    ctypes.util.find_library("c")

@pytest.mark.process
def test_marked(child): pass
"""


@pytest.mark.process
def test_only_a_test_that_starts_a_process_without_a_mark_fails():
    Path("test_sample.py").write_text(SAMPLE)
    words = [sys.executable, "-m", "pytest", "-p", "support.tiers", "--disable-plugin-autoload"]
    report = subprocess.run(words, capture_output=True, text=True, env=environment()).stdout
    assert "FAILED test_sample.py::test_unmarked" in report and "1 failed, 2 passed" in report
    assert "Mark it with @pytest.mark.process" in report
