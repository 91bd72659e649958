"""The Learner role, and the Algorithm that builds one."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, Literal, NamedTuple

from rollick.base.arrays import Floats, NamedArrays, State
from rollick.base.config import Section
from rollick.base.group import ALONE, Group
from rollick.data.buffer import Buffer, RolloutBuffer
from rollick.data.datasets.source import Source
from rollick.data.segment import Segment, SegmentShape
from rollick.data.spaces import Spaces
from rollick.envs.env import Env
from rollick.networks.config import NetConfig
from rollick.networks.network import Hardware
from rollick.networks.updater import Metrics, Updater, fetch_metrics
from rollick.policies.policy import Policy


class AlgoConfig(Section):
    """The `algo` section. Each algorithm extends it with its own keys."""

    name: str

    def most_steps_of(self, key: str) -> int:
        """A limit on the length that the schedule under this key takes from the run's."""
        return sys.maxsize


class Update(NamedTuple):
    metrics: Metrics
    gradient_steps: int
    priorities: Floats | None = None
    """For each row of the batch, how wrong the learner was."""


class Learner(ABC):
    """Improves a policy from batches. It knows nothing of envs, workers or files."""

    policy: Policy
    segment_shape: SegmentShape
    updaters: Mapping[str, Updater] = MappingProxyType({})
    """Those that train its networks, the policy's first. They are described, checked and closed for it."""
    backend = "custom"
    needs_warm_up = False
    """Whether `warm_up` must get a segment before the first is collected for learning."""
    adjust_rate: Callable[[float], float] = staticmethod(float)
    """Turns the scheduled learning rate into the one to use. Self-play sets it, to lower the rate after a rollback."""

    @abstractmethod
    def update(self, batch: Any, steps: int) -> Update:
        """Learns from what its buffer gives. Schedules go by `steps`, the count before this iteration."""

    def read_metrics(self, updates: list[Update]) -> list[Update]:
        """Called once with an iteration's updates, whose metrics may still be tensors on a device."""
        updaters = _updaters_of(self)
        if all(updater.has_diverged is None for updater in updaters):
            return updates
        fetched = fetch_metrics([update.metrics for update in updates], updaters)
        return [update._replace(metrics=metrics) for update, metrics in zip(updates, fetched, strict=True)]

    def prepare(self, steps: int) -> None:  # noqa: B027 (most policies explore by their weights alone)
        """Called before each segment is collected."""

    def observe(self, segment: Segment) -> None:  # noqa: B027 (an on-policy learner sees each segment anyway)
        """Called once for each segment that goes to the buffer."""

    def warm_up(self, batch: Segment) -> None:
        """Fits normalisers to a first segment, which is not learned from."""
        self.needs_warm_up = False

    def start_from(self, weights: NamedArrays) -> None:
        """Takes over another run's policy, before the first update."""
        self.policy.load_weights(weights)

    def expect_another_task(self) -> None:  # noqa: B027 (only statistics can go stale)
        """Called after `start_from`, and after a resume on a changed env. Inputs may now be in other units."""

    @abstractmethod
    def state_dict(self) -> State:
        """All that a checkpoint must hold besides the policy's weights."""

    @abstractmethod
    def load_state_dict(self, state: State) -> None: ...

    def describe(self) -> dict[str, str]:
        """Lines for the start of a run, such as `network` and `backend`."""
        networks = list(dict.fromkeys(updater.network for updater in _updaters_of(self)))
        if not networks:
            return {"backend": self.backend}
        size = sum(math.prod(array.shape) for network in networks for array in network.arrays.values())
        phrases = filter(None, [networks[0].spec.description, f"{size:,} parameters"])
        return {"network": ", ".join(phrases), "backend": networks[0].describe_backend()}

    def chosen(self) -> dict[str, Any]:
        """What each `auto` became, by config key, for run.json."""
        updaters = _updaters_of(self)
        if not updaters:
            return {"net.backend": self.backend}
        network = updaters[0].network
        hardware = {"threads": network.device.threads, "device": network.device.name}
        return {"net.backend": network.backend, "net.precision": network.device.precision, **hardware}

    def close(self) -> None:
        """Ends any threads."""
        for updater in _updaters_of(self):
            updater.network.close()


def _updaters_of(learner: Learner) -> list[Updater]:
    """A user's learner may keep something else under that name, such as torch's optimizers."""
    kept = learner.updaters.values() if isinstance(learner.updaters, Mapping) else ()
    return [updater for updater in kept if isinstance(updater, Updater)]


@dataclass(frozen=True)
class Setup:
    """What a learner is built from."""

    algo: Any
    """An instance of the algorithm's `Config`."""
    net: NetConfig
    spaces: Spaces
    columns: int
    """How many agents play at once, and so how wide a segment is."""
    seed: int
    threads: int
    may_use_fewer_threads: bool = False
    """Whether `threads` is only what the machine offers, rather than what the user asked for."""
    device: str = "cpu"
    """The config's `device`, which may be "auto"."""
    frames: int = 1
    """How many are stacked in each observation."""
    open_data: Callable[[], Source] | None = None
    """Opens the config's `data`, if it has any."""
    on_device: bool = False
    """Whether a tensor env's `Rollout` takes the place of a Segment. Only Rollick's own algorithms are given one."""
    group: Group = ALONE
    """The learners that it pools gradients and statistics with. Only Rollick's own algorithms have others."""
    make_env: Callable[[], Env] | None = None
    """Builds one more copy of the config's env, which the caller closes. With workers, the trainer has no other."""

    def hardware(self, rows: int) -> Hardware:
        """For a network that works on this many rows at a time."""
        return Hardware(self.threads, self.device, rows, self.may_use_fewer_threads)


class Algorithm(ABC):
    """What `algo.name` names: a config section, a learner and a buffer."""

    Config: ClassVar[type[AlgoConfig]] = AlgoConfig
    fixed_keys: ClassVar[tuple[str, ...]] = ()
    """The keys of `Config` that cannot change when a run is resumed."""
    reads: ClassVar[Literal["nothing", "actions", "outcomes"]] = "nothing"
    """What it needs of the config's `data`: observations and actions, or also what followed them."""
    is_offline: ClassVar[bool] = False
    """Whether it learns from `data` alone. Nothing is then collected, and a step is a gradient step."""
    is_asynchronous: ClassVar[bool] = False
    """Whether workers go on collecting during updates. Its segments then come from older weights, in any order."""

    @abstractmethod
    def make_learner(self, setup: Setup) -> Learner: ...

    def make_policy(self, setup: Setup) -> Policy:
        """A policy that is only to act, with weights that are loaded afterwards."""
        return self.make_learner(setup).policy

    def make_buffer(self, setup: Setup) -> Buffer:
        return RolloutBuffer()

    def begin(self, setup: Setup, learner: Any, buffer: Any) -> None:  # noqa: B027 (most start from nothing)
        """Called at the start of a new run, after `init_from`; not on resume."""

    def resume(self, learner: Any, buffer: Any) -> None:  # noqa: B027 (most have all they need in their state)
        """Called on resume, once the learner and the buffer have loaded their states."""

    def memory_bytes(self, setup: Setup) -> dict[str, int]:
        """What the learner and the buffer will hold, by a phrase that names the keys that size it."""
        return {}
