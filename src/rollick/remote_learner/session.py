"""One policy's session with a server: it sets the learner up, and retries each request until it is answered."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from rollick.base.arrays import NamedArrays
from rollick.base.errors import Diverged, InputError, RunError
from rollick.data.datasets.source import Source
from rollick.remote_learner import batches, messages
from rollick.remote_learner.config import TOKEN_VARIABLE, LearnerConfig
from rollick.remote_learner.connection import POLL_SECONDS, Connection, Unreachable
from rollick.remote_learner.errors import Malformed, Refusal, ServerFailure
from rollick.remote_learner.messages import PROTOCOL, ROOT, About, SetupReply, SetupRequest

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
_LEAST_GRACE_SECONDS = 3.0
_RELEASE_SECONDS = 1.0
_MOST_RESENDS = 3
"""Retries without a pause, when the server lacks the learner or the state. After a restart it lacks both."""
_TIMES = ("time/server", "time/transfer", "time/retry")
_COUNTS = ("remote/requests", "remote/retries", "remote/sent_bytes", "remote/received_bytes")

_log = logging.getLogger("rollick")
Result = TypeVar("Result")


class Session:
    def __init__(self, config: LearnerConfig, run: str, policy: str, setup: SetupRequest, data: Source | None) -> None:
        self._config = config
        self._path = f"{ROOT}/runs/{run}/policies/{policy}"
        self._connection = Connection(config)
        self._is_set_up = self._is_reachable = False
        self._longest_seconds = 0.0
        self.interrupted: Callable[[], bool] = lambda: False
        self.server_hash: str | None = None
        """The hash of the state that the server is thought to hold."""
        self.reset_metrics()
        try:
            self._with_retries(self._fetch_about)
            self._setup = self._pack_setup(setup, data)
            self._with_retries(self._set_up)
        except BaseException as error:
            self._connection.close()
            raise InputError(str(error)) if isinstance(error, RunError) else error from None

    def reset_metrics(self) -> None:
        self.metrics: dict[str, float] = dict.fromkeys(_TIMES, 0.0) | dict.fromkeys(_COUNTS, 0)

    def _fetch_about(self) -> None:
        self.about = About.parse(self._request("GET", ROOT, None))
        if self.about.protocol != PROTOCOL:
            raise Refusal("protocol", f"it has protocol {self.about.protocol}, and this Rollick has {PROTOCOL}.")

    def _pack_setup(self, setup: SetupRequest, data: Source | None) -> bytes:
        """A server opens no files, so recorded data that the learner itself reads is sent with the setup."""
        if not data:
            return messages.pack(setup, {})
        tensors: NamedArrays = {}
        size_bytes = count = 0
        for count, arrays in enumerate(map(batches.flatten, data.chunks()), 1):
            tensors |= batches.prefixed(f"data/{count - 1}", arrays)
            size_bytes += sum(array.nbytes for array in arrays.values())
            if size_bytes > self.about.max_body_bytes:
                raise InputError(
                    f"The learner needs all of `data`, which is more than the {self.about.max_body_bytes:,} bytes that "
                    f"the server at {self._config.url} takes. Raise its --max-body-mb, or use less data."
                )
        sizes = {"data_chunks": count, "data_memory_bytes": min(data.memory_bytes, 2**62)}
        return messages.pack(setup.model_copy(update=sizes), tensors)

    def _set_up(self) -> None:
        self.learner = SetupReply.parse(self._request("PUT", self._path, self._setup))
        self._is_set_up = True
        self.server_hash = None

    def update(self, write: Callable[[], bytes], read: Callable[[bytes], Result]) -> Result:
        """`write` is called for each attempt, since what it must send depends on what the server has."""

        def attempt() -> Result:
            if not self._is_set_up:
                self._fetch_about()
                self._set_up()
            return read(self._request("POST", f"{self._path}/updates", write()))

        return self._with_retries(attempt)

    def _request(self, method: str, path: str, body: bytes | None) -> bytes:
        if body is not None and len(body) > (limit := self.about.max_body_bytes):
            raise Refusal("too_large", f"the body has {len(body):,} bytes, and its --max-body-mb allows {limit:,}.")
        self.metrics["remote/requests"] += 1
        self.metrics["remote/sent_bytes"] += len(body or b"")
        started = time.perf_counter()
        content = self._connection.request(method, path, body, self._gives_up)
        seconds = time.perf_counter() - started
        self._longest_seconds = max(self._longest_seconds, seconds)
        self.metrics["time/transfer"] += seconds  # The server's own time is subtracted when this is reported.
        self.metrics["remote/received_bytes"] += len(content)
        return content

    def _gives_up(self, waited: float) -> bool:
        """After a signal, a server that works as usual may finish the iteration, so that the run resumes exactly."""
        return self.interrupted() and waited > max(_LEAST_GRACE_SECONDS, 2 * self._longest_seconds)

    def _with_retries(self, attempt: Callable[[], Result]) -> Result:
        failed_at = None
        pause = _FIRST_PAUSE_SECONDS
        resends = 0
        while True:
            started = time.monotonic()
            self._is_reachable = False
            try:
                result = attempt()
                break
            except Unreachable as error:
                reason = str(error)
            except Refusal as refusal:
                self._is_reachable = True
                if refusal.code not in ("unknown_learner", "state_mismatch"):
                    raise self._failure(refusal) from None
                if refusal.code == "unknown_learner":
                    self._is_set_up = False
                self.server_hash = None
                resends += 1
                if resends <= _MOST_RESENDS:
                    continue
                reason = str(refusal)
            if failed_at is None and not self.interrupted():
                _log.info("learner  %s does not answer (%s); trying again", self._config.url, reason)
            failed_at = failed_at or time.monotonic()
            self._pause(pause, failed_at, reason)
            self.metrics["remote/retries"] += 1
            self.metrics["time/retry"] += time.monotonic() - started
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            resends = 0
        self._is_reachable = True
        if failed_at is not None:
            _log.info("learner  %s answers again", self._config.url)
        return result

    def _pause(self, seconds: float, failed_at: float, reason: str) -> None:
        url, patience = self._config.url, self._config.retry_seconds
        left = (math.inf if patience is None else patience) - (time.monotonic() - failed_at)
        until = time.monotonic() + min(seconds, left)
        while not self.interrupted() and (remaining := until - time.monotonic()) > 0:
            time.sleep(min(remaining, POLL_SECONDS))
        if self.interrupted():
            raise ServerFailure(f"Interrupted while the learner server at {url} did not answer ({reason}).")
        if left <= 0:
            raise ServerFailure(
                f"The learner server at {url} has not answered for learner.retry_seconds, {patience:g} ({reason}). "
                "Start it with `rollick serve-learner`, or set learner.url to another, or to null to learn here."
            )

    def _failure(self, refusal: Refusal) -> RunError:
        server = f"The learner server at {self._config.url}"
        if isinstance(refusal, Malformed):  # The client found this, since an error reply is a plain Refusal.
            return ServerFailure(f"{server} sent a reply that breaks the protocol: {refusal}")
        if refusal.code == "diverged":
            return Diverged(str(refusal))
        if refusal.code == "unauthorized":
            return ServerFailure(f"{server} refuses the token. Set {TOKEN_VARIABLE} to the one that it was given.")
        if refusal.code == "not_found" and (self._config.url or "").rstrip("/").endswith(ROOT):
            return ServerFailure(f"{server} has no such path. Leave {ROOT} out of learner.url, since Rollick adds it.")
        return ServerFailure(f"{server} cannot be used: {refusal}")

    def close(self) -> None:
        """If the server misses this request, it drops the learner once it needs the memory."""
        if self._is_set_up and self._is_reachable:
            self._is_set_up = False
            with suppress(Unreachable, Refusal):
                self._connection.request("DELETE", self._path, None, lambda waited: waited > _RELEASE_SECONDS)
        self._connection.close()
