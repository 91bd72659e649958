"""A sparse-reward task: nine rooms in a winding line, and a reward only at the far end."""

import gymnasium
import numpy as np

PLAN = (
    "###################",
    "#S....#.....#.....#",
    "#.....#...........#",
    "#.....#.....#.....#",
    "#...........#.....#",
    "#.....#.....#.....#",
    "###############.###",
    "#.....#.....#.....#",
    "#.....#...........#",
    "#.....#.....#.....#",
    "#...........#.....#",
    "#.....#.....#.....#",
    "###.###############",
    "#.....#.....#.....#",
    "#...........#.....#",
    "#.....#.....#.....#",
    "#.....#...........#",
    "#.....#.....#....G#",
    "###################",
)
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))
MAX_STEPS = 120


class Rooms(gymnasium.Env):
    """The agent sees its row and column. The shortest way takes 60 of the 120 steps that an episode may last."""

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.MultiDiscrete([len(PLAN), len(PLAN[0])])
        self.action_space = gymnasium.spaces.Discrete(len(MOVES))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.place, self.steps = (1, 1), 0
        return np.array(self.place), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        row, column = self.place[0] + MOVES[action][0], self.place[1] + MOVES[action][1]
        if PLAN[row][column] != "#":
            self.place = row, column
        self.steps += 1
        arrived = PLAN[row][column] == "G"
        return np.array(self.place), float(arrived), arrived, self.steps == MAX_STEPS, {}
