"""A few rows that are redrawn in place on a terminal, below whatever else is printed."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from typing import IO, Any

from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text


class _Above:
    """Takes what an env or a callback prints, and shows its whole lines above the rows.

    Rich's own stand-in reads a flushed part of a line as markup, and so fails on text such as "[/]".
    """

    def __init__(self, console: Console, replaced: IO[str]) -> None:
        self._console, self._replaced, self._pending = console, replaced, ""

    def write(self, text: str) -> int:
        lines, ended, self._pending = (self._pending + text).rpartition("\n")
        if ended:
            with suppress(OSError):
                self._console.print(Text("\n").join(map(Text.from_ansi, lines.split("\n"))), soft_wrap=True)
        return len(text)

    def end_line(self) -> None:
        if self._pending:
            self.write("\n")

    def flush(self) -> None:
        """A part of a line has no place on the screen, so it waits for the rest."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._replaced, name)


class LiveDisplay:
    """A terminal that has gone away raises no error here: that is no reason to lose a run."""

    def __init__(self, *, transient: bool = False) -> None:
        self._console = console = Console(file=sys.stderr)
        # No thread redraws it, since one would contend with training for the interpreter.
        self._live = Live(
            console=console, transient=transient, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )
        self._closing = ExitStack()
        self._closing.enter_context(suppress(OSError))
        with suppress(OSError):
            self._closing.enter_context(self._live)
        streams: list[tuple[Any, Any]] = [(redirect_stdout, sys.stdout), (redirect_stderr, sys.stderr)]
        for redirect, stream in streams:
            if stream and stream.isatty():
                self._closing.callback(self._closing.enter_context(redirect(_Above(console, stream))).end_line)

    @property
    def columns(self) -> int:
        return self._console.width

    def show(self, rows: Sequence[Sequence[RenderableType]]) -> None:
        table = Table.grid(padding=(0, 1))
        for _ in rows[0]:
            table.add_column(no_wrap=True)
        for row in [(), *rows]:
            table.add_row(*row)
        with suppress(OSError):
            self._live.update(table, refresh=True)

    def close(self) -> None:
        self._closing.close()
