"""RLlib's PPO under Ray Tune over some of the rates. Each trial samples in its own process, and holds one core."""

import private_ray  # noqa: F401

# isort: split

import os
import tempfile
from statistics import fmean

import ray
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

import work


def main() -> None:
    (task, options), cores = work.request(), len(os.sched_getaffinity(0))
    ray.init(num_cpus=cores, include_dashboard=False, log_to_driver=False)
    rows = {"train_batch_size_per_learner": task.envs * task.rollout, "minibatch_size": task.minibatch}
    config = (
        PPOConfig()
        .environment(task.env)
        .training(lr=tune.grid_search(work.some_rates(options)), num_epochs=task.epochs, use_kl_loss=False, **rows)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=task.envs, rollout_fragment_length=task.rollout)
        .learners(num_learners=0)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False))
        .debugging(seed=options["seed"])
    )
    with tempfile.TemporaryDirectory() as folder:
        limits = tune.RunConfig(
            stop={"num_env_steps_sampled_lifetime": work.TRIAL_STEPS}, storage_path=folder, verbose=0
        )
        results = [result.metrics for result in tune.Tuner("PPO", param_space=config, run_config=limits).fit()]
    ray.shutdown()
    # Only their time in training counts for the trials that are not run, and not the start of their actors.
    more_seconds = work.the_rest([result["time_total_s"] for result in results], cores)
    steps, rewards = (
        [result["env_runners"][name] for result in results]
        for name in ("num_env_steps_sampled_lifetime", "episode_return_mean")
    )
    gradient_steps = results[0]["training_iteration"] * task.epochs * task.envs * task.rollout // task.minibatch
    work.report(int(min(steps)), gradient_steps, float(fmean(rewards)), more_seconds=more_seconds)


if __name__ == "__main__":
    main()
