"""`check` takes another tool's file, as `train` does."""

import rollick
from support.config_helpers import write

ZOO = "CartPole-v1:\n  policy: MlpPolicy\n  n_timesteps: 1000\n  n_steps: 16\n  batch_size: 16\n  n_epochs: 1\n"


def test_check_takes_another_tools_file(capsys):
    result = rollick.check(write(ZOO, "ppo.yml"), {"env": "CartPole-v1", "threads": 1}, seconds=0.2)
    assert result.ok and result.env == "CartPole-v1" and capsys.readouterr().err == ""


def test_check_drops_what_is_refused_only_if_lenient():
    given = write(ZOO + "  unheard_of: 1\n", "ppo.yml"), {"env": "CartPole-v1", "threads": 1}
    assert "--lenient" in rollick.check(*given, seconds=0.2).findings[0].message
    assert rollick.check(*given, seconds=0.2, lenient=True).ok
