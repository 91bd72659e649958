"""Every test runs in its own folder, with its own record of trusted runs. Compiled kernels are shared."""

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROLLICK_STATE_DIR", str(tmp_path / ".state"))


@pytest.fixture(params=["compiled", "torch"])
def backend(request):
    return request.param
