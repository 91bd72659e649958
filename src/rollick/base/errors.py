"""The errors and warnings that Rollick raises on purpose."""

import contextlib
import difflib
import importlib.util
import traceback
import warnings
from collections.abc import Iterable
from pathlib import Path

from rollick.base.passwords import without_passwords


class RollickError(Exception):
    """An error whose message is complete: the command line prints it without a traceback."""

    exit_status = 1

    def __init__(self, message: str = "") -> None:
        super().__init__(without_passwords(message))


class InputError(RollickError, ValueError):
    """Bad input: a config, a path, a space, a missing extra. The message names the cause and the fix."""

    exit_status = 2

    def _render_traceback_(self) -> list[str]:
        """What IPython shows: the user's own lines and the message, without Rollick's frames."""
        hidden = str(Path(__file__).parents[1]), contextlib.__file__
        frames = traceback.extract_tb(self.__traceback__)[1:]  # the first is IPython's
        lines = [f"line {frame.lineno}: {frame.line}" for frame in frames if not frame.filename.startswith(hidden)]
        return [*lines, f"{type(self).__name__}: {self}", *getattr(self, "__notes__", ())]


class RunError(RollickError, RuntimeError):
    """The run failed: an env returned NaN, learning diverged, the disk is full."""


class Diverged(RunError):
    """A loss, a gradient or a value is no longer finite."""


class LearnerLost(RunError):
    """Another learner has failed or is gone. GPUs that were summing gradients may then have stepped by a part."""

    def __init__(self, message: str = "", *, are_weights_whole: bool = True) -> None:
        super().__init__(message)
        self.are_weights_whole = are_weights_whole


class RollickWarning(UserWarning):
    """Something that the user should know, although the work goes on."""


def warn(message: str) -> None:
    warnings.warn(without_passwords(message), RollickWarning, stacklevel=2)


def nearest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower()[:200], by_lower_case, n=1, cutoff=likeness)
    return by_lower_case[near[0]] if near else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the nearest choice; empty if none is near."""
    choice = nearest(word, choices)
    return f" Did you mean {choice}?" if choice else ""


def brief(value: object, limit: int = 60) -> str:
    """A user's value for a message: quoted, on one line, without passwords, and cut to `limit` characters."""
    text = without_passwords(" ".join(repr(value).split("\n")))
    return text if len(text) <= limit else text[: limit - 3] + "..."


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def require_extra(module: str, extra: str, feature: str, package: str = "rollick") -> None:
    """Says what to install if the optional `module` is missing. `extra` is one of `package`'s."""
    if importlib.util.find_spec(module) is None:
        remedy = f'Install {package} with its [{extra}] extra (pip install "{package}[{extra}]")'
        if package == "rollick":
            remedy = f'Install Rollick with its [{extra}] extra (in a clone: pip install ".[{extra}]")'
        raise InputError(f"{feature} needs {module}, which is not installed. {remedy}, or run: pip install {module}")


def failure_for(error: SystemExit) -> RunError:
    """For a `sys.exit` in the user's code."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return RunError(
        f"{place.filename}, line {place.lineno}, called exit({brief(error.code)}) before the work was done. "
        "An env ends an episode with terminated or truncated, and a callback ends a run with self.stop()."
    )
