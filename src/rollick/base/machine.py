"""How many cores and how much memory this process is given."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from rollick.base.errors import InputError

MOST_THREADS = 256
IS_POSIX = os.name == "posix"
"""Worker processes, learners and Ray's nodes rely on process groups and on inherited descriptors."""
_CGROUP, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_shares: list[int] = []


def _groups() -> list[Path]:
    """This process's control group and those around it. A container has the root; Slurm and systemd go deeper."""
    group = Path()
    with suppress(OSError, ValueError):
        group = Path(next((line[4:] for line in _MEMBERSHIP.read_text().splitlines() if line.startswith("0::/")), ""))
    return [_CGROUP / path for path in (group, *group.parents)]


def _limits(*files: str) -> list[list[int]]:
    """The numbers in these files, for each control group that sets such a limit."""
    limits = []
    for group in _groups():
        with suppress(OSError, ValueError):
            limits.append([int(word) for name in files for word in (group / name).read_text().split()])
    return [numbers for numbers in limits if min(numbers, default=0) > 0]


def cache_root() -> Path:
    return Path(os.environ.get("ROLLICK_CACHE_DIR") or platformdirs.user_cache_dir("rollick"))


@contextmanager
def only_cores(count: int) -> Iterator[None]:
    """Within the block, `usable_cores` is at most `count`, since other trials of a sweep have the rest."""
    _shares.append(count)
    try:
        yield
    finally:
        _shares.pop()


def usable_cores() -> int:
    """The cores that affinity and a container's quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _limits("cpu.max") or _limits("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min([cores, *_shares, *(math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2)])


def memory_bytes() -> int:
    """The machine's memory, or the container's limit if that is lower."""
    import psutil

    limits = _limits("memory.max") or _limits("memory/memory.limit_in_bytes")
    return min([int(psutil.virtual_memory().total), *(limit[0] for limit in limits)])


def check_memory(needs: dict[str, int]) -> None:
    """Refuses work that cannot fit. `needs` maps what is held, with the keys that size it, to bytes."""
    total = sum(needs.values())
    limit = memory_bytes()
    if total > limit:
        largest = max(needs, key=needs.__getitem__)
        raise InputError(
            f"This run needs about {total / 1e9:,.1f} GB of memory, and the limit here is "
            f"{limit / 1e9:,.1f} GB. The largest part, {needs[largest] / 1e9:,.1f} GB, is {largest}."
        )


def require_posix(feature: str, remedy: str = "") -> None:
    if not IS_POSIX:
        raise InputError(f"{feature} needs Linux or macOS, or on Windows WSL. {remedy}".rstrip())
