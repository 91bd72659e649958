"""The first learner's side: it gives the followers their commands, and takes their state to and from checkpoints."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rollick.base.errors import Diverged, InputError, count_of, warn
from rollick.envs.calls import EnvCall
from rollick.envs.env import Resumed
from rollick.runs import trees
from rollick.runs.checkpoint import Checkpoint
from rollick.training.learners.distributed import DistributedGroup
from rollick.training.learners.follower import check_gpu, checksum_of, hardware_of
from rollick.training.parts import Parts

_BEST_FIRST: tuple[Resumed, ...] = ("exact", "replayed", "fresh")


def _file_of(rank: int, piece: str = "state") -> str:
    return f"learner{rank}.{piece}.safetensors"


class Followers:
    def __init__(self, group: DistributedGroup, parts: Parts) -> None:
        if len(parts.learners.trainers) > 1:
            raise InputError(
                f"learners.count above 1 trains one policy, but this env's agents need "
                f"{', '.join(parts.learners.trainers)}. Set learners.count=1."
            )
        self.group, self._parts = group, parts
        self._ranks = range(1, group.size)
        check_gpu(parts, group)
        group.connect(parts.learner.chosen()["device"])

    def _tell_all(self, command: str, **arguments: Any) -> None:
        self.group.exchange({rank: {"command": command, **arguments} for rank in self._ranks})

    def reconfigure(self) -> None:
        """Gives them the `algo` and the `net` that the leader now has."""
        self._tell_all("reconfigure", settings=self._parts.config.model_dump())

    def start(self) -> None:
        """At the start of a new run, once the leader has its first weights."""
        self._copy_learner()
        self._tell_all("start")

    def iterate(self, steps: int) -> None:
        """They collect, and then learn in step with the leader."""
        self.group.has_unread_sums = False
        self._tell_all("iterate", steps=steps)

    def call_envs(self, call: EnvCall) -> list[list[bytes]]:
        """By follower."""
        self._tell_all("call_envs", **call._asdict() | {"arguments": call.arguments.packed})
        replies = self.group.exchange({})
        return [replies[rank]["results"] for rank in self._ranks]

    @contextmanager
    def explaining_divergence(self) -> Iterator[None]:
        try:
            yield
        except Diverged as error:
            raise self.group.cause_of(error) from None

    def _copy_learner(self) -> None:
        learner = self._parts.learner
        policy = {"weights": learner.policy.weights(), "version": learner.policy.version}
        self._tell_all("load_learner", hardware=hardware_of(self._parts), **policy, state=learner.state_dict())

    def pack(self) -> tuple[dict[str, bytes], dict[str, Callable[[], bytes]]]:
        """Their files of a checkpoint, and the pieces of their replay buffers, which are fetched only if new."""
        self._tell_all("pack")
        replies = self.group.exchange({})
        if {reply["checksum"] for reply in replies.values()} != {checksum_of(self._parts.learner.policy)}:
            warn(
                "The learners' weights had come to differ, so all go on with the first one's. The cause may be a "
                "callback that changes weights, or machines whose processors round differently."
            )
            self._copy_learner()
        contents = {_file_of(rank): trees.pack(reply["state"]) for rank, reply in replies.items()}
        names = [(rank, name) for rank, reply in replies.items() for name in reply["state"]["pieces"]]
        return contents, {_file_of(*name): functools.partial(self._fetch_piece, *name) for name in names}

    def _fetch_piece(self, rank: int, name: str) -> bytes:
        self.group.exchange({rank: {"command": "send_piece", "name": name}})
        return bytes(self.group.exchange({})[rank]["piece"])

    def unpack(self, saved: Checkpoint, resumed: Resumed, *, same_env: bool) -> tuple[Resumed, list[str]]:
        """After the leader's own. Returns how the envs came back at worst, and the pieces that went to their owners."""
        self._copy_learner()
        leaders = self._parts.loaded_pieces
        loaded, envs = [], {}
        for rank in self._ranks:
            with saved.interpreting():
                own = trees.unpack(saved.contents[_file_of(rank)]) if _file_of(rank) in saved.contents else {}
            pieces = [_file_of(rank, name) for name in own.get("pieces", ())]
            if damaged := [saved.damaged_pieces[name] for name in pieces if name in saved.damaged_pieces]:
                warn(f"{damaged[0]} Learner {rank} gets a copy of the first learner's replay buffer.")
            if pieces and leaders and not damaged:
                buffer = own["buffer"]
                loaded += pieces
            else:  # an empty one would give its share of each gradient from a few steps
                buffer = self._parts.policy_trainer.buffer.state_dict()
                buffer.pop("streams", None)
                pieces = leaders
            message = {"streams": own.get("streams"), "state": buffer, "pieces": len(pieces)}
            self.group.exchange({rank: {"command": "load_buffer", **message}})
            for name in pieces:
                self.group.exchange({rank: {"piece": saved.read_piece(name)}})
            packed = own.get("envs") if same_env and not saved.damaged_pieces else None
            envs[rank] = {"command": "resume_envs", "packed": packed, "steps": saved.manifest["steps"]}
            envs[rank]["calls"] = self._parts.call_log.state_dict()
        self.group.exchange(envs)
        outcomes = [state["resumed"] for state in self.group.gather({"resumed": resumed})]
        return max(outcomes, key=_BEST_FIRST.index), loaded

    def describe(self) -> str:
        size, here = self.group.size, self.group.local_size
        where = "on this machine" if here == size else f"of which {here} on this machine"
        carrier = "NCCL" if hardware_of(self._parts).endswith("cuda") else "Gloo"
        return f"{size}, {where}, over {carrier}, with {count_of(self._parts.env.count, 'env')} each"
