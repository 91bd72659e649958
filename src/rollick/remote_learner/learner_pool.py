"""The learners that a server keeps, by run and policy, within its limits. It knows nothing of HTTP."""

import gc
import hashlib
import logging
import threading
from collections.abc import Sequence
from typing import NamedTuple

from rollick.base.errors import InputError
from rollick.remote_learner import messages, setup_checks
from rollick.remote_learner.errors import Refusal
from rollick.remote_learner.foreign import OWN_FORMAT
from rollick.remote_learner.messages import SetupReply, SetupRequest
from rollick.remote_learner.served_learner import ServedLearner

_WORTH_COLLECTING_BYTES = 10**7


class LearnerId(NamedTuple):
    run: str
    policy: str

    def __str__(self) -> str:
        return f"run {self.run}, policy {self.policy}"


class PoolSettings(NamedTuple):
    """The options of `rollick serve-learner` that bear on its learners."""

    memory_bytes: int
    learners: int
    threads: int = 1
    device: str = "cpu"
    allowed: Sequence[str] = ()
    allowed_variables: Sequence[str] = ()


class LearnerPool:
    """Any learner can be dropped at any time, since its run holds all that is needed to build it again."""

    def __init__(self, settings: PoolSettings) -> None:
        self._settings = settings
        self._learners: dict[LearnerId, ServedLearner] = {}
        """The least recently used is first."""
        # One request at a time: torch's threads and generator are global, and each learner may use every core.
        self._lock = threading.Lock()

    def open(self, learner_id: LearnerId, body: bytes) -> SetupReply:
        setup_hash = hashlib.sha256(body).digest()
        with self._lock:
            if learner_id not in self._learners or self._learners[learner_id].setup_hash != setup_hash:
                try:
                    self._build(learner_id, body, setup_hash)
                except InputError as error:
                    raise Refusal("unsupported", str(error)) from None
            description = self._touch(learner_id).learner.describe().get("backend", "")
            return SetupReply(optimizer_format=OWN_FORMAT, description=description)

    def _build(self, learner_id: LearnerId, body: bytes, setup_hash: bytes) -> None:
        settings = self._settings
        request, tensors = messages.unpack(SetupRequest, body)
        setup_checks.check_variables(request, settings.allowed_variables)
        algorithm, setup = setup_checks.build_setup(
            request, tensors, settings.allowed, settings.threads, settings.device
        )
        size_bytes = setup_checks.checked_size(algorithm, setup, settings.memory_bytes, data_bytes=2 * len(body))
        self._drop(learner_id, "is replaced")
        while (
            len(self._learners) >= settings.learners
            or size_bytes + sum(served.size_bytes for served in self._learners.values()) > settings.memory_bytes
        ):
            self._drop(next(iter(self._learners)), "makes room for another")
        self._learners[learner_id] = ServedLearner(algorithm, setup, setup_hash, size_bytes, settings.memory_bytes)
        logging.getLogger("rollick").info("%s starts, with %s", learner_id, setup.algo.name)

    def _touch(self, learner_id: LearnerId) -> ServedLearner:
        """Returns the learner, and makes it the most recently used."""
        if learner_id not in self._learners:
            raise Refusal("unknown_learner", f"the server has no learner for {learner_id}.")
        self._learners[learner_id] = self._learners.pop(learner_id)
        return self._learners[learner_id]

    def update(self, learner_id: LearnerId, body: bytes) -> bytes:
        with self._lock:
            return self._touch(learner_id).update(body)

    def release(self, learner_id: LearnerId) -> None:
        with self._lock:
            self._drop(learner_id, "has ended")

    def _drop(self, learner_id: LearnerId, why: str) -> None:
        if learner_id in self._learners:
            size_bytes = self._learners[learner_id].size_bytes
            self._learners.pop(learner_id).learner.close()
            if size_bytes > _WORTH_COLLECTING_BYTES:  # Its parts form reference cycles, and its memory is needed now.
                gc.collect()
            logging.getLogger("rollick").info("%s %s", learner_id, why)

    def close(self) -> None:
        """Waits for the update in progress, since its threads must not outlive the interpreter."""
        with self._lock:
            for learner_id in list(self._learners):
                self._drop(learner_id, "is dropped")
