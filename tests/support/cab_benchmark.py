"""The exact measures of benchmarks/cabs.py."""

import runpy

from support.command import TESTS

_NAMES = runpy.run_path(str(TESTS.parent / "benchmarks/cabs.py"))
earnings, scores_of = _NAMES["earnings"], _NAMES["scores_of"]
