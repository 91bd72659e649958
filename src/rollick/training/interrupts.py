"""Turns Ctrl-C and SIGTERM into a request to save and stop."""

import signal
import threading
from types import FrameType
from typing import Any, Self


class Interrupts:
    """While in use, the first signal after `hold` only sets `signal_number`. Any other ends the work at once."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._holding = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def hold(self) -> None:
        """From now on there is something to save."""
        self._holding = True

    def requested(self) -> bool:
        return self.signal_number != 0

    def _receive(self, number: int, _frame: FrameType | None) -> None:
        # Schedulers and shells often send SIGTERM twice; only a person's second Ctrl-C gives up the checkpoint.
        if not self._holding or (self.signal_number and number == signal.SIGINT):
            raise exception_for(number)
        self.signal_number = self.signal_number or number


def exception_for(number: int) -> BaseException:
    """What Python programs expect of each signal."""
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
