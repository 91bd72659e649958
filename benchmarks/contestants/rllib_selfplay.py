"""RLlib's PPO on Connect Four, against a frozen copy of itself, with seats that alternate."""

import private_ray  # noqa: F401

# isort: split

import time
from typing import Any

import ray
import torch
from pettingzoo.classic.connect_four import connect_four
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv
from ray.tune import register_env

import work

ITERATIONS, OWN_STEPS = 3, 4096


class Masked(TorchRLModule, ValueFunctionAPI):
    def setup(self) -> None:
        first, second = work.WIDE
        layers = torch.nn.Linear(84, first), torch.nn.ReLU(), torch.nn.Linear(first, second), torch.nn.ReLU()
        self.trunk, self.actor, self.critic = (
            torch.nn.Sequential(*layers),
            torch.nn.Linear(second, 7),
            torch.nn.Linear(second, 1),
        )

    def _features(self, batch: dict[str, Any]) -> Any:
        return self.trunk(batch["obs"]["observation"].flatten(1).float())

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        return {"action_dist_inputs": self._logits(batch, self._features(batch))}

    def _forward_train(self, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        return {"action_dist_inputs": self._logits(batch, features := self._features(batch)), "embeddings": features}

    def _logits(self, batch: dict[str, Any], features: Any) -> Any:
        return self.actor(features).masked_fill(batch["obs"]["action_mask"] == 0, -1e9)

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Any:
        return self.critic(self._features(batch) if embeddings is None else embeddings)[:, 0]


def seat(agent: str, episode: Any, **_: Any) -> str:
    return "learner" if int(agent[-1]) == sum(map(ord, episode.id_)) % 2 else "frozen"


def main() -> None:
    task, options = work.request()
    ray.init(num_cpus=3, include_dashboard=False)
    torch.set_num_threads(options["threads"])
    register_env("game", lambda _: PettingZooEnv(connect_four.env()))
    modules = MultiRLModuleSpec(rl_module_specs={name: RLModuleSpec(Masked) for name in ("learner", "frozen")})
    training = {"num_epochs": task.epochs, "minibatch_size": task.minibatch, "lr": work.RATE, "use_kl_loss": False}
    algorithm = (
        PPOConfig()
        .environment("game", disable_env_checking=True)
        .env_runners(num_env_runners=options["runners"], num_envs_per_env_runner=64, sample_timeout_s=600)
        .multi_agent(policies={"learner", "frozen"}, policy_mapping_fn=seat, policies_to_train=["learner"])
        .rl_module(rl_module_spec=modules)
        .training(train_batch_size_per_learner=2 * OWN_STEPS, **training)
        .build_algo()
    )
    marks = []
    for _ in range(1 + ITERATIONS):  # the first is not timed
        result = algorithm.train()["env_runners"]
        marks.append((result["num_module_steps_sampled_lifetime"]["learner"], time.perf_counter()))
    learner = algorithm.learner_group._learner
    gradient_steps = work.steps_of(learner.get_optimizer("learner"))
    algorithm.stop()
    ray.shutdown()
    speed = (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])
    work.report(
        int(marks[-1][0]), gradient_steps, result["module_episode_returns_mean"]["learner"], steps_per_second=speed
    )


if __name__ == "__main__":
    main()
