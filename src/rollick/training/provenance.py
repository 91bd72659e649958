"""What run.json says about where and how a run was made."""

import datetime
import platform
import sys
from typing import Any

from rollick.base.passwords import HIDDEN, is_secret_key, without_passwords, without_secrets
from rollick.base.version import __version__

_PACKAGES = ("numpy", "numba", "llvmlite", "gymnasium", "torch")


def _command() -> list[str]:
    """A script of the user's own may take a secret as in --api-key KEY."""
    shown = []
    for word in without_secrets([str(word) for word in sys.argv]):
        name, equals, _ = word.partition("=")
        shown.append(without_passwords(f"{name}={HIDDEN}" if equals and is_secret_key((name,)) else word))
    return shown


def provenance() -> dict[str, Any]:
    versions = {name: str(sys.modules[name].__version__) for name in _PACKAGES if sys.modules.get(name)}
    return {
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "command": _command(),
        "host": {"name": platform.node(), "system": platform.system(), "machine": platform.machine()},
        "packages": {"rollick": __version__, "python": platform.python_version(), **versions},
    }
