"""RLlib at a steady rate, or until CartPole is solved. It is too slow for all of a task's iterations."""

import private_ray  # noqa: F401

# isort: split

import time
from typing import Any

import ray
import torch
from ray.rllib.algorithms import Algorithm, AlgorithmConfig, DQNConfig, IMPALAConfig, PPOConfig, SACConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

import work

WARM_UP_SECONDS, TIMED_SECONDS = 3.0, 10.0


def tuned() -> AlgorithmConfig:
    """The values that RLlib publishes for CartPole."""
    model = DefaultModelConfig(fcnet_hiddens=[32], fcnet_activation="linear", vf_share_layers=True)
    return PPOConfig().training(lr=3e-4, num_epochs=6, vf_loss_coeff=0.01).rl_module(model_config=model)


def on_policy(task: work.Task) -> AlgorithmConfig:
    if task.algo == "ppo":
        rows = {"train_batch_size_per_learner": task.envs * task.rollout, "minibatch_size": task.minibatch}
        config = PPOConfig().training(num_epochs=task.epochs, use_kl_loss=False, **rows)
    else:
        config = IMPALAConfig().training(train_batch_size_per_learner=task.minibatch)
        config = config.reporting(min_time_s_per_iteration=1)
    model = DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False)
    return config.training(lr=work.RATE).rl_module(model_config=model)


def off_policy(task: work.Task) -> AlgorithmConfig:
    if task.algo == "dqn":
        plain = {"double_q": False, "dueling": False, "target_network_update_freq": work.TARGET_EVERY}
        config = DQNConfig().training(lr=work.RATE, **plain)
    else:
        config = SACConfig().training(actor_lr=work.RATE, critic_lr=work.RATE, alpha_lr=work.RATE)
    config = config.training(
        train_batch_size_per_learner=task.minibatch,
        training_intensity=task.minibatch,  # rows learned from, for each that is sampled
        num_steps_sampled_before_learning_starts=work.WARMUP_STEPS,
        replay_buffer_config={"type": "EpisodeReplayBuffer", "capacity": 100_000},
    )
    model = DefaultModelConfig(fcnet_hiddens=work.WIDE, fcnet_activation="relu", head_fcnet_hiddens=[])
    config = config.reporting(min_time_s_per_iteration=1, min_sample_timesteps_per_iteration=0)
    return config.rl_module(model_config=model)


def gradient_steps_of(algorithm: Algorithm) -> int:
    _, optimiser = algorithm.learner_group._learner.get_optimizers_for_module(DEFAULT_MODULE_ID)[0]
    return work.steps_of(optimiser) if optimiser.state else 0  # none before its warm-up ends


def solve(algorithm: Algorithm) -> tuple[dict[str, Any], dict[str, float]]:
    while (result := algorithm.train()["env_runners"])["num_env_steps_sampled_lifetime"] < work.SOLVING_STEPS:
        if result["episode_return_mean"] >= work.SOLVED_REWARD:
            break
    return result, {}


def run_steadily(algorithm: Algorithm, counts_updates: bool) -> tuple[dict[str, Any], dict[str, float]]:
    """The rate is of updates, or else of sampled steps, though IMPALA may drop some without learning from them."""
    marks = []
    for seconds in (WARM_UP_SECONDS, TIMED_SECONDS):
        until, result = time.perf_counter() + seconds, {}
        while time.perf_counter() < until or not result.get("num_env_steps_sampled"):
            result = algorithm.train()["env_runners"]
        count = gradient_steps_of(algorithm) if counts_updates else result["num_env_steps_sampled_lifetime"]
        marks.append((count, time.perf_counter()))
    return result, {"steps_per_second": (marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1])}


def main() -> None:
    task, options = work.request()
    runners, solving, is_off_policy = options["runners"], options.get("solve"), task.algo in ("dqn", "sac")
    ray.init(num_cpus=runners + 1, include_dashboard=False)
    torch.set_num_threads(options["threads"])
    if solving:
        config = tuned()
    else:
        config = (off_policy if is_off_policy else on_policy)(task).env_runners(
            num_envs_per_env_runner=task.envs // max(runners, 1),
            rollout_fragment_length=task.rollout,
            gym_env_vectorize_mode=options.get("vectorize", "sync"),
        )
    config = config.environment(task.env).env_runners(num_env_runners=runners).learners(num_learners=0)
    algorithm = config.debugging(seed=options["seed"]).build_algo()
    result, speed = solve(algorithm) if solving else run_steadily(algorithm, is_off_policy)
    steps, gradient_steps = int(result["num_env_steps_sampled_lifetime"]), gradient_steps_of(algorithm)
    algorithm.stop()
    ray.shutdown()
    work.report(steps, gradient_steps, float(result["episode_return_mean"]), **speed)


if __name__ == "__main__":
    main()
