"""How transitions.parquet was made, once. Do not make it again: it stands for the files that users already have."""

from pathlib import Path

import numpy as np
from gymnasium import spaces as gym

from rollick.data.datasets.source import Chunk
from rollick.data.datasets.writer import Writer
from rollick.data.spaces import Spaces

rest = gym.Tuple([gym.Discrete(3, start=-1), gym.MultiDiscrete([2, 3], start=[1, 0]), gym.MultiBinary(2)])
spaces = Spaces(
    gym.Dict({"camera": gym.Box(0, 255, (16, 16), np.uint8), "grid": gym.Box(-np.inf, np.inf, (2, 2)), "rest": rest}),
    gym.Tuple([gym.Box(-2, 2, (1,)), gym.Discrete(3, start=5)]),
)
times = np.arange(5)
observations = {
    "camera": (np.arange(256).reshape(16, 16) + times[:, None, None]).astype(np.uint8),
    "grid": np.arange(20).reshape(5, 2, 2) / 4,
    "rest": (times % 3 - 1, np.stack([1 + times % 2, times % 3], 1), np.stack([times % 2, times // 4], 1)),
}
seen, _ = spaces.encode(observations, np.array([[1, 0, 0], [0, 1, 1], [0, 0, 0], [1, 1, 1], [1, 0, 1]]))
action = np.float32([[0, -2], [2, 0.5], [1, 2]])
ends = np.array([False, True, False]), np.array([False, False, True])
chunk = Chunk(
    seen.take([0, 1, 3]), action, np.array([0.5, -1, 2]), np.float32([1, 2.5, 1]), seen.take([1, 2, 4]), *ends
)
writer = Writer(Path(__file__).with_name("transitions.parquet"), spaces)
writer.write(chunk, {"episode": np.array([0, 0, 1]), "step": np.array([0, 1, 0])})
writer.finish()
writer.close()
