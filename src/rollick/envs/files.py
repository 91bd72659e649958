"""Finds the files and folders that an env's kwargs name. An Env class says which those are, in `file_kwargs`."""

import hashlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollick.base.errors import InputError
from rollick.envs.make import Factory, find_factory


def _is_file_or_folder(path: Path) -> bool:
    """Not a pipe or a device, which a checksum would drain, or read for ever."""
    return os.path.isfile(path) or os.path.isdir(path)  # noqa: PTH112, PTH113 (they never raise)


def named_files(
    env: Mapping[str, Any], factory: Factory | None, folder_of: Callable[[str], str] = lambda key: ""
) -> dict[str, str]:
    """Absolute paths by key, for an `env` section. A relative one is sought in `folder_of(key)` first.

    One that is missing is left out, for the env to report.
    """
    paths = {}
    names = {key: name for key, name in env["kwargs"].items() if isinstance(name, str)}
    for key, name in names.items():
        candidates = (Path(folder, os.path.expanduser(name)) for folder in (folder_of(key), ""))  # noqa: PTH111 (never raises)
        if path := next(filter(_is_file_or_folder, candidates), None):
            paths[key] = os.path.abspath(path)  # noqa: PTH100 (it keeps links)
    if paths and not factory:  # only now, so that other envs are not imported early
        with suppress(InputError):
            factory = find_factory(env["id"])
    return {key: path for key, path in paths.items() if key in getattr(factory, "file_kwargs", ())}


def checksums(env: Mapping[str, Any], factory: Factory | None) -> dict[str, str]:
    """Those of the named files, by key. Folders have none: they may hold much that the env never reads."""
    digests = {}
    for key, path in named_files(env, factory).items():
        with suppress(OSError), Path(path).open("rb") as file:
            digests[key] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests
