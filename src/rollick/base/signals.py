"""Handles signals for a while, in such a way that a forked child does not inherit the handlers."""

import atexit
import functools
import os
import signal
import socket
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

STOP_SIGNALS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))

_open: list["Handler"] = []
"""The handlers that are in use. The innermost is the last."""
_before_fork = threading.local()


class Handler:
    """Calls `receive` for these signals until it is closed. Only the main thread can make one."""

    def __init__(self, numbers: Iterable[int], receive: Callable[[int], None]) -> None:
        self.numbers = tuple(numbers)
        self.receive = receive
        _open.append(self)
        _clear_arrivals()
        self._previous = {number: signal.signal(number, _dispatch) for number in self.numbers}
        self._previous_wakeup = signal.set_wakeup_fd(_arrivals()[1].fileno(), warn_on_full_buffer=False)

    def close(self) -> None:
        """Puts back what was there before, unless the user's code has set its own since."""
        if self not in _open:
            return
        for number, previous in self._previous.items():
            if signal.getsignal(number) is _dispatch:
                signal.signal(number, signal.SIG_DFL if previous is None else previous)
        wakeup = signal.set_wakeup_fd(self._previous_wakeup)
        if wakeup != _arrivals()[1].fileno():
            signal.set_wakeup_fd(wakeup)
        _open.remove(self)


@contextmanager
def in_front(handlers: Collection[Handler]) -> Iterator[None]:
    """Gives these their signals for a while, although others were made after them. For the main thread."""
    start = len(_open)
    _open.extend(handlers)
    try:
        yield
    finally:
        del _open[start : start + len(handlers)]


def handler_of(number: int) -> Handler | None:
    return next((handler for handler in reversed(_open) if number in handler.numbers), None)


def is_unclaimed(number: int) -> bool:
    """Whether the user has neither a handler for it, nor has it ignored, as `nohup` does."""
    return signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler, _dispatch)


def undelivered() -> int:
    """A stop signal that waits for its `Handler`, or 0. Python runs no handler while the main thread is in C code."""
    reader = _arrivals()[0]
    with suppress(BlockingIOError):
        while True:
            number = reader.recv(1, socket.MSG_PEEK)[0]
            if number in STOP_SIGNALS and signal.getsignal(number) is _dispatch:
                return number
            _pass_on(reader.recv(1))
    return 0


@functools.cache
def _arrivals() -> tuple[socket.socket, socket.socket]:
    """A reader and a writer. Python writes each signal's number here as soon as it arrives."""
    reader, writer = socket.socketpair()
    for end in (reader, writer):
        end.setblocking(False)
        atexit.register(end.close)
    return reader, writer


def _clear_arrivals() -> None:
    with suppress(BlockingIOError):
        _arrivals()[0].recv(4096)


def _pass_on(arrival: bytes) -> None:
    """An event loop that was there first learns of its signals in the same way."""
    if _open:
        with suppress(OSError):
            os.write(_open[0]._previous_wakeup, arrival)


def _dispatch(number: int, _frame: FrameType | None) -> None:
    _clear_arrivals()
    if handler := handler_of(number):
        handler.receive(number)


def _block_signals() -> None:
    """Otherwise a child that is terminated at once would get the signal before its handlers are reset, and lose it."""
    _before_fork.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)


def _unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _before_fork.mask)


def _reset_in_child() -> None:
    while _open:
        _open[-1].close()
    if _arrivals.cache_info().currsize:
        for end in _arrivals():
            end.close()
        _arrivals.cache_clear()
    _unblock_signals()


if os.name == "posix":
    os.register_at_fork(before=_block_signals, after_in_parent=_unblock_signals, after_in_child=_reset_in_child)
