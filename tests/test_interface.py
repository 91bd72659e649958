"""The public interface, against the snapshot in interface.txt."""

import dataclasses
import importlib
import inspect
import json
import os
import re
from pathlib import Path
from typing import get_args
from unittest.mock import MagicMock

import pydantic
import pytest

import rollick
from rollick import extend
from rollick.algos.registry import find_algorithm
from rollick.base.config import Section
from rollick.cli.main import COMMANDS, app
from rollick.remote_learner import messages
from rollick.remote_learner.errors import STATUSES
from rollick.runs.files import to_json
from rollick.workflows.tune.config import TuneConfig
from support.config_helpers import TINY_WORDS, write
from support.remote_servers import call_app

SNAPSHOT = Path(__file__).with_name("interface.txt")
RECORD = "ROLLICK_RECORD_INTERFACE"
ALGORITHMS = ("ppo", "impala", "dqn", "apex", "pqn", "sac", "simba", "td3", "bc", "iql")
MADE_BY_ROLLICK = ("Check", "Conversion", "Episode", "Evaluation", "Export", "Report", "Run", "Step", "Sweep", "Setup")
"""Users read these and do not build them, so the order of their fields is free."""
FOR_BACKENDS = {"contents", "kept_floats", "output_shape", "tensors", "blocks_for", "cost", "input_shape", "inputs_of"}
FOR_BACKENDS |= {"output_names", "widths"}
"""Members of layers and specs that the docs do not show."""
USERS_OWN_KEYS = {"config", "configs", "settings", "values", "overrides", "metrics", "info", "info_std"}
ZOO = "CartPole-v1: {policy: MlpPolicy, n_timesteps: 1000}"


def signature(function):
    """Without annotations and private parameters, and with no name for one that can only be given by position."""
    shown = [
        own.replace(annotation=own.empty, name=f"_{place}" if own.kind == own.POSITIONAL_ONLY else own.name)
        for place, own in enumerate(inspect.signature(function).parameters.values())
        if not own.name.startswith("_")
    ]
    return re.sub(r"<[^<>]*>", "...", str(inspect.Signature(shown)))


def members(name, kind):
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("rollick")]
    if issubclass(kind, pydantic.BaseModel):  # their fields are config keys
        return
    if name not in MADE_BY_ROLLICK and not issubclass(kind, BaseException):
        yield signature(kind)
    fields = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    for member in {*fields, *(key for base in ours for key in (*vars(base), *inspect.get_annotations(base)))}:
        if member in FOR_BACKENDS and kind.__module__.startswith("rollick.networks"):
            continue
        if member in ("__fspath__", "__enter__") or not member.startswith("_"):
            value = getattr(kind, member, None)
            abstract = " abstract" * getattr(value, "__isabstractmethod__", False)
            is_method = inspect.isfunction(value) or inspect.ismethod(value)
            yield f".{member}{signature(value) if is_method else ''}{abstract}"


def python_names():
    for module in (rollick, extend):
        for name in module.__all__:
            value, start = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                yield start
                yield from (start + line for line in members(name, value))
                if issubclass(value, BaseException):
                    yield from (f"{start} is a {base.__name__}" for base in value.__bases__)
            else:
                yield start + (signature(getattr(value, "py_func", value)) if callable(value) else "")


def commands():
    for name, command in COMMANDS.items():
        parts = [] if inspect.isfunction(command) else [own for own in command if not own.startswith("-")]
        for words, own in [(f"{name} {part}", app[name][part]) for part in parts] or [(name, app[name])]:
            yield f"rollick {words}"
            for place, parameter in enumerate(inspect.signature(own.default_command).parameters.values()):
                default = "" if parameter.default is parameter.empty else f" = {parameter.default}"
                if parameter.kind == parameter.KEYWORD_ONLY:
                    yield f"rollick {words} --{parameter.name.replace('_', '-')}{default}"
                else:
                    more = " ..." * (parameter.kind == parameter.VAR_POSITIONAL)
                    yield f"rollick {words} argument {place + 1}{more}{default}"


def within(annotation):
    yield annotation
    for part in get_args(annotation):
        yield from within(part)


def keys_in(section, prefix, given=None):
    """`given` is a default that differs from the section's own. Each word that a key takes has a line."""
    for name, field in section.model_fields.items():
        key, parts = prefix + name, list(within(field.annotation))
        default = getattr(given, name) if given else field.get_default(call_default_factory=True)
        inner = [part for part in parts if inspect.isclass(part) and not get_args(part) and issubclass(part, Section)]
        if not (isinstance(default, Section) and inner == [field.annotation]):
            shown = default.model_dump() if isinstance(default, Section) else default
            yield f"{key} = {'required' if field.is_required() and not given else json.dumps(shown)}"
        yield from (f"{key} takes {word}" for word in parts if isinstance(word, str))
        for kind in inner:
            if "schedule" in kind.model_fields:
                yield from keys_in(kind, f"({kind.__name__.lower()} schedule) ")
            elif key != "algo":
                yield from keys_in(kind, f"{key}.", default if type(default) is kind else None)


def config_keys():
    yield from keys_in(rollick.Config, "")
    yield from keys_in(TuneConfig, "tune.")
    for name in ALGORITHMS:
        yield from keys_in(find_algorithm(name).Config, f"({name}) algo.")


def paths_in(value, prefix):
    if isinstance(value, list):
        for item in value:
            yield from paths_in(item, f"{prefix}[]")
    for key, item in value.items() if isinstance(value, dict) else ():
        yield f"{prefix}.{key}"
        if key not in USERS_OWN_KEYS:
            yield from paths_in(item, f"{prefix}.{key}")


def json_keys():
    """Each command runs in this process, where its answer is taken before it would be printed."""
    answers = []

    def answer(_, work):
        answers.append(json.loads(to_json(work())))
        return answers[-1]

    def keys_of(name, *words):
        command, arguments, _ = app.parse_args([*name.split(), *words, "--json"], exit_on_error=False)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("rollick.cli.output.answer", answer)
            patch.setattr(importlib.import_module(command.__module__), "answer", answer, raising=False)
            command(*arguments.args, **arguments.kwargs)
        return paths_in(answers[-1], f"{name}: ")

    tiny = "CartPole-v1", *TINY_WORDS, "threads=1", "env.max_episode_steps=10"
    sweep = "algo.lr={grid: [0.1, 0.2]}", "tune={parallel: 0, fresh_seeds: 1, fresh_episodes: 2}", "storage=stored"
    yield from keys_of("train", *tiny, "storage=stored", "--out", "run")
    yield from keys_of("resume", "run")
    yield from keys_of("eval", "run", "--episodes", "2")
    yield from keys_of("tune", *tiny, *sweep, "tune.seeds=2", "--out", "sweep")
    yield from keys_of("report", "sweep")
    yield from keys_of("export", "run", "policy.onnx")
    yield from keys_of("convert", write(ZOO, "ppo.yml"), "env=CartPole-v1")
    yield from keys_of("check", *tiny, "--seconds", "0.2")
    yield from (f"check: .findings[].{field.name}" for field in dataclasses.fields(rollick.check("").findings[0]))
    yield from keys_of("list")
    yield from keys_of("mapf generate", "maps", "--size", "8", "--count", "1")
    instance = [str(next(Path("maps").rglob(f"*.{suffix}"))) for suffix in ("map", "scen")]
    yield from keys_of("mapf solve", *instance, "--agents", "2", "--one-pass")
    yield from keys_of("mapf bench", "maps", "--agents", "2", "--one-pass", "--workers", "0")


def routes():
    learner = "/v1/runs/RUN/policies/POLICY"
    pool = MagicMock(**{"open.return_value": messages.SetupReply(optimizer_format="any"), "update.return_value": b""})
    for method in ("GET", "PUT", "POST", "DELETE"):
        for path in ("/v1", learner, f"{learner}/updates"):
            response = call_app(pool, method, path)
            if response.is_success:
                yield f"{method} {path} answers {response.headers['Content-Type']}"
    for kind in messages.Fields.__subclasses__():
        for name, field in kind.model_fields.items():
            yield f"{kind.__name__}.{name}{' required' * field.is_required()}"
    yield from (f"error {code} has status {status}" for code, status in STATUSES.items())


PARTS = {"python": python_names, "command": commands, "config": config_keys, "json": json_keys, "learner": routes}


@pytest.mark.parametrize("part", PARTS)
def test_the_interface_is_as_recorded(part):
    found, lines = {f"{part} {line}" for line in PARTS[part]()}, set(SNAPSHOT.read_text().splitlines())
    recorded = {line for line in lines if line.startswith(f"{part} ")}
    if os.environ.get(RECORD):  # it only adds, so that no line is lost by a slip
        recorded |= found
        SNAPSHOT.write_text("\n".join(sorted(lines | found)) + "\n")
    differences = [
        *(f"- {line}" for line in sorted(recorded - found)),
        *(f"+ {line}" for line in sorted(found - recorded)),
    ]
    if differences:
        pytest.fail(
            "The public interface differs from tests/interface.txt:\n" + "\n".join(differences) + "\n\n"
            "Removing or changing a line (-) breaks users' programs: restore it in the code. The one exception is a "
            "signature that only gains an optional parameter; delete its old line by hand.\n"
            f"To record an addition (+), run `{RECORD}=1 pytest tests/test_interface.py` and commit the file.",
            pytrace=False,
        )
