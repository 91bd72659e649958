"""`load`: a stored policy, ready to predict."""

import os

from rollick.algos.learner import Setup
from rollick.algos.registry import find_algorithm
from rollick.base import trust
from rollick.base.config import validate
from rollick.data.spaces import Spaces
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.config import NetConfig
from rollick.policies.policy import Policy
from rollick.runs import locate, trees
from rollick.runs.checkpoint import Checkpoint
from rollick.training.layers import Layer
from rollick.training.origin import Origin
from rollick.training.resolve import stored_layer


def load(path: str | os.PathLike[str], *, trust_code: bool = False) -> Policy:
    """The policy of a run's latest checkpoint, of RUN@best or RUN@STEP, or of a checkpoint folder.

    For a standard network it imports nothing that the run names, and needs no torch.
    """
    saved = locate.open_checkpoint(locate.parse_reference(path))
    stored, entry = stored_layer(saved), saved.policy()
    with saved.interpreting():
        description, weights = entry.description, trees.unpack_arrays(entry.contents["weights"])
        if description["kind"] == ActorCritic.kind:
            policy: Policy = ActorCritic.from_description(description, weights)
        else:
            policy = _built_by_algorithm(saved, stored, trust_code)
            policy.load_weights(weights)
        policy.version = entry.version
        policy.origin = Origin(dict(stored.get("env")), saved.manifest["run_id"], saved.path, trust_code)
    return policy


def _built_by_algorithm(saved: Checkpoint, stored: Layer, trust_code: bool) -> Policy:
    if not trust_code:
        trust.require(
            saved.manifest["run_id"], [code for code in stored.named_code() if code.key == "algo"], saved.path
        )
    algorithm = find_algorithm(stored.get("algo", "name"))
    algo = validate(algorithm.Config, stored.get("algo"), stored.origins, ("algo",))
    net = validate(NetConfig, stored.get("net"), stored.origins, ("net",))
    spaces = Spaces.from_description(saved.policy().description["spaces"])
    return algorithm.make_learner(Setup(algo, net, spaces, columns=1, seed=stored.get("seed"), threads=1)).policy
