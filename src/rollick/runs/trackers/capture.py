"""Keeps a copy of what is printed through sys.stdout and sys.stderr."""

import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

FIRST_CHARACTERS = 1_000_000
LAST_CHARACTERS = 100_000
"""What is kept of a long output. MongoDB holds it in a document of at most 16 MB."""
_STREAMS = ("stdout", "stderr")
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class _Tee:
    def __init__(self, stream: IO[str], capture: "Capture") -> None:
        self.stream = stream
        self.capture: Capture | None = capture

    def write(self, text: str) -> int:
        if (capture := self.capture) and isinstance(text, str):
            capture.add(text)
        return self.stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


class Capture:
    """It takes no lock, since a signal handler or a finaliser may print in the middle of another print."""

    def __init__(self) -> None:
        self._first: deque[str] = deque()
        self._last: deque[str] = deque()
        self._first_size = self._last_size = 0
        self._has_gap = False
        self._unfinished = ""
        self._tees: list[_Tee] = []

    def start(self) -> None:
        for name in _STREAMS:
            if stream := getattr(sys, name):
                self._tees.append(_Tee(stream, self))
                setattr(sys, name, self._tees[-1])

    def stop(self) -> None:
        """Runs may end in any order. A tee that another stream has covered stays, and only passes text on."""
        while self._tees:
            self._tees.pop().capture = None
        for name in _STREAMS:
            while isinstance(stream := getattr(sys, name), _Tee) and not stream.capture:
                setattr(sys, name, stream.stream)

    @contextmanager
    def set_aside(self) -> Iterator[None]:
        was_on = bool(self._tees)
        self.stop()
        try:
            yield
        finally:
            if was_on:
                self.start()

    def add(self, text: str) -> None:
        if room := max(FIRST_CHARACTERS - self._first_size, 0):
            self._first.append(text[:room])
            self._first_size += min(len(text), room)
        if rest := text[room:]:
            self._has_gap |= len(rest) > LAST_CHARACTERS
            self._last.append(rest[-LAST_CHARACTERS:])
            self._last_size += min(len(rest), LAST_CHARACTERS)
            while self._last_size > LAST_CHARACTERS and self._last:
                self._last_size -= len(self._last.popleft())
                self._has_gap = True

    def take(self, *, is_last: bool) -> str:
        """What is new. Until the last call that is whole lines only, so that a password is never cut in two."""
        text = self._unfinished + "".join(self._first.popleft() for _ in range(len(self._first)))
        lines, ended, self._unfinished = text.rpartition("\n")
        text = lines + ended
        if is_last and self._has_gap:
            text += "[The output was too long. Its middle is left out.]\n" + "".join(self._last).partition("\n")[2]
        elif is_last:
            text += self._unfinished + "".join(self._last)
        return _TERMINAL_CODE.sub("", text)
