"""The `rollick` command: dispatch, and the exit status."""

import gc
import io
import json
import sys
import traceback
import warnings
from types import TracebackType
from typing import Any, NoReturn

from cyclopts import App, CycloptsError, Parameter, UnknownOptionError

from rollick.base.errors import RollickError, RollickWarning
from rollick.base.passwords import without_passwords
from rollick.base.version import __version__
from rollick.cli import check, convert, export, launch, mapf, play, report, resume, serve_learner, train, tune
from rollick.cli.eval import evaluate
from rollick.cli.import_model import import_model
from rollick.cli.list import list_names
from rollick.workflows.console import say

app = App(
    name="rollick",
    help="Train and evaluate reinforcement-learning policies.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
)
COMMANDS: dict[str, Any] = {
    "train": train.train,
    "resume": resume.resume,
    "eval": evaluate,
    "tune": tune.tune,
    "convert": convert.convert,
    "import": import_model,
    "export": export.export,
    "report": report.report,
    "play": play.play,
    "launch": launch.launch,
    "serve-learner": serve_learner.serve_learner,
    "mapf": mapf.mapf,
    "check": check.check,
    "list": list_names,
}
for _index, (_name, _function) in enumerate(COMMANDS.items()):
    app.command(_function, name=_name)
    app[_name].sort_key = _index


def _show_warning(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any) -> None:
    if issubclass(category, RollickWarning):
        say(f"warning: {message}")
    else:
        say(warnings.formatwarning(message, category, filename, lineno).rstrip())


def _show_traceback(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
    """Prints a traceback as Python would, but without passwords."""
    say("".join(traceback.format_exception(kind, error, frames)).rstrip())


def _refuse_usage(error: CycloptsError) -> NoReturn:
    words = sys.argv[1:]
    command = words[0] if words and words[0] in COMMANDS else None
    hint = ""
    if isinstance(error, UnknownOptionError) and command in ("train", "tune", "resume", "check", "convert", "import"):
        hint = " Config keys are written as key=value, such as seed=3."
    say(f"error: {error}{hint}\nSee: rollick {f'{command} ' if command else ''}--help")
    if "--json" in words:
        print(json.dumps({"error": without_passwords(f"{error}{hint}")}))
    sys.exit(2)


def main() -> None:
    """Runs the command. Errors in the user's own code are not caught, so that their traceback is shown."""
    warnings.showwarning = _show_warning  # type: ignore[assignment]
    sys.excepthook = _show_traceback
    if isinstance(sys.stdout, io.TextIOWrapper):  # A run's name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Start-up makes many objects and frees few, so the default threshold would scan them again and again.
    gc.set_threshold(50_000)
    try:
        command, arguments, _ = app.parse_args(exit_on_error=False, print_error=False)
        command(*arguments.args, **arguments.kwargs)
    except CycloptsError as error:
        _refuse_usage(error)
    except RollickError as error:
        say(f"error: {error}")
        sys.exit(error.exit_status)
    except MemoryError:
        say("error: out of memory. Lower env.count, algo.rollout or net.hidden.")
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # This skips the garbage collection at exit.
