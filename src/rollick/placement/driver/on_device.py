"""A tensor env's collector, in the trainer's own process and on the learner's device."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rollick.base.arrays import State
from rollick.base.seeds import env_seeds
from rollick.collect.collector import Collected
from rollick.collect.device_collector import DeviceCollector
from rollick.collect.episodes import NO_EPISODES, Finished
from rollick.collect.evaluator import Evaluator
from rollick.envs.env import Resumed
from rollick.envs.tensor.env import TensorEnv
from rollick.placement.driver.placement import LocalPlacement
from rollick.policies.policy import Policy
from rollick.policies.standard import StandardPolicy


class OnDevice(LocalPlacement):
    def __init__(self, name: str, env: TensorEnv, policy: Policy, steps: int, evaluator: Evaluator | None) -> None:
        super().__init__(evaluator)
        self._name = name
        assert isinstance(policy, StandardPolicy)
        self._collector = DeviceCollector(env, policy, steps)
        self._read_log: Callable[[], dict[str, float]] = dict

    def start(self, seed: int) -> None:
        self._collector.reset(env_seeds(seed, 1, "training"))

    def submit(self, policies: Mapping[str, Policy], chances: Sequence[float] = ()) -> None:
        """The collector acts with the learner's own policy."""

    def wait(self, interrupted: Callable[[], bool]) -> list[Collected]:
        """A rollout that has begun is always finished."""
        if interrupted():
            return []
        rollout: Any = self._collector.collect()
        self._read_log = self._collector.env.take_log()
        return [Collected({self._name: rollout}, NO_EPISODES)]

    def late_episodes(self) -> list[Finished]:
        return self._collector.take_finished()

    def metrics(self) -> dict[str, float]:
        return self._read_log()

    def state_dict(self) -> State:
        return {"collectors": None, "device_collector": self._collector.state_dict()}

    def load_state_dict(self, state: State, fresh_seed: int) -> Resumed:
        if "device_collector" in state and self._collector.load_state_dict(state["device_collector"]) == "exact":
            return "exact"
        self.start(fresh_seed)
        return "fresh"
