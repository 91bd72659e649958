"""Converts each point of a foreign file, applies the overrides, and gathers the notes and the refusals."""

import importlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, get_args

from rollick.algos.registry import find_algorithm
from rollick.algos.shared.off_policy import OffPolicy
from rollick.base import yaml_text
from rollick.base.config import Key, keys_of, validate
from rollick.base.errors import InputError, count_of
from rollick.base.machine import usable_cores
from rollick.base.passwords import without_passwords
from rollick.config.run import Config
from rollick.config.sources import ConfigSource
from rollick.workflows.convert import points
from rollick.workflows.convert.ledger import Ledger, Note, Unconvertible, Verdict
from rollick.workflows.convert.recognition import Tool

TOOL_NAMES = {"rl_games": "rl_games", "rllib": "RLlib", "zoo": "the RL Zoo"}
_FIRST_SECTIONS = ("name", "preset", "env", "algo", "net", "workers", "stop", "eval", "checkpoint")
_MOST_REFUSALS_SHOWN, _MOST_IDLE_SHOWN = 20, 40


@dataclass(frozen=True)
class Conversion:
    """Another tool's file in Rollick's terms. docs/guides/convert.md explains it."""

    tool: str
    configs: list[dict[str, Any]]
    settings: dict[str, Any]
    _notes: list[Note] = field(repr=False)

    def _texts(self, *verdicts: Verdict) -> list[str]:
        return [without_passwords(str(note)) for note in self._notes if note.verdict in verdicts]

    @property
    def notes(self) -> list[str]:
        return self._texts(*get_args(Verdict))

    @property
    def approximated(self) -> list[str]:
        return self._texts("approximated")

    @property
    def dropped(self) -> list[str]:
        return self._texts("dropped")

    def summary(self) -> dict[str, Any]:
        names = "tool", "configs", "settings", "notes", "approximated", "dropped"
        return {name: getattr(self, name) for name in names}


def notes_in_short(conversion: Conversion) -> Iterator[str]:
    """All that bears on the result in full, and then one line for the keys that have no effect."""
    yield from conversion._texts("dropped", "needs", "approximated", "adapted")
    idle = [note.key.rpartition(".")[2] for note in conversion._notes if note.verdict == "no effect"]
    if names := list(dict.fromkeys(idle)):
        more = len(names) - _MOST_IDLE_SHOWN
        yield f"no effect: {', '.join(names[:_MOST_IDLE_SHOWN])}" + f" and {more:,} more" * (more > 0)


def convert_document(
    document: yaml_text.Document, file_name: str, tool: Tool, overrides: ConfigSource, *, lenient: bool
) -> Conversion:
    """Its `settings` leave room for the overrides that are for `tune`, but do not hold them."""
    converter = importlib.import_module(f"{__package__}.{tool}")
    plain, searched = points.split_search(overrides.values)
    notes = dict.fromkeys(Note("adapted", "", None, remark) for remark in document.remarks)
    configs, samples, cores, is_hopeless = [], set(), usable_cores(), False
    for point in converter.expand(document, file_name, overrides):
        ledger = Ledger(point, file_name, overrides)
        try:
            converter.convert(ledger)
        except Unconvertible:
            notes[ledger.notes[-1]], is_hopeless = None, True
            continue
        _fit_workers(ledger, cores)
        _fit_limits(ledger)
        _keep_units(ledger)
        notes |= dict.fromkeys(ledger.notes)
        if lenient or not any(note.verdict == "refused" for note in ledger.notes):
            configs.append(_checked(ledger, ConfigSource(plain, overrides.origins)))
            samples.add(ledger.samples)
    refusals = [note for note in notes if note.verdict == "refused"]
    if not configs or (refusals and not lenient):
        raise _refusal(refusals, file_name, can_go_on=not lenient and (bool(configs) or not is_hopeless))
    if len(samples) > 1:
        notes[Note("approximated", "num_samples", None, f"every config gets the largest, {max(samples)}")] = None
    if twins := len(configs) - len(configs := points.distinct(configs)):
        text = f"{count_of(twins, 'config')} would repeat another, so each runs once. tune.seeds=N gives each N seeds"
        notes[Note("adapted", "", None, text)] = None
    kept = [note._replace(verdict="dropped") if note.verdict == "refused" else note for note in notes]
    kept.sort(key=lambda note: (get_args(Verdict).index(note.verdict), note.line or 0))
    roomy = points.distinct([points.without(config, searched) for config in configs]) if searched else configs
    return Conversion(tool, configs, points.as_one(roomy, max(samples)), kept)


def _refusal(refusals: list[Note], file_name: str, *, can_go_on: bool) -> InputError:
    lines = [
        f"{file_name}{f', line {note.line}' if note.line else ''}: {note.key}{': ' * bool(note.key)}{note.text}"
        for note in sorted(refusals, key=lambda note: note.line or 0)[:_MOST_REFUSALS_SHOWN]
    ]
    lines = [line if line.endswith("?") else f"{line}." for line in lines]
    if len(refusals) > len(lines):
        lines.append(f"And {len(refusals) - len(lines):,} more.")
    return InputError("\n".join(lines + ["To go on without what is refused, add --lenient."] * can_go_on))


def _fit_workers(ledger: Ledger, cores: int) -> None:
    if not (wanted := ledger.settings.get("workers.count")) or ledger.is_given("workers.count"):
        return
    envs = ledger.given("env.count")
    on_cluster = ledger.given("workers.address") or ledger.given("workers.backend") == "ray"
    room = min(wanted if on_cluster else cores, envs if type(envs) is int and envs > 0 else wanted)
    if wanted > room:
        ledger.settings["workers.count"] = room
        reason = f"this machine has {count_of(cores, 'core')}" if room == cores else f"env.count is {envs}"
        text = f"{reason}, so the envs are shared among {count_of(room, 'worker')} and not {wanted:,}"
        key = ledger.sources.get("workers.count")
        ledger.settle(key or (*ledger.point.key, "num_workers"), "adapted", text, is_written=key is not None)


def _fit_limits(ledger: Ledger) -> None:
    """Rollick would otherwise add a budget of its own."""
    if not any(key.startswith("stop.") for key in ledger.settings) and not ledger.is_given("stop"):
        ledger.settings["stop.steps"] = None
    bounded = "stop.steps stop.seconds stop.iterations"
    if not any(map(ledger.settings.get, bounded.split())) and not ledger.is_given(bounded):
        ledger.remark("adapted", "the file sets no limit on steps or time, and nor does this. stop.steps=N adds one")


def _keep_units(ledger: Ledger) -> None:
    """Rollick would otherwise judge from the data what to clip and to scale, which these tools do not."""
    ledger.settings.setdefault("algo.reward.clip", None)
    if isinstance(find_algorithm(ledger.settings["algo.name"]), OffPolicy):
        ledger.settings.setdefault("algo.reward.scale", 1.0)
        ledger.settings.setdefault("algo.normalize_observations", False)
    if ledger.settings["algo.name"] in ("dqn", "apex"):
        ledger.settings.setdefault("algo.huber", 1.0)


def _checked(ledger: Ledger, overrides: ConfigSource) -> dict[str, Any]:
    """The point as a nested config, with the overrides. It is validated as `train` would, importing nothing."""
    if ledger.given("net.module"):  # it is the whole network
        parts = ("net.encoder.", "net.recurrent")
        ledger.settings = {key: value for key, value in ledger.settings.items() if not key.startswith(parts)}
    # The converter has already made what it should of env= and algo=.
    chosen = points.nested({key: ledger.settings[key] for key in ("env.id", "algo.name")})
    values = ConfigSource(points.nested(ledger.settings)).under(overrides).under(ConfigSource(chosen)).values
    try:
        _validate(values, {}, suggest=False)
    except InputError:
        lines = {tuple(key.split(".")): ledger.line_of(source) for key, source in ledger.sources.items()}
        origins = {key: f"{ledger.file_name}, line {line}" for key, line in lines.items() if line}
        _validate(values, {(name,): ledger.file_name for name in values} | origins | overrides.origins)
    return {name: values[name] for name in _FIRST_SECTIONS if name in values} | values


def _validate(values: dict[str, Any], origins: Mapping[Key, str], *, suggest: bool = True) -> None:
    section = find_algorithm(values["algo"]["name"]).Config
    known = [*keys_of(Config), *keys_of(section, ("algo",))] if suggest else []
    algo = validate(section, values["algo"], origins, ("algo",), known)
    validate(Config, values | {"algo": algo}, origins, (), known)
