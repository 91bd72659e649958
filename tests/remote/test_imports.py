"""The HTTP libraries cost nothing to a run that has no learner server."""

import subprocess
import sys

import pytest


@pytest.mark.process
def test_the_command_and_the_trainer_import_no_http_library():
    script = "import sys, rollick.cli.main, rollick.workflows.train, rollick.training.trainer; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "rollick.remote_learner.config" in modules
    assert not modules & {"httpx", "starlette", "uvicorn"}
