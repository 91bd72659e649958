"""What `workers` becomes when a run is given an address, told to use Ray, or started by `rollick launch`."""

import os

from rollick.base.errors import warn
from rollick.cluster.settings import LAUNCHED_VARIABLE
from rollick.config.sources import ConfigSource
from rollick.placement.config import WorkersConfig


def is_launched() -> bool:
    return os.environ.get(LAUNCHED_VARIABLE) == "1"


def with_implied_workers(earlier: ConfigSource, given: ConfigSource, *, resumes: bool = False) -> ConfigSource:
    """`given` over a file's or a run's settings. A stored count of 0 is only the default, and so gives way."""
    merged = earlier.under(given)
    backend, count = earlier.get("workers", "backend"), earlier.get("workers", "count")
    if not isinstance(merged.get("workers") or {}, dict) or given.get("workers", "backend") not in (None, "ray"):
        return merged
    is_for_the_job = is_launched() and (resumes or not (backend == "process" and count))
    has_address = given.get("workers", "address") or (backend is None and merged.get("workers", "address"))
    if is_for_the_job or has_address or given.get("workers", "backend"):
        count = "auto" if not count or (is_for_the_job and resumes) else count
    elif backend != "ray":
        return merged
    return earlier.updated({"workers": {"backend": "ray", "count": "auto" if count is None else count}}).under(given)


def warn_of_an_idle_cluster(workers: WorkersConfig) -> None:
    if is_launched() and (workers.backend != "ray" or workers.count == 0):
        warn(
            "This run has no workers on Ray, so the job's other nodes idle. Add workers.backend=ray workers.count=auto."
        )
