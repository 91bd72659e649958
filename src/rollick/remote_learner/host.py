"""The learners that a server keeps, by run and policy, within its limits. It knows nothing of HTTP."""

import dataclasses
import gc
import hashlib
import logging
import threading
from collections.abc import Sequence
from typing import NamedTuple

from rollick.algos.learner import Algorithm, Setup
from rollick.base.errors import InputError
from rollick.data.segment import Segment
from rollick.remote_learner import admission, messages
from rollick.remote_learner.errors import Refusal
from rollick.remote_learner.foreign import OWN_FORMAT
from rollick.remote_learner.hosted import Hosted
from rollick.remote_learner.messages import SetupReply, SetupRequest

_WORTH_COLLECTING_BYTES = 10**7


class Name(NamedTuple):
    run: str
    policy: str

    def __str__(self) -> str:
        return f"run {self.run}, policy {self.policy}"


class Settings(NamedTuple):
    """The operator's."""

    memory_bytes: int
    learners: int
    threads: int = 1
    device: str = "cpu"
    allowed: Sequence[str] = ()
    allowed_variables: Sequence[str] = ()


class _Entry(NamedTuple):
    hosted: Hosted
    setup_hash: bytes
    size_bytes: int


class Host:
    """Any learner can be dropped at any time, since its run holds all that is needed to build it again."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._entries: dict[Name, _Entry] = {}
        """The least recently used is first."""
        # One request at a time: torch's threads and generator are global, and each learner may use every core.
        self._turn = threading.Lock()

    def open(self, name: Name, body: bytes) -> SetupReply:
        setup_hash = hashlib.sha256(body).digest()
        with self._turn:
            if name not in self._entries or self._entries[name].setup_hash != setup_hash:
                try:
                    self._build(name, body, setup_hash)
                except InputError as error:
                    raise Refusal("unsupported", str(error)) from None
            description = self._use(name).learner.describe().get("backend", "")
            return SetupReply(optimizer_format=OWN_FORMAT, description=description)

    def _build(self, name: Name, body: bytes, setup_hash: bytes) -> None:
        settings, (request, tensors) = self._settings, messages.unpack(SetupRequest, body)
        admission.check_variables(request, settings.allowed_variables)
        algorithm, setup = admission.admit(request, tensors, settings.allowed, settings.threads, settings.device)
        size_bytes = self._checked_size(algorithm, setup, data_bytes=2 * len(body))
        self._drop(name, "is replaced")
        while (
            len(self._entries) >= settings.learners
            or size_bytes + sum(entry.size_bytes for entry in self._entries.values()) > settings.memory_bytes
        ):
            self._drop(next(iter(self._entries)), "makes room for another")
        self._entries[name] = _Entry(Hosted(algorithm, setup), setup_hash, size_bytes)
        logging.getLogger("rollick").info("%s starts, with %s", name, setup.algo.name)

    def _checked_size(self, algorithm: Algorithm, setup: Setup, data_bytes: int = 0) -> int:
        needs, limit = admission.needed_bytes(algorithm, setup) | {"data": data_bytes}, self._settings.memory_bytes
        if (total := sum(needs.values())) > limit:
            raise Refusal(
                "unsupported",
                f"this learner needs about {total // 10**6:,} MB, and the server's --max-memory-mb is "
                f"{limit // 10**6:,}. The largest part is {max(needs, key=needs.__getitem__)}.",
            )
        return total

    def _use(self, name: Name) -> Hosted:
        if name not in self._entries:
            raise Refusal("unknown_learner", f"the server has no learner for {name}.")
        self._entries[name] = self._entries.pop(name)
        return self._entries[name].hosted

    def update(self, name: Name, body: bytes) -> bytes:
        with self._turn:
            hosted = self._use(name)
            work = hosted.read(body)
            # The setup's estimate holds for a segment that is no wider than it said.
            if isinstance(first := work.batches[0], Segment) and len(first.length) > hosted.setup.columns:
                self._checked_size(hosted.algorithm, dataclasses.replace(hosted.setup, columns=len(first.length)))
            return hosted.apply(work)

    def release(self, name: Name) -> None:
        with self._turn:
            self._drop(name, "has ended")

    def _drop(self, name: Name, why: str) -> None:
        if name in self._entries:
            size_bytes = self._entries[name].size_bytes
            self._entries.pop(name).hosted.learner.close()
            if size_bytes > _WORTH_COLLECTING_BYTES:  # its parts refer to each other, and its room is given away
                gc.collect()
            logging.getLogger("rollick").info("%s %s", name, why)

    def close(self) -> None:
        """Waits for the update in progress, since its threads must not outlive the interpreter."""
        with self._turn:
            for name in list(self._entries):
                self._drop(name, "is dropped")
