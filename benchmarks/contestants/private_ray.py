"""Import this before Ray.

Without it Ray reports its use, asks a cloud's metadata service who hosts it, and looks for a public address.
"""

import os
import tempfile
from pathlib import Path

_HOME = tempfile.TemporaryDirectory()
Path(_HOME.name, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
os.environ.update(HOME=_HOME.name, RAY_USAGE_STATS_ENABLED="0", RAY_USAGE_STATS_REPORT_URL="disabled:")
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
