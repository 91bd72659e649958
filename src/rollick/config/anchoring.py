"""Makes the paths in settings absolute, looking for each beside the file that named it first."""

import copy
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollick.base import imports
from rollick.base.config import origin_of
from rollick.config import named_code, search_spaces
from rollick.config.search_spaces import is_space
from rollick.config.sources import ConfigSource
from rollick.data.datasets.config import MINARI_PREFIX
from rollick.envs.files import named_files
from rollick.envs.make import Factory
from rollick.policies.simple import RANDOM

TRACKER_PATHS = (("track", "sacred", "folder"), ("track", "sacred", "mongo", "url_file"))
TRACKER_PLACES = (
    ("track", "mlflow", "url"),
    ("track", "sacred", "mongo", "url_from"),
    *(("track", "wandb", key) for key in ("project", "entity")),
    *TRACKER_PATHS,
)


def anchor_paths(values: dict[str, Any], folder: Path | None) -> None:
    def anchored(name: str) -> str:
        with suppress(OSError, ValueError, RuntimeError):  # a path that cannot exist is reported when it is opened
            return imports.with_absolute_path(name, folder)
        return name

    settings = ConfigSource(values)
    for *within, key in named_code.LISTS:
        entries = settings.section(*within).get(key, [])
        if not isinstance(entries, list) and not is_space(entries, (key,)):
            settings.section(*within)[key] = [] if entries is None else [entries]
    named_code.rename_code(values, anchored)
    if imports.names_code(function := settings.get("tune", "function")):
        values["tune"]["function"] = anchored(function)
    if files := settings.get("workers", "files"):
        values["workers"]["files"] = _absolute(files if isinstance(files, list) else [files], folder)
    for *within, key in (("init_from",), ("data", "path"), *TRACKER_PATHS):
        section = settings.section(*within)
        if key in section:
            section[key] = _absolute(section[key], folder)
    for name in settings.section("policies"):
        frozen = settings.get("policies", name, "frozen")
        if frozen not in (None, RANDOM) and not named_code.names_a_function(frozen):
            values["policies"][name]["frozen"] = _absolute(frozen, folder)


def anchor_options(values: dict[str, Any], folder: Path) -> None:
    """The paths among a search space's options are looked for beside the file too."""
    for space in search_spaces.dimensions({name: value for name, value in values.items() if name != "tune"}):
        for index, option in enumerate(space.values if isinstance(space.values, list) else ()):
            if not isinstance(option, int | float | None):
                resolved = search_spaces.with_values(copy.deepcopy(values), {space.name: copy.deepcopy(option)})
                anchor_paths(resolved, folder)
                for part in space.key:
                    resolved = resolved[int(part)] if isinstance(resolved, list) else resolved.get(part, option)
                space.values[index] = resolved


def _absolute(source: Any, folder: Path | None) -> Any:
    if isinstance(source, list):
        return [_absolute(path, folder) for path in source]
    if not isinstance(source, str) or not source or re.match(r"\w\w+://", source) or source.startswith(MINARI_PREFIX):
        return source
    beside_file = folder is not None and os.path.exists(folder / re.sub(r"@\w+$", "", source))  # noqa: PTH110
    path = folder / source if folder is not None and beside_file else os.path.expanduser(source)  # noqa: PTH111
    return os.path.abspath(path)  # noqa: PTH100


def anchor_env_files(settings: ConfigSource, factory: Factory | None) -> None:
    """Unlike other paths, these are known only once the env's code may be imported."""

    def anchor(*section: str) -> None:
        def folder_of(key: str) -> str:
            return str(Path(origin_of((*section, "kwargs", key), settings.origins).rpartition(", line ")[0]).parent)

        usual_id = settings.get("env", "id")
        env_id = settings.get(*section, "id") or usual_id
        kwargs = settings.get(*section, "kwargs")
        if env_id and isinstance(kwargs, dict):
            kwargs |= named_files({"id": env_id, "kwargs": kwargs}, factory if env_id == usual_id else None, folder_of)

    anchor("env")
    anchor("eval", "env")
