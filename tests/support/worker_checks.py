"""Checks that hold for worker processes and for Ray's actors alike."""

from pathlib import Path

import pytest

import rollick
from rollick import RollickWarning
from support.worker_envs import Once, pids
from support.worker_processes import assert_all_end


def assert_only_the_hung_worker_is_replaced(settings):
    """`settings` have two workers, and a timeout of 2 s that each segment outlasts."""
    with rollick.Trainer(lambda: Once("stick", pause=0.08), settings) as trainer:
        first = trainer.step()
        assert first["time/collect"] > 2 and "workers/restarts" not in first
        with pytest.warns(RollickWarning, match="Worker 1 .* gave no sign of life"):
            while trainer.step().get("workers/running") != 2:
                pass
    assert Path("stuck").exists() and len(pids()) == 3
    assert_all_end(pids())
