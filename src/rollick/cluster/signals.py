"""Collects the signals that a launcher receives, for its loop to act on."""

import signal
from collections import deque
from types import FrameType
from typing import Any, Self

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_OTHERS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)


class Interrupted(Exception):
    def __init__(self, number: int) -> None:
        self.exit_status = 128 + number


class Signals:
    def __init__(self) -> None:
        self._received: deque[int] = deque()
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        for number in (*ENDING, *_OTHERS):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def take(self) -> list[int]:
        return [self._received.popleft() for _ in range(len(self._received))]

    def check(self) -> None:
        """For as long as there is no command to pass them to."""
        for number in self.take():
            if number in ENDING:
                raise Interrupted(number)

    def _receive(self, number: int, _frame: FrameType | None) -> None:
        self._received.append(number)
