"""`convert`: turns another tool's config into Rollick's."""

import dataclasses
import os
from pathlib import Path

from rollick.base import yaml_text
from rollick.base.errors import InputError, brief, count_of
from rollick.config import reading
from rollick.config.given import Overrides, ParsedFile, Source, is_config_file, with_env
from rollick.config.sources import ConfigSource
from rollick.runs.foreign import refuse_foreign_checkpoint
from rollick.workflows import console
from rollick.workflows.convert.conversion import Conversion, convert_document
from rollick.workflows.convert.points import split_search
from rollick.workflows.convert.recognition import own_keys, tool_of

_TOOL_NAMES = {"rl_games": "an rl_games", "rllib": "an RLlib", "zoo": "an SB3 or RL Zoo"}
_MAX_NO_EFFECT_SHOWN = 40


def convert(file: str | os.PathLike[str], /, overrides: Overrides = None, *, lenient: bool = False) -> Conversion:
    """Reads a config of rl_games, RLlib or the RL Zoo. It imports neither that tool nor any code that is named.

    `overrides` are Rollick's keys. With `lenient`, unsupported keys are dropped and listed instead of refused.
    """
    if not isinstance(file, str | os.PathLike) or "\0" in os.fspath(file):
        raise InputError(f"convert takes the path of a file, not {brief(file)}.")
    refuse_foreign_checkpoint(file)
    path = Path(os.path.expanduser(file))  # noqa: PTH111 (never raises)
    given = reading.from_mapping(overrides)
    document = yaml_text.parse(yaml_text.read_text(path), str(path), foreign=True)
    if (tool := tool_of(document.value, path.name)) is None:
        if keys := own_keys(document.value):
            raise InputError(
                f"{path} has Rollick's own keys ({', '.join(keys)}), so it is not converted. If it is another tool's "
                "file, remove those and give them as key=value. If it is Rollick's, rollick check looks it over."
            )
        raise InputError(
            f"{path} is not a config of rl_games (which has `params`), RLlib (an experiment with `run`, or a "
            "params.json) or the RL Zoo (which has `n_timesteps`)."
        )
    conversion = convert_document(document, str(path), tool, given, lenient=lenient)
    settings = ConfigSource(conversion.settings).under(ConfigSource(split_search(given.values)[1])).values
    return dataclasses.replace(conversion, settings=settings)


def convert_if_foreign(
    source: Source, overrides: Overrides, *, lenient: bool, quiet: bool = False, one_run: bool = False
) -> tuple[Source, Overrides]:
    """Converts `source` if it is another tool's file, and returns it with the overrides that are left for `tune`.

    Any other source passes through. So does a pipe, which can be read only once. With `one_run`, a sweep is refused.
    """
    if not isinstance(source, str | os.PathLike) or not os.path.exists(name := os.path.expanduser(source)):  # noqa: PTH110, PTH111 (these never raise)
        return source, overrides
    refuse_foreign_checkpoint(source)
    path = Path(name)
    if not path.is_file():
        return source, overrides
    try:
        text = yaml_text.read_text(path)
        document = yaml_text.parse(text, name, foreign=True)
    except InputError:  # The usual config reader will report it.
        return source, overrides
    if (tool := tool_of(document.value, path.name)) is None:
        # Without remarks and merge keys, Rollick's stricter rules would give the same document, so it is reused.
        is_reusable = not document.remarks and "<<" not in text
        return ParsedFile(path, document) if is_reusable and is_config_file(source) else source, overrides

    given, factory = with_env(overrides, None)
    conversion = convert_document(document, name, tool, given, lenient=lenient)
    settings = dict(conversion.settings)
    command = f"rollick tune {console.short_path(path)}"
    if one_run and len(conversion.configs) > 1:
        raise InputError(f"{name} holds {len(conversion.configs):,} configs, so it is a sweep. Run it with: {command}")
    seeds = settings.pop("tune", {}).get("seeds") if one_run else None
    if not quiet:
        console.say(short_notes(conversion, name))
        if seeds:
            console.say(f"  adapted: num_samples: this trains one of the {seeds} seeds. For all of them: {command}")
    elif conversion.dropped:
        console.say("\n".join(conversion.dropped))
    left = ConfigSource(split_search(given.values)[1], given.origins)
    return settings, left.values | {"env": factory} if factory else left


def headline(conversion: Conversion, file_name: str) -> str:
    return f"{file_name} is {_TOOL_NAMES[conversion.tool]} file with {count_of(len(conversion.configs), 'config')}."


def short_notes(conversion: Conversion, file_name: str) -> str:
    """The notes that affect the result in full, and one line for the keys that have no effect."""
    lines = [note for note in conversion.notes if not note.startswith(("no effect", "mapped"))]
    if names := conversion._without_effect:
        more = f" and {len(names) - _MAX_NO_EFFECT_SHOWN:,} more" if len(names) > _MAX_NO_EFFECT_SHOWN else ""
        lines.append(f"no effect: {', '.join(names[:_MAX_NO_EFFECT_SHOWN])}{more}")
    return "\n  ".join([headline(conversion, file_name), *lines])
