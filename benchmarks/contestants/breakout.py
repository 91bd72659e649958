"""MinAtar's Breakout (Young and Tian, 2019) with its minimal actions. It needs `pip install minatar`."""

from minatar.gym import BaseEnv


class Breakout(BaseEnv):
    def __init__(self) -> None:
        super().__init__("breakout", use_minimal_action_set=True)
