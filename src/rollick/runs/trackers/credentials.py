"""Finds the trackers' credentials, which the config only points to. No message here quotes them."""

import os
import re
import stat
from pathlib import Path
from urllib.parse import unquote

from rollick.base.errors import InputError
from rollick.runs.trackers.config import MongoConfig

_LONGEST_URL_BYTES = 16_384
_OR_GO_WITHOUT = "To train without MongoDB, add track.sacred.mongo=null."


def mongo_url(config: MongoConfig) -> str:
    if config.url_file:
        source = f"track.sacred.mongo.url_file: {config.url_file}"
        url = _read_private(Path(config.url_file), source)
    else:
        source = f"track.sacred.mongo.url_from: the variable {config.url_from}"
        url = os.environ.get(config.url_from or "", "").strip()
        if not url:
            raise InputError(f"{source} is not set. {_OR_GO_WITHOUT}")
    if not re.fullmatch(r"mongodb(\+srv)?://.+", url):
        raise InputError(f"{source} should hold one URL that starts with mongodb:// or mongodb+srv://.")
    # Else a part of the password would be taken for a host or a database, and be looked up or quoted.
    if re.search(r"://[^?]*[/@][^?]*@|://[^/@]*\?[^=]*@", url):
        raise InputError(f"{source} has a /, ? or @ in its user name or password. Write those as %2F, %3F and %40.")
    return url


def _read_private(path: Path, source: str) -> str:
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            raise InputError(f"{source} is not a file.")
        if os.name == "posix" and mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise InputError(f"{source} is open to other users. Make it private with chmod 600.")
        with path.open("rb") as file:
            data = file.read(_LONGEST_URL_BYTES + 1)
    except OSError as error:
        raise InputError(f"{source} cannot be read: {error.strerror}. {_OR_GO_WITHOUT}") from None
    if len(data) > _LONGEST_URL_BYTES:
        raise InputError(f"{source} is too long for a URL: the limit is {_LONGEST_URL_BYTES:,} bytes.")
    return data.decode("utf-8-sig", errors="replace").strip()


def known_passwords(mongo: str | None) -> set[str]:
    """Those that the trackers use, as they are written and as they are meant."""
    passwords = {os.environ.get(name, "") for name in ("MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN")}
    for url in (mongo or "", os.environ.get("MLFLOW_TRACKING_URI", "")):
        passwords.update(re.findall(r"://[^/:]*:([^/]*)@", url), re.findall(r"(?i)password=([^&]*)", url))
    return passwords | set(map(unquote, passwords))
