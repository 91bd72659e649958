"""The `track` section of the config, and the credentials that it points to. docs/guides/tracking.md explains it."""

import os
import re
import stat
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rollick.base.config import NotNegative, Section, as_label, by_flag
from rollick.base.errors import InputError
from rollick.base.passwords import without_passwords

_LONGEST_URL_BYTES = 16_384
_OR_GO_WITHOUT = "To train without MongoDB, add track.sacred.mongo=null."


def _check_url(url: str) -> str:
    # An InputError, since the usual message would show the value.
    if re.search(r"://[^?]*@", url) or without_passwords(url) != url:
        raise InputError(
            "track.mlflow.url is stored with the run, so it takes no user name, password or token. Use the variables "
            "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or put the whole URL in MLFLOW_TRACKING_URI."
        )
    if not re.fullmatch(r"[A-Za-z][\w+.-]*://\S+|databricks", url):
        raise InputError("track.mlflow.url should be an address such as http://127.0.0.1:5000.")
    return url


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise InputError(
            "track.sacred.mongo.url_from takes the name of the variable that holds the URL, as in MONGO_URL, with no $."
        )
    return name


def _check_database(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,63}", name):
        raise ValueError("should be at most 63 letters, digits, _ and -")
    return name


def _absolute(path: str) -> str:
    """So that it means the same when the run is resumed from another working folder."""
    if not path.strip() or "\0" in path or "://" in path:
        raise ValueError("should be a path on this machine")
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (these keep links, and never raise)


_Path = Annotated[str, AfterValidator(_absolute)]
_Name = Annotated[str, Field(min_length=1, max_length=250), BeforeValidator(as_label)]


class MLflowConfig(Section):
    experiment: _Name | None = None
    url: Annotated[str, AfterValidator(_check_url)] | None = None


class MongoConfig(Section):
    url_from: Annotated[str, AfterValidator(_check_variable)] | None = None
    url_file: _Path | None = None
    database: Annotated[str, AfterValidator(_check_database)] = "sacred"

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.url_from is None) == (self.url_file is None):
            raise ValueError("give either url_from, a variable that holds the URL, or url_file, a file that does")
        return self


class SacredConfig(Section):
    folder: _Path | None = Field("results", validate_default=True)
    mongo: Annotated[MongoConfig | None, BeforeValidator(by_flag)] = None


class WandBConfig(Section):
    project: _Name | None = None
    entity: _Name | None = None
    group: _Name | None = None
    tags: list[_Name] = Field(default_factory=list)
    mode: Literal["online", "offline"] | None = None


class TrackConfig(Section):
    tensorboard: Annotated[bool, BeforeValidator(lambda value: False if value is None else value)] = False
    mlflow: Annotated[MLflowConfig | None, BeforeValidator(by_flag)] = None
    sacred: Annotated[SacredConfig | None, BeforeValidator(by_flag)] = None
    wandb: Annotated[WandBConfig | None, BeforeValidator(by_flag)] = None
    every_seconds: NotNegative = 1.0
    """The usual gap between the lines that MLflow, Sacred and W&B get. With 0 they get all."""


def mongo_url(config: MongoConfig) -> str:
    """No message may quote it."""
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
    variables = "MLFLOW_TRACKING_PASSWORD", "MLFLOW_TRACKING_TOKEN", "WANDB_API_KEY"
    passwords = {os.environ.get(name, "") for name in variables}
    for url in (mongo or "", os.environ.get("MLFLOW_TRACKING_URI", "")):
        passwords.update(re.findall(r"://[^/:]*:([^/]*)@", url), re.findall(r"(?i)password=([^&]*)", url))
    return passwords | set(map(unquote, passwords))
