"""Takes one trained policy, with its learner and its buffer, to and from a checkpoint."""

import functools
import json
import shlex
from collections.abc import Callable
from typing import Any

from rollick.algos.policy_mapping import DEFAULT, pick_policy
from rollick.base.errors import InputError, warn
from rollick.config.named_code import without_code_names
from rollick.data.spaces import Spaces
from rollick.networks.config import NetConfig
from rollick.remote_learner.foreign import OWN_FORMAT, ServerOptimizerState, warn_of_other_optimizer
from rollick.runs import trees
from rollick.runs.checkpoint import POLICY, Checkpoint
from rollick.training.policy_trainer import PolicyTrainer
from rollick.training.remote_policy_trainer import RemotePolicyTrainer

_FOREIGN = "server_optimiser"
_FILES = {"weights": POLICY, "learner": "learner.safetensors", "buffer": "buffer.safetensors"}
_HEAD_KEYS = ("quantiles", "dueling", "twin_critics")
_TRAINED_BY = {
    "actor_critic": "ppo, impala, bc or iql",
    "q_values": "dqn, apex or pqn",
    "squashed_gaussian": "sac",
    "squashed_gaussian_categorical": "simba",
    "deterministic": "td3",
}


def file_of(policy: str, file: str) -> str:
    return file if policy == DEFAULT else f"{policy}.{file}"


def manifest_entry(trainer: PolicyTrainer) -> dict[str, Any]:
    policy = trainer.policy
    files = {kind: file_of(trainer.name, file) for kind, file in _FILES.items()}
    return {"version": policy.version, "files": files, "pieces": [*pieces(trainer)], "description": policy.describe()}


def pack(trainer: PolicyTrainer) -> dict[str, bytes]:
    return {
        file_of(trainer.name, _FILES["weights"]): trees.pack_arrays(trainer.policy.weights()),
        file_of(trainer.name, _FILES["learner"]): pack_learner(trainer),
        file_of(trainer.name, _FILES["buffer"]): trees.pack(trainer.buffer.state_dict()),
    }


def pieces(trainer: PolicyTrainer) -> dict[str, Callable[[], bytes]]:
    """The files that hold a replay buffer. Checkpoints share them, so each is packed only if it is new."""
    return {
        file_of(trainer.name, f"{name}.safetensors"): functools.partial(lambda make: trees.pack_arrays(make()), make)
        for name, make in trainer.buffer.pieces().items()
    }


def pack_learner(trainer: PolicyTrainer) -> bytes:
    """The learner's state, with the optimizer of a server that is not Rollick's."""
    state = trainer.learner.state_dict()
    if isinstance(trainer, RemotePolicyTrainer) and trainer.remote.foreign:
        state = state | {_FOREIGN: trainer.remote.foreign._asdict()}
    return trees.pack(state)


def unpack_learner(trainer: PolicyTrainer, packed: bytes) -> None:
    state = trees.unpack(packed)
    foreign = ServerOptimizerState(**state.pop(_FOREIGN)) if _FOREIGN in state else None
    trainer.learner.load_state_dict(state)
    if isinstance(trainer, RemotePolicyTrainer):
        trainer.remote.foreign = foreign
    elif foreign:
        warn_of_other_optimizer(foreign.format, OWN_FORMAT)


def unpack(trainer: PolicyTrainer, saved: Checkpoint, *, same_task: bool) -> list[str]:
    """Returns the pieces that it loaded. Steps that were collected on another task are left out."""
    policy = trainer.policy
    stored = saved.policy(trainer.name)
    with saved.interpreting():
        Spaces.from_description(stored.description["spaces"]).check_fits(policy.spaces, "This run")
        # A replay buffer holds what the preprocessor gave.
        same_task &= _check_same_preprocessor(stored.description, policy.describe())
        policy.load_weights(trees.unpack_arrays(stored.contents["weights"]))
        policy.version = stored.version
        unpack_learner(trainer, stored.contents["learner"])
        _check_restored(trainer, stored.contents["learner"])
        if not same_task:
            trainer.learner.expect_another_task()
        if stored.pieces and not same_task:
            warn("The replay buffer holds steps of the earlier env, so it starts empty, with a new warm-up.")
            return []
        trainer.buffer.load_state_dict(trees.unpack(stored.contents["buffer"]))
        usable = stored.pieces
        if damaged := [index for index, name in enumerate(usable) if name in saved.damaged_pieces]:
            usable = usable[damaged[-1] + 1 :]
            warn(f"{next(iter(saved.damaged_pieces.values()))} The replay buffer keeps only the later steps.")
        trainer.buffer.load_pieces(trees.unpack_arrays(saved.read_piece(name)) for name in usable)
    trainer.algorithm.resume(trainer.learner, trainer.buffer)
    return usable


def _check_restored(trainer: PolicyTrainer, packed: bytes) -> None:
    """A user's `load_state_dict` may have left something out, and the run would go on as if it were whole."""
    if type(trainer.learner).__module__.startswith("rollick."):
        return
    saved = trees.unpack(packed)
    now = trees.unpack(pack_learner(trainer))
    for key in sorted(saved.keys() & now.keys()):
        if trees.pack({key: saved[key]}) != trees.pack({key: now[key]}):
            warn(
                f"{type(trainer.learner).__name__}.load_state_dict did not restore {key!r}, so the resume is not exact."
            )


def _check_same_preprocessor(stored: dict[str, Any], present: dict[str, Any]) -> bool:
    """Compares two policies' descriptions, and warns of a difference, which no weight's shape would give away."""

    def name_in(description: dict[str, Any]) -> str:
        preprocessor = description.get("net", {}).get("preprocessor") or {}
        return str(preprocessor.get("id", "")).rpartition(":")[2]  # its file may have moved

    before, now = name_in(stored), name_in(present)
    if before != now:
        warn(f"The policy was trained behind the preprocessor {before}, but net.preprocessor is now {now}.")
    return before == now


def take_weights(trainer: PolicyTrainer, agent: str, source: Checkpoint) -> None:
    """For `init_from`: takes the source's policy of the same name, or else that of `agent`, or else the only one."""
    offered = {name: source.policy(name).agents for name in source.trained_policies()}
    picked = pick_policy(offered, trainer.name, agent)
    if picked is None:
        raise InputError(
            f"none of that run's policies ({', '.join(offered)}) is called {trainer.name} or played {agent}."
        )
    stored = source.policy(picked)
    with source.interpreting():
        spaces = Spaces.from_description(stored.description["spaces"])
        spaces.check_fits(trainer.policy.spaces, f"The policy in {source.path}")
        _check_same_network(stored.description, trainer.policy.describe(), source)
        _check_same_preprocessor(stored.description, trainer.policy.describe())
        trainer.learner.start_from(trees.unpack_arrays(stored.contents["weights"]))
    trainer.learner.expect_another_task()


def _for_a_shell(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
    return shlex.quote(text) if isinstance(value, dict) or '"' in text else text


def _check_same_network(stored: dict[str, Any], present: dict[str, Any], source: Checkpoint) -> None:
    if stored["kind"] != present["kind"]:
        fitting = _TRAINED_BY.get(stored["kind"], "its own algorithm")
        raise InputError(f"the policy in {source.path} is of another kind than this run's. It suits {fitting}.")
    if "net" in stored:  # an earlier release's lacks the keys that came later
        stored = stored | {"net": NetConfig().shape() | stored["net"]}
    old, new = (without_code_names({"net": policy.get("net", {})})["net"] for policy in (stored, present))
    differing = {f"net.{key}": value for key, value in stored.get("net", {}).items() if old.get(key) != new.get(key)}
    differing |= {f"algo.{key}": stored.get(key) for key in _HEAD_KEYS if stored.get(key) != present.get(key)}
    if differing:
        settings = " ".join(f"{key}={_for_a_shell(value)}" for key, value in differing.items())
        raise InputError(f"the network in {source.path} differs from this run's. To match it, set {settings}")
