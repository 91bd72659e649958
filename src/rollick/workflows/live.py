"""A small table that is redrawn in place on a terminal, below whatever else is printed, or in a notebook."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from typing import IO, Any

from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text


class _PrintAbove:
    """Replaces stdout or stderr, and prints each complete line above the live table.

    Rich's own redirection reads a flushed partial line as markup, and so fails on text such as "[/]".
    """

    def __init__(self, console: Console, replaced: IO[str]) -> None:
        self._console = console
        self._replaced = replaced
        self._pending = ""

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
        """Does nothing: a partial line is held back until it is complete."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._replaced, name)


class LiveDisplay(ExitStack):
    """The live table. It ignores errors from a closed terminal, which must not end a run."""

    def __init__(self, *, transient: bool = False) -> None:
        console = Console(file=sys.stderr)
        # There is no refresh thread, since it would compete with training for the GIL.
        self._live = Live(
            console=console, transient=transient, auto_refresh=False, redirect_stdout=False, redirect_stderr=False
        )
        super().__init__()
        self.enter_context(suppress(OSError))
        with suppress(OSError):
            self.enter_context(self._live)
        streams: list[tuple[Any, Any]] = [(redirect_stdout, sys.stdout), (redirect_stderr, sys.stderr)]
        for redirect, stream in streams:
            if stream and stream.isatty():
                printer = self.enter_context(redirect(_PrintAbove(console, stream)))
                self.callback(printer.end_line)

    @property
    def columns(self) -> int:
        return self._live.console.width

    def show(self, rows: Sequence[Sequence[RenderableType]]) -> None:
        with suppress(OSError):
            self._live.update(_table(rows), refresh=True)


class NotebookDisplay:
    """Jupyter shows a terminal's colours in plain text, so this needs no widgets, and stays in a saved notebook."""

    columns = 80

    def __init__(self) -> None:
        self._console = Console(width=self.columns, force_terminal=True, force_jupyter=False, color_system="256")
        self._output = sys.modules["IPython.display"].display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, rows: Sequence[Sequence[RenderableType]]) -> None:
        with self._console.capture() as capture:
            self._console.print(_table(rows))
        self._output.update({"text/plain": capture.get()}, raw=True)

    def close(self) -> None:
        """The last table stays."""


def _table(rows: Sequence[Sequence[RenderableType]]) -> Table:
    table = Table.grid(*(Column(no_wrap=True) for _ in rows[0]), padding=(0, 1))
    for row in [(), *rows]:
        table.add_row(*row)
    return table
