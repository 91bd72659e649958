"""Kills child processes, and whatever they started, if their parent is killed.

A child that is stuck in C code notices nothing and runs no thread, so the guard is a process of its own: this file,
run as a script. The parent writes each child's process group to its stdin, and the same with a minus when it ends.
"""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

GRACE_SECONDS = 3.0


class Guard(subprocess.Popen[bytes]):
    def __init__(self) -> None:
        command = [sys.executable, "-I", "-S", __file__, str(os.getpid())]
        super().__init__(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0)

    def _tell(self, number: int) -> None:
        assert self.stdin is not None
        with suppress(OSError):
            self.stdin.write(b"%d\n" % number)

    def watch(self, child: subprocess.Popen[bytes]) -> None:
        """`child` leads a process group, which is killed if this process dies."""
        self._tell(child.pid)

    def end(self, child: subprocess.Popen[bytes]) -> None:
        """Kills the child's group now."""
        signal_group(child.pid, signal.SIGKILL)
        child.kill()  # in case it has left the group
        child.wait()
        self._tell(-child.pid)

    def close(self) -> None:
        with self:
            self.kill()


def signal_group(group: int, number: int) -> bool:
    """Whether the group exists."""
    with suppress(OSError):
        os.killpg(group, number)
        return True
    return False


def _wait_for_death(parent: int) -> list[int]:
    """Returns the groups that the parent has left."""
    received = b""
    # The pipe stays open if the parent has forked, but this process gets a new parent in any case.
    while (is_readable := select.select([0], [], [], 1.0)[0]) or os.getppid() == parent:
        if is_readable:
            if not (more := os.read(0, 4096)):
                break
            received += more
    latest = {abs(number): number for number in map(int, received.split())}
    return [number for number in latest.values() if number > 0]


def main(parent: int) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    groups = _wait_for_death(parent)
    deadline = time.monotonic() + GRACE_SECONDS  # workers get time to close their envs
    while groups and time.monotonic() < deadline:
        time.sleep(0.05)
        groups = [group for group in groups if signal_group(group, 0)]
    for group in groups:
        signal_group(group, signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]))
