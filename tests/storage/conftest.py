import secrets

import fsspec
import pytest


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture(params=["folder", "memory"])
def storage(request, store):
    """The URI of an empty storage."""
    uri = f"file://{store}" if request.param == "folder" else f"memory://{secrets.token_hex(4)}"
    yield uri
    filesystem, path = fsspec.url_to_fs(uri)
    if filesystem.exists(path):
        filesystem.rm(path, recursive=True)
