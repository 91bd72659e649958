"""Ends the workers, and whatever they started, if the driver is killed. It is run as a script, and imports little.

A worker that is stuck in C code notices nothing and runs no thread, so this must be a process of its own.
Its argument is the driver's process id. The driver writes each worker's process group to its stdin, and the same
with a minus once that has ended.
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


def _groups_at_the_end(driver: int) -> set[int]:
    told = b""
    # The pipe stays open if the driver has forked, but this process gets a new parent in any case.
    while (is_readable := select.select([0], [], [], 1.0)[0]) or os.getppid() == driver:
        if is_readable:
            if not (more := os.read(0, 4096)):
                break
            told += more
    groups: set[int] = set()
    for number in map(int, told.split()):
        groups.add(number) if number > 0 else groups.discard(-number)
    return groups


def main(driver: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups = tuple(_groups_at_the_end(driver))
    deadline = time.monotonic() + GRACE_SECONDS  # for those that can to close their envs
    while (groups := tuple(group for group in groups if _send(group, 0))) and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)
    for group in groups:
        _send(group, signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]))
