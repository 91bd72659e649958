import pytest

from support.run_tools import train


@pytest.fixture
def run():
    """Two checkpoints on a corridor."""
    return train(2, {"checkpoint.every_iterations": 1}, "support.showing_envs:Corridor", out="run")
