"""A pytest plugin that orders the tests by their tiers, and fails one that starts a process without the mark for it."""

import sys
import traceback
from collections import defaultdict

import pytest

USUAL_SECONDS = {"service": 4.0, "slow": 5.0, "process": 2.0, "learning": 1.0}
UNMARKED_SECONDS = 0.03
STARTS = {"subprocess.Popen", "os.fork", "os.forkpty", "os.posix_spawn", "os.system"}
# These ask a small program of the system for a fact, some of them only in whichever test comes first.
LOOKUPS = {"importlib._bootstrap", "ctypes.util", "platform", "pygame.sysfont"}

_started = []


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """A file goes to one xdist worker, which builds its fixtures once. The longest groups start first."""
    groups = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))
        groups[item.get_closest_marker("xdist_group").args[0]].append(item)
    longest_first = sorted(groups.values(), key=lambda group: sum(map(_usual_seconds, group)), reverse=True)
    items[:] = [item for group in longest_first for item in group]


def _usual_seconds(item):
    return max((USUAL_SECONDS.get(mark.name, 0) for mark in item.iter_markers()), default=0) or UNMARKED_SECONDS


def pytest_configure():
    sys.addaudithook(_note_process)


def _note_process(event, arguments):
    if event in STARTS:
        callers = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())}
        if not callers & LOOKUPS:
            _started.append(f"{event}{arguments[:2]!r:.200}")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    _started.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """It fails afterwards, since the code under test could catch an error from the start of the process."""
    result = yield
    if _started and not (item.get_closest_marker("process") or item.get_closest_marker("service")):
        pytest.fail(
            f"This test, or a fixture of it, started a process: {_started[0]}\n"
            "Mark it with @pytest.mark.process, or with service if that is Ray, a server, a browser or SUMO. "
            "support.command.call_command runs a command without a process.",
            pytrace=False,
        )
    return result
