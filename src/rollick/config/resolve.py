"""From what the user gave to a complete config."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rollick.algos.registry import find_algorithm
from rollick.base import yaml_text
from rollick.base.config import Key, keys_of, locate, located_name, validate
from rollick.base.errors import InputError
from rollick.base.secret_values import require_secrets
from rollick.config import reading, search_spaces
from rollick.config.anchoring import anchor_env_files
from rollick.config.changes import Change
from rollick.config.given import Overrides, Source, read_given
from rollick.config.idle_keys import idle_in_run
from rollick.config.implied_workers import with_auto_workers, with_implied_workers
from rollick.config.imported import inherited_settings
from rollick.config.learners import with_torchrun_count
from rollick.config.policy_configs import recipe_for
from rollick.config.presets import ANY_ENV, TENSOR_ENVS, find_preset, tensor_preset
from rollick.config.run import DEFAULT_ALGORITHM, Config
from rollick.config.run_trust import runs_by_uri
from rollick.config.schedule_lengths import with_lengths
from rollick.config.sources import ConfigSource
from rollick.envs.make import Factory
from rollick.runs.storage import uris

DEFAULT_BUDGET_STEPS = 1_000_000


class Plan(NamedTuple):
    """A complete config, with what the trainer must know of how it came about."""

    config: Config
    factory: Factory | None
    preset: str | None
    is_own: bool
    """Whether this user named all of the config's code, rather than trusting a stranger's run once."""
    changes: tuple[Change, ...] = ()
    """On resume: how the config differs from the one that the run had reached."""
    same_task: bool = True
    """On resume: whether the saved episodes and scores belong to this env."""
    idle_keys: Mapping[Key, str] = {}
    """A warning for each key that the user set to no effect."""


def plan_new_run(source: Source, overrides: Overrides, trust_code: bool, *, tensor_envs: int = 0) -> Plan:
    """`tensor_envs` is the number of envs in the run's simulator, if that has been built."""
    base, later, factory, is_own = read_given(source, overrides, trust_code)
    given = with_implied_workers(base, with_torchrun_count(later))
    refuse_a_sweep(given)
    inherited = inherited_settings(given)
    key = str(given.get("env", "id")), str(inherited.under(given).get("algo", "name") or DEFAULT_ALGORITHM)
    wanted = given.values.get("preset", "auto") == "auto"
    preset_name, preset = find_preset(*key) if wanted else (None, {})
    if wanted and preset_name in (None, ANY_ENV) and (for_tensors := tensor_preset(key[1], tensor_envs)):
        preset_name, preset = TENSOR_ENVS, for_tensors
    budget = preset.pop("stop", {}).get("steps", DEFAULT_BUDGET_STEPS)
    if not given.get("env"):
        preset.pop("env", None)
    if given.get("selfplay") in (None, False):
        preset.pop("selfplay", None)
    if given.get("algo", "tau") not in (None, 1):  # a period for copies would all but stop soft updates
        preset.get("algo", {}).pop("target_every", None)
    preset = {section: keys for section, keys in preset.items() if section not in inherited.values}
    merged = reading.from_mapping(preset).under(inherited).under(given)
    if not given.get("stop") and isinstance(given.get("stop"), dict | None):
        merged = merged.updated({"stop": {"steps": budget}})
    if tensor_envs:  # schedules go by it
        merged = merged.updated({"env": {"count": tensor_envs}})
    config = with_auto_workers(complete_config(merged, budget, factory), merged, factory)
    return Plan(config, factory, preset_name, is_own, idle_keys=idle_in_run(given, config))


def refuse_a_sweep(given: ConfigSource) -> None:
    """Under `kwargs`, what looks like a search space may be just what the user's own code takes."""
    spaces = (space.key for space in search_spaces.dimensions(given.values) if "kwargs" not in space.key)
    key = ("tune",) if "tune" in given.values else next(spaces, None)
    if key:
        name = located_name(key, given.origins)
        raise InputError(f"{name} belongs to a sweep, and this is one run. Use `rollick tune`.")


def complete_config(merged: ConfigSource, budget_steps: int, factory: Factory | None) -> Config:
    """Validates, gives each schedule its length, and sets every key, so that the result depends on no default."""
    values = dict(merged.values)
    origins = merged.origins
    require_secrets(values)
    if values.get("preset", "auto") in (None, False):
        values["preset"] = "none"
    algo = {"name": DEFAULT_ALGORITHM, **values.get("algo", {})}
    try:
        algorithm = find_algorithm(algo["name"])
    except InputError as error:
        raise InputError(locate(("algo", "name"), origins) + str(error)) from None
    known = [*keys_of(Config), *keys_of(algorithm.Config, ("algo",))]
    values["algo"] = validate(algorithm.Config, algo, origins, ("algo",), known)
    config = validate(Config, values, origins, (), known)

    complete: dict[str, Any] = config.model_dump() | {"preset": "none"}
    anchor_env_files(ConfigSource(complete, origins), factory)
    for uri in runs_by_uri(ConfigSource(complete)).values():
        uris.checked(uri)  # a password in one would be stored
    if config.storage is not None:
        try:
            complete["storage"] = uris.setting_for(config.storage)
        except InputError as error:
            raise InputError(f"{locate(('storage',), origins)}storage: {error}") from None
    for name, policy in complete["policies"].items():
        recipe = recipe_for(ConfigSource(complete, origins), name)
        if recipe.algo.name != config.algo.name:
            policy["algo"] = recipe.algo.model_dump()
    yaml_text.check_storable(complete, "The complete config")
    return with_lengths(validate(Config, complete, {}), budget_steps)
