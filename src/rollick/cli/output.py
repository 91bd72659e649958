"""A command's result on stdout: text, or with --json exactly one JSON value."""

import functools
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
Lenient = Annotated[bool, Parameter(help="Drop and list the unsupported keys of another tool's config.")]
TrustCode = Annotated[bool, Parameter(help="Allow a run that you did not create to import the code it names.")]


def show(text: str) -> None:
    """Prints part of a command's result on stdout."""
    _write(printable(without_secrets(text)), sys.stdout)


def _write(line: str, stdout: IO[str]) -> None:
    try:
        print(line, file=stdout, flush=True)
    except BrokenPipeError:  # The reader has closed the pipe, as in `rollick list | head`.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), stdout.fileno())


def with_json(command: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a command that has a `json` flag, and returns what that flag prints."""

    @functools.wraps(command)
    def run(*args: Any, **flags: Any) -> None:
        answer(flags.get("json", False), lambda: command(*args, **flags))

    return run


def answer(as_json: bool, work: Callable[[], Any]) -> Any:
    """Runs a command's work. With --json, stdout gets only its result or its error, and the rest goes to stderr."""
    from rollick.runs.files import to_json
    from rollick.training.interrupts import exits_as_failures

    if not as_json:
        with exits_as_failures():
            return work()

    # The file descriptor itself is redirected and never restored, since simulators print from C, even at exit.
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w") as stdout:
        os.dup2(2, 1)
        try:
            with redirect_stdout(sys.stderr), exits_as_failures():
                result = work()
        except BaseException as error:
            if isinstance(error, SystemExit) and not error.code:  # under torchrun, only the first learner answers
                raise
            run = getattr(error, "run", None) if isinstance(error, KeyboardInterrupt | SystemExit) else None
            message = "\n".join([str(error), *getattr(error, "__notes__", ())])
            message = without_passwords(message) if isinstance(error, Exception) else "interrupted"
            _write(to_json(without_secrets(run.summary()) if run else {"error": message}), stdout)
            raise
        _write(to_json(without_secrets(result)), stdout)
    return result
