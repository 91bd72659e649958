"""Code that is not yet in the cache waits here until some of it is needed, and is then compiled on several cores.

A file lock claims each piece. So the helper processes, a run's workers and other runs all share the work.
"""

import functools
import gc
import logging
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numba
from numba.core.compiler_lock import global_compiler_lock

from rollick.base.machine import cache_root, usable_cores

MAX_HELPERS = 5
_PIECES_A_HELPER = 5  # it takes as long to start as to compile a few
_HELPER = "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import {0}; {0}.help_out()"


class Piece(NamedTuple):
    name: str
    """Of its files in the cache."""
    finish: Callable[[], object]
    """Loads it, after compiling it if nobody else has."""
    request: Callable[[], object] | None
    """Puts it in the queue of another process. It can be pickled."""


waiting: dict[str, Piece] = {}


@functools.cache
def cache_folder() -> Path | None:
    """Where machine code is kept; None if that cannot be written, and then every start compiles."""
    folder = cache_root() / "kernels" / f"numba-{numba.__version__}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


@functools.cache
def announce() -> None:
    advice = "This happens once" if cache_folder() else "Set ROLLICK_CACHE_DIR to a writable folder to keep them"
    logging.getLogger("rollick").info("Compiling kernels for this processor. %s; it takes some seconds.", advice)


def compile_all() -> None:
    """Returns when nothing is waiting."""
    if not waiting:
        return
    with global_compiler_lock, _without_collecting_garbage(), _helpers():
        for blocking in (False, True):
            for piece in list(waiting.values()):
                _finish(piece, blocking=blocking)


def _finish(piece: Piece, *, blocking: bool) -> None:
    with _claim(piece.name, blocking=blocking) as is_ours:
        if is_ours:
            piece.finish()
            del waiting[piece.name]


@contextmanager
def _claim(name: str, *, blocking: bool) -> Iterator[bool]:
    """Gives False if another process has it. Without file locks, each process does all its own work."""
    import filelock  # a start that compiles nothing need not wait for it

    with ExitStack() as closing:
        is_ours = True
        try:
            if folder := cache_folder():
                closing.enter_context(filelock.FileLock(folder / f"{name}.lock", blocking=blocking))
        except filelock.Timeout:
            is_ours = False
        except (OSError, NotImplementedError):
            pass
        yield is_ours


@contextmanager
def _without_collecting_garbage() -> Iterator[None]:
    """Numba makes so many objects that collecting would take a tenth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _helpers() -> Iterator[None]:
    """Only one process at a time has any. What a helper fails to do is left for that process."""
    requests = [piece.request for piece in reversed(waiting.values()) if piece.request]
    count = min(usable_cores() - 1, len(requests) // _PIECES_A_HELPER, MAX_HELPERS) if cache_folder() else 0
    with ExitStack() as ending:
        if count > 0 and ending.enter_context(_claim("helpers", blocking=False)):
            with suppress(OSError):
                for _ in range(count):
                    helper = ending.enter_context(_start_helper(requests))
                    ending.callback(helper.kill)
        yield


def _start_helper(requests: list[Callable[[], object]]) -> "subprocess.Popen[bytes]":
    with tempfile.TemporaryFile() as file:
        pickle.dump(sys.path, file)
        pickle.dump(requests, file)
        file.seek(0)
        command = [sys.executable, "-P", "-c", _HELPER.format(__name__)]
        return subprocess.Popen(command, stdin=file, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def help_out() -> None:
    gc.disable()
    for request in pickle.load(sys.stdin.buffer):
        request()
        for piece in list(waiting.values()):
            _finish(piece, blocking=False)
        waiting.clear()
