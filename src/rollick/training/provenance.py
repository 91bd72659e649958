"""What run.json says about where and how a run was made."""

import datetime
import platform
import sys
from typing import Any

from rollick.base.passwords import without_passwords
from rollick.base.version import __version__

_PACKAGES = ("numpy", "numba", "llvmlite", "gymnasium", "torch")


def provenance() -> dict[str, Any]:
    versions = {name: str(sys.modules[name].__version__) for name in _PACKAGES if sys.modules.get(name)}
    return {
        "started": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "command": [without_passwords(str(word)) for word in sys.argv],
        "host": {"name": platform.node(), "system": platform.system(), "machine": platform.machine()},
        "packages": {"rollick": __version__, "python": platform.python_version(), **versions},
    }
