"""One collector in the trainer's own process."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from rollick.base.arrays import State
from rollick.base.seeds import env_seeds
from rollick.collect.collector import Collected, Collector
from rollick.collect.evaluator import Evaluator
from rollick.envs.calls import EnvCall, repeat_calls
from rollick.envs.env import Resumed
from rollick.envs.env_wrapper import innermost
from rollick.placement.driver.placement import LocalPlacement
from rollick.placement.ipc import sharding
from rollick.placement.ipc.call_log import packed_results
from rollick.policies.policy import Policy


class Inline(LocalPlacement):
    def __init__(self, collector: Collector, evaluator: Evaluator | None = None) -> None:
        super().__init__(evaluator)
        self._collector = collector
        self._policies: Mapping[str, Policy] = {}

    def _seeds(self, seed: int) -> list[int]:
        return env_seeds(seed, self._collector.env.count, "training")

    def start(self, seed: int) -> None:
        self._collector.reset(self._seeds(seed))

    def submit(self, policies: Mapping[str, Policy], chances: Sequence[float] = ()) -> None:
        """The collector acts with the learner's own policy objects, so there are no weights to send."""
        self._policies = policies
        if chances:
            self._collector.assignment.chances[:] = chances

    def wait(self, interrupted: Callable[[], bool]) -> list[Collected]:
        with ExitStack() as restoring:
            for policy in self._policies.values():
                if (exploration := policy.exploration_in(0, 1)) != policy.exploration:
                    restoring.callback(setattr, policy, "exploration", policy.exploration)
                    policy.exploration = exploration
            collected = self._collector.collect(interrupted)
        return [collected] if collected else []

    def call_envs(self, call: EnvCall) -> list[bytes]:
        with self._collector.seeded():
            return [packed_results(self._collector.env, call, 0)]

    def repeat_calls(self, calls: Sequence[EnvCall]) -> None:
        with self._collector.seeded():
            repeat_calls(self._collector.env, calls, 0)

    def steps_under_way(self) -> int:
        return self._collector.steps_under_way()

    def metrics(self) -> dict[str, float]:
        return innermost(self._collector.env).take_log()()

    def state_dict(self) -> State:
        return {"collectors": [self._collector.state_dict()]}

    def load_state_dict(self, state: State, fresh_seed: int) -> Resumed:
        if states := sharding.reshard(state["collectors"], [self._collector.env.count]):
            return self._collector.load_state_dict(states[0], self._seeds(fresh_seed))
        self.start(fresh_seed)
        return "fresh"
