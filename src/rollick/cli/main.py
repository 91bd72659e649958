"""The `rollick` command: dispatch, and the exit status."""

import gc
import sys
import warnings
from typing import Any

from cyclopts import App, CycloptsError, Parameter

from rollick.base.errors import RollickError, RollickWarning
from rollick.base.version import __version__
from rollick.cli.eval import evaluate
from rollick.cli.list import list_names
from rollick.cli.resume import resume
from rollick.cli.train import train
from rollick.workflows.console import say

app = App(
    name="rollick",
    help="Train and evaluate reinforcement-learning policies.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)
app.command(train, sort_key=1)
app.command(resume, sort_key=2)
app.command(evaluate, name="eval", sort_key=3)
app.command(list_names, name="list", sort_key=4)


def _show_warnings_plainly() -> None:
    show_other = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *rest: Any, **named: Any) -> None:
        if issubclass(category, RollickWarning):
            say(f"warning: {message}")
        else:
            show_other(message, category, *rest, **named)

    warnings.showwarning = show


def main() -> None:
    """Errors in the user's own code are not caught: their traceback is the message."""
    _show_warnings_plainly()
    # Start-up makes many objects and frees few, so the default threshold would search them again and again.
    gc.set_threshold(50_000)
    try:
        command, arguments, _ = app.parse_args(exit_on_error=False, print_error=False)
        command(*arguments.args, **arguments.kwargs)
    except CycloptsError as error:
        say(f"error: {error}\nSee: rollick --help")
        sys.exit(2)
    except RollickError as error:
        say(f"error: {error}")
        sys.exit(error.exit_status)
    except MemoryError:
        say("error: out of memory. Lower env.count, algo.rollout or net.hidden.")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # spares the search at exit
