"""`load`: a stored policy, ready to predict."""

import os

from rollick.algos.learner import Setup
from rollick.algos.registry import find_algorithm
from rollick.base.config import validate
from rollick.base.errors import InputError
from rollick.data.spaces import Spaces
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.config import NetConfig
from rollick.policies.policy import Policy
from rollick.policies.preprocessing import behind_preprocessor
from rollick.policies.q_policy import QPolicy
from rollick.policies.squashed import SquashedGaussian
from rollick.policies.standard import StandardPolicy
from rollick.runs import locate, trees
from rollick.runs.checkpoint import DamagedCheckpoint
from rollick.training.changes import differences
from rollick.training.layers import Layer, from_mapping
from rollick.training.named_code import without_code_names
from rollick.training.origin import Origin
from rollick.training.resolve import Overrides, check_trust, misfit, stored_layer

_KINDS: dict[str, type[StandardPolicy]] = {kind.kind: kind for kind in (ActorCritic, QPolicy, SquashedGaussian)}


def load(path: str | os.PathLike[str], overrides: Overrides = None, *, trust_code: bool = False) -> Policy:
    """The policy of a run's latest checkpoint, of RUN@best or RUN@STEP, or of a checkpoint folder.

    For a standard network it imports nothing that the run names. `overrides` can name a module of the user's own
    again, as in {"net.encoder": "moved/file.py:Class"}.
    """
    saved = locate.open_checkpoint(locate.parse_reference(path))
    stored, entry, given = stored_layer(saved), saved.policy(), from_mapping(overrides)
    with saved.interpreting():
        description, weights = entry.description, trees.unpack_arrays(entry.contents["weights"])
        # What is built from is what must be checked: the manifest for a standard policy, and else the config.
        is_standard = description["kind"] in _KINDS
        sections = {"net": description["net"]} if is_standard else {key: stored.get(key) for key in ("algo", "net")}
        source = Layer(sections, {} if is_standard else stored.origins)
        settings = source.under(given)
        if changes := list(differences(without_code_names(source.values), without_code_names(settings.values))):
            raise InputError(
                f"{changes[0].name} cannot be set for a stored policy. Overrides only name its network's code again."
            )
        check_trust(source, given, saved.manifest["run_id"], saved.path, trust_code)
        origin = Origin(dict(stored.get("env") or {}), saved.manifest["run_id"], saved.path, trust_code)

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
            policy = behind_preprocessor(net.preprocessor, Spaces.from_description(description["spaces"]), build)
    except DamagedCheckpoint as error:
        raise misfit(error, settings) from None
    policy.version, policy.origin = entry.version, origin
    return policy


def split_overrides(given: Layer) -> tuple[Layer, Layer]:
    """The settings that are for `load`, and the rest."""
    own = {key: value for key, value in given.values.items() if key in ("algo", "net")}
    return Layer(own), Layer({key: value for key, value in given.values.items() if key not in own})
