import os

import pytest


@pytest.fixture(autouse=True)
def _no_trackers_of_the_users(monkeypatch):
    for name in [
        name
        for name in os.environ
        if name.startswith(("MLFLOW_", "MONGO_", "WANDB_")) or name.lower().endswith("_proxy")
    ]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _patience_on_a_busy_machine(monkeypatch):
    for name in ("START_SECONDS", "END_SECONDS", "INTERRUPTED_END_SECONDS"):
        monkeypatch.setattr(f"rollick.runs.trackers.session.{name}", 180.0)
