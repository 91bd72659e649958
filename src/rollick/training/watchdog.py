"""Ends the wait for an env or a callback that still blocks some time after a signal to stop."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from rollick.base import signals
from rollick.base.passwords import without_passwords

PATIENCE_SECONDS = 10.0
"""A step that ends by then gives an exact checkpoint. Kubernetes and Slurm kill a job 30 s after SIGTERM."""
UNWINDING_SECONDS = 5.0
_POLL_SECONDS = 0.25


class Watchdog:
    """A thread that first raises an exception in the main thread, and ends the process if that does not help.

    `stop_signal` gives the signal that has asked to stop, or 0. `exception_for` makes the exception from it.
    """

    def __init__(self, stop_signal: Callable[[], int], exception_for: Callable[[int], BaseException]) -> None:
        self._stop_signal = stop_signal
        self._exception_for = exception_for
        self.before_exit: Callable[[], None] = lambda: None
        """Called in the watchdog's thread, while the main thread is held where it is stuck."""
        self._wait: object | None = None
        """Stands for the present wait. None during work that must not be cut short."""
        self._overdue: tuple[object, int] | None = None
        self._lock = threading.RLock()

    def watch(self, wanted: bool) -> None:
        """Says whether what the main thread does from now on may be given up."""
        with self._lock:
            self._wait = object() if wanted else None

    @contextmanager
    def watching(self, wanted: bool) -> Iterator[None]:
        was_watching = self._wait is not None
        try:
            self.watch(wanted)
            yield
        finally:
            self.watch(was_watching)

    @contextmanager
    def running(self) -> Iterator[signals.Handler]:
        """For the main thread, on a system with POSIX signals. Of several, the one whose handler is in front acts."""
        ended = threading.Event()
        # Programs have little use for SIGURG, and by default it does nothing.
        with closing(signals.Handler([signal.SIGURG], self._give_up)) as handler:
            thread = threading.Thread(
                target=self._keep_watch, args=(handler, ended), name="rollick-watchdog", daemon=True
            )
            thread.start()
            try:
                yield handler
            finally:
                ended.set()
                thread.join()

    def _keep_watch(self, handler: signals.Handler, ended: threading.Event) -> None:
        timed = None
        since = 0.0
        while not ended.wait(_POLL_SECONDS):
            number = self._stop_signal() or signals.undelivered()
            wait = self._wait if number and signals.handler_of(signal.SIGURG) is handler else None
            if wait is None or wait is not timed:
                timed = wait
                since = time.monotonic()
            elif self._overdue != (wait, number):
                if time.monotonic() > since + PATIENCE_SECONDS:
                    since = time.monotonic()
                    self._overdue = (wait, number)
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)
            elif time.monotonic() > since + UNWINDING_SECONDS:
                self._end_the_process(wait, number)

    def _give_up(self, _nudge: int) -> None:
        """Runs in the main thread."""
        if self._overdue and self._overdue[0] is self._wait:
            _say_what_is_stuck("It is given up.")
            raise self._exception_for(self._overdue[1])

    def _end_the_process(self, wait: object, number: int) -> None:
        """The main thread is in C code that no signal ends, or the code that it runs has caught the exception."""
        if number == signal.SIGINT and hasattr(sys, "ps1"):  # at a prompt or in a notebook, more would be lost
            return
        with self._lock:
            if self._wait is not wait:
                return
            status = 128 + number
            try:
                _say_what_is_stuck("The process ends without it.")
                self.before_exit()
            except Exception as error:  # the checkpoint was not written, or did not reach the storage
                status = 1
                logging.getLogger("rollick").error("error: %s", without_passwords(str(error)))
            finally:
                os._exit(status)


def _say_what_is_stuck(consequence: str) -> None:
    logging.getLogger("rollick").warning("An env or a callback has not returned since the signal. %s", consequence)
