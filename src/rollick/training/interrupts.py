"""Turns Ctrl-C and SIGTERM into a request to save and stop."""

import signal
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

from rollick.base.errors import RunError, brief


class _Terminated(SystemExit):
    """SIGTERM, as opposed to an exit that an env or a callback asked for."""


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

    @contextmanager
    def at_once(self, wanted: bool) -> Iterator[None]:
        """For work that cannot pause."""
        held, self._holding = self._holding, self._holding and not wanted
        try:
            yield
        finally:
            self._holding = held

    def requested(self) -> bool:
        return self.signal_number != 0

    def _receive(self, number: int, _frame: FrameType | None) -> None:
        # Schedulers and shells often send SIGTERM twice; only a person's second Ctrl-C gives up the checkpoint.
        is_second, self.signal_number = self.signal_number and number == signal.SIGINT, self.signal_number or number
        if not self._holding or is_second:
            raise exception_for(number)


def exception_for(number: int) -> BaseException:
    """What Python programs expect of each signal."""
    return KeyboardInterrupt() if number == signal.SIGINT else _Terminated(128 + number)


@contextmanager
def exits_as_failures() -> Iterator[None]:
    """A `sys.exit(0)` in the user's code would otherwise end unfinished work with the status of success."""
    try:
        yield
    except _Terminated:
        raise
    except SystemExit as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise RunError(
            f"{place.filename}, line {place.lineno}, called exit({brief(error.code)}) before the work was done. "
            "An env ends an episode with terminated or truncated, and a callback ends a run with self.stop()."
        ) from error
