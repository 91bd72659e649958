"""Makes this process a Ray driver, and keeps Ray from changing its environment, signal handlers and terminal."""

import logging
import os
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from rollick.base.errors import InputError
from rollick.cluster.ray_node import private_api
from rollick.cluster.settings import PRIVATE

_LAST_PRINTS_SECONDS = 0.25  # Ray looks for new output ten times a second


def import_ray() -> None:
    with _with_variables(PRIVATE):
        import ray  # noqa: F401


@contextmanager
def joined(address: str, variables: Mapping[str, str]) -> Iterator[None]:
    """`variables` apply only while joining: Ray remembers the token, and the program's children do not get it."""
    import ray

    with ExitStack() as undo:
        with _with_variables({**PRIVATE, **variables}), _keeping_signal_handlers():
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
