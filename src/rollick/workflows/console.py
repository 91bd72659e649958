"""Messages for the person at the terminal. They go to stderr, and a user's text stays text."""

import logging
import math
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rollick.base.passwords import without_passwords

_LEVELS = "▁▂▃▄▅▆▇█"


def printable(text: str) -> str:
    """Spells out control characters, which a terminal would otherwise obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def say(text: str = "") -> None:
    with suppress(OSError):  # a closed pipe or terminal is no reason to lose a run
        print(printable(without_passwords(text)), file=sys.stderr, flush=True)


def short_path(path: Path) -> str:
    """The path as one word for a shell, from the working folder if it lies below that."""
    with suppress(ValueError, OSError):
        path = path.relative_to(Path.cwd())
    text = str(path)
    text = f"./{text}" if text.startswith(("-", "~")) else text
    if text.isprintable():
        return shlex.quote(text)
    # Quotes of this kind, which bash and zsh read, can spell any byte in plain characters.
    spelt = (chr(byte) if 32 <= byte < 127 and byte not in b"\\'" else f"\\x{byte:02x}" for byte in os.fsencode(text))
    return f"$'{''.join(spelt)}'"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    hours, minutes = divmod(int(seconds) // 60, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {int(seconds) % 60} s"


def significant(value: float, digits: int) -> str:
    """Near 1 they are the digits of the distance from it, since a discount of 0.9997 is far from one of 1."""
    distance = abs(1 - value)
    if 1e-12 < distance < 0.01:
        digits += math.floor(-math.log10(distance))
    return f"{value:.{digits}g}"


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.1f}" if 10 <= abs(value) < 1e9 else significant(value, 3)


def interval(ends: Sequence[float]) -> str:
    """With as many digits as it takes to tell the ends apart."""
    low, high = map(number, ends)
    for digits in range(4, 18):
        if low != high:
            break
        low, high = (f"{end:,.{digits}g}" for end in ends)
    return f"{low} to {high}"


def sparkline(points: Sequence[float]) -> str:
    low, high = min(points, default=0.0), max(points, default=0.0)
    return "".join(_LEVELS[round((point - low) / ((high - low) or 1) * (len(_LEVELS) - 1))] for point in points)


def is_terminal() -> bool:
    """Whether stderr can show a live display."""
    capable = os.environ.get("TERM") != "dumb" and "utf" in (getattr(sys.stderr, "encoding", None) or "").lower()
    return capable and sys.stderr.isatty()


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def notices(quiet: bool) -> Iterator[None]:
    """Shows what the lower layers announce, such as that kernels are being compiled."""
    logger, handler = logging.getLogger("rollick"), _Notices()
    level, propagate = logger.level, logger.propagate
    if not quiet:
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
