"""The rows of the tables in docs/reference/scores.md."""

from typing import NamedTuple

REPORTED_SEED = 2000
"""Tuning stays below it."""


class Case(NamedTuple):
    command: str
    """An env or a file in benchmarks/tasks, and settings, as `rollick train` takes them. SB3's start with "sb3"."""
    reference: float | None = None
    reference_steps: int | None = None
    seeds: int = 3
    episodes: int = 100
    points: int = 20
    """How often within the budget it is evaluated for the learning curve."""
    metric: str = "reward_mean"
    minutes: int | None = None
    """A budget of time, in the place of one of steps."""
    first_seed: int = REPORTED_SEED


def robot(command: str, reference: float | None = None, steps: int | None = None, seeds: int = 3) -> Case:
    return Case(command, reference, steps, seeds, episodes=30)


FLASH_SAC = {"HalfCheetah-v4": 9_815, "Hopper-v4": 2_121, "Walker2d-v4": 3_299, "Ant-v4": 3_196, "Humanoid-v4": 6_138}
TIMED_ROBOTS = ["Walker2d-v4", "Humanoid-v4"]
_VARIANT = " algo.name=benchmarks/tasks/ablations.py:"
ABLATIONS = {
    "Simba": "",
    "Squared-error critics": f"{_VARIANT}SquaredError",
    "Unscaled returns": f"{_VARIANT}FixedBins algo.reward.scale=1",
    "Plain layers": " net.residual_blocks=0 net.layer_norm=false net.hidden=[128,128] net.critic_hidden=[256,256]",
    "With embeddings": f"{_VARIANT}Embeddings",
}
SUCCESS = "is_success/last"
GYMNAX = {"Breakout": 28, "Asterix": 15, "Freeway": 58, "SpaceInvaders": 131}

TABLES = {
    # The references are those that RL Baselines3 Zoo publishes: one tuned run each, on older versions of the envs.
    "presets": [
        Case("CartPole-v1", 500, 100_000),
        Case("Acrobot-v1", -74, 1_000_000),
        Case("MountainCar-v0", -110, 1_000_000),
        Case("MountainCarContinuous-v0"),
        Case("Pendulum-v1", -172, 100_000),
        Case("CartPole-v1 algo=dqn", 500, 50_000),
        Case("Acrobot-v1 algo=dqn", -77, 100_000),
        Case("MountainCar-v0 algo=dqn", -101, 120_000),
        Case("Pendulum-v1 algo=sac", -157, 20_000),
        Case("Pendulum-v1 algo=td3"),
        Case("CartPole-v1 algo=impala workers.count=2"),
        Case("CartPole-v1 algo=apex workers.count=2"),
        Case("LunarLander-v3", 242, 1_000_000),
        Case("LunarLanderContinuous-v3", 271, 1_000_000),
        Case("LunarLander-v3 algo=dqn", 154, 100_000),
        Case("LunarLanderContinuous-v3 algo=sac", 260, 500_000),
        robot("HalfCheetah-v5", 5_819, 1_000_000),
        robot("Hopper-v5", 2_410, 1_000_000),
        robot("Walker2d-v5", 3_479, 1_000_000),
    ],
    "robots": [robot(f"{env} algo=simba stop.steps=100000", score, 100_000) for env, score in FLASH_SAC.items()],
    "ablations": [
        Case(f"ablation.yaml env.id={env}{change}", seeds=2, episodes=30, points=5)
        for change in ABLATIONS.values()
        for env in ("Walker2d-v4", "Ant-v4")
    ],
    "minutes": [
        Case(command.format(env), seeds=1, episodes=30, minutes=20, first_seed=seed)
        for env in TIMED_ROBOTS
        # A run on the usual seed showed that Simba's rate fell too slowly, so that seed is no longer fresh for it.
        for command, seed in (("{} algo=simba", 2003), ("{} algo=sac", REPORTED_SEED), ("sb3 {}", REPORTED_SEED))
    ],
    "sb3": [Case("sb3 CartPole-v1")],
    # The references are the rewards at which Gymnasium calls each env solved.
    "defaults": [
        Case("Taxi-v4", 8),
        Case("FrozenLake8x8-v1", 0.85),
        Case("Reacher-v5", -3.75),
        robot("InvertedDoublePendulum-v5", 9_100),
        robot("Swimmer-v5", 360),
        Case("Taxi-v4 algo=dqn stop.steps=100000", 8),
        Case("FrozenLake8x8-v1 algo=dqn stop.steps=100000", 0.85),
        Case("Reacher-v5 algo=simba stop.steps=20000", -3.75),
        robot("InvertedDoublePendulum-v5 algo=simba stop.steps=20000", 9_100),
    ],
    "goals": [Case("fetch_reach.yaml", metric=SUCCESS), Case("fetch_push.yaml", seeds=1, metric=SUCCESS)],
    "memory": [
        Case(f"{task}.yaml{control}")
        for task in ("memory", "memory_dqn", "blind_pendulum")
        for control in ("", " net.recurrent=none")
    ],
    "minatar": [Case(f"minatar.yaml env.kwargs.env_id={game}-MinAtar", ppo, points=10) for game, ppo in GYMNAX.items()],
    "exploration": [Case("rooms.yaml"), Case("rooms.yaml algo.rnd=false"), Case("minigrid_pixels.yaml")],
    "spread": [Case("spread.yaml", episodes=500), Case("spread.yaml net.central_critic=true", episodes=500)],
    "pong": [
        Case("PongNoFrameskip-v4 stop.steps=10000000 stop.reward=18", 21, 10_000_000, seeds=1, episodes=20, points=100)
    ],
}
CASES = {case.command: case for table in TABLES.values() for case in table}
