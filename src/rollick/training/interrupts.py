"""Turns Ctrl-C, SIGTERM and SIGHUP into a request to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Self

from rollick.base import machine, signals
from rollick.base.errors import failure_for
from rollick.training.watchdog import Watchdog


class Terminated(SystemExit):
    """SIGTERM or SIGHUP, as opposed to an exit that an env or a callback asked for."""


class Interrupts:
    """While in use, the first signal after `hold` only sets `signal_number`. Any other ends the work at once."""

    def __init__(self, *, overrule: bool = True) -> None:
        """With `overrule`, it takes Ctrl-C and SIGTERM even if the user has handlers for them."""
        self.signal_number = 0
        self.watchdog = Watchdog(lambda: self.signal_number if self.requested() else 0, exception_for)
        self._overruled = (signal.SIGINT, signal.SIGTERM) if overrule else ()
        self._holding = False
        self._has_raised = False
        self._handlers: list[signals.Handler] = []
        self._closing = ExitStack()

    def _signals_to_take(self) -> list[int]:
        return [number for number in signals.STOP_SIGNALS if number in self._overruled or signals.is_unclaimed(number)]

    def __enter__(self) -> Self:
        self.release()
        if _is_main_thread():
            handler = signals.Handler(self._signals_to_take(), self._receive)
            self._handlers = [self._closing.enter_context(closing(handler))]
            if machine.IS_POSIX:
                self._handlers.append(self._closing.enter_context(self.watchdog.running()))
        return self

    def __exit__(self, *_: object) -> None:
        self._handlers = []
        self._closing.close()

    def hold(self) -> None:
        """From now on there is something to save."""
        self._holding = True
        self.watchdog.watch(False)

    def release(self) -> None:
        self._holding = False
        self.watchdog.watch(not self.requested())  # the caller's own clean-up may take as long as it needs

    @contextmanager
    def at_once(self, wanted: bool) -> Iterator[None]:
        """For work that cannot pause."""
        held = self._holding
        self._holding = held and not wanted
        try:
            with self.watchdog.watching(wanted):
                yield
        finally:
            self._holding = held

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """A signal that would end the work at once raises its exception only at the end of this."""
        if self._holding:
            yield
            return
        if self._has_raised:  # and the user has caught it, to go on
            self.signal_number = 0
            self._has_raised = False
        self.hold()
        try:
            # Another Trainer may be open too. It is idle, so it would raise the exception in the middle of this work.
            with signals.in_front(self._handlers if _is_main_thread() else []):
                yield
        except (KeyboardInterrupt, Terminated):
            self._has_raised = True
            raise
        finally:
            self.release()
        self.raise_once()

    def raise_once(self) -> None:
        """Raises the exception of a signal that has been held."""
        if self.requested() and not self._has_raised:
            self._has_raised = True
            raise exception_for(self.signal_number)

    def requested(self) -> bool:
        return self.signal_number != 0

    def note(self, error: KeyboardInterrupt | Terminated) -> None:
        """For a signal that other code took, as `evaluate` in a callback does."""
        number = signal.SIGINT if isinstance(error, KeyboardInterrupt) else int(error.code or 0) - 128
        self.signal_number = self.signal_number or number

    def _receive(self, number: int) -> None:
        # Schedulers and shells often send SIGTERM twice; only a person's second Ctrl-C means not to wait.
        is_second = self.requested() and number == signal.SIGINT
        self.signal_number = self.signal_number or number
        if not self._holding:
            self.release()
        if not self._holding or is_second:
            self._has_raised = True
            raise exception_for(number)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def exception_for(number: int) -> BaseException:
    """What Python programs expect of each signal."""
    return KeyboardInterrupt() if number == signal.SIGINT else Terminated(128 + number)


@contextmanager
def exits_as_failures() -> Iterator[None]:
    """A `sys.exit(0)` in the user's code would otherwise end unfinished work with the status of success."""
    try:
        yield
    except Terminated:
        raise
    except SystemExit as error:
        raise failure_for(error) from error
