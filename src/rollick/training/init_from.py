"""`init_from`: starts a new run's policies from the weights of another run."""

import json
import shlex
from typing import Any

from rollick.algos.policy_mapping import pick_policy
from rollick.base.errors import InputError
from rollick.config.named_code import without_code_names
from rollick.data.spaces import Spaces
from rollick.networks.config import NetConfig
from rollick.runs import trees
from rollick.runs.checkpoint import Checkpoint
from rollick.training.policy_checkpoint import check_same_preprocessor
from rollick.training.policy_set import PolicySet

_HEAD_KEYS = ("quantiles", "dueling", "twin_critics")
_TRAINED_BY = {
    "actor_critic": "ppo, impala, bc or iql",
    "q_values": "dqn or apex",
    "squashed_gaussian": "sac",
    "deterministic": "td3",
}


def take_weights(learners: PolicySet, source: Checkpoint) -> None:
    """Each policy takes the source's policy of its name, or else its first agent's, or else the only one."""
    offered = {name: source.policy(name).agents for name in source.trained_policies()}
    for name, trainer in learners.trainers.items():
        agent = learners.agents_of(name)[0]
        picked = pick_policy(offered, name, agent)
        if picked is None:
            raise InputError(f"none of that run's policies ({', '.join(offered)}) is called {name} or played {agent}.")
        stored = source.policy(picked)
        with source.interpreting():
            spaces = Spaces.from_description(stored.description["spaces"])
            spaces.check_fits(trainer.policy.spaces, f"The policy in {source.path}")
            _check_same_network(stored.description, trainer.policy.describe(), source)
            check_same_preprocessor(stored.description, trainer.policy.describe())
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
