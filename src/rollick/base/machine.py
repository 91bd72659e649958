"""How many cores and how much memory this process is given."""

import math
import os
from pathlib import Path

from rollick.base.errors import InputError

_CGROUP = Path("/sys/fs/cgroup")


def _container_limit(*files: str) -> list[int]:
    """The numbers in these control-group files; empty where there is no such limit."""
    try:
        numbers = [int(word) for name in files for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if all(number > 0 for number in numbers) else []


def usable_cores() -> int:
    """The cores that affinity and a container's quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _container_limit("cpu.max") or _container_limit("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(cores, math.ceil(quota[0] / quota[1])) if len(quota) == 2 else cores


def memory_bytes() -> int:
    """The machine's memory, or the container's limit if that is lower."""
    import psutil

    limits = _container_limit("memory.max") or _container_limit("memory/memory.limit_in_bytes")
    return min([int(psutil.virtual_memory().total), *limits])


def check_memory(needs: dict[str, int]) -> None:
    """Refuses work that cannot fit. `needs` maps what is held, with the keys that size it, to bytes."""
    total, limit = sum(needs.values()), memory_bytes()
    if total > limit:
        largest = max(needs, key=needs.__getitem__)
        raise InputError(
            f"This run needs about {total / 1e9:,.1f} GB of memory, and the limit here is "
            f"{limit / 1e9:,.1f} GB. The largest part, {needs[largest] / 1e9:,.1f} GB, is {largest}."
        )
