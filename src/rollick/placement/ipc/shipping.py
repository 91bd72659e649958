"""Serializes a job for a worker, with the code that the driver's script defined or registered for it.

It is a pickle, which goes to the run's own workers, and is never stored.
"""

import functools
import importlib.abc
import importlib.util
import itertools
import pickle
import sys
import warnings
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import gymnasium

from rollick.algos.registry import ALGORITHMS
from rollick.base import imports
from rollick.base.errors import InputError
from rollick.base.registry import Registry
from rollick.envs import patches
from rollick.envs.files import named_files
from rollick.envs.make import ENVS
from rollick.networks.custom_modules import NETWORKS
from rollick.placement.ipc import sources
from rollick.placement.ipc.job import Job

_REGISTRIES: dict[str, Registry[Any]] = {"envs": ENVS, "networks": NETWORKS, "algorithms": ALGORITHMS}
_MAIN = "__main__:"
_REMEDY = (
    "Create what cannot be pickled (a lock, a connection, an open file) inside the factory, name the code as "
    "path/file.py:name, or set workers.count=0."
)


class Unshippable(InputError):
    """The job cannot reach a worker, although it may work inline."""


class SerializedPayload(NamedTuple):
    arguments: list[str]
    module_files: dict[str, str]
    specs: dict[str, bytes | str]
    """Gymnasium's registry, since a factory may use any id: each entry pickled, or else why it cannot be."""
    code: bytes
    fingerprints: dict[str, patches.Fingerprint]
    """Of the driver's env modules, which the user's script may have patched."""
    user_files: sources.Sources | None = None
    """The user's files, which a Ray actor installs before it unpacks the rest."""


class Payload(NamedTuple):
    content: Any
    settings: list[Any]
    """Plain values, whose strings may name code that the worker needs."""
    code: dict[str, Any]
    """The user's own objects in the content, by what a message calls them."""
    env_id: str | None
    """Set if the env comes from Gymnasium's registry."""


def payload_of(job: Job) -> Payload:
    entries = job.policy_mapping.entries.values()
    recipes = job.policy_mapping.recipes
    envs = [job.env, job.evaluation.env] if job.evaluation else [job.env]
    sections = [*envs, *(section for recipe in recipes for section in (recipe.net, recipe.algo))]
    functions = [job.policy_mapping.mapping, *(entry.frozen for entry in entries if isinstance(entry.frozen, str))]
    code: dict[str, Any] = {f"The env factory of {job.env.id}": job.factory}
    code |= {f"The algorithm {recipe.algo.name}": recipe.algorithm for recipe in recipes}
    settings = [*(section.model_dump() for section in sections), *functions]
    return Payload(job, settings, code, None if job.factory else job.env.id)


def pack_for_ray(payload: Payload, files: Sequence[str], *, on_this_machine: bool) -> SerializedPayload:
    names = set(_strings(payload.settings))
    for spec in filter(None, map(gymnasium.registry.get, list(names))):
        names |= set(_strings([spec.entry_point, spec.vector_entry_point]))
    files = [*files, *_env_files(payload)]
    return pack(payload)._replace(user_files=sources.gather(names, files, on_this_machine=on_this_machine))


def _env_files(payload: Payload) -> Iterator[str]:
    """A sweep's settings hold a whole config, in which a file may be one of a search space's options."""
    given = [code for code in payload.code.values() if hasattr(code, "file_kwargs")]
    sections = [settings.get("env", settings) for settings in payload.settings if isinstance(settings, dict)]
    for section in sections:
        if isinstance(section, dict) and isinstance(kwargs := section.get("kwargs"), dict):
            options = [{key: text} for key, value in kwargs.items() for text in _strings(value)]
            for env_id, option in itertools.product(_strings(section.get("id")), options):
                yield from named_files({"id": env_id, "kwargs": option}, given[0] if given else None).values()


def pack(payload: Payload) -> SerializedPayload:
    names = set(_strings(payload.settings))
    registered = {
        (kind, name): registry.find(name)
        for kind, registry in _REGISTRIES.items()
        for name in names
        if registry.registered(name)
    }
    from_main = _from_main(names)
    try:
        code = cloudpickle.dumps((payload.content, registered, from_main))
    except Exception as error:
        named = payload.code | {name: entry for (_, name), entry in registered.items()} | from_main
        culprit = next((name for name, entry in named.items() if isinstance(_pickled(entry), str)), "The config")
        raise Unshippable(f"{culprit} cannot be sent to a worker process: {error}. {_REMEDY}") from None
    specs = {
        name: _pickled((spec, _from_main(set(_strings([spec.entry_point, spec.vector_entry_point])))))
        for name, spec in gymnasium.registry.items()
    }
    if payload.env_id and isinstance(problem := specs.get(payload.env_id), str):
        _refuse(payload.env_id, problem)
    # Files that were imported by their path, as `path/file.py:name` does, cannot be found again by their name.
    files = {name: file for name, file in sources.module_files().items() if "." not in name}
    factory_modules = [name.rpartition(":")[0] for name in names if imports.names_code(name)]
    factory_modules += [getattr(entry, "__module__", None) or "" for entry in payload.code.values()]
    return SerializedPayload(sys.argv, files, specs, code, patches.fingerprints_of_envs(factory_modules))


def unpack(payload: SerializedPayload) -> Any:
    """Makes this process's registries and imports answer as the driver's do."""
    sys.argv[:] = payload.arguments
    patches.expect(payload.fingerprints)
    sys.meta_path.append(_ByFile(payload.module_files))
    # A package that the driver had imported registers its ids again when the worker comes to import it.
    warnings.filterwarnings("ignore", message=".*Overriding environment")
    try:
        content, registered, from_main = pickle.loads(payload.code)
    except Exception as error:
        raise Unshippable(f"A worker process cannot load this run's code: {error!r}. {_REMEDY}") from None
    vars(sys.modules["__main__"]).update(from_main)
    for (kind, name), entry in registered.items():
        _REGISTRIES[kind].add(name, entry)
    gymnasium.registry.update({name: _load_spec(name, packed) for name, packed in payload.specs.items()})
    return content


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _strings(item)


def _from_main(names: set[str]) -> dict[str, Any]:
    """What names such as `__main__:MyEnv` stand for."""
    main = vars(sys.modules["__main__"])
    wanted = {name.removeprefix(_MAIN).partition(".")[0] for name in names if name.startswith(_MAIN)}
    return {name: main[name] for name in wanted & main.keys()}


def _pickled(value: Any) -> bytes | str:
    """The pickle, or else the error's text."""
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        return str(error)


def _load_spec(name: str, packed: bytes | str) -> Any:
    """An entry that did not arrive matters only if it is used."""
    if isinstance(packed, bytes):
        try:
            spec, from_main = pickle.loads(packed)
        except Exception as error:
            packed = repr(error)
        else:
            vars(sys.modules["__main__"]).update(from_main)
            return spec
    return gymnasium.envs.registration.EnvSpec(name, functools.partial(_refuse, name, packed))


def _refuse(name: str, problem: str, /, **_: Any) -> NoReturn:
    raise Unshippable(f"The env registered as {name} cannot be sent to a worker process: {problem}. {_REMEDY}")


class _ByFile(importlib.abc.MetaPathFinder):
    """The last resort of an import: the file that the driver has under that name."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = imports.located(Path(self._files[name]).absolute()) if name in self._files else None
        return importlib.util.spec_from_file_location(name, file) if file and file.is_file() else None
