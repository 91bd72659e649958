"""What a check finds, and how an error or a warning becomes a finding."""

import sysconfig
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rollick.base.errors import RollickError, RollickWarning
from rollick.base.passwords import without_passwords
from rollick.training.interrupts import exits_as_failures

LEVELS = ("error", "warning", "note")
_LIBRARIES = (str(Path(__file__).parents[2]), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")


@dataclass(frozen=True)
class Finding:
    level: Literal["error", "warning", "note"]
    """An error blocks training; a warning is likely to harm it; a note may well be intended."""
    code: str
    message: str
    mend: str = ""
    """How to fix it. Empty if the message says that."""


@contextmanager
def reported(findings: list[Finding]) -> Iterator[None]:
    """Adds what `train` would have raised or warned of. Other libraries' warnings repeat our own findings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            with exits_as_failures():
                yield
        except RollickError as error:
            findings.append(Finding("error", "refused", str(error)))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = next((frame for frame in frames[::-1] if not frame.filename.startswith(_LIBRARIES)), frames[-1])
            message = f"{type(error).__name__} in {place.name} ({place.filename}, line {place.lineno}): {error}"
            message = without_passwords(message)
            findings.append(Finding("error", "raised", message, "Run `rollick train` to see the whole traceback."))
    findings += [Finding("warning", "warned", str(each.message)) for each in caught if each.category is RollickWarning]
