"""From what the user gave to a complete config: for a new run, and for one that is resumed."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import pydantic

from rollick.algos.registry import find_algorithm
from rollick.algos.shared.off_policy import OffPolicy
from rollick.base import trust, yaml_text
from rollick.base.config import Key, Section, keys_of, locate, origin_of, validate
from rollick.base.errors import InputError, brief, warn
from rollick.envs.files import named_files
from rollick.envs.make import Factory, id_for
from rollick.policies.config import SHAPE_KEYS
from rollick.runs import checkpoint, ranking
from rollick.runs.checkpoint import Checkpoint, DamagedCheckpoint
from rollick.runs.folder import RECORD, read_record
from rollick.runs.locate import CHECKPOINTS, SWEEP_RECORD, is_run
from rollick.runs.metrics_log import Metrics
from rollick.runs.storage import uris
from rollick.runs.storage.remote_path import Place
from rollick.training import layers, search_spaces
from rollick.training.changes import Change, differences, left_for, same_task
from rollick.training.config import DEFAULT_ALGORITHM, Config, StopConfig
from rollick.training.implied_workers import with_implied_workers
from rollick.training.layers import Layer
from rollick.training.named_code import without_code_names
from rollick.training.policy_configs import recipe_for, sections_for
from rollick.training.presets import find_preset
from rollick.training.stopping import limits_reached

DEFAULT_BUDGET_STEPS = 1_000_000
_FILE_SUFFIXES = (".yaml", ".yml", ".json")
_FIXED_KEYS = ("algo.name", "seed", "selfplay.pool", *(f"net.{key}" for key in SHAPE_KEYS))

Source = str | os.PathLike[str] | Config | Mapping[str, Any] | Factory
"""An env id, a config file, a Config, a dict of settings, or a function that makes an env."""
Overrides = Mapping[str, Any] | Layer | None


class Plan(NamedTuple):
    config: Config
    factory: Factory | None
    preset: str | None
    is_own: bool
    """Whether this user named all of the config's code, rather than trusting a stranger's run once."""
    changes: tuple[Change, ...] = ()
    """On resume: how the config differs from the one that the run had reached."""
    same_task: bool = True
    """On resume: whether the saved episodes and scores belong to this env."""


def config_text(config: Config) -> str:
    return yaml_text.dump(config.model_dump())


def stored_layer(saved: Checkpoint) -> Layer:
    """The config that a checkpoint was made with. Nothing is imported for it."""
    source = str(saved.path / checkpoint.CONFIG)
    with saved.interpreting():
        return layers.from_document(yaml_text.parse(saved.contents[checkpoint.CONFIG].decode(), source), source, None)


def with_env(overrides: Overrides, env: str | Factory | None) -> tuple[Layer, Factory | None]:
    """The overrides as a layer, and the env factory, which comes from `env` or from the overrides' "env"."""
    if isinstance(overrides, Mapping) and callable(overrides.get("env")):
        env, overrides = env or overrides["env"], {key: value for key, value in overrides.items() if key != "env"}
    layer = layers.from_mapping(overrides)
    if env is None:
        return layer, None
    if isinstance(env, str):
        return layer.under(layers.from_mapping({"env": env})), None
    if isinstance(env, gymnasium.Env | gymnasium.vector.VectorEnv):
        raise InputError("Rollick makes its own copies of an env. Pass a function that makes one: lambda: MyEnv().")
    if not callable(env):
        raise InputError(f"Expected an env id, a config file, a Config or an env factory, not {brief(env)}.")
    return layer.under(Layer({"env": {"id": id_for(env)}})), env


def _runs_by_uri(settings: Layer) -> dict[str, str]:
    """The other runs that these settings would fetch, by key."""
    names = policies if isinstance(policies := settings.get("policies"), dict) else {}
    keys = [("init_from",), *(("policies", name, "frozen") for name in names)]
    return {".".join(key): run for key in keys if isinstance(run := settings.get(*key), str) and uris.is_uri(run)}


def needing_trust(settings: Layer) -> list[trust.NamedCode]:
    return settings.needing_trust() + [trust.NamedCode(key, uri, {}) for key, uri in _runs_by_uri(settings).items()]


def check_trust(stored: Layer, given: Layer, run_id: str, run: Place, trust_code: bool) -> bool:
    """Applies the rule on code named in a run, to what `given` leaves of it. Returns whether it is the user's own."""
    used = {code[:2] for code in needing_trust(stored.under(given))} - {code[:2] for code in needing_trust(given)}
    return require_trust([code for code in needing_trust(stored) if code[:2] in used], run_id, run, trust_code)


def require_trust(named: list[trust.NamedCode], run_id: str, run: Place, trust_code: bool) -> bool:
    try:
        trust.require(run_id, named, str(run))
    except InputError:
        if not trust_code:
            raise
        return False
    return True


def misfit(error: DamagedCheckpoint, settings: Layer) -> InputError:
    """The error for weights that did not load. With the user's own network, the code is the likelier cause."""
    names = [code.name for code in settings.named_code() if code.key.startswith(("net.", "algo."))]
    if not names or error.__cause__ is None:
        return error
    return InputError(
        f"The stored weights do not fit what {' and '.join(names)} now builds: {error.__cause__}. "
        "Name the code that the run was made with."
    )


class Given(NamedTuple):
    base: Layer
    overrides: Layer
    factory: Factory | None
    is_own: bool


def read_given(source: Source, overrides: Overrides, trust_code: bool) -> Given:
    later, factory = with_env(overrides, None)
    is_own = True
    if isinstance(source, Config):
        base = layers.from_mapping(source.model_dump(exclude_unset=True))
    elif isinstance(source, Mapping):
        base, from_source = with_env(source, None)
        factory = factory or (None if later.get("env", "id") else from_source)
    elif isinstance(source, str | os.PathLike) and _is_file(source):
        path = Path(os.path.expanduser(source))  # noqa: PTH111 (never raises)
        base = layers.from_file(path)
        if needing_trust(base) and (run_id := _run_that_stores(path)) is not None:
            is_own = check_trust(base, later, run_id, path, trust_code)
    else:
        base, from_source = with_env(None, source)  # type: ignore[arg-type]
        factory = factory or (None if later.get("env", "id") else from_source)
    return Given(base, later, factory, is_own)


def plan_new_run(source: Source, overrides: Overrides, trust_code: bool) -> Plan:
    base, later, factory, is_own = read_given(source, overrides, trust_code)
    given = with_implied_workers(base, later)
    _refuse_a_sweep(given)
    key = str(given.get("env", "id")), str(given.get("algo", "name") or DEFAULT_ALGORITHM)
    wanted = given.values.get("preset", "auto") == "auto"
    preset_name, preset = find_preset(*key) if wanted else (None, {})
    budget = preset.pop("stop", {}).get("steps", DEFAULT_BUDGET_STEPS)
    if not given.get("env"):
        preset.pop("env", None)
    if given.get("selfplay") in (None, False):
        preset.pop("selfplay", None)
    if given.get("algo", "tau") not in (None, 1):  # a period for copies would all but stop soft updates
        preset.get("algo", {}).pop("target_every", None)
    merged = layers.from_mapping(preset).under(given)
    if not given.get("stop") and isinstance(given.get("stop"), dict | None):
        merged = merged.under(Layer({"stop": {"steps": budget}}))
    return Plan(_complete(merged, budget, factory), factory, preset_name, is_own)


def _refuse_a_sweep(given: Layer) -> None:
    """Under `kwargs`, what looks like a search space may be just what the user's own code takes."""
    spaces = [space.key for space in search_spaces.dimensions(given.values) if "kwargs" not in space.key]
    for key in [("tune",)] * ("tune" in given.values) + spaces:
        raise InputError(
            f"{locate(key, given.origins)}{'.'.join(key)} belongs to a sweep, and this is one run. Use `rollick tune`."
        )


def plan_resume(
    run: Path,
    run_id: str,
    saved: Checkpoint | None,
    overrides: Overrides,
    env: str | Factory | None,
    trust_code: bool,
    so_far: Metrics,
    fetched_from: str | None = None,
) -> Plan:
    """The run's config.yaml with the overrides. `so_far` are the metrics that it resumes from."""
    given, factory = with_env(overrides, env)
    _refuse_a_sweep(given)
    given = Layer({"storage": fetched_from}).under(given) if fetched_from else given
    path = run / checkpoint.CONFIG
    present = stored_layer(saved) if saved and not path.exists() else layers.from_file(path)
    stored = left_for(present, given)
    # Once there is a checkpoint, init_from is no longer opened.
    is_own = check_trust(stored.under(Layer({"init_from": None})) if saved else stored, given, run_id, run, trust_code)
    if given.get("stop"):  # a new limit is pointless while an old one stops the run at once
        stop = validate(StopConfig, stored.get("stop") or {}, stored.origins, ("stop",))
        met = limits_reached(stop, so_far, settled=saved is not None and ranking.is_settled(saved.manifest))
        stored = stored.under(Layer({"stop": dict.fromkeys(met)}))
    merged = with_implied_workers(stored, given, resumes=True)
    config = _complete(merged, DEFAULT_BUDGET_STEPS, factory)
    before, after = _with_defaults(stored_layer(saved) if saved else present, config), config.model_dump()
    if saved:
        _refuse_fixed_changes(before, after, merged, ())
        for name in (name for name in config.policies if name in before.get("policies", {})):
            old, new = (sections_for(Layer(values), name).values for values in (before, after))
            _refuse_fixed_changes(old, new, merged, ("policies", name))
    algorithm = find_algorithm(config.algo.name)
    if saved and config.data and isinstance(algorithm, OffPolicy) and before.get("data") != after["data"]:
        raise InputError("data fills the replay when a run starts, so it cannot be set on resume. Use init_from.")
    same = algorithm.is_offline or same_task(before.get("env") or {}, after["env"])
    return Plan(config, factory, None, is_own, tuple(differences(before, after)), same)


def _with_defaults(stored: Layer, like: Config) -> dict[str, Any]:
    """A stored config with the keys that were added since it was written. Nothing is imported for it."""
    optional = {name: field for name, field in Config.model_fields.items() if name != "algo"}
    values = {name: field.get_default(call_default_factory=True) for name, field in optional.items()}
    values |= stored.values | {"env": stored.get("env") or None}
    for name, section in like:
        if isinstance(section, Section) and values.get(name) is not None:
            with suppress(pydantic.ValidationError):  # as another algorithm's section does; it then differs anyway
                values[name] = type(section).model_validate(stored.get(name) or {}).model_dump()
    return values


def fixed_keys(algorithm: str) -> list[Key]:
    """Those that a resume cannot change."""
    names = (*_FIXED_KEYS, *(f"algo.{key}" for key in find_algorithm(algorithm).fixed_keys))
    return [tuple(name.split(".")) for name in names]


def _refuse_fixed_changes(before: dict[str, Any], after: dict[str, Any], merged: Layer, within: Key) -> None:
    changes = list(differences(without_code_names(before), without_code_names(after)))
    for fixed in fixed_keys(after["algo"]["name"]):
        for change in (change for change in changes if change.key[: len(fixed)] == fixed[: len(change.key)]):
            start = f"{locate((*within, *change.key), merged.origins)}{'.'.join((*within, change.name))} is"
            if len(change.key) < len(fixed):
                was, wanted = ("off", "on") if change.before is None else ("on", "off")
                raise InputError(
                    f"{start} {was} in this run, and cannot be turned {wanted} on resume. Start a new run."
                )
            raise InputError(
                f"{start} {brief(change.before)} in this run, and cannot become {brief(change.after)} on resume. "
                "Start a new run; init_from=RUN takes over the weights of the same network."
            )


def _run_that_stores(config: Path) -> str | None:
    """The id of the run whose config this is, or whose checkpoint's; None for a file of the user's own."""
    for folder in (path.parent for path in (config, config.resolve()) if path.name.lower() == checkpoint.CONFIG):
        # A run is often passed on in part, while a project may well have a config.yaml and checkpoints of its own.
        manifests = [*folder.glob(checkpoint.MANIFEST), *folder.glob(f"{CHECKPOINTS}/*/{checkpoint.MANIFEST}")]
        for manifest in manifests:
            with suppress(DamagedCheckpoint):
                return str(checkpoint.read_manifest(manifest.parent)["run_id"])
        if manifests or (folder / RECORD).exists():
            return str(read_record(folder).get("id", ""))
    return None


def _is_file(source: str | os.PathLike[str]) -> bool:
    text = os.fspath(source)
    if os.path.isdir(text) and is_run(Path(text)):  # noqa: PTH112 (never raises)
        raise InputError(f"{text} is a run. Continue it with `rollick resume`, or train its {checkpoint.CONFIG} again.")
    if os.path.isfile(Path(text, SWEEP_RECORD)):  # noqa: PTH113 (never raises)
        raise InputError(f"{text} is a sweep. Continue it with `rollick resume`, or tune its sweep.yaml again.")
    if text.lower().endswith((".parquet", ".csv", ".tsv")):
        raise InputError(f"{text} holds data, not a config. Write it as in: rollick train algo=bc data={text}")
    if not isinstance(source, str) or text.lower().endswith(_FILE_SUFFIXES):
        return True
    is_readable = os.path.exists(text) and not os.path.isdir(text)  # noqa: PTH110, PTH112 (a pipe will do)
    return is_readable and not text.endswith(".py") and text not in gymnasium.registry


def _complete(merged: Layer, budget_steps: int, factory: Factory | None) -> Config:
    """Validates, gives each schedule its length, and sets every key, so that the result depends on no default."""
    values, origins = dict(merged.values), merged.origins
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
    for key, value in config.env.kwargs.items() if config.env else ():
        if isinstance(value, str) and value.lower() in ("no", "off"):
            warn(f"env.kwargs.{key} is the text {value!r}, which Python takes as true. For a flag, write false.")
        elif value == "None":
            warn(f"env.kwargs.{key} is the text 'None'. For Python's None, write null.")

    complete: dict[str, Any] = config.model_dump() | {"preset": "none"}
    _anchor_env_files(Layer(complete, origins), factory)
    for uri in _runs_by_uri(Layer(complete)).values():
        uris.checked(uri)  # a password in one would be stored
    if config.storage is not None:
        try:
            complete["storage"] = uris.setting_for(config.storage)
        except InputError as error:
            raise InputError(f"{locate(('storage',), origins)}storage: {error}") from None
    for name, policy in complete["policies"].items():
        if (own := recipe_for(Layer(complete, origins), name).algo).name != config.algo.name:
            policy["algo"] = own.model_dump()
    for section in (complete, *complete["policies"].values()):
        _set_lengths(section["algo"], config.stop.steps or budget_steps)
    yaml_text.check_storable(complete, "The complete config")
    return validate(Config, complete, {})


def _anchor_env_files(settings: Layer, factory: Factory | None) -> None:
    """Unlike other paths, these are known only once the env's code may be imported."""

    def anchor(*section: str) -> None:
        def folder_of(key: str) -> str:
            return str(Path(origin_of((*section, "kwargs", key), settings.origins).rpartition(", line ")[0]).parent)

        own_id, usual_id = settings.get(*section, "id"), settings.get("env", "id")
        if isinstance(kwargs := settings.get(*section, "kwargs"), dict) and (env_id := own_id or usual_id):
            kwargs |= named_files({"id": env_id, "kwargs": kwargs}, factory if env_id == usual_id else None, folder_of)

    anchor("env")
    anchor("eval", "env")


def _set_lengths(section: dict[str, Any], steps: int) -> None:
    if section.get("schedule") == "linear" and section.get("steps") is None:
        section["steps"] = max(round(steps * section.get("fraction", 1)), 1)
    for value in section.values():
        if isinstance(value, dict):
            _set_lengths(value, steps)
