"""RSL-RL's PPO, through its runner and with its logging, at a steady rate."""

import contextlib
import math
import statistics
import sys
import tempfile
import time
from collections import deque
from pathlib import Path

import torch
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict

import work

sys.path.append(str(Path(__file__).resolve().parent.parent / "tasks"))
from tensor_cartpole import CartPoles


class InTensorDicts(CartPoles):
    def get_observations(self) -> TensorDict:
        return TensorDict(super().get_observations(), [self.num_envs])


def main() -> None:
    task, options = work.request()
    if options["threads"] != "auto":
        torch.set_num_threads(options["threads"])
    torch.manual_seed(options["seed"])
    device, samples = options.get("device", "cpu"), task.envs * task.rollout
    network = {"class_name": "MLPModel", "hidden_dims": work.ROBOT_HIDDEN, "activation": "elu"}
    algorithm = {"class_name": "PPO", "num_learning_epochs": task.epochs, "num_mini_batches": samples // task.minibatch}
    algorithm |= {"learning_rate": work.RATE, "schedule": "fixed", "max_grad_norm": 0.5, "entropy_coef": 0.0}
    algorithm |= {"value_loss_coef": 0.5, "use_clipped_value_loss": False}
    config = {"num_steps_per_env": task.rollout, "save_interval": 10**9, "algorithm": algorithm, "critic": network}
    config["actor"] = network | {"distribution_cfg": {"class_name": "GaussianDistribution", "std_type": "log"}}
    config["obs_groups"] = {"actor": ["policy"], "critic": ["policy"]}
    ends, rewards = [], []
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        runner = OnPolicyRunner(InTensorDicts(task.envs, device), config, folder, device)
        log = runner.logger.log
        runner.logger.rewbuffer = deque()  # the whole iteration's episodes, which is what Rollick's mean stands for

        def log_and_time(**values: object) -> None:
            log(**values)
            ends.append(time.perf_counter())
            rewards.append(statistics.fmean(runner.logger.rewbuffer or [math.nan]))
            runner.logger.rewbuffer.clear()

        runner.logger.log = log_and_time
        runner.learn(task.iterations)
    speed = samples * (task.iterations - task.warm_up_iterations) / (ends[-1] - ends[task.warm_up_iterations - 1])
    work.report(samples * task.iterations, work.steps_of(runner.alg.optimizer), rewards[-1], steps_per_second=speed)


if __name__ == "__main__":
    main()
