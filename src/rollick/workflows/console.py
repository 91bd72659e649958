"""Prints messages to stderr, and formats numbers, durations and paths for them."""

import logging
import math
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rollick.base.passwords import without_passwords

_LEVELS = "▁▂▃▄▅▆▇█"


def printable(text: str) -> str:
    """Escapes control characters, which a terminal would otherwise obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str = "") -> None:
    with suppress(OSError):  # A closed pipe or terminal must not end a run.
        print(printable(without_passwords(text)), file=sys.stderr, flush=True)


def short_path(path: Path) -> str:
    """The path quoted for a shell, and relative to the working folder if it is inside that."""
    with suppress(ValueError, OSError):
        path = path.relative_to(Path.cwd())
    text = str(path)
    text = f"./{text}" if text.startswith(("-", "~")) else text
    if text.isprintable():
        return shlex.quote(text)
    # Bash and zsh read $'...' quotes, which can hold any byte as an escape.
    escaped = (chr(b) if 32 <= b < 127 and b not in b"\\'" else f"\\x{b:02x}" for b in os.fsencode(text))
    return f"$'{''.join(escaped)}'"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(int(seconds) // 60, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {int(seconds) % 60} s"


def significant(value: float, digits: int) -> str:
    """Rounds to significant digits. Leading nines do not count, so that a discount of 0.9997 is not shown as 1."""
    distance = abs(1 - value)
    if 1e-12 < distance < 0.01:
        digits += math.floor(-math.log10(distance))
    return f"{value:.{digits}g}"


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if 10 <= abs(value) < 1e9 else significant(value, 3)


def interval(ends: Sequence[float] | None) -> str:
    """Formats "low to high" with enough digits to tell the ends apart. Without an interval, the text is empty."""
    if not ends:
        return ""
    low, high = map(number, ends)
    for digits in range(4, 18):
        if low != high:
            break
        low, high = (f"{end:,.{digits}g}" for end in ends)
    return f"{low} to {high}"


def sparkline(points: Sequence[float]) -> str:
    low = min(points, default=0.0)
    span = max(points, default=0.0) - low or 1
    return "".join(_LEVELS[round((point - low) / span * (len(_LEVELS) - 1))] for point in points)


def is_terminal() -> bool:
    """Whether stderr can show a live display."""
    capable = os.environ.get("TERM") != "dumb" and "utf" in (getattr(sys.stderr, "encoding", None) or "").lower()
    return capable and sys.stderr.isatty()


def is_notebook() -> bool:
    """Whether this is a Jupyter kernel, as in JupyterLab, VS Code or Colab."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def notices(quiet: bool) -> Iterator[None]:
    """Prints what the lower layers log, such as that kernels are being compiled."""
    logger = logging.getLogger("rollick")
    with ExitStack() as undo:
        if not quiet:
            handler = _Notices()
            undo.callback(logger.removeHandler, handler)
            undo.callback(logger.setLevel, logger.level)
            undo.callback(setattr, logger, "propagate", logger.propagate)
            logger.addHandler(handler)
            logger.setLevel(logging.INFO)
            logger.propagate = False
        yield
