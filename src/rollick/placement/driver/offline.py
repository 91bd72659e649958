"""The placement of a run that learns from recorded data: it has no collectors."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rollick.base.arrays import State
from rollick.collect.collector import Collected
from rollick.collect.episodes import Finished
from rollick.envs.env import Resumed
from rollick.placement.driver.placement import LocalPlacement
from rollick.policies.policy import Policy


class Offline(LocalPlacement):
    def start(self, seed: int) -> None:
        """There are no episodes to begin."""

    def submit(self, policies: Mapping[str, Policy], chances: Sequence[float] = ()) -> None:
        """No collector needs the weights."""

    def wait(self, interrupted: Callable[[], bool]) -> list[Collected]:
        empty = np.zeros(0, np.int64)
        return [Collected({}, Finished(empty, empty, np.zeros((0, 1)), empty))]

    def state_dict(self) -> State:
        return {"collectors": []}

    def load_state_dict(self, state: State, fresh_seed: int) -> Resumed:
        return "exact"
