import inspect
import math
from pathlib import Path

import numpy as np
import pytest

import rollick
from support.foreign_files import ZOO, edited, has, refusal, resolved, write

SHARED = {"learning_rate": "lr", "batch_size": "minibatch", "gamma": "gamma"}
REPLAY = SHARED | {"learning_starts": "warmup", "tau": "tau", "train_freq": "rollout", "n_steps": "n_step"}
SAME = {
    "ppo": SHARED
    | {"n_steps": "rollout", "n_epochs": "epochs", "gae_lambda": "gae_lambda", "clip_range": "clip"}
    | {"vf_coef": "value_coef", "ent_coef": "entropy_coef", "max_grad_norm": "max_grad_norm"},
    "dqn": REPLAY | {"max_grad_norm": "max_grad_norm"},
    "sac": REPLAY,
    "td3": REPLAY
    | {name: name for name in ("policy_delay", "target_noise_clip")}
    | {"target_policy_noise": "target_noise"},
    "ddpg": REPLAY,
}


@pytest.mark.parametrize("name", SAME)
def test_the_defaults_are_those_of_the_installed_stable_baselines(name):
    import stable_baselines3

    theirs = inspect.signature(getattr(stable_baselines3, name.upper())).parameters
    config = resolved(write(ZOO, f"{name}.yml"), {"env": "other.py:Env"})
    has(config.algo, normalize_observations=False, **{own: theirs[key].default for key, own in SAME[name].items()})
    assert (config.env.count, config.stop.steps) == (1, 7000)


def test_env_chooses_the_entry_and_algo_the_algorithm():
    file = write(ZOO, "mine.yml")
    assert "env=ID" in refusal(file) and "algo=NAME" in refusal(file, {"env": "Acrobot-v1"})
    config = resolved(file, {"env": "Pendulum-v1", "algo": "ppo", "stop.steps": 300})
    has(config.algo, gamma=0.9, normalize_values=False)
    has(config.algo.lr, start=7e-4, end=0, steps=300)
    has(config.net, hidden=[16, 8], activation="elu", log_std_init=-math.log(2))
    game = resolved(file, {"env": "PongNoFrameskip-v4", "algo": "dqn"})
    has(game.net, hidden=[], init="uniform")
    assert (game.net.encoder.id, game.env.atari.episodic_life, game.algo.reward.clip) == ("nature", False, 1)
    assert "algorithm tqc" in refusal(write(ZOO, "tqc.yml"), {"env": "Acrobot-v1"})


def test_hindsight_replay_is_converted_unless_it_needs_infos():
    def with_options(text):
        changes = {"replay_buffer_class": "HerReplayBuffer", "replay_buffer_kwargs": text}
        return edited(ZOO, {f"Acrobot-v1.{key}": value for key, value in changes.items()}, "dqn.yml")

    env = {"env": "Acrobot-v1"}
    has(resolved(with_options("dict()"), env).algo.replay.hindsight, goals=4, strategy="future")
    file = with_options("dict(n_sampled_goal=2, goal_selection_strategy='final')")
    has(resolved(file, env).algo.replay.hindsight, goals=2, strategy="final")
    assert "no stored infos" in refusal(with_options("dict(copy_info_dict=True)"), env)


@pytest.mark.parametrize(
    ("frequency", "updates", "period", "per_step", "target_every"),
    [(4, 1, 800, 1 / 8, 100), (256, 128, 10, 1 / 4, 128), (4, -1, 80, 1, 80), (4, "-1", 80, 1, 80)],
)
def test_dqns_periods_become_gradient_steps(frequency, updates, period, per_step, target_every):
    changes = {"train_freq": frequency, "gradient_steps": updates, "target_update_interval": period}
    file = edited(ZOO, {f"Acrobot-v1.{key}": value for key, value in changes.items()}, "dqn.yml")
    algo = resolved(file, {"env": "Acrobot-v1"}).algo
    has(algo, rollout=frequency, updates_per_step=per_step, target_every=target_every, double=False)
    has(algo.epsilon, start=1, end=0.05, steps=2000)


@pytest.mark.parametrize(
    "text",
    ["open('ran', 'w')", "dict(net_arch=[open('ran', 'w')])", "dict(**open('ran', 'w'))", "(" * 3000, "-" * 3000 + "1"],
)
def test_nothing_is_evaluated(text):
    file = edited(ZOO, {"Acrobot-v1.policy_kwargs": text}, "ppo.yml")
    assert "Acrobot-v1.policy_kwargs" in refusal(file, {"env": "Acrobot-v1"}) and not Path("ran").exists()


def pendulum(name, **keys):
    return edited(ZOO, {f"Pendulum-v0.{key}": value for key, value in keys.items()}, name), {"env": "Pendulum-v1"}


def test_ddpg_is_td3_without_its_tricks_and_neither_has_noise_by_default():
    config = resolved(write(ZOO, "ddpg.yml"), {"env": "other.py:Env"})
    has(config.algo, name="td3", twin_critics=False, policy_delay=1, target_noise=0, exploration_noise=0)
    has(config.net, hidden=[400, 300], critic_hidden=None, activation="relu")
    given = pendulum("td3.yml", noise_type="normal", noise_std=0.3, policy_delay=3)
    has(resolved(*given).algo, twin_critics=True, policy_delay=3, target_every=3, exploration_noise=0.3)
    assert rollick.convert(*given).approximated == []
    assert "noise_std: it is missing" in refusal(*pendulum("td3.yml", noise_type="normal"))


def test_an_episode_lasts_until_the_envs_time_limit():
    file, pendulum_env = pendulum("td3.yml", n_envs=1, train_freq=[1, "episode"], gradient_steps=100)
    has(resolved(file, pendulum_env).algo, rollout=200, updates_per_step=0.5)
    unknown = edited(ZOO, {"default.train_freq": [1, "episode"]}, "td3.yml")
    assert resolved(unknown, {"env": "other.py:Env"}).algo.rollout == 1000


def test_ornstein_uhlenbeck_noise_keeps_the_size_that_it_has_in_stable_baselines(monkeypatch):
    from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise

    monkeypatch.setattr(np.random, "normal", np.random.default_rng(0).normal)
    noise = OrnsteinUhlenbeckActionNoise(np.zeros(500), np.full(500, 0.2))
    episode = np.array([noise() for _ in range(1000)])
    given = pendulum("ddpg.yml", noise_type="ornstein-uhlenbeck", noise_std=0.2)
    assert resolved(*given).algo.exploration_noise == pytest.approx(episode.std(), rel=0.06)
    assert "not correlated" in rollick.convert(*given).approximated[0]


def with_policy_kwargs(text):
    return edited(ZOO, {"Acrobot-v1.policy_kwargs": text}, "ppo.yml"), {"env": "Acrobot-v1"}


def test_the_critic_has_its_own_widths():
    given = with_policy_kwargs("dict(net_arch=dict(pi=[8], vf=[16, 4]))")
    has(resolved(*given).net, hidden=[8], critic_hidden=[16, 4])
    assert rollick.convert(*given).approximated == []


@pytest.mark.parametrize(
    ("text", "decay", "note"),
    [
        ("dict(optimizer_class=th.optim.AdamW)", 0.01, "biases do not"),
        ("dict(optimizer_class=th.optim.AdamW, optimizer_kwargs=dict(weight_decay=0.3))", 0.3, "biases do not"),
        ("dict(optimizer_kwargs=dict(weight_decay=1e-4))", 1e-4, "L2 penalty"),
    ],
)
def test_weight_decay_converts_with_a_note(text, decay, note):
    has(resolved(*with_policy_kwargs(text)).algo, weight_decay=decay, adam_epsilon=1e-8)
    assert note in rollick.convert(*with_policy_kwargs(text)).approximated[0]


def test_a_fault_in_a_merged_entry_is_shown_where_it_is_written():
    file = write(ZOO.replace("n_envs: 2", "n_env: 2"), "ppo.yml")
    assert "line 10: Pendulum-v0.n_env: " in refusal(file, {"env": "Pendulum-v1"})
    [dropped] = rollick.convert(file, {"env": "Pendulum-v1"}, lenient=True).dropped
    assert dropped.startswith("dropped: Pendulum-v0.n_env (line 10)") and dropped.endswith("Did you mean n_envs?")


def test_a_files_only_entry_serves_a_factory_but_no_other_stock_env():
    file = write("Mine-v0: {n_timesteps: 5, policy: MlpPolicy}", "ppo.yml")
    assert resolved(file, {"env": "mine.py:make"}).stop.steps == 5
    assert "has no entry for" in refusal(file, {"env": "Pendulum-v0"})


FLAT = """\
seed: 3
n_timesteps: !!float 5e4
policy: 'MlpPolicy'
n_steps: 16
batch_size: 256
policy_kwargs: {activation_fn: nn.ELU, net_arch: [32, 16], squash_output: False}
normalize_input: True
normalize_value: False
clip_obs: 10.0
device: "cuda:0"
"""


def test_a_flat_file_as_isaac_lab_has_them():
    env = {"env": "Pendulum-v1"}
    config = resolved(write(FLAT, "sb3_ppo_cfg.yaml"), env)
    has(config.algo, name="ppo", rollout=16, minibatch=256, normalize_observations=True, normalize_values=False)
    has(config.net, hidden=[32, 16], activation="elu")
    assert (config.seed, config.env.count, config.device) == (3, 16, "auto")
    assert "env=ID" in refusal("sb3_ppo_cfg.yaml")
    in_parts = edited(FLAT, {"batch_size": ..., "n_minibatches": 4}, "sb3_ppo_cfg.yaml")
    assert "Set env.count=" in refusal(in_parts, env)
    assert resolved(in_parts, env | {"env.count": 100}).algo.minibatch == 400


def test_the_config_that_the_zoo_saves_with_an_agent_is_read_as_data():
    import collections

    import torch
    import yaml

    def save(name, **values):
        return write(yaml.dump(collections.OrderedDict(values)), name)

    options = {"activation_fn": torch.nn.ReLU, "net_arch": [8]}
    file = save(
        "config.yml", gamma=0.9, n_timesteps=5000.0, policy="MlpPolicy", policy_kwargs=options, train_freq=(3, "step")
    )
    save("args.yml", algo="sac", env="Pendulum-v1", env_kwargs={"g": 5.0}, n_timesteps=-1)
    config = resolved(file)
    has(config.algo, name="sac", gamma=0.9, rollout=3)
    assert (config.env.kwargs, config.stop.steps, config.net.hidden) == ({"g": 5}, 5000, [8])
    assert "config.yml, line 2: gamma" in refusal(save("config.yml", gamma=9, policy="MlpPolicy", n_timesteps=9))
    for text in ("!!python/object/apply:os.getcwd []", "!!python/object/apply:collections.OrderedDict [[[1]]]"):
        assert "line 2" in refusal(write(f"n_timesteps: 9\ngamma: {text}", "ppo.yml"), {"env": "CartPole-v1"})


def test_python_tags_stay_refused_in_rollicks_own_files():
    with pytest.raises(rollick.InputError, match="plain values only"):
        rollick.train(write("env: CartPole-v1\nnet: {hidden: !!python/tuple [8]}"), quiet=True)


def test_convert_does_not_promise_that_train_takes_a_file():
    message = refusal(write("algo: ppo\nn_steps: 9"))
    assert "own keys (algo)" in message and "takes it" not in message


@pytest.mark.parametrize(
    ("env", "wrapper", "needed"),
    [
        ("Pendulum-v1", {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": 9}}, None),
        ("PendulumNoVel-v1", "gymnasium.wrappers.FlattenObservation", "does not come with the env"),
        (
            "Pendulum-v1",
            "gym.wrappers.gray_scale_observation.GrayScaleObservation",
            "Did you mean GrayscaleObservation",
        ),
        ("Pendulum-v1", {"gym.wrappers.TimeLimit": {"new_step_api": True}}, "other arguments"),
    ],
)
def test_an_entry_that_cannot_train_says_what_it_needs(env, wrapper, needed):
    file = edited(ZOO, {"default.env_wrapper": [wrapper]}, "ppo.yml") if "NoVel" in env else None
    file = file or edited(ZOO, {"Pendulum-v0.env_wrapper": [wrapper]}, "ppo.yml")
    needs = [note for note in rollick.convert(file, {"env": env}).notes if note.startswith("needs")]
    assert needed in needs[0] if needed else not needs


def test_a2c_is_one_unclipped_step_and_qr_dqn_has_quantiles():
    config = resolved(write(ZOO, "a2c.yml"), {"env": "Acrobot-v1"})
    has(config.algo, name="ppo", rollout=5, minibatch=10, epochs=1, clip=None, gae_lambda=1, normalize_advantages=False)
    config = resolved(write(ZOO, "qrdqn.yml"), {"env": "Acrobot-v1"})
    has(config.algo, name="dqn", quantiles=200, max_grad_norm=None, adam_epsilon=0.01 / 32)
