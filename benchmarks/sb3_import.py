"""Trains a model of each kind in Stable-Baselines3, imports it, and prints the table for docs/guides/sb3_models.md."""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

import rollick
from score_cases import REPORTED_SEED
from tasks import toys

OBSERVATIONS = 1000
EPISODES = 50
EVALUATIONS = 5


class Kind(NamedTuple):
    algorithm: type
    policy: str
    env: Callable[[], gymnasium.Env]
    envs: int
    steps: int
    """In SB3, and as many again in Rollick."""
    settings: dict[str, Any]
    is_normalised: bool = False


CARTPOLE = partial(gymnasium.make, "CartPole-v1")
PENDULUM = partial(gymnasium.make, "Pendulum-v1")
_PPO = {"n_steps": 32, "batch_size": 128, "n_epochs": 5, "learning_rate": 1e-3, "gamma": 0.98, "gae_lambda": 0.8}
_CNN = _PPO | {"learning_rate": 3e-4}
_DQN = {"learning_rate": 1e-3, "target_update_interval": 100, "gamma": 0.9, "exploration_fraction": 0.3}
_SAC = {"learning_rate": 1e-3, "gamma": 0.98, "batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}}
_TD3 = _SAC | {"action_noise": NormalActionNoise(np.zeros(1), np.full(1, 0.1))}
_LSTM = _PPO | {"policy_kwargs": {"lstm_hidden_size": 16}}
KINDS = {
    "PPO under VecNormalize": Kind(PPO, "MlpPolicy", CARTPOLE, 8, 40_000, _PPO, is_normalised=True),
    "PPO, CNN": Kind(PPO, "CnnPolicy", toys.Catch, 8, 12_000, _CNN),
    "PPO, multi-input": Kind(PPO, "MultiInputPolicy", toys.CatchWithSensor, 8, 12_000, _CNN),
    "A2C": Kind(A2C, "MlpPolicy", CARTPOLE, 8, 60_000, {}),
    "MaskablePPO": Kind(MaskablePPO, "MlpPolicy", toys.Sorting, 8, 40_000, _PPO),
    "RecurrentPPO": Kind(RecurrentPPO, "MlpLstmPolicy", toys.Recall, 8, 10_000, _LSTM),
    "DQN, CNN": Kind(DQN, "CnnPolicy", toys.Catch, 1, 12_000, _DQN),
    "SAC": Kind(SAC, "MlpPolicy", PENDULUM, 1, 8_000, _SAC),
    "TD3": Kind(TD3, "MlpPolicy", PENDULUM, 1, 12_000, _TD3),
    "DDPG": Kind(DDPG, "MlpPolicy", PENDULUM, 1, 12_000, _TD3),
}


def largest_difference(kind: Kind, model: Any, policy: rollick.Policy) -> float:
    """Between the two actions, on observations from episodes in which every other action is random."""
    env = kind.env()
    env.action_space.seed(0)
    observation = env.reset(seed=0)[0]
    ours = theirs = None
    largest = 0.0
    for step in range(OBSERVATIONS):
        mask = env.action_masks() if kind.algorithm is MaskablePPO else None
        masks = {} if mask is None else {"action_masks": mask}
        seen = model.env.normalize_obs(observation) if kind.is_normalised else observation
        expected, theirs = model.predict(seen, theirs, deterministic=True, **masks)
        action, ours = policy.predict(observation, ours, **masks)
        largest = max(largest, float(np.abs(action - expected).max()))
        if step % 2:
            action = env.action_space.sample(None if mask is None else mask.astype(np.int8))
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            observation = env.reset()[0]
            ours = theirs = None
    return largest


def row(name: str, folder: Path, seed: int) -> str:
    kind = KINDS[name]
    envs = make_vec_env(kind.env, kind.envs, seed)
    envs = VecNormalize(envs) if kind.is_normalised else envs
    model = kind.algorithm(kind.policy, envs, seed=seed, device="cpu", **kind.settings)
    model.learn(kind.steps).save(folder / "model")
    normalizer = folder / "normalizer.pkl" if kind.is_normalised else None
    if normalizer:
        envs.save(str(normalizer))
    given = {"env": kind.env, "threads": 1}
    imported = rollick.import_model(folder / "model", given, normalizer=normalizer, out=folder / "a", quiet=True)
    difference = largest_difference(kind, model, rollick.load(imported))
    before = rollick.evaluate(imported, episodes=EPISODES, quiet=True).reward_mean
    settings = {"init_from": imported.path, "stop.steps": kind.steps, "seed": seed, "threads": 1}
    settings |= {"eval.every_steps": kind.steps // EVALUATIONS, "eval.episodes": EPISODES}
    tuned = rollick.train(kind.env, settings, out=folder / "b", quiet=True)
    lowest = min(line["eval/reward_mean"] for line in tuned.history if "eval/reward_mean" in line)
    after = rollick.evaluate(tuned, episodes=EPISODES, quiet=True).reward_mean
    env = type(kind.env().unwrapped).__name__.removesuffix("Env")
    return f"| {name} | {env} | {kind.steps:,} | {difference:.1g} | {before:.3g} | {lowest:.3g} | {after:.3g} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), help=", ".join(map(repr, KINDS)))
    parser.add_argument("--seed", type=int, default=REPORTED_SEED)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| Model | Env | Steps | Largest difference | Imported | Lowest | At the end |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in arguments.kinds:
        with tempfile.TemporaryDirectory() as folder:
            print(row(name, Path(folder), arguments.seed), flush=True)


if __name__ == "__main__":
    main()
