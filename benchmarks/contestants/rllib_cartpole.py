"""RLlib's PPO or IMPALA on CartPole, with two env runners. It is too slow for all of a task's iterations."""

import private_ray  # noqa: F401

# isort: split

import time

import ray
import torch
from ray.rllib.algorithms.impala import IMPALAConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

import work

RUNNERS, WARM_UP_SECONDS, TIMED_SECONDS = 2, 3.0, 10.0


def main() -> None:
    task, options = work.request()
    ray.init(num_cpus=RUNNERS + 1, include_dashboard=False)
    torch.set_num_threads(options["threads"])
    if task.algo == "ppo":
        rows = {"train_batch_size_per_learner": task.envs * task.rollout, "minibatch_size": task.minibatch}
        config = PPOConfig().training(num_epochs=task.epochs, use_kl_loss=False, **rows)
    else:
        config = (
            IMPALAConfig().training(train_batch_size_per_learner=task.minibatch).reporting(min_time_s_per_iteration=1)
        )
    runners = {"num_envs_per_env_runner": task.envs // RUNNERS, "rollout_fragment_length": task.rollout}
    algorithm = (
        config.environment(task.env)
        .training(lr=work.RATE)
        .env_runners(num_env_runners=RUNNERS, gym_env_vectorize_mode=options["vectorize"], **runners)
        .learners(num_learners=0)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False))
        .debugging(seed=options["seed"])
        .build_algo()
    )
    marks = []
    for seconds in (WARM_UP_SECONDS, TIMED_SECONDS):
        until, result = time.perf_counter() + seconds, {}
        while time.perf_counter() < until or not result.get("num_env_steps_sampled"):
            result = algorithm.train()["env_runners"]
        # The steps that it sampled, though its IMPALA may drop some without learning from them.
        marks.append((result["num_env_steps_sampled_lifetime"], time.perf_counter()))
    learner = algorithm.learner_group._learner
    gradient_steps = int(next(iter(learner.get_optimizer().state.values()))["step"])
    algorithm.stop()
    ray.shutdown()
    speed = (marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1])
    work.report(int(marks[1][0]), gradient_steps, float(result["episode_return_mean"]), steps_per_second=speed)


if __name__ == "__main__":
    main()
