"""`load`: a stored policy, ready to predict."""

import os

from rollick.algos.learner import Setup
from rollick.algos.registry import find_algorithm
from rollick.base import trust
from rollick.base.config import validate
from rollick.base.errors import InputError
from rollick.data.spaces import Spaces
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.config import NetConfig
from rollick.policies.policy import Policy
from rollick.runs import locate, trees
from rollick.runs.checkpoint import Checkpoint
from rollick.training.layers import Layer, from_mapping
from rollick.training.named_code import without_code_names
from rollick.training.origin import Origin
from rollick.training.resolve import Overrides, check_trust, stored_layer


def load(path: str | os.PathLike[str], overrides: Overrides = None, *, trust_code: bool = False) -> Policy:
    """The policy of a run's latest checkpoint, of RUN@best or RUN@STEP, or of a checkpoint folder.

    For a standard network it imports nothing that the run names. `overrides` can name a module of the user's own
    again, as in {"net.encoder": "moved/file.py:Class"}.
    """
    saved = locate.open_checkpoint(locate.parse_reference(path))
    stored, entry, given = stored_layer(saved), saved.policy(), from_mapping(overrides)
    with saved.interpreting():
        description, weights = entry.description, trees.unpack_arrays(entry.contents["weights"])
        if description["kind"] == ActorCritic.kind:
            # The manifest is what is built from, so its names are the ones to check.
            described = Layer({"net": description["net"]})
            check_trust(described, given, saved.manifest["run_id"], saved.path, trust_code)
            net = described.under(given).values
            if without_code_names(net) != without_code_names(described.values):
                raise InputError("A stored policy's network cannot be changed. Overrides only name its code again.")
            policy: Policy = ActorCritic.from_description(description | net, weights)
        else:
            policy = _built_by_algorithm(saved, stored, trust_code)
            policy.load_weights(weights)
        policy.version = entry.version
        policy.origin = Origin(dict(stored.get("env")), saved.manifest["run_id"], saved.path, trust_code)
    return policy


def _built_by_algorithm(saved: Checkpoint, stored: Layer, trust_code: bool) -> Policy:
    if not trust_code:
        trust.require(
            saved.manifest["run_id"],
            [code for code in stored.named_code() if code.key.startswith(("algo", "net"))],
            saved.path,
        )
    algorithm = find_algorithm(stored.get("algo", "name"))
    algo = validate(algorithm.Config, stored.get("algo"), stored.origins, ("algo",))
    net = validate(NetConfig, stored.get("net"), stored.origins, ("net",))
    spaces = Spaces.from_description(saved.policy().description["spaces"])
    return algorithm.make_policy(Setup(algo, net, spaces, columns=1, seed=stored.get("seed"), threads=1))
