"""Works out what is evaluated, and in which env: each checkpoint or baseline, for each point of a grid."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
from pydantic import Field

from rollick.base import imports
from rollick.base.config import Section, validate
from rollick.base.errors import InputError, did_you_mean
from rollick.base.passwords import without_secrets
from rollick.config import grids, search_spaces
from rollick.config.changes import left_for
from rollick.config.given import with_env
from rollick.config.implied_workers import with_implied_workers
from rollick.config.named_code import names_a_function
from rollick.config.policy_configs import PolicyConfig
from rollick.config.presets import find_preset
from rollick.config.run import DEFAULT_ALGORITHM, CallbackEntry
from rollick.config.run_trust import require_trust
from rollick.config.sources import ConfigSource
from rollick.envs.adapters.registered import import_package_of
from rollick.envs.config import EnvConfig
from rollick.envs.make import ENVS, Factory
from rollick.placement.config import WorkersConfig
from rollick.policies.policy import Policy
from rollick.policies.simple import RANDOM
from rollick.runs import locate
from rollick.runs.storage import uris
from rollick.training.evaluating import settings_to_evaluate_in
from rollick.training.origin import Origin
from rollick.training.stored import origin_of, rebuild
from rollick.workflows.evaluate.players import Baseline
from rollick.workflows.load import split_overrides

Source = Policy | str | os.PathLike[str] | Factory
"""A policy, a run, or for a baseline an env."""
EVERY_CHECKPOINT = "@all"


class Settings(Section):
    """The config keys that an evaluation takes."""

    env: EnvConfig
    workers: WorkersConfig = Field(default_factory=WorkersConfig)
    callbacks: list[CallbackEntry] = Field(default_factory=list)
    policies: dict[str, PolicyConfig] = Field(default_factory=dict)

    @property
    def replaced(self) -> dict[str, str]:
        """The frozen policies that replace some of the run's, by name."""
        if any(policy.model_fields_set != {"frozen"} or policy.frozen is None for policy in self.policies.values()):
            raise InputError("Under `policies`, an evaluation takes only policies.NAME.frozen.")
        return {name: str(policy.frozen) for name, policy in self.policies.items()}


class Subject(NamedTuple):
    """One policy in one env."""

    name: str | None
    policy: Policy | Baseline
    is_whole_run: bool
    """Whether the rewards of all the policies that its run trained count."""
    overrides: dict[str, Any]
    settings: Settings
    factory: Factory | None

    @property
    def origin(self) -> Origin | None:
        return self.policy.origin if isinstance(self.policy, Policy) else None


def means_several(source: Source | Sequence[Source], given: ConfigSource) -> bool:
    """Whether `evaluate` returns a list. RUN@all gives one even if the run has a single checkpoint."""
    return isinstance(source, list | tuple) or _means_every_checkpoint(source) or grids.has_grid(given)


def _means_every_checkpoint(source: object) -> bool:
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    return text.endswith(EVERY_CHECKPOINT) and not os.path.exists(text)  # noqa: PTH110 (never raises)


def _each_of(source: Source) -> Sequence[Source]:
    if not isinstance(source, str | os.PathLike) or not _means_every_checkpoint(source):
        return [source]
    run = os.fspath(source).removesuffix(EVERY_CHECKPOINT)
    return [f"{run}@{step}" for step in locate.list_checkpoints(locate.parse_reference(run).folder)] or [run]


def subjects_of(
    sources: Sequence[Source], given: ConfigSource, factory: Factory | None, policy: Baseline | None, trust: bool
) -> Iterator[Subject]:
    points = grids.points(given)
    for source in itertools.chain.from_iterable(map(_each_of, sources)):
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        for point in points:
            shown = {".".join(key): value for key, value in search_spaces.leaves(without_secrets(point.values))}
            chosen, origin, rest, source_factory = _open(source, point, policy, trust)
            settings = settings_for(origin, rest, factory or source_factory, trust)
            yield Subject(name, chosen, policy is None and name is not None, shown, *settings)


def _names_an_env(text: str, is_baseline: bool) -> bool:
    if uris.is_uri(text) or any(os.path.isdir(os.path.expanduser(path)) for path in (text, text.rpartition("@")[0])):  # noqa: PTH111, PTH112
        return False
    import_package_of(text)
    is_known = text in gymnasium.registry or text in ENVS.names() or imports.names_code(text)
    if not is_known and not is_baseline and (hint := did_you_mean(text, gymnasium.registry)) and "/" not in text:
        raise InputError(f"There is no run folder {text}, and no env of that name.{hint}")
    return is_baseline or is_known


def _open(
    source: Source, given: ConfigSource, policy: Baseline | None, trust_code: bool
) -> tuple[Policy | Baseline, Origin | None, ConfigSource, Factory | None]:
    """Returns the policy, the run that it comes from, the overrides that are left, and any env factory."""
    is_baseline = callable(policy) or policy == RANDOM or names_a_function(policy)
    if isinstance(source, Policy):
        if policy is not None and policy != (source.origin and source.origin.name):
            raise InputError("The source is a policy already. To choose another with policy=, name a run or an env.")
        return source, source.origin, given, None
    if isinstance(source, str | os.PathLike) and not _names_an_env(os.fspath(source), is_baseline):
        if is_baseline:
            saved = locate.open_checkpoint(locate.parse_reference(source))
            if policy not in saved.trained_policies():  # The run may have a policy that is called "random".
                return policy or RANDOM, origin_of(saved, trust_code), given, None
        loaded, rest = load_for_evaluation(source, given, policy, trust_code)  # type: ignore[arg-type]
        return loaded, loaded.origin, rest, None
    if policy is not None and not is_baseline:
        raise InputError(f"With an env and no run, the policy is random or file.py:function, not {policy}.")
    named, factory = with_env(None, os.fspath(source) if isinstance(source, os.PathLike) else source)
    # The baseline sees the env with the same preprocessing as a run with the default algorithm's preset.
    preset = find_preset(str(named.under(given).get("env", "id")), DEFAULT_ALGORITHM)[1].get("env", {})
    preset = {key: value for key, value in preset.items() if key != "count"}
    return policy or RANDOM, None, ConfigSource({"env": preset}).under(named).under(given), factory


def load_for_evaluation(
    run: str | os.PathLike[str], given: ConfigSource, name: str | None, trust_code: bool
) -> tuple[Policy, ConfigSource]:
    """Loads the named policy, or else the first trained one. Also returns the overrides that are not for it."""
    saved = locate.open_checkpoint(locate.parse_reference(run))
    for_load, rest = split_overrides(given)
    return rebuild(saved, name or next(iter(saved.trained_policies()), None), for_load, trust_code), rest


def settings_for(
    origin: Origin | None, given: ConfigSource, factory: Factory | None, trust_code: bool
) -> tuple[Settings, Factory | None]:
    """The env is the run's, changed by its `eval.env`, and then by `given`."""
    if key := next((key for key in given.values if key not in Settings.model_fields), None):
        hint = " Use --seed (in Python, seed=)." if key == "seed" else ""
        raise InputError(f"{key} cannot be set in an evaluation, which takes env and workers keys and callbacks.{hint}")
    stored = ConfigSource()
    if origin:
        stored = left_for(settings_to_evaluate_in(origin.env, origin.eval_env), given)
        if not stored.under(given).get("env", "id"):
            raise InputError("This run was trained from data, without an env. Name one to evaluate it in with env=.")
        if not origin.trusted:
            _check_trust(stored, given, origin, trust_code)
        if not given.get("env", "id") and stored.get("env", "id") == origin.env.get("id"):
            factory = origin.env_factory()
    values: dict[str, Any] = with_implied_workers(stored, given).values
    if "env" not in values:
        raise InputError("This policy does not come from a run, so evaluate needs env=.")
    return validate(Settings, values, {}), factory


def _check_trust(merged: ConfigSource, given: ConfigSource, origin: Origin, trust_code: bool) -> None:
    """Checks the run's env code that the evaluation still uses. Trust is recorded under the run's own keys."""
    stored = ConfigSource({"env": origin.env, "eval": {"env": origin.eval_env}}).named_code()
    used = {code.name for code in merged.under(given).named_code()} - {code.name for code in given.named_code()}
    try:
        require_trust([code for code in stored if code.name in used], origin.run_id, origin.path, trust_code)
    except InputError as error:  # The error suggests eval.env=..., which an evaluation spells env=...
        raise InputError(re.sub(r"\beval\.(env[\w.]*=)", r"\1", str(error))) from None
