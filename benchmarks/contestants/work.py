"""The work that every contestant is given, and how each reports. It needs no package, so any peer can import it."""

import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple


class Task(NamedTuple):
    env: str
    envs: int
    rollout: int
    epochs: int
    minibatch: int
    iterations: int
    warm_up_iterations: int
    """The first iterations are run but not timed."""
    algo: str = "ppo"
    network: str = "small"
    """For PPO: "small" is 64x64 tanh. The others are "lstm", "minatar" and "robot"."""


TENSOR_CARTPOLE = f"{Path(__file__).parent.parent}/tasks/tensor_cartpole.py:CartPoles"
TASKS = {
    "cartpole": Task("CartPole-v1", 64, 128, 4, 2048, 96, 4),
    "wide": Task("CartPole-v1", 4096, 32, 4, 32768, 12, 2),
    "lstm": Task("CartPole-v1", 64, 128, 4, 2048, 12, 2, network="lstm"),
    "minatar": Task(f"{Path(__file__).parent}/breakout.py:Breakout", 64, 128, 4, 1024, 10, 2, network="minatar"),
    "robot": Task("CartPole-v1", 4096, 24, 5, 24576, 3, 1, network="robot"),
    "tensor robot": Task(TENSOR_CARTPOLE, 4096, 24, 5, 24576, 3, 1, network="robot"),
    "tensor wide": Task(TENSOR_CARTPOLE, 4096, 32, 4, 32768, 12, 2),
    "impala": Task("CartPole-v1", 64, 32, 1, 1024, 600, 20, "impala"),
    "zoo": Task("CartPole-v1", 8, 32, 20, 256, 391, 0),
    "sleepy": Task(f"{Path(__file__).parent.parent}/tasks/sleepy.py:Sleepy", 16, 32, 4, 256, 4, 1),
    "cheetah": Task("HalfCheetah-v5", 16, 128, 10, 256, 32, 2),
    "pong": Task("ALE/Pong-v5", 8, 128, 4, 256, 6, 1),
    "four": Task("pettingzoo.classic.connect_four_v3:env", 256, 16, 2, 1024, 102, 2),
    "sac": Task("Pendulum-v1", 1, 32, 1, 256, 32, 10, "sac"),
    "dqn": Task("CartPole-v1", 1, 32, 1, 64, 200, 10, "dqn"),
}
RATE = 3e-4
LSTM_SIZE, FILTERS, MINATAR_HIDDEN, ROBOT_HIDDEN = 64, 16, 128, [512, 256, 128]
WIDE, WARMUP_STEPS, TARGET_EVERY = [256, 256], 256, 500
"""For DQN and SAC, which take one gradient step for each env step."""
RATES, TRIAL_STEPS = [1e-4 * 30 ** (place / 31) for place in range(32)], 100_000
"""A sweep's trials."""
SOLVED_REWARD, SOLVED_EPISODES = 475.0, 100
SOLVING_STEPS = 1_000_000
"""Whoever has no budget of its own gives up after so many."""


def request() -> tuple[Task, dict[str, Any]]:
    """What the harness asks for: the task; and the seed, the threads and the entry's own options."""
    options = json.loads(sys.argv[1])
    task = TASKS[options.pop("task", "cartpole")]
    warm_up, iterations = options.pop("iterations", (task.warm_up_iterations, task.iterations))
    return task._replace(warm_up_iterations=warm_up, iterations=iterations), options


def some_rates(options: dict[str, Any]) -> list[float]:
    """A peer runs only `trials` of a sweep, spread evenly over it."""
    stride = len(RATES) // options["trials"]
    return RATES[stride // 2 :: stride]


def the_rest(seconds: Sequence[float], cores: int) -> float:
    """How long the other trials would take, if each took as long as those that were run."""
    return (len(RATES) - len(seconds)) * sum(seconds) / len(seconds) / cores


def steps_of(optimiser: Any) -> int:
    """How many steps a torch Adam has taken."""
    return int(next(iter(optimiser.state.values()))["step"])


def report(steps: int, gradient_steps: int, reward: float | None, **more: float) -> None:
    reward = None if reward is None or math.isnan(reward) else reward  # no episode has ended
    print(json.dumps({"steps": steps, "gradient_steps": gradient_steps, "reward": reward, **more}))
