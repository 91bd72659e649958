import gymnasium
from gymnasium.envs.toy_text.frozen_lake import generate_random_map


def Maze(size):
    return gymnasium.make("FrozenLake-v1", desc=generate_random_map(size, seed=0))
