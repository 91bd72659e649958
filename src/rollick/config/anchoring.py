"""Makes the paths in settings absolute, seeking each beside the file that named it first."""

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
TRACKER_PLACES = (("track", "mlflow", "url"), ("track", "sacred", "mongo", "url_from"), *TRACKER_PATHS)


def anchor_paths(values: dict[str, Any], folder: Path | None) -> None:
    def anchored(name: str) -> str:
        with suppress(OSError, ValueError, RuntimeError):  # a path that cannot exist is reported when it is opened
            return imports.with_absolute_path(name, folder)
        return name

    for *within, key in named_code.LISTS:
        section = ConfigSource(values).get(*within)
        entries = section.get(key, []) if isinstance(section, dict) else []
        if not isinstance(entries, list) and not is_space(entries, (key,)):
            section[key] = [] if entries is None else [entries]
    named_code.rename_code(values, anchored)
    if isinstance(tune := values.get("tune"), dict) and imports.names_code(tune.get("function")):
        tune["function"] = anchored(tune["function"])
    if isinstance(workers := values.get("workers"), dict) and (files := workers.get("files")):
        workers["files"] = [_absolute(path, folder) for path in (files if isinstance(files, list) else [files])]
    for *within, key in TRACKER_PATHS:
        if isinstance(section := ConfigSource(values).get(*within), dict) and key in section:
            section[key] = _absolute(section[key], folder)
    if "init_from" in values:
        values["init_from"] = _absolute(values["init_from"], folder)
    for policy in policies.values() if isinstance(policies := values.get("policies"), dict) else ():
        if isinstance(policy, dict) and policy.get("frozen") not in (None, RANDOM):
            frozen = policy["frozen"]
            policy["frozen"] = frozen if named_code.names_a_function(frozen) else _absolute(frozen, folder)
    if isinstance(data := values.get("data"), dict) and (paths := data.get("path")):
        data["path"] = (
            [_absolute(path, folder) for path in paths] if isinstance(paths, list) else _absolute(paths, folder)
        )


def anchor_options(values: dict[str, Any], folder: Path) -> None:
    """The paths among a search space's options are sought beside the file too."""
    for space in search_spaces.dimensions({name: value for name, value in values.items() if name != "tune"}):
        for place, option in enumerate(space.values if isinstance(space.values, list) else ()):
            if not isinstance(option, int | float | None):
                found = search_spaces.with_values(copy.deepcopy(values), {space.name: copy.deepcopy(option)})
                anchor_paths(found, folder)
                for part in space.key:
                    found = found[int(part)] if isinstance(found, list) else found.get(part, option)
                space.values[place] = found


def _absolute(source: Any, folder: Path | None) -> Any:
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

        own_id, usual_id = settings.get(*section, "id"), settings.get("env", "id")
        if isinstance(kwargs := settings.get(*section, "kwargs"), dict) and (env_id := own_id or usual_id):
            kwargs |= named_files({"id": env_id, "kwargs": kwargs}, factory if env_id == usual_id else None, folder_of)

    anchor("env")
    anchor("eval", "env")
