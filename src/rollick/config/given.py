"""What the user gave, as config sources: an env, a file or a dict, and the overrides."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium

from rollick.base import yaml_text
from rollick.base.errors import InputError, brief
from rollick.config import reading
from rollick.config.run import Config
from rollick.config.run_trust import check_trust, needing_trust, run_that_stores
from rollick.config.sources import ConfigSource
from rollick.envs.make import Factory, id_for
from rollick.runs import checkpoint
from rollick.runs.locate import SWEEP_RECORD, is_run

_FILE_SUFFIXES = (".yaml", ".yml", ".json")
Source = str | os.PathLike[str] | Config | Mapping[str, Any] | Factory
"""An env id, a config file, a Config, a dict of settings, or a function that makes an env."""
Overrides = Mapping[str, Any] | ConfigSource | None


@dataclass(frozen=True)
class ParsedFile:
    """A config file that has been read already, to see which tool it is for."""

    path: Path
    document: yaml_text.Document

    def __fspath__(self) -> str:
        return str(self.path)


def with_env(overrides: Overrides, env: str | Factory | None) -> tuple[ConfigSource, Factory | None]:
    """The overrides as a ConfigSource, and the env factory, which comes from `env` or from the overrides' "env"."""
    if isinstance(overrides, Mapping) and callable(overrides.get("env")):
        env = env or overrides["env"]
        overrides = {key: value for key, value in overrides.items() if key != "env"}
    given = reading.from_mapping(overrides)
    if env is None:
        return given, None
    if isinstance(env, str):
        return given.under(reading.from_mapping({"env": env})), None
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        raise InputError("Rollick makes its own copies of an env. Pass a function that makes one: lambda: MyEnv().")
    if not callable(env):
        raise InputError(f"Expected an env id, a config file, a Config or an env factory, not {brief(env)}.")
    return given.updated({"env": {"id": id_for(env)}}), env


def read_given(
    source: Source, overrides: Overrides, trust_code: bool
) -> tuple[ConfigSource, ConfigSource, Factory | None, bool]:
    """The source's settings, the overrides, the env factory, and whether this user named all of the code."""
    later, factory = with_env(overrides, None)
    is_own = True
    if isinstance(source, Config):
        base = reading.from_mapping(source.model_dump(exclude_unset=True))
    elif isinstance(source, str | os.PathLike) and is_config_file(source):
        path = Path(os.path.expanduser(source))  # noqa: PTH111 (never raises)
        base = reading.from_file(path, source.document if isinstance(source, ParsedFile) else None)
        if needing_trust(base) and (run_id := run_that_stores(path)) is not None:
            is_own = check_trust(base, later, run_id, path, trust_code)
    else:
        base, from_source = with_env(source, None) if isinstance(source, Mapping) else with_env(None, source)  # type: ignore[arg-type]
        if not later.get("env", "id"):
            factory = from_source
    return base, later, factory, is_own


def is_config_file(source: str | os.PathLike[str]) -> bool:
    text = os.fspath(source)
    if os.path.isdir(text) and is_run(Path(text)):  # noqa: PTH112 (never raises)
        raise InputError(f"{text} is a run. Continue it with `rollick resume`, or train its {checkpoint.CONFIG} again.")
    if os.path.isfile(Path(text, SWEEP_RECORD)):  # noqa: PTH113 (never raises)
        raise InputError(f"{text} is a sweep. Continue it with `rollick resume`, or tune its sweep.yaml again.")
    if text.lower().endswith((".parquet", ".csv", ".tsv")):
        raise InputError(f"{text} holds data, not a config. Write it as in: rollick train algo=bc data={text}")
    if not isinstance(source, str) or text.lower().endswith(_FILE_SUFFIXES):
        return True
    is_readable = os.path.exists(text) and not os.path.isdir(text)  # noqa: PTH110, PTH112 (a pipe will do)
    return is_readable and not text.endswith(".py") and text not in gymnasium.registry
