"""Small configs in other tools' formats, and the way to the real ones."""

import copy
import os
from pathlib import Path

import pytest

import rollick
from rollick.base import yaml_text
from rollick.config.resolve import plan_new_run

RL_GAMES = """\
params:
  algo: {name: a2c_continuous}
  model: {name: continuous_a2c_logstd}
  network:
    name: actor_critic
    separate: True
    space:
      continuous:
        mu_activation: None
        mu_init: {name: variance_scaling_initializer, scale: 0.01}
        sigma_init: {name: const_initializer, val: -1}
        fixed_sigma: True
    mlp: {units: [24, 12], activation: elu, initializer: {name: kaiming_normal}}
  config:
    name: swing
    env_name: Pendulum-v1
    reward_shaper: {scale_value: 0.5, min_val: -3}
    gamma: 0.9
    tau: 0.8
    learning_rate: 5e-4
    lr_schedule: None
    num_actors: 4
    horizon_length: 16
    minibatch_size: 32
    mini_epochs: 3
    e_clip: 0.1
    clip_value: True
    critic_coef: 4
    entropy_coef: 0.02
    grad_norm: 1.5
    normalize_input: False
    normalize_advantage: True
    max_epochs: 10
"""
RLLIB = """\
trial:
  env: Acrobot-v1
  run: PPO
  stop: {timesteps_total: 9000, episode_reward_mean: -90}
  config:
    num_workers: 0
    num_envs_per_worker: 4
"""
ZOO = """\
default: {n_timesteps: 7000, policy: MlpPolicy}
atari:
  n_timesteps: !!float 1e5
  policy: CnnPolicy
  frame_stack: 4
  env_wrapper: [{stable_baselines3.common.atari_wrappers.AtariWrapper: {terminal_on_life_loss: false}}]
Acrobot-v1: &usual
  n_timesteps: !!float 2e4
  policy: 'MlpPolicy'
  n_envs: 2
  learning_rate: lin_7e-4
  policy_kwargs: "dict(net_arch=[16, 8], activation_fn=nn.ELU)"
Pendulum-v0:
  <<: *usual
  gamma: 0.9
"""


def write(text, name="file.yaml"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def edited(text, changes, name="file.yaml"):
    """Writes the file with these dotted keys set, or removed where the value is `...`."""
    values = yaml_text.parse(text, name, foreign=True).value
    for key, value in changes.items():
        *sections, last = key.split(".")
        place = values
        for section in sections:
            place = place.setdefault(section, {})
        place.pop(last) if value is ... else place.update({last: copy.deepcopy(value)})
    return write(yaml_text.dump(values), name)


def resolved(file, overrides=None, **options):
    """The whole config that would be trained."""
    [config] = rollick.convert(file, overrides, **options).configs
    return plan_new_run(config, None, False).config


def has(section, **expected):
    assert {name: getattr(section, name) for name in expected} == {
        name: pytest.approx(value) if type(value) is float else value for name, value in expected.items()
    }


def refusal(file, overrides=None, **options):
    with pytest.raises(rollick.InputError) as caught:
        rollick.convert(file, overrides, **options)
    return str(caught.value)


def real_files():
    """ROLLICK_TEST_DATA, which may be relative to the repository."""
    named = os.environ.get("ROLLICK_TEST_DATA")
    folder = Path(__file__).parents[2] / (named or "")
    if not (named and (folder / "rl_games").is_dir()):
        problem = "ROLLICK_TEST_DATA does not name a folder with rl_games, rllib and zoo"
        pytest.fail(problem) if named or os.environ.get("CI") else pytest.skip(problem)
    return folder
