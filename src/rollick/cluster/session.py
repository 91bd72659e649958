"""This process's connection to Ray: to a cluster that is running, or to a private Ray that is started for it."""

import atexit
import os
import sys
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from rollick.base.errors import InputError, RunError, require_extra
from rollick.base.machine import usable_cores
from rollick.cluster import addresses, driver, settings
from rollick.cluster.node_supervisor import NodeSupervisor


@dataclass
class _Connection:
    address: str
    is_local: bool
    resources: ExitStack = field(default_factory=ExitStack)
    sessions: int = 0
    owner: int = field(default_factory=os.getpid)


_lock = threading.RLock()
_current: _Connection | None = None


class Session(ExitStack):
    """One use of the connection, which ends with the last. `is_local` says that Rollick started this Ray, here."""

    def __init__(self, connection: _Connection) -> None:
        super().__init__()
        self.address, self.is_local = connection.address, connection.is_local
        connection.sessions += 1
        self.callback(_release, connection)


def _release(connection: _Connection) -> None:
    with _lock:
        connection.sessions -= 1
        if connection.sessions == 0 and connection is _current:
            _disconnect()


def connect(address: str | None, timeout: float) -> Session:
    """Joins the cluster at `address`, which is host:port or auto, within `timeout` seconds.

    With None it uses the Ray that the program has initialised, else the one at RAY_ADDRESS, else a new one.
    """
    global _current
    require_extra("ray", "ray", "workers.backend=ray")
    with _lock:
        # Ray is not imported yet if it can be helped: a new node starts while that happens.
        ray = sys.modules.get("ray")
        if ray is None or not ray.is_initialized():
            _disconnect()  # the program may have shut down the Ray that Rollick started
            _current = _open(address, timeout)
            # After Ray's own exit handler is registered, so that this one runs first.
            atexit.unregister(_disconnect)
            atexit.register(_disconnect)
            return Session(_current)
        connection = _current or _Connection(ray.get_runtime_context().gcs_address, is_local=False)
        if address not in (None, "auto") and not addresses.are_same(str(address), connection.address):
            raise InputError(
                f"This process is already connected to the Ray at {connection.address}, so it cannot join {address}. "
                "Give no address, or first end the runs that use that Ray and call ray.shutdown()."
            )
        return Session(connection)


def _disconnect() -> None:
    global _current
    connection = _current
    _current = None
    if connection is not None and connection.owner == os.getpid():
        connection.resources.close()


def _open(address: str | None, timeout: float) -> _Connection:
    if address in (None, "auto"):
        address = os.environ.get("RAY_ADDRESS") or address
    with ExitStack() as resources:
        variables = {}
        if is_local := address in (None, "local"):  # Ray's own word for a new one
            variables = settings.with_token(settings.new_token())
            supervisor = resources.enter_context(closing(NodeSupervisor("local", variables, cores=usable_cores())))
            driver.import_ray()
            if (report := supervisor.report(timeout)) is None:
                raise RunError(f"Ray did not start within {timeout:g} s. The machine may be overloaded.")
            address = str(report["address"])
        else:
            address = _probe(str(address), timeout)
        resources.enter_context(driver.joined(address, variables))
        return _Connection(address, is_local, resources.pop_all())


def _probe(address: str, timeout: float) -> str:
    """Checks that the cluster accepts this machine and its token, and returns its host:port."""
    deadline = time.monotonic() + timeout
    remedy = "Check the address, and that the cluster's head is running."
    if address != "auto":
        host, port = addresses.split(address)
        while problem := addresses.try_connecting(host, port, max(deadline - time.monotonic(), 0.1)):
            if time.monotonic() + 0.25 >= deadline:
                raise InputError(f"Cannot reach a Ray cluster at {address}: {problem.strerror or problem}. {remedy}")
            time.sleep(0.25)
    with closing(NodeSupervisor("probe", settings.PRIVATE, address=address)) as supervisor:
        driver.import_ray()
        if (report := supervisor.report(deadline - time.monotonic())) is None:
            raise InputError(f"No Ray cluster answered at {address} within {timeout:g} s. {remedy}")
    return str(report["address"])
