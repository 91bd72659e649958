"""Forwards a worker's errors, warnings and log messages to the driver, as plain values."""

import builtins
import logging
import re
import sys
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rollick.base.arrays import State
from rollick.base.errors import InputError, RollickError, RollickWarning, RunError, failure_for, warn
from rollick.base.passwords import without_passwords
from rollick.placement.ipc.shipping import Unshippable
from rollick.placement.ipc.sources import module_files

_KEPT_CLASSES = (Unshippable, InputError, RunError, RollickError, MemoryError)
_log = logging.getLogger("rollick")
_PLACEMENT_FOLDER = str(Path(__file__).parents[1])


def _renumbered(text: str, first_env: int) -> str:
    """A worker's envs count from 0 in Rollick's messages. The user knows them by their index among all."""
    return re.sub(r"(?:(?<=, env )|(?<=from env ))\d+", lambda match: str(first_env + int(match[0])), text)


def describe_error(error: BaseException, first_env: int) -> State:
    if isinstance(error, SystemExit):
        error = failure_for(error)
    for kind in _KEPT_CLASSES:
        if isinstance(error, kind):
            return {"kind": kind.__name__, "text": _renumbered(str(error), first_env)}
    if notes := getattr(error, "__notes__", None):
        error.__notes__ = [_renumbered(str(note), first_env) for note in notes]
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(_PLACEMENT_FOLDER):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    return {"kind": None, "text": without_passwords(text)}  # only this process knows the variables that it read


def rebuild_error(described: State, who: str) -> Exception:
    for kind in _KEPT_CLASSES:
        if described["kind"] == kind.__name__:
            return kind(described["text"])
    return RunError(
        f"{who} failed. Its traceback follows; with workers.count=0 a debugger reaches it.\n{described['text']}"
    )


def _refuse_breakpoint(*_: Any, **__: Any) -> None:
    warn("breakpoint() was skipped, since a worker has no terminal. Set workers.count=0 to stop there.")


def prepare_worker(send: Callable[[State], None], first_env: Callable[[], int]) -> None:
    """From now on this process's warnings and Rollick's log go to `send`. The driver's filters then apply."""

    def show(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any) -> None:
        known = next(kind for kind in category.__mro__ if kind is RollickWarning or kind.__module__ == "builtins")
        text = _renumbered(str(message), first_env()) if known is RollickWarning else without_passwords(str(message))
        modules = (name for name, file in module_files().items() if file == filename)
        send({"text": text, "category": known.__name__, "place": (filename, lineno, next(modules, filename))})

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send({"text": record.getMessage(), "level": record.levelno})

    sys.breakpointhook = _refuse_breakpoint
    warnings.simplefilter("default")
    warnings.showwarning = show  # type: ignore[assignment]
    _log.addHandler(Handler())
    _log.setLevel(logging.INFO)
    _log.propagate = False


class Notices(logging.Filter):
    """Repeats the workers' warnings and log messages in the driver, each once, however many processes give it."""

    def __init__(self) -> None:
        super().__init__()
        self._forwarded: set[str] = set()
        self._logged: set[str] = set()
        self._warnings: list[State] = []
        _log.addFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        self._logged.add(record.getMessage())
        return record.getMessage() not in self._forwarded

    def add(self, notice: State) -> None:
        text = notice["text"]
        if text in self._forwarded or text in self._logged:
            return
        if "level" in notice:
            _log.log(notice["level"], "%s", text)
        else:
            self._warnings.append(notice)
        self._forwarded.add(text)

    def issue_warnings(self) -> None:
        """Called when no reply is awaited, since the user's filters may make a warning an exception."""
        while self._warnings:
            notice = self._warnings.pop(0)
            category = getattr(builtins, notice["category"], RollickWarning)
            warnings.warn_explicit(notice["text"], category, *notice["place"])

    def close(self) -> None:
        _log.removeFilter(self)
