"""The trainer's GPU acts for all envs in one batch, and the workers only step them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rollick.algos.policy_mapping import PolicyMap
from rollick.base.arrays import Floats, State
from rollick.collect.collector import Collected
from rollick.collect.evaluator import Evaluator
from rollick.data.segment import SegmentShape
from rollick.envs.calls import EnvCall
from rollick.envs.env import Env, Resumed
from rollick.placement.driver.inline import Inline
from rollick.placement.driver.worker_manager import WorkerHandle
from rollick.placement.driver.workers import Workers
from rollick.placement.ipc import sharding
from rollick.placement.ipc.job import EnvFacts
from rollick.placement.ipc.transport import Message

_STEPPERS_KEYS = ("env", "global_random")
"""The parts of a collector's state that only the worker with the envs can save."""


def is_gpu(device: str) -> bool:
    return device.startswith("cuda")


def suits(env: Env | EnvFacts) -> bool:
    """A network without images acts sooner in a worker than a step's round trip to the trainer ends."""
    return env.spaces.pixel_size > 0 and len(env.agents) == 1


class WorkersEnv(Env):
    """The envs of all workers, as one. Those of a worker that is being replaced are not due."""

    on_loss: Callable[[slice], None]
    """Is told the envs whose running episodes are lost, before their timestep is read."""

    def __init__(self, workers: Workers, facts: Env | EnvFacts) -> None:
        super().__init__(facts.agent_spaces, facts.count, facts.agents)
        self.backend = facts.backend
        self._workers = workers
        self._shown: set[WorkerHandle] = set()
        """The workers whose episodes the timestep shows."""

    def reset(self, seeds: Sequence[int]) -> None:
        self._workers.start(seeds[0], seeds)
        self._show(self._workers.step({}))

    def step(self, action: Floats) -> None:
        spans = self._workers.spans
        replies = self._workers.step({worker: action[spans[worker.index]].tobytes() for worker in self._shown})
        for worker in self._shown - replies.keys():
            self.on_loss(spans[worker.index])
        self._show(replies)

    def _show(self, replies: Mapping[WorkerHandle, Message]) -> None:
        self.timestep.due[:] = self.timestep.ended[:] = False
        for worker, reply in replies.items():
            envs = self._workers.spans[worker.index]
            for name, part in reply.arrays["timestep"].items():
                getattr(self.timestep, name)[envs] = part
            for name, part in reply.arrays["extras"].items():
                if name not in self.extras:
                    self.extras[name] = np.zeros((self.count, *part.shape[1:]), part.dtype)
                self.extras[name][envs] = part
            for env, info in reply.value.items():
                self.infos[envs.start + env] = info
        self._shown = set(replies)

    def state_dict(self) -> State:
        """A replacement whose episodes have not been shown yet counts as missing."""
        state = self._workers.state_dict()
        is_whole = sum(worker.stage == "ready" for worker in self._shown) == self._workers.count
        return state if is_whole else {"collectors": None}

    def load_state_dict(self, state: State) -> Resumed:
        resumed = self._workers.load_state_dict(state, state["fresh_seed"])
        self._show(self._workers.step({}))
        return resumed if len(self._shown) == self._workers.count else "fresh"


class CentralActing(Inline):
    """Its checkpoints hold a collector's state for each worker, as those of workers that act by themselves do."""

    def __init__(
        self,
        workers: Workers,
        facts: Env | EnvFacts,
        policy_map: PolicyMap,
        shapes: Mapping[str, SegmentShape],
        evaluator: Evaluator | None,
    ) -> None:
        workers.make_collectors({}, asynchronous=False)
        env = WorkersEnv(workers, facts)
        super().__init__(policy_map.collector(env, shapes, keep_infos=workers.keeps_infos), evaluator)
        env.on_loss = self._collector.drop_episodes
        self._workers = workers

    @property
    def count(self) -> int:
        return self._workers.count

    def wait(self, interrupted: Callable[[], bool]) -> list[Collected]:
        if collected := super().wait(interrupted):
            self._workers.end_segment()
        return collected

    def wait_for_replacements(self) -> None:
        self._workers.wait_for_replacements()

    def call_envs(self, call: EnvCall) -> list[bytes]:
        return self._workers.call_envs(call)

    def repeat_calls(self, calls: Sequence[EnvCall]) -> None:
        self._workers.repeat_calls(calls)

    def metrics(self) -> dict[str, float]:
        return self._workers.metrics()

    def state_dict(self) -> State:
        whole = self._collector.state_dict()
        steppers = whole["env"]["collectors"]
        if steppers is None:
            return {"collectors": None}
        parts = sharding.reshard([_acting_part(whole)], [len(state["timestep"]["ended"]) for state in steppers])
        assert parts is not None
        collectors = [part | stepper for part, stepper in zip(parts, steppers, strict=True)]
        return {"collectors": collectors, "global_random": whole["global_random"]}

    def load_state_dict(self, state: State, fresh_seed: int) -> Resumed:
        saved = state["collectors"]
        if joined := sharding.reshard(saved and list(map(_acting_part, saved)), [self._collector.env.count]):
            envs = {"collectors": saved, "fresh_seed": fresh_seed}
            whole = joined[0] | {"env": envs, "global_random": state.get("global_random", [])}
            return self._collector.load_state_dict(whole, self._seeds(fresh_seed))
        self.start(fresh_seed)
        return "fresh"


def _acting_part(state: State) -> State:
    return {key: value for key, value in state.items() if key not in _STEPPERS_KEYS}
