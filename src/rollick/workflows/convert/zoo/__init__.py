"""The RL Zoo's hyperparameter files, with Stable-Baselines3's defaults."""

import re
from collections.abc import Iterator
from pathlib import Path

from rollick.base import yaml_text
from rollick.base.errors import InputError, brief, nearest
from rollick.config.sources import ConfigSource
from rollick.workflows.convert import envs, kinds, literals, shared
from rollick.workflows.convert.ledger import Ledger, Note, Point
from rollick.workflows.convert.part import Part
from rollick.workflows.convert.zoo import algorithms, wrappers

_CONVERTERS = {
    "ppo": algorithms.convert_ppo,
    "ppo_lstm": algorithms.convert_recurrent_ppo,
    "dqn": algorithms.convert_dqn,
    "sac": algorithms.convert_sac,
}
_OTHERS = ("a2c", "ars", "crossq", "ddpg", "her", "qrdqn", "td3", "tqc", "trpo")
_AS_PYTHON = ("policy_kwargs", "normalize", "replay_buffer_kwargs")
_FAMILIES = ("atari", "default")


def expand(document: yaml_text.Document, file_name: str, given: ConfigSource) -> Iterator[Point]:
    """The entry that the Zoo would take for `env=`."""
    entries = {str(name): entry for name, entry in document.value.items() if isinstance(entry, dict)}
    named, wanted = [name for name in entries if name not in _FAMILIES], given.get("env", "id")
    if not isinstance(wanted, str):
        if len(entries) != 1 or not named:
            examples = ", ".join(named[:3]) or "any id"
            raise InputError(f"{file_name} has settings for several envs. Choose with env=ID, such as {examples}.")
        wanted = named[0]
    bare, notes = wanted.rpartition(":")[2], []
    renamed = [name for name in named if envs.successor(name) == envs.successor(bare)]
    candidates = [wanted, bare, *renamed, *(["atari"] if envs.is_atari(wanted) else []), "default"]
    if len(entries) == 1 and not envs.is_stock(envs.successor(bare)):  # the user's own way to make the file's env
        candidates += named
    near = nearest(bare, named)
    hint = f" The nearest entry is {near}" if near else ""
    if (name := next((name for name in candidates if name in entries), None)) is None:
        raise InputError(
            f"{file_name} has no entry for {brief(wanted)}, and none called default.{hint}{'.' * bool(hint)}"
        )
    if name not in (wanted, bare):
        text = f"this entry serves {wanted}, which has none of its own"
        notes.append(
            Note("adapted", name, document.lines.get((name,)), text + f".{hint}" * (name == "default" and bool(hint)))
        )
    entry = {key: literals.parsed(value) if key in _AS_PYTHON else value for key, value in entries[name].items()}
    yield Point(entry, (name,), document.lines, notes)


def _algorithm_in(file_name: str) -> str | None:
    """The Zoo names a file after its algorithm."""
    names = "|".join(sorted((*_CONVERTERS, *_OTHERS), key=len, reverse=True))
    found = re.search(rf"(?<![a-z])({names})(?![a-z])", Path(file_name).stem.lower())
    return found[1] if found else None


def convert(ledger: Ledger) -> None:
    entry, file = Part(ledger), Part(ledger, {}, ())
    written = _algorithm_in(ledger.file_name)
    name = shared.algorithm(file, "algo", written, {own: own for own in _CONVERTERS} | {"recurrent_ppo": "ppo_lstm"})
    if name == "ppo" and (written == "ppo_lstm" or "Lstm" in str(entry.peek("policy"))):
        name = "ppo_lstm"
    entry.put({"algo.name": name.removesuffix("_lstm")})
    env_id = envs.choose(file, "env", entry.key[0])
    if re.fullmatch(r"\w+Bullet\w*Env-v0", env_id):
        entry.put({"env.id": f"pybullet_envs_gymnasium:{env_id}"})
        file.note("env", "needs", "to train, pip install pybullet_envs_gymnasium")
    entry.copy("n_timesteps", "stop.steps", lambda value: int(kinds.weight(value)), 1_000_000, required=True)
    entry.copy("n_envs", "env.count", kinds.count, 1)
    entry.copy("seed", "seed", kinds.seed, None)
    entry.copy("gamma", "algo.gamma", kinds.fraction, 0.99)
    shared.device(entry, "device")
    wrappers.convert(entry)
    _CONVERTERS[name](entry)
    entry.no_effect("verbose tensorboard_log stats_window_size monitor_kwargs", shared.BOOKKEEPING)
    entry.only("callback", ([],), "way to run Stable-Baselines3's callbacks", unless="callbacks")
    ledger.close("the RL Zoo")
