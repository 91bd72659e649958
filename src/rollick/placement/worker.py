"""What a worker does, whatever carries its messages. After its `Job`, only arrays and plain values cross."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.algos.cast import Casting, acting_policy, lay_table
from rollick.base.arrays import NamedArrays, State
from rollick.base.errors import RunError
from rollick.data.segment import SegmentShape
from rollick.data.spaces import Spaces
from rollick.envs.config import EnvConfig
from rollick.envs.env import Env, Resumed
from rollick.envs.env_context import identify_worker
from rollick.envs.gym_envs import GymnasiumEnvs
from rollick.envs.layer import Layer
from rollick.envs.make import Approve, Factory, make_env
from rollick.envs.multi_agent import MultiAgentEnvs
from rollick.placement import shares
from rollick.placement.measure import measure_speed
from rollick.policies.policy import Policy
from rollick.runs import trees

_DEEPEST_INFO = 16
_DROPPED = object()


class Job(NamedTuple):
    """What all the workers of a run are built from."""

    env: EnvConfig
    factory: Factory | None
    casting: Casting
    keep_infos: bool
    is_probe: bool = False
    """Whether it only measures the env, and so needs no policies."""


class EnvFacts(NamedTuple):
    """What the driver knows of envs that live elsewhere."""

    agent_spaces: tuple[Spaces, ...]
    count: int  # type: ignore[assignment]
    slots: int
    agents: tuple[str, ...]
    backend: str

    @property
    def spaces(self) -> Spaces:
        return self.agent_spaces[0]


class Worker:
    """Call `build`, `make_collector`, and then `start` or `load_state`, before the first `collect`."""

    def __init__(self, job: Job, approve: Approve, interrupted: Callable[[], bool]) -> None:
        self._job, self._approve, self._interrupted = job, approve, interrupted
        self._env: Env | None = None

    def build(self, index: int, counts: Sequence[int]) -> State:
        """Makes `counts[index]` envs, and the policies to act in them. Returns what the envs are."""
        job = self._job
        identify_worker(index + 1, len(counts))
        share = job.env.model_copy(update={"count": counts[index], "threads": job.env.threads or 1})
        env = self._env = make_env(share, job.factory, self._approve, with_state=job.casting.needs_state)
        if not job.is_probe:
            roles = job.casting.roles(env.agents, env.agent_spaces)

            def make(name: str) -> Policy:
                return acting_policy(roles[name], env.count * len(roles[name].agents), threads=1)

            self._table = lay_table(roles, env.agents, job.casting.pool, make, threads=1)
        spaces = [own.describe() for own in env.agent_spaces]
        return {"spaces": spaces, "count": env.count, "agents": env.agents, "backend": env.backend}

    def measure(self) -> State | None:
        """None for envs that step as a batch, whose time does not fall in proportion to a share."""
        assert self._env is not None
        core = self._env
        while isinstance(core, Layer):
            core = core.inner
        return measure_speed(self._env)._asdict() if isinstance(core, GymnasiumEnvs | MultiAgentEnvs) else None

    def make_collector(self, shapes: dict[str, Sequence[int]]) -> None:
        assert self._env is not None
        record = {name: SegmentShape(*shape) for name, shape in shapes.items()}
        self._collector = self._table.collector(self._env, record, keep_infos=self._job.keep_infos)

    def start(self, seeds: Sequence[int]) -> None:
        self._collector.reset(seeds)

    def collect(
        self, weights: dict[str, NamedArrays], stamps: dict[str, tuple[int, float]], chances: Sequence[float]
    ) -> tuple[dict[str, NamedArrays], list[State]] | None:
        """Groups of arrays, which hold until `move_on`, and the final infos. None if it was interrupted."""
        if chances:
            self._collector.seating.chances[:] = chances
        for name, policy in self._table.policies.items():
            policy.load_weights(weights[name])
            policy.version, policy.exploration = stamps[name]
        if not self._collector.fill(self._interrupted):
            return None
        collected = self._collector.view()
        return shares.as_arrays(collected), [_plain(info, _DEEPEST_INFO) for info in collected.finished.infos]

    def move_on(self) -> None:
        """The driver has taken the segment. Until then it belongs in a checkpoint, since others may be unfinished."""
        self._collector.move_on()

    def save_state(self) -> bytes:
        state = self._collector.state_dict()
        try:
            return trees.pack(state)
        except TypeError as error:  # its message says all
            raise RunError(str(error)) from None

    def load_state(self, packed: bytes, fresh_seeds: Sequence[int]) -> Resumed:
        return self._collector.load_state_dict(trees.unpack(packed), fresh_seeds)

    def close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            env.close()


def _plain(value: Any, depth: int) -> Any:
    """A copy with only arrays and plain values. An entry of a dict that is something else is left out."""
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _DROPPED if value.dtype.hasobject else value if isinstance(value, np.generic) else np.array(value)
    if depth and isinstance(value, dict):
        pairs = ((_plain(key, depth - 1), _plain(item, depth - 1)) for key, item in value.items())
        return {key: item for key, item in pairs if key is not _DROPPED and item is not _DROPPED}
    for kind in (list, tuple, set, frozenset) if depth else ():
        if isinstance(value, kind):
            items = [_plain(item, depth - 1) for item in value]
            return _DROPPED if any(item is _DROPPED for item in items) else kind(items)
    for base in (int, float, str):  # such as the members of an IntEnum
        if isinstance(value, base):
            return str.__str__(value) if base is str else base(value)
    return _DROPPED
