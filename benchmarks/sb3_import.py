"""Trains a model of each kind in Stable-Baselines3, imports it, and prints the table for docs/guides/sb3_models.md."""

import argparse
import copy
import tempfile
from collections.abc import Callable, Iterator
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
from rollick.extend import Policy
from score_cases import REPORTED_SEED
from tasks import toys

OBSERVATIONS = 1000
EPISODES = 50
EPISODES_SEED = 1000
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


def largest_difference(kind: Kind, model: Any, policy: Policy) -> float:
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


def imported(kind: Kind, model: Any, folder: Path) -> rollick.Run:
    model.save(folder / "model")
    normalizer = folder / "normalizer.pkl" if kind.is_normalised else None
    if normalizer:
        model.env.save(str(normalizer))
    given = {"env": kind.env, "threads": 1}
    return rollick.import_model(folder / "model", given, normalizer=normalizer, out=folder / "run", quiet=True)


def scores_in_rollick(kind: Kind, start: rollick.Run, seed: int, folder: Path) -> list[float]:
    """The first is before any update."""
    settings = {"init_from": start.path, "stop.steps": kind.steps, "seed": seed, "threads": 1}
    settings |= {"eval.every_steps": kind.steps // EVALUATIONS, "eval.episodes": EPISODES, "eval.seed": EPISODES_SEED}
    tuned = rollick.train(kind.env, settings, out=folder / "tuned", quiet=True)
    return [line["eval/reward_mean"] for line in tuned.history if "eval/reward_mean" in line]


def scores_in_sb3(kind: Kind, model: Any) -> Iterator[float]:
    """If SB3 trains on instead. They are of the same episodes."""
    for _ in range(EVALUATIONS):
        model.learn(kind.steps // EVALUATIONS, reset_num_timesteps=False)
        with tempfile.TemporaryDirectory() as folder:
            run = imported(kind, model, Path(folder))
            yield rollick.evaluate(run, episodes=EPISODES, seed=EPISODES_SEED, quiet=True).reward_mean


def row(name: str, folder: Path, seed: int) -> str:
    kind = KINDS[name]
    envs = make_vec_env(kind.env, kind.envs, seed)
    envs = VecNormalize(envs) if kind.is_normalised else envs
    model = kind.algorithm(kind.policy, envs, seed=seed, device="cpu", **copy.deepcopy(kind.settings))
    start = imported(kind, model.learn(kind.steps), folder)
    difference = largest_difference(kind, model, rollick.load(start))
    before, *ours = scores_in_rollick(kind, start, seed, folder)
    theirs = list(scores_in_sb3(kind, model))
    env = type(kind.env().unwrapped).__name__.removesuffix("Env")
    trained_on = " | ".join(f"{scores[-1]:.3g} ({min(scores):.3g})" for scores in (ours, theirs))
    return f"| {name} | {env} | {kind.steps:,} | {difference:.1g} | {before:.3g} | {trained_on} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), help=", ".join(map(repr, KINDS)))
    parser.add_argument("--seed", type=int, default=REPORTED_SEED)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| Model | Env | Steps | Largest difference | Imported | On in Rollick | On in SB3 |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in arguments.kinds:
        with tempfile.TemporaryDirectory() as folder:
            print(row(name, Path(folder), arguments.seed), flush=True)


if __name__ == "__main__":
    main()
