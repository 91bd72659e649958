"""What a worker makes of the user's files. It is a process of its own, since it changes its folder and import path."""

import subprocess
import sys
from pathlib import Path

import pytest

WORKER = """
import os, pathlib, sys
from rollick.base import imports
from rollick.placement.ipc import sources

game, parent = pathlib.Path("game.py").absolute(), pathlib.Path(sys.argv[1])
sent = sources.gather([f"{game}:play"], [], on_this_machine=False)
print(sources.install(sent, parent))
pathlib.Path("rules.py").write_text("LEVEL = 'edited'")
print(sources.install(sent, parent).parent == parent, sources.install(sent, parent))
print(imports.import_object(f"{game}:play", "env")())
"""


@pytest.mark.process
def test_after_an_edit_a_worker_gets_the_runs_code_and_keeps_the_data_beside_it(tmp_path):
    Path("game.py").write_text("import rules\ndef play(): return rules.LEVEL, open('map.txt').read()")
    Path("rules.py").write_text("LEVEL = 'first'")
    Path("map.txt").write_text("not sent")
    (parent := tmp_path / "copies").mkdir()
    done = subprocess.run([sys.executable, "-c", WORKER, parent], capture_output=True, text=True)
    assert done.stdout == "None\nTrue None\n('first', 'not sent')\n", done.stderr
    assert Path("rules.py").read_text() == "LEVEL = 'edited'"
