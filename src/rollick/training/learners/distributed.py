"""A Group on torch.distributed: Gloo carries what is on the host, and NCCL the tensors on GPUs.

It leaves torch's default process group to the user. A learner that leaves says why in the store.
"""

import itertools
import json
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import State
from rollick.base.device import DeviceArray, is_tensor
from rollick.base.errors import Diverged, InputError, LearnerLost
from rollick.base.group import Group
from rollick.base.loopback import is_loopback
from rollick.networks.torch.setup import torch
from rollick.placement.ipc.forwarding import describe_error
from rollick.runs import trees

dist: Any = torch.distributed  # its annotations lack the stores and the backends
POLL_SECONDS = 0.1
_REPORT_SECONDS = 2.0
_SILENCE = timedelta(seconds=60)  # a process that dies closes its connections, but a machine may only fall silent
_FOREVER = timedelta(days=20)  # an evaluation, or a slow env, may keep the others waiting for any time


class Member(NamedTuple):
    """A learner's place in its group."""

    rank: int
    size: int
    local_rank: int
    local_size: int
    address: str | None
    """The one to listen on. With None, torch chooses."""


class DistributedGroup(Group):
    def __init__(self, store: Any, member: Member, has_lost_one: Callable[[], bool] = bool) -> None:
        """`has_lost_one` says whether a process is known to have ended. Nothing is sent before `connect`."""
        self.member = member
        self.rank, self.size, self.local_size = member.rank, member.size, member.local_size
        self._store = store
        self._has_lost_one = has_lost_one
        self._others = [rank for rank in range(self.size) if rank != self.rank]
        self._backends: dict[str, Any] = {}
        self.has_unread_sums = False
        """Whether a GPU may still be summing. The leader clears it between iterations, whose metrics it has read."""
        self._is_closing = threading.Event()
        self._has_ended = threading.Event()
        self._watcher = threading.Thread(target=self._keep_watch, name="rollick-learners", daemon=True)
        if member.local_rank < torch.cuda.device_count():
            torch.cuda.set_device(member.local_rank)

    def connect(self, device: str) -> None:
        """Waits for the others, however long their envs take to build. `device` is this learner's."""
        self._store.set(f"ready/{self.rank}", "1")
        with self._explaining_loss():
            while not self._store.check([f"ready/{rank}" for rank in self._others]):
                if self._has_lost_one() or self._reports():
                    raise ConnectionError
                time.sleep(POLL_SECONDS)
            patience = _FOREVER if self.local_size == self.size else _SILENCE  # Ctrl-Z must not end a run
            self._backends["heartbeat"] = self._gloo("heartbeat", patience)
            self._backends["data"] = self._gloo("data", _FOREVER)
        self._watcher.start()
        if all(self.counts(device != "cpu")):  # NCCL's first call cannot be aborted, so it comes while all are here
            self.sum_in_place(torch.zeros(1, device=device))

    def _gloo(self, name: str, timeout: timedelta) -> Any:
        store, gloo = dist.PrefixStore(name, self._store), dist.ProcessGroupGloo
        if self.member.address is None:
            return gloo(store, self.rank, self.size, timeout)
        options = gloo._Options()
        options._devices = [gloo.create_device(hostname=self.member.address)]
        options._timeout = timeout
        return gloo(store, self.rank, self.size, options)

    def _nccl(self) -> Any:
        if "nccl" not in self._backends:
            if is_loopback(self.member.address or ""):
                os.environ["NCCL_SOCKET_IFNAME"] = "lo"
            os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0")  # or torch would end the leader unclosed
            store = dist.PrefixStore("nccl", self._store)
            self._backends["nccl"] = dist.ProcessGroupNCCL(store, self.rank, self.size)
        return self._backends["nccl"]

    def _keep_watch(self) -> None:
        """Until any learner leaves or is lost. NCCL would not notice that, and its GPU would wait for ever."""
        leaving = torch.zeros(1)
        with suppress(RuntimeError):
            while not leaving.item():
                leaving.fill_(self._is_closing.wait(0 if self.rank else 5 * POLL_SECONDS))
                self._backends["heartbeat"].allreduce([leaving]).wait()
        self._has_ended.set()
        if nccl := self._backends.get("nccl"):
            nccl.abort()

    def _wait(self, work: Any) -> None:
        """In short turns, since Python handles no signal meanwhile."""
        while not work.is_completed():
            with suppress(RuntimeError):  # the turn is over, or the last line raises it again
                work.wait(timedelta(seconds=POLL_SECONDS))
            if not work.is_completed() and (self._has_ended.is_set() or self._has_lost_one()):
                raise ConnectionError
        work.wait()

    def sum_in_place(self, array: DeviceArray) -> None:
        tensor = array if is_tensor(array) else torch.from_numpy(array)
        with self._explaining_loss():
            if tensor.is_cuda:
                if self._has_ended.is_set():
                    raise ConnectionError
                self.has_unread_sums = True
                self._nccl().allreduce([tensor]).wait()  # it is the GPU's stream that waits
            else:
                self._wait(self._backends["data"].allreduce([tensor]))

    def counts(self, count: int) -> list[int]:
        counts = np.zeros(self.size, np.int64)
        counts[self.rank] = count
        self.sum_in_place(counts)
        return [int(count) for count in counts]

    def gather(self, state: State) -> list[State]:
        received = self._exchange([trees.pack(state)] * self.size)
        return [trees.unpack(message) for message in received]

    def exchange(self, messages: Mapping[int, State]) -> dict[int, State]:
        """Sends each to the learner of that rank, and returns those for this one by sender. All must call it."""
        packed = [trees.pack(messages[rank]) if rank in messages else b"" for rank in range(self.size)]
        return {rank: trees.unpack(message) for rank, message in enumerate(self._exchange(packed)) if message}

    def _exchange(self, messages: list[bytes]) -> list[bytes]:
        def all_to_all(received: Any, sent: Any, *splits: list[int]) -> None:
            with self._explaining_loss():
                tensors = map(torch.from_numpy, (received, sent))
                self._wait(self._backends["data"].alltoall_base(*tensors, *splits))

        sent_sizes = np.array([len(message) for message in messages])
        sizes = np.zeros_like(sent_sizes)
        all_to_all(sizes, sent_sizes, [], [])
        data = np.empty(sizes.sum(), np.uint8)
        all_to_all(data, np.frombuffer(bytearray().join(messages), np.uint8), sizes.tolist(), sent_sizes.tolist())
        return [data[start:stop].tobytes() for start, stop in itertools.pairwise([0, *sizes.cumsum()])]

    @contextmanager
    def _explaining_loss(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ConnectionError) as error:
            self._has_ended.set()
            if self.rank:
                raise LearnerLost("Another learner has left.") from None
            raise self.cause_of(error) from None

    def cause_of(self, error: Exception) -> Exception:
        """For the leader. On a device, one learner's bad value makes all diverge, so that is the last resort."""
        reports = self._await_reports()
        is_whole = not self.has_unread_sums
        failures = [(rank, report) for rank, report in reports.items() if report and not report["has_diverged"]]
        if failures:
            rank, report = failures[0]
            text = f"Learner {rank} failed: {report['text']}"
            if report["kind"] == InputError.__name__:
                return InputError(text)
            return LearnerLost(text, are_weights_whole=is_whole or isinstance(error, Diverged))
        silent = [str(rank) for rank in self._others if rank not in reports]
        if silent and self._has_ended.is_set():
            text = f"Learner {' and '.join(silent)} was lost: it was killed, or its machine no longer answers."
            return LearnerLost(text, are_weights_whole=is_whole)
        if isinstance(error, Diverged):
            return error
        if diverged := next(filter(None, reports.values()), None):
            return Diverged(diverged["text"])
        return LearnerLost(f"The learners cannot reach each other. {error}", are_weights_whole=is_whole)

    def _reports(self) -> dict[int, State]:
        """Of those that have left, each one's error, which may be empty."""
        with suppress(RuntimeError):  # the store may have gone with a node
            left = [rank for rank in self._others if self._store.check([f"left/{rank}"])]
            return {rank: json.loads(self._store.get(f"left/{rank}")) for rank in left}
        return {}

    def _await_reports(self) -> dict[int, State]:
        deadline = time.monotonic() + _REPORT_SECONDS
        while len(reports := self._reports()) < len(self._others) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return reports

    def leave(self, error: BaseException | None = None) -> None:
        """Whatever the others are waiting for then fails."""
        report = describe_error(error, 0) | {"has_diverged": isinstance(error, Diverged)} if error else {}
        with suppress(RuntimeError):
            self._store.set(f"left/{self.rank}", json.dumps(report))
        self._is_closing.set()
        # A backend that is dropped waits for its unfinished work, which a silent machine never finishes.
        dropping = threading.Thread(target=self._drop_backends, daemon=True)
        dropping.start()
        dropping.join(_REPORT_SECONDS)

    def dismiss(self) -> list[int]:
        """The leader leaves. Returns the followers that have answered, and so are closing their envs."""
        was_connected = bool(self._backends)
        self.leave()
        return [*(self._await_reports() if was_connected else self._reports())]

    def _drop_backends(self) -> None:
        if self._watcher.is_alive():
            self._watcher.join()
        self._backends.clear()
