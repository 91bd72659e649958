"""A sweep makes each trial's config anew from sweep.yaml. One that began in format 1 keeps the defaults of then."""

from typing import Any

# Format 1 could not say "auto" for these keys of `algo`, and had these defaults where there is "auto" now.
_IN_PLACE_OF_AUTO = {"normalize_observations": False, "huber": 1.0}
_OF_THE_REWARD_IN_PLACE_OF_AUTO = {"scale": 1.0, "clip": None}


def restore_format_1_defaults(config: dict[str, Any]) -> None:
    """In a complete config, since it depends on the algorithm which keys there are."""
    for section in (config, *config["policies"].values()):
        algo = section.get("algo") or {}
        _replace_auto(algo, _IN_PLACE_OF_AUTO)
        _replace_auto(algo.get("reward") or {}, _OF_THE_REWARD_IN_PLACE_OF_AUTO)


def _replace_auto(section: dict[str, Any], earlier: dict[str, Any]) -> None:
    for key, value in earlier.items():
        if section.get(key) == "auto":
            section[key] = value
