"""A command's result on stdout: text, or with --json exactly one JSON value."""

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import IO, Annotated, Any

from cyclopts import Parameter

from rollick.base.passwords import without_passwords, without_secrets
from rollick.workflows.console import printable

Json = Annotated[bool, Parameter(name="--json", help="Print the result on stdout as one JSON value.")]
Lenient = Annotated[bool, Parameter(help="With another tool's file: drop what would be refused, and list it.")]
TrustCode = Annotated[bool, Parameter(help="Import the code that the run names, although you did not make it.")]


def show(text: str) -> None:
    """Prints a part of the result as text."""
    _write(printable(without_secrets(text)), sys.stdout)


def _write(line: str, stdout: IO[str]) -> None:
    try:
        print(line, file=stdout, flush=True)
    except BrokenPipeError:  # the reader has seen enough, as in `rollick list | head`
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), stdout.fileno())


def answer(as_json: bool, work: Callable[[], Any]) -> Any:
    """Does the work. With --json it prints the result, or else the error, and all other output goes to stderr."""
    from rollick.runs.files import to_json
    from rollick.training.interrupts import exits_as_failures

    if not as_json:
        with exits_as_failures():
            return work()

    # The descriptor itself is moved, and for good: simulators print from C, and some do so at exit.
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w") as stdout:
        os.dup2(2, 1)
        try:
            with redirect_stdout(sys.stderr), exits_as_failures():
                result = work()
        except BaseException as error:
            run = getattr(error, "run", None) if isinstance(error, KeyboardInterrupt | SystemExit) else None
            message = "\n".join([str(error), *getattr(error, "__notes__", ())])
            message = without_passwords(message) if isinstance(error, Exception) else "interrupted"
            _write(to_json(without_secrets(run.summary()) if run else {"error": message}), stdout)
            raise
        _write(to_json(without_secrets(result)), stdout)
    return result
