"""The user's command on the head, and whatever it starts."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

from rollick.base import guard
from rollick.base.errors import InputError, brief

TERMINATING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_STRAGGLER_SECONDS = 60.0


def complete(words: Sequence[str]) -> list[str]:
    """The command line to run. `rollick` means this installation, which need not be on the PATH."""
    if words[0] == "rollick":
        return [sys.executable, "-P", "-m", "rollick", *words[1:]]
    if shutil.which(words[0]) is None:
        raise InputError(f"Cannot run {brief(words[0])}: it is not an executable file, or not on the PATH.")
    return list(words)


class Command:
    def __init__(self, words: Sequence[str], variables: Mapping[str, str]) -> None:
        self._was_told_to_end = False
        self._deadline: float | None = None
        try:
            # In a session of its own it gets a Ctrl-C only from the launcher. A second would give up the checkpoint.
            self._process = subprocess.Popen(complete(words), env={**os.environ, **variables}, start_new_session=True)
        except OSError as error:
            raise InputError(f"Cannot run {brief(words[0])}: {error.strerror}.") from None
        self._guard = guard.Guard()
        self._guard.watch(self._process)

    def send(self, number: int) -> None:
        """Signals its whole group, as a terminal does: a shell does not pass signals on."""
        self._was_told_to_end |= number in TERMINATING
        guard.signal_group(self._process.pid, number)

    def status(self) -> int | None:
        """Its exit status as a shell gives it, or None while it runs."""
        if (status := self._process.poll()) is None:
            return None
        if self._was_told_to_end:  # a shell dies at once, while the trainer below it is still saving
            self._deadline = self._deadline or time.monotonic() + _STRAGGLER_SECONDS
            if time.monotonic() < self._deadline and self._has_members():
                return None
        return 128 - status if status < 0 else status

    def _has_members(self) -> bool:
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.getpgid(process.pid) == self._process.pid and process.status() != psutil.STATUS_ZOMBIE:
                    return True
        return False

    def close(self) -> None:
        self._guard.end(self._process)
        self._guard.close()
