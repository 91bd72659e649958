"""Collectors in worker processes, each with a share of the envs. The trainer sees them as one."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rollick.base.arrays import State
from rollick.base.errors import InputError, warn
from rollick.base.seeds import env_seeds
from rollick.collect.collector import Collected
from rollick.data.segment import SegmentShape
from rollick.data.spaces import Spaces
from rollick.envs.env import Resumed
from rollick.placement import regroup, shares, shipping
from rollick.placement.measure import EnvSpeed
from rollick.placement.placement import Placement
from rollick.placement.pool import Pool
from rollick.placement.worker import EnvFacts, Job
from rollick.policies.policy import Policy
from rollick.runs import trees


class Outline(NamedTuple):
    """What the workers know after making one env each. The sizes are sums over them."""

    spaces: Spaces
    columns: int
    env_bytes: int
    process_bytes: int


class Processes(Placement):
    """It starts in steps, so that the driver can check the memory and build its learner meanwhile.

    They are `outline`, `proceed`, `envs` and `make_collectors`.
    """

    def __init__(self, job: Job, count: int) -> None:
        if os.name != "posix":
            raise shipping.Unshippable("Worker processes need Linux or macOS (on Windows, WSL). Set workers.count=0.")
        self._job, self._counts = job, shares.divide(job.env.count, count)
        self._parcel = shipping.pack(job)
        self._pool = Pool(count)
        self._shapes: dict[str, SegmentShape] = {}
        self._taken = self._has_warned_of_weights = False

    def outline(self) -> Outline:
        found = self._pool.call("begin", [(self._parcel, index, self._counts) for index in range(len(self._counts))])
        sizes = (sum(own[name] for own in found) for name in Outline._fields[1:])
        return Outline(self._common_spaces(found), *sizes)

    def proceed(self) -> None:
        """Lets the workers make the rest of their envs, and their policies."""
        self._pool.request("proceed")

    def envs(self) -> EnvFacts:
        found = self._pool.gather()
        self._counts, agents = [own["count"] for own in found], found[0]["agents"]
        if any(own["agents"] != agents for own in found):
            raise InputError(f"{self._job.env.id} has different agents in different workers.")
        spans = shares.spans(self._counts)
        self._pool.call("number_envs_from", [(span.start,) for span in spans])
        for index, span in enumerate(spans):
            envs = f"env {span.start}" if span.stop - span.start == 1 else f"envs {span.start} to {span.stop - 1}"
            self._pool.names[index] = f"Worker {index} ({envs})"
        total = sum(self._counts)
        spaces = tuple(
            self._common_spaces([{"spaces": own["spaces"][at]} for own in found]) for at in range(len(agents))
        )
        return EnvFacts(spaces, total, total * len(agents), agents, found[0]["backend"])

    def _common_spaces(self, found: Sequence[State]) -> Spaces:
        first, *others = (Spaces.from_description(own["spaces"]) for own in found)
        if not all(map(first.fits, others)):
            raise InputError(f"{self._job.env.id} returned envs with different spaces; every copy must have the same.")
        return first

    def measure(self) -> EnvSpeed | None:
        """The first worker's `measure`. Its envs are then of no use for a seeded run."""
        speed = self._pool.call("measure")[0]
        return EnvSpeed(**speed) if speed else None

    def make_collectors(self, shapes: Mapping[str, SegmentShape]) -> None:
        self._shapes = dict(shapes)
        plain = {name: dataclasses.astuple(shape) for name, shape in shapes.items()}
        self._pool.call("make_collector", [(plain,)] * len(self._counts))

    def _request(self, name: str, arguments: Sequence[tuple[Any, ...]] | None = None) -> None:
        self._pool.request(name, arguments, taken=self._taken)
        self._taken = False

    def _seeds(self, seed: int) -> list[list[int]]:
        seeds = env_seeds(seed, sum(self._counts), "training")
        return [seeds[span] for span in shares.spans(self._counts)]

    def start(self, seed: int) -> None:
        self._request("start", [(seeds,) for seeds in self._seeds(seed)])
        self._pool.gather()

    def submit(self, policies: Mapping[str, Policy], chances: Sequence[float] = ()) -> None:
        # Always sent, since a normaliser's warm-up changes the weights and not their version.
        weights = {name: policy.weights() for name, policy in policies.items()}
        for name, policy in policies.items():
            if policy.version and not weights[name] and not self._has_warned_of_weights:
                self._has_warned_of_weights = True
                warn(f"{type(policy).__name__}.weights() is empty, so what it learns does not reach the workers.")
        stamps = {name: (policy.version, policy.exploration) for name, policy in policies.items()}
        self._request("collect", [(self._pool.weights.write(weights), stamps, chances)] * len(self._counts))

    def wait(self, interrupted: Callable[[], bool]) -> list[Collected]:
        replies = self._pool.gather(interrupted)
        if None in replies:  # those that did finish keep their segments too
            return []
        self._taken = True
        parts = [self._pool.results(index).read(layout) for index, (layout, _) in enumerate(replies)]
        return [shares.join(parts, [infos for _, infos in replies], self._counts, self._shapes)]

    def state_dict(self) -> State:
        self._request("save_state")
        return {"collectors": [trees.unpack(packed) for packed in self._pool.gather()]}

    def load_state_dict(self, state: State, fresh_seed: int) -> Resumed:
        outcomes: list[Resumed] = []
        if states := regroup.for_counts(state["collectors"], self._counts):
            self._request("load_state", list(zip(map(trees.pack, states), self._seeds(fresh_seed), strict=True)))
            outcomes = self._pool.gather()
        if outcomes and "fresh" not in outcomes:
            return "replayed" if "replayed" in outcomes else "exact"
        if set(outcomes) != {"fresh"}:  # all or none, as inline
            self.start(fresh_seed)
        return "fresh"

    def close(self) -> None:
        self._pool.close()
