"""Files with a user's own code, which leave a mark when they are imported."""

import sys
from pathlib import Path

SOURCE = """
import pathlib

import gymnasium
import torch

pathlib.Path(__file__).with_suffix(".imported").touch()


class Encoder(torch.nn.Linear):
    def __init__(self, space, width=5, **_):
        super().__init__(space.shape[0], width)


class Narrow(Encoder):
    def __init__(self, space, **_):
        super().__init__(space, 2)


class Whole(torch.nn.Linear):
    def __init__(self, space, outputs):
        super().__init__(space.shape[0], outputs)

    def forward(self, observation):
        return super().forward(observation), observation


class Wrapper(gymnasium.Wrapper):
    pass
"""


def write_code(name="own.py"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(SOURCE)
    return Path(name).absolute()


def forget_imports():
    for name in [name for name in sys.modules if name.startswith("_rollick_file_")]:
        del sys.modules[name]
    for mark in Path().rglob("*.imported"):
        mark.unlink()


def was_imported():
    return any(Path().rglob("*.imported"))
