"""PPO of Sample Factory, with its own workers: at a steady rate, or until CartPole is solved."""

import os
import time
from pathlib import Path
from statistics import fmean
from typing import Any

os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")  # it imports wandb in any case

import gymnasium
import torch
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from sample_factory.algo.runners.runner import AlgoObserver, Runner
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner

import work

# The values that Sample Factory publishes for CartPole.
TUNED = "--num_workers=2 --num_envs_per_worker=20 --policy_workers_per_policy=2 --batch_size=512 --reward_scale=0.1"
BATCHED = "--batched_sampling=True --num_workers=1 --num_envs_per_worker=1 --worker_num_splits=1"
BATCHED += " --set_workers_cpu_affinity=False"


def recent_rewards(runner: Runner) -> list[float]:
    return list(runner.policy_avg_stats.get("reward", [[]])[0])


class Watcher(AlgoObserver):
    """Notes the steps and the time after each iteration, and may stop once the env is solved."""

    def __init__(self, stop_when_solved: bool) -> None:
        self.marks: list[tuple[int, float]] = []
        self.stop_when_solved, self.reward = stop_when_solved, None

    def on_training_step(self, runner: Runner, _iteration: int) -> None:
        if runner.stopped or not runner.cfg.train_for_env_steps:
            return
        rewards = recent_rewards(runner)
        self.marks.append((runner.env_steps.get(0, 0), time.perf_counter()))
        self.reward = fmean(rewards) if rewards else None
        if self.stop_when_solved and len(rewards) >= work.SOLVED_EPISODES and self.reward >= work.SOLVED_REWARD:
            runner.cfg.train_for_env_steps = 0


class NumpyCartPoles(gymnasium.Env):
    """Gymnasium's NumPy vector CartPole as one env of many agents, which Sample Factory steps fastest."""

    is_multiagent = True

    def __init__(self, count: int) -> None:
        self.num_agents, self.poles = count, CartPoleVectorEnv(count, max_episode_steps=500)
        self.observation_space, self.action_space = self.poles.single_observation_space, self.poles.single_action_space

    def reset(self, *, seed: int | None = None, **_: Any) -> Any:
        return self.poles.reset(seed=seed)

    def step(self, actions: Any) -> Any:
        return self.poles.step(actions)


def make_env(name: str, config: Any, *_: Any, **__: Any) -> gymnasium.Env:
    return NumpyCartPoles(work.request()[0].envs) if config.batched_sampling else gymnasium.make(name)


def flags_for(task: work.Task, options: dict[str, Any]) -> list[str]:
    flags = f"--env={task.env} --device=cpu --seed={options['seed']} --use_rnn=False"
    if options.get("solve"):
        return f"{flags} {TUNED} --train_for_env_steps={work.SOLVING_STEPS}".split()
    rows = task.envs * task.rollout
    return f"""{flags} {BATCHED} --rollout={task.rollout} --num_epochs={task.epochs}
        --batch_size={task.minibatch} --num_batches_per_epoch={rows // task.minibatch} --shuffle_minibatches=True
        --encoder_mlp_layers 64 64 --nonlinearity=tanh --actor_critic_share_weights=False --learning_rate={work.RATE}
        --normalize_input=False --normalize_returns=False --ppo_clip_ratio=0.2 --exploration_loss_coeff=0
        --max_grad_norm=0.5 --train_for_env_steps={rows * task.iterations - 1}""".split()


def main() -> None:
    task, options = work.request()
    register_env(task.env, make_env)
    flags = flags_for(task, options)
    _, runner = make_runner(parse_full_cfg(parse_sf_args(flags)[0], flags))
    runner.register_observer(watcher := Watcher(options.get("solve", False)))
    if runner.init() or runner.run():
        raise SystemExit("Sample Factory failed.")
    saved = torch.load(max(Path(runner.cfg.train_dir).rglob("checkpoint_*.pth")), weights_only=False)
    (first, started), *_, (last, ended) = watcher.marks[task.warm_up_iterations - 1 :]
    work.report(last, saved["train_step"], watcher.reward, steps_per_second=(last - first) / (ended - started))


if __name__ == "__main__":
    main()
