"""Keeps stdout to one JSON value when a command is given --json."""

import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated, Any

from cyclopts import Parameter

Json = Annotated[bool, Parameter(name="--json", help="Print the result on stdout as one JSON value.")]
TrustCode = Annotated[bool, Parameter(help="Import the code that the run names, although you did not make it.")]


def answer(as_json: bool, work: Callable[[], Any]) -> None:
    """Does the work. With --json it prints the result, or else the error, and all other output goes to stderr."""
    if not as_json:
        work()
        return
    from rollick.runs.files import to_json

    # The descriptor itself is moved, and for good: simulators print from C, and some do so at exit.
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w") as stdout:
        os.dup2(2, 1)
        try:
            with redirect_stdout(sys.stderr):
                result = work()
        except BaseException as error:
            run = getattr(error, "run", None) if isinstance(error, KeyboardInterrupt | SystemExit) else None
            message = str(error) if isinstance(error, Exception) else "interrupted"
            print(to_json(run.summary() if run else {"error": message}), file=stdout)
            raise
        print(to_json(result), file=stdout)
