"""Runs the `rollick` command on a pseudo-terminal."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress

from support.command import COMMAND, environment


def start_on_terminal(*arguments, columns=80, **variables):
    """The process, and the descriptor that reads its screen."""
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    variables = environment(**{"TERM": "xterm", "PYTHONUTF8": "1", "COLUMNS": "", "LINES": "", **variables})
    process = subprocess.Popen([*COMMAND, *arguments], stdin=terminal, stdout=terminal, stderr=terminal, env=variables)
    os.close(terminal)
    return process, screen


def on_terminal(*arguments, status=0, **options):
    """All that the command wrote, with its escape sequences."""
    process, screen = start_on_terminal(*arguments, **options)
    written = b""
    with suppress(OSError):  # how Linux says that the other end has closed
        while chunk := os.read(screen, 65536):
            written += chunk
    os.close(screen)
    assert process.wait(timeout=600) == status, written
    return written.decode()


def visible_lines(written):
    """The lines that are left once the cursor's moves and erasures have been obeyed."""
    lines = [""]
    for piece in re.findall(r"\x1b\[[?\d;]*[a-zA-Z]|[^\r]", written):
        if piece == "\n":
            lines.append("")
        elif piece == "\x1b[1A":
            lines.pop()
        elif piece == "\x1b[2K":
            lines[-1] = ""
        elif not piece.startswith("\x1b["):
            lines[-1] += piece
    return [line.rstrip() for line in lines]
