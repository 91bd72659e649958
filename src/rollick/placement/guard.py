"""Ends the workers, and whatever they started, if the driver is killed. It is run as a script, and imports little.

A worker that is stuck in C code notices nothing and runs no thread, so this must be a process of its own.
Its arguments are the driver's process id and the workers' process groups. Its stdin is a pipe from the driver.
"""

import os
import select
import signal
import sys
import time

GRACE_SECONDS = 3.0
_PAUSE_SECONDS = 0.05


def _send(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except OSError:
        return False
    return True


def main(driver: int, *groups: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # The pipe stays open if the driver has forked, but this process gets a new parent in any case.
    while os.getppid() == driver and not select.select([sys.stdin], [], [], 1.0)[0]:
        pass
    deadline = time.monotonic() + GRACE_SECONDS  # for those that can to close their envs
    while (groups := tuple(group for group in groups if _send(group, 0))) and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)
    for group in groups:
        _send(group, signal.SIGKILL)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
