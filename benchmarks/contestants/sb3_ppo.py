"""PPO of Stable-Baselines3, or of SBX, its port to JAX: at a steady rate, or until CartPole is solved."""

import importlib
import time
from typing import Any

import numpy as np
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecFrameStack, VecMonitor

import work

# The values that RL Baselines3 Zoo publishes for CartPole. Its rate and clip fall to zero over the budget.
TUNED = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
TUNED |= {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
TUNED_ENVS, TUNED_BUDGET = 8, 100_000


class NumpyCartPoles(VecEnv):
    """Gymnasium's NumPy vector CartPole, restarting episodes within the step as Stable-Baselines3 expects."""

    def __init__(self, count: int) -> None:
        self.poles = CartPoleVectorEnv(count, max_episode_steps=500)
        super().__init__(count, self.poles.single_observation_space, self.poles.single_action_space)

    def reset(self) -> Any:
        return self.poles.reset(seed=self._seeds[0])[0]

    def step_async(self, actions: Any) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        poles = self.poles
        observations, rewards, terminated, truncated, _ = poles.step(self.actions)
        done, infos = terminated | truncated, [{} for _ in range(self.num_envs)]
        for index in np.flatnonzero(done):
            final = observations[index].copy()
            infos[index] = {"terminal_observation": final, "TimeLimit.truncated": not terminated[index]}
            poles.state[:, index] = observations[index] = poles.np_random.uniform(poles.low, poles.high, 4)
            poles.steps[index], poles.prev_done[index] = 0, False
        return observations, rewards, done, infos

    def get_attr(self, name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.poles, name)] * self.num_envs

    def env_is_wrapped(self, wrapper: type, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        self.poles.close()

    set_attr = env_method = None  # PPO calls neither


class MinAtarEncoder(BaseFeaturesExtractor):
    def __init__(self, space: Any) -> None:
        super().__init__(space, work.MINATAR_HIDDEN)
        height, width, channels = space.shape
        self.convolution = torch.nn.Conv2d(channels, work.FILTERS, 3)
        self.dense = torch.nn.Linear((height - 2) * (width - 2) * work.FILTERS, work.MINATAR_HIDDEN)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        return self.dense(self.convolution(pictures.permute(0, 3, 1, 2)).relu().flatten(1)).relu()


POLICY_SETTINGS = {
    "small": {},
    "lstm": {"lstm_hidden_size": work.LSTM_SIZE},
    "minatar": {"features_extractor_class": MinAtarEncoder, "net_arch": []},
    "robot": {"net_arch": work.ROBOT_HIDDEN, "activation_fn": torch.nn.ELU},
}


def recent_reward(model: PPO) -> float | None:
    return float(np.mean([episode["r"] for episode in model.ep_info_buffer])) if model.ep_info_buffer else None


def gradient_steps_of(model: PPO) -> int:
    if isinstance(model.policy, torch.nn.Module):
        return work.steps_of(model.policy.optimizer)
    return int(model.policy.actor_state.step)


class Watcher(BaseCallback):
    """Notes when each iteration starts, and may stop once the env is solved."""

    def __init__(self, stop_when_solved: bool) -> None:
        super().__init__()
        self.starts: list[float] = []
        self.stop_when_solved, self.solved = stop_when_solved, False

    def _on_rollout_start(self) -> None:
        self.starts.append(time.perf_counter())
        enough = len(self.model.ep_info_buffer) == work.SOLVED_EPISODES
        self.solved = enough and recent_reward(self.model) >= work.SOLVED_REWARD

    def _on_step(self) -> bool:
        return not (self.stop_when_solved and self.solved)


def make_envs(task: work.Task, options: dict[str, Any]) -> VecEnv:
    if options.get("vector"):
        return VecMonitor(NumpyCartPoles(task.envs))
    kind = SubprocVecEnv if options.get("processes") else DummyVecEnv
    if task.network == "minatar":
        return make_vec_env(importlib.import_module("breakout").Breakout, task.envs, options["seed"], vec_env_cls=kind)
    if not task.env.startswith("ALE/"):
        return make_vec_env(task.env, task.envs, options["seed"], vec_env_cls=kind)
    # Its wrapper skips the frames, so the env must not.
    arguments = {"env_kwargs": {"frameskip": 1}, "vec_env_cls": kind}
    return VecFrameStack(make_atari_env(f"ale_py:{task.env}", task.envs, options["seed"], **arguments), 4)


def main() -> None:
    task, options = work.request()
    if options["threads"] != "auto":  # JAX chooses its own
        torch.set_num_threads(options["threads"])
    if solve := options.get("solve", False):
        task, settings, budget = task._replace(envs=TUNED_ENVS), TUNED, TUNED_BUDGET
    else:
        settings = {"n_steps": task.rollout, "n_epochs": task.epochs, "batch_size": task.minibatch}
        settings, budget = settings | {"learning_rate": work.RATE}, task.iterations * task.envs * task.rollout
    policy, watcher = "CnnPolicy" if task.env.startswith("ALE/") else "MlpPolicy", Watcher(solve)
    algorithm = importlib.import_module(options.get("library", "stable_baselines3")).PPO
    if task.network == "lstm":
        algorithm, policy = importlib.import_module("sb3_contrib").RecurrentPPO, "MlpLstmPolicy"
    settings = settings | {"policy_kwargs": POLICY_SETTINGS[task.network] or None}
    settings |= {"seed": options["seed"], "device": options.get("device", "cpu")}
    model = algorithm(policy, make_envs(task, options), **settings)
    model.learn(budget, watcher)
    gradient_steps = gradient_steps_of(model)  # this waits for JAX
    seconds = time.perf_counter() - watcher.starts[task.warm_up_iterations]
    timed_steps = model.num_timesteps - task.warm_up_iterations * model.n_steps * model.n_envs
    work.report(model.num_timesteps, gradient_steps, recent_reward(model), steps_per_second=timed_steps / seconds)


if __name__ == "__main__":
    main()
