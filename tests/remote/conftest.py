import pytest

from support.command import TESTS
from support.remote_servers import SERVE, TOKEN, server_process, server_thread


@pytest.fixture(autouse=True)
def _token(monkeypatch):
    monkeypatch.setenv("ROLLICK_LEARNER_TOKEN", TOKEN)


@pytest.fixture(scope="session")
def served():
    """The URL of a real `rollick serve-learner`, which all these tests share."""
    allowed = ["--allow", f"{TESTS}/support/run_plugins.py:Tally"]
    with server_process(SERVE, "--max-body-mb", 1, "--threads", 1, *allowed) as process:
        yield process.url


@pytest.fixture(scope="module")
def threaded():
    with server_thread(max_body_bytes=10**6) as server:
        yield server.url
