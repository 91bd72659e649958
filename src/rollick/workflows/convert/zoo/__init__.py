"""The RL Zoo's hyperparameter files, and flat ones that hold one entry, with Stable-Baselines3's defaults."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rollick.base import yaml_text
from rollick.base.errors import InputError, brief, nearest
from rollick.workflows.convert import envs, parse, shared
from rollick.workflows.convert.draft import Draft, Reader
from rollick.workflows.convert.recognition import is_zoo_entry
from rollick.workflows.convert.zoo import algorithms, wrappers

_CONVERTERS: dict[str, Callable[[Reader], object]] = {
    "ppo": algorithms.convert_ppo,
    "ppo_lstm": algorithms.convert_recurrent_ppo,
    "a2c": algorithms.convert_a2c,
    "dqn": algorithms.convert_dqn,
    "qrdqn": algorithms.convert_qr_dqn,
    "sac": algorithms.convert_sac,
    "td3": algorithms.convert_td3,
    "ddpg": algorithms.convert_ddpg,
}
_ALGORITHMS = {name: name for name in _CONVERTERS} | {"recurrent_ppo": "ppo_lstm"}
_IN_ROLLICK = {"ppo_lstm": "ppo", "a2c": "ppo", "qrdqn": "dqn", "ddpg": "td3"}
_OTHERS = ("ars", "crossq", "her", "tqc", "trpo")
_AS_PYTHON = ("policy_kwargs", "normalize", "replay_buffer_kwargs")
_FAMILIES = ("atari", "default")


def expand(file: Draft) -> Iterator[Draft]:
    """The entry that the Zoo would take for `env=`."""
    if is_zoo_entry(file.values):
        yield file.part(_parsed(file.values | _overridden(file)))
        return
    entries = {str(name): entry for name, entry in file.values.items() if isinstance(entry, dict)}
    named = [name for name in entries if name not in _FAMILIES]
    wanted = file.given("env.id")
    if not isinstance(wanted, str):
        if len(entries) != 1 or not named:
            examples = ", ".join(named[:3]) or "any id"
            raise InputError(f"{file.file_name} has settings for several envs. Choose with env=ID, such as {examples}.")
        wanted = named[0]
    bare = wanted.rpartition(":")[2]
    renamed = [name for name in named if envs.successor(name) == envs.successor(bare)]
    candidates = [wanted, bare, *renamed, *(["atari"] if envs.is_atari(wanted) else []), "default"]
    if len(entries) == 1 and not envs.is_stock(envs.successor(bare)):  # env= is the user's way to make that env.
        candidates += named
    name = next((name for name in candidates if name in entries), None)
    near = nearest(bare, named) if name in (None, "default") else None
    hint = f". The nearest entry is {near}" if near else ""
    if name is None:
        raise InputError(f"{file.file_name} has no entry for {brief(wanted)}, and none called default{hint}.")
    if name not in (wanted, bare):
        file.note((name,), "adapted", f"this entry is used for {wanted}, which has none{hint}")
    yield file.part(_parsed(entries[name]), (name,))


def _parsed(entry: dict[Any, Any]) -> dict[Any, Any]:
    return {key: parse.expression(value) if key in _AS_PYTHON else value for key, value in entry.items()}


def _arguments(file_name: str) -> dict[str, Any]:
    """Those of the training command, which the Zoo saves beside an agent's config.yml."""
    path = Path(file_name).with_name("args.yml")
    if Path(file_name).name != "config.yml" or not path.is_file():
        return {}
    arguments = yaml_text.parse(yaml_text.read_text(path), str(path), foreign=True).value
    return arguments if isinstance(arguments, dict) else {}


def _overridden(file: Draft) -> dict[str, Any]:
    """What the training command changed, and config.yml does not show."""
    arguments = _arguments(file.file_name)
    given = {key: arguments[key] for key in ("n_timesteps", "env_kwargs") if arguments.get(key) not in (None, -1, {})}
    if envs.is_replaced(Reader(file), str(arguments.get("env"))):
        given.pop("env_kwargs", None)
    if given:
        file.remark("adapted", f"{' and '.join(given)}: taken from args.yml")
    return given


def _algorithm_in(file_name: str) -> str | None:
    """The Zoo names a file after its algorithm."""
    names = "|".join(sorted((*_CONVERTERS, *_OTHERS), key=len, reverse=True))
    found = re.search(rf"(?<![a-z])({names})(?![a-z])", Path(file_name).stem.lower())
    return found[1] if found else None


def convert(draft: Draft) -> None:
    entry = Reader(draft)
    file = Reader(draft, {}, ())
    arguments = _arguments(draft.file_name)
    written = arguments.get("algo") or _algorithm_in(draft.file_name)
    name = shared.algorithm(file, "algo", written, _ALGORITHMS)
    if name == "ppo" and (written == "ppo_lstm" or "Lstm" in str(entry.peek("policy"))):
        name = "ppo_lstm"
    entry.put({"algo.name": _IN_ROLLICK.get(name, name)})
    env_id = envs.choose(file, "env", entry.key[0] if entry.key else str(arguments.get("env") or ""))
    if re.fullmatch(r"\w+Bullet\w*Env-v0", env_id):
        entry.put({"env.id": f"pybullet_envs_gymnasium:{env_id}"})
        file.note("env", "needs", "to train, pip install pybullet_envs_gymnasium")
    entry.copy("n_timesteps", "stop.steps", lambda value: int(parse.nonnegative(value)), 1_000_000, required=True)
    entry.copy("n_envs", "env.count", parse.count, 1)
    entry.copy("seed", "seed", parse.seed, None)
    entry.copy("gamma", "algo.gamma", parse.fraction, 0.99)
    shared.device(entry, "device")
    wrappers.convert(entry)
    _CONVERTERS[name](entry)
    if not (entry.key or entry.find("n_envs") or draft.is_given("env.count")):
        _fill_a_minibatch(entry)
    entry.no_effect("verbose tensorboard_log stats_window_size monitor_kwargs", shared.BOOKKEEPING)
    entry.unsupported("callback", ([],), "way to run Stable-Baselines3's callbacks", unless="callbacks")
    draft.finish("the RL Zoo")


def _fill_a_minibatch(entry: Reader) -> None:
    """Isaac Lab's files are for many envs, and leave their number to the task."""
    settings = entry.settings
    is_the_zoos = Path(entry.draft.file_name).name == "config.yml"
    fewest = settings["algo.minibatch"] // settings["algo.rollout"]
    if settings["algo.name"] == "ppo" and fewest > 1 and not is_the_zoos:
        entry.put({"env.count": fewest})
        entry.note("n_envs", "adapted", f"env.count is {fewest:,}, the fewest envs that fill a minibatch")
