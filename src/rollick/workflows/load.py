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
from rollick.runs import locate, trees
from rollick.runs.checkpoint import Checkpoint, DamagedCheckpoint
from rollick.training.changes import differences
from rollick.training.layers import Layer, from_mapping
from rollick.training.named_code import without_code_names
from rollick.training.origin import Origin
from rollick.training.resolve import Overrides, check_trust, misfit, stored_layer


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
        is_standard = description["kind"] == ActorCritic.kind
        sections = {"net": description["net"]} if is_standard else {key: stored.get(key) for key in ("algo", "net")}
        source = Layer(sections, {} if is_standard else stored.origins)
        settings = source.under(given)
        if changes := list(differences(without_code_names(source.values), without_code_names(settings.values))):
            raise InputError(
                f"{changes[0].name} cannot be set for a stored policy. Overrides only name its network's code again."
            )
        check_trust(source, given, saved.manifest["run_id"], saved.path, trust_code)
        origin = Origin(dict(stored.get("env")), saved.manifest["run_id"], saved.path, trust_code)
    try:
        with saved.interpreting():
            if is_standard:
                policy: Policy = ActorCritic.from_description(description | settings.values, weights)
            else:
                policy = _built_by_algorithm(saved, settings, stored.get("seed"))
                policy.load_weights(weights)
    except DamagedCheckpoint as error:
        raise misfit(error, settings) from None
    policy.version, policy.origin = entry.version, origin
    return policy


def _built_by_algorithm(saved: Checkpoint, settings: Layer, seed: int) -> Policy:
    algorithm = find_algorithm(settings.get("algo", "name"))
    algo = validate(algorithm.Config, settings.get("algo"), settings.origins, ("algo",))
    net = validate(NetConfig, settings.get("net"), settings.origins, ("net",))
    spaces = Spaces.from_description(saved.policy().description["spaces"])
    return algorithm.make_policy(Setup(algo, net, spaces, columns=1, seed=seed, threads=1))


def split_overrides(given: Layer) -> tuple[Layer, Layer]:
    """The settings that are for `load`, and the rest."""
    own = {key: value for key, value in given.values.items() if key in ("algo", "net")}
    return Layer(own), Layer({key: value for key, value in given.values.items() if key not in own})
