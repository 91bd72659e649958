"""A lock around compiling Rollick's kernels, so that on a cold cache one worker compiles and the others load."""

import fcntl
from typing import Any

from numba.core.event import Listener, register

from rollick.kernels.compiler import cache_folder

_LOCK = "numba:compiler_lock"


class _FileLocker(Listener):  # type: ignore[misc]
    """Numba takes its own lock before it looks in the cache, and keeps it until the result is stored."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._depth = 0

    def on_start(self, event: Any) -> None:
        if event.kind == _LOCK:
            self._depth += 1
            if self._depth == 1:
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        elif self._depth == 1 and not str(event.data["dispatcher"].py_func.__module__).startswith("rollick."):
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)  # the env's own code, which may not be cached

    def on_end(self, event: Any) -> None:
        if event.kind == _LOCK:
            self._depth -= 1
            if self._depth == 0:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN)


def install(descriptor: int) -> None:
    """`descriptor` is a file that all the workers have open."""
    if cache_folder():
        locker = _FileLocker(descriptor)
        register(_LOCK, locker)
        register("numba:compile", locker)
