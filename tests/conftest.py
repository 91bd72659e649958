"""Every test runs in its own folder, with its own record of trusted runs. Compiled kernels are shared.

docs/development/testing.md describes the tiers.
"""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", max_examples=50, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# JAX's envs here are tiny, and most of their time went into optimising them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")

pytest_plugins = ["support.tiers"]


def pytest_configure():
    # Imports make half a million objects and free few, so the default threshold would search them again and again.
    gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()  # what was imported stays, so no later collection need search it


@pytest.fixture(autouse=True, scope="session")
def _no_waiting_for_the_disk():
    """fsync is half of a tiny run's time, and only a loss of power would show it. fstat still refuses a closed file."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", os.fstat)
        yield


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROLLICK_STATE_DIR", str(tmp_path / ".state"))


@pytest.fixture(autouse=True)
def _no_secrets_of_other_tests(monkeypatch):
    monkeypatch.setattr("rollick.base.passwords._known", set())


@pytest.fixture(params=["compiled", "torch"])
def backend(request):
    return request.param


@pytest.fixture(params=["avx512", "avx2", "neon"])
def width(request, monkeypatch):
    """Each vector width runs on any processor."""
    monkeypatch.setenv("ROLLICK_SIMD", request.param)
    return request.param


@pytest.fixture(autouse=True, scope="session")
def _no_compile_helpers():
    """On a cold cache, they would be processes of tests that are not marked for any."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rollick.kernels.compile_queue.MAX_HELPERS", 0)
        yield
