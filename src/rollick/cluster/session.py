"""This process's connection to Ray: to a cluster that is running, or to a private Ray that is started for it."""

import atexit
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from rollick.base.errors import InputError, RunError, require_extra
from rollick.base.machine import usable_cores
from rollick.cluster import addresses, settings
from rollick.cluster.ray_node import private_api
from rollick.cluster.supervisor import NodeSupervisor

_LAST_PRINTS_SECONDS = 0.25  # Ray looks for new output ten times a second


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
            _import_ray()
            if (report := supervisor.report(timeout)) is None:
                raise RunError(f"Ray did not start within {timeout:g} s. The machine may be overloaded.")
            address = str(report["address"])
        else:
            address = _probe(str(address), timeout)
        resources.enter_context(_joined(address, variables))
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
        _import_ray()
        if (report := supervisor.report(deadline - time.monotonic())) is None:
            raise InputError(f"No Ray cluster answered at {address} within {timeout:g} s. {remedy}")
    return str(report["address"])


def _import_ray() -> None:
    with _with_variables(settings.PRIVATE):
        import ray  # noqa: F401


@contextmanager
def _joined(address: str, variables: Mapping[str, str]) -> Iterator[None]:
    """Makes this process a driver, and keeps Ray from changing its environment, signal handlers and terminal.

    `variables` apply only while joining: Ray remembers the token, and the program's children do not get it.
    """
    import ray

    with ExitStack() as undo:
        with _with_variables({**settings.PRIVATE, **variables}), _keeping_signal_handlers():
            with private_api():
                _patch_ray(undo)
            undo.callback(_keeping_signal_handlers()(ray.shutdown))
            try:
                ray.init(address, logging_level=logging.ERROR)
            except (ConnectionError, RuntimeError) as error:
                raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
        yield
        time.sleep(_LAST_PRINTS_SECONDS)


def _patch_ray(undo: ExitStack) -> None:
    from ray._private import ray_constants, utils, worker

    def replace(module: Any, name: str, value: Any) -> None:
        undo.callback(setattr, module, name, getattr(module, name))
        setattr(module, name, value)

    replace(ray_constants, "ENABLE_RAY_CLUSTER", False)  # the program may have imported Ray without `PRIVATE`
    replace(ray_constants, "RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True)
    replace(utils, "set_sigterm_handler", lambda _: None)
    replace(worker, "print_to_stdstream", _print_output)
    _forget_token()
    undo.callback(_forget_token_at_next_start)


def _forget_token() -> None:
    from ray._raylet import AuthenticationTokenLoader, Config

    Config.initialize("")  # reads RAY_AUTH_MODE again
    AuthenticationTokenLoader.instance().reset_cache()


def _forget_token_at_next_start() -> None:
    """For a program that goes on to start its own Ray. Not at once: Ray aborts if a last thread finds no token."""
    from ray._private import worker

    ensure = worker.ensure_token_if_auth_enabled

    def forget_and_ensure(*arguments: Any, **named: Any) -> Any:
        worker.ensure_token_if_auth_enabled = ensure
        _forget_token()
        return ensure(*arguments, **named)

    worker.ensure_token_if_auth_enabled = forget_and_ensure


def _print_output(batch: Mapping[str, Any], *_: Any, **__: Any) -> None:
    """What actors print, as they print it. Ray's own messages are left out: failures also arrive as exceptions."""
    if batch.get("pid") not in ("raylet", "autoscaler", "gcs_server"):
        with suppress(OSError, ValueError):  # a closed stream must not end the thread
            for line in batch.get("lines", ()):
                print(line, file=sys.stderr if batch.get("is_err") else sys.stdout, flush=True)


@contextmanager
def _with_variables(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets environment variables for a while. It also undoes what Ray sets meanwhile, such as PYTHONBREAKPOINT."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update({name: value for name, value in before.items() if os.environ.get(name) != value})


@contextmanager
def _keeping_signal_handlers() -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            if handler is not None:
                with suppress(ValueError):  # only the main thread can set them
                    signal.signal(number, handler)
