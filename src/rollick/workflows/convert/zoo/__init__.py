"""The RL Zoo's hyperparameter files, with Stable-Baselines3's defaults."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from rollick.base.errors import InputError, brief, nearest
from rollick.workflows.convert import envs, parse, shared
from rollick.workflows.convert.draft import Draft, Reader
from rollick.workflows.convert.zoo import algorithms, wrappers

_CONVERTERS: dict[str, Callable[[Reader], object]] = {
    "ppo": algorithms.convert_ppo,
    "ppo_lstm": algorithms.convert_recurrent_ppo,
    "dqn": algorithms.convert_dqn,
    "sac": algorithms.convert_sac,
    "td3": algorithms.convert_td3,
    "ddpg": algorithms.convert_ddpg,
}
_ALGORITHMS = {name: name for name in _CONVERTERS} | {"recurrent_ppo": "ppo_lstm"}
_OTHERS = ("a2c", "ars", "crossq", "her", "qrdqn", "tqc", "trpo")
_AS_PYTHON = ("policy_kwargs", "normalize", "replay_buffer_kwargs")
_FAMILIES = ("atari", "default")


def expand(file: Draft) -> Iterator[Draft]:
    """The entry that the Zoo would take for `env=`."""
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
    entry = {key: parse.expression(value) if key in _AS_PYTHON else value for key, value in entries[name].items()}
    yield file.part(entry, (name,))


def _algorithm_in(file_name: str) -> str | None:
    """The Zoo names a file after its algorithm."""
    names = "|".join(sorted((*_CONVERTERS, *_OTHERS), key=len, reverse=True))
    found = re.search(rf"(?<![a-z])({names})(?![a-z])", Path(file_name).stem.lower())
    return found[1] if found else None


def convert(draft: Draft) -> None:
    entry = Reader(draft)
    file = Reader(draft, {}, ())
    written = _algorithm_in(draft.file_name)
    name = shared.algorithm(file, "algo", written, _ALGORITHMS)
    if name == "ppo" and (written == "ppo_lstm" or "Lstm" in str(entry.peek("policy"))):
        name = "ppo_lstm"
    entry.put({"algo.name": {"ppo_lstm": "ppo", "ddpg": "td3"}.get(name, name)})
    env_id = envs.choose(file, "env", entry.key[0])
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
    entry.no_effect("verbose tensorboard_log stats_window_size monitor_kwargs", shared.BOOKKEEPING)
    entry.unsupported("callback", ([],), "way to run Stable-Baselines3's callbacks", unless="callbacks")
    draft.finish("the RL Zoo")
