"""A stored config as flat text, and which of its settings set runs apart."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from rollick.base import passwords, yaml_text
from rollick.base.errors import InputError
from rollick.workflows.console import significant

Settings = dict[str, str]
"""By dotted key. A key whose value is null or empty is absent, as it is from a run that is older than the key."""

# These change neither what a run learns nor how fast.
_INCIDENTAL = re.compile(
    r"(seed|name|preset|storage|track|tune|checkpoint|eval\.(every_steps|episodes|seed|allow_missing)"
    r"|(env|eval\.env|data)\.round_observations"
    r"|workers\.(restarts|timeout_seconds|wait_seconds|address|files)|learner\.(\w+_seconds|max_reply_mb))(\.|$)"
)
# An older run lacks these keys, and means the same as a run that has them at these values.
_IMPLIED = {"env.legacy": "true", "eval.env.legacy": "true", "data.join_files": "false", "learners.count": "1"}
_IMPLIED |= {
    "algo.weight_decay": "0",
    "algo.sequence_length": "16",
    "algo.burn_in": "8",
    "net.layer_norm": "false",
    "net.residual_blocks": "0",
    "algo.policy_delay": "1",
    "net.cuda_graphs": "true",
}


def parse(text: str, source: str) -> Settings:
    """YAML is slow to parse and runs share most of their sections, so each section is parsed only once."""
    with suppress(InputError):
        sections = re.split(r"^(?=[a-z_]+:)", text, flags=re.MULTILINE)
        return {key: value for section in sections if section for key, value in _parse(section, source="").items()}
    return _parse(text, source)


@functools.lru_cache(maxsize=1024)
def _parse(text: str, source: str) -> Settings:
    values = yaml_text.parse(text, source).value
    if not isinstance(values, dict):
        raise InputError(f"{source} holds no settings.")
    passwords.remember(values)  # The run's error message may quote a password.
    return flat(values)


def flat(config: Mapping[str, Any]) -> Settings:
    return dict(_flatten(passwords.without_secrets(dict(config)), ""))


def _flatten(section: Mapping[Any, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in section.items():
        if isinstance(value, dict) and (not prefix or "schedule" not in value):
            yield from _flatten(value, f"{prefix}{key}.")
        elif (value is not None and value != []) or prefix.startswith("eval.env."):  # There, null clears a value.
            yield f"{prefix}{key}", as_text(value)


def as_text(value: Any) -> str:
    if isinstance(value, dict) and value.get("schedule") in ("linear", "cosine") and {"start", "end"} <= value.keys():
        rest = {key: item for key, item in value.items() if key not in ("schedule", "start", "end")}
        if rest.get("from_step") == 0:  # Format 1 lacks this key.
            del rest["from_step"]
        return f"{value['schedule']} {as_text(value['start'])} to {as_text(value['end'])} {as_text(rest)}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_text(value[key])}" for key in sorted(value, key=str)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_text, value)) + "]"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value, default=str)


def essential(settings: Settings) -> Settings:
    """The settings that affect what a run learns, or how fast."""
    return dict(item for item in settings.items() if not _INCIDENTAL.match(item[0]) and item not in _IMPLIED.items())


def differing(configs: Sequence[Settings]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len({config.get(key) for config in configs}) > 1]


def labels(configs: Sequence[Settings]) -> list[str]:
    """A distinct label for each: its algorithm if those differ, and what tells it from the others of that algorithm."""
    by_algorithm = defaultdict(list)
    for config in configs:
        by_algorithm[config.get("algo.name", "unknown")].append(config)
    keys = {algorithm: _distinguishing(group) for algorithm, group in by_algorithm.items()}
    names = []
    for config in configs:
        algorithm = config.get("algo.name", "unknown")
        words = [f"{key}={shortened(config.get(key, _IMPLIED.get(key, 'null')))}" for key in keys[algorithm]]
        names.append(" ".join(words if words and len(keys) == 1 else [algorithm, *words]))
    return [f"{name} #{names[: i + 1].count(name)}" if names.count(name) > 1 else name for i, name in enumerate(names)]


def _distinguishing(configs: Sequence[Settings]) -> list[str]:
    """All the keys that differ if they are few, and otherwise up to four that tell the configs apart."""
    keys = differing(configs)
    if len(keys) <= 3:
        return keys
    chosen: list[str] = []
    kinds = 1
    for key in keys:
        with_it = len({tuple(config.get(other) for other in (*chosen, key)) for config in configs})
        if with_it > kinds and len(chosen) < 4:
            chosen.append(key)
            kinds = with_it
    return chosen


def shortened(value: str) -> str:
    if re.fullmatch(r"-?[0-9]+\.[0-9]{6,}(e[-+][0-9]+)?", value):  # A search samples such long numbers.
        return significant(float(value), 3)
    if len(value) <= 60:
        return value
    return f"…{value[-40:]}" if value.startswith("/") else f"{value[:59]}…"
