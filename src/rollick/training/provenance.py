"""What run.json says about where and how a run was made."""

import datetime
import platform
import sys
from typing import Any

from rollick.base.passwords import HIDDEN, is_secret_key, without_passwords
from rollick.base.version import __version__

_PACKAGES = ("numpy", "numba", "llvmlite", "gymnasium", "torch")


def _command() -> list[str]:
    """A script of the user's own may take a secret as in --api-key KEY."""
    words = [str(word) for word in sys.argv]
    shown = []
    for previous, word in zip(["", *words], words, strict=False):
        name, equals, _ = word.partition("=")
        if previous.startswith("-") and "=" not in previous and is_secret_key((previous,)):
            shown.append(HIDDEN)
        elif equals and is_secret_key((name,)):
            shown.append(without_passwords(f"{name}={HIDDEN}"))
        else:
            shown.append(without_passwords(word))
    return shown


def provenance() -> dict[str, Any]:
    versions = {name: str(sys.modules[name].__version__) for name in _PACKAGES if sys.modules.get(name)}
    return {
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "command": _command(),
        "host": {"name": platform.node(), "system": platform.system(), "machine": platform.machine()},
        "packages": {"rollick": __version__, "python": platform.python_version(), **versions},
    }
