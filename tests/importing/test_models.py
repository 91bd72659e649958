"""Models that Stable-Baselines3 has trained and saved act the same once they are imported."""

import warnings

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces as gym
from sb3_contrib import QRDQN, TQC, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import rollick
from support.command import call_json

pytestmark = pytest.mark.slow

VECTOR = gym.Box(-30, 90, (5,))
IMAGE = gym.Box(0, 255, (36, 44, 3), np.uint8)
MIXED = gym.Dict({"a": gym.Discrete(3), "camera_target": IMAGE, "z": gym.Box(-9, 9, (2, 3))})
PLAIN_PARTS = gym.Dict({"speed": VECTOR, "gear": gym.MultiDiscrete([2, 3]), "lights": gym.MultiBinary(2)})
WIDE = gym.Box(np.float32([-0.02, -3]), np.float32([0.06, 1]))
CHOICE = gym.Discrete(4)
ON_POLICY = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
OFF_POLICY = {"learning_starts": 16, "batch_size": 8, "buffer_size": 99, "train_freq": 8}


class Noise(gymnasium.Env):
    def __init__(self, observations=VECTOR, actions=CHOICE):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 30 * self.np_random.random(), self.np_random.random() < 0.2, False, {}


class Masked(Noise):
    def action_masks(self):
        return np.array([True, False, True, True])


def saved(kind, env, options=None, *, wrap=None, **settings):
    """It is trained briefly, and saved as model.zip. Returns the model, and the env beneath any wrapper."""
    torch.set_num_threads(1)
    envs = DummyVecEnv([env])
    space = envs.observation_space
    space.seed(0)
    policy = (
        "MultiInput"
        if isinstance(space, gym.Dict)
        else "Cnn"
        if len(space.shape) == 3 and space.shape[0] > 30
        else "Mlp"
    )
    usual = {"n_steps": 16} if kind in (A2C, TRPO) else ON_POLICY if "PPO" in kind.__name__ else OFF_POLICY
    options = {"net_arch": [12, 8]} | (options or {})
    with warnings.catch_warnings(action="ignore"):
        name = f"{policy}{'Lstm' * (kind is RecurrentPPO)}Policy"
        model = kind(
            name, wrap(envs) if wrap else envs, policy_kwargs=options, seed=0, device="cpu", **usual | settings
        )
        model.learn(32).save("model")
    return model, space


def imported(env, overrides=None, **options):
    run = rollick.import_model("model.zip", {"env": env, "threads": 1} | (overrides or {}), quiet=True, **options)
    return rollick.load(run)


def batch_of(space, count):
    samples = [space.sample() for _ in range(count)]
    return (
        {key: np.stack([each[key] for each in samples]) for key in space}
        if isinstance(space, gym.Dict)
        else np.stack(samples)
    )


def assert_same_outputs(model, policy, observations, theirs=None):
    """The actions, and the values too, since a barely trained policy may choose one action everywhere."""
    theirs = observations if theirs is None else theirs
    actions = policy.predict(observations)[0]
    assert actions == pytest.approx(model.predict(theirs, deterministic=True)[0], abs=1e-4)
    tensor = model.policy.obs_to_tensor(theirs)[0]
    unit = np.sqrt(model.env.ret_rms.var) if getattr(model.env, "norm_reward", False) else 1
    with torch.no_grad():
        if isinstance(model, SAC | TD3):
            scaled = torch.as_tensor(model.policy.scale_action(actions))
            ours, values = policy.q_values(observations, actions), torch.cat(model.critic(tensor, scaled), 1).amin(1)
        elif isinstance(model, DQN | QRDQN):
            ours = policy.q_values(observations)
            values = model.q_net(tensor) if isinstance(model, DQN) else model.quantile_net(tensor).mean(1)
        else:
            ours = policy.value(observations)
            values, log_probs, _ = model.policy.evaluate_actions(tensor, torch.as_tensor(actions).float())
            assert policy.log_prob(observations, actions) == pytest.approx(log_probs.numpy(), abs=1e-3)
    assert ours == pytest.approx(unit * values.numpy().reshape(ours.shape), rel=1e-4, abs=1e-4 * unit)


@pytest.mark.parametrize(
    ("kind", "observations", "actions", "options"),
    [
        (PPO, VECTOR, WIDE, {"net_arch": {"pi": [8], "vf": []}, "activation_fn": torch.nn.GELU, "log_std_init": -1}),
        (PPO, PLAIN_PARTS, gym.MultiBinary(3), {}),
        (PPO, MIXED, gym.MultiDiscrete([2, 3]), {"share_features_extractor": False}),
        (A2C, gym.Box(0, 255, (5, 4, 2), np.uint8), CHOICE, {}),
        (A2C, gym.Discrete(7), CHOICE, {}),
        (A2C, gym.Box(0, 255, (16, 17), np.uint8), CHOICE, {}),
        (DQN, IMAGE, CHOICE, {"features_extractor_kwargs": {"features_dim": 16}}),
        (DQN, gym.Box(0, 255, (16, 17, 2), np.uint8), CHOICE, {}),
        (QRDQN, VECTOR, CHOICE, {"n_quantiles": 5}),
        (SAC, MIXED, WIDE, {"features_extractor_kwargs": {"cnn_output_dim": 8}}),
        (TD3, VECTOR, WIDE, {"net_arch": {"pi": [8], "qf": [6, 6]}, "activation_fn": torch.nn.Tanh}),
        (DDPG, PLAIN_PARTS, WIDE, {}),
    ],
)
def test_a_model_acts_as_it_did(kind, observations, actions, options):
    def env():
        return Noise(observations, actions)

    model, space = saved(kind, env, options)
    assert_same_outputs(model, imported(env), batch_of(space, 64))


@pytest.mark.parametrize(
    ("kind", "observations", "keys"),
    [
        (PPO, PLAIN_PARTS, ["speed"]),
        (SAC, gym.Box(20, 90, (5,)), None),
        (TD3, gym.Box(-np.inf, np.inf, (5,), np.float64), None),
    ],
)
def test_vec_normalize_comes_along_and_is_asked_for(kind, observations, keys):
    def env():
        return Noise(observations, WIDE)

    model, space = saved(kind, env, wrap=lambda envs: VecNormalize(envs, norm_obs_keys=keys))
    model.env.save("statistics.pkl")
    with pytest.raises(rollick.InputError, match="trained under VecNormalize"):
        imported(env)
    raw = batch_of(space, 64)
    assert_same_outputs(model, imported(env, normalizer="statistics.pkl"), raw, model.env.normalize_obs(raw))
    model.env.clip_obs = 5.0
    model.env.save("statistics.pkl")
    with pytest.raises(rollick.InputError, match=r"(?s)clip_obs is 5.*--lenient"):
        imported(env, normalizer="statistics.pkl")
    imported(env, normalizer="statistics.pkl", lenient=True)


@pytest.mark.parametrize("frame", [VECTOR, IMAGE])
def test_stacked_frames(frame):
    def env():
        return Noise(frame)

    model, space = saved(PPO, env, wrap=lambda envs: VecFrameStack(envs, 2))
    with pytest.raises(rollick.InputError, match=r"env\.frame_stack"):
        imported(env)
    frames = [batch_of(space, 16) for _ in range(2)]
    assert_same_outputs(model, imported(env, {"env.frame_stack": 2}), np.stack(frames, 1), np.concatenate(frames, -1))


def test_statistics_from_beneath_a_stack_of_frames_serve_each_frame():
    model, space = saved(PPO, Noise, wrap=lambda envs: VecFrameStack(VecNormalize(envs, norm_reward=False), 2))
    model.env.venv.save("statistics.pkl")
    frames = [batch_of(space, 16) for _ in range(2)]
    policy = imported(Noise, {"env.frame_stack": 2}, normalizer="statistics.pkl")
    assert_same_outputs(model, policy, np.stack(frames, 1), np.hstack(list(map(model.env.normalize_obs, frames))))
    saved(PPO, Noise)
    with pytest.raises(rollick.InputError, match="Leave --normalizer out"):
        imported(Noise, normalizer="statistics.pkl")


def test_a_key_that_vec_normalize_left_out_stays_raw_in_further_training():
    def env():
        return Noise(gym.Dict({"speed": VECTOR, "tank": gym.Box(5, 10, (2,))}), WIDE)

    model, _ = saved(PPO, env, wrap=lambda envs: VecNormalize(envs, norm_obs_keys=["speed"]), clip_range=1.0)
    model.env.save("statistics.pkl")
    imported(env, normalizer="statistics.pkl", out="run")
    later = rollick.train(env, {"init_from": "run", "stop.steps": 64, "threads": 1}, quiet=True)
    weights = rollick.load(later).weights()
    shift, scale = (weights[f"observation_normaliser.{name}"] for name in ("mean", "variance"))
    assert (list(shift[5:]), list(scale[5:]), later.config.algo.clip) == ([0, 0], [1, 1], 1)


def test_atari_without_a_stack_and_with_an_env_that_skips_frames_itself():
    gymnasium.register_envs(pytest.importorskip("ale_py"))
    options = {"features_extractor_kwargs": {"features_dim": 8}}
    model = PPO("CnnPolicy", make_atari_env("PongNoFrameskip-v4"), policy_kwargs=options, device="cpu", **ON_POLICY)
    model.save("model")
    frames = batch_of(model.observation_space, 4)
    assert_same_outputs(model, imported("PongNoFrameskip-v4"), frames[:, 0], frames)
    with pytest.raises(rollick.InputError, match="skips frames itself"):
        imported("ALE/Pong-v5")


def test_a_model_that_knew_no_masks_is_not_kept_to_the_envs():
    saved(DQN, Masked)
    DQN.load("model", Masked()).save("model")  # which forgets its last observation
    imported(Masked, out="run")
    later = rollick.train(Masked, {"init_from": "run", "stop.steps": 0, "threads": 1}, quiet=True)
    assert not later.config.env.action_mask


def test_masks():
    model, space = saved(MaskablePPO, Masked, learning_rate=0.1)
    policy = imported(Masked)
    observations, masks = batch_of(space, 64), np.eye(4)[np.arange(64) % 4] == 0
    theirs = model.predict(observations, deterministic=True, action_masks=masks)[0]
    assert (policy.predict(observations, action_masks=masks)[0] == theirs).all() and len(set(theirs)) > 1
    with pytest.warns(rollick.RollickWarning, match="trained with action masks"):
        policy.predict(observations)


@pytest.mark.parametrize("options", [{}, {"shared_lstm": True, "enable_critic_lstm": False}])
def test_memory(options):
    def env():
        return Noise(VECTOR, WIDE)

    model, space = saved(RecurrentPPO, env, {"lstm_hidden_size": 6} | options)
    policy = imported(env)
    ours = theirs = None
    for step in range(8):
        observations, starts = batch_of(space, 4), np.arange(4) == step
        expected, theirs = model.predict(observations, theirs, starts, deterministic=True)
        actions, ours = policy.predict(observations, ours, starts)
        assert actions == pytest.approx(expected, abs=1e-5)


class OwnExtractor(FlattenExtractor):
    pass


@pytest.mark.parametrize(
    ("kind", "options", "settings", "message"),
    [
        (PPO, {"features_extractor_class": OwnExtractor}, {}, "features_extractor_class .*OwnExtractor"),
        (PPO, {"activation_fn": torch.nn.Mish}, {}, "activation_fn Mish"),
        (RecurrentPPO, {"n_lstm_layers": 2, "lstm_hidden_size": 4}, {}, "n_lstm_layers"),
        (SAC, {"n_critics": 3}, {}, "n_critics"),
        (SAC, {}, {"use_sde": True}, "use_sde"),
        (TQC, {}, {}, "TQCPolicy"),
        (TRPO, {}, {}, "TRPO"),
    ],
)
def test_what_cannot_be_carried_over_is_refused_by_name(kind, options, settings, message, tmp_path):
    saved(kind, lambda: Noise(VECTOR, WIDE), options, **settings)
    with pytest.raises(rollick.InputError, match=message):
        imported(lambda: Noise(VECTOR, WIDE), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_the_command_and_further_training_with_the_models_own_settings():
    noise = NormalActionNoise(np.zeros(1), np.full(1, 0.3))
    saved(
        TD3,
        lambda: gymnasium.make("Pendulum-v1"),
        action_noise=noise,
        gamma=0.9,
        learning_rate=lambda left: left * 2e-4,
    )
    with pytest.raises(rollick.InputError, match="made for actions"):
        imported("CartPole-v1")
    run = call_json("import", "model", "env=Pendulum-v1", "threads=1", "--out", "run")["run"]
    assert rollick.evaluate(run, episodes=2, quiet=True).episodes == 2
    more = {"stop.steps": 80, "algo.warmup": 40, "threads": 1}
    for later in (
        rollick.train("Pendulum-v1", more | {"init_from": run}, quiet=True),
        rollick.resume(run, more, quiet=True),
    ):
        algo = later.config.algo
        assert algo.lr == 1e-4
        assert (algo.name, algo.gamma, algo.critic_lr, algo.exploration_noise, later.config.net.hidden) == (
            "td3",
            0.9,
            2e-4,
            0.3,
            [12, 8],
        )
        assert later.metrics["updates"]
