"""Converts each config in another tool's file, applies the overrides, and gathers the notes and the refusals."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from rollick.algos.off_policy import OffPolicyAlgorithm
from rollick.algos.registry import find_algorithm
from rollick.base import yaml_text
from rollick.base.config import Key, keys_of, validate
from rollick.base.errors import InputError, count_of
from rollick.base.machine import usable_cores
from rollick.base.passwords import without_passwords
from rollick.config.run import Config
from rollick.config.sources import ConfigSource
from rollick.workflows.convert import points
from rollick.workflows.convert.draft import Draft, Note, Unconvertible, Verdict
from rollick.workflows.convert.recognition import Tool

_FIRST_SECTIONS = ("name", "preset", "env", "algo", "net", "workers", "stop", "eval", "checkpoint")
_MAX_REFUSALS_SHOWN = 20


@dataclass(frozen=True)
class Conversion:
    """Another tool's file as Rollick configs. docs/guides/convert.md explains the fields."""

    tool: str
    configs: list[dict[str, Any]]
    settings: dict[str, Any]
    notes: list[str] = field(repr=False)
    approximated: list[str] = field(repr=False)
    dropped: list[str] = field(repr=False)
    _without_effect: list[str] = field(repr=False)

    def summary(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}


def convert_document(
    document: yaml_text.Document, file_name: str, tool: Tool, overrides: ConfigSource, *, lenient: bool
) -> Conversion:
    """The result's `settings` leave out the keys that the overrides search over. The caller adds those."""
    converter = importlib.import_module(f"{__package__}.{tool}")
    plain, searched = points.split_search(overrides.values)
    notes = [Note("adapted", "", None, remark) for remark in document.remarks]
    configs = []
    samples = set()
    lenient_would_help = not lenient
    for draft in converter.expand(Draft(file_name, overrides, document.lines, document.value, (), [])):
        try:
            converter.convert(draft)
        except Unconvertible:
            notes.append(draft.notes[-1])
            lenient_would_help = False
            continue
        _fit_workers(draft)
        _fit_limits(draft)
        _turn_off_auto_scaling(draft)
        notes += draft.notes
        if lenient or not any(note.verdict == "refused" for note in draft.notes):
            configs.append(_checked(draft, ConfigSource(plain, overrides.origins)))
            samples.add(draft.samples)
    refusals = [note for note in dict.fromkeys(notes) if note.verdict == "refused"]
    if not configs or (refusals and not lenient):
        raise _refusal(refusals, file_name, suggest_lenient=lenient_would_help or bool(configs))
    if len(samples) > 1:
        notes.append(Note("approximated", "num_samples", None, f"every config gets the largest, {max(samples)}"))
    distinct = points.distinct(configs)
    if repeats := len(configs) - len(distinct):
        text = f"{count_of(repeats, 'config')} would repeat another, so each runs once. tune.seeds=N gives each N seeds"
        notes.append(Note("adapted", "", None, text))
    notes = [note._replace(verdict="dropped") if note.verdict == "refused" else note for note in dict.fromkeys(notes)]
    notes.sort(key=lambda note: (get_args(Verdict).index(note.verdict), note.line or 0))
    texts = [without_passwords(str(note)) for note in notes]
    approximated = [text for text in texts if text.startswith("approximated")]
    dropped = [text for text in texts if text.startswith("dropped")]
    idle = dict.fromkeys(note.key.rpartition(".")[2] for note in notes if note.verdict == "no effect")
    fixed = points.distinct([points.without(config, searched) for config in distinct]) if searched else distinct
    return Conversion(tool, distinct, points.as_one(fixed, max(samples)), texts, approximated, dropped, [*idle])


def _refusal(refusals: list[Note], file_name: str, *, suggest_lenient: bool) -> InputError:
    lines = []
    for note in sorted(refusals, key=lambda note: note.line or 0)[:_MAX_REFUSALS_SHOWN]:
        where = f"{file_name}, line {note.line}" if note.line else file_name
        lines.append(": ".join(filter(None, [where, note.key, note.text])) + ("" if note.text.endswith("?") else "."))
    if len(refusals) > len(lines):
        lines.append(f"And {len(refusals) - len(lines):,} more.")
    if suggest_lenient:
        lines.append("To go on without what is refused, add --lenient.")
    return InputError("\n".join(lines))


def _fit_workers(draft: Draft) -> None:
    """Starts no more workers than there are cores or envs."""
    if not (wanted := draft.settings.get("workers.count")) or draft.is_given("workers.count"):
        return
    cores = usable_cores()
    envs = draft.given("env.count")
    on_cluster = draft.given("workers.address") or draft.given("workers.backend") == "ray"
    room = min(wanted if on_cluster else cores, envs if type(envs) is int and envs > 0 else wanted)
    if wanted > room:
        draft.settings["workers.count"] = room
        reason = f"this machine has {count_of(cores, 'core')}" if room == cores else f"env.count is {envs}"
        text = f"{reason}, so the envs are shared among {count_of(room, 'worker')} and not {wanted:,}"
        key = draft.sources.get("workers.count")
        draft.note(key or (*draft.key, "num_workers"), "adapted", text, is_written=key is not None)


def _fit_limits(draft: Draft) -> None:
    """Keeps Rollick from adding its default limit on steps."""
    if not any(key.startswith("stop.") for key in draft.settings) and not draft.is_given("stop"):
        draft.settings["stop.steps"] = None
    bounded = "stop.steps stop.seconds stop.iterations"
    if not any(map(draft.settings.get, bounded.split())) and not draft.is_given(bounded):
        draft.remark("adapted", "the file sets no limit on steps or time, and nor does this. stop.steps=N adds one")


def _turn_off_auto_scaling(draft: Draft) -> None:
    """By default Rollick decides from the data what to clip and scale, which these tools do not."""
    draft.settings.setdefault("algo.reward.clip", None)
    if isinstance(find_algorithm(draft.settings["algo.name"]), OffPolicyAlgorithm):
        draft.settings.setdefault("algo.reward.scale", 1.0)
        draft.settings.setdefault("algo.normalize_observations", False)
    if draft.settings["algo.name"] in ("dqn", "apex"):
        draft.settings.setdefault("algo.huber", 1.0)


def _checked(draft: Draft, overrides: ConfigSource) -> dict[str, Any]:
    """The draft as a nested config, with the overrides. It is validated as `train` would, importing nothing."""
    if draft.given("net.module"):  # A module is the whole network.
        parts = ("net.encoder.", "net.recurrent")
        draft.settings = {key: value for key, value in draft.settings.items() if not key.startswith(parts)}
    # The converter has already applied env= and algo=, and may have changed them.
    chosen = points.nested({key: draft.settings[key] for key in ("env.id", "algo.name")})
    values = ConfigSource(points.nested(draft.settings)).under(overrides).under(ConfigSource(chosen)).values
    try:
        _validate(values, {}, suggest=False)
    except InputError:  # Validate again to raise the error with lines and suggestions, which are slow to work out.
        lines = {tuple(key.split(".")): draft.line_of(source) for key, source in draft.sources.items()}
        origins = {key: f"{draft.file_name}, line {line}" for key, line in lines.items() if line}
        _validate(values, {(name,): draft.file_name for name in values} | origins | overrides.origins)
    return {name: values[name] for name in _FIRST_SECTIONS if name in values} | values


def _validate(values: dict[str, Any], origins: Mapping[Key, str], *, suggest: bool = True) -> None:
    section = find_algorithm(values["algo"]["name"]).Config
    known = [*keys_of(Config), *keys_of(section, ("algo",))] if suggest else []
    algo = validate(section, values["algo"], origins, ("algo",), known)
    validate(Config, values | {"algo": algo}, origins, (), known)
