"""A sweep makes each trial's config anew from sweep.yaml. One that began in format 1 keeps that format's defaults."""

import re
from typing import Any

from rollick.config.migration import as_in_format_1
from rollick.config.presets import ANY_ENV, ATARI_GAMES, PRESETS, find_preset
from rollick.config.run import DEFAULT_ALGORITHM
from rollick.config.sources import ConfigSource

# Format 1 could not say "auto" for these keys of `algo`, and had these defaults where there is "auto" now.
_IN_PLACE_OF_AUTO = {"normalize_observations": False, "huber": 1.0}
_REWARD_IN_PLACE_OF_AUTO = {"scale": 1.0, "clip": None}
_GAMES_WITH_A_PRESET = re.compile(r"(ale_py:)?ALE/.*|.*NoFrameskip-v4")


def settings_as_in_format_1(settings: ConfigSource) -> ConfigSource:
    """The settings of one trial, before its preset is applied."""
    env_id = str(settings.get("env", "id"))
    algorithm = str(settings.get("algo", "name") or DEFAULT_ALGORITHM)
    had_no_preset = settings.values.get("preset", "auto") == "auto" and not _GAMES_WITH_A_PRESET.fullmatch(env_id)
    if had_no_preset and find_preset(env_id, algorithm)[0] == ATARI_GAMES:
        general = {key: value for key, value in PRESETS.get((ANY_ENV, algorithm), {}).items() if key != "stop"}
        settings = ConfigSource(general).under(settings).under(ConfigSource({"preset": "none"}))
    return as_in_format_1(settings)


def restore_format_1_defaults(config: dict[str, Any]) -> None:
    """It needs a complete config, since the keys depend on the algorithm."""
    for section in (config, *config["policies"].values()):
        algo = section.get("algo") or {}
        _replace_auto(algo, _IN_PLACE_OF_AUTO)
        _replace_auto(algo.get("reward") or {}, _REWARD_IN_PLACE_OF_AUTO)


def _replace_auto(section: dict[str, Any], earlier: dict[str, Any]) -> None:
    for key, value in earlier.items():
        if section.get(key) == "auto":
            section[key] = value
