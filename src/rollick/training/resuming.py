"""The complete config of a run that is resumed, and the keys that cannot change then."""

import copy
from contextlib import suppress
from pathlib import Path
from typing import Any

import pydantic

from rollick.algos.off_policy import OffPolicyAlgorithm
from rollick.algos.registry import find_algorithm
from rollick.base.config import Key, Section, located_name, validate
from rollick.base.errors import InputError, brief
from rollick.base.secret_values import with_secrets_of
from rollick.config import reading
from rollick.config.changes import differences, left_for, same_task
from rollick.config.idle_keys import idle_in_run
from rollick.config.implied_workers import with_implied_workers
from rollick.config.learners import with_torchrun_count
from rollick.config.migration import migrated
from rollick.config.named_code import without_code_names
from rollick.config.policy_configs import sections_for
from rollick.config.resolve import DEFAULT_BUDGET_STEPS, Plan, complete_config, refuse_a_sweep
from rollick.config.run import Config, StopConfig
from rollick.config.run_trust import check_trust
from rollick.config.schedule_lengths import refitted
from rollick.config.sources import ConfigSource
from rollick.config.stored_config import stored_settings
from rollick.envs.make import Factory
from rollick.networks.config import SHAPE_KEYS
from rollick.runs import checkpoint, metrics_log, ranking
from rollick.runs.checkpoint import Checkpoint
from rollick.runs.metrics_log import Metrics
from rollick.training.stopping import limits_reached

_FIXED_KEYS = ("algo.name", "seed", "selfplay.pool", *(f"net.{key}" for key in SHAPE_KEYS))
_FIRST_WEIGHTS_KEYS = (("init_from",), ("net", "init"), ("net", "actor_gain"), ("net", "log_std_init"))


def plan_resume(
    run: Path,
    run_id: str,
    saved: Checkpoint | None,
    given: ConfigSource,
    factory: Factory | None,
    trust_code: bool,
    so_far: Metrics,
    fetched_from: str | None,
) -> Plan:
    """The run's config.yaml with the overrides. `so_far` are the metrics that it resumes from."""
    refuse_a_sweep(given)
    given = ConfigSource({"storage": fetched_from}).under(given) if fetched_from else given
    path = run / checkpoint.CONFIG
    present = stored_settings(saved) if saved and not path.exists() else reading.from_file(path)
    if saved:
        present = migrated(present, saved)
    stored = left_for(present, given)
    in_use = stored.updated({"init_from": None}) if saved else stored  # only a run's start opens init_from
    is_own = check_trust(in_use, given, run_id, run, trust_code)
    if given.get("stop"):  # a new limit is pointless while an old one stops the run at once
        stop = validate(StopConfig, stored.get("stop") or {}, stored.origins, ("stop",))
        met = limits_reached(stop, so_far, saved is not None and ranking.has_enough_episodes(saved.manifest))
        stored = stored.updated({"stop": dict.fromkeys(met)})
    if given.get("stop", "metric") and stored.get("stop", "metric"):  # or a mistyped name would outlive its correction
        logged = {name for line in metrics_log.read_history(run) for name in line}
        limits = {name: limit for name, limit in stored.get("stop", "metric").items() if name in logged}
        stored = stored.updated({"stop": {"metric": None}}).updated({"stop": {"metric": limits}})
    merged = with_implied_workers(stored, with_torchrun_count(given), resumes=True)
    config = complete_config(merged, DEFAULT_BUDGET_STEPS, factory)
    is_format_1 = saved is not None and saved.manifest["format"] == 1
    config = refitted(config, present, given, so_far, only_if_ended=is_format_1)
    before = _with_defaults(stored_settings(saved) if saved else present, config)
    after = config.model_dump()
    before = with_secrets_of(before, after)
    if saved:
        _refuse_other_first_weights(present, given)
        _refuse_fixed_changes(before, after, merged, ())
        for name in sorted(config.policies.keys() & before.get("policies", {})):
            old, new = (sections_for(ConfigSource(values), name).values for values in (before, after))
            _refuse_fixed_changes(old, new, merged, ("policies", name))
    algorithm = find_algorithm(config.algo.name)
    # The encoding says only how the same files are read.
    data_changes = [change for change in differences(before.get("data"), after["data"]) if change.key != ("encoding",)]
    if saved and config.data and isinstance(algorithm, OffPolicyAlgorithm) and data_changes:
        raise InputError("data fills the replay buffer at a run's start, so it cannot be set on resume. Use init_from.")
    same = algorithm.is_offline or same_task(before.get("env") or {}, after["env"])
    return Plan(config, factory, None, is_own, tuple(differences(before, after)), same, idle_in_run(given, config))


def _with_defaults(stored: ConfigSource, like: Config) -> dict[str, Any]:
    """A stored config with the keys that were added since it was written. Nothing is imported for it."""
    optional = {name: field for name, field in Config.model_fields.items() if name != "algo"}
    # pydantic 2.10.0 calls no default factory without `validated_data`.
    values = {name: field.get_default(call_default_factory=True, validated_data={}) for name, field in optional.items()}
    values |= stored.values | {"env": stored.get("env") or None}
    for name, section in like:
        if isinstance(section, Section) and values.get(name) is not None:
            with suppress(pydantic.ValidationError):  # as another algorithm's section does; it then differs anyway
                values[name] = type(section).model_validate(stored.get(name) or {}).model_dump()
    values["policies"] = copy.deepcopy(values["policies"])
    for name, policy in values["policies"].items():
        algorithm = stored.get("policies", name, "algo", "name")
        is_stored_whole = algorithm not in (None, like.algo.name)
        if is_stored_whole and name in like.policies and like.policies[name].algo.get("name") == algorithm:
            with suppress(pydantic.ValidationError):
                policy["algo"] = find_algorithm(algorithm).Config.model_validate(policy["algo"]).model_dump()
    return values


def fixed_keys(algorithm: str) -> list[Key]:
    """Those that a resume cannot change."""
    names = (*_FIXED_KEYS, *(f"algo.{key}" for key in find_algorithm(algorithm).fixed_keys))
    return [tuple(name.split(".")) for name in names]


def _refuse_other_first_weights(stored: ConfigSource, given: ConfigSource) -> None:
    for key in _FIRST_WEIGHTS_KEYS:
        if given.get(*key) not in (None, stored.get(*key)):
            raise InputError(
                f"{located_name(key, given.origins)} sets a run's first weights, and a resume goes on from "
                "its checkpoint's. Leave it out, or start a new run."
            )


def _refuse_fixed_changes(before: dict[str, Any], after: dict[str, Any], merged: ConfigSource, within: Key) -> None:
    changes = list(differences(without_code_names(before), without_code_names(after)))
    for fixed in fixed_keys(after["algo"]["name"]):
        for change in changes:
            if change.key[: len(fixed)] != fixed[: len(change.key)]:
                continue
            start = f"{located_name((*within, *change.key), merged.origins)} is"
            if len(change.key) < len(fixed):
                was, wanted = ("off", "on") if change.before is None else ("on", "off")
                raise InputError(
                    f"{start} {was} in this run, and cannot be turned {wanted} on resume. Start a new run."
                )
            raise InputError(
                f"{start} {brief(change.before)} in this run, and cannot become {brief(change.after)} on resume. "
                "Start a new run; init_from=RUN takes over the weights of the same network."
            )
