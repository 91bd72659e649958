"""Queues the signals that a launcher receives, for its loop to act on."""

import signal
from collections import deque

from rollick.base.signals import Handler

TERMINATING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Signals(Handler):
    def __init__(self) -> None:
        self._received: deque[int] = deque()
        numbers = {*TERMINATING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH}
        if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # as under nohup
            numbers.remove(signal.SIGHUP)
        super().__init__(numbers, self._received.append)

    def drain(self) -> list[int]:
        return [self._received.popleft() for _ in range(len(self._received))]

    def check(self) -> None:
        """Exits if a terminating signal has come. It is for the time in which there is no command to pass it to."""
        for number in self.drain():
            if number in TERMINATING:
                raise SystemExit(128 + number)
