"""Rebuilds the policies that a checkpoint holds."""

from collections.abc import Mapping

from rollick.algos.learner import Setup
from rollick.algos.policy_mapping import Frozen, Played
from rollick.algos.registry import find_algorithm
from rollick.base.config import validate
from rollick.base.errors import InputError
from rollick.base.secret_values import filled_in, missing_secrets, with_secrets_of
from rollick.config.changes import differences
from rollick.config.named_code import names_a_function, without_code_names
from rollick.config.policy_configs import sections_for
from rollick.config.run_trust import check_trust
from rollick.config.sources import ConfigSource
from rollick.config.stored_config import misfit, stored_settings
from rollick.data.spaces import Spaces
from rollick.networks.config import NetConfig
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.categorical import WithCategoricalCritics
from rollick.policies.deterministic import Deterministic
from rollick.policies.policy import Policy
from rollick.policies.preprocessing import with_preprocessor
from rollick.policies.q_policy import QPolicy
from rollick.policies.simple import RANDOM
from rollick.policies.squashed import SquashedGaussian
from rollick.policies.standard import StandardPolicy
from rollick.runs import locate, trees
from rollick.runs.checkpoint import Checkpoint, DamagedCheckpoint
from rollick.training.origin import Origin, patterns_in

_KINDS: dict[str, type[StandardPolicy]] = {
    kind.kind: kind for kind in (ActorCritic, QPolicy, SquashedGaussian, WithCategoricalCritics, Deterministic)
}


def origin_of(saved: Checkpoint, trust_code: bool) -> Origin:
    stored = stored_settings(saved)
    with saved.interpreting():
        origin = Origin(stored.section("env"), saved.manifest["run_id"], saved.path, trust_code)
        return origin._replace(eval_env=stored.section("eval", "env"), steps=saved.manifest["steps"])


def rebuild(saved: Checkpoint, name: str | None, given: ConfigSource, trust_code: bool) -> Policy:
    """With no name, the only one that was trained. `given` may name its network's code again."""
    stored = stored_settings(saved)
    entry = saved.policy(name)
    if "weights" not in entry.contents:
        frozen = stored.get("policies", entry.name, "frozen")
        trained = ", ".join(saved.trained_policies())
        raise InputError(
            f"The policy {entry.name} is frozen as {frozen}, so it has no weights. The run trained {trained}."
        )
    with saved.interpreting():
        description = entry.description
        weights = trees.unpack_arrays(entry.contents["weights"])
        # What is built from is what must be checked: the manifest for a standard policy, and else the config.
        is_standard = description["kind"] in _KINDS
        source = ConfigSource({"net": description["net"]}) if is_standard else sections_for(stored, entry.name)
        source.origins = {} if is_standard else stored.origins
        if is_standard and missing_secrets(source.values):
            source.values = filled_in(source.values, sections_for(stored, entry.name).values)
        settings = source.under(given)
        before = with_secrets_of(source.values, settings.values)
        if changes := list(differences(without_code_names(before), without_code_names(settings.values))):
            raise InputError(
                f"{changes[0].name} cannot be set for a stored policy. Overrides only name its network's code again."
            )
        check_trust(source, given, saved.manifest["run_id"], saved.path, trust_code)
        agents = {name: described["agents"] for name, described in saved.manifest["policies"].items()}
        origin = origin_of(saved, trust_code)._replace(name=entry.name, agents_by_policy=agents)
        if len(agents) > 1:
            origin = origin._replace(patterns=patterns_in(stored.values), checkpoint=saved)

    def build(spaces: Spaces) -> Policy:
        if is_standard:
            described = description | settings.values | {"spaces": spaces.describe()}
            return _KINDS[description["kind"]].from_description(described, weights)
        algorithm = find_algorithm(settings.get("algo", "name"))
        algo = validate(algorithm.Config, settings.get("algo"), settings.origins, ("algo",))
        custom = algorithm.make_policy(Setup(algo, net, spaces, columns=1, seed=stored.get("seed"), threads=1))
        custom.load_weights(weights)
        return custom

    try:
        with saved.interpreting():
            net = validate(NetConfig, settings.get("net"), settings.origins, ("net",))
            policy = with_preprocessor(net.preprocessor, Spaces.from_description(description["spaces"]), build)
    except DamagedCheckpoint as error:
        raise misfit(error, settings) from None
    policy.version = entry.version
    policy.origin = origin
    return policy


def open_frozen(frozen: str, key: str, trust_code: bool) -> Frozen:
    """What `frozen` or `--opponent` names. Of a run, these are the policies that it trained."""
    if frozen == RANDOM or names_a_function(frozen):
        return frozen
    try:
        saved = locate.open_checkpoint(locate.parse_reference(frozen))
        return {name: _played(saved, name, trust_code) for name in saved.trained_policies()}
    except InputError as error:
        raise InputError(f"{key} is neither random nor file.py:function, nor a run that opens. {error}") from None


def _played(saved: Checkpoint, name: str, trust_code: bool) -> Played:
    policy = rebuild(saved, name, ConfigSource(), trust_code)
    agents = policy.origin.agents_by_policy[name]
    policy.origin = None
    return Played(policy, agents)


def stored_copy(saved: Checkpoint, name: str, trust_code: bool) -> Mapping[str, Played] | None:
    """A policy as the checkpoint holds it, so that the run that a frozen one came from may change or go."""
    with saved.interpreting():
        entry = saved.manifest["policies"].get(name)
        is_rebuilt = entry and (not entry.get("frozen") or entry["description"]["kind"] in _KINDS)
        # This run's config has no secrets for a frozen policy's network, so those come from the policy's own run.
        if is_rebuilt and entry.get("frozen") and missing_secrets(entry["description"].get("net")):
            return None
    return {name: _played(saved, name, trust_code)} if is_rebuilt else None
