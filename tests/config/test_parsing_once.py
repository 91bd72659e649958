"""Looking whose a file is does not cost a second parse, nor change how the user's own is read."""

from unittest.mock import Mock

import pytest

import rollick
from rollick.base import yaml_text
from support.config_helpers import TINY, write


def test_train_parses_the_users_own_file_once(monkeypatch):
    monkeypatch.setattr(yaml_text, "parse", parse := Mock(wraps=yaml_text.parse))
    rollick.train(write("env: CartPole-v1"), TINY, quiet=True)
    assert [call.args[0] for call in parse.call_args_list] == ["env: CartPole-v1"]


def test_it_is_still_read_by_rollicks_own_rules():
    assert rollick.train(write("env: CartPole-v1\nname: no"), TINY, quiet=True).config.name == "no"
    with pytest.raises(rollick.InputError, match=r"config\.yml, line 3: the key seed is given twice"):
        rollick.train(write("env: CartPole-v1\nseed: 1\nseed: 2"))
    with pytest.raises(rollick.InputError, match=r"config\.yml, line 2: unknown key sed"):
        rollick.train(write("env: CartPole-v1\nsed: 1"))
