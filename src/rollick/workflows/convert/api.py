"""`convert`: another tool's config in Rollick's terms."""

import dataclasses
import os
from pathlib import Path
from typing import TYPE_CHECKING

from rollick.base import yaml_text
from rollick.base.errors import InputError, brief, count_of
from rollick.config import reading
from rollick.config.given import Overrides, ParsedFile, Source, is_config_file, with_env
from rollick.config.sources import ConfigSource
from rollick.runs.foreign import refuse_foreign_checkpoint
from rollick.workflows import console
from rollick.workflows.convert.recognition import has_own_keys, tool_of

if TYPE_CHECKING:
    from rollick.workflows.convert.conversion import Conversion


def convert(file: str | os.PathLike[str], /, overrides: Overrides = None, *, lenient: bool = False) -> "Conversion":
    """Reads a config of rl_games, RLlib or the RL Zoo. It imports neither that tool, nor the env, nor named code.

    `overrides` are Rollick's keys. With `lenient`, what would be refused is dropped, and listed.
    """
    from rollick.workflows.convert.conversion import convert_document
    from rollick.workflows.convert.points import split_search

    if not isinstance(file, str | os.PathLike) or "\0" in os.fspath(file):
        raise InputError(f"convert takes the path of a file, not {brief(file)}.")
    refuse_foreign_checkpoint(file)
    path, given = Path(os.path.expanduser(file)), reading.from_mapping(overrides)  # noqa: PTH111 (never raises)
    document = yaml_text.parse(yaml_text.read_text(path), str(path), foreign=True)
    if (tool := tool_of(document.value, path.name)) is None:
        if has_own_keys(document.value):
            raise InputError(f"{path} has Rollick's own keys, so it needs no converting: rollick train takes it.")
        raise InputError(
            f"{path} is no config of rl_games (which has `params`), RLlib (an experiment with `run`, or a "
            "params.json) or the RL Zoo (entries with `n_timesteps`)."
        )
    conversion = convert_document(document, str(path), tool, given, lenient=lenient)
    settings = ConfigSource(conversion.settings).under(ConfigSource(split_search(given.values)[1])).values
    return dataclasses.replace(conversion, settings=settings)


def in_own_terms(
    source: Source, overrides: Overrides, *, lenient: bool, quiet: bool = False, one_run: bool = False
) -> tuple[Source, Overrides]:
    """For a foreign file: its settings, and the overrides that are left for `tune`. Anything else means what it did.

    A pipe is not looked into, since it could not be read again. With `one_run`, a sweep is refused.
    """
    if not isinstance(source, str | os.PathLike) or not os.path.exists(name := os.path.expanduser(source)):  # noqa: PTH110, PTH111 (these never raise)
        return source, overrides
    refuse_foreign_checkpoint(source)
    if not os.path.isfile(name):  # noqa: PTH113 (never raises)
        return source, overrides
    try:
        document = yaml_text.parse(text := yaml_text.read_text(path := Path(name)), name, foreign=True)
    except InputError:  # whoever reads it next says what is wrong
        return source, overrides
    if (tool := tool_of(document.value, path.name)) is None:
        # By Rollick's own rules, only what gets a remark is read otherwise, and the lines of what is merged.
        is_read_alike = not document.remarks and "<<" not in text
        return ParsedFile(path, document) if is_read_alike and is_config_file(source) else source, overrides

    from rollick.workflows.convert.conversion import convert_document
    from rollick.workflows.convert.points import split_search

    given, factory = with_env(overrides, None)
    conversion = convert_document(document, name, tool, given, lenient=lenient)
    settings, sweep = dict(conversion.settings), f"rollick tune {console.short_path(path)}"
    if one_run and len(conversion.configs) > 1:
        raise InputError(f"{name} holds {len(conversion.configs):,} configs, so it is a sweep. Run it with: {sweep}")
    seeds = settings.pop("tune", {}).get("seeds") if one_run else None
    for note in conversion.dropped if quiet else ():
        console.say(note)
    if not quiet:
        say_notes(conversion, name)
        if seeds:
            console.say(f"  adapted: num_samples: this trains one of the {seeds} seeds. For all of them: {sweep}")
    left = ConfigSource(split_search(given.values)[1], given.origins)
    return settings, left.values | {"env": factory} if factory else left


def headline(conversion: "Conversion", file_name: str) -> str:
    from rollick.workflows.convert.conversion import TOOL_NAMES

    return (
        f"{file_name} is a file of {TOOL_NAMES[conversion.tool]}, with {count_of(len(conversion.configs), 'config')}."
    )


def say_notes(conversion: "Conversion", file_name: str) -> None:
    from rollick.workflows.convert.conversion import notes_in_short

    console.say("\n  ".join([headline(conversion, file_name), *notes_in_short(conversion)]))
