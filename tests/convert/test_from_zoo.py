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
