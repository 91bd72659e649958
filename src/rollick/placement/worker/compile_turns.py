"""Lets workers take turns at Rollick's kernels, so that on a cold cache one compiles and the others load its work."""

import fcntl
from typing import Any

from numba.core import event

from rollick.kernels.compiler import cache_folder

_LOCK, _COMPILE = "numba:compiler_lock", "numba:compile"


class _Turns(event.Listener):  # type: ignore[misc]
    """Numba takes its own lock before it looks in the cache, and keeps it until the result is stored."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._depth = descriptor, 0

    def on_start(self, happened: Any) -> None:
        if happened.kind == _LOCK:
            self._depth += 1
            if self._depth == 1:
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        elif self._depth == 1 and not str(happened.data["dispatcher"].py_func.__module__).startswith("rollick."):
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)  # the env's own code, which may not be cached

    def on_end(self, happened: Any) -> None:
        if happened.kind == _LOCK:
            self._depth -= 1
            if self._depth == 0:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN)


def take_turns(descriptor: int) -> None:
    """`descriptor` is a file that all the workers have open."""
    if cache_folder():
        turns = _Turns(descriptor)
        event.register(_LOCK, turns)
        event.register(_COMPILE, turns)
