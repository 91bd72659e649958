"""`serve-learner`: checks the operator's options, and serves until a signal."""

import re
from collections.abc import Callable
from contextlib import closing

from rollick.algos.registry import ALGORITHMS
from rollick.base import imports
from rollick.base.config import DEVICE_PATTERN
from rollick.base.errors import InputError, brief
from rollick.base.machine import MOST_THREADS, memory_bytes, usable_cores
from rollick.networks.custom_modules import NETWORKS
from rollick.remote_learner.app import LearnerApp
from rollick.remote_learner.config import TOKEN_VARIABLE, read_token
from rollick.remote_learner.learner_pool import LearnerPool, PoolSettings
from rollick.remote_learner.server import Server
from rollick.workflows.console import say

_LARGEST = 10**6


def checked_settings(
    memory_mb: int | None, learners: int, threads: int | None, device: str, allow: list[str], variables: list[str]
) -> PoolSettings:
    _check_range("--max-memory-mb", memory_mb, 1, 1000 * _LARGEST)
    _check_range("--max-learners", learners, 1, _LARGEST)
    _check_range("--threads", threads, 1, MOST_THREADS)
    if not re.fullmatch(DEVICE_PATTERN, device):
        raise InputError(f"--device is {brief(device)}, but it should be auto, cpu, cuda, or a GPU as in cuda:1.")
    limit_bytes = memory_mb * 10**6 if memory_mb else memory_bytes() // 2
    threads = threads or min(usable_cores(), MOST_THREADS)
    return PoolSettings(limit_bytes, learners, threads, device, [_imported(name) for name in allow], variables)


def serve(
    settings: PoolSettings, host: str, port: int, max_body_mb: int, timeout: float, on_listening: Callable[[str], None]
) -> None:
    _check_range("--port", port, 0, 65535)
    _check_range("--max-body-mb", max_body_mb, 1, _LARGEST)
    _check_range("--timeout", timeout, 0.1, _LARGEST)
    token = read_token()
    with closing(LearnerPool(settings)) as pool:
        server = Server(LearnerApp(pool, token, max_body_mb * 10**6, timeout), host, port)
        callers = "with the token" if token else f"of any user of this machine, since {TOKEN_VARIABLE} is not set"
        say(f"Serving runs {callers}. To use it: rollick train ENV learner.url={server.url}")
        on_listening(server.url)
        server.run()


def _check_range(option: str, value: float | None, least: float, most: int) -> None:
    if value is not None and not least <= value <= most:
        raise InputError(f"{option} is {value}, but it should lie between {least:,} and {most:,}.")


def _imported(name: str) -> str:
    """Imports it now, so that a mistake shows at the start, and so that what the file registers is known."""
    if imports.names_code(name):
        name = imports.with_absolute_path(name, None)
        imports.import_object(name, "--allow")
    elif ALGORITHMS.find(name) is None and NETWORKS.find(name) is None:
        raise InputError(
            f"--allow: no algorithm or network is registered as {brief(name)}. For your own, write path/file.py:Class."
        )
    return name
