"""`env.backend` is accepted if the env then reports it, and otherwise refused."""

from contextlib import closing

import pytest

from rollick import InputError
from rollick.envs.config import EnvConfig
from rollick.envs.make import make_env


def made(name, backend):
    return closing(make_env(EnvConfig(id=name, backend=backend, count=1), None, lambda *_: None))


@pytest.mark.parametrize(
    ("name", "backend"), [("rollick/MapfOrder-v0", "compiled"), ("pettingzoo.classic.tictactoe_v3:env", "pettingzoo")]
)
def test_an_envs_own_backend_can_be_asked_for(name, backend):
    with made(name, backend) as env:
        assert env.backend == backend


def test_pettingzoo_is_refused_for_another_kind_of_env():
    with pytest.raises(InputError, match="no PettingZoo env"):
        made("CartPole-v1", "pettingzoo")
