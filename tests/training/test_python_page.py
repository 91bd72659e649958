"""The examples of docs/python.md."""

import re
import subprocess
import sys

from support.command import TESTS


def test_the_examples_run_in_order(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (TESTS.parent / "docs" / "python.md").read_text(), re.DOTALL)
    (tmp_path / "examples.py").write_text("\n".join(examples))
    done = subprocess.run([sys.executable, "examples.py"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[2:] == ["exact 4", "callback", "[-1. -1. -1.]"]
