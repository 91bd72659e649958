"""Learning curves of Stable-Baselines3, with the settings that RL Baselines3 Zoo publishes for each env."""

from statistics import fmean
from typing import Any, NamedTuple

import gymnasium
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

import curves
from curves import Curve
from score_cases import Case


class Tuned(NamedTuple):
    algorithm: type
    envs: int
    steps: int
    settings: dict[str, Any]


_CARTPOLE = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
_CARTPOLE |= {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
_ROBOT = Tuned(sb3.SAC, 1, 1_000_000, {"learning_starts": 10_000})
TUNED = {
    "CartPole-v1": Tuned(sb3.PPO, 8, 100_000, _CARTPOLE),
    "Walker2d-v4": _ROBOT,
    "Humanoid-v4": _ROBOT,
}


class Recording(BaseCallback):
    def __init__(self, recorder: curves.Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def _on_rollout_start(self) -> None:
        self._recorder.reached(self.num_timesteps)

    def _on_training_end(self) -> None:
        self._recorder.reached(self.num_timesteps)

    def _on_step(self) -> bool:
        return not self._recorder.is_out_of_time


def play(model: Any, env: gymnasium.Env, seed: int) -> float:
    observation, _ = env.reset(seed=seed)
    total, is_over = 0.0, False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(model.predict(observation, deterministic=True)[0])
        total += float(reward)
        is_over = terminated or truncated
    return total


def train(case: Case, seed: int, evaluation_seed: int) -> Curve:
    torch.set_num_threads(1)
    env_id = case.command.split()[1]
    tuned = TUNED[env_id]
    model = tuned.algorithm("MlpPolicy", make_vec_env(env_id, tuned.envs), seed=seed, device="cpu", **tuned.settings)
    env = gymnasium.make(env_id)

    def evaluate(episodes: int) -> float:
        return fmean(play(model, env, evaluation_seed + number) for number in range(episodes))

    recorder = curves.Recorder(evaluate, case, tuned.steps, [])
    model.learn(tuned.steps, Recording(recorder))
    return recorder.finish()
